"""The `frame` and `observation` topics of a recorded run, as the sonar node assembled them."""

import math
from collections.abc import Sequence

import numpy as np

from robonav_adv.recordings.bags.navigation import NavigationArrays
from robonav_adv.recordings.observation_codec import decode_observations
from robonav_adv.recordings.serialization import (
    DECODE_ERRORS,
    SCAN,
    decode_message,
    decode_stamp,
    get_stamp,
)
from robonav_adv.recordings.synchronizer import Frame
from robonav_adv.robot.config import Robot


class RunFrameDecoder:
    """Decodes frames in which 0 m is a valid reading and an intensity of 0 marks a stale one."""

    def __init__(self, robot: Robot) -> None:
        self.malformed_count = 0
        self.unexpected_sensor_count: int | None = None
        """The size of the latest message whose size differs from the robot's sensor count."""
        self._ranges = [robot.max_range] * robot.sensor_count
        self._stamp = -1

    def decode_frame(self, data: bytes, now: float) -> Sequence[Frame]:
        """Return the frame in `data`, received at `now` seconds, or no frame if it is malformed."""
        try:
            scan = decode_message(SCAN, data)
        except DECODE_ERRORS:
            self.malformed_count += 1
            return ()
        if len(scan.ranges) != len(self._ranges):
            self.unexpected_sensor_count = len(scan.ranges)
            self.malformed_count += 1
            return ()
        stale = {i for i, fresh in enumerate(scan.intensities[: len(scan.ranges)]) if not fresh}
        for index, value in enumerate(scan.ranges.tolist()):
            if 0 <= value < math.inf:
                self._ranges[index] = value
            else:
                stale.add(index)
        stamp, indices = get_stamp(scan), tuple(sorted(stale))
        self._stamp = max(stamp, self._stamp + 1)
        return (Frame(self._ranges.copy(), self._stamp, stamp, indices, stamp, now),)


class RunObservations:
    """The goal and the velocity with which the run paired each frame."""

    def __init__(self) -> None:
        self.malformed_count = 0
        self._rows: dict[int, tuple[float, ...]] = {}

    def add_message(self, data: bytes, now: float) -> Sequence[Frame]:
        """Store the `observation` in `data`. As a `MessageHandler`, it completes no frame."""
        try:
            episodes, goals, velocities = decode_observations([data])
            self._rows[decode_stamp(data)] = (episodes[0], *goals[0], *velocities[0])
        except DECODE_ERRORS:
            self.malformed_count += 1
        return ()

    def build_arrays(self, stamps: Sequence[int]) -> NavigationArrays:
        """Return a row for each frame in `stamps`, which is NaN if its message is missing."""
        rows = np.array([self._rows.get(stamp, (math.nan,) * 5) for stamp in stamps])
        episodes, goals, velocities = np.hsplit(rows, [1, 3])
        starts = np.diff(np.maximum.accumulate(np.nan_to_num(episodes[:, 0], nan=-1)), prepend=-1)
        has_goal = np.isfinite(goals[:, 0])
        # A live run counts episodes from 0 before its first goal.
        return NavigationArrays(
            goals.copy() if has_goal.any() else None,
            velocities.copy() if np.isfinite(velocities).any() else None,
            (starts > 0) & (has_goal | ~has_goal.any()),
        )
