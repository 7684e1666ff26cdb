"""Hashes that identify a training frame after its readings were rounded.

A rounded reading is one of the two multiples of the step that enclose the original, whatever the
rounding mode. An entry stores the parity of the lower multiple for each reading. That maps both
multiples to the lower one, so one checksum covers every rounding of the frame. This is the
code-offset sketch of Dodis et al., "Fuzzy Extractors" (2004). The readings are not stored.

Model files store these entries: the formulas are part of the file format.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robonav_adv.arrays import BoolArray, Frames
from robonav_adv.batching import iterate_batches

Int64Array = NDArray[np.int64]

STEPS_MM = (10, 100)
GROUP_COUNT = 3
MAX_COINCIDENCE_PROBABILITY = 0.002
FRAME_BATCH_SIZE = 4096
MAX_CANDIDATE_READINGS = 2**20


def to_millimeters(ranges: Frames) -> Int64Array:
    """Convert `ranges` from metres to the nearest integer millimetres."""
    return np.rint(ranges.astype(np.float64) * 1000).astype(np.int64)


def hash_rows(values: Int64Array) -> NDArray[np.uint64]:
    """Return a 64-bit polynomial hash over the last axis of `values`."""
    return np.asarray(values.view(np.uint64) @ _compute_powers(values.shape[-1]))


@cache
def _compute_powers(count: int) -> NDArray[np.uint64]:
    return np.cumprod(np.full(count, 0x9E3779B97F4A7C15, np.uint64), dtype=np.uint64)


def detect_rounding(millimeters: Int64Array, step_mm: int) -> BoolArray:
    """Flag the frames rounded to `step_mm`, to a divisor of it, or to `step_mm` from 1 m upwards.

    The last is rounding to significant digits. A frame needs enough distinct readings on the grid
    to make a coincidence unlikely.
    """
    readings = np.sort(millimeters, axis=1)
    is_distinct = np.ones(readings.shape, bool)
    is_distinct[:, 1:] = readings[:, 1:] != readings[:, :-1]
    is_long, finer_step = readings >= 1000, step_mm // 10
    divisor = np.gcd(np.gcd.reduce(readings, axis=1), step_mm)
    # The probability that readings at `finer_step` are all multiples of `divisor`.
    coincidence = np.minimum(finer_step / divisor, 1) ** is_distinct.sum(axis=1)
    on_digit_grid = (readings % np.where(is_long, step_mm, finer_step) == 0).all(axis=1)
    return np.asarray(
        (divisor == STEPS_MM[0]) & (step_mm == STEPS_MM[0])
        | (coincidence < MAX_COINCIDENCE_PROBABILITY)
        | on_digit_grid & ((is_distinct & is_long).sum(axis=1) >= 3)
    )


def get_entry_dtype(sensor_count: int) -> np.dtype[Any]:
    """Return the packed layout of one entry for frames of `sensor_count` readings."""
    parity_shape = ((sensor_count + 7) // 8,)
    return np.dtype([("bucket", "<u2"), ("checksum", "<u4"), ("parity", "u1", parity_shape)])


@dataclass(frozen=True, eq=False)
class RoundedFrameTable:
    """A hash table of training frames for one rounding step."""

    step_mm: int
    from_rounded: bool
    """True if the training frames were already rounded, so that unrounded frames may match."""
    entries: NDArray[np.void]
    """One entry for each distinct frame; see `get_entry_dtype`."""

    @cached_property
    def _buckets(self) -> tuple[NDArray[np.void], Int64Array]:
        """The entries in bucket order, and the offset of each bucket."""
        entries = self.entries[np.argsort(self.entries["bucket"])]
        return entries, np.searchsorted(entries["bucket"], np.arange(2**16 + 1))

    def match_frames(self, millimeters: Int64Array) -> BoolArray:
        """Flag the rows of (frame_count, sensor_count) `millimeters` that match an entry."""
        is_match = np.zeros(len(millimeters), bool)
        for batch in iterate_batches(len(millimeters), FRAME_BATCH_SIZE):
            multiples = (millimeters[batch] + self.step_mm // 2) // self.step_mm
            is_match[batch] = self._match_multiples(multiples)
        return is_match

    def _match_multiples(self, multiples: Int64Array) -> BoolArray:
        entries, offsets = self._buckets
        frame_count, sensor_count = multiples.shape
        # Rounding up raises a group's sum by less than one bucket width, so two buckets suffice.
        coordinates = _compute_bucket_coordinates(multiples)[:, None] - _BUCKET_SHIFTS
        buckets = _compute_digest(coordinates, 16).ravel()
        bucket_ends = offsets[buckets + 1]
        candidate_ends = np.cumsum(bucket_ends - offsets[buckets])
        is_match = np.zeros(frame_count, bool)
        for batch in iterate_batches(candidate_ends[-1], MAX_CANDIDATE_READINGS, sensor_count):
            positions = np.arange(batch.start, batch.stop)
            probes = np.searchsorted(candidate_ends, positions, side="right")
            candidates = entries.take(bucket_ends[probes] - candidate_ends[probes] + positions)
            rows = probes // len(_BUCKET_SHIFTS)
            parity = np.unpackbits(candidates["parity"], axis=1, count=sensor_count)
            lower = multiples[rows]
            lower -= (lower ^ parity) & 1
            is_match[rows[_compute_digest(lower, 32) == candidates["checksum"]]] = True
        return is_match


_BUCKET_SHIFTS = np.array(list(product((0, 1), repeat=GROUP_COUNT)), np.int64)


def _compute_bucket_coordinates(multiples: Int64Array) -> Int64Array:
    """Sum each of `GROUP_COUNT` interleaved sensor groups, in units of the bucket width."""
    sums = [multiples[:, group::GROUP_COUNT].sum(axis=1) for group in range(GROUP_COUNT)]
    return np.stack(sums, axis=1) // (multiples.shape[1] // GROUP_COUNT + 1)


def _compute_digest(values: Int64Array, bit_count: int) -> Int64Array:
    return (hash_rows(values) >> np.uint64(64 - bit_count)).astype(np.int64)


def _build_entries(lower_multiples: Int64Array) -> NDArray[np.void]:
    entries = np.empty(len(lower_multiples), get_entry_dtype(lower_multiples.shape[1]))
    entries["bucket"] = _compute_digest(_compute_bucket_coordinates(lower_multiples), 16)
    entries["checksum"] = _compute_digest(lower_multiples, 32)
    entries["parity"] = np.packbits(lower_multiples & 1, axis=1)
    return entries


def build_tables(
    ranges: Frames, previous: tuple[RoundedFrameTable, ...] = ()
) -> tuple[RoundedFrameTable, ...]:
    """Return tables of the training frames `ranges`, merged with the `previous` tables."""
    millimeters = to_millimeters(ranges)
    parts = {(table.step_mm, table.from_rounded): [table.entries] for table in previous}
    for step_mm in STEPS_MM:
        # Floating-point truncation can lower an exact multiple: floor(0.29 * 100) is 28.
        entries = _build_entries((millimeters - 1) // step_mm)
        parts.setdefault((step_mm, False), []).append(entries)
        if detect_rounding(millimeters, step_mm).mean() > 0.5:
            parts.setdefault((step_mm, True), []).append(_build_entries(millimeters // step_mm))
    return tuple(RoundedFrameTable(*key, _merge_entries(parts[key])) for key in sorted(parts))


def _merge_entries(parts: list[NDArray[np.void]]) -> NDArray[np.void]:
    entries = np.concatenate(parts)
    return np.unique(entries.view(f"V{entries.itemsize}")).view(entries.dtype)


def match_frames(tables: tuple[RoundedFrameTable, ...], millimeters: Int64Array) -> BoolArray:
    """Flag the frames that are a rounding of a frame in `tables`, or the original of one."""
    is_match = np.zeros(len(millimeters), bool)
    # An inexpensive filter, which rejects nearly all frames at millimetre resolution.
    may_be_rounded = ((millimeters < 1000) | (millimeters % 5 == 0)).all(axis=1)
    for table in tables:
        rows = np.flatnonzero(~is_match if table.from_rounded else may_be_rounded & ~is_match)
        if len(rows) and not table.from_rounded:
            rows = rows[detect_rounding(millimeters[rows], table.step_mm)]
        if len(rows):
            is_match[rows] = table.match_frames(millimeters[rows])
    return is_match
