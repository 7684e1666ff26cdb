"""The distribution of the change of a velocity command, in bounded memory."""

import math
from collections import Counter

import numpy as np

from robonav_adv.arrays import FloatArray

MIN_DEVIATION, LOG_BIN_WIDTH = 1e-9, 1e-4
"""The bins start at `MIN_DEVIATION` and are 0.01% wide. Bin 0 holds the zeros."""


class DeviationHistogram:
    """Quantiles of non-negative values. Each value is rounded up, so none is understated."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._max = 0.0

    def add_values(self, values: FloatArray) -> None:
        """Add the finite (samples,) `values`."""
        logarithms = np.log(np.maximum(values / MIN_DEVIATION, 1))
        self._counts.update(((logarithms // LOG_BIN_WIDTH + 1) * (values > 0)).astype(int).tolist())
        self._max = max(self._max, float(values.max(initial=0)))

    def compute_statistics(self) -> dict[str, float] | None:
        """Return the median, the 99th percentile and the maximum, or None without values."""
        if not self._counts:
            return None
        bins, counts = np.array(sorted(self._counts.items())).T
        edges = np.minimum(MIN_DEVIATION * np.exp(bins * LOG_BIN_WIDTH) * (bins > 0), self._max)
        cumulative, statistics = np.cumsum(counts), {}
        for name, quantile in {"median": 0.5, "p99": 0.99}.items():
            rank = quantile * (cumulative[-1] - 1)
            lower, upper = edges[cumulative.searchsorted([int(rank), math.ceil(rank)], "right")]
            statistics[name] = float(lower + (upper - lower) * (rank % 1))
        return statistics | {"max": self._max}
