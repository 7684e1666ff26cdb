"""`evaluate`: robust accuracy or command deviation, without ROS."""

from typing import Any

from pydantic import Field

from robonav_adv.commands.result import Result
from robonav_adv.evaluation.config import (
    DEFAULT_RECORDING_ATTACK,
    AttackField,
    AttackOptions,
    EpsilonField,
)
from robonav_adv.evaluation.factories import (
    list_attack_settings,
    load_models,
    resolve_attack_model,
    validate_attacks,
)
from robonav_adv.evaluation.header import describe_experiment
from robonav_adv.evaluation.metrics.accumulator import SeriesAccumulators
from robonav_adv.evaluation.open_loop import run_sweep, validate_recording
from robonav_adv.evaluation.single_axis import SingleAxisDeviations
from robonav_adv.progress import show_progress
from robonav_adv.recordings import ReadOptions
from robonav_adv.reports.accuracy_text import build_accuracy_table
from robonav_adv.reports.html import write_report
from robonav_adv.reports.notes import build_accuracy_notes
from robonav_adv.results.csv_files import estimate_csv_bytes
from robonav_adv.results.run_directory import OutputOptions
from robonav_adv.results.run_writer import RunWriter
from robonav_adv.robot import load_robot


class EvaluateOptions(OutputOptions, AttackOptions, ReadOptions):
    attack: AttackField = Field(DEFAULT_RECORDING_ATTACK, validate_default=True)
    epsilon: EpsilonField = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3)
    workers: int | None = Field(
        None, ge=1, le=256, description="Processes for a policy file; default: one per core."
    )


OPTIONS = EvaluateOptions


def evaluate(recording: Any, **options: Any) -> Result:
    """Attack a recording and score each model. Files are written only if `out` is set."""
    settings = OPTIONS.parse_values(options)
    robot, frames = load_robot(settings.robot), settings.load_recording(recording)
    models = load_models(settings)
    for model in models:
        validate_attacks(settings, attack_model := resolve_attack_model(settings, model))
        validate_recording(frames, robot, model)
        validate_recording(frames, robot, attack_model)
    header = describe_experiment("evaluate", settings, robot, models, frames)
    series_count = len(models) * len(list_attack_settings(settings))
    accumulators = SeriesAccumulators(robot.action_names)
    single_axis = SingleAxisDeviations()

    def build_body() -> dict[str, Any]:
        return {"results": accumulators.build_rows(), **single_axis.build_summary()}

    with RunWriter(
        settings.out,
        header,
        write_report,
        overwrite=settings.overwrite,
        required_bytes=estimate_csv_bytes(series_count * frames.ranges.size),
        get_partial_body=build_body,
    ) as writer:
        writer.open_frames_csv(robot)
        with show_progress("Attacking", series_count * len(frames)) as advance:
            for model in models:
                for outcomes in run_sweep(
                    frames,
                    model,
                    settings,
                    skip_trained=not settings.out,
                    on_probes=single_axis.add_probes,
                    worker_count=settings.workers,
                ):
                    accumulators.add_outcomes(outcomes)
                    writer.write_outcomes(outcomes)
                    advance(len(outcomes))
        summary = writer.finish_run(build_body())
    table = build_accuracy_table(summary)
    return Result(summary, table, build_accuracy_notes(summary), settings.out)
