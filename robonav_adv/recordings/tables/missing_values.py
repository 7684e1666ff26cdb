"""Missing measurements and "no echo" values in tables, with the same meaning as in messages."""

from collections.abc import Iterable

import numpy as np

from robonav_adv.arrays import BoolArray, Frames
from robonav_adv.batching import iterate_batches
from robonav_adv.recordings.beams import ScanGeometry, fill_gaps
from robonav_adv.recordings.tables.schema import TableLayout
from robonav_adv.robot.config import Robot

GAP_BATCH_SIZE = 256
MAX_CONTACT_DURATION = 1.0
"""Seconds. A longer run of zeros comes from a failed sensor, and not from an obstacle."""


def create_header(
    sensor_count: int,
    has_times: bool,
    has_labels: bool,
    prefix: str = "US",
    named: Iterable[str] = (),
) -> list[str]:
    """Return the header that `write_table` writes. `named` are the goal and velocity columns."""
    names = [*(f"{prefix}{number}" for number in range(1, sensor_count + 1)), *named]
    return (["time"] if has_times else []) + names + (["label"] if has_labels else [])


def is_zero_too_close(ranges: Frames, layout: TableLayout, robot: Robot) -> bool:
    """Return True if the zeros in `ranges` are "too close" readings from `write_table`.

    Version 0.1.0 wrote those as `0.0`. Its tables have a fixed header and number format.
    """
    header = create_header(len(layout.sensors), bool(layout.time), bool(layout.label))
    if layout.header != header or not (is_zero := ranges == 0).any():
        return False
    if not all(map(_is_shortest_float32, {cell for c in layout.sensors for cell in c.cells})):
        return False
    edges = np.flatnonzero(np.diff(is_zero.T, axis=1, prepend=False, append=False))
    longest_run = (edges[1::2] - edges[::2]).max()
    return bool(longest_run <= max(1, min(MAX_CONTACT_DURATION * robot.rate, len(ranges) - 1)))


def _is_shortest_float32(cell: str) -> bool:
    return cell[0].isdigit() and "," not in cell and cell == str(np.float32(min(float(cell), 1e30)))


def fill_lidar_gaps(ranges: Frames, robot: Robot) -> int:
    """Apply `fill_gaps` to each frame of a lidar, in place. Return the number of replaced NaN."""
    if robot.lidar is None:
        return 0
    geometry, is_invalid = ScanGeometry.from_lidar(robot.lidar), np.isnan(ranges)
    rows = np.flatnonzero(is_invalid.any(axis=1))
    for batch in iterate_batches(len(rows), GAP_BATCH_SIZE):
        ranges[rows[batch]] = fill_gaps(ranges[rows[batch]], geometry, robot.lidar, robot.max_range)
    return int(is_invalid.sum() - np.isnan(ranges).sum())


def fill_missing_readings(ranges: Frames, robot: Robot) -> BoolArray | None:
    """Replace each NaN in `ranges`, in place, by the sensor's previous reading or `max_range`.

    Return the mask of the replaced readings, or None if there are none.
    """
    stale = np.isnan(ranges)
    for sensor_index in np.flatnonzero(stale.any(axis=0)):
        is_fresh = ~stale[:, sensor_index]
        readings = np.insert(ranges[is_fresh, sensor_index], 0, robot.max_range)
        ranges[:, sensor_index] = readings[np.cumsum(is_fresh)]
    return stale if stale.any() else None


def describe_missing_readings(stale: BoolArray, layout: TableLayout, row_numbers: list[int]) -> str:
    """Return a note on the readings that (frame_count, sensor_count) `stale` marks."""
    frame_index, sensor_index = divmod(int(stale.argmax()), stale.shape[1])
    return (
        f"missing readings (nan, 0 or negative), marked stale: {np.count_nonzero(stale):,}, the "
        f"first in row {row_numbers[frame_index]}, {layout.sensors[sensor_index]}; if the driver "
        'uses such a value for "no echo", declare it as `no_echo` in the robot file'
    )
