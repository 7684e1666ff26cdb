"""A bounded sample of a run's frames, for the report's timeline and frame picker."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robonav_adv.evaluation.metrics.outcomes import FrameOutcomes, Series

MAX_SAMPLE_BYTES = 32 * 1024**2
MAX_FLIPPED_BYTES = 8 * 1024**2
_COPIED_FIELDS = ("frame", "truth", "clean_decision", "decision", "scored", "clean", "attacked")
_COMMAND_FIELDS = ("clean_command", "command", "without_goal")

FrameRecords = NDArray[np.void]
"""A (frames,) structured array: the fields above, the accuracy masks, time, epsilon and verdict."""


class FrameSample:
    """Stores every `stride`-th frame. `stride` doubles whenever `MAX_SAMPLE_BYTES` is exceeded.

    The flipped frames that the stride skips are stored separately, within `MAX_FLIPPED_BYTES`.
    """

    def __init__(self) -> None:
        self.stride, self._frame_count = 1, 0
        self._series_indices: dict[Series, int] = {}
        self._buffer = bytearray()
        self._flipped: dict[int, bytearray] = {}
        self._dtype: Any = None

    def add_outcomes(self, outcomes: FrameOutcomes, verdict: str = "") -> None:
        """Sample `outcomes`. `verdict` applies to all of their frames."""
        series_index = self._series_indices.setdefault(outcomes.series, len(self._series_indices))
        arrays = {name: getattr(outcomes, name) for name in (*_COPIED_FIELDS, *_COMMAND_FIELDS)}
        arrays |= {"time": outcomes.time.round(4), **outcomes.accuracy_masks}
        if self._dtype is None:
            fields = [(name, array.dtype, array.shape[1:]) for name, array in arrays.items()]
            self._dtype = np.dtype(
                [*fields, ("series", "i4"), ("epsilon", "f8"), ("verdict", "S8")]
            )
        records = np.empty(len(outcomes), self._dtype)
        arrays |= {"series": series_index, "epsilon": outcomes.series.epsilon or 0}
        for name, values in (arrays | {"verdict": verdict}).items():
            records[name] = values
        self._buffer += self._downsample_records(
            records, -self._frame_count % self.stride, self.stride
        )
        self._frame_count += len(outcomes)
        while len(self._buffer) > max(MAX_SAMPLE_BYTES, self._dtype.itemsize):
            self._buffer = bytearray(
                self._downsample_records(np.frombuffer(self._buffer, self._dtype), 0, 2)
            )
            self.stride *= 2

    def _downsample_records(self, records: FrameRecords, start: int, stride: int) -> bytes:
        """Return `records[start::stride]`, and store the flipped frames among the others."""
        is_skipped_flip = records["decision"] != records["clean_decision"]
        is_skipped_flip[start::stride] = False
        flipped = records[is_skipped_flip]
        for index in np.unique(flipped["series"]).tolist():
            buffer = self._flipped.setdefault(index, bytearray())
            buffer += flipped[flipped["series"] == index].tobytes()
        # Halving the largest buffer preserves the series whose flips are rare.
        while sum(map(len, self._flipped.values())) > MAX_FLIPPED_BYTES:
            index = max(self._flipped, key=lambda key: len(self._flipped[key]))
            retained = np.frombuffer(self._flipped[index], self._dtype)[1::2]
            self._flipped[index] = bytearray(retained.tobytes())
        return records[start::stride].tobytes()

    def select_records(
        self, series: Iterable[Series], *, include_flipped: bool = False
    ) -> FrameRecords | None:
        """Return the sampled frames of `series` in time order, or None if there are none.

        `include_flipped` adds the skipped flipped frames, which bias any rate.
        """
        if not self._buffer:
            return None
        records = np.frombuffer(self._buffer, self._dtype)
        indices = [self._series_indices.get(key, -1) for key in series]
        records = records[np.isin(records["series"], indices)]
        if include_flipped:
            flipped = b"".join(self._flipped.get(index, b"") for index in indices)
            records = np.concatenate([records, np.frombuffer(flipped, self._dtype)])
        return records[records["time"].argsort(kind="stable")] if len(records) else None
