"""The Numba kernels that maintain the free polygons. `ShieldState` defines their arguments."""

import math

from robonav_adv.arrays import FloatArray, Frames
from robonav_adv.simulation.jit import compile_kernel
from robonav_adv.simulation.shield.motion_kernels import (
    COSINES,
    DIRECTION_STEP,
    SINES,
    apply_command,
    get_queued_command,
    integrate_arc,
)
from robonav_adv.simulation.shield.parameters import (
    DIRECTION_COUNT,
    GENERATION_COUNT,
    ShieldParameters,
)

INTERPOLATION_FACTOR = math.cos(DIRECTION_STEP / 2)
"""Scaled by this, the limits of two adjacent directions also hold for those between them."""


@compile_kernel
def add_readings(
    parameters: ShieldParameters,
    sectors: FloatArray,
    ranges: Frames,
    heading: float,
    limits: Frames,
) -> bool:
    """Lower the (DIRECTION_COUNT,) `limits` by one frame. Return whether all of it is finite."""
    is_finite = True
    for sensor in range(len(ranges)):
        if not math.isfinite(ranges[sensor]):
            is_finite = False
            continue
        nearest = ranges[sensor] - parameters.max_error
        # A true reading of `min_range` means that the obstacle is at that distance or nearer.
        nearest = nearest * parameters.range_factor if nearest > parameters.min_range else 0.0
        projection, squared_offset = sectors[sensor, 2], sectors[sensor, 3]
        nearest = max(nearest, -projection)
        distance = math.sqrt(max(squared_offset + nearest * (nearest + 2 * projection), 0.0))
        limit = max(distance - parameters.safe_distance, 0.0) * INTERPOLATION_FACTOR
        first = math.floor((heading + sectors[sensor, 0]) * (1 / DIRECTION_STEP))
        last = math.ceil((heading + sectors[sensor, 1]) * (1 / DIRECTION_STEP))
        for index in range(first, last + 1):
            direction = index & (DIRECTION_COUNT - 1)
            limits[direction] = min(limits[direction], limit)
    return is_finite


@compile_kernel
def advance_robots(
    parameters: ShieldParameters,
    commands: FloatArray,
    time_scale: float,
    limits: Frames,
    ages: FloatArray,
    headings: FloatArray,
    velocities: FloatArray,
    queues: FloatArray,
) -> None:
    """Move each robot's state, in place, by `commands` for `time_scale` periods."""
    for row in range(len(commands)):
        pose, velocity = (0.0, 0.0, headings[row]), (velocities[row, 0], velocities[row, 1])
        queue, command = queues[row], (commands[row, 0], commands[row, 1])
        for part in range(2):
            duration = parameters.first_duration
            if part and not (duration := parameters.period - duration):
                break
            duration *= time_scale
            target = get_queued_command(queue, command, part)
            mean, velocity = apply_command(parameters, velocity, target, duration)
            pose = integrate_arc(pose, mean[0] * duration, mean[1] * duration)
            rim_travel = (abs(mean[0]) + abs(mean[1]) * parameters.radius) * duration
            ages[row] += max(
                rim_travel / parameters.generation_travel, duration / parameters.generation_duration
            )
        for index in range(len(queue)):
            queue[index, 0], queue[index, 1] = get_queued_command(queue, command, index + 1)
        headings[row], velocities[row, 0], velocities[row, 1] = pose[2] % math.tau, *velocity
        # At most one generation expires in a step, so an echo outlasts its own frame at any speed.
        shift = int(ages[row] >= 1)
        for generation in range(GENERATION_COUNT - 1, shift - 1, -1):
            for index in range(DIRECTION_COUNT):
                displacement = pose[0] * COSINES[index] + pose[1] * SINES[index]
                limits[row, generation, index] = (
                    limits[row, generation - shift, index] - displacement
                )
        if shift:
            ages[row] = 0
            for index in range(DIRECTION_COUNT):
                limits[row, 0, index] = math.inf
