"""Result rows as tables of text."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from robonav_adv.reports.text import (
    count_measured_frames,
    format_length,
    format_percent,
    is_continuous_row,
)
from robonav_adv.results.schema import ResultRow

TextTable = list[dict[str, str]]
"""Rows that map each column heading to its text."""


def _format_interval(interval: Sequence[float]) -> str:
    return f"{100 * interval[0]:.1f}–{format_percent(interval[1])}"


def _format_latency(latency: Mapping[str, float]) -> str:
    return f"{1000 * latency['median']:.3g} / {1000 * latency['p99']:.3g}"


def format_deviation_value(value: float, *, is_bound: bool = False) -> str:
    """Format `value` with three decimals. A proved bound is rounded up."""
    return f"{np.ceil(round(1000 * value, 6)) / 1000 if is_bound else value:.3f}"


def _format_deviation(deviation: Mapping[str, float], *, is_bound: bool = False) -> str:
    values = (deviation[key] for key in ("median", "p99", "max"))
    return " / ".join(format_deviation_value(value, is_bound=is_bound) for value in values)


_format_bound = partial(_format_deviation, is_bound=True)
_format_count = "{:,}".format
_STATISTICS = "median / p99 / max"
# The heading and the formatter of each row key, in column order.
_COLUMN_FORMATS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "rank": ("rank", str),
    "model": ("model", str),
    "marks_missed": ("thresholds failed", str),
    "setting": ("setting", str),
    "seed": ("seed", str),
    "attack": ("attack", str),
    "epsilon": ("ε", format_length),
    "first_collision": ("first collision", format_length),
    "frames": ("frames", _format_count),
    "stale_frames_without_truth": ("stale, not scored", _format_count),
    "lost": ("lost", _format_count),
    "proved": ("proved", _format_count),
    "broken": ("broken", _format_count),
    "unknown": ("unknown", _format_count),
    "clean_accuracy": ("clean", format_percent),
    "attacked_accuracy": ("attacked", format_percent),
    "robust_accuracy": ("robust", format_percent),
    "robust_interval": ("95% interval", _format_interval),
    "attacked_ceiling": ("upper bound", format_percent),
    "flip_rate": ("flipped", format_percent),
    "constant": ("constant", lambda is_constant: "yes" if is_constant else "no"),
    "linear_deviation": (f"linear deviation, {_STATISTICS} (m/s)", _format_deviation),
    "angular_deviation": (f"angular deviation, {_STATISTICS} (rad/s)", _format_deviation),
    "linear_deviation_bound": (f"linear bound, {_STATISTICS} (m/s)", _format_bound),
    "angular_deviation_bound": (f"angular bound, {_STATISTICS} (rad/s)", _format_bound),
    "rule_robust_accuracy": ("rule", format_percent),
    "latency": ("latency, median / p99 (ms)", _format_latency),
    "episodes": ("episodes", _format_count),
    "collisions": ("collisions", _format_count),
    "collision_rate": ("collision rate", format_percent),
    "collision_interval": ("95% interval", _format_interval),
    "goals_reached": ("goals reached", _format_count),
    "success_rate": ("success rate", format_percent),
    "timeouts": ("timeouts", _format_count),
    "stalled": ("stalled", _format_count),
    "intervention_rate": ("shield intervened", format_percent),
    "time_to_goal": ("time to goal (s)", "{:.1f}".format),
    "time_to_collision": ("time to collision (s)", "{:.1f}".format),
    "least_clearance": ("min clearance", lambda meters: format_length(round(meters, 3))),
    "progress": ("progress (m)", "{:.1f}".format),
    "rule_agreement": ("rule agreement", format_percent),
}
# These columns are omitted if they are zero or false in every row.
_EXCEPTION_KEYS = ("stale_frames_without_truth", "constant", "stalled", "intervention_rate")


def _is_continuous_attack(row: ResultRow) -> bool:
    return row.get("row_type") == "attack" and is_continuous_row(row)


def build_table(rows: Sequence[ResultRow]) -> TextTable:
    """Format `rows`, with one column per key of `_COLUMN_FORMATS` that has a value."""
    rows = [
        {**r, "frames": count_measured_frames(r)} if _is_continuous_attack(r) else r for r in rows
    ]
    keys = {key for row in rows for key, value in row.items() if value is not None}
    keys -= {key for key in _EXCEPTION_KEYS if not any(row.get(key) for row in rows)}
    columns = [(key, *column) for key, column in _COLUMN_FORMATS.items() if key in keys]
    return [
        {name: "–" if row.get(key) is None else to_text(row[key]) for key, name, to_text in columns}
        for row in rows
    ]
