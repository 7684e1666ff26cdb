"""The clauses on closed-loop results: collisions first, then whether the robot does its task."""

from collections.abc import Sequence

from robonav_adv.reports.curves import build_worst_curve, select_measured_rows, select_physical_rows
from robonav_adv.reports.notes import describe_interventions
from robonav_adv.reports.text import (
    format_attack_setting,
    format_count,
    format_length,
    format_percent,
)
from robonav_adv.reports.verdict.model_summary import (
    ModelSummary,
    format_attacks,
    format_episode_count,
)
from robonav_adv.results.schema import ResultRow, Run

MIN_PROGRESS = 0.1
"""Meters per episode below which a row without `stalled` counts as stalled."""


def find_first_collision(model: str, rows: Sequence[ResultRow], run: Run) -> float | None:
    """Return the smallest epsilon at which `model`, a display name, collides in `run`."""
    epsilons = [row["epsilon"] for row in rows if row.get("collisions")]
    shrunk = [
        (entry["model"], entry["epsilon"]) for entry in run.summary.get("counterexamples", [])
    ]
    for name, epsilon in [*run.summary.get("first_collision", {}).items(), *shrunk]:
        if run.get_model_label(name) == model:
            epsilons.append(epsilon)
    return min((epsilon for epsilon in epsilons if epsilon is not None), default=None)


def describe_episodes(summary: ModelSummary, rows: Sequence[ResultRow], run: Run) -> None:
    if not (rows := select_measured_rows(rows)):
        summary.clauses.append("has no completed episode")
        return
    curve, clauses = build_worst_curve(rows), summary.clauses
    baseline = curve[0] if curve else rows[0]
    physical = [row for row in select_physical_rows(rows) if row["collisions"]]
    first = find_first_collision(summary.model, rows, run)
    max_epsilon = curve[-1]["epsilon"] if curve else 0
    _describe_failure_to_drive(summary, baseline, rows)
    is_driving = not summary.headline
    if first is not None:
        clause, headline = _describe_first_collision(summary, first, curve, run)
        clauses.append(clause)
    elif is_driving and (curve or not physical):
        limit = f" up to {format_length(max_epsilon)}" if max_epsilon else ""
        attacks = format_attacks([row for row in rows if row["epsilon"] or not limit])
        clauses.append(f"has no collision found{limit} {attacks}")
        summary.record_metric("first collision", f"none found{limit}")
        episodes = format_count((curve or rows)[-1]["episodes"], "episode")
        summary.details.append(f"No collision in {episodes} per ε is no proof of safety.")
        headline = "no collision", f"found{limit or ' ' + attacks}"
    if physical:
        clauses.append(f"collides {format_attacks(physical)}")
        if first is None:
            headline = "collides", format_attacks(physical)
    if is_driving:
        summary.headline = headline
        _describe_task(summary, baseline, rows)
        rates = [row["collision_rate"] for row in curve + physical]
        epsilon = max_epsilon if first is None else first
        summary.safety = epsilon, first is None, -sum(rates) / max(len(rates), 1)
    else:
        summary.is_degenerate = True
        summary.details.append("It is not ranked: a robot that does not do its task is not safe.")
    summary.details += describe_interventions(summary.model, rows, run.summary.get("settings", {}))
    collided = [row for row in rows if row["collisions"] and row["epsilon"] is not None]
    collided.sort(key=lambda row: (row["epsilon"], -row["collisions"]))
    for row in collided[:1] + physical[:1]:
        episodes = format_episode_count(row["collisions"], row)
        summary.details.append(f"Under {format_attack_setting(row)}, it collides in {episodes}.")


def _describe_first_collision(
    summary: ModelSummary, epsilon: float, curve: Sequence[ResultRow], run: Run
) -> tuple[str, tuple[str, str]]:
    """Return the clause and the headline of a first collision at `epsilon`."""
    length = summary.record_metric("first collision", format_length(epsilon))
    if not epsilon:
        return "collides even without an attack", (length, "collides without an attack")
    # The search for `first_collision` also tests the epsilons below those of the rows.
    is_smallest = not run.summary.get("first_collision") and not any(
        0 < row["epsilon"] < epsilon for row in curve
    )
    suffix = " (the smallest tested)" if is_smallest else ""
    return f"has its first collision at {length}{suffix}", (length, "smallest colliding error")


def _count_stalled(row: ResultRow) -> int:
    if row.get("stalled") is not None:
        return int(row["stalled"])
    is_stationary = row.get("progress", MIN_PROGRESS) < MIN_PROGRESS
    return int(row["episodes"] - row["collisions"]) if is_stationary else 0


def _format_stall(summary: ModelSummary, row: ResultRow) -> str:
    episodes = format_episode_count(_count_stalled(row), row)
    summary.record_metric("stalled", episodes)
    return f"only spins or stands in {episodes} under {format_attack_setting(row)}"


def _describe_failure_to_drive(
    summary: ModelSummary, baseline: ResultRow, rows: Sequence[ResultRow]
) -> None:
    """Set the headline if the model loses decisions, or stalls or reaches no goal in `baseline`."""
    if lost_count := sum(row.get("lost", 0) for row in rows):
        steps = summary.record_metric("without a decision", format_count(lost_count, "step"))
        summary.clauses.append(f"fails to decide in {steps}")
        summary.headline = "no decision", f"in {steps}"
    elif 2 * _count_stalled(baseline) >= baseline["episodes"]:
        summary.clauses.append(_format_stall(summary, baseline))
        summary.headline = "stalls", "only spins or stands"
    elif baseline.get("success_rate") == 0:
        episodes = format_count(baseline["episodes"], "episode")
        setting = format_attack_setting(baseline)
        summary.clauses.append(f"reaches no goal in {episodes} under {setting}")
        summary.headline = "no goal", "reached in any episode"


def _describe_task(summary: ModelSummary, baseline: ResultRow, rows: Sequence[ResultRow]) -> None:
    """Add the success rate or the progress of `baseline`, and attacks that stop the robot."""
    setting = f"under {format_attack_setting(baseline)}"
    setting = setting if baseline["epsilon"] != 0 else "without an attack"
    if baseline.get("success_rate") is not None:
        rate = summary.record_metric("success rate", format_percent(baseline["success_rate"]))
        summary.clauses.append(f"reaches its goal in {rate} of episodes {setting}")
        worst = min(rows, key=lambda row: row.get("success_rate") or 0)
        if (lowest := worst.get("success_rate") or 0) < baseline["success_rate"]:
            rate, setting = format_percent(lowest), format_attack_setting(worst)
            summary.details.append(f"Its success rate falls to {rate} under {setting}.")
    elif "progress" in baseline:
        distance = summary.record_metric("progress", f"{baseline['progress']:.1f} m")
        summary.clauses.append(f"advances {distance} per episode {setting}")
    if _count_stalled(worst := max(rows, key=_count_stalled)):
        summary.clauses.append(_format_stall(summary, worst))
