"""Detection of a table's header, its first frame, and the role of each column."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median_high, mode

from robonav_adv import limits
from robonav_adv.errors import InputError
from robonav_adv.recordings.labels import normalize_code, normalize_label
from robonav_adv.recordings.tables import columns as roles
from robonav_adv.recordings.tables.columns import Column
from robonav_adv.recordings.tables.named_columns import find_named_columns
from robonav_adv.recordings.tables.parser import TableRow, is_number, parse_number
from robonav_adv.robot.config import Robot

MAX_COLUMNS = 4 * limits.MAX_SENSORS

_LABEL_PATTERN = re.compile(
    r"(true)?(class(es)?|labels?|target|action|groundtruth)(id|name|code|label)?"
)
_AMBIGUOUS_LABEL_PATTERN = re.compile(r"y|output|decision|direction|move|movement|command|category")


@dataclass(frozen=True)
class TableLayout:
    """The location of a table's frames, and the roles of its columns."""

    first_row: int
    """The row number of the first frame."""
    header: list[str]
    widths: tuple[int, int]
    """Cells per row, excluding and including trailing empty columns."""
    sensors: list[Column]
    label: Column | None
    time: Column | None
    ignored: list[Column]
    skipped_rows: list[int]
    """The row numbers of titles, comments and footers."""
    named: dict[str, list[Column]]
    """The result of `find_named_columns`."""

    @property
    def text_columns(self) -> list[Column | None]:
        """The label column, the time column and the named columns, which are parsed as text."""
        return [self.label, self.time, *(c for columns in self.named.values() for c in columns)]


def find_layout(
    path: Path, sample: list[TableRow], robot: Robot, codes: Mapping[str, str]
) -> TableLayout:
    """Detect the layout from `sample`, the first non-empty rows. `codes` maps labels to actions."""
    actions = {normalize_label(name) for name in robot.action_names}
    start = _find_first_frame(path, sample, robot, actions)
    rows = [cells for _, cells in sample[start:] if not is_comment(cells)]
    width = mode(map(len, rows))
    limits.check_limit(width, MAX_COLUMNS, f"columns in {path}")
    min_width = min(width, 2 * robot.sensor_count)
    candidates = [row for row in sample[:start] if 2 * len(set(row[1]) - {""}) >= min_width]
    header_row, header = max(candidates[::-1], key=lambda row: len(set(row[1])), default=(0, []))
    columns = _build_columns(path, header, [cells for cells in rows if len(cells) == width])
    while not columns[-1].name and not columns[-1].cells:
        columns.pop()
    widths, named = (len(columns), width), find_named_columns(path, columns)
    named_indices = {column.index for group in named.values() for column in group}
    columns = [column for column in columns if column.index not in named_indices]
    # The robot file's sensor names take precedence over any other meaning of a header.
    sensors = roles.match_sensor_names(columns, robot)
    unused = [column for column in columns if column not in (sensors or ())]
    label = _find_label_column(path, unused, actions, codes)
    unused = [c for c in columns if c is not label and (c.cells or c.name)]
    sensors = sensors or roles.find_sensors_by_header(path, unused, robot)
    if sensors is None:
        sensors, code = roles.find_sensors_by_position(unused, robot, needs_label=not label)
        label = label or code
    if len(sensors) != robot.sensor_count:
        raise InputError(_format_count_error(path, len(sensors), width, robot))
    sensor_indices = {column.index for column in sensors}
    unused = [c for c in unused if c.index not in sensor_indices and c is not label and c.cells]
    time_columns = [c for c in unused if c.has_time_header and c.values]
    time = max(time_columns, key=lambda column: column.is_increasing, default=None)
    unused = [c for c in unused if c is not time]
    label = label or _find_unnamed_label_column(unused, codes)
    ignored = [c for c in unused if c is not label and not c.is_row_counter]
    title_rows = [number for number, _ in sample[:start] if number != header_row]
    return TableLayout(
        sample[start][0], header, widths, sensors, label, time, ignored, title_rows, named
    )


def is_comment(cells: list[str]) -> bool:
    """Return True if the row starts with `#`, `%` or `//`, other than an error such as `#N/A`."""
    return bool(re.match(r"\s*(#(?![A-Z/0]+[!?]?\s*$)|%|//)", cells[0]))


def _find_first_frame(path: Path, sample: list[TableRow], robot: Robot, actions: set[str]) -> int:
    """Return an index into `sample`. A corrupt frame counts, so that it is not taken as a title."""
    counts = [0 if is_comment(cells) else sum(map(is_number, cells)) for _, cells in sample]
    median_count = median_high([count for count in counts if count] or [0])
    for index, ((_, cells), count) in enumerate(zip(sample, counts, strict=True)):
        filled = [cell for cell in cells if cell.strip()]
        has_label = sum(normalize_label(cell) in actions for cell in filled) == 1 and len(cells) > 1
        is_numeric = count and (2 * count >= median_count or count == len(filled))
        if (is_numeric or has_label) and not is_comment(cells) and not _is_header(cells, robot):
            return index
    raise InputError(f"{path} contains no rows of readings")


def _is_header(cells: list[str], robot: Robot) -> bool:
    """Return True if `cells` are column numbers, as pandas writes them, or the sensors' angles."""
    values = sorted(parse_number(cell) for cell in cells if is_number(cell))
    sequences = [[start + step for step in range(len(values))] for start in (0, 1)]
    return len(values) > 2 and values in (*sequences, sorted(s.degrees for s in robot.sensors))


def _build_columns(path: Path, header: list[str], rows: list[list[str]]) -> list[Column]:
    names = [name.strip() for name in header]
    if names and is_comment(names):
        names = [names[0].lstrip("#%/ "), *names[1:]]
        names = names[1:] if len(names) > len(rows[0]) and not names[0] else names
    cells = [[cell for cell in column if cell.strip()] for column in zip(*rows, strict=True)]
    # R, and pandas' printed output, omit the header of the index column.
    if len(names) == len(cells) - 1 and Column(0, "", cells[0]).is_index_like:
        names.insert(0, "")
    if any(names[len(cells) :]):
        if 2 * sum(bool(re.search(r"[^\W\d]\d", name)) for name in names) > len(cells):
            raise InputError(f"{path}: the header has {len(names)} columns, the rows {len(cells)}")
        names = []  # A title, split at its spaces.
    names += [""] * len(cells)
    return [Column(index, names[index], column) for index, column in enumerate(cells)]


def _find_label_column(
    path: Path, columns: list[Column], actions: set[str], codes: Mapping[str, str]
) -> Column | None:
    """Return the column that has a label header, or that contains `actions` or `codes`."""

    def score_column(column: Column) -> tuple[bool, bool, bool]:
        cells, name = set(() if column.values else column.cells), column.normalized_name
        has_action = any(normalize_label(c) in actions or normalize_code(c) in codes for c in cells)
        has_header = bool(_LABEL_PATTERN.fullmatch(name))
        is_candidate = bool(_AMBIGUOUS_LABEL_PATTERN.fullmatch(name)) and column.is_code_like
        return has_header and bool(column.cells), has_action, has_header or is_candidate

    scores = [(score_column(c), c) for c in columns if not _is_prediction(c)]
    max_score = max((score for score, _ in scores), default=())
    best = [column for score, column in scores if score == max_score and any(score)]
    if other := next((column for column in best if column.cells != best[0].cells), None):
        raise InputError(f"{path}: labels could be in {best[0]} or {other}; name only one 'label'")
    return best[0] if best else None


def _is_prediction(column: Column) -> bool:
    return bool(re.search("pred|estimate|guess", column.normalized_name))


def _find_unnamed_label_column(columns: list[Column], codes: Mapping[str, str]) -> Column | None:
    """Return the column that contains only `codes`, else the last text column without a header."""
    columns = [column for column in columns if not _is_prediction(column)]
    coded = [c for c in columns if {normalize_code(cell) for cell in c.cells} <= set(codes)]
    text = [c for c in columns if not c.name and not any(map(str.isdigit, c.cells[0]))]
    return max(coded, key=lambda c: len(set(c.cells)), default=text[-1] if text else None)


def _format_count_error(path: Path, count: int, width: int, robot: Robot) -> str:
    expected = f"expected {robot.sensor_count} for {robot.name}; set `robot` to the matching file"
    if count in (2, 4) and robot.sensor_count == 24 and width == count + 1:
        expected += f". For UCI's minima of {count} sectors: use sensor_readings_24.data"
    return f"{path} has {count} columns of readings, {expected}"
