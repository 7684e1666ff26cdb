"""`train` derives no label from a stale reading, and counts a non-finite output as wrong."""

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.models import Dense, ModelMetadata
from robonav_adv.models.operators import Affine
from robonav_adv.training import trainer
from robonav_adv.training.augmentation import RotationAugmenter
from robonav_adv.training.dataset import split_dataset

from support.training import create_frames, create_labeled_recording, create_six_sensor_robot

ROBOT = create_six_sensor_robot()


def create_recording(stale_rows, stale_sensors, labels=None):
    ranges, stale = create_frames(), np.zeros((600, 6), bool)
    stale[stale_rows, stale_sensors] = True
    ranges[stale] = ROBOT.max_range
    return ra.Recording(ranges, labels, stale=stale)


def test_train_excludes_frames_whose_rule_label_depends_on_stale_reading(tmp_path):
    recording = create_recording(slice(400, 500), slice(None))
    result = ra.train(recording, robot=ROBOT, out=tmp_path / "model.onnx", epochs=1)
    assert (result.results[0]["trained_frames"], result.results[0]["frames"]) == (400, 100)
    assert result.lines[:2] == [
        "500 frames have no label: the rule labeled them.",
        "100 frames have no label, and the rule depends on a missing reading: they were excluded.",
    ]


@pytest.mark.parametrize("sensor_index", range(6))
def test_rule_labels_match_true_readings_with_failed_sensor(sensor_index):
    recording = create_recording(slice(100, None), sensor_index)
    training_set, _ = split_dataset(recording, ROBOT, 0, "time", 0)
    is_included = (recording.ranges[:, None] == training_set.ranges).all(axis=2).any(axis=1)
    assert np.array_equal(
        training_set.labels, ROBOT.compute_rule_actions(create_frames())[is_included]
    )
    assert is_included.all() == (sensor_index in (2, 4))


def test_recorded_labels_are_kept_for_stale_frames():
    recording = create_recording(slice(100), slice(None), create_labeled_recording().labels)
    assert len(split_dataset(recording, ROBOT, 0, "time", 0)[0]) == 600


def test_train_rejects_unlabeled_recording_with_only_stale_readings(tmp_path):
    with pytest.raises(ra.InputError, match=r"all 600 frames .* depends on a missing reading"):
        ra.train(create_recording(slice(None), slice(None)), robot=ROBOT, out=tmp_path / "m.onnx")


def test_rotation_teacher_labels_no_stale_frame():
    recording = create_recording(slice(300), 2)
    training_set, _ = split_dataset(recording, ROBOT, 0, "time", 0)
    teacher = ra.load_model("rule", robot=ROBOT)
    rotated = RotationAugmenter(teacher, ROBOT, training_set).rotate_frames(
        training_set.ranges, np.random.default_rng(0)
    )
    assert len(rotated) == 600
    assert (rotated.ranges < ROBOT.max_range).all()
    with pytest.raises(ra.InputError, match="all 300 training frames have one"):
        RotationAugmenter(teacher, ROBOT, training_set[:300])


def test_train_accuracy_counts_non_finite_output_as_wrong(tmp_path, monkeypatch):
    layer = Affine(np.zeros((6, 3), np.float32), np.full(3, np.nan, np.float32))
    model = Dense([layer], ModelMetadata("nan", ROBOT.action_names, 6))
    monkeypatch.setattr(trainer, "train_model", lambda *arguments: model)
    (row,) = ra.train(create_labeled_recording(), robot=ROBOT, out=tmp_path / "model.onnx").results
    assert (row["training_accuracy"], row["clean_accuracy"]) == (0, 0)
