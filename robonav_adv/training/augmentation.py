"""Adversarial, Gaussian, swap and rotation augmentation.

The first two are the paper's defenses: they add frames with their true labels before training.
"""

import math

import numpy as np
from numpy.random import Generator

from robonav_adv.arrays import Frames, IndexArray
from robonav_adv.errors import InputError
from robonav_adv.models import Model
from robonav_adv.robot import Robot, Threat
from robonav_adv.robot.angles import argsort_angles
from robonav_adv.training.adversary import Adversary
from robonav_adv.training.config import TrainingConfig
from robonav_adv.training.dataset import Dataset, concatenate_datasets


def add_attacked_frames(
    dataset: Dataset, model: Model, attacks: list[Adversary], config: TrainingConfig, rng: Generator
) -> Dataset:
    """Append `config.augmentation_rate` frames per frame from each of `attacks` (section 2.3.1)."""
    parts = [dataset]
    for adversary in attacks:
        rows = _sample_rows(len(dataset), config.augmentation_rate, rng)
        ranges = adversary.perturb_frames(model, dataset.ranges[rows], rows, np.arange(len(rows)))
        parts.append(Dataset(ranges, dataset.labels[rows]))
    return concatenate_datasets(*parts)


def add_noisy_frames(
    dataset: Dataset, robot: Robot, config: TrainingConfig, rng: Generator
) -> Dataset:
    """Append copies with Gaussian noise, clipped to the sensor range (section 2.3.2)."""
    rows = _sample_rows(len(dataset), config.augmentation_rate, rng)
    ranges = dataset.ranges[rows]
    noise = math.sqrt(config.variance) * rng.standard_normal(ranges.shape, np.float32)
    unbounded = Threat(epsilon=math.inf, min_range=robot.min_range, max_range=robot.max_range)
    noisy = Dataset(unbounded.build_region(ranges).project(ranges + noise), dataset.labels[rows])
    if config.in_place:
        dataset = dataset[np.setdiff1d(np.arange(len(dataset)), rows)]
    return concatenate_datasets(dataset, noisy)


def swap_readings(dataset: Dataset, rows: IndexArray, probability: float, rng: Generator) -> Frames:
    """Return the frames `rows`, with each reading taken from a random frame with `probability`."""
    if not probability:
        return dataset.ranges[rows]
    others = dataset.ranges[rng.integers(len(dataset), size=len(rows))]
    is_swapped = rng.random(others.shape, np.float32) < probability
    return np.where(is_swapped, others, dataset.ranges[rows])


class RotationAugmenter:
    """Rotates each frame by a random number of sensors, and labels it with `teacher`.

    Adversarial training makes a network depend on its long readings, which causes collisions in
    other rooms. Rotated frames keep it dependent on the short ones.
    """

    def __init__(self, teacher: Model, robot: Robot, dataset: Dataset) -> None:
        """If `dataset` has stale frames, its other frames are sampled in place of each batch."""
        self._teacher, self._valid_ranges = teacher, None
        if dataset.is_stale is not None and dataset.is_stale.any():
            self._valid_ranges = dataset.ranges[~dataset.is_stale]
            if not len(self._valid_ranges):
                raise InputError(
                    "`turned_weight` above 0 requires frames without a missing reading, but all "
                    f"{len(dataset)} training frames have one; set it to 0"
                )
        order = argsort_angles(robot.angles)
        self._rotations = order[(np.argsort(order) + np.arange(len(order))[:, None]) % len(order)]

    def rotate_frames(self, ranges: Frames, rng: Generator) -> Dataset:
        """Return one labeled, rotated frame per row of the (frame_count, sensor_count) `ranges`."""
        if self._valid_ranges is not None:
            ranges = self._valid_ranges[rng.integers(len(self._valid_ranges), size=len(ranges))]
        rotations = self._rotations[rng.integers(len(self._rotations), size=len(ranges))]
        rotated = np.take_along_axis(ranges, rotations, axis=1)
        return Dataset(rotated, self._teacher.predict_classes(rotated))


def _sample_rows(frame_count: int, rate: float, rng: Generator) -> IndexArray:
    """Return `rate * frame_count` row indices. No row repeats before all have been drawn."""
    return np.resize(rng.permutation(frame_count), math.ceil(rate * frame_count))
