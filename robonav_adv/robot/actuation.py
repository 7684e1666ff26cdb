"""The response of a base to velocity commands: latency, acceleration limits and steering."""

import math
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import FloatArray
from robonav_adv.robot.config import Robot
from robonav_adv.robot.kinematics import BRAKING_DECELERATION, REACTION_TIME


def get_worst_braking(robot: Robot) -> tuple[float, float]:
    """Return the seconds from a frame until a physical base brakes, and its m/s² from then on."""
    deceleration = min(BRAKING_DECELERATION, robot.max_linear_acceleration or math.inf)
    return REACTION_TIME + robot.command_latency, deceleration


class Motion(NamedTuple):
    """An arc at (robots, 2) `velocities` in m/s and rad/s, for `duration` seconds."""

    velocities: FloatArray
    duration: float


class Actuator:
    """Converts the command of one frame period to the motion of `robot`. It stores no state."""

    def __init__(self, robot: Robot) -> None:
        latency_steps = round(robot.command_latency * robot.rate, 9)
        self.queue_length = math.ceil(latency_steps)
        # A latency between two multiples of the period switches the command within a step.
        fractions = (latency_steps % 1, 1 - latency_steps % 1) if latency_steps % 1 else (1,)
        self.durations = [fraction / robot.rate for fraction in fractions]
        """The seconds of each arc of a frame period."""
        limits = (robot.max_linear_acceleration, robot.max_angular_acceleration)
        self._accelerations = np.array([a or np.inf for a in limits]) if any(limits) else None
        self._min_turn_radius = robot.min_turn_radius

    def apply_commands(
        self, commands: FloatArray, velocities: FloatArray, queue: FloatArray
    ) -> tuple[list[Motion], FloatArray, FloatArray]:
        """Return the arcs of one frame period, and the velocities and the queue after it.

        Args:
            commands: (robots, 2) the new m/s and rad/s.
            velocities: (robots, 2) the current m/s and rad/s.
            queue: (robots, queue_length, 2) the delayed commands, oldest first.
        """
        queue = np.concatenate([queue, commands[:, None]], axis=1)
        motions = []
        for index, duration in enumerate(self.durations):
            mean = target = self._limit_steering(queue[:, index])
            if self._accelerations is not None:
                max_change = self._accelerations * duration
                change = np.clip(target - velocities, -max_change, max_change)
                # The mean over a linear ramp gives the exact braking distance.
                mean = self._limit_steering(
                    velocities + change * (1 - abs(change) / max_change / 2)
                )
                target = self._limit_steering(velocities + change)
            motions.append(Motion(mean, duration))
            velocities = target
        return motions, velocities, queue[:, 1:]

    def _limit_steering(self, velocities: FloatArray) -> FloatArray:
        if not self._min_turn_radius:
            return velocities
        linear, angular = velocities.T
        max_angular = np.abs(linear) / self._min_turn_radius
        return np.stack([linear, np.clip(angular, -max_angular, max_angular)], axis=1)
