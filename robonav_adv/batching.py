"""Batch slicing under a memory limit."""

from collections.abc import Callable, Iterator

import numpy as np


def iterate_batches(row_count: int, max_size: int, row_size: int = 1) -> Iterator[slice]:
    """Yield consecutive slices that cover exactly `row_count` rows.

    Each batch has at most `max_size` elements, of which one row takes `row_size`, and at least one
    row. With the default `row_size`, `max_size` is the batch size in rows.
    """
    batch_size = max(1, max_size // max(1, row_size))
    for start in range(0, row_count, batch_size):
        yield slice(start, min(start + batch_size, row_count))


def map_batches(
    function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, batch_size: int
) -> np.ndarray:
    """Apply `function` to each `batch_size` rows of the non-empty `rows`, and join the results."""
    batches = iterate_batches(len(rows), batch_size)
    return np.concatenate([function(rows[batch]) for batch in batches])
