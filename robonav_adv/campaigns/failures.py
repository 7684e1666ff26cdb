"""The indices of the frames that count against each metric, run-length encoded."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from robonav_adv.evaluation.metrics.outcomes import FrameOutcomes

IndexRange = list[int]
"""The first and the last index, inclusive."""


def to_index_ranges(indices: Any) -> list[IndexRange]:
    """Return the maximal runs of consecutive values in the unordered integers `indices`."""
    ordered = np.unique(np.asarray(indices, int))
    if not len(ordered):
        return []
    gaps = np.diff(ordered) > 1
    return np.stack([ordered[np.r_[True, gaps]], ordered[np.r_[gaps, True]]], axis=1).tolist()


class FailedFrames:
    """Accumulates the failed frames of one job, by metric."""

    def __init__(self) -> None:
        self._indices: dict[str, list[Any]] = defaultdict(list)

    def add_outcomes(self, outcomes: FrameOutcomes) -> None:
        masks = {name: outcomes.scored & ~mask for name, mask in outcomes.accuracy_masks.items()}
        self.add_masks(outcomes, masks | {"flip_rate": outcomes.flipped, "lost": outcomes.lost})

    def add_masks(self, outcomes: FrameOutcomes, masks: Mapping[str, Any]) -> None:
        """`masks` maps a metric to its failures: a (frame_count,) mask, or one flag for all."""
        for metric, mask in masks.items():
            self._indices[metric].append(outcomes.frame[np.broadcast_to(mask, len(outcomes))])

    def build_index_ranges(self) -> dict[str, list[IndexRange]]:
        return {key: to_index_ranges(np.concatenate(parts)) for key, parts in self._indices.items()}
