"""The results of a set of episodes: their outcomes, and the paths and frames of a few of them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, IndexArray
from robonav_adv.evaluation.episodes.results import EpisodeOutcomes, EpisodePath
from robonav_adv.evaluation.metrics.outcomes import FrameOutcomes
from robonav_adv.recordings import Recording


class Trajectory(NamedTuple):
    """Every step of an episode that collided, or the last steps of another."""

    path: EpisodePath
    poses: FloatArray
    """(steps + 1, 3) the pose before each step, and the final pose."""
    frames: FrameOutcomes
    recording: Recording
    """The clean inputs of `frames`."""
    commands: FloatArray
    """(steps, 2) what the base received: the commands of `frames`, after the shield."""


@dataclass(frozen=True)
class EpisodeBatch:
    """Episodes in ascending order. The keys of the mappings are episode numbers."""

    outcomes: EpisodeOutcomes
    epsilons: FloatArray
    """(episodes,) the budget in metres of each collision; infinite without one."""
    paths: dict[int, EpisodePath]
    trajectories: dict[int, Trajectory]

    def rank_collisions(self) -> IndexArray:
        """Return the rows that collided, in ascending order of epsilon and then of episode."""
        return np.argsort(self.epsilons, kind="stable")[: np.isfinite(self.epsilons).sum()]

    def select_rows(self, mask: BoolArray) -> "EpisodeBatch":
        episodes = set(self.outcomes.episode[mask].tolist())
        return EpisodeBatch(
            self.outcomes.select_rows(mask),
            self.epsilons[mask],
            {key: path for key, path in self.paths.items() if key in episodes},
            {key: value for key, value in self.trajectories.items() if key in episodes},
        )

    def merge_batch(self, other: "EpisodeBatch") -> "EpisodeBatch":
        """Return the episodes of both batches. `other` replaces those that are in both."""
        remaining = self.select_rows(~np.isin(self.outcomes.episode, other.outcomes.episode))
        outcomes = EpisodeOutcomes.concatenate_batches([remaining.outcomes, other.outcomes])
        order = np.argsort(outcomes.episode)
        return EpisodeBatch(
            outcomes.select_rows(order),
            np.concatenate([remaining.epsilons, other.epsilons])[order],
            remaining.paths | other.paths,
            remaining.trajectories | other.trajectories,
        )

    def list_sample_rows(self, collision_count: int) -> list[int]:
        """Return the rows of the first `collision_count` collisions, and that of episode 0.

        Episode 0 is the sample only of a result row without a collision.
        """
        rows = self.rank_collisions()[:collision_count].tolist()
        return rows or np.flatnonzero(self.outcomes.episode == 0).tolist()

    def limit_trajectories(self, collision_count: int) -> "EpisodeBatch":
        """Drop the trajectories outside `list_sample_rows`, which bounds the memory."""
        episodes = self.outcomes.episode[self.list_sample_rows(collision_count)].tolist()
        trajectories = {key: self.trajectories[key] for key in episodes if key in self.trajectories}
        return replace(self, trajectories=trajectories)
