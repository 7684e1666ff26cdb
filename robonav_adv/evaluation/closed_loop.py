"""Closed-loop episodes for each model, attack and epsilon, without ROS or file output."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field

from robonav_adv import limits
from robonav_adv.arrays import FloatArray
from robonav_adv.errors import InputError
from robonav_adv.evaluation import factories
from robonav_adv.evaluation.config import AttackField, AttackOptions, EpsilonField, RoomField
from robonav_adv.evaluation.episodes.batch import EpisodeBatch, Trajectory
from robonav_adv.evaluation.episodes.recorder import MAX_BUFFERED_FRAMES
from robonav_adv.evaluation.episodes.results import EpisodeOutcomes, EpisodePath
from robonav_adv.evaluation.episodes.runners import TaskRunner, run_serially
from robonav_adv.evaluation.episodes.sweep import AttackSweep
from robonav_adv.evaluation.episodes.tasks import EpisodeTask, ProgressCallback, ignore_progress
from robonav_adv.evaluation.factories import AttackSetting
from robonav_adv.evaluation.metrics.outcomes import FrameOutcomes, Series
from robonav_adv.models import Model
from robonav_adv.models.policy import create_policy
from robonav_adv.robot import load_robot
from robonav_adv.robot.spaces import DiscreteActionSpace
from robonav_adv.simulation import load_room
from robonav_adv.simulation.config import DEFAULT_DURATION, ScenarioOptions, create_environment
from robonav_adv.simulation.environment import Environment
from robonav_adv.simulation.rollout import run_rollout
from robonav_adv.simulation.shield import ShieldOptions

DEFAULT_EPISODE_COUNT = 100


class EpisodeOptions(ShieldOptions, ScenarioOptions, AttackOptions):
    """Models that drive in a room under attack."""

    attack: AttackField = Field("none,crash", validate_default=True)
    epsilon: EpsilonField = (0.1, 0.2, 0.3, 0.5)
    room: RoomField
    episodes: int | None = Field(
        None,
        ge=1,
        le=limits.MAX_EPISODES,
        description=f"Episodes per result row; default: {DEFAULT_EPISODE_COUNT}, "
        "or all rows of `scenarios`.",
    )
    duration: float = Field(
        DEFAULT_DURATION, gt=0, le=86_400, description="Simulated seconds per episode."
    )
    max_counterexamples: int = Field(
        10, ge=0, le=limits.MAX_EPISODES, description="Collisions saved per result row."
    )

    @property
    def max_steps(self) -> int:
        """The length of an episode that ends at the timeout."""
        return max(1, round(self.duration * load_robot(self.robot).rate))


class Counterexample(NamedTuple):
    """An episode that the simulator has run from its start to a collision."""

    epsilon: float | None
    """The smallest budget in metres at which it was found to work; None for a physical attack."""
    trajectory: Trajectory


@dataclass(frozen=True)
class RolloutResult:
    """The episodes of one model under one attack, with the collisions up to one epsilon."""

    attack_setting: AttackSetting
    episodes: EpisodeOutcomes
    paths: list[EpisodePath]
    sample: Trajectory
    """The collision with the smallest epsilon, or else episode 0."""
    first_collision: float | None
    """The epsilon of `sample`; None without a collision, and for a physical attack."""
    counterexamples: list[Counterexample]
    """Up to `max_counterexamples` collisions, in ascending order of epsilon."""

    @property
    def frames(self) -> FrameOutcomes:
        """The last `MAX_BUFFERED_FRAMES` frames of `sample`."""
        fields = vars(self.sample.frames).items()
        arrays = {k: v[-MAX_BUFFERED_FRAMES:] for k, v in fields if isinstance(v, np.ndarray)}
        return replace(self.sample.frames, series=self.episodes.series, **arrays)


class Simulation:
    """Validates `settings` on construction. Every series runs the same episodes."""

    def __init__(self, settings: EpisodeOptions) -> None:
        self.settings = settings
        self.robot, self.room = load_robot(settings.robot), load_room(settings.room)
        limits.check_limit(settings.max_steps, limits.MAX_FRAMES, "frames in an episode")
        self.shield = settings.create_shield(self.robot)
        self.models = factories.load_models(settings)
        self._attack_models: dict[str, Model] = {}
        self._environments: dict[bool, Environment] = {}
        for model in self.models:
            is_discrete = isinstance(
                create_policy(model, self.robot).action_space, DiscreteActionSpace
            )
            if is_discrete and not any(action.linear for action in self.robot.actions):
                raise InputError(
                    f"robot {self.robot.name}: expected an action with nonzero `linear`"
                )
            scenario_count = self.get_environment(model).scenarios.count
            self._attack_models[model.name] = factories.resolve_attack_model(settings, model)
            factories.validate_attacks(settings, self._attack_models[model.name])
        self.episode_count = settings.episodes or scenario_count or DEFAULT_EPISODE_COUNT
        # Repeated scenarios are not independent samples, and would narrow the confidence interval.
        if scenario_count and self.episode_count > scenario_count:
            raise InputError(
                f"episodes is {settings.episodes}; expected at most {scenario_count}, the number "
                f"of rows in {settings.scenarios}"
            )

    def get_environment(self, model: Model) -> Environment:
        """Return the environment of `model`. Only a policy that reads a goal gets a sampled one."""
        settings = self.settings
        needs_goal = create_policy(model, self.robot).observation_space.uses_goal
        if needs_goal not in self._environments:
            self._environments[needs_goal] = create_environment(
                settings, self.room, self.robot, settings.seed, needs_goal, settings.duration
            )
        return self._environments[needs_goal]

    def run_sweep(
        self,
        model: Model,
        on_progress: ProgressCallback = ignore_progress,
        run_tasks: TaskRunner = run_serially,
    ) -> Iterator[RolloutResult]:
        """Yield the result of `model` for each attack and epsilon, first those without a budget.

        The results do not depend on the executor `run_tasks`.
        """
        settings = factories.list_attack_settings(self.settings)
        sweep = AttackSweep(settings, partial(self.create_task, model), run_tasks, on_progress)
        return (self._build_result(model, *result) for result in sweep.iterate_results())

    def compute_clean_paths(self, model: Model, episodes: Sequence[int]) -> list[FloatArray]:
        """Return the (steps + 1, 2) positions of each of `episodes` without an attack."""
        environment, settings = self.get_environment(model), self.settings
        state, policy = environment.reset(episodes), create_policy(model, self.robot)
        points = np.full((settings.max_steps + 1, len(episodes), 2), np.nan)
        points[0], rows = state.poses[:, :2], np.arange(len(episodes))
        window = settings.filter_window
        steps = run_rollout(
            environment, state, policy, settings.max_steps, None, window, self.shield
        )
        for index, step in enumerate(steps, 1):
            points[index, rows] = step.next_state.poses[:, :2]
            rows = rows[~step.next_state.ended]
        return [path[~np.isnan(path[:, 0])] for path in points.swapaxes(0, 1)]

    def create_task(self, model: Model, setting: AttackSetting) -> EpisodeTask:
        """Return the task of `setting` on all episodes."""
        settings = self.settings
        return EpisodeTask(
            self.get_environment(model),
            model,
            factories.create_attacker(settings, setting, self._attack_models[model.name]),
            Series(model.name, setting.label, setting.epsilon),
            settings.max_steps,
            settings.filter_window,
            np.arange(self.episode_count),
            trajectory_count=max(1, settings.max_counterexamples),
            shield=self.shield,
        )

    def _build_result(
        self, model: Model, setting: AttackSetting, batch: EpisodeBatch
    ) -> RolloutResult:
        count = self.settings.max_counterexamples
        collisions = [
            Counterexample(
                None if setting.epsilon is None else float(batch.epsilons[episode]),
                batch.trajectories[episode],
            )
            for episode in batch.rank_collisions()[: max(1, count)].tolist()
        ]
        epsilon, sample = collisions[0] if collisions else (None, batch.trajectories[0])
        paths = batch.paths | {sample.path.episode: sample.path}
        return RolloutResult(
            setting,
            replace(batch.outcomes, series=Series(model.name, setting.label, setting.epsilon)),
            [paths[episode] for episode in sorted(paths)],
            sample,
            epsilon,
            # A model that is not deterministic may not collide again when its steps are recorded.
            [entry for entry in collisions[:count] if entry.trajectory.path.collided],
        )


def run_episodes(
    settings: EpisodeOptions, run_tasks: TaskRunner = run_serially
) -> Iterator[EpisodeOutcomes]:
    """Yield the episodes of each model, in the order of `list_attack_settings`."""
    simulation = Simulation(settings)
    for model in simulation.models:
        results = simulation.run_sweep(model, run_tasks=run_tasks)
        episodes = {result.attack_setting: result.episodes for result in results}
        yield from (episodes[setting] for setting in factories.list_attack_settings(settings))
