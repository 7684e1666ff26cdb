"""The shield: it passes a command only if the robot can still stop inside observed free space."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray
from robonav_adv.errors import InputError
from robonav_adv.robot import Robot
from robonav_adv.robot.actuation import Actuator, get_worst_braking
from robonav_adv.simulation.shield.coverage import compute_coverage
from robonav_adv.simulation.shield.parameters import (
    DIRECTION_COUNT,
    GENERATION_COUNT,
    ShieldParameters,
)

SONAR_MEMORY, LIDAR_MEMORY = (0.1, 10.0), (0.1, 1.0)
"""An echo is kept for at least these metres of travel of the body's rim, or these seconds."""
ROUNDING_TOLERANCE = 1e-4
"""Metres. Readings and limits are float32."""
NOISE_DEVIATIONS = 3
"""The standard deviations of `lidar.noise` that are added to epsilon."""


class ShieldState(NamedTuple):
    """The state of a batch of robots. Each array has one row per robot and is never modified."""

    limits: Frames
    """(robots, GENERATION_COUNT, DIRECTION_COUNT) metres that the center may still move along
    each direction of the odometry frame. Each generation is a convex polygon."""
    ages: FloatArray
    """The elapsed fraction of the first generation."""
    turn_signs: FloatArray
    """The side to which the shield is steering: 1 is left, -1 is right, and 0 is neither."""
    headings: FloatArray
    """Radians in the odometry frame, by dead reckoning."""
    velocities: FloatArray
    """(robots, 2) m/s and rad/s, by the model of the base."""
    command_queue: FloatArray
    """(robots, steps, 2) the commands that `command_latency` delays, oldest first."""

    def select_robots(self, selection: BoolArray | IndexArray) -> "ShieldState":
        """Return the rows in `selection`, a mask or indices. A repeated index branches a robot."""
        return ShieldState._make(array[selection] for array in self)


class Shield:
    """Pure functions of a `ShieldState`.

    Args:
        robot: The body, the sensors and the dynamics.
        epsilon: The metres by which each reading may be wrong.
        faulty_sensors: The number of sensors that may report anything.
        has_reserve: Also keep the stopping distance of the guard free, for a physical base.
    """

    def __init__(
        self, robot: Robot, epsilon: float, faulty_sensors: int = 0, *, has_reserve: bool = False
    ) -> None:
        if not 0 <= epsilon < robot.max_range - robot.min_range or faulty_sensors < 0:
            raise InputError(
                f"shield is {epsilon:g} m with {faulty_sensors} faulty sensors; expected 0 or more "
                f"of each, and less than the {robot.max_range - robot.min_range:g} m that "
                f"{robot.name} measures"
            )
        self.epsilon, self.faulty_sensors = epsilon, faulty_sensors
        self.coverage = compute_coverage(robot, faulty_sensors)
        self._actuator = Actuator(robot)
        noise = NOISE_DEVIATIONS * robot.lidar.noise if robot.lidar else 0
        travel, duration = LIDAR_MEMORY if robot.is_lidar else SONAR_MEMORY
        if robot.is_lidar and len(self.coverage.blind_sectors):
            # An obstacle leaves the view of a lidar at the front before the center has passed it.
            travel += max(robot.positions[:, 0].max(), 0)
        reaction_time, deceleration = get_worst_braking(robot) if has_reserve else (0, math.inf)
        parameters = ShieldParameters(
            max_error=epsilon + noise + ROUNDING_TOLERANCE,
            min_range=robot.min_range,
            range_factor=self.coverage.range_factor,
            radius=robot.radius,
            safe_distance=robot.radius + self.coverage.margin,
            # The newest scan alone bounds every obstacle that a lidar resolves.
            max_overshoot=math.inf if robot.is_lidar else ROUNDING_TOLERANCE,
            generation_travel=travel / (GENERATION_COUNT - 1),
            generation_duration=duration / (GENERATION_COUNT - 1),
            period=1 / robot.rate,
            first_duration=self._actuator.durations[0],
            linear_acceleration=robot.max_linear_acceleration or math.inf,
            angular_acceleration=robot.max_angular_acceleration or math.inf,
            min_turn_radius=robot.min_turn_radius,
            reaction_time=reaction_time,
            deceleration=deceleration,
        )
        # With one type for all fields, Numba compiles one specialization.
        self.parameters = ShieldParameters._make(map(float, parameters))
        # Compile now, so that the first frame of a node is not late.
        self.filter_commands(
            self.create_state(0), np.empty((0, robot.sensor_count)), np.empty((0, 2))
        )

    def create_state(self, robot_count: int) -> ShieldState:
        """Return the state of robots that stand still and have seen nothing."""
        return ShieldState(
            limits=np.full((robot_count, GENERATION_COUNT, DIRECTION_COUNT), np.inf, np.float32),
            ages=np.zeros(robot_count),
            turn_signs=np.zeros(robot_count),
            headings=np.zeros(robot_count),
            velocities=np.zeros((robot_count, 2)),
            command_queue=np.zeros((robot_count, self._actuator.queue_length, 2)),
        )

    def filter_commands(
        self, state: ShieldState, ranges: ArrayLike, commands: ArrayLike
    ) -> tuple[FloatArray, ShieldState]:
        """Return the safe commands, and the state one frame period after the base receives them."""
        commands, state = self.select_commands(state, ranges, commands)
        return commands, self.advance_state(state, commands)

    def select_commands(
        self, state: ShieldState, ranges: ArrayLike, commands: ArrayLike
    ) -> tuple[FloatArray, ShieldState]:
        """Return the safe commands, and `state` with the frame in its memory.

        `ranges` is (robots, sensors) metres, and `commands` is (robots, 2) m/s and rad/s. A robot
        with a non-finite value in either gets a zero command.
        """
        from robonav_adv.simulation.shield.command_kernels import select_commands

        ranges = np.array(ranges, np.float32, order="C")
        _validate_shape("ranges", ranges, (len(state.ages), len(self.coverage.sectors)))
        commands = np.array(commands, float, order="C")
        _validate_shape("commands", commands, state.velocities.shape)
        limits, turn_signs = state.limits.copy(), state.turn_signs.copy()
        select_commands(
            self.parameters,
            self.coverage.sectors,
            self.coverage.blind_sectors,
            ranges,
            commands,
            limits,
            turn_signs,
            state.headings.copy(),
            state.velocities.copy(),
            state.command_queue.copy(),
            np.empty(DIRECTION_COUNT),
        )
        return commands, state._replace(limits=limits, turn_signs=turn_signs)

    def advance_state(
        self, state: ShieldState, commands: ArrayLike, period_count: float = 1.0
    ) -> ShieldState:
        """Return the state after (robots, 2) `commands` have applied for `period_count` periods."""
        from robonav_adv.simulation.shield.memory_kernels import advance_robots

        commands = np.array(commands, float, order="C")
        _validate_shape("commands", commands, state.velocities.shape)
        state = ShieldState._make(array.copy() for array in state)
        advance_robots(
            self.parameters,
            commands,
            float(period_count),
            state.limits,
            state.ages,
            state.headings,
            state.velocities,
            state.command_queue,
        )
        return state


def _validate_shape(name: str, array: np.ndarray, expected: tuple[int, ...]) -> None:
    if array.shape != expected:
        raise InputError(f"{name} has the shape {array.shape}; expected {expected}")
