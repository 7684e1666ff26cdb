"""A vectorized environment with explicit state. Robots share a room and do not interact."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray
from robonav_adv.rng import sample_uniform
from robonav_adv.robot import Robot
from robonav_adv.robot.actuation import Actuator, Motion
from robonav_adv.robot.kinematics import integrate_poses, to_robot_frame
from robonav_adv.robot.spaces import Observation
from robonav_adv.simulation.maps.room import Room
from robonav_adv.simulation.scenarios import (
    DEFAULT_GOAL_RADIUS,
    NOISE_STREAM,
    START_STREAM,
    Scenarios,
)
from robonav_adv.simulation.scenarios.wall_starts import WallStarts
from robonav_adv.simulation.sensors.lidar import LidarScanner
from robonav_adv.simulation.sensors.sonar import PATCH_COUNT, Acoustics, SonarArray

FRAMES_PER_EPISODE = 2**32


class EnvironmentState(NamedTuple):
    """The state of a batch of robots. Each array has one row per robot and is never modified."""

    frame_numbers: IndexArray
    """episode * `FRAMES_PER_EPISODE` + step, which is unique and selects the random numbers."""
    patch_offsets: IndexArray
    """Selects the rough wall patches of the episode."""
    poses: FloatArray
    """(robots, 3) x and y in metres, and heading in radians."""
    clearance: FloatArray
    """Metres between the body and the nearest wall."""
    wall_offsets: FloatArray
    """The nearest point on a wall, in the coordinate of `Room.offsets`."""
    velocities: FloatArray
    """(robots, 2) the last executed m/s and rad/s."""
    goals: FloatArray
    """(robots, 2) x and y in metres; NaN without a goal."""
    reached_goal: BoolArray
    command_queue: FloatArray
    """(robots, steps, 2) the commands that `command_latency` delays, oldest first."""

    @property
    def episodes(self) -> IndexArray:
        return self.frame_numbers // FRAMES_PER_EPISODE

    @property
    def steps(self) -> IndexArray:
        """The steps since the start of the episode."""
        return self.frame_numbers % FRAMES_PER_EPISODE

    @property
    def ended(self) -> BoolArray:
        """The robot has collided or reached its goal."""
        return self.collided | self.reached_goal

    @property
    def collided(self) -> BoolArray:
        """A robot that has touched a wall no longer moves."""
        return np.asarray(self.clearance == 0)

    def select_robots(self, selection: BoolArray | IndexArray) -> "EnvironmentState":
        """Return the rows in `selection`, a mask or indices. A repeated index branches a robot."""
        return EnvironmentState._make(array[selection] for array in self)


class Environment:
    """Pure functions of an `EnvironmentState`. An episode depends only on its number and `seed`."""

    def __init__(
        self,
        room: Room,
        robot: Robot,
        seed: int = 0,
        acoustics: Acoustics | None = None,
        goal_radius: float = DEFAULT_GOAL_RADIUS,
        scenarios: Scenarios | None = None,
    ) -> None:
        self.scenarios = scenarios or WallStarts(room, robot.radius, seed)
        self._actuator = Actuator(robot)
        self.room, self.robot, self._seed, self.goal_radius = room, robot, seed, goal_radius
        self.sensors = (
            LidarScanner(room, robot)
            if robot.is_lidar
            else SonarArray(room, robot, acoustics or Acoustics())
        )

    def reset(self, episodes: ArrayLike) -> EnvironmentState:
        """Return the initial state, with one robot for each episode number in `episodes`."""
        episodes = np.array(episodes, np.int64, ndmin=1)
        samples = sample_uniform(self._seed, episodes, START_STREAM, 4).astype(float)
        scenarios, count = self.scenarios.get_scenarios(episodes), len(episodes)
        state = EnvironmentState(
            frame_numbers=episodes * FRAMES_PER_EPISODE,
            # With the same rough patches in every episode, all trajectories would converge.
            patch_offsets=(samples[:, 3] * PATCH_COUNT / 2).astype(np.intp),
            poses=scenarios[:, :3],
            clearance=np.zeros(count),
            wall_offsets=np.zeros(count),
            velocities=np.zeros((count, 2)),
            goals=scenarios[:, 3:],
            reached_goal=np.zeros(count, bool),
            command_queue=np.zeros((count, self._actuator.queue_length, 2)),
        )
        return self.replace_poses(state, state.poses)

    def replace_poses(self, state: EnvironmentState, poses: ArrayLike) -> EnvironmentState:
        """Return `state` with the robots at (robots, 3) `poses`."""
        poses = np.array(poses, float)
        distances, wall_offsets = self.room.find_nearest_wall(poses)
        clearance = np.maximum(distances - self.robot.radius, 0)
        return state._replace(poses=poses, clearance=clearance, wall_offsets=wall_offsets)

    def compute_observation(self, state: EnvironmentState) -> Observation:
        """Return each robot's readings, goal and velocity."""
        goal = to_robot_frame(state.poses, state.goals)
        return Observation(self.measure_ranges(state), goal, state.velocities, pose=state.poses)

    def measure_ranges(self, state: EnvironmentState) -> Frames:
        """Return the (robots, sensors) readings in metres."""
        noise = np.empty((len(state.poses), 0), np.float32)
        if sample_count := self.sensors.sample_count:
            noise = sample_uniform(self._seed, state.frame_numbers, NOISE_STREAM, sample_count)
        return self.sensors.measure_ranges(state.poses, state.patch_offsets, noise)

    def compute_next_state(self, state: EnvironmentState, velocity: ArrayLike) -> EnvironmentState:
        """Return the state one frame period after the (robots, 2) command in m/s and rad/s."""
        motions, velocities, queue = self._actuator.apply_commands(
            np.asarray(velocity, float), state.velocities, state.command_queue
        )
        for motion in motions:
            state = self._move_robots(state, motion)
        is_at_goal = np.hypot(*(state.goals - state.poses[:, :2]).T) < self.goal_radius
        return state._replace(
            frame_numbers=state.frame_numbers + 1,
            velocities=velocities,
            reached_goal=is_at_goal & ~state.collided,
            command_queue=queue,
        )

    def _move_robots(self, state: EnvironmentState, motion: Motion) -> EnvironmentState:
        linear, angular = motion.velocities.T
        speed = np.maximum(np.abs(linear), 1e-12)
        remaining_time = motion.duration * (state.clearance > 0)
        while np.count_nonzero(remaining_time):
            # A substep barely exceeds the clearance, so no robot tunnels through a wall.
            max_duration = (state.clearance + self.robot.radius / 100) / speed
            duration = np.minimum(remaining_time, max_duration)
            state = self.replace_poses(
                state, integrate_poses(state.poses, linear, angular, duration)
            )
            remaining_time = (remaining_time - duration) * (state.clearance > 0)
        return state
