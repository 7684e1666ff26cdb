"""Unicycle kinematics. `linear` is in m/s, `angular` in rad/s and `duration` in seconds."""

from typing import Any

import numpy as np

from robonav_adv.arrays import FloatArray
from robonav_adv.robot.angles import wrap_angles

REACTION_TIME = 0.3
"""Maximum seconds from a frame until the base starts to brake."""
BRAKING_DECELERATION = 0.5
"""Minimum deceleration of the base in m/s²."""
LATERAL_MARGIN = 0.03
"""Metres beside the body. A wide margin would stop a robot that follows a wall."""


def compute_stopping_distance(
    speed: Any, reaction_time: float = REACTION_TIME, deceleration: float = BRAKING_DECELERATION
) -> Any:
    """Return the maximum distance in metres that a base at `speed` m/s travels until it stops."""
    return speed * (reaction_time + speed / (2 * deceleration))


def compute_chord(linear: Any, angular: Any, duration: Any) -> tuple[FloatArray, FloatArray]:
    """Return the signed length in metres of the arc's chord, and its angle to the heading."""
    half_turn = np.multiply(angular, duration) / 2
    return np.multiply(linear, duration) * np.sinc(half_turn / np.pi), half_turn


def integrate_poses(poses: FloatArray, linear: Any, angular: Any, duration: Any) -> FloatArray:
    """Advance (..., 3) `poses` (x, y, heading) by a constant command over `duration`."""
    length, half_turn = compute_chord(linear, angular, duration)
    bearing = poses[..., 2] + half_turn
    x, y = poses[..., 0] + length * np.cos(bearing), poses[..., 1] + length * np.sin(bearing)
    return np.stack([x, y, wrap_angles(bearing + half_turn)], axis=-1)


def to_robot_frame(poses: FloatArray, points: FloatArray) -> FloatArray:
    """Return the (..., 2) metres ahead and left of (..., 3) `poses` of (..., 2) `points`."""
    x, y = points[..., 0] - poses[..., 0], points[..., 1] - poses[..., 1]
    cos, sin = np.cos(poses[..., 2]), np.sin(poses[..., 2])
    return np.stack([cos * x + sin * y, cos * y - sin * x], axis=-1)
