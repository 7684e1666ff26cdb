"""Formatting and frame counts of result rows, shared by the terminal and the HTML report."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

AXIS_UNITS = {"linear": "m/s", "angular": "rad/s"}


def format_percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{100 * fraction:.1f}%"


def is_continuous_row(row: Mapping[str, Any]) -> bool:
    """Whether `row` reports the deviation of a velocity command instead of accuracies."""
    return row.get("linear_deviation") is not None


def count_measured_frames(row: Mapping[str, Any]) -> int:
    """Return the scored frames of `row` or, for a continuous policy, all frames with a goal."""
    if is_continuous_row(row):
        return int(row["total_frames"] - row["trained_frames"] - row["frames_without_goal"])
    return int(row["frames"])


def format_statistics(deviation: Mapping[str, float]) -> str:
    return "/".join(f"{deviation[name]:.3f}" for name in ("median", "p99", "max"))


def count_frames(summary: Mapping[str, Any], rows: Sequence[Mapping[str, Any]], key: str) -> int:
    """Total the count `key` of one model's `rows`, counting frames common to all rows once."""
    counts = [row.get(key, 0) for row in rows]
    return max(counts, default=0) if summary.get("same_frames", True) else sum(counts)


def has_no_decision(rows: Sequence[Mapping[str, Any]]) -> bool:
    """Whether every frame of `rows` was lost."""
    return all(
        row.get("lost")
        and row["lost"] + row.get("frames_without_goal", 0) == row.get("total_frames")
        for row in rows
    )


def format_length(meters: float) -> str:
    """Format `meters`, in centimeters if it is below 1 m."""
    return f"{meters:g} m" if meters >= 1 else f"{100 * meters:.6g} cm"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_attack_setting(row: Mapping[str, Any]) -> str:
    """Format the attack and the epsilon of `row`."""
    if row["attack"] == "none":
        return "no attack"
    suffix = "" if row["epsilon"] is None else f" at {format_length(row['epsilon'])}"
    return f"{row['attack']}{suffix}"


def sanitize_xml_text(text: str) -> str:
    """Replace the characters of `text` that are invalid in XML."""
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
