"""The goal, velocity and episode columns of a table, which only their exact names identify."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from robonav_adv.arrays import FloatArray
from robonav_adv.errors import InputError
from robonav_adv.recordings.recording import Recording
from robonav_adv.recordings.tables.columns import Column
from robonav_adv.recordings.tables.parser import parse_number

COLUMN_NAMES = {
    "goals": ("goal_x", "goal_y"),
    "velocities": ("linear_velocity", "angular_velocity"),
    "episode_starts": ("episode_start",),
}
"""The columns of each field of a `Recording`."""
_WORD_VALUES = {"": math.nan, "na": math.nan, "true": 1.0, "false": 0.0}


def find_named_columns(path: Path, columns: list[Column]) -> dict[str, list[Column]]:
    """Return the columns of each field in `COLUMN_NAMES` for which the table has all of them."""
    fields = {}
    for field, names in COLUMN_NAMES.items():
        matches = [[c for c in columns if c.normalized_name == n.replace("_", "")] for n in names]
        if not all(matches):
            continue
        for first, *others in matches:
            if others:
                raise InputError(f"{path}: {first} and {others[0]} have one name; expected one")
        fields[field] = [match[0] for match in matches]
    return fields


def parse_named_columns(
    path: Path, fields: dict[str, list[Column]], cells: list[list[str]], row_numbers: list[int]
) -> dict[str, Any]:
    """Return the arrays of `fields`. `cells` has a list for each of their columns, in order."""
    arrays: dict[str, Any] = {}
    remaining = iter(cells)
    for field, columns in fields.items():
        is_flag = field == "episode_starts"
        parsed = [_parse_column(path, c, next(remaining), row_numbers, is_flag) for c in columns]
        values = np.stack(parsed, axis=1)
        values[np.isnan(values).any(axis=1)] = np.nan
        arrays[field] = values[:, 0] == 1 if is_flag else values
    return arrays


def list_named_columns(recording: Recording) -> dict[str, Any]:
    """Return the (frame_count,) numbers of each column that `recording` has, by header."""
    columns: dict[str, Any] = {}
    for field, names in COLUMN_NAMES.items():
        if (values := getattr(recording, field)) is not None:
            rows = [values.astype(int)] if values.dtype == bool else values.T
            columns.update(zip(names, rows, strict=True))
    return columns


def _parse_column(
    path: Path, column: Column, cells: list[str], row_numbers: list[int], is_flag: bool
) -> FloatArray:
    values = {}
    for cell in dict.fromkeys(cells):
        word = cell.strip().lower()
        try:
            value = _WORD_VALUES[word] if word in _WORD_VALUES else parse_number(word)
        except ValueError:
            value = math.inf
        if math.isinf(value) or (is_flag and value not in (0, 1) and not math.isnan(value)):
            raise InputError(
                f"{path}, row {row_numbers[cells.index(cell)]}, {column}: got {cell[:40]!r}; "
                f"expected {'0 or 1' if is_flag else 'a finite number, nan or an empty cell'}"
            )
        values[cell] = value
    return np.fromiter(map(values.__getitem__, cells), np.float64, len(cells))
