"""Labeled frames, and their split into a training set and a test set."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from robonav_adv.arrays import BoolArray, Frames, IndexArray
from robonav_adv.errors import InputError
from robonav_adv.recordings import Recording
from robonav_adv.robot import Robot
from robonav_adv.robot.rule import find_undetermined_frames

SplitMethod = Literal["time", "random"]


@dataclass(frozen=True)
class Dataset:
    """Labeled frames in time order."""

    ranges: Frames
    """(frame_count, sensor_count) in metres."""
    labels: IndexArray
    """(frame_count,) indices into the classes of the model to train."""
    is_stale: BoolArray | None = None
    """(frame_count,) True for a frame with a substituted reading; None if there is none."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: IndexArray | BoolArray | slice) -> "Dataset":
        is_stale = None if self.is_stale is None else self.is_stale[rows]
        return Dataset(self.ranges[rows], self.labels[rows], is_stale)


def concatenate_datasets(*datasets: Dataset) -> Dataset:
    """Join the ranges and labels of `datasets`."""
    ranges = np.concatenate([dataset.ranges for dataset in datasets])
    return Dataset(ranges, np.concatenate([dataset.labels for dataset in datasets]))


def split_dataset(
    recording: Recording, robot: Robot, holdout: float, split: SplitMethod, seed: int
) -> tuple[Dataset, Dataset]:
    """Return the training set and the test set, labeled with indices into `robot.actions`.

    The test set is the fraction `holdout` of the frames: the last ones, or random ones from `seed`.
    The rule labels frames without a label. They are excluded if there is no rule, or if its action
    could depend on a stale reading.
    """
    name, frame_count, stale = recording.name, len(recording), recording.stale
    labels = np.full(frame_count, -1)
    if recording.labels is not None:
        labels = robot.get_action_indices(recording.labels)
    reason = f"{robot.name} has no `rule`; expected labels or a rule"
    if robot.rule and (uses_rule := labels < 0).any():
        if stale is not None:
            uses_rule &= ~find_undetermined_frames(robot.rule, recording.ranges, stale)
        labels = np.where(uses_rule, robot.compute_rule_actions(recording.ranges), labels)
        reason = "the rule's action depends on a missing reading; expected valid readings"
    if (labels < 0).all():
        raise InputError(f"{name}: all {frame_count} frames have no labels, and {reason}")
    is_test = np.arange(frame_count) >= frame_count - round(holdout * frame_count)
    if split == "random":
        is_test = np.random.default_rng(seed).permutation(is_test)
    dataset = Dataset(recording.ranges, labels, None if stale is None else np.any(stale, axis=1))
    training_set = dataset[(labels >= 0) & ~is_test]
    if (action_count := len(np.unique(training_set.labels))) < 2:
        raise InputError(
            f"{name}: the {len(training_set)} of {frame_count} frames that holdout={holdout:g} "
            f"leaves for training have {action_count} distinct labels; expected at least 2"
        )
    return training_set, dataset[(labels >= 0) & is_test]
