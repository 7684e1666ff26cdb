"""The Numba kernels that predict the path of the base, and test it against the free polygon."""

import math

import numpy as np

from robonav_adv.arrays import FloatArray
from robonav_adv.robot import kinematics
from robonav_adv.simulation.jit import compile_kernel
from robonav_adv.simulation.shield.parameters import DIRECTION_COUNT, ShieldParameters

DIRECTION_STEP = math.tau / DIRECTION_COUNT
COSINES = np.cos(DIRECTION_STEP * np.arange(DIRECTION_COUNT))
SINES = np.sin(DIRECTION_STEP * np.arange(DIRECTION_COUNT))
MAX_ARC_ANGLE = 2.0
"""Radians. The triangle around an arc grows without bound toward half a turn."""
MAX_BRAKING_STEPS = 10_000

compute_stopping_distance = compile_kernel(kinematics.compute_stopping_distance)


@compile_kernel
def limit_steering(linear: float, angular: float, min_turn_radius: float) -> float:
    """Return the rad/s nearest to `angular` that the steering allows at `linear` m/s."""
    if not min_turn_radius:
        return angular
    max_angular = abs(linear) / min_turn_radius
    return min(max(angular, -max_angular), max_angular)


@compile_kernel
def _ramp_velocity(velocity: float, target: float, max_change: float) -> tuple[float, float]:
    """Return the mean and the final value of a ramp from `velocity` toward `target`."""
    change = min(max(target - velocity, -max_change), max_change)
    final = target if abs(target - velocity) <= max_change else velocity + change
    return final - change * abs(change) / max_change / 2, final


@compile_kernel
def apply_command(
    parameters: ShieldParameters,
    velocity: tuple[float, float],
    command: tuple[float, float],
    duration: float,
) -> tuple[tuple[float, float], tuple[float, float]]:
    """Return the mean and the final (m/s, rad/s): the scalar form of `Actuator.apply_commands`."""
    radius = parameters.min_turn_radius
    mean_linear, linear = _ramp_velocity(
        velocity[0], command[0], parameters.linear_acceleration * duration
    )
    mean_angular, angular = _ramp_velocity(
        velocity[1],
        limit_steering(command[0], command[1], radius),
        parameters.angular_acceleration * duration,
    )
    mean = mean_linear, limit_steering(mean_linear, mean_angular, radius)
    return mean, (linear, limit_steering(linear, angular, radius))


@compile_kernel
def get_queued_command(
    queue: FloatArray, command: tuple[float, float], index: int
) -> tuple[float, float]:
    """Return entry `index` of the sequence: `queue`, then `command`, then zeros."""
    if index < len(queue):
        return queue[index, 0], queue[index, 1]
    return command if index == len(queue) else (0.0, 0.0)


@compile_kernel
def integrate_arc(
    pose: tuple[float, float, float], length: float, turn: float
) -> tuple[float, float, float]:
    """Return `pose` after an arc of `length` metres and `turn` radians."""
    chord = length * math.sin(turn / 2) / (turn / 2) if abs(turn) > 1e-9 else length
    bearing = pose[2] + turn / 2
    return pose[0] + chord * math.cos(bearing), pose[1] + chord * math.sin(bearing), pose[2] + turn


@compile_kernel
def _is_arc_free(
    polygon: FloatArray, start: tuple[float, float, float], length: float, turn: float
) -> bool:
    """Test the triangle of the arc's ends and the intersection of their tangents."""
    if not abs(turn) <= MAX_ARC_ANGLE:
        return False
    tangent = length * math.tan(turn / 2) / turn if abs(turn) > 1e-9 else length / 2
    apex_x, apex_y, _ = integrate_arc(start, tangent, 0.0)
    end_x, end_y, _ = integrate_arc(start, length, turn)
    is_free = True
    for index in range(DIRECTION_COUNT):
        cos, sin, limit = COSINES[index], SINES[index], polygon[index]
        is_free &= (apex_x * cos + apex_y * sin <= limit) & (end_x * cos + end_y * sin <= limit)
        is_free &= limit >= 0
    return is_free


@compile_kernel
def _is_near_blind_sector(
    blind_sectors: FloatArray, heading: float, x: float, y: float, safe_distance: float
) -> bool:
    """Return whether (x, y) is within `safe_distance` of a point that may be an obstacle.

    By the invariant, such a point is in a blind sector and `safe_distance` or more from (0, 0).
    """
    for sector in range(len(blind_sectors)):
        first, last = blind_sectors[sector, 0] + heading, blind_sectors[sector, 1] + heading
        if (math.atan2(y, x) - first) % math.tau < last - first:
            return True
        for edge in (first, last):
            projection = x * math.cos(edge) + y * math.sin(edge) - 1e-12
            if projection > min((x * x + y * y) / (2 * safe_distance), safe_distance):
                return True
    return False


@compile_kernel
def is_command_safe(
    parameters: ShieldParameters,
    blind_sectors: FloatArray,
    polygon: FloatArray,
    heading: float,
    velocity: tuple[float, float],
    queue: FloatArray,
    command: tuple[float, float],
) -> bool:
    """Return whether the center stays in `polygon` under `queue`, `command` and then zeros."""
    pose, speed = (0.0, 0.0, heading), abs(command[0])
    reserve = compute_stopping_distance(speed, parameters.reaction_time, parameters.deceleration)
    if reserve:
        duration = parameters.period + reserve / speed
        angular = limit_steering(command[0], command[1], parameters.min_turn_radius)
        turn = min(max(angular * duration, -MAX_ARC_ANGLE), MAX_ARC_ANGLE)
        if not _is_arc_free(polygon, pose, command[0] * duration, turn):
            return False
    for step in range(len(queue) + MAX_BRAKING_STEPS):
        if step > len(queue) and not velocity[0]:
            return True
        for part in range(2):
            duration = parameters.first_duration
            if part and not (duration := parameters.period - duration):
                break
            target = get_queued_command(queue, command, step + part)
            mean, velocity = apply_command(parameters, velocity, target, duration)
            length, turn = mean[0] * duration, mean[1] * duration
            if length and not _is_arc_free(polygon, pose, length, turn):
                return False
            pose = integrate_arc(pose, length, turn)
            if length and _is_near_blind_sector(
                blind_sectors, heading, pose[0], pose[1], parameters.safe_distance
            ):
                return False
    return False
