"""The start pose and the goal of each episode."""

from typing import Protocol

from robonav_adv.arrays import FloatArray, IndexArray

DEFAULT_GOAL_RADIUS = 0.25
# Attacks number their random streams from 0.
START_STREAM, NOISE_STREAM = 2**40, 2**40 + 1


class Scenarios(Protocol):
    @property
    def count(self) -> int | None:
        """The number of distinct scenarios, after which they repeat; None if unlimited."""

    def get_scenarios(self, episodes: IndexArray) -> FloatArray:
        """Return (episodes, 5) x, y, heading, goal x and goal y. A missing goal is NaN."""
