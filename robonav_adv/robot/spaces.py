"""The inputs of a policy, and the conversion of its outputs to velocity commands."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray, Scores

PolicyState = Mapping[str, FloatArray]
"""Named arrays whose first axis is the batch. A stateless policy has none."""
NO_ACTION = -1
"""The index of a missing label, and of the decision for a non-finite output."""


def select_classes(scores: Scores) -> IndexArray:
    """Return the argmax of (..., class_count) `scores`, or `NO_ACTION` if one is not finite."""
    classes = np.asarray(scores.argmax(axis=-1))
    is_finite = np.isfinite(scores)
    return classes if is_finite.all() else np.where(is_finite.all(axis=-1), classes, NO_ACTION)


class Observation(NamedTuple):
    """The inputs of a policy. All arrays have the same leading axes."""

    ranges: Frames
    """(..., sensors) readings in metres. Only these can be attacked."""
    goal: FloatArray | None = None
    """(..., 2) metres ahead and left of the robot; None if unknown."""
    velocity: FloatArray | None = None
    """(..., 2) the last executed m/s and rad/s; None if unknown."""
    episode_start: BoolArray | None = None
    """(steps, 1) True where a new goal resets the state of a single robot's policy."""
    pose: FloatArray | None = None
    """(..., 3) x, y and heading in the room, for an attacker that has a map; None if unknown."""

    def select_rows(self, index: Any) -> "Observation":
        """Apply the NumPy `index` to the leading axes. None inserts an axis."""
        return Observation._make(None if array is None else array[index] for array in self)

    def flatten_rows(self) -> "Observation":
        """Merge the leading axes into one."""
        return Observation._make(None if a is None else a.reshape(-1, a.shape[-1]) for a in self)


@dataclass(frozen=True)
class ObservationSpace:
    """The fields of an `Observation` that a policy reads."""

    sensor_count: int
    uses_goal: bool = False
    uses_velocity: bool = False


class ActionSpace(Protocol):
    def to_velocity(self, outputs: Scores) -> FloatArray:
        """Convert (batch, output_count) `outputs` to (batch, 2) m/s and rad/s; 0 if not finite."""


class DiscreteActionSpace:
    """Selects the action with the largest output."""

    def __init__(self, velocities: FloatArray, action_indices: IndexArray) -> None:
        """`action_indices` has the row of (action_count, 2) `velocities` for each output."""
        # `NO_ACTION` indexes the extra last entry of both tables.
        self.action_table: IndexArray = np.append(action_indices, NO_ACTION)
        """Maps a result of `select_classes` to the robot's action index."""
        self._velocities: FloatArray = np.vstack([velocities[action_indices], np.zeros(2)])

    def select_actions(self, outputs: Scores) -> IndexArray:
        """Return the robot's action index, or `NO_ACTION`, for each row of `outputs`."""
        return self.action_table[select_classes(outputs)]

    def to_velocity(self, outputs: Scores) -> FloatArray:
        return self._velocities[select_classes(outputs)]


class ContinuousActionSpace:
    """The command is `outputs @ weights + offsets`, clipped to `bounds`."""

    def __init__(
        self,
        weights: FloatArray,
        offsets: FloatArray,
        bounds: FloatArray | None = None,
        wheelbase: float | None = None,
    ) -> None:
        """`weights` is (output_count, 2) and `offsets` is (2,), for m/s and rad/s.

        `bounds` is (2, 2): the lower limits, then the upper limits. With a `wheelbase` in metres,
        the second column is a steering angle in radians.
        """
        self.weights = weights
        self.offsets = offsets
        self.bounds = bounds
        self.wheelbase = wheelbase

    def to_velocity(self, outputs: Scores) -> FloatArray:
        if not math.isfinite(np.vdot(outputs, outputs)) and not np.isfinite(outputs).all():
            is_finite = np.isfinite(outputs).all(axis=-1, keepdims=True)
            return self.to_velocity(np.where(is_finite, outputs, 0)) * is_finite
        commands: FloatArray = outputs @ self.weights + self.offsets
        if self.bounds is not None:
            commands = np.clip(commands, *self.bounds)
        if self.wheelbase:
            commands[..., 1] = commands[..., 0] * np.tan(commands[..., 1]) / self.wheelbase
        return commands
