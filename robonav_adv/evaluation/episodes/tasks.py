"""The unit of work of `simulate`: one attack at one epsilon on a batch of episodes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from robonav_adv.arrays import FloatArray, IndexArray
from robonav_adv.attacks.crash.playback import FramePlayback
from robonav_adv.attacks.crash.problem import CollisionProblem
from robonav_adv.attacks.streaming import StreamingAttacker
from robonav_adv.evaluation.adaptive_attacker import AdaptiveAttacker
from robonav_adv.evaluation.episodes.batch import EpisodeBatch
from robonav_adv.evaluation.episodes.recorder import (
    MAX_BUFFERED_FRAMES,
    MAX_BUFFERED_READINGS,
    EpisodeRecorder,
)
from robonav_adv.evaluation.episodes.search import create_problem, plan_attacks, uses_search
from robonav_adv.evaluation.metrics.outcomes import Series
from robonav_adv.models import Model
from robonav_adv.models.policy import create_policy
from robonav_adv.simulation.environment import Environment
from robonav_adv.simulation.rollout import run_rollout
from robonav_adv.simulation.shield import Shield

MAX_RECORDED_PATHS = 6
"""The number of episodes of a series whose paths are stored, besides the sample episode."""
MAX_BATCH_SIZE, MAX_BATCH_READINGS = 1024, 2**18
"""Limits on the episodes and the readings of one step, which bound its memory."""
MAX_SEARCH_SIZE = 50
"""Episodes per search without a shared plan, which each batch would have to compute again."""
MODEL_ATTACK_COST, SEARCH_COST = 5, 50
"""The approximate time of a step, relative to one without an attack."""

ProgressCallback = Callable[[float], None]
"""Receives newly completed fractions of the work, which sum to 1."""


def ignore_progress(fraction: float) -> None:
    """The default `ProgressCallback`."""


@dataclass(frozen=True, eq=False)
class EpisodeTask:
    """Its result depends only on its fields. It is picklable if the models are."""

    environment: Environment
    model: Model
    attacker: StreamingAttacker
    series: Series
    """Its epsilon is that of `attacker`, in metres."""
    max_steps: int
    filter_window: int
    episodes: IndexArray
    trajectory_count: int
    """The number of collisions whose trajectories the result includes."""
    max_trajectory_epsilon: float = np.inf
    """The caller has enough trajectories of collisions up to this epsilon."""
    stop_at_first: bool = False
    """A search may end once it has a collision. Only the collisions of its result are valid."""
    shield: Shield | None = None
    shrink_count: int = 0
    """The maximum number of counterexamples that a search shrinks."""

    @property
    def cost(self) -> float:
        """An estimate of the time, in simulated readings without an attack."""
        attack, sensor_count = self.attacker.attack, self.environment.robot.sensor_count
        factor: float = MODEL_ATTACK_COST if attack.uses_model else 1
        if problem := self._create_problem():
            factor += SEARCH_COST * problem.attack.effort
        return factor * len(self.episodes) * self.max_steps * sensor_count

    def split_batches(self) -> list["EpisodeTask"]:
        """Return tasks of equal size and bounded memory, which together have all episodes."""
        stored_frames = self.attacker.attack.history_length + self.filter_window
        reading_count = min(MAX_BATCH_READINGS, MAX_BUFFERED_READINGS // stored_frames)
        size = min(MAX_BATCH_SIZE, max(1, reading_count // self.environment.robot.sensor_count))
        if problem := self._create_problem():
            size = min(size, problem.batch_size, size if problem.uses_plan else MAX_SEARCH_SIZE)
        count = -(-len(self.episodes) // size)
        batches = np.array_split(self.episodes, count) if count else []
        return [replace(self, episodes=episodes) for episodes in batches]

    def __call__(self, on_progress: ProgressCallback = ignore_progress) -> EpisodeBatch:
        task, epsilon, playback = self, self.series.epsilon or 0.0, None
        epsilons: FloatArray = np.full(len(self.episodes), epsilon)
        if problem := self._create_problem():
            state = self.environment.reset(self.episodes)
            epsilons, playback, collision_steps = plan_attacks(
                problem,
                state,
                epsilon,
                self.shrink_count,
                on_progress,
                stop_at_first=self.stop_at_first,
            )
            on_progress = ignore_progress
            if self.stop_at_first:
                # The caller reads only the collisions.
                task = replace(self, max_steps=min(collision_steps + 1, self.max_steps))
        return task._record_batch(epsilons, playback, on_progress)

    def _record_batch(
        self,
        epsilons: FloatArray,
        playback: Callable[[], FramePlayback] | None,
        on_progress: ProgressCallback,
    ) -> EpisodeBatch:
        """Run the episodes, whose attacks have the (episodes,) budgets `epsilons`."""
        recorder = self._record_rollout(playback, on_progress)
        outcomes = recorder.build_outcomes(self.series)
        rows = np.flatnonzero(self.episodes < MAX_RECORDED_PATHS).tolist()
        paths = {path.episode: path for path in map(recorder.build_path, rows)}
        batch = EpisodeBatch(outcomes, np.where(outcomes.collided, epsilons, np.inf), paths, {})
        rows = batch.list_sample_rows(self.trajectory_count)
        rows = sorted(row for row in rows if batch.epsilons[row] <= self.max_trajectory_epsilon)
        # A counterexample needs every step.
        steps = np.minimum(outcomes.steps, np.where(outcomes.collided, np.inf, MAX_BUFFERED_FRAMES))
        capacity = int(steps[rows].max(initial=0))
        if capacity > recorder.capacity or not np.isin(rows, recorder.buffered_rows).all():
            # A smaller batch could round differently, and so give another trajectory.
            recorder = self._record_rollout(playback, ignore_progress, np.array(rows), capacity)
        trajectories = (recorder.build_trajectory(self.series, r, self.filter_window) for r in rows)
        return replace(batch, trajectories={entry.path.episode: entry for entry in trajectories})

    def _create_problem(self) -> CollisionProblem | None:
        if not uses_search(self.attacker.attack) or not self.series.epsilon:
            return None
        arguments = self.environment, self.model, self.attacker, self.max_steps, self.filter_window
        return create_problem(*arguments, self.shield)

    def _record_rollout(
        self,
        create_playback: Callable[[], FramePlayback] | None,
        on_progress: ProgressCallback,
        buffered_rows: IndexArray | None = None,
        capacity: int | None = None,
    ) -> EpisodeRecorder:
        """Run the episodes or, with `buffered_rows`, only until those have ended."""
        environment, max_steps, window = self.environment, self.max_steps, self.filter_window
        state, robot = environment.reset(self.episodes), environment.robot
        policy = create_policy(self.model, robot)
        attacker = AdaptiveAttacker(replace(self.attacker), window, lookahead=False)
        perturbation = create_playback() if create_playback else attacker
        recorder = EpisodeRecorder(robot, policy, state, max_steps, buffered_rows, capacity)
        steps = run_rollout(
            environment, state, policy, max_steps, perturbation, window, self.shield
        )
        for step_index, step in enumerate(steps):
            recorder.record_step(step_index, step)
            on_progress(1 / max_steps)
            if (ended := step.next_state.ended).any():
                if buffered_rows is not None and recorder.have_ended(buffered_rows):
                    break
                if not create_playback:
                    attacker.select_robots(~ended)
        on_progress((max_steps - step_index - 1) / max_steps)
        return recorder
