"""`campaign`: a grid of experiments with pass/fail thresholds."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from robonav_adv.campaigns.cache import open_job_cache
from robonav_adv.campaigns.counterexample_files import CounterexampleExporter
from robonav_adv.campaigns.execute import run_pending_jobs
from robonav_adv.campaigns.junit import format_junit_xml
from robonav_adv.campaigns.plan import CampaignPlan
from robonav_adv.campaigns.summary import build_summary, check_results
from robonav_adv.campaigns.threshold_checker import ThresholdChecker, Verdict
from robonav_adv.commands.result import Result
from robonav_adv.errors import InputError
from robonav_adv.evaluation.config import serialize_settings
from robonav_adv.files import validate_overwrite, write_text_atomically
from robonav_adv.reports.html import write_report
from robonav_adv.reports.notes import build_accuracy_notes
from robonav_adv.reports.tables import build_table
from robonav_adv.results.counterexamples import list_counterexample_files
from robonav_adv.results.run_directory import RUN_FILE, OutputOptions
from robonav_adv.results.run_writer import RunWriter
from robonav_adv.results.schema import read_summary
from robonav_adv.settings import CommaList

JUNIT_FILE, FAILURES_FILE = "junit.xml", "misses.csv"
MAX_PRINTED_VERDICTS = 20


def _validate_source_name(value: Any) -> str:
    if not isinstance(value, str | Path):
        raise ValueError(f"got a {type(value).__name__}; expected a name that workers can load")
    return str(value)


SourceName = Annotated[str, BeforeValidator(_validate_source_name)]
SourceNames = Annotated[CommaList[SourceName], Field(min_length=1)]


class CampaignOptions(OutputOptions):
    model: SourceNames | None = Field(None, description="Override the file's models.")
    recording: SourceNames | None = Field(None, description="Override the file's recordings.")
    workers: int | None = Field(
        None, ge=1, le=1024, description="Number of local processes; default: one per core."
    )
    scheduler: str | None = Field(
        None, min_length=1, description="Run the jobs on the Dask cluster at this address."
    )
    worker_timeout: float = Field(
        60, gt=0, description="Seconds that the cluster may have no worker or not respond."
    )
    cache: Path = Field(Path(".robonav_adv_cache"), description="The job cache directory.")


OPTIONS = CampaignOptions


def campaign(file: str | Path, **options: Any) -> Result:
    """Run `file`, a campaign file or a built-in name. Files are written only if `out` is set."""
    settings = OPTIONS.parse_values(options)
    workers, scheduler = settings.workers, settings.scheduler
    if workers and scheduler:
        raise InputError("both `workers` and `scheduler` are set; expected at most one")
    plan = CampaignPlan(file, settings.model, settings.recording)
    checker = ThresholdChecker(plan)
    header = {"command": "campaign", "campaign": str(file)}
    resume = not settings.overwrite and _is_same_campaign(settings.out, str(file))
    previous_files = list_counterexample_files(settings.out.expanduser()) if settings.out else []
    validate_overwrite(previous_files, overwrite=settings.overwrite or resume)
    with (
        open_job_cache(settings.cache) as cache,
        RunWriter(
            settings.out,
            {**header, "settings": serialize_settings(settings), **plan.describe_inputs()},
            write_report,
            overwrite=settings.overwrite,
            extra_files=(JUNIT_FILE, FAILURES_FILE),
            resume=resume,
        ) as writer,
    ):
        for path in previous_files:
            path.unlink(missing_ok=True)
        counterexamples = CounterexampleExporter(writer.directory)
        run_count = run_pending_jobs(plan, cache, workers, scheduler, settings.worker_timeout)
        failures_path = writer.directory / FAILURES_FILE if writer.directory else Path(os.devnull)
        with failures_path.open("w", encoding="utf-8", errors="replace") as failures_file:
            rows = check_results(plan, cache, checker, failures_file, counterexamples)
        verdicts = checker.build_verdicts()
        if writer.directory:
            write_text_atomically(writer.directory / JUNIT_FILE, format_junit_xml(verdicts))
        body = {"cells_run": run_count, "counterexamples": counterexamples.list_entries()}
        summary = writer.finish_run(body | build_summary(rows, verdicts))
    counts = f"Jobs: {run_count:,} run, {len(rows) - run_count:,} cached."
    lines = _format_verdicts(verdicts) + build_accuracy_notes(summary)
    lines += [counts, *summary["findings"]]
    return Result(summary, build_table(summary["ranking"]), lines, settings.out, summary["passed"])


def _is_same_campaign(output_directory: Path | None, file: str) -> bool:
    """Return whether `output_directory` contains a run of the campaign `file`."""
    path = output_directory.expanduser() / RUN_FILE if output_directory else None
    return path is not None and path.is_file() and read_summary(path).get("campaign") == file


def _format_verdicts(verdicts: Sequence[Verdict]) -> list[str]:
    lines = []
    for verdict in sorted(verdicts, key=lambda verdict: verdict.passed)[:MAX_PRINTED_VERDICTS]:
        status = "passed" if verdict.passed else "FAILED"
        lines.append(f"{status}  {verdict.model}, {verdict.experiment}: {verdict.threshold}")
        lines += [f"        {line}" for line in verdict.list_details()]
    return lines
