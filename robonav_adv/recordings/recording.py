"""The contents of a table or a bag in memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robonav_adv.arrays import BoolArray, FloatArray, Frames
from robonav_adv.errors import InputError
from robonav_adv.robot.spaces import Observation

BAG_SUFFIXES = (".bag", ".db3", ".mcap", ".zstd", ".active")
MAX_RANGE_FACTOR = 2.0
"""A valid reading may exceed the robot's `max_range` by this factor, as UCI's 5.087 m does."""


@dataclass(frozen=True, eq=False)
class Recording:
    """Frames in time order."""

    ranges: Frames
    """(frame_count, sensor_count) float32 metres, all finite."""
    labels: NDArray[np.str_] | None = None
    """(frame_count,) action names, "" for a frame without one; None if no frame has one."""
    times: NDArray[np.float64] | None = None
    """(frame_count,) seconds from the first frame; None if the file has no times."""
    stale: BoolArray | None = None
    """Mask of the missing `ranges`, which repeat the previous value; None if there are none."""
    name: str = "recording"
    notes: tuple[str, ...] = ()
    """Warnings about data that was skipped or repaired."""
    goals: FloatArray | None = None
    """(frame_count, 2) metres ahead and left of the robot, NaN where it is unknown."""
    velocities: FloatArray | None = None
    """(frame_count, 2) m/s and rad/s from odometry, NaN where it is unknown."""
    episode_starts: BoolArray | None = None
    """(frame_count,) mask of the first frame after each new goal."""
    goal_error: str = ""
    """Why a goal message could not be transformed to the robot's frame; "" if all could."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "ranges", np.ascontiguousarray(self.ranges, np.float32))
        if len(shape := self.ranges.shape) != 2 or not self.ranges.size:
            raise InputError(f"{self.name}: expected non-empty 2-D ranges, got shape {shape}")
        if not np.isfinite(self.ranges).all():
            raise InputError(f"{self.name}: `ranges` has NaN or inf; expected finite numbers")
        if self.labels is not None and len(self.labels) != len(self.ranges):
            raise InputError(f"{self.name} has {len(self.labels)} labels for {len(self)} frames")
        for field, row_shape in (("goals", (2,)), ("velocities", (2,)), ("episode_starts", ())):
            if (values := getattr(self, field)) is not None:
                values = np.asarray(values, np.float64 if row_shape else bool)
                if values.shape != (expected := (len(self), *row_shape)):
                    raise InputError(
                        f"{self.name}: `{field}` has shape {values.shape}; expected {expected}"
                    )
                object.__setattr__(self, field, values)

    def __len__(self) -> int:
        return len(self.ranges)

    @property
    def observations(self) -> Observation:
        """The policy's inputs, with the leading axis (frame_count,)."""
        starts = None if self.episode_starts is None else self.episode_starts[:, None]
        return Observation(self.ranges, self.goals, self.velocities, starts)
