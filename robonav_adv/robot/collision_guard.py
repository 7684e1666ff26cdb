"""Predicts whether a command drives the body into a current or remembered echo."""

import math

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames
from robonav_adv.robot.beam_layout import find_blind_sensor
from robonav_adv.robot.config import Robot
from robonav_adv.robot.echo_memory import EchoMemory
from robonav_adv.robot.kinematics import LATERAL_MARGIN, compute_chord, compute_stopping_distance

FORWARD_MARGIN = 0.12
"""Metres, in addition to the stopping distance."""


class CollisionGuard:
    """Checks the commands of one robot against its unattacked frames. It uses no model."""

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self.memory = EchoMemory(robot)
        self._is_invalid = np.zeros(robot.sensor_count, bool)

    def add_frame(self, ranges: Frames | FloatArray, fresh: BoolArray | None = None) -> None:
        """Add (sensor_count,) `ranges` in metres. Readings outside the `fresh` mask are ignored."""
        fresh = np.ones(len(ranges), bool) if fresh is None else fresh
        self._is_invalid[fresh] = np.isnan(ranges[fresh])
        self.memory.add_frame(ranges, fresh)

    def predict_collision(self, linear: float, angular: float) -> bool:
        """Return whether driving at `linear` m/s and `angular` rad/s risks contact before a stop.

        The body is round, so a rotation in place is always allowed. A non-finite command never is,
        nor is driving while a sonar's latest reading is NaN or a lidar is blind in that direction.
        """
        if not (math.isfinite(linear) and math.isfinite(angular)):
            return True
        if linear == 0:
            return False
        if find_blind_sensor(self.memory.beams, ~self._is_invalid, linear) is not None:
            return True
        speed = abs(linear)
        braking = self.memory.reaction_time, self.memory.deceleration
        stopping_distance = compute_stopping_distance(speed, *braking)
        # The next check is one frame period away.
        duration = 1 / self._robot.rate + stopping_distance / speed
        length, bearing = compute_chord(linear, angular, duration)
        points, echo_speeds = self.memory.get_echoes()
        points *= math.copysign(1, linear) * np.exp(-1j * bearing)
        # A base that has slowed down since an echo has travelled further than it was commanded to.
        overshoot = np.maximum(
            compute_stopping_distance(echo_speeds, *braking) - stopping_distance, 0
        )
        path_lengths = abs(length) + FORWARD_MARGIN + overshoot[:, None]
        distances = np.hypot(np.maximum(points.real - path_lengths, 0), points.imag)
        is_ahead = points.real > 1e-6
        return bool((is_ahead & (distances < self._robot.radius + LATERAL_MARGIN)).any())
