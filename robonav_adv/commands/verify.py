"""`verify`: proved robust accuracy, stability, or bounds on the change of a command."""

from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic import Field

from robonav_adv.commands.result import Result
from robonav_adv.evaluation.factories import (
    load_models,
)
from robonav_adv.evaluation.header import describe_experiment
from robonav_adv.evaluation.verification import Verification, VerificationOptions
from robonav_adv.progress import show_progress
from robonav_adv.recordings import ReadOptions
from robonav_adv.reports.html import write_report
from robonav_adv.reports.verification_text import build_verification_notes, build_verification_table
from robonav_adv.results.csv_files import estimate_csv_bytes
from robonav_adv.results.run_directory import OutputOptions
from robonav_adv.results.run_writer import RunWriter
from robonav_adv.robot import load_robot
from robonav_adv.verification import validate_verifiable
from robonav_adv.verification.vnnlib import export_instances, validate_export


class VerifyOptions(OutputOptions, VerificationOptions, ReadOptions):
    export: Path | None = Field(
        None, description="Also write ONNX and VNN-LIB files for other verifiers to this directory."
    )


OPTIONS = VerifyOptions


def verify(recording: Any, **options: Any) -> Result:
    """Verify each frame's decision, or bound its change. Only `out` and `export` write files."""
    settings = OPTIONS.parse_values(options)
    robot, frames = load_robot(settings.robot), settings.load_recording(recording)
    models = load_models(settings)
    verification = Verification(frames, models, settings)
    specifications, accumulator = verification.specifications, verification.accumulator
    threats = dict(zip(settings.sorted_epsilons, verification.threats, strict=True))
    if export_directory := settings.export and settings.export.expanduser():
        for model in models:
            validate_verifiable(model, verification.threats[-1])
        validate_export(export_directory, specifications, threats, overwrite=settings.overwrite)
    header = describe_experiment("verify", settings, robot, models, frames)
    header["planned"] = accumulator.initial_rows
    verdict_count = accumulator.verdict_count
    with RunWriter(
        settings.out,
        header,
        write_report,
        overwrite=settings.overwrite,
        required_bytes=estimate_csv_bytes(verdict_count * robot.sensor_count),
        get_partial_body=lambda: {"results": accumulator.build_rows()},
    ) as writer:
        writer.open_frames_csv(robot, verdicts=True)
        if export_directory:
            export_instances(export_directory, specifications, threats)
        batches = verification.verify_frames()
        with show_progress("Verifying", verdict_count) as advance, closing(batches):
            for batch in batches:
                writer.write_outcomes(batch.outcomes, batch.verdict, batch.reason)
                advance(len(batch.outcomes))
        summary = writer.finish_run({"results": accumulator.build_rows()})
    table = build_verification_table(summary["results"])
    return Result(summary, table, build_verification_notes(summary), settings.out)
