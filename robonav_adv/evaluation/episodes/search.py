"""Connects the whole-episode search of `crash` to the attackers of `simulate` and the nodes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np

from robonav_adv.arrays import FloatArray
from robonav_adv.attacks import Attack
from robonav_adv.attacks.baselines import NoAttack
from robonav_adv.attacks.combined import Combined
from robonav_adv.attacks.crash import Crash
from robonav_adv.attacks.crash.playback import FramePlayback
from robonav_adv.attacks.crash.problem import CollisionProblem
from robonav_adv.attacks.crash.search import find_collisions
from robonav_adv.attacks.crash.shrinking import shrink_counterexamples
from robonav_adv.attacks.streaming import StreamingAttacker
from robonav_adv.models import Model
from robonav_adv.models.policy import create_policy
from robonav_adv.simulation.environment import Environment, EnvironmentState
from robonav_adv.simulation.shield import Shield

SEARCH_FRACTION = 0.8
"""The part of the progress of `plan_attacks` that precedes the shrinking."""


def uses_search(attack: Attack) -> bool:
    """Whether `attack` ends with `crash`, which can then plan what the policy receives."""
    return isinstance(attack.stages[-1], Crash)


def describe_information(attack: Attack) -> dict[str, str]:
    """Return a simulated row's key `information`, if `attack` has a `crash` stage."""
    if not any(isinstance(stage, Crash) for stage in attack.stages):
        return {}
    return {"information": "map_and_pose" if uses_search(attack) else "readings"}


def remove_bounded_stages(attack: Attack) -> Attack:
    """Return an attack that gives the same readings as `attack` at an epsilon of 0."""
    stages = list(takewhile(lambda stage: not stage.uses_epsilon, attack.stages))
    # The seed of a stage depends on its index, so a later physical stage keeps those before it.
    is_prefix = all(stage.uses_epsilon for stage in attack.stages[len(stages) :])
    return _combine_stages(stages) if is_prefix else attack


def _combine_stages(stages: Sequence[Attack]) -> Attack:
    return Combined(attacks=tuple(stages)) if len(stages) > 1 else next(iter(stages), NoAttack())


def create_problem(
    environment: Environment,
    model: Model,
    attacker: StreamingAttacker,
    max_steps: int,
    filter_window: int,
    shield: Shield | None = None,
) -> CollisionProblem:
    """Return the problem of an `attacker` whose attack `uses_search`. `model` drives the robot."""
    *earlier, crash = attacker.attack.stages
    assert isinstance(crash, Crash)
    return CollisionProblem(
        environment,
        create_policy(model, environment.robot),
        attacker.model,
        attacker.threat,
        max_steps,
        filter_window,
        replace(attacker, attack=_combine_stages(earlier)) if earlier else None,
        attacker.seed,
        crash,
        shield,
    )


def plan_attacks(
    problem: CollisionProblem,
    state: EnvironmentState,
    epsilon: float,
    shrink_count: int,
    on_progress: Callable[[float], None],
    *,
    stop_at_first: bool = False,
) -> tuple[FloatArray, Callable[[], FramePlayback], int]:
    """Search the episodes of `state` at `epsilon` metres, and shrink some counterexamples.

    These are the `shrink_count` shortest ones. Return each episode's budget, a function that
    creates the playback of all plans, and the steps of the longest counterexample.
    """
    plans = find_collisions(
        problem,
        state,
        lambda part: on_progress(SEARCH_FRACTION * part),
        stop_at_first=stop_at_first,
    )
    epsilons = np.full(len(plans), epsilon)
    rows = np.flatnonzero([plan.collided for plan in plans])
    rows = rows[np.argsort([len(plans[row].poses) for row in rows], kind="stable")[:shrink_count]]
    counterexamples = [plans[row] for row in rows]
    shrunk = shrink_counterexamples(problem, state.select_robots(rows), counterexamples, epsilon)
    for row, result in zip(rows, shrunk, strict=True):
        epsilons[row], plans[row] = result
    on_progress(1 - SEARCH_FRACTION)
    frames = {plan.episode: plan.attacked for plan in plans}
    scales = dict(zip(frames, (epsilons / epsilon).tolist(), strict=True))
    step_count = max((len(plan.poses) for plan in plans if plan.collided), default=0)
    return epsilons, partial(FramePlayback, problem, frames, scales), step_count
