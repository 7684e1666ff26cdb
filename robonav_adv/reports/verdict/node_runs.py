"""The clauses on a robot that the nodes drove: its collisions, goals and guard stops."""

from collections.abc import Mapping, Sequence
from typing import Any

from robonav_adv.reports.notes import describe_node_interventions
from robonav_adv.reports.text import format_attack_setting, format_count, format_length
from robonav_adv.reports.verdict.episodes import MIN_PROGRESS
from robonav_adv.reports.verdict.model_summary import ModelSummary
from robonav_adv.results.schema import Run


def describe_node_run(summary: ModelSummary, run: Run) -> None:
    """Add the events in the `closed_loop` of `run`, if it has one."""
    loop = run.summary.get("closed_loop") or {}
    crashes = loop.get("collisions", [])
    # An older summary does not have the `steps` of a collision.
    if run.summary.get("kind") == "simulate" and all("steps" in crash for crash in crashes):
        _describe_simulated_drive(summary, loop, run)
    elif crashes:
        first = f"after {crashes[0]['time']:.0f} s, under {format_attack_setting(crashes[0])}"
        clause = f"{format_count(len(crashes), 'collision')}, the first {first}"
        summary.clauses.append(summary.record_metric("collisions", clause))
    elif loop.get("path"):
        summary.clauses.append("no collision in this run")
    if (count := loop.get("goals_reached")) is not None:
        summary.record_metric("goals reached", f"{count:,}")
        summary.clauses.append(f"{format_count(count, 'goal') if count else 'no goal'} reached")
    elif loop.get("path") and not crashes and _measure_extent(loop["path"]) < MIN_PROGRESS:
        summary.clauses.append("the robot only spun or stood")
    if stops := loop.get("prevented"):
        collisions = summary.record_metric("prevented", format_count(len(stops), "collision"))
        summary.clauses.append(f"the guard prevented {collisions}")
    if counts := loop.get("shield"):
        summary.clauses.append(describe_node_interventions(counts))


def _measure_extent(path: Sequence[Sequence[float]]) -> float:
    """Return the longer side of the bounding box of `path`, whose points are (time, x, y, ε)."""
    _, xs, ys, *_ = zip(*path, strict=True)
    return float(max(max(xs) - min(xs), max(ys) - min(ys)))


def _describe_simulated_drive(summary: ModelSummary, loop: Mapping[str, Any], run: Run) -> None:
    """Describe the drive without an attack, and then the first collision or its absence."""
    crashes, rate = loop.get("collisions", []), run.summary["robot"]["rate"]
    attacked = [row for row in run.rows if row["epsilon"] != 0]
    clean_frames = sum(row["total_frames"] for row in run.rows if row["epsilon"] == 0)
    if clean_frames and all(crash["epsilon"] != 0 for crash in crashes):
        seconds = summary.record_metric("unattacked", f"{clean_frames / rate:.0f} s")
        summary.clauses.append(f"has no collision in {seconds} without an attack")
    if not crashes:
        if attacked or not clean_frames:
            summary.clauses.append("has no collision under attack in this run")
        return
    first, epsilon = crashes[0], crashes[0]["epsilon"]
    setting = "without an attack" if epsilon == 0 else f"under {format_attack_setting(first)}"
    clause = f"collides {first['steps'] / rate:.0f} s after its start {setting}"
    clause += f", and {format_count(len(crashes) - 1, 'more time')}" if crashes[1:] else ""
    summary.clauses.append(summary.record_metric("collisions", clause))
    if epsilon:
        summary.headline = format_length(epsilon), "of sensor error causes a collision"
