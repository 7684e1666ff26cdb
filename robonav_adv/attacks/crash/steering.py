"""Steering strategies: feedback rules for the direction in which the attacker moves a robot."""

from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import FloatArray, IndexArray
from robonav_adv.attacks.crash.forcing import compute_directions
from robonav_adv.robot.kinematics import to_robot_frame
from robonav_adv.simulation.environment import Environment, EnvironmentState
from robonav_adv.simulation.maps.room import Room

NEAREST_WALL, WALL_POINT, HEADING = range(3)
"""The references of a strategy: the nearest wall point, a fixed one, or the robot's heading."""
REFERENCE_PROBABILITIES = (0.5, 0.3, 0.2)
ANGLE_DEVIATIONS = (np.pi / 4, np.pi / 16, np.pi / 2)
"""The standard deviation of `Strategies.angles` for each reference."""
LOOKAHEAD_RANGE, WEIGHT_RANGE = (0.3, 12), (0.01, 5)
"""The bounds of two log-uniform distributions. The lookahead is in radii."""


class Strategies(NamedTuple):
    """One strategy for each robot: move at an angle to a reference direction."""

    references: IndexArray
    points: FloatArray
    """(robots, 2) x and y of a `WALL_POINT`."""
    angles: FloatArray
    """Radians to the left of the reference direction."""
    lookaheads: FloatArray
    """Metres; a larger value prefers turning to speed. See `compute_directions`."""
    weights: FloatArray
    """The weight of this strategy against the value function, if there is one."""
    sections: IndexArray
    """The section of the walls whose values apply."""

    def compute_directions(self, room: Room, state: EnvironmentState) -> FloatArray:
        """Return the (robots, 2) `directions` for `force_commands`."""
        is_fixed = (self.references == WALL_POINT)[:, None]
        points = np.where(is_fixed, self.points, room.locate_points(state.wall_offsets)[0])
        ahead, left = to_robot_frame(state.poses, points).T
        bearings = np.arctan2(left, ahead) * (self.references != HEADING) + self.angles
        return compute_directions(bearings, self.lookaheads)


def sample_strategies(
    environment: Environment, state: EnvironmentState, rng: np.random.Generator
) -> Strategies:
    """Return a random strategy for each robot. All lengths are multiples of its radius."""
    count, radius, room = len(state.poses), environment.robot.radius, environment.room
    references = np.searchsorted(np.cumsum(REFERENCE_PROBABILITIES[:-1]), rng.random(count))
    # Projection onto the walls selects an outer corner with a positive probability.
    spread = (state.clearance + radius) * np.exp(rng.uniform(0, 1.5, count))
    bearings = state.poses[:, 2] + rng.normal(0, np.pi / 3, count)
    probes = state.poses[:, :2] + spread[:, None] * np.stack(
        [np.cos(bearings), np.sin(bearings)], 1
    )
    points = room.locate_points(room.find_nearest_wall(probes)[1])[0]
    deviations = np.array(ANGLE_DEVIATIONS)[references]
    lookaheads = radius * _sample_log_uniform(LOOKAHEAD_RANGE, count, rng)
    return Strategies(
        references,
        points,
        rng.normal(0, deviations),
        lookaheads,
        _sample_log_uniform(WEIGHT_RANGE, count, rng),
        np.zeros(count, np.intp),
    )


def _sample_log_uniform(
    bounds: tuple[float, float], count: int, rng: np.random.Generator
) -> FloatArray:
    lower, upper = np.log2(bounds)
    return 2 ** rng.uniform(lower, upper, count)
