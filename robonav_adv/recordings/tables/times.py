"""Parsing and repair of a table's time column."""

import numpy as np
from numpy.typing import NDArray

from robonav_adv.arrays import BoolArray
from robonav_adv.recordings.tables.parser import format_row_numbers, parse_number

TimeArray = NDArray[np.float64]

MAX_PERIOD_RATIO = 30
"""The factor by which the median time step may differ from the robot's period."""
MAX_OUTER_STEP_RATIO = 1000
"""A first or last step above this multiple of the median step comes from an invalid cell."""


def parse_times(
    cells: list[str], row_numbers: list[int], column_name: str, rate: float
) -> tuple[TimeArray | None, list[str]]:
    """Return increasing seconds from the first frame, and notes on what was repaired.

    The times are None, with a note, if the steps of `cells` do not fit seconds at `rate` Hz.
    """
    if len(cells) < 2:
        return None, []
    times = np.fromiter(map(_parse_time, cells), np.float64, len(cells))
    indices = np.flatnonzero(~np.isnan(times))
    steps = np.diff(times[indices]) / np.diff(indices)
    period = float(np.median(steps)) if len(steps) else 0.0
    if not 1 / MAX_PERIOD_RATIO < period * rate < MAX_PERIOD_RATIO:
        return None, [
            f"ignored {column_name}, whose median step is {period:g}; expected seconds, "
            f"about {1 / rate:.3g} at the robot's rate of {rate:g} Hz"
        ]
    indices = indices[~_find_outliers(times[indices], period)]
    is_repaired = np.ones(len(times), bool)
    is_repaired[indices] = False
    valid_times = times[indices] - times[indices[0]]
    # After a clock reset, continue at the median step.
    steps = np.diff(valid_times)
    valid_times[1:] += np.cumsum(np.where(steps <= 0, period * np.diff(indices) - steps, 0))
    is_repaired[indices[1:][steps <= 0]] = True
    if not is_repaired.any():
        return valid_times, []
    # Interpolating the offset from a constant rate also extrapolates at both ends.
    nominal = period * np.arange(len(times))
    times = nominal + np.interp(np.arange(len(times)), indices, valid_times - nominal[indices])
    rows = format_row_numbers([row_numbers[index] for index in np.flatnonzero(is_repaired)[:11]])
    note = f"{column_name}: interpolated the invalid or non-increasing times in rows: {rows}"
    return times - times[0], [note]


def _parse_time(cell: str) -> float:
    """Return the value of `cell`, or NaN if it is not a time."""
    try:
        return time if abs(time := parse_number(cell)) < 2**64 else np.nan
    except ValueError:
        return np.nan


def _find_outliers(times: TimeArray, period: float) -> BoolArray:
    """Return the mask of `times` that are out of order, for a median step of `period` seconds."""
    before, current, after = times[:-2], times[1:-1], times[2:]
    is_unordered = (before < after) & ((current <= before) | (current >= after))
    deviation = np.pad(np.where(is_unordered, np.abs(current - (before + after) / 2), 0), 2)
    # Of two adjacent candidates, the one further from its neighbors' midpoint is the outlier.
    is_outlier = (deviation[1:-1] > deviation[2:]) & (deviation[1:-1] >= deviation[:-2])
    is_outlier &= deviation[1:-1] > 0
    if len(times) > 3:
        inner = times[1:-1][~is_outlier[1:-1]]
        outer_steps = np.array([inner[0] - times[0], times[-1] - inner[-1]])
        is_outlier[[0, -1]] = (outer_steps <= 0) | (outer_steps > MAX_OUTER_STEP_RATIO * period)
    return np.asarray(is_outlier)
