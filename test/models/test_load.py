import subprocess
import sys

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.models import get_action_indices

from support.networks import ACTIONS, create_linear_model, to_torch_module


def test_rule_model_reproduces_recording_labels(uci):
    rule = ra.load_model("rule")
    assert np.array_equal(np.array(rule.classes)[rule.predict_classes(uci.ranges)], uci.labels)


def test_standard_model_records_training_split_and_generalizes(uci):
    model = ra.load_model("standard")
    is_training_frame = model.metadata.match_training_frames(uci.ranges)
    assert is_training_frame.tolist() == [True] * 3819 + [False] * 1637
    is_correct = np.array(model.classes)[model.predict_classes(uci.ranges)] == uci.labels
    assert is_correct[3819:].mean() >= 0.9


def test_load_model_imports_module_or_function_from_working_directory(tmp_path, monkeypatch, drive):
    (tmp_path / "my_networks.py").write_text(
        "import torch\n"
        "def build_module():\n"
        "    torch.manual_seed(0)\n"
        "    return torch.nn.Sequential(torch.nn.Unflatten(1, (1, 24)), torch.nn.Conv1d(1, 2, 5),\n"
        "        torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(40, 4))\n"
        "def predict_actions(ranges):\n"
        "    return ['sharp right turn' if r[12] < 1 else 'move_forward' for r in ranges]\n"
    )
    monkeypatch.chdir(tmp_path)
    network = ra.load_model("my_networks:build_module", ACTIONS)
    assert ra.attacks.PGD()(network, drive.ranges[:9], ra.Threat(epsilon=2)).flipped.all()
    function = ra.load_model("my_networks:predict_actions", ACTIONS)
    assert np.array_equal(function.predict_classes(drive.ranges), 2 * (drive.ranges[:, 12] < 1))
    with pytest.raises(ra.InputError, match="no attribute 'absent'"):
        ra.load_model("my_networks:absent", ACTIONS)


def test_evaluate_gives_same_confusion_for_permuted_outputs(drive):
    model, order = ra.load_model("standard"), [2, 0, 3, 1]
    module = to_torch_module(model)
    module[-1].weight.data, module[-1].bias.data = module[-1].weight[order], module[-1].bias[order]
    shuffled = ra.load_model(module, [model.classes[index].lower() for index in order])
    rows = ra.evaluate(drive, model=[model, shuffled], attack="fgsm", epsilon=0.1).results
    assert len(rows) == 2
    assert rows[0]["confusion"] == rows[1]["confusion"]


def test_get_action_indices_rejects_model_for_other_robot(robot):
    with pytest.raises(ra.InputError, match="for 16 sensors"):
        get_action_indices(create_linear_model(np.ones((16, 4)), np.ones(4), ACTIONS), robot)
    with pytest.raises(ra.InputError, match="'a' is not an action"):
        get_action_indices(create_linear_model(np.ones((24, 4)), np.ones(4)), robot)
    with pytest.raises(ra.InputError, match="another sensor array"):
        get_action_indices(
            ra.load_model("standard"), robot.model_copy(update={"sonars": robot.sonars[::-1]})
        )


def test_dense_model_imports_neither_torch_nor_pandas():
    script = "import sys, robonav_adv; robonav_adv.load_model('accurate'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "robonav_adv.models.operators" in modules
    assert not {"torch", "pandas"} & set(modules)


@pytest.mark.parametrize(
    ("source", "classes", "message"),
    [
        (3, ACTIONS, "has the type int; expected a torch module"),
        (lambda ranges: ranges[:, :2], "a,A", "expected 2 or more distinct names"),
        (lambda ranges: np.full(len(ranges), 4), ACTIONS, "returned 4; expected one of"),
        (lambda ranges: ["stop"] * len(ranges), ACTIONS, "returned 'stop'; expected one of"),
        (lambda ranges: ranges[[0, 1], :4], ACTIONS, "for any frame_count"),
    ],
)
def test_load_model_rejects_invalid_source(source, classes, message):
    with pytest.raises(ra.InputError, match=message):
        ra.load_model(source, classes)
