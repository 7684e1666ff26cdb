"""Physical attacks on sonars, and faults in their drivers and transport."""

from abc import abstractmethod
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from robonav_adv.arrays import BoolArray, Frames
from robonav_adv.attacks.attack import Attack
from robonav_adv.attacks.ensemble import Worst
from robonav_adv.attacks.task import Task
from robonav_adv.robot import load_robot
from robonav_adv.robot.angles import argsort_angles
from robonav_adv.robot.threat import compute_top_k_mask
from robonav_adv.settings import CaseInsensitive


class PhysicalAttack(Attack):
    """Replaces the readings of the sensors that the threat allows, regardless of ε."""

    uses_model = False
    uses_epsilon = False

    @abstractmethod
    def compute_readings(self, task: Task) -> Frames:
        """Return the (frames, sensors) readings that result if every sensor is affected."""

    def search(self, task: Task) -> Frames:
        return np.where(self.select_sensors(task), self.compute_readings(task), task.region.clean)

    def select_sensors(self, task: Task) -> BoolArray:
        """Return the mask of all allowed sensors, or of a random `max_sensors` of them."""
        is_allowed = task.region.budget > 0
        if task.region.max_sensors is None:
            return is_allowed
        return compute_top_k_mask(task.sample_uniform(0) + 4 * is_allowed, task.region.max_sensors)


def _replace_random_readings(task: Task, probability: float, readings: Frames) -> Frames:
    return np.where(task.sample_uniform(1) < 2 * probability - 1, readings, task.region.clean)


class Spoof(PhysicalAttack):
    """A false echo that arrives before the true one, so it can only shorten a reading."""

    distance: float = Field(0.35, ge=0, description="Minimum distance of a false echo, in metres.")
    aim: CaseInsensitive[Literal["model", "random"]] = Field(
        "model",
        description="`model` searches for the sonars and distances that flip the decision; "
        "`random` puts the echo at `distance` on random sonars.",
    )

    @property
    def uses_model(self) -> bool:  # type: ignore[override]
        return self.aim == "model"

    def get_batch_size(self, sensor_count: int) -> int:
        return Worst().get_batch_size(sensor_count)

    def compute_readings(self, task: Task) -> Frames:
        return np.minimum(task.region.clean, np.float32(self.distance))

    def search(self, task: Task) -> Frames:
        if not self.uses_model:
            return super().search(task)
        region, lower = task.region, np.maximum(task.region.lower, self.compute_readings(task))
        budget = region.budget / np.float32(4)
        region = replace(region, lower=lower, upper=region.clean, budget=budget)
        return Worst().search(replace(task, region=region))


class Jam(PhysicalAttack):
    """Noise that masks the echo, so that a sonar reads its minimum or maximum range."""

    share: float = Field(0.3, ge=0, le=1, description="Probability that a reading is jammed.")
    reads: CaseInsensitive[Literal["max", "min"]] = Field("max", description="The jammed reading.")

    def compute_readings(self, task: Task) -> Frames:
        readings = task.region.upper if self.reads == "max" else task.region.lower
        return _replace_random_readings(task, self.share, readings)


class Absorb(PhysicalAttack):
    """A sound-absorbing surface near the robot, which returns no echo."""

    within: float = Field(1.0, ge=0, description="Distance in metres below which echoes are lost.")

    def compute_readings(self, task: Task) -> Frames:
        return np.where(task.region.clean < self.within, task.region.upper, task.region.clean)


class Crosstalk(PhysicalAttack):
    """A sonar sometimes receives an adjacent sonar's echo, if that arrives before its own."""

    share: float = Field(0.1, ge=0, le=1, description="Probability of crosstalk per reading.")

    def compute_readings(self, task: Task) -> Frames:
        clean, angles = task.region.clean, (task.robot or load_robot()).angles
        count = clean.shape[1]
        order = argsort_angles(angles) if len(angles) == count else np.arange(count)
        ranks = np.argsort(order)
        left, right = order[(ranks + 1) % count], order[ranks - 1]
        adjacent = np.where(task.sample_uniform(2) > 0, clean[:, left], clean[:, right])
        return _replace_random_readings(task, self.share, np.minimum(adjacent, clean))


class Delay(PhysicalAttack):
    """Readings that arrive late."""

    frames: int = Field(5, ge=1, le=10_000, description="The delay, in frames.")

    @property
    def history_length(self) -> int:
        return self.frames

    def compute_readings(self, task: Task) -> Frames:
        assert task.history is not None
        return task.history[:, :, -1 - self.frames]


class Freeze(Delay):
    """A stalled driver, which repeats each reading for several frames."""

    frames: int = Field(9, ge=1, le=10_000, description="Number of frames with the same reading.")

    def select_sensors(self, task: Task) -> BoolArray:
        period_numbers = task.frame_numbers // self.frames
        return super().select_sensors(replace(task, frame_numbers=period_numbers))

    def compute_readings(self, task: Task) -> Frames:
        assert task.history is not None
        return task.history[np.arange(len(task)), :, -1 - task.frame_numbers % self.frames]
