"""Reuses the approach to a collision in the other episodes that pass through its poses."""

import numpy as np

from robonav_adv.arrays import FloatArray, IndexArray
from robonav_adv.attacks.crash.branching import merge_rows
from robonav_adv.attacks.crash.steering import WALL_POINT, Strategies
from robonav_adv.attacks.crash.tree import SearchTree
from robonav_adv.robot.kinematics import integrate_poses

NO_EXAMPLE = -1
MAX_DISTANCE, NEIGHBOR_COUNT = 1.5, 4
"""A rollout starts at one of this many nodes nearest to its example, within these radii."""
MIN_LEAD_FRACTION = 0.3
"""The minimum segments from that pose to the collision, as a fraction of the rollout's length."""
TRACKING_LOOKAHEAD, TRACKING_WEIGHT = 8, 5
"""The `lookaheads` in radii and the `weights` of a strategy that tracks an example."""


class CollisionExamples:
    """The poses at the last `length` nodes before each of the `collisions` in `tree`."""

    def __init__(
        self, tree: SearchTree, collisions: IndexArray, length: int, radius: float
    ) -> None:
        self._tree, self._radius = tree, radius
        paths = [tree.list_path(node) for node in collisions.tolist()]
        nodes = [path[np.maximum(np.arange(-length, 0) + len(path), 0)] for path in paths]
        self._poses = tree.nodes.state.environment.poses[np.array(nodes)]

    def select_nodes(
        self, candidates: IndexArray, count: int, rng: np.random.Generator
    ) -> tuple[IndexArray, IndexArray]:
        """Return up to `count` of the nodes `candidates`, and the example that each is near."""
        from scipy.spatial import KDTree

        nodes, (example_count, length, _) = self._tree.nodes, self._poses.shape
        roots, examples = nodes.roots[candidates], rng.integers(example_count, size=count)
        starts = rng.integers(max(1, round(length * (1 - MIN_LEAD_FRACTION))), size=count)
        # The last coordinate separates the episodes by more than `MAX_DISTANCE`.
        points = self._embed_poses(nodes.state.environment.poses[candidates])
        index = KDTree(np.c_[points, 2 * MAX_DISTANCE * roots], balanced_tree=False)
        points = self._embed_poses(self._poses[examples, starts])
        queries = np.c_[points, 2 * MAX_DISTANCE * rng.choice(np.unique(roots), count)]
        neighbors = index.query(queries, NEIGHBOR_COUNT, distance_upper_bound=MAX_DISTANCE)[1]
        rows = neighbors[np.arange(count), rng.integers(NEIGHBOR_COUNT, size=count)]
        is_found = rows < len(candidates)
        return candidates[rows[is_found]], examples[is_found]

    def track_examples(
        self, strategies: Strategies, poses: FloatArray, examples: IndexArray
    ) -> Strategies:
        """Steer the robots at (robots, 3) `poses` along their `examples`, except `NO_EXAMPLE`."""
        offsets = self._embed_poses(self._poses)[examples] - self._embed_poses(poses)[:, None]
        nearest = np.square(offsets).sum(axis=-1).argmin(axis=1)
        targets = self._poses[examples, np.minimum(nearest + 2, self._poses.shape[1] - 1)]
        zeros = np.zeros(len(poses))
        tracking = strategies._replace(
            references=np.full(len(poses), WALL_POINT),
            points=integrate_poses(targets, self._radius, zeros, 1)[:, :2],
            angles=zeros,
            lookaheads=zeros + TRACKING_LOOKAHEAD * self._radius,
            weights=zeros + TRACKING_WEIGHT,
        )
        return merge_rows(examples != NO_EXAMPLE, tracking, strategies)

    def _embed_poses(self, poses: FloatArray) -> FloatArray:
        """Map (..., 3) `poses` to (..., 4) points, in which a radius equals about a radian."""
        headings = poses[..., 2:]
        return np.concatenate(
            [poses[..., :2] / self._radius, np.cos(headings), np.sin(headings)], axis=-1
        )
