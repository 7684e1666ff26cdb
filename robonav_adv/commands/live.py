"""`live`: the nodes on a running robot's topics."""

from typing import Any

from robonav_adv.commands.result import Result
from robonav_adv.nodes.runtime.options import LiveOptions
from robonav_adv.nodes.runtime.supervisor import run_live
from robonav_adv.reports.accuracy_text import build_accuracy_table
from robonav_adv.reports.notes import build_accuracy_notes, describe_node_interventions

OPTIONS = LiveOptions


def live(**options: Any) -> Result:
    """Observe a robot until Ctrl-C or `duration`. It moves only after a call of `arm`."""
    settings = OPTIONS.parse_values(options)
    summary = run_live(settings)
    notes = build_accuracy_notes(summary) if summary["results"] else ["No frame received."]
    if prevented := summary.get("closed_loop", {}).get("prevented"):
        notes.append(f"Collisions prevented by the guard: {len(prevented)}.")
    if counts := summary.get("closed_loop", {}).get("shield"):
        notes.append(f"{describe_node_interventions(counts).capitalize()}.")
    if goal_count := summary.get("closed_loop", {}).get("goals_reached"):
        notes.append(f"Goals reached: {goal_count}.")
    return Result(summary, build_accuracy_table(summary), notes, settings.out)
