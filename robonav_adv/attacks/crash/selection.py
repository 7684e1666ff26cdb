"""Chooses the nodes from which the next rollouts start: near a collision, and rarely tried."""

from collections.abc import Sequence

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, IndexArray
from robonav_adv.attacks.crash.pose_grid import PoseGrid
from robonav_adv.attacks.crash.problem import CollisionProblem
from robonav_adv.attacks.crash.tree import NO_PARENT, SearchTree
from robonav_adv.attacks.crash.value_function import ValueFunction

CLEARANCE_OFFSET = 0.1
"""In radii. A cost is the logarithm of this plus the smallest clearance among the descendants."""
SEGMENT_COST, EPISODE_COST = 0.05, 0.3
"""The cost of each segment before that clearance, and of having used all steps of the episode."""
CELL_PENALTY, AREA_PENALTY, VISIT_WEIGHT = 0.5, 0.35, 0.25
"""The costs per logarithm of the rollouts that started in a cell or area. A visit counts less."""
CELL_SIZE, CELL_HEADINGS = 1 / 3, 24
"""The side of a cell in radii, and the number of its heading intervals."""
VALUE_WEIGHT, TEMPERATURE = 0.35, 0.15
"""The cost per logarithm of the planned value, and the scale of the random part of a cost."""
MAX_ROLLOUTS_PER_EPISODE = 48


class CellCounter:
    """Assigns each node to a cell of its episode's grid, and stores a count for each cell."""

    def __init__(self, grid: PoseGrid) -> None:
        self._grid = grid
        self._indices: dict[tuple[int, int], int] = {}
        self.cells: IndexArray = np.empty(0, np.intp)
        self.counts: FloatArray = np.empty(0)

    def add_nodes(self, roots: IndexArray, poses: FloatArray) -> None:
        keys = zip(roots.tolist(), self._grid.compute_keys(poses).tolist(), strict=True)
        cells = [self._indices.setdefault(key, len(self._indices)) for key in keys]
        self.cells = np.append(self.cells, np.array(cells, np.intp))
        self.counts = np.pad(self.counts, (0, len(self._indices) - len(self.counts)))

    def add_counts(self, nodes: IndexArray, weight: float = 1) -> None:
        np.add.at(self.counts, self.cells[nodes], weight)

    def compute_penalties(self, nodes: IndexArray) -> FloatArray:
        return np.log1p(self.counts)[self.cells[nodes]]


class NodeSelector:
    """Best-first selection with a count-based penalty, as in Go-Explore (Ecoffet et al., 2021)."""

    def __init__(self, problem: CollisionProblem, tree: SearchTree, rng: np.random.Generator):
        self._problem, self._tree, self._rng = problem, tree, rng
        self._radius, origin = (
            problem.environment.robot.radius,
            tree.nodes.state.environment.poses[0],
        )
        self._cells = CellCounter(PoseGrid(self._radius * CELL_SIZE, CELL_HEADINGS, origin))
        self._areas = CellCounter(PoseGrid(self._radius * 2, 4, origin))
        self._costs: FloatArray = np.empty(0)
        self._value_costs: FloatArray = np.empty(0)

    def record_rollouts(self, layers: Sequence[IndexArray]) -> None:
        """Add the tree's new nodes. `layers` has the start nodes, then each segment's nodes."""
        nodes, added = self._tree.nodes, np.arange(len(self._costs), self._tree.size)
        for counter in (self._cells, self._areas):
            counter.add_nodes(nodes.roots[added], nodes.state.environment.poses[added])
            counter.add_counts(layers[0])
        self._cells.add_counts(added, VISIT_WEIGHT)
        costs = np.log(nodes.min_clearances[added] / self._radius + CLEARANCE_OFFSET)
        self._costs = np.append(self._costs, costs)
        for layer in layers[:0:-1]:
            self._update_parents(layer)
        layer = layers[0]
        while len(layer):
            layer = self._update_parents(layer)

    def list_open_nodes(self, is_unsolved: BoolArray) -> IndexArray:
        """Return the nodes that can be extended, of the episodes in the (roots,) `is_unsolved`."""
        nodes, size = self._tree.nodes, self._tree.size
        has_steps = nodes.state.steps[:size] < self._problem.max_steps
        is_open = is_unsolved[nodes.roots[:size]] & has_steps
        return np.flatnonzero(is_open & ~nodes.state.environment.ended[:size])

    def select_nodes(
        self, candidates: IndexArray, count: int, values: ValueFunction | None
    ) -> IndexArray:
        """Return up to `count` of the nodes `candidates`."""
        nodes, size = self._tree.nodes, self._tree.size
        progress = nodes.state.steps[candidates] / self._problem.max_steps
        costs = self._costs[candidates] + EPISODE_COST * progress
        if values:
            added = slice(len(self._value_costs), size)
            poses, sections = nodes.state.environment.poses[added], nodes.strategies.sections[added]
            log_values = values.compute_log_values(poses, sections)
            self._value_costs = np.append(self._value_costs, -log_values)
            costs += VALUE_WEIGHT * self._value_costs[candidates]
        costs += CELL_PENALTY * self._cells.compute_penalties(candidates)
        costs += AREA_PENALTY * self._areas.compute_penalties(candidates)
        costs -= TEMPERATURE * self._rng.gumbel(size=len(costs))
        cells, cell_costs = self._cells.cells[candidates], np.full(len(self._cells.counts), np.inf)
        np.minimum.at(cell_costs, cells, costs)
        is_best = costs == cell_costs[cells]
        candidates = candidates[is_best][np.argsort(costs[is_best], kind="stable")]
        order = np.argsort(roots := nodes.roots[candidates], kind="stable")
        ranks = np.arange(len(order)) - np.searchsorted(roots[order], roots[order])
        return candidates[np.sort(order[ranks < MAX_ROLLOUTS_PER_EPISODE])[:count]]

    def _update_parents(self, children: IndexArray) -> IndexArray:
        """Lower the costs of the parents of `children`, and return those that changed."""
        parents, costs = self._tree.nodes.parents[children], self._costs[children] + SEGMENT_COST
        is_lower = (parents != NO_PARENT) & (costs < self._costs[parents])
        np.minimum.at(self._costs, parents[is_lower], costs[is_lower])
        return parents[is_lower]
