"""Parsing of a table's frames in batches: with pandas where possible, else row by row."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from sys import intern

import numpy as np

from robonav_adv.arrays import FloatArray, Frames
from robonav_adv.errors import InputError
from robonav_adv.recordings.tables import parser
from robonav_adv.recordings.tables.parser import TableRow, is_number, parse_number
from robonav_adv.recordings.tables.schema import TableLayout, is_comment
from robonav_adv.recordings.tables.units import CellError, convert_to_ranges
from robonav_adv.robot.config import Robot

FrameBatch = tuple[Frames, Sequence[int], list[list[str]]]
"""Ranges from `convert_to_ranges`, row numbers, and the cells of `TableLayout.text_columns`."""

MIN_PANDAS_BYTES = 8 * 1024**2
"""A smaller table is parsed row by row in less time than importing pandas takes."""
MAX_PANDAS_SENSORS = 1024
"""pandas has a cost for each column of a batch, which exceeds its gain in a wider table."""
ROW_BATCH_SIZE = 512
MAX_ROW_BATCH_CELLS = 2**18
PANDAS_BATCH_CELLS = 2**19
SUMMARY_NAMES = {"total", "sum", "mean", "average", "median", "min", "max", "std", "count"}


def parse_frames(
    path: Path, rows: Iterator[TableRow], layout: TableLayout, robot: Robot, unit: str
) -> list[FrameBatch]:
    """Parse `rows`, which start at the first frame. Skipped rows extend `layout.skipped_rows`."""
    is_large = path.stat().st_size >= MIN_PANDAS_BYTES and robot.sensor_count <= MAX_PANDAS_SENSORS
    if is_large and not parser.is_workbook(path):
        # After an error, the second pass skips the irregular row or reports its location.
        with suppress(ValueError):
            return list(_parse_with_pandas(path, layout, robot, unit))
    frame_rows = _filter_frame_rows(path, rows, layout)
    batch_size = min(ROW_BATCH_SIZE, MAX_ROW_BATCH_CELLS // robot.sensor_count)
    batches = iter(lambda: list(islice(frame_rows, batch_size)), [])
    return [_parse_rows(path, batch, layout, robot, unit) for batch in batches]


def _parse_with_pandas(
    path: Path, layout: TableLayout, robot: Robot, unit: str
) -> Iterator[FrameBatch]:
    """Raise `ValueError` unless each line from the first frame on is a complete, valid frame."""
    import pandas as pd

    indices, width, start = [c.index for c in layout.sensors], layout.widths[0], layout.first_row
    # pandas pads short rows and can truncate long ones. One extra column exposes the latter.
    names = range(layout.widths[1] + 1)
    with parser.open_text(path) as file:
        separator, line_count = parser.detect_format(file)
        # pandas would parse a repeated numeric header as a frame.
        if not separator or is_number(layout.sensors[-1].name):
            raise ValueError("ARFF or numeric header")
        for chunk in pd.read_csv(
            file,
            sep=separator,
            decimal="," if "," in "".join(layout.sensors[0].cells) else ".",
            skiprows=start - 1,
            chunksize=PANDAS_BATCH_CELLS // len(names),
            names=names,
            dtype=dict.fromkeys(names, object) | dict.fromkeys(indices, float),
            keep_default_na=False,
            na_values={index: ["nan", "NaN"] for index in indices},
            skipinitialspace=True,
        ):
            is_empty = chunk.iloc[:, width - 1 :].eq("").to_numpy()
            first_cells = () if 0 in indices else set(chunk[0])
            has_remark = any(is_comment([c]) or c.lower() in SUMMARY_NAMES for c in first_cells)
            if has_remark or is_empty[:, 0].any() or not is_empty[:, 1:].all():
                raise ValueError("irregular row")
            texts = [list(chunk[c.index]) if c else [] for c in layout.text_columns]
            ranges = convert_to_ranges(chunk[indices].to_numpy(), robot, unit)
            yield ranges, range(start, start := start + len(chunk)), texts
    if start != line_count + 1:
        raise ValueError("empty line or multi-line cell")


def _filter_frame_rows(
    path: Path, rows: Iterator[TableRow], layout: TableLayout
) -> Iterator[TableRow]:
    """Yield the frames among `rows`. Skip empty rows, repeated headers, comments and the footer."""
    width, widths, last_sensor = layout.widths[0], layout.widths, layout.sensors[-1].index
    footer_row = 0
    for number, cells in rows:
        is_regular = len(cells) in widths and cells[last_sensor] and cells[0][:1] not in "#%/"
        is_summary = cells and cells[0].lower() in SUMMARY_NAMES
        if not is_regular or is_summary or cells == layout.header:
            filled = [cell for cell in cells if cell.strip()]
            if not filled or cells == layout.header:
                continue
            is_text = not is_number(filled[0]) and sum(map(is_number, filled)) < 2
            if is_comment(cells) or is_summary or (is_text and len(filled) < width):
                footer_row = footer_row or (0 if is_comment(cells) else number)
                layout.skipped_rows.append(number)
                continue
            # Trailing empty cells are valid, unless they indicate shifted columns.
            is_too_long = len(cells) > width and (any(cells[width:]) or not cells[width - 1])
            if len(cells) not in widths and (len(cells) < width or is_too_long):
                raise InputError(f"{path}, row {number}: {len(cells)} columns; expected {width}")
        if footer_row:
            raise InputError(f"{path}, row {footer_row}: text between frames; expected readings")
        yield number, cells


def _parse_rows(
    path: Path, batch: list[TableRow], layout: TableLayout, robot: Robot, unit: str
) -> FrameBatch:
    row_numbers, rows = zip(*batch, strict=True)
    indices = [column.index for column in layout.sensors]
    cells = [row[index] for row in rows for index in indices]
    try:
        ranges = convert_to_ranges(_parse_cells(cells).reshape(len(rows), -1), robot, unit)
    except CellError as error:
        index, reason = error.args
        row, sensor = divmod(index, len(indices))
        location = f"{path}, row {row_numbers[row]}, {layout.sensors[sensor]}"
        raise InputError(f"{location}: {cells[index].strip()[:40]!r} {reason}") from None
    texts = [[row[c.index] for row in rows] if c else [] for c in layout.text_columns]
    return ranges, row_numbers, [list(map(intern, texts[0])), *texts[1:]]


def _parse_cells(cells: list[str]) -> FloatArray:
    for parse in (float, parse_number):
        with suppress(ValueError):
            return np.fromiter(map(parse, cells), np.float64, len(cells))
    raise CellError(list(map(is_number, cells)).index(False), "is not a distance")
