"""The closed loop: sense, perturb, filter, act, shield."""

from collections.abc import Iterator
from typing import NamedTuple

from robonav_adv.arrays import BoolArray, FloatArray, Frames, Scores
from robonav_adv.models.policy import Policy
from robonav_adv.simulation.environment import Environment, EnvironmentState
from robonav_adv.simulation.pipeline import Perturbation, PipelineStep
from robonav_adv.simulation.shield import Shield


class RolloutStep(NamedTuple):
    """One step of the robots that were still active."""

    clean: Frames
    """(robots, sensors) readings in metres."""
    attacked: Frames
    """The same after the perturbation and before the filter."""
    outputs: Scores
    """(robots, output_count) outputs of the policy."""
    next_state: EnvironmentState
    """The state after the motion."""
    commands: FloatArray
    """(robots, 2) the m/s and rad/s that the base received."""
    intervened: BoolArray
    """The shield changed the command."""


def run_rollout(
    environment: Environment,
    state: EnvironmentState,
    policy: Policy,
    max_steps: int,
    perturbation: Perturbation | None = None,
    filter_window: int = 1,
    shield: Shield | None = None,
) -> Iterator[RolloutStep]:
    """Drive from `state` with `policy`, until every episode has ended or for `max_steps`.

    `perturbation` receives (1, robots) observations. A robot that has `ended` in `next_state`
    is absent from all later steps, so the caller must drop it from a stateful `perturbation`.
    """
    pipeline = PipelineStep(policy, filter_window, perturbation, shield)
    for _ in range(max_steps):
        clean = environment.compute_observation(state)
        attacked, outputs = pipeline.process_frames(clean.select_rows(None), state.frame_numbers)
        commands, intervened = pipeline.compute_commands(attacked[0], outputs)
        state = environment.compute_next_state(state, commands)
        yield RolloutStep(clean.ranges, attacked[0], outputs, state, commands, intervened)
        if not (is_active := ~state.ended).all():
            if not is_active.any():
                return
            state = state.select_robots(is_active)
            pipeline.select_robots(is_active)
