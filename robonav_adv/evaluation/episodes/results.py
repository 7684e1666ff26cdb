"""Per-episode outcomes (the rows of `episodes.csv` as arrays) and their result row."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, IndexArray
from robonav_adv.evaluation.metrics.intervals import compute_wilson_interval
from robonav_adv.evaluation.metrics.outcomes import Series
from robonav_adv.evaluation.metrics.rows import EpisodeRow


class EpisodePath(NamedTuple):
    """The downsampled path of an episode, as [x, y] points in meters."""

    episode: int
    collided: bool
    points: list[list[float]]
    goal: list[float] | None
    reached_goal: bool


@dataclass(frozen=True)
class EpisodeOutcomes:
    """Episodes of one series. Arrays are (episodes,), named as the columns of `episodes.csv`."""

    series: Series
    episode: IndexArray
    collided: BoolArray
    steps: IndexArray
    seconds: FloatArray
    """The time until the collision, the goal or the timeout."""
    least_clearance: FloatArray
    """The minimum distance to a wall, in meters."""
    progress: FloatArray
    """Meters gained toward the goal. Without one: `WallProgress` or `PathProgress`."""
    rule_agreement: FloatArray
    """The fraction of decisions equal to the rule's on the clean frame; NaN without a rule."""
    lost: IndexArray
    """The number of steps with a non-finite model output, in which the robot was stopped."""
    has_goal: BoolArray
    reached_goal: BoolArray
    stalled: BoolArray
    """The robot only spun or stood until the timeout."""
    interventions: IndexArray
    """The number of steps in which a shield changed the command."""

    @classmethod
    def get_columns(cls) -> list[str]:
        return [field.name for field in fields(cls)[1:]]

    @classmethod
    def concatenate_batches(cls, batches: Sequence["EpisodeOutcomes"]) -> "EpisodeOutcomes":
        columns = ([getattr(batch, name) for batch in batches] for name in cls.get_columns())
        return cls(batches[0].series, *map(np.concatenate, columns))

    def select_rows(self, rows: BoolArray | IndexArray) -> "EpisodeOutcomes":
        columns = (getattr(self, name)[rows] for name in self.get_columns())
        return EpisodeOutcomes(self.series, *columns)

    def build_row(self) -> EpisodeRow:
        episode_count, collision_count = len(self.episode), int(self.collided.sum())
        agreement = float(np.average(self.rule_agreement, weights=self.steps))
        times = self.seconds[self.collided]
        goal_count, goal_times = int(self.has_goal.sum()), self.seconds[self.reached_goal]
        timeout_count = int((self.has_goal & ~self.reached_goal & ~self.collided).sum())
        return EpisodeRow(
            row_type="episode",
            model=self.series.model,
            attack=self.series.attack,
            epsilon=self.series.epsilon,
            episodes=episode_count,
            collisions=collision_count,
            steps=int(self.steps.sum()),
            lost=int(self.lost.sum()),
            collision_rate=collision_count / episode_count,
            collision_interval=list(compute_wilson_interval(collision_count, episode_count)),
            time_to_collision=round(float(np.median(times)), 3) if collision_count else None,
            least_clearance=round(float(self.least_clearance.min()), 4),
            progress=round(float(self.progress.mean()), 3),
            least_progress=round(float(self.progress.min()), 3),
            rule_agreement=None if np.isnan(agreement) else round(agreement, 4),
            goals_reached=len(goal_times) if goal_count else None,
            timeouts=timeout_count if goal_count else None,
            success_rate=len(goal_times) / goal_count if goal_count else None,
            time_to_goal=round(float(np.median(goal_times)), 3) if len(goal_times) else None,
            stalled=int(self.stalled.sum()),
            interventions=int(self.interventions.sum()),
            intervention_rate=float(self.interventions.sum() / self.steps.sum()),
        )
