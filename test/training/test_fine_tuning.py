import numpy as np
import pytest
import torch
from torch import nn

import robonav_adv as ra

from support.training import create_frames, create_labeled_recording, create_six_sensor_robot

ROBOT = create_six_sensor_robot()


class UserNetwork(nn.Module):
    """A typical user module: input scaling, batch normalization, dropout and a final softmax."""

    def __init__(self, output_count=3):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.first, self.last = nn.Linear(6, 32), nn.Linear(32, output_count)
        self.norm, self.drop = nn.BatchNorm1d(32), nn.Dropout()

    def forward(self, ranges):
        return self.last(self.drop(self.norm(self.first(ranges / 3 - 0.5)).tanh())).softmax(dim=1)


def run_training(output_path, recording=None, **options):
    result = ra.train(
        recording or create_labeled_recording(),
        **{"robot": ROBOT, "epochs": 5} | options,
        out=output_path,
    )
    return ra.load_model(output_path), result


@pytest.mark.parametrize("architecture", ["mlp", "sectors"])
def test_fine_tuning_starts_from_model_and_records_both_recordings(tmp_path, architecture):
    first, _ = run_training(tmp_path / "a.onnx", architecture=architecture, cap=2)
    options = {"model": tmp_path / "a.onnx", "learning_rate": 1e-9}
    second, _ = run_training(tmp_path / "b.onnx", create_labeled_recording(seed=1), **options)
    np.testing.assert_allclose(
        second.compute_scores(create_frames()), first.compute_scores(create_frames()), atol=1e-3
    )
    matches = [second.metadata.match_training_frames(create_frames(seed=s)) for s in range(3)]
    assert np.sum(matches, axis=1).tolist() == [420, 420, 0]
    assert second.metadata.has_complete_hashes
    assert second.metadata.training_config["started_from"] == first.metadata.training_config


def test_fine_tuning_keeps_class_order_and_original_module(tmp_path):
    module, classes = UserNetwork(), ("back", "go", "left")
    initial_state = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    options = {"model": module, "model_classes": classes, "epochs": 60, "learning_rate": 0.03}
    model, result = run_training(tmp_path / "a.onnx", **options)
    (row,) = ra.evaluate(
        create_labeled_recording(seed=1), model=model, robot=ROBOT, attack="none"
    ).results
    assert model.classes == classes
    # No action has half the frames, so permuted outputs would have an accuracy below 0.5.
    assert row["clean_accuracy"] > 0.7
    assert module.training
    assert all(
        torch.equal(initial_state[name], tensor) for name, tensor in module.state_dict().items()
    )
    assert "may have trained" in result.lines[0]


def test_fine_tuning_keeps_hashes_incomplete_for_unknown_history(tmp_path):
    run_training(tmp_path / "a.onnx", model=UserNetwork(), model_classes="back,go,left")
    model, _ = run_training(tmp_path / "b.onnx", model=tmp_path / "a.onnx", defence="augment")
    assert not model.metadata.has_complete_hashes


def build_convolution():
    return nn.Sequential(nn.Unflatten(1, (1, 6)), nn.Conv1d(1, 1, 1), nn.MaxPool1d(2), nn.Flatten())


@pytest.mark.parametrize(
    "build_source", [build_convolution, lambda: "rule", lambda: lambda x: x[:, :3]]
)
def test_fine_tuning_rejects_unsupported_model(tmp_path, build_source):
    with pytest.raises(ra.InputError, match="cannot be fine-tuned"):
        run_training(tmp_path / "a.onnx", model=build_source(), model_classes="go,left,back")


def test_fine_tuning_rejects_model_without_output_for_label(tmp_path):
    with pytest.raises(ra.InputError, match="no output for back"):
        run_training(tmp_path / "a.onnx", model=UserNetwork(2), model_classes="go,left")
