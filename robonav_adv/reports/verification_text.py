"""The terminal table and the notes of `verify`."""

from collections.abc import Mapping, Sequence
from typing import Any

from robonav_adv.reports.notes import build_accuracy_notes
from robonav_adv.reports.tables import TextTable, build_table, format_deviation_value
from robonav_adv.reports.text import AXIS_UNITS, format_count, format_length, format_percent
from robonav_adv.results.schema import ResultRow

_UNKNOWN_REASONS = {
    "time": "the search timed out; a higher --time-limit may decide more",
    "rounding": "the margin is within float32 rounding error",
    "bounds": "no attack succeeded, and the bounds are too loose for a proof",
}
_DEVIATION_KEYS = {
    "proved bound": "{}_deviation_bound",
    "one-step bound": "one_step_{}_deviation_bound",
    "attack": "{}_deviation",
}


def build_verification_table(rows: Sequence[ResultRow]) -> TextTable:
    """Return one line for each discrete row, and one for each measure of a continuous row."""
    discrete = [row for row in rows if row.get("verified_property") != "deviation"]
    table = build_table([{key: row[key] for key in row if key != "attack"} for row in discrete])
    for cells, row in zip(table, discrete, strict=True):
        if stability := row.get("stability"):
            cells["stable"] = (
                "constant" if row["constant"] else format_percent(stability["proved_rate"])
            )
    for row in rows:
        if row.get("verified_property") == "deviation":
            table += _build_deviation_lines(row)
    headings = dict.fromkeys(heading for cells in table for heading in cells)
    return [{heading: cells.get(heading, "–") for heading in headings} for cells in table]


def _build_deviation_lines(row: ResultRow) -> TextTable:
    lines = []
    for measure, key in _DEVIATION_KEYS.items():
        [cells] = build_table([{name: row[name] for name in ("model", "epsilon", "frames")}])
        cells["measure"] = measure
        for axis, unit in AXIS_UNITS.items():
            values = (row[key.format(axis)] or {}).values()
            texts = (format_deviation_value(value, is_bound="bound" in key) for value in values)
            text = "/".join(texts) or "none"
            cells[f"Δ {unit} median/p99/max"] = (
                "constant" if row["constant"] and measure == "attack" else text
            )
        if row[key.format("linear")] or measure == "proved bound":
            lines.append(cells)
    return lines


def build_verification_notes(summary: Mapping[str, Any]) -> list[str]:
    """State what each metric of a `verify` summary proves, and why a verdict is unknown."""
    rows, notes = summary["results"], []
    for row in rows:
        if stability := row["stability"]:
            notes.append(
                f"{stability['frames']} frames have no ground truth. `stable` is the fraction of "
                "them whose clean decision is proved not to change. It is not an accuracy: a "
                "stable decision can be wrong."
            )
        if row.get("one_step_linear_deviation_bound"):
            notes.append(
                "The proved bound holds if every frame is perturbed. The one-step bound holds if "
                "only the newest is. The attack is a lower bound on the former."
            )
        if row["verified_property"] == "deviation" and row["unknown"]:
            notes.append(
                f"{row['model']} has no bound at {format_length(row['epsilon'])}: "
                f"{format_count(row['unknown'], 'frame')} may have a non-finite command."
            )
    for reason, explanation in _UNKNOWN_REASONS.items():
        discrete = (row for row in rows if row["verified_property"] != "deviation")
        if count := sum(row["settled_by"]["unknown"].get(reason, 0) for row in discrete):
            notes.append(
                f"{format_count(count, 'verdict')} unknown, and not robust: {explanation}."
            )
    # In the notes on accuracy, `frames` counts only scored frames.
    scored = [
        row if row["verified_property"] == "accuracy" else {**row, "frames": 0} for row in rows
    ]
    return build_accuracy_notes({**summary, "results": scored}) + list(dict.fromkeys(notes))
