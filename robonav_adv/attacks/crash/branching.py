"""The closed loop with all of its state in arrays, so that a search can store and branch it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray
from robonav_adv.attacks.attack import get_class_index
from robonav_adv.attacks.crash.concealment import conceal_obstacles, sample_free_lengths
from robonav_adv.attacks.crash.forcing import Target
from robonav_adv.attacks.crash.problem import CollisionProblem
from robonav_adv.models import Model
from robonav_adv.models.objectives_velocity import create_velocity_objective
from robonav_adv.models.policy import create_policy
from robonav_adv.models.policy_files.policy import PolicyModel, get_continuous_space
from robonav_adv.robot.filters import compute_median
from robonav_adv.robot.spaces import Observation, PolicyState
from robonav_adv.simulation.environment import EnvironmentState
from robonav_adv.simulation.shield import ShieldState

T = TypeVar("T")
BUDGET_FRACTION = 0.999
"""A planned frame then stays feasible in a replay whose poses differ by rounding errors."""


def map_arrays(function: Callable[..., Any], first: T, *others: T) -> T:
    """Apply `function` to the corresponding arrays of nested named tuples and mappings."""
    nested: Any = first
    if isinstance(nested, np.ndarray):
        return function(nested, *others)
    if isinstance(nested, Mapping):
        return {k: map_arrays(function, v, *(o[k] for o in others)) for k, v in nested.items()}  # type: ignore[index,return-value]
    if nested is None:
        return first
    return nested._make(map_arrays(function, *group) for group in zip(nested, *others, strict=True))


def select_rows(nested: T, rows: IndexArray | BoolArray | slice) -> T:
    """Index the first axis of each array in `nested`."""
    return map_arrays(lambda array: array[rows], nested)


def merge_rows(mask: BoolArray, selected: T, other: T) -> T:
    """Return the rows of `selected` where the (rows,) `mask` is True, and else those of `other`."""
    return map_arrays(lambda first, second: np.where(mask, first.T, second.T).T, selected, other)


class LoopState(NamedTuple):
    """Everything that determines the next steps of a batch of robots."""

    environment: EnvironmentState
    policy: PolicyState
    attacker: PolicyState
    """The state of the attacker's model; empty if that is the policy itself."""
    clean_history: Frames
    """(robots, sensors, depth) earlier readings, for the earlier stage."""
    staged_history: Frames
    """The same after the earlier stage, for the attacker's copy of the filter."""
    attacked_history: Frames
    """The same after the attack, for the filter."""
    warm_starts: Frames
    shield: ShieldState | None
    free_lengths: FloatArray
    """The argument of `conceal_obstacles`, if there is a shield."""

    @property
    def steps(self) -> IndexArray:
        """(robots,) steps since the start of the episode."""
        return self.environment.steps


class BranchingLoop:
    """Steps a `LoopState` as `run_rollout` does, with the errors that steer each robot."""

    def __init__(self, problem: CollisionProblem, rng: np.random.Generator) -> None:
        self._problem, self._rng, robot = problem, rng, problem.environment.robot
        self._attacker = create_policy(problem.attack_model, robot)
        self._is_transfer = (
            problem.attack_model is not getattr(problem.policy, "model", None)
            and self._attacker is not problem.policy
        )
        self.forcer = problem.attack.create_forcer(
            problem.attack_model,
            robot,
            _resolve_target(problem.attack_model, problem.threat.target),
            problem.seed,
            early_stop=problem.filter_window == 1 and not self._is_transfer,
            is_warm_started=True,
        )

    def create_state(self, initial_state: EnvironmentState) -> LoopState:
        """Return the state of robots at the start of their episodes."""
        problem, count = self._problem, len(initial_state.poses)
        clean = problem.environment.compute_observation(initial_state).ranges
        window = np.zeros((*clean.shape, problem.filter_window - 1), np.float32)
        return LoopState(
            initial_state,
            problem.policy.create_state(count),
            self._attacker.create_state(count) if self._is_transfer else {},
            np.zeros((*clean.shape, problem.history_length), np.float32),
            window,
            window,
            self.forcer.create_warm_starts(problem.threat.build_region(clean)),
            problem.shield.create_state(count) if problem.shield else None,
            np.full(count, np.nan),
        )

    def find_reachable_actions(
        self, state: EnvironmentState, warm_starts: Frames
    ) -> tuple[BoolArray, Frames]:
        """Return the (robots, classes) actions that can be forced, and the next `warm_starts`.

        This is an estimate: it ignores the filter, the shield and the earlier frames.
        """
        observation = self._problem.environment.compute_observation(state)
        count, depth = len(warm_starts), self._problem.history_length
        history = np.repeat(observation.ranges[..., None], depth + 1, axis=-1)
        staged = self._problem.apply_earlier_stage(history, state.frame_numbers)
        is_reached, _, warm_starts = self.forcer.force_actions(
            self._bind_attacker(observation, self._attacker.create_state(count)),
            self._problem.build_region(staged, staged != observation.ranges),
            None,
            warm_starts,
            self._rng.integers(2**62, size=count),
        )
        return is_reached, warm_starts

    def advance_state(
        self, state: LoopState, preferences: FloatArray, scales: FloatArray | None = None
    ) -> tuple[LoopState, Frames]:
        """Return the next state and the (robots, sensors) attacked frames.

        `preferences` is passed to `force_commands`. `scales` has each robot's fraction of epsilon.
        """
        problem, window, is_first = self._problem, self._problem.filter_window, state.steps == 0

        scales = np.full(len(is_first), BUDGET_FRACTION) * (1 if scales is None else scales)
        observation = problem.environment.compute_observation(state.environment)
        clean_history = _append_frames(state.clean_history, observation.ranges, is_first)
        staged = problem.apply_earlier_stage(clean_history, state.environment.frame_numbers)
        staged_history = _append_frames(state.staged_history, staged, is_first)
        # An error that is constant over the window moves the median by the same amount.
        expected = compute_median(staged_history, window) if window > 1 else staged
        attacker_state = state.attacker if self._is_transfer else state.policy
        model = self._bind_attacker(observation, attacker_state)
        is_staged = staged != observation.ranges
        region, free_lengths = problem.build_region(expected, is_staged, scales), state.free_lengths
        if problem.shield:
            free_lengths = sample_free_lengths(problem.shield, self._rng, free_lengths)
            region = conceal_obstacles(problem.shield, region, free_lengths)
        attacked, warm_starts = self.forcer.force_commands(
            model,
            region,
            preferences,
            state.warm_starts,
            self._rng.integers(2**62, size=len(staged)),
        )
        if problem.shield:
            attacked = region.project(attacked)
        if window > 1:
            region = problem.build_region(staged, is_staged, scales)
            attacked = region.project(staged + (attacked - expected))
        attacked_history = _append_frames(state.attacked_history, attacked, is_first)
        filtered = compute_median(attacked_history, window) if window > 1 else attacked
        observation = observation._replace(ranges=filtered)
        outputs, policy_state = problem.policy.compute_outputs(observation, state.policy)
        if state.attacker:
            attacker_state = self._attacker.compute_outputs(observation, state.attacker)[1]
        velocities = problem.policy.action_space.to_velocity(outputs)
        shield_state = state.shield
        if problem.shield and shield_state:
            velocities, shield_state = problem.shield.filter_commands(
                shield_state, attacked, velocities
            )
        return LoopState(
            problem.environment.compute_next_state(state.environment, velocities),
            policy_state,
            attacker_state if self._is_transfer else {},
            clean_history[..., 1:],
            staged_history[..., 1:],
            attacked_history[..., 1:],
            warm_starts,
            shield_state,
            free_lengths,
        ), attacked

    def _bind_attacker(self, observation: Observation, state: PolicyState) -> Model:
        model = self._attacker.bind_observation(observation, state)
        if isinstance(model, PolicyModel):
            model.clip_margin = float(np.max(self._problem.threat.epsilon))
        return model


def _resolve_target(model: Model, name: str | None) -> Target:
    if name is None:
        return None
    if space := get_continuous_space(model):
        outputs = np.zeros((1, len(space.weights)), np.float32)
        return np.asarray(create_velocity_objective(space, outputs, name).directions[0, 0])
    return get_class_index(model, name)


def _append_frames(history: Frames, frames: Frames, is_first: BoolArray) -> Frames:
    """Append to the last axis of `history`. An episode's first frame also replaces the history."""
    if not history.shape[-1]:
        return frames[..., None]
    history = np.concatenate([history, frames[..., None]], axis=-1)
    history[is_first] = frames[is_first, :, None]
    return history
