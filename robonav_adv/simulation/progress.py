"""The progress of a robot without a goal, and the detection of one that makes none."""

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, IndexArray
from robonav_adv.robot import Robot
from robonav_adv.simulation.environment import EnvironmentState

MIN_SEGMENT_LENGTH = 0.1
MAX_WALL_CLEARANCE = 1.2
"""Metres. A robot with more clearance follows no wall."""
RECOUNT_DISTANCE = 5.0
"""Metres of progress after which a segment counts again: in a lap, but not in a small circle."""
SLOT_COUNT = 4096
MAX_CHORD_LENGTH, CHORD_RADII = 0.5, 4
"""A chord of `PathProgress` has the smaller of these lengths, in metres and in body radii."""
STALL_SPEED = 0.02
"""In m/s. In a short episode, a faster robot is not stalled although it completes no chord."""


class WallProgress:
    """Counts each wall segment that becomes the nearest, so rotation in place adds nothing."""

    def __init__(self, robot: Robot, initial_state: EnvironmentState) -> None:
        robot_count = len(initial_state.poses)
        # A segment shorter than a step could be skipped.
        max_step_length = float(np.abs(robot.velocities[:, 0]).max()) / robot.rate
        self._segment_length = max(MIN_SEGMENT_LENGTH, max_step_length)
        self.distances = np.zeros(robot_count)
        """Each robot's progress in metres."""
        self._last_visits = np.full((robot_count, SLOT_COUNT), -np.inf, np.float32)
        self._last_visits[np.arange(robot_count), self._get_slot_indices(initial_state)] = 0

    def record_step(self, rows: IndexArray, state: EnvironmentState) -> None:
        """Update `distances`. `rows` maps each robot of `state` to its initial index."""
        slots = self._get_slot_indices(state)
        is_new = self.distances[rows] - self._last_visits[rows, slots] > RECOUNT_DISTANCE
        is_new &= state.clearance < MAX_WALL_CLEARANCE
        self.distances[rows] += self._segment_length * is_new
        self._last_visits[rows, slots] = self.distances[rows]

    def _get_slot_indices(self, state: EnvironmentState) -> IndexArray:
        return (state.wall_offsets / self._segment_length).astype(np.intp) % SLOT_COUNT


class PathProgress:
    """Sums the chords between distant points of the path, so small circles add nothing."""

    def __init__(self, robot: Robot, initial_state: EnvironmentState) -> None:
        self._chord_length = min(MAX_CHORD_LENGTH, CHORD_RADII * robot.radius)
        self._anchors = initial_state.poses[:, :2].copy()
        self._chord_sums, self._remainders = np.zeros((2, len(self._anchors)))
        self._starts, self._period = self._anchors.copy(), 1 / robot.rate
        self._max_start_distances, self._rotations = np.zeros((2, len(self._anchors)))
        # A car cannot spin in place: its equivalent is a circle at the maximum steering angle.
        self._circle_diameter = 2 * (self._chord_length + robot.min_turn_radius)

    @property
    def distances(self) -> FloatArray:
        """Each robot's progress in metres."""
        return np.asarray(self._chord_sums + self._remainders)

    def record_step(self, rows: IndexArray, state: EnvironmentState) -> None:
        """Update `distances`. `rows` maps each robot of `state` to its initial index."""
        start_distances = np.hypot(*(state.poses[:, :2] - self._starts[rows]).T)
        self._max_start_distances[rows] = np.maximum(
            self._max_start_distances[rows], start_distances
        )
        self._rotations[rows] += state.velocities[:, 1] * self._period
        lengths = np.hypot(*(state.poses[:, :2] - self._anchors[rows]).T)
        self._remainders[rows] = np.maximum(self._remainders[rows], lengths)
        if (is_complete := lengths >= self._chord_length).any():
            rows = rows[is_complete]
            self._chord_sums[rows] += lengths[is_complete]
            self._anchors[rows], self._remainders[rows] = state.poses[is_complete, :2], 0

    def find_stalled_robots(self, seconds: FloatArray) -> BoolArray:
        """Return the mask of the robots that spun, circled or stood for (robots,) `seconds`."""
        is_stationary = self.distances < np.minimum(self._chord_length, STALL_SPEED * seconds)
        is_confined = self._max_start_distances < self._circle_diameter
        return np.asarray(is_stationary | is_confined & (np.abs(self._rotations) >= 2 * np.pi))
