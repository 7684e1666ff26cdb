"""Value iteration on sampled poses: how soon, and how surely, an attacker can reach a wall."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, IndexArray
from robonav_adv.attacks.crash.pose_grid import PoseGrid, PoseIndex
from robonav_adv.robot.kinematics import integrate_poses

MIN_VALUE, MIN_VISITS = np.float32(1e-30), np.float32(1e-4)


class ActionSamples(NamedTuple):
    """The actions that could be forced at grid points, each under one episode's sensor errors."""

    points: IndexArray
    is_reached: BoolArray
    """(samples, actions)"""


@dataclass(frozen=True)
class MotionModel:
    """Holds an action for `duration` seconds, in which the robot moves by about one grid cell."""

    grid: PoseGrid
    velocities: FloatArray
    """(actions, 2) m/s and rad/s."""
    duration: float

    def compute_successors(self, poses: FloatArray, actions: IndexArray) -> FloatArray:
        """Return the (..., 3) poses after `actions`, which broadcast against (..., 3) `poses`."""
        linear, angular = self.velocities[actions].T
        return integrate_poses(poses, linear, angular, self.duration)


@dataclass(frozen=True)
class ValueFunction:
    """The discounted reward that the attacker can expect, from 0 to 1."""

    motion: MotionModel
    index: PoseIndex
    values: FloatArray
    """(sections, points): the values for the rewards of each section of the walls."""

    def compute_log_values(self, poses: FloatArray, sections: IndexArray) -> FloatArray:
        """Return the logarithm of the value at (poses, 3) `poses` for (poses,) `sections`."""
        indices, weights = self.index.compute_weights(poses)
        values = self.values.take(indices.T + (sections * self.index.point_count)[:, None])
        return np.log(np.einsum("ij,ij->i", values, weights.T) + MIN_VALUE)

    def compute_utilities(self, poses: FloatArray, sections: IndexArray) -> FloatArray:
        """Return the (poses, actions) log value after each action."""
        actions = np.arange(len(self.motion.velocities))
        successors = self.motion.compute_successors(poses[:, None], actions)
        values = self.compute_log_values(successors.reshape(-1, 3), sections.repeat(len(actions)))
        return values.reshape(len(poses), -1)


class DecisionProcess:
    """At each point a random sample applies, and the attacker takes one of its actions."""

    def __init__(
        self, motion: MotionModel, poses: FloatArray, samples: ActionSamples, discount: float
    ) -> None:
        """`poses` are the (points, 3) grid points. Each has at least one of the `samples`."""
        from scipy import sparse

        index, action_count = (
            PoseIndex(motion.grid, motion.grid.compute_keys(poses)),
            len(motion.velocities),
        )
        sample_rows, sample_actions = samples.is_reached.nonzero()
        is_used = np.zeros((len(poses), action_count), bool)
        is_used[samples.points[sample_rows], sample_actions] = True
        points, actions = is_used.nonzero()
        indices, weights = index.compute_weights(motion.compute_successors(poses[points], actions))
        # A row for each (point, action), and an empty last row for unreached actions.
        boundaries, probabilities = np.arange(len(poses) + 1), weights.T * np.float32(discount)
        self._transition_arrays = np.searchsorted(points, boundaries), indices.T, probabilities
        row_starts = np.minimum(np.arange(len(points) + 2, dtype=np.int32), len(points)) * 8
        entries = probabilities.ravel(), indices.T.ravel(), row_starts
        self._transitions = sparse.csr_array(entries, (len(points) + 1, len(poses)))
        rows = np.zeros(is_used.shape, np.int32)
        rows[points, actions] = np.arange(len(points))
        # Equal samples of a point are merged.
        hashes = samples.is_reached @ (3 ** np.arange(action_count)) * len(poses) + samples.points
        _, first, counts = np.unique(hashes, return_index=True, return_counts=True)
        order = np.argsort(samples.points[first], kind="stable")
        first, counts = first[order], counts[order]
        owners = samples.points[first]
        fractions = (counts / np.bincount(samples.points)[owners]).astype(np.float32)
        sample_starts = np.searchsorted(owners, boundaries)
        self._means = sparse.csr_array((fractions, np.arange(len(first)), sample_starts))
        self._rows = np.where(samples.is_reached[first], rows[owners], np.int32(len(points)))
        self.index, self._sample_arrays = index, (sample_starts, self._rows, fractions)

    def iterate_values(
        self,
        rewards: FloatArray,
        values: FloatArray,
        count: int,
        optimism: float = 0,
        *,
        in_place: bool = True,
    ) -> FloatArray:
        """Return the (points,) `values` after `count` sweeps. The attacker may stop at any reward.

        With `in_place`, a sweep reads its own updates (Gauss-Seidel), and so converges sooner.
        Otherwise it extends the horizon by exactly one transition. `optimism`, from 0 to 1, offsets
        the diffusion of the interpolation, which makes a narrow passage seem improbable.
        """
        from robonav_adv.attacks.crash.value_kernels import sweep_values

        values, buffer = values.copy(), np.zeros(self._transitions.shape[0], np.float32)
        for _ in range(count):
            previous = values if in_place else values.copy()
            sweep_values(
                self._transition_arrays,
                self._sample_arrays,
                rewards,
                previous,
                values,
                buffer,
                np.float32(optimism),
            )
        return values

    def compute_visits(self, values: FloatArray, starts: FloatArray, count: int) -> FloatArray:
        """Return the (points,) discounted visits in `count` greedy transitions from `starts`.

        `starts` has (robots, 3) poses.
        """
        best = (self._transitions @ values).take(self._rows).argmax(axis=1)
        greedy = self._transitions[self._rows[np.arange(len(best)), best]]
        successors = (self._means @ greedy).T
        indices, weights = self.index.compute_weights(starts)
        visits = first = np.bincount(indices.ravel(), weights.ravel(), len(values)).astype("f")
        for _ in range(count):
            # The lower bound prevents subnormal numbers, which are slow.
            visits = np.maximum(first + successors @ visits, MIN_VISITS)
        return visits
