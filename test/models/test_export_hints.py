"""A framework's own model file is identified without unpickling, and its export lines work."""

import json
import textwrap
import zipfile
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import robonav_adv as ra

POLICY = """network: model.pt
inputs: {scan: [{source: ranges}, {source: goal_x}]}
output: command
action: {linear: {index: 0}, angular: {index: 1}}
"""
SB3_DATA = {"policy_class": {}, "policy_kwargs": {}}


def create_network():
    return nn.Sequential(nn.Linear(25, 2), nn.Tanh())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "save"),
    [
        ("state dict", lambda n, p: torch.save(n.state_dict(), p)),
        ("pickled torch module", torch.save),
        ("TorchScript", lambda n, p: torch.jit.trace(n, torch.zeros(1, 25)).save(p)),
    ],
)
def test_export_lines_produce_network_of_policy_file(kind, save, tmp_path, monkeypatch):
    # The default exporter takes several seconds.
    monkeypatch.setattr(torch.onnx, "export", partial(torch.onnx.export, dynamo=False))
    network, path = create_network(), tmp_path / "policy.yaml"
    save(network, tmp_path / "model.pt")
    path.write_text(POLICY)
    with pytest.raises(ra.InputError, match=kind) as error:
        ra.load_model(path)
    exec(textwrap.dedent(str(error.value).split("\n", 1)[1]), {"MyNetwork": create_network})
    path.write_text(POLICY.replace("model.pt", "model.onnx"))
    scores = ra.load_model(path).compute_scores(np.ones((1, 24), np.float32))
    assert scores == pytest.approx(network(torch.ones(1, 25)).detach().numpy(), abs=1e-5)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"data": SB3_DATA | {"clip_range": 0}, "policy.pth": 0}, r"PPO\.load.*\n.*action_net\)"),
        ({"data": SB3_DATA | {"target_entropy": 0}, "policy.pth": 0}, r"SAC\.load.*\n.*Tanh"),
        ({"data": SB3_DATA | {"policy_delay": 0}, "policy.pth": 0}, r"TD3\.load"),
        ({"data": SB3_DATA | {"exploration_rate": 0}, "policy.pth": 0}, r"DQN\.load"),
        ({"data": {"clip_range": 0}, "policy.pth": 0}, r"PPO\.load"),
        ({"data": {"_last_obs": "0" * 2**22, "clip_range": 0}, "policy.pth": 0}, r"PPO\.load"),
        ({"data": [], "policy.pth": 0}, "damaged zip archive"),
        ({"config.json": 0, "model.weights.h5": 0}, r"keras\.saving\.load_model"),
        ({"notes.txt": 0}, r"zip archive of \['notes.txt'\]; expected ONNX"),
    ],
)
def test_archive_is_identified_by_entries(entries, message, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        for name, value in entries.items():
            archive.writestr(name, json.dumps(value))
    with pytest.raises(ra.InputError, match=message):
        ra.load_model(tmp_path / "model.zip")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x89HDF\r\n\x1a\n model_config", r"keras\.saving\.load_model"),
        (b"\x89HDF\r\n\x1a\n", r"model\.load_weights"),
        (b"\x80\x04sklearn.pipeline", "skl2onnx"),
        (b"PK\x03\x04 truncated", "damaged zip archive"),
    ],
)
def test_file_is_identified_by_content(content, message, tmp_path):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(ra.InputError, match=message):
        ra.load_model(tmp_path / "model")
