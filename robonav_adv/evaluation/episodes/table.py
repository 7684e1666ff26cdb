"""The results of one attack over all epsilons, in which a collision counts at every larger one."""

import numpy as np

from robonav_adv.arrays import IndexArray
from robonav_adv.evaluation.episodes.batch import EpisodeBatch

EPSILON_DECIMALS = 2
"""Colliding epsilons are resolved to 1 cm."""
BISECTED_COUNT = 10
"""The collisions with the smallest epsilons that a per-frame attack shrinks by running again."""
SHRUNK_COUNT = 16
"""The collisions that a search shrinks, unless more trajectories than this are kept."""
MAX_SEARCH_PROBES, MAX_ROLLOUT_PROBES = 2, 16
"""Limits on the additional epsilons of the search, and of a per-frame attack."""


class CollisionTable:
    """Stores each episode's collision with the smallest epsilon, and the other episodes by epsilon.

    Args:
        baseline: All episodes at an epsilon of 0.
        trajectory_count: The number of collisions whose trajectories are kept.
        is_search: The attack is the whole-episode search, which shrinks its own results.
    """

    def __init__(self, baseline: EpisodeBatch, trajectory_count: int, *, is_search: bool) -> None:
        self._trajectory_count, self.is_search = trajectory_count, is_search
        self._epsilons = baseline.epsilons.copy()
        self.collisions = baseline.select_rows(baseline.outcomes.collided)
        self._survivors = {0.0: baseline.select_rows(~baseline.outcomes.collided)}
        self._tested, self._probe_count = {0.0}, 0

    @property
    def max_trajectory_epsilon(self) -> float:
        """A collision at a larger epsilon cannot be one of those whose trajectories are kept."""
        if self._trajectory_count > len(self._epsilons):
            return np.inf
        return float(np.sort(self._epsilons)[self._trajectory_count - 1])

    def get_shrink_count(self, epsilon: float) -> int:
        """Return how many collisions to shrink at `epsilon`; 0 if enough smaller ones are known."""
        count = max(SHRUNK_COUNT, self._trajectory_count)
        return count if np.count_nonzero(self._epsilons < epsilon) < count else 0

    def list_unsolved(self, epsilon: float) -> IndexArray:
        """Return the episodes without a collision at or below `epsilon`."""
        return np.flatnonzero(self._epsilons > epsilon)

    def add_collisions(self, batch: EpisodeBatch) -> None:
        """Store the collisions of `batch` that need a smaller epsilon than the stored ones."""
        improved = batch.select_rows(batch.epsilons < self._epsilons[batch.outcomes.episode])
        self._epsilons[improved.outcomes.episode] = improved.epsilons
        merged = self.collisions.merge_batch(improved)
        self.collisions = merged.limit_trajectories(self._trajectory_count)

    def add_survivors(self, epsilon: float, batch: EpisodeBatch) -> None:
        """Store the episodes of `batch` that did not collide, for the result row at `epsilon`."""
        survivors = batch.select_rows(~batch.outcomes.collided)
        stored = self._survivors.get(epsilon)
        self._survivors[epsilon] = stored.merge_batch(survivors) if stored else survivors
        self._tested.add(epsilon)

    def build_batch(self, epsilon: float) -> EpisodeBatch:
        """Return all episodes at `epsilon`, at which `list_unsolved` must have been run."""
        collisions = self.collisions.select_rows(self.collisions.epsilons <= epsilon)
        survivors = self._survivors.get(epsilon)
        return survivors.merge_batch(collisions) if survivors else collisions

    def select_probe(self) -> tuple[float, IndexArray] | None:
        """Return the next epsilon to test below a known collision, with the episodes to run."""
        ranked = self.collisions.outcomes.episode[self.collisions.rank_collisions()]
        max_count = MAX_SEARCH_PROBES if self.is_search else MAX_ROLLOUT_PROBES
        if not len(ranked) or self._probe_count >= max_count:
            return None
        first, *others = self._epsilons[ranked[:BISECTED_COUNT]].tolist()
        # The probes of a search run at once, and divide the untested interval equally.
        fraction = 1 / (max_count + 1 - self._probe_count) if self.is_search else 0.5
        candidates = [self._interpolate_below(first, fraction)]
        if not self.is_search:
            # Such an attack can collide at one epsilon and not at the next larger one.
            candidates.append(round(first - 2 * 10.0**-EPSILON_DECIMALS, EPSILON_DECIMALS))
            candidates += [self._interpolate_below(epsilon, 0.5) for epsilon in others]
        epsilon = next((e for e in candidates if e > 0 and e not in self._tested), None)
        if epsilon is None:
            return None
        self._tested.add(epsilon)
        self._probe_count += 1
        episodes = self.list_unsolved(epsilon)
        if epsilon > first:
            episodes = np.intersect1d(episodes, ranked[:BISECTED_COUNT])
        return epsilon, episodes

    def _interpolate_below(self, upper: float, fraction: float) -> float:
        """Return an epsilon between `upper` and the tested one below it; 0 if there is none."""
        lower = max((epsilon for epsilon in self._tested if epsilon < upper), default=0.0)
        epsilon = round(lower + fraction * (upper - lower), EPSILON_DECIMALS)
        return epsilon if lower < epsilon < upper else 0.0
