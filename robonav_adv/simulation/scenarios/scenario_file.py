"""A table with a row for each episode: `x,y,heading`, and optionally `goal_x,goal_y`."""

import hashlib
import math
import re
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import shapely

from robonav_adv import limits
from robonav_adv.arrays import BoolArray, FloatArray, IndexArray
from robonav_adv.errors import InputError
from robonav_adv.recordings.tables.parser import TableRow, is_number, parse_number, read_table_rows
from robonav_adv.recordings.tables.schema import is_comment
from robonav_adv.robot.config import normalize_name
from robonav_adv.settings import format_suggestion
from robonav_adv.simulation.maps.room import Room

COLUMNS = ("x", "y", "heading", "goal_x", "goal_y")
MAX_HEADING = 6.3
"""2π radians, rounded up. A larger value is evidently in degrees."""
_ALIASES = {normalize_name(name): name for name in COLUMNS} | {"yaw": "heading", "theta": "heading"}
_UNIT_PATTERN = re.compile(r"[(\[]?(m|met(?:er|re)s|rad|radians|deg|degrees|°)[)\]]?$")
_MISSING_CELLS = ("", "nan", "na", "n/a", "none", "null")
_EXPECTED_COLUMNS = "expected the columns x,y,heading and optionally goal_x,goal_y"


@dataclass(frozen=True)
class ScenarioTable:
    """The scenarios of a file."""

    path: Path
    row_numbers: list[int]
    values: FloatArray
    """(rows, 5) in the order of `COLUMNS`."""

    @property
    def count(self) -> int:
        return len(self.values)

    @property
    def digest(self) -> str:
        """The SHA-256 hex digest of `values`."""
        return hashlib.sha256(self.values.tobytes()).hexdigest()

    def get_scenarios(self, episodes: IndexArray) -> FloatArray:
        return self.values[episodes % self.count]

    def validate_rows(
        self, room: Room, radius: float, goal_radius: float, needs_goal: bool
    ) -> None:
        """Raise `InputError` for the first row that a robot of `radius` metres cannot drive."""
        starts, goals, start_keys = self.values[:, :2], self.values[:, 3:], COLUMNS[:2]
        has_goal, goal_keys = ~np.isnan(goals[:, 0]), COLUMNS[3:]
        self._reject_rows(
            np.abs(self.values[:, 2]) > MAX_HEADING,
            ("heading",),
            "is evidently in degrees; expected radians, from -2π to 2π",
        )
        if needs_goal:
            self._reject_rows(~has_goal, goal_keys, "is missing; the policy expects a goal")
        left, bottom, right, top = room.floor.bounds
        outside = (
            f"is outside room {room.name} or inside an obstacle; expected metres on its floor, "
            f"within x {left:g} to {right:g} and y {bottom:g} to {top:g}"
        )
        self._reject_rows(~shapely.intersects_xy(room.floor, starts), start_keys, outside)
        self._reject_rows(
            room.find_nearest_wall(starts)[0] <= radius,
            start_keys,
            f"puts the robot inside a wall; expected more than its radius, {radius:g} m, to a wall",
        )
        if not has_goal.any():
            return
        self._reject_rows(has_goal & ~shapely.intersects_xy(room.floor, goals), goal_keys, outside)
        regions = shapely.get_parts(room.floor.buffer(-radius))
        rows, nearest = shapely.STRtree(regions).query_nearest(
            shapely.points(starts), all_matches=False
        )
        shapely.prepare(regions)
        is_reachable = np.zeros(self.count, bool)
        points = shapely.points(np.where(has_goal[:, None], goals, starts)[rows])
        is_reachable[rows] = shapely.dwithin(regions[nearest], points, goal_radius)
        self._reject_rows(
            has_goal & ~is_reachable,
            goal_keys,
            f"is unreachable; expected a path for a robot of radius {radius:g} m from its start "
            f"to within goal_radius, {goal_radius:g} m",
        )

    def _reject_rows(self, mask: BoolArray, keys: tuple[str, ...], reason: str) -> None:
        if mask.any():
            index = int(mask.argmax())
            values = self.values[index, [COLUMNS.index(key) for key in keys]]
            text = "the value" if np.isnan(values).any() else ", ".join(f"{v:g}" for v in values)
            location = f"{self.path}, row {self.row_numbers[index]}, {', '.join(keys)}"
            raise InputError(f"{location}: {text} {reason}")


def read_scenarios(path: Path) -> ScenarioTable:
    """Read the table at `path`. Comments, a title and columns with other names are ignored."""
    try:
        with closing(read_table_rows(path, ("goal_x", "goal_y"))) as all_rows:
            filled = (row for row in all_rows if "".join(row[1]).strip())
            rows = list(islice(filled, 2 * limits.MAX_EPISODES))
    except OSError as error:
        raise InputError(f"scenarios: {path}: {error.strerror or error}") from None
    # `numpy.savetxt` writes the header as a comment.
    headers = (row for row in rows if {"x", "y"} <= {_parse_name(cell)[0] for cell in row[1]})
    header = next(headers, None)
    rows = [row for row in rows if not is_comment(row[1])]
    if header:
        rows = [row for row in rows if row[0] > header[0] and row[1] != header[1]]
    if not rows:
        raise InputError(f"{path} has no scenario; expected a row for each episode")
    limits.check_limit(len(rows), limits.MAX_EPISODES, f"scenarios in {path}")
    names = (
        [cell for cell in header[1] if cell.strip() != "#"] if header else _infer_names(path, rows)
    )
    columns = _find_columns(path, names)
    values = np.array([_parse_row(path, row, columns, len(names)) for row in rows])
    if _parse_name(names[columns["heading"]])[1] in ("deg", "degrees", "°"):
        values[:, 2] = np.radians(values[:, 2])
    return ScenarioTable(path, [number for number, _ in rows], values)


def _parse_name(cell: str) -> tuple[str | None, str | None]:
    """Return the entry of `COLUMNS` that a header cell names, and its unit."""
    name = normalize_name(cell).lstrip("#").removeprefix("start")
    unit = _UNIT_PATTERN.search(name)
    return _ALIASES.get(name[: unit.start()] if unit else name), unit[1] if unit else None


def _infer_names(path: Path, rows: list[TableRow]) -> list[str]:
    """Return the column names of a table without a header."""
    number, cells = rows[0]
    filled = [cell for cell in cells if cell.strip()]
    if len(filled) not in (3, 5) or not all(map(is_number, filled)):
        raise InputError(f"{path}, row {number}: {','.join(cells)[:80]!r}; {_EXPECTED_COLUMNS}")
    return list(COLUMNS)


def _find_columns(path: Path, names: list[str]) -> dict[str, int]:
    """Return the index in `names` of each of `COLUMNS` that is present."""
    columns: dict[str, int] = {}
    for index, name in enumerate(names):
        key = _parse_name(name)[0]
        if key in columns:
            raise InputError(f"{path}: two columns are {key}; {_EXPECTED_COLUMNS}")
        if key:
            columns[key] = index
    required = COLUMNS if columns.keys() & COLUMNS[3:] else COLUMNS[:3]
    if missing := [key for key in required if key not in columns]:
        header = ",".join(names)[:80]
        raise InputError(f"{path}: no column {missing[0]} in {header!r}; {_EXPECTED_COLUMNS}")
    # An ignored goal column would silently change every episode.
    for name in names if len(columns) == 3 else ():
        if re.search(r"goal|target", name, re.IGNORECASE):
            hint = format_suggestion(name, COLUMNS)
            raise InputError(f"{path}: unknown column {name!r}{hint}; {_EXPECTED_COLUMNS}")
    return columns


def _parse_row(path: Path, row: TableRow, columns: dict[str, int], width: int) -> list[float]:
    number, cells = row
    if "".join(cells[width:]).strip():
        raise InputError(f"{path}, row {number}: {len(cells)} columns; expected {width}")
    padded = [cell.strip().replace("−", "-") for cell in cells] + [""] * width
    texts = [padded[columns[key]] if key in columns else "" for key in COLUMNS]
    if all(text.lower() in _MISSING_CELLS for text in texts[3:]):
        texts = texts[:3]
    for key, text in zip(COLUMNS, texts, strict=False):
        if not is_number(text) or not math.isfinite(parse_number(text)):
            raise InputError(
                f"{path}, row {number}, {key}: {text[:40]!r}; expected a finite number"
            )
    return [*map(parse_number, texts), math.nan, math.nan][: len(COLUMNS)]
