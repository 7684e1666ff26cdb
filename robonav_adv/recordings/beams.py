"""The beams of a real scan: matching to the robot's beams by angle, and filling of gaps."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray
from robonav_adv.robot.angles import compute_separation
from robonav_adv.robot.lidar import Lidar

COVERAGE_TOLERANCE = math.radians(2)
"""The angle by which a robot's beam may lie outside a scan."""
MAX_SEAM_ANGLE = math.radians(10)
"""The LDS-02 omits the filtered points at both ends of a revolution, which leaves such a seam."""


class ScanGeometry(NamedTuple):
    """Evenly spaced beams. Angles are in radians."""

    beam_count: int
    start: float
    step: float

    @classmethod
    def from_lidar(cls, lidar: Lidar) -> "ScanGeometry":
        return cls(lidar.count, lidar.angle_min, lidar.angle_increment)

    @property
    def angles(self) -> FloatArray:
        return self.start + self.step * np.arange(self.beam_count, dtype=np.float64)

    @property
    def is_full_circle(self) -> bool:
        return self.beam_count * abs(self.step) >= math.tau - MAX_SEAM_ANGLE

    def find_nearest_beams(self, angles: FloatArray) -> tuple[IndexArray, FloatArray]:
        """Return the index of the beam nearest to each of `angles`, and the angle between them."""
        step = abs(self.step)
        offsets = (angles - self.start) * math.copysign(1, self.step) % math.tau
        # The bias resolves a tie in the same direction despite the rounding of float32 angles.
        indices = np.minimum(offsets / step + 0.501, self.beam_count - 1).astype(np.intp)
        errors, wrapped_errors = np.abs(offsets - indices * step), math.tau - offsets
        indices[wrapped_errors < errors + 0.002 * step] = 0
        return indices, np.minimum(errors, wrapped_errors)

    def format_angles(self) -> str:
        first, last = np.degrees([self.start, self.start + self.step * (self.beam_count - 1)])
        return f"{self.beam_count} beams from {first:.5g} to {last:.5g} degrees"


@lru_cache(maxsize=64)
def match_beams(scan: ScanGeometry, lidar: Lidar) -> IndexArray | None:
    """Return the (sector_size, lidar.count) indices of the beams of `scan` in each sector.

    A smaller sector repeats its central beam. Return None if `scan` has the beams of `lidar`, and
    raise `ValueError` if it does not cover them.
    """
    target, is_covered = ScanGeometry.from_lidar(lidar), False
    if scan.beam_count > 1 and abs(scan.step) > 1e-9 and math.isfinite(scan.start + scan.step):
        if scan.beam_count == lidar.count:
            indices = np.arange(lidar.count)
            for order in (indices, indices[::-1]):
                separations = compute_separation(scan.angles[order], target.angles)
                if separations.max() <= 0.25 * abs(target.step):
                    return None if order is indices else order[None]
        nearest, errors = scan.find_nearest_beams(target.angles)
        tolerance = max(0.51 * abs(scan.step), COVERAGE_TOLERANCE)
        is_covered = scan.is_full_circle or errors.max() <= tolerance
    if not is_covered:
        raise ValueError(
            f"the scan has {scan.format_angles()}; expected it to cover the robot file's "
            f"`lidar`, {target.format_angles()}"
        )
    if lidar.resample == "nearest":
        return nearest[None]
    sector_indices, errors = target.find_nearest_beams(scan.angles)
    members = np.flatnonzero(errors <= 0.502 * abs(target.step))
    members = members[np.argsort(sector_indices[members], kind="stable")]
    sector_indices = sector_indices[members]
    ranks = np.arange(len(members)) - np.searchsorted(sector_indices, sector_indices)
    sectors = np.tile(nearest, (ranks.max(initial=0) + 1, 1))
    sectors[ranks, sector_indices] = members
    return sectors


def fill_gaps(readings: Frames, scan: ScanGeometry, lidar: Lidar, max_range: float) -> Frames:
    """Replace each narrow run of NaN in the (..., beam_count) `readings` of `scan`.

    The substitute is the shorter of the nearest echoes on both sides, so it is never `max_range`.
    A run wider than `lidar.max_gap_degrees` remains NaN, as does any run in a scan without echoes.
    """
    filled, count = readings.flatten(), scan.beam_count
    is_invalid, is_echo = np.isnan(readings), readings < np.float32(max_range)
    invalid = np.flatnonzero(is_invalid & is_echo.any(axis=-1, keepdims=True))
    before, after = _find_neighbors(~is_invalid, invalid)
    if scan.is_full_circle:
        gap_sizes = (after - before - 1) % count
    else:
        starts = invalid - invalid % count
        ends = np.where(after > invalid, after, starts + count)
        gap_sizes = ends - np.where(before < invalid, before + 1, starts)
    narrow = invalid[gap_sizes * math.degrees(abs(scan.step)) <= lidar.max_gap_degrees * 1.001]
    before, after = _find_neighbors(is_echo, narrow)
    if not scan.is_full_circle:
        before = np.where(before < narrow, before, after)
        after = np.where(after > narrow, after, before)
    filled[narrow] = np.minimum(filled[before], filled[after])
    return filled.reshape(readings.shape)


def _find_neighbors(mask: BoolArray, indices: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Return the previous and the next True of `mask` for each of `indices`, as flat indices.

    The search wraps around within the last axis, which must have a True in each of those rows.
    """
    members, count = np.flatnonzero(mask), mask.shape[-1]
    bounds = members.searchsorted(np.arange(0, mask.size + 1, count))
    rows, ranks = indices // count, members.searchsorted(indices)
    first, end = bounds[rows], bounds[rows + 1]
    before, after = np.where(ranks > first, ranks, end) - 1, np.where(ranks < end, ranks, first)
    return members[before], members[after]


def format_gap_note(filled_count: int) -> str:
    return f"invalid readings replaced by the nearer adjacent echo: {filled_count:,}"
