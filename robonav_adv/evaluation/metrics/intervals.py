"""95% confidence intervals."""

import math

import numpy as np

from robonav_adv.arrays import BoolArray

Z_SCORE = 1.959964
MAX_BLOCKS = 20


def compute_wilson_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    """Return the score interval of a proportion of independent trials (Wilson, 1927)."""
    rate, weight = success_count / trial_count, Z_SCORE * Z_SCORE / trial_count
    center = (rate + weight / 2) / (1 + weight)
    variance = rate * (1 - rate) / trial_count + weight / (4 * trial_count)
    radius = Z_SCORE * math.sqrt(variance) / (1 + weight)
    lower = center - radius if success_count else 0.0
    return lower, center + radius if success_count < trial_count else 1.0


class BlockedProportion:
    """A proportion of autocorrelated samples, with a batch-means confidence interval.

    The samples form 10 to 20 consecutive blocks, which count as the independent trials. The block
    size doubles as samples are added, so memory is constant.
    """

    def __init__(self) -> None:
        self.sample_count = 0
        self._block_size = 1
        self._block_sums = np.zeros(MAX_BLOCKS)

    def add_samples(self, successes: BoolArray) -> None:
        """Add the next (samples,) outcomes in time order."""
        while self.sample_count + len(successes) > self._block_size * MAX_BLOCKS:
            merged = self._block_sums.reshape(-1, 2).sum(axis=1)
            self._block_sums = np.concatenate([merged, np.zeros_like(merged)])
            self._block_size *= 2
        blocks = (self.sample_count + np.arange(len(successes))) // self._block_size
        self._block_sums += np.bincount(blocks, successes, MAX_BLOCKS)
        self.sample_count += len(successes)

    @property
    def proportion(self) -> float | None:
        return float(self._block_sums.sum()) / self.sample_count if self.sample_count else None

    @property
    def interval(self) -> list[float] | None:
        """The union of the batch-means interval and the Wilson interval."""
        if (rate := self.proportion) is None:
            return None
        count = self.sample_count
        sizes = np.clip(count - self._block_size * np.arange(MAX_BLOCKS), 0, self._block_size)
        block_count = int(np.count_nonzero(sizes))
        dof = max(block_count - 1, 1)
        variance = float(np.square(self._block_sums - rate * sizes).sum()) * block_count / dof
        # Student's t quantile, expanded in the inverse of the degrees of freedom.
        radius = (Z_SCORE + 2.372 / dof + 3.2 / dof**2) * math.sqrt(variance) / count
        lower, upper = compute_wilson_interval(round(rate * count), count)
        return [max(0.0, min(lower, rate - radius)), min(1.0, max(upper, rate + radius))]
