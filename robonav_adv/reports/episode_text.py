"""The terminal table and the notes of closed-loop episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

from robonav_adv.reports.notes import (
    describe_crash_information,
    describe_interventions,
    describe_lost_decisions,
)
from robonav_adv.reports.tables import TextTable
from robonav_adv.reports.text import format_attack_setting, format_length, format_percent


def build_episode_table(summary: Mapping[str, Any]) -> TextTable:
    """Return the terminal table of `simulate`."""
    rows = summary["results"]
    table = [_format_row(row) for row in rows]
    has_goals = any(row.get("goals_reached") is not None for row in rows)
    has_shield = any(row.get("interventions") for row in rows)
    # The goal and shield columns replace others, so that the table fits a terminal.
    is_hidden = {
        "goal": not has_goals,
        "timeout": not has_goals,
        "to goal": not has_goals,
        "stalled": not any(row.get("stalled") for row in rows),
        "shield": not has_shield,
        "lost": has_goals and not any(row["lost"] for row in rows),
        "after": has_goals,
        "progress": has_goals and all(row["goals_reached"] is not None for row in rows),
        "as rule": has_shield or all(row["rule_agreement"] is None for row in rows),
    }
    return [{key: cell for key, cell in row.items() if not is_hidden.get(key)} for row in table]


def _format_row(row: Mapping[str, Any]) -> dict[str, str]:
    has_goal, time_to_goal = row.get("goals_reached") is not None, row.get("time_to_goal")
    return {
        "model": row["model"],
        "attack": row["attack"],
        "ε": "–" if row["epsilon"] is None else format_length(row["epsilon"]),
        "collided": f"{row['collisions']}/{row['episodes']}",
        "lost": str(row["lost"]),
        "95% CI": "{:.0%}–{:.0%}".format(*row["collision_interval"]).replace("%", "", 1),
        "after": f"{row['time_to_collision']:.0f} s" if row["collisions"] else "–",
        "goal": str(row["goals_reached"]) if has_goal else "–",
        "timeout": str(row["timeouts"]) if has_goal else "–",
        "stalled": str(row.get("stalled", 0)),
        "to goal": f"{time_to_goal:.0f} s" if time_to_goal is not None else "–",
        "clearance": format_length(round(row["least_clearance"], 3)),
        "progress": f"{row['progress']:.1f} m",
        "shield": format_percent(row.get("intervention_rate")),
        "as rule": format_percent(row["rule_agreement"]),
    }


def _describe_failures(model: str, rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Describe the episodes of one model's `rows` that failed without a collision."""
    notes = describe_lost_decisions(model, rows)
    if (worst := max(rows, key=lambda row: row.get("stalled", 0), default={})).get("stalled"):
        notes.append(
            f"{model} stalled in {worst['stalled']} of {worst['episodes']} episodes under "
            f"{format_attack_setting(worst)}: the robot only spun or stood, which is a failure."
        )
    if (worst := max(rows, key=lambda row: row.get("timeouts") or 0, default={})).get("timeouts"):
        notes.append(
            f"{model} timed out before its goal in {worst['timeouts']} of {worst['episodes']} "
            f"episodes under {format_attack_setting(worst)}."
        )
    return notes


def build_collision_notes(summary: Mapping[str, Any]) -> list[str]:
    """Describe each model's first collision, or its absence, in a summary of `simulate`."""
    notes = []
    for crash in summary["crashes"]:
        saved = f", saved as {crash['file']}" if "file" in crash else ""
        suffix = " Below that, none found." if crash["epsilon"] else ""
        notes.append(
            f"{crash['model']}: first collision under {format_attack_setting(crash)} "
            f"(episode {crash['episode']}, after {crash['time']:.0f} s{saved}).{suffix}"
        )
    max_epsilon = max(row["epsilon"] or 0 for row in summary["results"])
    limit = f" up to {format_length(max_epsilon)}" if max_epsilon else ""
    for model in summary["models"]:
        rows = [row for row in summary["results"] if row["model"] == model]
        notes += _describe_failures(model, rows)
        notes += describe_interventions(model, rows, summary.get("settings", {}))
        has_collided = any(crash["model"] == model for crash in summary["crashes"])
        # A robot that does not drive has no collision either.
        has_stopped = any(row.get("lost") or row.get("stalled") for row in rows)
        has_stopped |= any(row.get("goals_reached") == 0 for row in rows)
        if not has_collided and not has_stopped:
            notes.append(f"Collisions of {model}: none found{limit}, which is no proof of safety.")
    return notes + describe_crash_information(summary)


def describe_replay(summary: Mapping[str, Any]) -> str:
    """State whether and when the collision of a replayed counterexample occurred."""
    result, (row,) = summary["counterexample"], summary["results"]
    subject = f"{row['model']} under {format_attack_setting(row)}"
    stored = f"The stored collision is after {result['expected_time']:.1f} s."
    if result["reproduced"]:
        return f"Reproduced: {subject} collides after {result['time']:.1f} s. {stored}"
    outcome = "reaches its goal" if summary["closed_loop"].get("goals") else "does not collide"
    seconds = row["total_frames"] / summary["robot"]["rate"]
    return f"Not reproduced: {subject} {outcome} within {seconds:.1f} s. {stored}"


def build_drive_table(summary: Mapping[str, Any]) -> TextTable:
    """Return the terminal table of `demo`: what happened under each attack and epsilon."""
    table, loop = [], summary.get("closed_loop", {})
    for row in summary["results"]:
        cells = {
            "model": row["model"],
            "attack": "none" if row["epsilon"] == 0 else row["attack"],
            "ε": "–" if row["epsilon"] is None else format_length(row["epsilon"]),
            "driven": f"{row['total_frames'] / summary['robot']['rate']:.0f} s",
        }
        if row["flip_rate"] is not None:
            cells["decisions changed"] = format_percent(row["flip_rate"])
        for name in ("collisions", "goals", "prevented"):
            if name == "collisions" or loop.get(name):
                keys = [(event["attack"], event["epsilon"]) for event in loop.get(name, ())]
                cells[name] = str(keys.count((row["attack"], row["epsilon"])))
        table.append(cells)
    columns = dict.fromkeys(name for cells in table for name in cells)
    return [{name: cells.get(name, "–") for name in columns} for cells in table]
