import json
import random
import shlex

import numpy as np
import pytest
import torch

import robonav_adv as ra
from robonav_adv.cli.main import build_app

from support.onnx_graphs import start_session
from support.training import create_frames, create_labeled_recording, create_six_sensor_robot

ROBOT = create_six_sensor_robot()


@pytest.fixture
def run_training(tmp_path):
    def train_and_load(recording=None, name="model.onnx", **options):
        options = {"robot": ROBOT, "epochs": 5, "out": tmp_path / name} | options
        result = ra.train(create_labeled_recording() if recording is None else recording, **options)
        return ra.load_model(options["out"]), result

    return train_and_load


def test_train_learns_rule_from_unlabeled_frames(run_training):
    model, result = run_training(ra.Recording(create_frames(2000)), epochs=40)
    test_ranges = create_frames(seed=1)
    assert model.classes == ("go", "left", "back")
    assert model.metadata.sensor_angles_degrees == (0, 60, 120, 180, 240, 300)
    assert (
        model.predict_classes(test_ranges) == ROBOT.compute_rule_actions(test_ranges)
    ).mean() > 0.95
    assert "2000 frames have no label: the rule labeled them." in result.lines


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"defence": "adversarial", "swap": 0.1, "split": "random"},
        {"defence": "augment", "augmentation_rate": 0.5},
        {"defence": "gaussian"},
    ],
)
def test_train_output_bytes_depend_only_on_seed(run_training, tmp_path, options):
    contents = []
    for seed in (3, 3, 4):
        run_training(seed=seed, overwrite=True, **options)
        contents.append((tmp_path / "model.onnx").read_bytes())
        weights = ra.load_model(tmp_path / "model.onnx").layers[0].weight
        contents.append(weights.tobytes())
    assert contents[0] == contents[2]
    assert contents[1] != contents[5]


def test_train_preserves_global_state(run_training):
    def get_global_state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
        return generators, random.getstate(), torch.get_num_threads(), torch.is_grad_enabled()

    with torch.no_grad():
        initial_state = get_global_state()
        run_training(defence="adversarial")
        assert get_global_state() == initial_state


@pytest.mark.parametrize("options", [{}, {"cap": 2}, {"architecture": "sectors", "cap": 2}])
def test_trained_model_is_dense_and_matches_onnxruntime(run_training, tmp_path, options):
    model, _ = run_training(**options)
    (scores,) = start_session(tmp_path / "model.onnx").run(None, {"ranges": create_frames()})
    assert type(model).__name__ == "Dense"
    np.testing.assert_allclose(model.compute_scores(create_frames()), scores, rtol=1e-4, atol=1e-4)


def test_train_holds_out_last_frames_and_records_training_frames(run_training):
    model, result = run_training(defence="gaussian", in_place=True, swap=0.2)
    is_training_frame = model.metadata.match_training_frames(create_frames())
    assert is_training_frame.tolist() == [True] * 420 + [False] * 180
    (row,) = ra.evaluate(
        create_labeled_recording(), model=model, robot=ROBOT, attack="none"
    ).results
    assert (row["frames"], row["clean_accuracy"]) == (180, result.results[0]["clean_accuracy"])


def test_train_ignores_held_out_frames(run_training):
    other = create_labeled_recording()
    other.ranges[420:] = create_frames(180, seed=5)
    options = {"architecture": "sectors", "defence": "adversarial", "swap": 0.2}
    first, second = run_training(**options)[0], run_training(other, "other.onnx", **options)[0]
    np.testing.assert_array_equal(
        first.compute_scores(create_frames()), second.compute_scores(create_frames())
    )


def test_train_holds_out_same_count_with_random_split(run_training):
    is_training_frame = run_training(split="random")[0].metadata.match_training_frames(
        create_frames()
    )
    assert is_training_frame.sum() == 420
    assert is_training_frame[420:].any()


def test_train_excludes_duplicate_of_training_frame_from_test_set(run_training):
    duplicated = ra.Recording(np.concatenate([create_frames(), create_frames()]))
    (row,) = run_training(duplicated)[1].results
    assert (row["frames"], row["clean_accuracy"]) == (0, None)


def test_train_excludes_frames_without_label_or_rule(run_training):
    recording = create_labeled_recording()
    recording.labels[:100] = ""
    model, result = run_training(recording, robot=create_six_sensor_robot(rule=[]))
    assert model.metadata.match_training_frames(create_frames()).sum() == 320
    assert "100 frames have no label: they were excluded." in result.lines


def test_train_preserves_existing_file_on_error(run_training, tmp_path):
    (tmp_path / "model.onnx").write_text("existing")
    with pytest.raises(ra.InputError, match="overwrite"):
        run_training(epochs=100_000)
    with pytest.raises(ra.InputError, match="diverged"):
        run_training(overwrite=True, learning_rate=10, weight_decay=100)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


def test_train_rejects_unwritable_path_before_training(run_training, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ra.InputError, match="cannot write"):
        run_training(name="file/model.onnx", epochs=100_000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 0.1}, "`epsilon` requires `defence` adversarial or augment, not none"),
        ({"defence": "adversarial", "variance": 1}, "`variance` requires `defence` gaussian"),
        ({"model": "standard", "hidden": 8}, "`hidden` applies only to a new model"),
        ({"model": "standard"}, "model for 24 sensors"),
        ({"name": "model.pt"}, r"ends in \.onnx"),
        ({"hidden": [8192] * 4}, "too many bytes"),
        ({"holdout": 0.999}, "1 distinct labels; expected at least 2"),
        ({"defence": "adversarial", "sonars": "9"}, "no sensor 9"),
        ({"defence": "augment", "sonars": "9", "epochs": 100_000}, "no sensor 9"),
        ({"defence": "gaussian", "in_place": True, "augmentation_rate": 2}, "at most 1"),
        (
            {"recording": ra.Recording(create_frames()), "robot": create_six_sensor_robot(rule=[])},
            "no labels",
        ),
    ],
)
def test_train_rejects_invalid_options_without_writing(run_training, tmp_path, options, message):
    with pytest.raises(ra.InputError, match=message):
        run_training(**options)
    assert not list(tmp_path.iterdir())


def test_stored_command_reproduces_model_file(tmp_path, monkeypatch, capsys):
    ranges = np.random.default_rng(0).uniform(0.3, 5, (300, 24))
    np.savetxt(tmp_path / "my run.csv", ranges, "%.3f", ",")
    output_path = tmp_path / "model.onnx"
    options = {"defence": "gaussian", "in_place": True, "hidden": (8, 8), "epochs": 3}
    ra.train(tmp_path / "my run.csv", out=output_path, **options)
    command, content = (
        ra.load_model(output_path).metadata.training_config["command"],
        output_path.read_bytes(),
    )
    output_path.unlink()
    monkeypatch.chdir(tmp_path)
    build_app("train")([*shlex.split(command)[1:], "--json"], standalone_mode=False)
    assert json.loads(capsys.readouterr().out)["results"][0]["frames"] == 90
    assert output_path.read_bytes() == content
    assert str(tmp_path).encode() not in content
