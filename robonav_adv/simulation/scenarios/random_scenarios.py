"""Start poses anywhere on the floor, and goals that the robot can reach in time."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import shapely

from robonav_adv.arrays import FloatArray, IndexArray
from robonav_adv.errors import InputError
from robonav_adv.robot import Robot
from robonav_adv.simulation.maps.grid import list_grid_edges
from robonav_adv.simulation.maps.room import Room
from robonav_adv.simulation.scenarios import START_STREAM

CLEARANCES = (0.2, 0.1, 0.0)
"""Minimum metres from the body to a wall at a start or a goal. The first that fits is used."""
MIN_CLEAR_FRACTION = 0.1
"""A clearance fits if this fraction of the accessible floor has it."""
MIN_REGION_FRACTION = 0.1
"""No episode starts in an enclosed region that is smaller than this fraction of the largest."""
MIN_PATH_LENGTH, MAX_PATH_LENGTH = 1.0, 8.0
"""The range in metres of the shortest path to a goal, unless the episode is too short for it."""
REQUIRED_SPEED = 0.1
"""This mean speed in m/s along the shortest path reaches a goal within the episode."""
GRID_SPACING, MIN_CELL_COUNT, MAX_CELL_COUNT = 0.1, 2**12, 2**18


class _Roadmap(NamedTuple):
    """A grid of the positions that a robot can occupy, and the free edges between neighbors."""

    points: FloatArray
    clearances: FloatArray
    spacing: float
    edge_lengths: Any
    """A symmetric sparse (points, points) matrix in metres."""


class RandomScenarios:
    """Uniform positions and headings. A scenario depends on `seed` and its episode number.

    With a `goal_radius` in metres, each has a goal for an episode of `duration` seconds.
    """

    count = None

    def __init__(
        self, room: Room, robot: Robot, seed: int, goal_radius: float | None, duration: float
    ) -> None:
        self._room_name, self._seed, self._goal_radius = room.name, seed, goal_radius
        self._max_path_length = min(MAX_PATH_LENGTH, REQUIRED_SPEED * duration)
        self._roadmap = _build_roadmap(room, robot.radius)
        self._candidates = _select_candidates(self._roadmap, robot.min_turn_radius)
        if not len(self._candidates):
            raise InputError(
                f"room {room.name} has no start pose for a robot of radius {robot.radius:g} m; "
                "expected more free floor, and coordinates in metres"
            )
        # Every series of a run repeats the same episodes.
        self._scenarios: dict[int, tuple[float, ...]] = {}

    def get_scenarios(self, episodes: IndexArray) -> FloatArray:
        for episode in set(episodes.tolist()).difference(self._scenarios):
            self._scenarios[episode] = self._sample_scenario(episode)
        return np.array([self._scenarios[episode] for episode in episodes.tolist()]).reshape(-1, 5)

    def _sample_scenario(self, episode: int) -> tuple[float, ...]:
        rng = np.random.default_rng([self._seed, START_STREAM, episode])
        start = rng.choice(self._candidates)
        position = self._roadmap.points[start] + rng.uniform(-0.5, 0.5, 2) * self._roadmap.spacing
        heading = rng.uniform(-math.pi, math.pi)
        if self._goal_radius is None:
            return (*position, heading, math.nan, math.nan)
        return (*position, heading, *rng.choice(self._find_goals(start, self._goal_radius)))

    def _find_goals(self, start: int, goal_radius: float) -> FloatArray:
        """Return the (goals, 2) positions at a suitable path length from the point `start`."""
        from scipy.sparse.csgraph import dijkstra

        points, _, spacing, edge_lengths = self._roadmap
        min_distance = goal_radius + spacing
        limit = max(self._max_path_length + goal_radius, min_distance + 2 * spacing)
        lengths = dijkstra(edge_lengths, indices=start, limit=limit)[self._candidates]
        goals, lengths = points[self._candidates[lengths < np.inf]], lengths[lengths < np.inf]
        is_valid = np.hypot(*(goals - points[start]).T) > min_distance
        if not is_valid.any():
            raise InputError(
                f"goal_radius: room {self._room_name} has no reachable goal more than "
                f"{goal_radius:g} m from the start; expected a smaller radius or a larger room"
            )
        min_length = min(MIN_PATH_LENGTH + goal_radius, 0.75 * lengths[is_valid].max())
        return np.asarray(goals[is_valid & (lengths >= min_length)])


@lru_cache(maxsize=4)
def _build_roadmap(room: Room, radius: float) -> _Roadmap:
    from scipy.sparse import csr_matrix

    left, bottom, right, top = room.floor.bounds
    spacing = min(GRID_SPACING, math.sqrt(room.floor.area / MIN_CELL_COUNT))
    spacing = max(spacing, math.sqrt((right - left) * (top - bottom) / MAX_CELL_COUNT))
    x, y = np.meshgrid(np.arange(left, right, spacing), np.arange(bottom, top, spacing))
    is_inside = shapely.contains_xy(room.floor, x, y)
    points = np.column_stack([x[is_inside], y[is_inside]])
    clearances = room.find_nearest_wall(points)[0] - radius
    indices = np.full(x.shape, -1)
    indices[is_inside] = np.arange(len(points))
    first, second, lengths = list_grid_edges(indices, ((0, 1), (1, -1), (1, 0), (1, 1)))
    lengths = spacing * lengths
    # The free discs around both ends cover the edge.
    is_free = clearances[first] + clearances[second] > lengths
    entries = lengths[is_free], (first[is_free], second[is_free])
    matrix = csr_matrix(entries, (len(points), len(points)))
    return _Roadmap(points, clearances, spacing, matrix + matrix.T)


def _select_candidates(roadmap: _Roadmap, turn_radius: float) -> IndexArray:
    """Return the indices of the points whose whole grid cell can be a start or a goal."""
    from scipy.sparse.csgraph import connected_components

    clearances = roadmap.clearances - roadmap.spacing * math.sqrt(0.5)
    if not (is_accessible := clearances > 0).any():
        return np.empty(0, np.intp)
    regions = connected_components(roadmap.edge_lengths, directed=False)[1]
    sizes = np.bincount(regions, is_accessible)
    is_accessible &= sizes[regions] >= MIN_REGION_FRACTION * sizes.max()
    # A car that faces a wall needs its turn radius to avoid it.
    thresholds = (turn_radius + CLEARANCES[0], *CLEARANCES)
    selections = (np.flatnonzero(is_accessible & (clearances > value)) for value in thresholds)
    return next(s for s in selections if len(s) >= MIN_CLEAR_FRACTION * is_accessible.sum())
