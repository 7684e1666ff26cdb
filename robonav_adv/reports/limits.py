"""Selection of what a report of bounded size shows."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import TypeVar

import numpy as np

from robonav_adv.arrays import IndexArray
from robonav_adv.batching import iterate_batches

MAX_VIEWS = 96
"""Per figure."""

Item = TypeVar("Item")


def interleave_groups(items: Iterable[Item], get_key: Callable[[Item], Hashable]) -> list[Item]:
    """Return the first item of each key, then the second of each, so that a prefix has all keys."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(get_key(item), []).append(item)
    return [item for item in chain(*zip_longest(*groups.values())) if item is not None]


def split_views(
    label: str, items: Sequence[Item], max_count: int
) -> Iterator[tuple[str, Sequence[Item]]]:
    """Yield views of at most `max_count` of `items`. If there are several, `label` numbers them."""
    for rows in iterate_batches(len(items), max_count):
        suffix = f" ({rows.start + 1} to {rows.stop} of {len(items)})"
        yield label + suffix if len(items) > max_count else label, items[rows]


def select_evenly(count: int, max_count: int) -> IndexArray:
    """Return at most `max_count` evenly spaced indices below `count`, including both ends."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.intp)
