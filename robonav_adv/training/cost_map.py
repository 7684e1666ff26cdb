"""Differentiable grids of a room's clearance and of the path cost to a few goals."""

import math

import numpy as np
import shapely
import torch
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra

from robonav_adv.arrays import FloatArray, IndexArray
from robonav_adv.simulation.maps.grid import list_grid_edges
from robonav_adv.simulation.maps.room import Room

GRID_SPACING = 0.08
GOAL_COUNT = 8
MIN_START_CLEARANCE, MIN_GOAL_CLEARANCE = 0.08, 0.15
PREFERRED_CLEARANCE = 0.3
"""A metre of path costs 1 from this clearance in metres, and more nearer to a wall."""
CONTACT_COST, WALL_COST = 4.0, 30.0
"""The cost of a metre of path at a clearance of 0, and inside a wall."""
MAX_START_COST = 10.0
_NEIGHBOR_OFFSETS = ((0, 1), (1, -2), (1, -1), (1, 0), (1, 1), (1, 2), (2, -1), (2, 1))


class CostMap:
    """The grids for a robot of `radius` metres. It is also the room's `Scenarios`."""

    count = None

    def __init__(self, room: Room, radius: float, rng: np.random.Generator) -> None:
        left, bottom, right, top = room.floor.buffer(2 * GRID_SPACING).bounds
        x, y = np.meshgrid(
            np.arange(left, right, GRID_SPACING), np.arange(bottom, top, GRID_SPACING)
        )
        self._points, self._rng = np.column_stack([x.ravel(), y.ravel()]), rng
        signs = np.where(shapely.contains_xy(room.floor, self._points), 1, -1)
        clearances = signs * room.find_nearest_wall(self._points)[0] - radius
        self._goal_cells = rng.choice(np.flatnonzero(clearances > MIN_GOAL_CLEARANCE), GOAL_COUNT)
        costs = dijkstra(_build_graph(clearances.reshape(x.shape)), False, self._goal_cells)
        is_start = (clearances > MIN_START_CLEARANCE) & (costs < MAX_START_COST)
        self._start_cells = [np.flatnonzero(row) for row in is_start]
        grids = np.vstack([clearances, costs]).reshape(1, -1, *x.shape)
        self._grids = torch.tensor(grids, dtype=torch.float32)
        self._corners = torch.tensor(self._points[[0, -1]], dtype=torch.float32)

    def get_scenarios(self, episodes: IndexArray) -> FloatArray:
        """Return (episodes, 5) new random start poses, and the goal of each episode number."""
        goal_indices = episodes % GOAL_COUNT
        starts = [self._rng.choice(self._start_cells[index]) for index in goal_indices]
        headings = self._rng.uniform(-math.pi, math.pi, len(episodes))
        goals = self._points[self._goal_cells[goal_indices]]
        return np.column_stack([self._points[np.array(starts, np.intp)], headings, goals])

    def interpolate_values(
        self, points: torch.Tensor, episodes: IndexArray
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the clearance and the path cost at the (steps, episodes, 2) `points`."""
        lower, upper = self._corners
        coordinates = (2 * (points - lower) / (upper - lower) - 1)[None]
        values = torch.nn.functional.grid_sample(
            self._grids, coordinates, padding_mode="border", align_corners=True
        )[0]
        goal_indices = torch.from_numpy(episodes % GOAL_COUNT).expand(1, *values.shape[1:])
        return values[0], values[1:].gather(0, goal_indices)[0]


def _build_graph(clearances: FloatArray) -> csr_matrix:
    """Return the costs of the edges from each cell of the grid to its 16 neighbors."""
    proximity = np.maximum(1 - clearances / PREFERRED_CLEARANCE, 0)
    weights = np.where(clearances > 0, 1 + (CONTACT_COST - 1) * proximity**2, WALL_COST).ravel()
    indices = np.arange(clearances.size).reshape(clearances.shape)
    first, second, lengths = list_grid_edges(indices, _NEIGHBOR_OFFSETS)
    costs = GRID_SPACING * lengths * (weights[first] + weights[second]) / 2
    return csr_matrix((costs, (first, second)), (indices.size, indices.size))
