"""The terminal table of attacked frames."""

from collections.abc import Mapping
from typing import Any

from robonav_adv.reports.text import (
    AXIS_UNITS,
    count_measured_frames,
    format_length,
    format_percent,
    format_statistics,
    is_continuous_row,
)


def build_accuracy_table(summary: Mapping[str, Any]) -> list[dict[str, str]]:
    """Return the terminal table of attacked frames."""
    rows = summary["results"]
    table = []
    for row in rows:
        cells = {"model": row["model"], "attack": row["attack"]}
        cells |= {"ε": "–" if row["epsilon"] is None else format_length(row["epsilon"])}
        cells |= {"frames": str(count_measured_frames(row)), "lost": str(row["lost"])}
        if not all(map(is_continuous_row, rows)):
            for name in ("clean", "attacked", "robust"):
                cells[name] = format_percent(row[f"{name}_accuracy"])
            cells["flipped"] = (
                "constant" if row.get("constant") else format_percent(row["flip_rate"])
            )
        if any(map(is_continuous_row, rows)):
            for axis, unit in AXIS_UNITS.items():
                cells[f"Δ {unit} median/p99/max"] = _format_deviation(row, f"{axis}_deviation")
        table.append(cells)
    return table


def _format_deviation(row: Mapping[str, Any], key: str) -> str:
    if not is_continuous_row(row):
        return "–"
    return "constant" if row["constant"] else format_statistics(row[key])
