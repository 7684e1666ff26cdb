"""Conversion of a table to a `Recording`."""

from collections.abc import Mapping
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

import numpy as np

from robonav_adv import limits
from robonav_adv.arrays import Frames
from robonav_adv.errors import InputError
from robonav_adv.files import unescape_csv_cell
from robonav_adv.recordings.beams import format_gap_note
from robonav_adv.recordings.labels import normalize_label, resolve_labels
from robonav_adv.recordings.recording import Recording
from robonav_adv.recordings.tables import missing_values
from robonav_adv.recordings.tables.batches import parse_frames
from robonav_adv.recordings.tables.named_columns import parse_named_columns
from robonav_adv.recordings.tables.parser import SAMPLE_ROWS, format_row_numbers, read_table_rows
from robonav_adv.recordings.tables.schema import find_layout
from robonav_adv.recordings.tables.times import parse_times
from robonav_adv.recordings.tables.units import UNITS_PER_METER
from robonav_adv.robot.config import Robot

MAX_SAMPLE_CELLS = 2**18


def read_table(path: Path, robot: Robot, unit: str, codes: Mapping[str, str]) -> Recording:
    """Read one frame per row of readings. Any other row is reported in a note, or rejected.

    `unit` is that of the readings, and `codes` maps normalized labels to action names.
    """
    try:
        with closing(read_table_rows(path, robot.action_names)) as rows:
            sample_size = min(SAMPLE_ROWS, MAX_SAMPLE_CELLS // robot.sensor_count)
            sample = list(islice((row for row in rows if "".join(row[1]).strip()), sample_size))
            layout = find_layout(path, sample, robot, codes)
            body = chain((row for row in sample if row[0] >= layout.first_row), rows)
            batches = parse_frames(path, body, layout, robot, unit)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    if not batches:
        raise InputError(f"{path} contains no rows of readings")
    range_batches, number_batches, text_batches = zip(*batches, strict=True)
    ranges, notes = np.concatenate(range_batches), []
    limits.check_limit(len(ranges), limits.MAX_FRAMES, f"frames in {path}")
    row_numbers = list(chain.from_iterable(number_batches))
    texts = (list(chain.from_iterable(column)) for column in zip(*text_batches, strict=True))
    label_cells, time_cells, *named_cells = texts
    if missing_values.is_zero_too_close(ranges, layout, robot):
        notes.append('read 0.0 as "too close", because the table has the format of `convert`')
    else:
        ranges[ranges == 0] = robot.max_range if 0 in robot.no_echo_values else np.nan
    ranges[ranges == -np.inf] = robot.min_range
    _validate_unit(path, ranges, robot, unit)
    if filled_count := missing_values.fill_lidar_gaps(ranges, robot):
        notes.append(format_gap_note(filled_count))
    if (stale := missing_values.fill_missing_readings(ranges, robot)) is not None:
        notes.append(missing_values.describe_missing_readings(stale, layout, row_numbers))
    if layout.skipped_rows:
        notes.append(f"skipped title or comment rows: {format_row_numbers(layout.skipped_rows)}")
    if layout.ignored:
        notes.append(f"ignored {', '.join(map(str, layout.ignored[:10]))}")
    times, time_notes = parse_times(time_cells, row_numbers, str(layout.time), robot.rate)
    names = _unescape_labels(label_cells, robot)
    labels = resolve_labels(
        names, robot, codes, lambda index: f"{path}, row {row_numbers[index]}, {layout.label}"
    )
    arrays = parse_named_columns(path, layout.named, named_cells, row_numbers)
    return Recording(ranges, labels, times, stale, path.name, (*notes, *time_notes), **arrays)


def _unescape_labels(cells: list[str], robot: Robot) -> list[str]:
    """Undo the formula escape. A quoted action name, such as `'=A1'`, is not an escape."""
    actions = {normalize_label(name) for name in robot.action_names}
    names = {c: unescape_csv_cell(c) for c in set(cells) if normalize_label(c) not in actions}
    return list(map(names.get, cells, cells))


def _validate_unit(path: Path, ranges: Frames, robot: Robot, unit: str) -> None:
    """Reject metres that were read as a smaller `unit`, and "3,625" mm that was read as 3.625."""
    threshold = 1.1 * robot.max_range
    count = np.count_nonzero((ranges > 0) & (ranges < threshold / UNITS_PER_METER[unit]))
    if unit != "m" and count > np.count_nonzero(ranges > 0) * (0.05 if unit == "mm" else 0.9):
        raise InputError(
            f"{path}: with `unit` {unit}, {count:,} readings are below {threshold:g} {unit}; "
            "omit `unit` if they are metres, or save the table without thousands separators"
        )
