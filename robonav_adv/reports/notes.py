"""The notes on what a result measures and excludes, for the terminal and the HTML report."""

from collections.abc import Mapping, Sequence
from typing import Any

from robonav_adv.reports.text import (
    AXIS_UNITS,
    count_frames,
    format_attack_setting,
    format_count,
    format_percent,
    format_statistics,
    has_no_decision,
    is_continuous_row,
)


def build_accuracy_notes(summary: Mapping[str, Any]) -> list[str]:
    """Describe the ground truth of the metrics in `summary`, and the frames that they exclude."""
    notes = ["The run was interrupted: results are partial."] if summary.get("interrupted") else []
    for name, model in summary.get("models", {}).items():
        rows = [row for row in summary["results"] if row["model"] == name]
        if count := count_frames(summary, rows, "trained_frames"):
            notes.append(f"{count} frames are in the training set of {name}, and are not scored.")
        if count := count_frames(summary, rows, "frames_without_goal"):
            notes.append(f"{count} frames have no goal or no odometry, and are excluded.")
        if any(row.get("constant") for row in rows):
            notes.append(
                f"{name} is constant: its decision is the same on every frame, clean or attacked, "
                "which is no evidence of robustness. Check its inputs and their scaling."
            )
        is_discrete = not any(map(is_continuous_row, rows))
        has_frames = is_discrete and any("frames" in row for row in rows)
        if not model.get("overlap_known", True) and has_frames:
            notes.append(f"The overlap of these frames with the training set of {name} is unknown.")
        stale_unscored = count_frames(summary, rows, "stale_frames_without_truth")
        count = count_frames(summary, rows, "frames_without_truth") - stale_unscored
        if count and is_discrete:
            notes.append(f"{count} frames have neither a label nor a rule, and are not scored.")
        if count := count_frames(summary, rows, "stale_frames"):
            notes.append(f"{count} frames have a stale reading: a missing or invalid measurement.")
        if stale_unscored:
            notes.append(describe_unscored_frames(stale_unscored))
        if rows and is_discrete and all(row.get("frames") == 0 for row in rows):
            notes.append(f"No frame is scored, so the accuracy of {name} is not measured.")
        notes += describe_lost_decisions(name, rows)
    notes += describe_single_axis(summary) + describe_crash_information(summary)
    sources = {row.get("ground_truth") for row in summary["results"] if row.get("frames")} - {None}
    if sources:
        notes.append(f"Ground truth: {sources.pop() if len(sources) == 1 else 'labels and rule'}.")
    return list(dict.fromkeys(notes))


def describe_crash_information(summary: Mapping[str, Any]) -> list[str]:
    """State what each attack with a `crash` stage knew, which determines its strength."""
    notes = []
    # The replay of a counterexample plays stored errors.
    for row in () if "counterexample" in summary else summary["results"]:
        if "crash" not in (stage.partition(":")[0] for stage in row.get("attack", "").split("+")):
            continue
        if row.get("information") == "map_and_pose":
            notes.append(f"{row['attack']} planned whole episodes, with the map and the pose.")
        else:
            notes.append(
                f"{row['attack']} used only the readings, without a map or a pose. "
                "`simulate --attack crash` plans whole episodes, which is stronger."
            )
    return list(dict.fromkeys(notes))


def describe_interventions(
    model_name: str, rows: Sequence[Mapping[str, Any]], settings: Mapping[str, Any]
) -> list[str]:
    """State how often the shield of `settings`, if any, changed a command in episode `rows`."""
    rows = [row for row in rows if "intervention_rate" in row]
    if not rows or (settings.get("shield") is None and not any(r["interventions"] for r in rows)):
        return []
    extremes = (select(rows, key=lambda row: row["intervention_rate"]) for select in (min, max))
    rates = dict.fromkeys(
        f"{format_percent(row['intervention_rate'])} under {format_attack_setting(row)}"
        for row in extremes
    )
    return [f"Commands of {model_name} that the shield changed: {', and up to '.join(rates)}."]


def describe_node_interventions(counts: Mapping[str, int]) -> str:
    """Return the clause for `closed_loop.shield` in the summary of a ROS run."""
    return f"the shield changed {counts['interventions']:,} of {counts['commands']:,} commands"


def describe_single_axis(summary: Mapping[str, Any]) -> list[str]:
    """Describe each deviation that an attack on one axis alone exceeds by more than 5%."""
    rows = {(row["model"], row["attack"], row["epsilon"]): row for row in summary["results"]}
    notes = []
    for probe in summary.get("single_axis", ()):
        row = rows.get((probe["model"], probe["attack"], probe["epsilon"]), {})
        for axis, unit in AXIS_UNITS.items():
            worst, joint = probe[key := f"{axis}_deviation"], row.get(key)
            if worst and joint and any(worst[name] > 1.05 * joint[name] + 5e-4 for name in worst):
                notes.append(
                    f"{row['model']}, {format_attack_setting(row)}: an attack on the {axis} "
                    f"velocity alone reaches {format_statistics(worst)} {unit}."
                )
    return notes


def describe_unscored_frames(frame_count: int) -> str:
    return (
        f"{frame_count} frames have no ground truth and are not scored: they have no label, and "
        "their correct action may depend on a stale reading."
    )


def describe_lost_decisions(model_name: str, rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return one sentence on the lost decisions in one model's `rows`, or none if there is none."""
    if not (lost_count := sum(row.get("lost", 0) for row in rows)):
        return []
    if has_no_decision(rows):
        return [
            f"No decision of {model_name} was measured: every frame was lost and counts as "
            "incorrect, so there is no flip rate."
        ]
    effect = "counts as incorrect and as flipped"
    if any(map(is_continuous_row, rows)):
        effect = "is a missing or non-finite command: a failure that the deviations do not include"
    if all("steps" in row for row in rows):
        effect = "is a non-finite output that stopped the robot for a step, and is a failure"
    return [f"{model_name} lost {format_count(lost_count, 'decision')}. Each {effect}."]
