"""Plans on the poses to which an attacker can steer a discrete policy, once for all episodes."""

import math
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray
from robonav_adv.attacks.crash.branching import BranchingLoop, LoopState, map_arrays, select_rows
from robonav_adv.attacks.crash.pose_grid import PoseGrid
from robonav_adv.attacks.crash.problem import CollisionProblem
from robonav_adv.attacks.crash.value_function import (
    ActionSamples,
    DecisionProcess,
    MotionModel,
    ValueFunction,
)
from robonav_adv.batching import iterate_batches

POINTS_PER_STEP = 15
"""The grid points for each step of one episode. They grow with the square root of the episodes."""
MIN_SPACING, MAX_SPACING = 1 / 6, 2 / 3
"""The bounds of the distance between grid points, in radii."""
MIN_HEADINGS, MAX_HEADINGS = 12, 72
REFINEMENT_COUNT, SAMPLES_PER_REFINEMENT = 6, 3
REFINED_FRACTION = 0.05
"""The points that each refinement samples again, as a fraction of the point budget."""
VISIT_EXPONENT = 0.5
"""Below 1, so that a refinement also covers the paths that are nearly as good as the best."""
VISIT_HORIZON = 70
"""The transitions of the best paths that a refinement follows."""
SWEEP_COUNT, NEAR_WALL_SWEEPS = 30, 20
"""The sweeps of value iteration after each change of the samples, and for a short horizon."""
SECTION_COUNT, SECTION_LENGTH, OTHER_SECTION_WEIGHT = 3, 5, np.float32(1e-3)
"""Section 0 has all walls. The others take turns along the walls, after this length in radii.

Each section has its own values, so that an episode has several distinct targets.
"""
REWARD_LENGTH, COLLISION_REWARD_LENGTH = 0.15, 0.05
"""The clearances, in radii, over which the reward of a pose falls by a factor of e.

The first rewards near misses. The second, for section 0, prefers even an improbable collision.
"""
OPTIMISM, VARIANTS = 0.15, ((0.02, 0.0), (0.15, 0.0), (0.02, 0.23))
"""The `optimism` of section 0, and the reward length and `optimism` of further values of all walls.

Small changes of the values lead through different passages, so branching rollouts use all of them.
"""
EPISODE_DISCOUNT = 0.15
"""The discount factor over the duration of a whole episode."""
SAMPLE_BATCH_READINGS, MAX_POINT_READINGS = 2**16, 2**26
"""Limits on the readings of one batch and of all warm starts, which bound the memory."""


class GridPoints(NamedTuple):
    poses: FloatArray
    clearances: FloatArray
    wall_offsets: FloatArray
    warm_starts: Frames


class ReachableSet:
    """The grid points that forced actions lead to from `roots`, expanded in breadth-first order."""

    def __init__(
        self,
        problem: CollisionProblem,
        loop: BranchingLoop,
        roots: LoopState,
        spacing: float,
        rng: np.random.Generator,
    ) -> None:
        """`spacing` is the distance between grid points, in radii."""
        self._problem, self._loop, self._roots, self._rng = problem, loop, roots, rng
        robot, velocities = problem.environment.robot, loop.forcer.velocities
        speed, turn_rate = np.maximum(np.abs(velocities).max(axis=0), 1e-3)
        duration = max(spacing * robot.radius / speed, 1 / robot.rate)
        heading_count = int(np.clip(2 * np.pi / (turn_rate * duration), MIN_HEADINGS, MAX_HEADINGS))
        grid = PoseGrid(speed * duration, heading_count, roots.environment.poses[0])
        self._motion = MotionModel(grid, velocities, duration)
        self._depth = math.ceil(problem.max_steps / robot.rate / duration)
        self._keys: set[int] = set()
        self._points: list[GridPoints] = []
        self._samples: list[ActionSamples] = []
        self._values: FloatArray = np.empty(0, np.float32)

    def __len__(self) -> int:
        return len(self._keys)

    def add_points(self, poses: FloatArray, warm_starts: Frames, max_count: int) -> None:
        """Add the points nearest to `poses` and their descendants, until there are `max_count`."""
        grid = self._motion.grid
        for _ in range(self._depth + 1):
            keys, rows = np.unique(grid.compute_keys(poses), return_index=True)
            rows = rows[[key not in self._keys for key in keys.tolist()]]
            if not len(rows) or len(self) >= max_count:
                return
            indices = len(self) + np.arange(len(rows))
            self._keys.update(keys.tolist())
            points, poses, warm_starts = self._sample_actions(
                indices, grid.round_poses(poses[rows]), warm_starts[rows]
            )
            self._points.append(points)

    def refine_points(self, count: int, *, is_near_walls: bool) -> None:
        """Sample `count` points again, and add the points that new actions lead to.

        With `is_near_walls`, these are the points a few transitions before a small clearance, where
        one unfavorable sample can hide a narrow passage. Otherwise they lie on the best paths,
        which may exist only because their few samples were favorable.
        """
        points, samples, process = self._build_process()
        if is_near_walls:
            rewards = self._compute_rewards(points, REWARD_LENGTH)
            priorities = process.iterate_values(rewards, rewards, NEAR_WALL_SWEEPS, in_place=False)
        else:
            self._update_values(process, points)
            starts = self._roots.environment.poses
            visits = process.compute_visits(self._values, starts, VISIT_HORIZON)
            priorities = self._values * visits**VISIT_EXPONENT
        priorities = priorities / np.bincount(samples.points)
        order = np.argsort(-priorities * (points.clearances > 0), kind="stable")
        indices = np.repeat(order[:count], SAMPLES_PER_REFINEMENT)
        selected = select_rows(points, indices)
        _, poses, warm_starts = self._sample_actions(indices, selected.poses, selected.warm_starts)
        self.add_points(poses, warm_starts, len(self) + count)

    def compute_values(self) -> ValueFunction:
        """Return the values of each section of the walls."""
        points, _, process = self._build_process()
        self._update_values(process, points)
        rewards = self._compute_rewards(points, REWARD_LENGTH)
        length = SECTION_LENGTH * self._problem.environment.robot.radius
        sections, values = points.wall_offsets // length % (SECTION_COUNT - 1), [self._values]
        sweep_count = min(2 * SWEEP_COUNT, self._depth)
        for section in range(SECTION_COUNT - 1):
            masked = np.where(sections == section, rewards, rewards * OTHER_SECTION_WEIGHT)
            values.append(process.iterate_values(masked, masked, sweep_count))
        for reward_length, optimism in VARIANTS:
            rewards = self._compute_rewards(points, reward_length)
            values.append(process.iterate_values(rewards, rewards, sweep_count, optimism))
        return ValueFunction(self._motion, process.index, np.stack(values))

    def _update_values(self, process: DecisionProcess, points: GridPoints) -> None:
        rewards = self._compute_rewards(points, COLLISION_REWARD_LENGTH)
        values = np.concatenate([self._values, rewards[len(self._values) :]])
        self._values = process.iterate_values(
            rewards, values, min(SWEEP_COUNT, self._depth), OPTIMISM
        )

    def _build_process(self) -> tuple[GridPoints, ActionSamples, DecisionProcess]:
        """Return all points and samples, and their decision process."""
        points = map_arrays(lambda *parts: np.concatenate(parts), *self._points)
        samples = map_arrays(lambda *parts: np.concatenate(parts), *self._samples)
        self._points, self._samples = [points], [samples]
        discount = EPISODE_DISCOUNT ** (1 / self._depth)
        return points, samples, DecisionProcess(self._motion, points.poses, samples, discount)

    def _compute_rewards(self, points: GridPoints, length: float) -> FloatArray:
        """Return (points,) rewards that fall by a factor of e for each `length` radii."""
        ratios = points.clearances / (length * self._problem.environment.robot.radius)
        # The second term keeps a slope toward distant walls, within the range of float32.
        return (np.exp(-ratios) + 1e-15 / (1 + ratios)).astype(np.float32)

    def _sample_actions(
        self, indices: IndexArray, poses: FloatArray, warm_starts: Frames
    ) -> tuple[GridPoints, FloatArray, Frames]:
        """Store a sample for each point. Return the points, and successors with warm starts."""
        environment, roots = self._problem.environment, self._roots.environment
        state = roots.select_robots(self._rng.integers(len(roots.poses), size=len(poses)))
        state = environment.replace_poses(state, poses)
        batches = (
            self._loop.find_reachable_actions(select_rows(state, rows), warm_starts[rows])
            for rows in iterate_batches(len(poses), SAMPLE_BATCH_READINGS, warm_starts.shape[-1])
        )
        is_reached: BoolArray
        is_reached, warm_starts = map(np.concatenate, zip(*batches, strict=True))
        self._samples.append(ActionSamples(indices, is_reached))
        # Two random poses in each cell stand for all of its poses.
        rows, actions = np.tile((is_reached & ~state.collided[:, None]).nonzero(), 2)
        offsets = self._rng.uniform(-0.5, 0.5, (len(rows), 3)) * self._motion.grid.cell_size
        successors = self._motion.compute_successors(poses[rows] + offsets, actions)
        points = GridPoints(poses, state.clearance, state.wall_offsets, warm_starts)
        return points, successors, warm_starts[rows]


def plan_values(
    problem: CollisionProblem, loop: BranchingLoop, roots: LoopState, rng: np.random.Generator
) -> ValueFunction:
    """Return the value function for the episodes that start in `roots`.

    The grid is as fine as a budget of points allows, which does not depend on the room.
    """
    poses, warm_starts = roots.environment.poses, roots.warm_starts
    budget = POINTS_PER_STEP * problem.max_steps * problem.attack.effort * math.sqrt(len(poses))
    budget = math.ceil(min(budget, MAX_POINT_READINGS / warm_starts[0].size))
    coarse = ReachableSet(problem, loop, roots, MAX_SPACING, rng)
    coarse.add_points(poses, warm_starts, math.ceil(budget / 8))
    spacing = max(MIN_SPACING, MAX_SPACING * min(1, len(coarse) / budget) ** (1 / 3))
    reachable = ReachableSet(problem, loop, roots, spacing, rng)
    reachable.add_points(poses, warm_starts, budget)
    for index in range(REFINEMENT_COUNT):
        count = math.ceil(REFINED_FRACTION * min(budget, 2 * len(reachable)))
        reachable.refine_points(count, is_near_walls=index < REFINEMENT_COUNT / 2)
    return reachable.compute_values()
