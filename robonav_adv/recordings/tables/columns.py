"""Column statistics, and selection of the sensor columns by header or by position."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from robonav_adv.errors import InputError
from robonav_adv.recordings.tables.parser import is_number, parse_number
from robonav_adv.robot.config import Robot, normalize_name

_INDEX_PATTERN = re.compile(r"|#|id|idx|index|row|n|no|nr|frame|sample|step|seq|name|unnamed\d+")
_TIME_PATTERN = re.compile(r"(t|time|(time)?stamp|secs?|seconds|elapsed)(s|sec|ms|us|ns)?")
_NUMBERED_PATTERN = re.compile(r"(\D*)(\d{1,9})(\D*)")
_ANGLE_PATTERN = re.compile(r"\D*?(-?\d{1,3}(\.\d+)?)\D*")


@dataclass(frozen=True)
class Column:
    """A column's 0-based index, its header, and its non-empty cells in the sample."""

    index: int
    name: str
    cells: list[str]

    def __str__(self) -> str:
        return f"column {self.index + 1}" + (f" ({self.name[:40]})" if self.name else "")

    @cached_property
    def normalized_name(self) -> str:
        return re.sub(r"[\W_]+", "", self.name).casefold()

    @property
    def degrees(self) -> float | None:
        """The only number in the header, as an angle in [0, 360)."""
        angle = _ANGLE_PATTERN.fullmatch(self.name)
        return float(angle[1]) % 360 if angle else None

    @cached_property
    def values(self) -> list[float]:
        """The numeric cells; empty if most cells are text."""
        values = [parse_number(cell) for cell in self.cells if is_number(cell)]
        return values if 2 * len(values) >= len(self.cells) else []

    @cached_property
    def steps(self) -> list[float]:
        return [after - before for before, after in pairwise(self.values)]

    @property
    def is_integer(self) -> bool:
        return bool(self.values) and all(value.is_integer() for value in self.values)

    @property
    def is_row_counter(self) -> bool:
        return len(self.steps) > 1 and set(self.steps) == {1}

    @property
    def is_index_like(self) -> bool:
        """True for a time, or for an index that may have been shuffled."""
        is_uniform = len(self.steps) > 1 and max(self.steps) < 1.1 * min(self.steps)
        increases = (is_uniform or len(self.steps) > 5) and min(self.steps) > 0
        return increases or (self.is_integer and len(set(self.values)) == len(self.values))

    @property
    def has_time_header(self) -> bool:
        return bool(_TIME_PATTERN.fullmatch(self.normalized_name))

    @property
    def has_index_header(self) -> bool:
        return bool(self.name and _INDEX_PATTERN.fullmatch(self.normalized_name))

    @property
    def is_increasing(self) -> bool:
        """True if the values increase too regularly for readings, apart from a few outliers."""
        if len(self.steps) > 5:
            return sum(step > 0 for step in self.steps) >= 0.8 * len(self.steps)
        return len(self.steps) > 1 and max(self.steps) < 1.1 * min(self.steps)

    @property
    def is_code_like(self) -> bool:
        return self.is_integer and max(map(abs, self.values)) < 20 and not self.is_row_counter


def match_sensor_names(columns: list[Column], robot: Robot) -> list[Column] | None:
    """Return the columns named by `robot`'s frame IDs or topics, in sensor order."""
    columns = [column for column in columns if column.values or not column.cells]
    keys = [_normalize_basename(column.name) for column in columns]
    # Only explicit names count: the defaults (us1, us2, ...) are matched as a numbered series.
    for names in [s.frame_id for s in robot.sensors], [s.topic for s in robot.sensors]:
        expected_keys = [_normalize_basename(name or "") for name in names]
        if all(names) and (matches := _match_columns(columns, keys, expected_keys)):
            return matches
    return None


def find_sensors_by_header(path: Path, columns: list[Column], robot: Robot) -> list[Column] | None:
    """Return the columns named by the sensors' angles or by a numbered series, in sensor order."""
    columns = [column for column in columns if column.values or not column.cells]
    angles = [sensor.degrees % 360 for sensor in robot.sensors]
    matches = _match_columns(columns, [column.degrees for column in columns], angles)
    if matches and len(matches) > 2 and not _has_index_names(matches):
        return matches
    return _find_numbered_columns(path, columns, robot)


def _has_index_names(columns: list[Column]) -> bool:
    """Return True if `columns` count from 0 or 1 without a unit, as 360 beams of 1 degree do."""
    if any(re.search(r"(?i)deg|°|angle", column.name) for column in columns):
        return False
    numbers = sorted(float(m[1]) for c in columns if (m := _ANGLE_PATTERN.fullmatch(c.name)))
    return numbers in ([*range(len(columns))], [*range(1, len(columns) + 1)])


def _normalize_basename(name: str) -> str:
    return normalize_name(name.rpartition("/")[2])


def _match_columns(
    columns: list[Column], keys: Sequence[Hashable], expected_keys: Sequence[Hashable]
) -> list[Column] | None:
    """Return the column for each of `expected_keys`, or None unless the match is one-to-one."""
    counts, columns_by_key = Counter(keys), dict(zip(keys, columns, strict=True))
    matches = [columns_by_key[key] for key in dict.fromkeys(expected_keys) if counts[key] == 1]
    return matches if len(matches) == len(expected_keys) else None


def _find_numbered_columns(path: Path, columns: list[Column], robot: Robot) -> list[Column] | None:
    """Return a series of columns such as US1, US10, US11, sorted by number."""
    sensor_count = robot.sensor_count
    groups: dict[tuple[str, str], list[tuple[int, Column]]] = defaultdict(list)
    for column in columns:
        match = _NUMBERED_PATTERN.fullmatch(column.normalized_name)
        if match and not column.has_index_header:
            groups[match[1], match[3]].append((int(match[2]), column))
    complete = [series for series in groups.values() if len(series) == sensor_count]
    if len(complete) > 1:
        starts = " or ".join(str(series[0][1]) for series in complete[:3])
        raise InputError(f"{path}: the readings could start at {starts}; expected one series")
    series = complete[0] if complete else max(groups.values(), key=len, default=[])
    if len(series) < 2 or 2 * len(series) <= sensor_count:
        return None
    ordered = sorted(series, key=lambda pair: pair[0])
    gaps = [(b - a, column) for (a, _), (b, column) in pairwise(ordered) if b - a != 1]
    is_strided = len(gaps) == len(series) - 1 and ordered == series and all(gap for gap, _ in gaps)
    if gaps and not is_strided:
        raise InputError(
            f"{path}: the numbered columns skip or repeat a number at {gaps[0][1]}; "
            f"expected one for each of the {sensor_count} sensors of {robot.name}"
        )
    # A program that numbers every column also numbers the index and the labels.
    return None if len(series) > sensor_count and ordered == series else [c for _, c in ordered]


def find_sensors_by_position(
    columns: list[Column], robot: Robot, *, needs_label: bool
) -> tuple[list[Column], Column | None]:
    """Return the numeric columns except for an index or time, and the label code column if any."""
    numeric = [column for column in columns if column.values]
    has_fractions = 2 * sum(column.is_integer for column in numeric) < len(numeric)
    candidates = [c for c in numeric if not _is_auxiliary_candidate(c, has_fractions)]
    sensors, label = _trim_outer_columns(candidates, robot, needs_label)
    if len(sensors) < robot.sensor_count:
        # A header alone does not exclude a column that completes the sensor array.
        candidates = [column for column in numeric if not _is_auxiliary(column, has_fractions)]
        completed = _trim_outer_columns(candidates, robot, needs_label)
        if len(completed[0]) == robot.sensor_count:
            return completed
    return sensors, label


def _is_auxiliary_candidate(column: Column, has_fractions: bool) -> bool:
    """Return True if `column` has an index or time header that its values do not contradict.

    `has_fractions` is True if most columns of the table contain non-integer values.
    """
    has_long_name = len(column.normalized_name) > 2
    is_sorted = sum(step < 0 for step in column.steps) <= max(1, len(column.steps) // 5)
    if column.has_time_header:
        return has_long_name or is_sorted
    is_plausible = has_fractions or is_sorted or column.is_index_like or has_long_name
    return column.has_index_header and column.is_integer and is_plausible


def _is_auxiliary(column: Column, has_fractions: bool) -> bool:
    """Return True if both the header and the values of `column` show an index or a time."""
    if column.has_time_header:
        return column.is_increasing
    is_integer = column.is_integer and all(cell.strip().isdigit() for cell in column.cells)
    return column.has_index_header and (column.is_row_counter or (has_fractions and is_integer))


def _trim_outer_columns(
    columns: list[Column], robot: Robot, needs_label: bool
) -> tuple[list[Column], Column | None]:
    """Remove index, time and label code columns from the ends of `columns`, by their values."""
    has_fractions = 2 * sum(column.is_integer for column in columns) < len(columns)
    label = None
    while columns:
        has_excess = len(columns) > robot.sensor_count
        first, last = columns[0], columns[-1]
        # If a sensor column is missing, the codes or the index must not substitute for it.
        has_only_digits = len(last.cells) > 4 and all(cell.strip().isdigit() for cell in last.cells)
        is_code = has_fractions and has_only_digits and not set(last.values) <= {0, robot.max_range}
        if needs_label and not label and last.is_code_like and (has_excess or is_code):
            label = columns.pop()
        elif (has_fractions and first.is_row_counter) or (has_excess and first.is_index_like):
            columns.pop(0)
        elif has_excess and needs_label and not label and first.is_code_like:
            label = columns.pop(0)
        elif has_excess and last.is_index_like:
            columns.pop()
        else:
            break
    return columns, label
