"""The Numba kernels that replace an unsafe command. Only `is_command_safe` affects safety."""

import math

from robonav_adv.arrays import FloatArray, Frames
from robonav_adv.simulation.jit import compile_kernel
from robonav_adv.simulation.shield.memory_kernels import add_readings
from robonav_adv.simulation.shield.motion_kernels import (
    COSINES,
    DIRECTION_STEP,
    compute_stopping_distance,
    is_command_safe,
    limit_steering,
)
from robonav_adv.simulation.shield.parameters import (
    DIRECTION_COUNT,
    GENERATION_COUNT,
    ShieldParameters,
)

SPEED_LEVELS, TURN_LEVELS = 8, 4
"""The candidates are these fractions of the commanded speed and of the preferred turn rate."""
STEERING_HORIZON = 0.2
"""Seconds of driving for which a direction must be free to steer toward it."""
MAX_STEERING_RATE = 1.5
"""In rad/s. The shield turns faster only if the command does."""
_SECANTS = 1 / COSINES[: DIRECTION_COUNT // 4]


@compile_kernel
def _compute_free_length(polygon: FloatArray, direction: int) -> float:
    """Return the metres from the center to the edge of `polygon` along a direction index."""
    length = math.inf
    for offset in range(1 - DIRECTION_COUNT // 4, DIRECTION_COUNT // 4):
        limit = polygon[(direction + offset) & (DIRECTION_COUNT - 1)]
        length = min(length, limit * _SECANTS[abs(offset)])
    return length


@compile_kernel
def _find_free_offset(polygon: FloatArray, direction: int, length: float, sign: float) -> int:
    """Return the offset from `direction` to the nearest one that is free for `length` metres.

    Without one, return that of the longest. A nonzero `sign` selects the side.
    """
    best_offset, best_length = 0, -math.inf
    for distance in range(DIRECTION_COUNT // 2 + 1):
        for offset in (-distance, distance):
            if offset * sign >= 0:
                free_length = _compute_free_length(polygon, direction + offset)
                if free_length >= length:
                    return offset
                if free_length > best_length:
                    best_offset, best_length = offset, free_length
    return best_offset


@compile_kernel
def select_commands(
    parameters: ShieldParameters,
    sectors: FloatArray,
    blind_sectors: FloatArray,
    ranges: Frames,
    commands: FloatArray,
    limits: Frames,
    turn_signs: FloatArray,
    headings: FloatArray,
    velocities: FloatArray,
    queues: FloatArray,
    polygon: FloatArray,
) -> None:
    """Add `ranges` to `limits`, and replace each unsafe row of `commands`, in place.

    `ShieldState` defines the arguments. `polygon` is (DIRECTION_COUNT,) scratch memory.
    """
    for row in range(len(commands)):
        heading, linear, angular = headings[row], commands[row, 0], commands[row, 1]
        is_finite = add_readings(parameters, sectors, ranges[row], heading, limits[row, 0])
        # Zero continues the stop that was verified with the previous command.
        commands[row, 0] = commands[row, 1] = 0.0
        if not (is_finite and math.isfinite(linear) and math.isfinite(angular)):
            continue
        for index in range(DIRECTION_COUNT):
            limit = limits[row, 0, index]
            for generation in range(1, GENERATION_COUNT):
                limit = min(limit, limits[row, generation, index])
            polygon[index] = limit if limit < -parameters.max_overshoot else max(limit, 0.0)
        velocity, queue = (velocities[row, 0], velocities[row, 1]), queues[row]
        is_safe = is_command_safe(
            parameters, blind_sectors, polygon, heading, velocity, queue, (linear, angular)
        )
        offset = 0
        # A car cannot rotate in place, so it must steer while the command is still safe.
        if linear and (parameters.min_turn_radius or not is_safe):
            bearing = (
                heading + (angular * parameters.period / 2 + math.pi * (linear < 0)) % math.tau
            )
            length = parameters.min_turn_radius + compute_stopping_distance(
                abs(linear),
                STEERING_HORIZON + parameters.period * len(queue) + parameters.reaction_time,
                min(parameters.linear_acceleration, parameters.deceleration),
            )
            direction = round(bearing / DIRECTION_STEP)
            offset = _find_free_offset(polygon, direction, length, turn_signs[row])
        turn_signs[row] = (offset > 0) - (offset < 0)
        if is_safe and not offset:
            commands[row, 0], commands[row, 1] = linear, angular
            continue
        if offset:
            max_rate = max(abs(angular), min(abs(linear) / parameters.radius, MAX_STEERING_RATE))
            angular = math.copysign(max_rate, offset)
        min_cost = math.inf
        for speed_level in range(SPEED_LEVELS, -1, -1):
            for turn_level in range(TURN_LEVELS, -1, -1):
                speed = linear * (speed_level / SPEED_LEVELS)
                turn_rate = angular * (turn_level / TURN_LEVELS)
                cost = (linear - speed) ** 2 + ((angular - turn_rate) * parameters.radius) ** 2
                candidate = speed, limit_steering(speed, turn_rate, parameters.min_turn_radius)
                if cost < min_cost and is_command_safe(
                    parameters, blind_sectors, polygon, heading, velocity, queue, candidate
                ):
                    min_cost = cost
                    commands[row, 0], commands[row, 1] = candidate
