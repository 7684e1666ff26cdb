"""`demo`: a robot drives without an attack, and then crashes under a planned error."""

import shlex
from typing import Any

from pydantic import Field

from robonav_adv.commands.result import Result
from robonav_adv.evaluation.config import AttackField, EpsilonField
from robonav_adv.evaluation.factories import list_attack_settings
from robonav_adv.nodes.runtime.options import RateField, SimulationOptions, StepFramesField
from robonav_adv.nodes.runtime.supervisor import run_simulation
from robonav_adv.reports.answer import opening_sentences
from robonav_adv.reports.episode_text import build_drive_table
from robonav_adv.reports.live_view import open_live_view
from robonav_adv.reports.notes import describe_crash_information
from robonav_adv.results.run_directory import REPORT_FILE
from robonav_adv.robot import load_robot
from robonav_adv.simulation import load_room


class DemoOptions(SimulationOptions):
    attack: AttackField = Field("crash", validate_default=True)
    epsilon: EpsilonField = (0.0, 0.2)
    step_frames: StepFramesField = 540
    rate: RateField = 20.0


OPTIONS = DemoOptions


def demo(**options: Any) -> Result:
    """Drive a simulated robot through the nodes for `step_frames` frames at each epsilon.

    Unless `duration` or `step_frames` is set, a collision at the last epsilon ends the run.
    """
    settings, stop_after = OPTIONS.parse_values(options), None
    if settings.duration is None:
        step_frames, count = settings.step_frames or 1, len(list_attack_settings(settings))
        stop_after = None if options.get("step_frames") else (count - 1) * step_frames
        duration = count * step_frames / load_robot(settings.robot).rate
        settings = settings.model_copy(update={"duration": duration})
    with open_live_view(load_room(settings.room).walls) as on_status:
        summary = run_simulation(settings, on_status, stop_after=stop_after)
    lines = [*opening_sentences(summary), *describe_crash_information(summary)]
    if settings.out and summary.get("counterexamples"):
        path = shlex.quote(str(settings.out / summary["counterexamples"][0]["file"]))
        lines.append(f"Play the collision: {settings.out / REPORT_FILE}")
        lines.append(f"Reproduce it: robonav-adv replay {path}")
    return Result(summary, build_drive_table(summary), lines, settings.out)
