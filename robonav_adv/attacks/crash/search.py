"""The collision search over whole episodes: steered rollouts that branch from the best states."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from robonav_adv.arrays import BoolArray, Frames, IndexArray
from robonav_adv.attacks.crash.branching import BranchingLoop, merge_rows, select_rows
from robonav_adv.attacks.crash.imitation import NO_EXAMPLE, CollisionExamples
from robonav_adv.attacks.crash.planning import SECTION_COUNT, plan_values
from robonav_adv.attacks.crash.playback import AttackedEpisode, replay_plans
from robonav_adv.attacks.crash.problem import MAX_STORED_READINGS, CollisionProblem
from robonav_adv.attacks.crash.selection import MAX_ROLLOUTS_PER_EPISODE, NodeSelector
from robonav_adv.attacks.crash.steering import sample_strategies
from robonav_adv.attacks.crash.tree import NO_PARENT, Nodes, SearchTree
from robonav_adv.attacks.crash.value_function import ValueFunction
from robonav_adv.simulation.environment import EnvironmentState

SEGMENT_DURATION = 0.5
"""Seconds between the stored states of a rollout."""
ROLLOUT_LENGTHS = (16, 8, 32, 4)
"""The segments of each rollout, in consecutive rounds."""
ROUND_COUNT, ROLLOUTS_PER_EPISODE = 16, 5
"""The rounds at an `effort` of 1, and the mean rollouts of an episode in each."""
MAX_ROUND_FACTOR, MIN_SOLVED_FRACTION = 4, 0.02
"""A search without a plan runs up to this multiple of its rounds, while that many of the latest
rounds have solved this fraction of the episodes."""
PROBE_ROUND_FRACTION = 0.25
"""The fraction of the rounds for a search that requires only one collision."""
FIRST_SWITCH_PROBABILITY, SWITCH_PROBABILITY = 0.8, 0.15
"""The probability of a new strategy in the first segment of a rollout, and in each later one."""
IMITATION_FRACTION, TRACKING_PROBABILITY, GREEDY_PROBABILITY = 0.5, 0.5, 0.5
"""The rollouts of a round that start near the path to another episode's collision, the probability
that such a rollout tracks that path, and the probability that any other follows only the values."""
NO_SECTION = -1
GREEDY_WEIGHT = 1e-6
"""With this weight, a strategy steers only where the value function is constant."""


def find_collisions(
    problem: CollisionProblem,
    initial_state: EnvironmentState,
    on_progress: Callable[[float], None] | None = None,
    *,
    stop_at_first: bool = False,
) -> list[AttackedEpisode]:
    """Return a confirmed collision, or else the closest approach, for each initial state.

    The rows of `initial_state` are distinct episodes, at most `problem.batch_size` of them. The
    result depends only on the arguments. `on_progress` receives fractions that sum to 1.
    With `stop_at_first`, the search ends soon after any episode has collided, it has fewer
    rounds, and an episode without a collision has no steps.
    """
    report, episodes, completed = on_progress or (lambda fraction: None), [], 0.0
    if len(initial_state.poses):
        search = TreeSearch(problem, initial_state)
        for fraction in search.run_phases(PROBE_ROUND_FRACTION if stop_at_first else 1):
            report(fraction - completed)
            completed = fraction
            if stop_at_first and not search.is_unsolved.all():
                episodes = replay_plans(problem, initial_state, search.collect_plans(stop_at_first))
                if any(episode.collided for episode in episodes):
                    break
        else:
            episodes = replay_plans(problem, initial_state, search.collect_plans(stop_at_first))
    report(1 - completed)
    return episodes


class TreeSearch:
    """Grows one tree for each row of `initial_state`, until it contains a collision."""

    def __init__(self, problem: CollisionProblem, initial_state: EnvironmentState) -> None:
        self._problem, robot, count = problem, problem.environment.robot, len(initial_state.poses)
        self._rng = np.random.default_rng([problem.seed, initial_state.frame_numbers[0]])
        self._loop = BranchingLoop(problem, self._rng)
        self._segment_length = max(1, round(SEGMENT_DURATION * robot.rate))
        self._values: ValueFunction | None = None
        self._examples: CollisionExamples | None = None
        roots = Nodes(
            self._loop.create_state(initial_state),
            sample_strategies(problem.environment, initial_state, self._rng),
            np.full(count, NO_PARENT),
            np.arange(count),
            np.zeros((count, self._segment_length, robot.sensor_count), np.float32),
            initial_state.clearance,
        )
        self.tree = SearchTree(roots)
        self._selector = NodeSelector(problem, self.tree, self._rng)
        self.best_nodes = np.arange(count)
        """The node with the smallest clearance in each episode."""
        self._best_clearances = np.full(count, np.inf)

    @property
    def is_unsolved(self) -> BoolArray:
        return self._best_clearances > 0

    def collect_plans(self, collisions_only: bool = False) -> list[Frames]:
        """Return the attacked frames up to the smallest clearance of each episode."""
        roots = np.arange(len(self.best_nodes))
        nodes = np.where(collisions_only & self.is_unsolved, roots, self.best_nodes)
        return [self.tree.collect_frames(node) for node in nodes.tolist()]

    def run_phases(self, round_fraction: float = 1) -> Iterator[float]:
        """Run the search, and yield an estimate of its completed fraction."""
        problem, roots = self._problem, np.arange(len(self.best_nodes))
        if problem.uses_plan:
            state = select_rows(self.tree.nodes.state, roots)
            self._values = plan_values(problem, self._loop, state, self._rng)
            yield 0.3
        sections = np.repeat([*range(SECTION_COUNT), NO_SECTION], len(roots))
        self._run_rollouts(np.tile(roots, SECTION_COUNT + 1), problem.max_steps, sections)
        yield (start := 0.5 if self._values else 0.1)
        # An episode that is shorter than the longest rollout has fewer branching points.
        scale = min(1, problem.max_steps / (self._segment_length * max(ROLLOUT_LENGTHS)))
        round_count = math.ceil(ROUND_COUNT * problem.attack.effort * scale * round_fraction)
        solved_counts = [np.count_nonzero(~self.is_unsolved)]
        max_factor = 1 if self._values else MAX_ROUND_FACTOR
        for index in range(max_factor * round_count):
            if not len(candidates := self._selector.list_open_nodes(self.is_unsolved)):
                return
            self._run_round(candidates, ROLLOUT_LENGTHS[index % len(ROLLOUT_LENGTHS)])
            yield start + (0.95 - start) * (1 - 0.2 ** ((index + 1) / round_count))
            solved_counts.append(np.count_nonzero(~self.is_unsolved))
            if index + 1 >= round_count:
                recent_count = solved_counts[-1] - solved_counts[-1 - round_count]
                is_full = self.tree.size * self.tree.nodes.frames[0].size > 2 * MAX_STORED_READINGS
                if is_full or recent_count < MIN_SOLVED_FRACTION * len(roots):
                    return

    def _run_round(self, candidates: IndexArray, segment_count: int) -> None:
        """Start rollouts of `segment_count` segments from some of the nodes `candidates`."""
        count, rng = ROLLOUTS_PER_EPISODE * len(self.best_nodes), self._rng
        count = min(count, MAX_ROLLOUTS_PER_EPISODE * int(self.is_unsolved.sum()))
        parents = examples = np.empty(0, np.intp)
        collisions = self.best_nodes[~self.is_unsolved]
        # With another goal, a policy acts differently at the same pose.
        if len(collisions) and not self._problem.policy.observation_space.uses_goal:
            radius = self._problem.environment.robot.radius
            self._examples = CollisionExamples(self.tree, collisions, segment_count, radius)
            imitation_count = round(IMITATION_FRACTION * count)
            parents, examples = self._examples.select_nodes(candidates, imitation_count, rng)
            examples[rng.random(len(examples)) >= TRACKING_PROBABILITY] = NO_EXAMPLE
        selected = self._selector.select_nodes(candidates, count - len(parents), self._values)
        parents = np.concatenate([parents, selected])
        examples = np.concatenate([examples, np.full(len(selected), NO_EXAMPLE)])
        sections = np.full(len(parents), NO_SECTION)
        if self._values:
            is_greedy = rng.random(len(parents)) < GREEDY_PROBABILITY
            sections[is_greedy] = rng.integers(len(self._values.values), size=is_greedy.sum())
        self._run_rollouts(parents, segment_count, sections, examples)

    def _run_rollouts(
        self,
        parents: IndexArray,
        segment_count: int,
        sections: IndexArray,
        examples: IndexArray | None = None,
    ) -> None:
        """Extend each node in `parents`.

        A rollout tracks its entry of `examples`, or else follows the values of its entry of
        `sections`, or else random strategies. Without `examples`, the strategies ignore the values.
        """
        nodes, layers = select_rows(self.tree.nodes, parents), [parents]
        rows, is_greedy = np.arange(len(parents)), sections != NO_SECTION
        nodes.strategies.sections[is_greedy] = sections[is_greedy]
        for index in range(segment_count):
            state = nodes.state.environment
            strategies = sample_strategies(self._problem.environment, state, self._rng)
            probability = SWITCH_PROBABILITY if index else FIRST_SWITCH_PROBABILITY
            is_switched = self._rng.random(len(parents)) < probability
            strategies = merge_rows(is_switched, strategies, nodes.strategies)
            strategies = strategies._replace(sections=nodes.strategies.sections)
            if examples is None:
                strategies.weights[:] = 1 / GREEDY_WEIGHT
            strategies.weights[is_greedy[rows]] = GREEDY_WEIGHT
            if self._examples and examples is not None:
                strategies = self._examples.track_examples(strategies, state.poses, examples[rows])
            nodes, is_active = self._run_segment(
                nodes._replace(strategies=strategies, parents=parents)
            )
            layers.append(parents := self.tree.add_nodes(nodes))
            self._update_best_nodes(parents, nodes)
            is_active &= self.is_unsolved[nodes.roots]
            if not is_active.any():
                break
            if not is_active.all():
                nodes, parents = select_rows(nodes, is_active), parents[is_active]
                rows = rows[is_active]
        self._selector.record_rollouts(layers)

    def _run_segment(self, nodes: Nodes) -> tuple[Nodes, BoolArray]:
        """Advance `nodes` by one segment. Also return the mask of the episodes that continue."""
        problem, forcer, state = self._problem, self._loop.forcer, nodes.state
        frames, min_clearances = np.zeros_like(nodes.frames), np.full(len(nodes.roots), np.inf)
        is_active = np.ones(len(frames), bool)
        for index in range(self._segment_length):
            directions = nodes.strategies.compute_directions(
                problem.environment.room, state.environment
            )
            preferences = forcer.to_preferences(directions)
            if self._values:
                speed = max(np.abs(forcer.velocities[:, 0]).max(), 1e-3)
                preferences *= nodes.strategies.weights[:, None] / speed
                preferences += self._values.compute_utilities(
                    state.environment.poses, nodes.strategies.sections
                )
            next_state, frames[:, index] = self._loop.advance_state(state, preferences)
            state = next_state if is_active.all() else merge_rows(is_active, next_state, state)
            min_clearances = np.minimum(min_clearances, state.environment.clearance)
            is_active = ~state.environment.ended & (state.steps < problem.max_steps)
        return nodes._replace(state=state, frames=frames, min_clearances=min_clearances), is_active

    def _update_best_nodes(self, indices: IndexArray, nodes: Nodes) -> None:
        for row in np.flatnonzero(nodes.min_clearances < self._best_clearances[nodes.roots]):
            if nodes.min_clearances[row] < self._best_clearances[root := nodes.roots[row]]:
                self.best_nodes[root] = indices[row]
                self._best_clearances[root] = nodes.min_clearances[row]
