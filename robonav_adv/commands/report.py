"""`report`: render the HTML report of one run, or a comparison of several runs."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from robonav_adv.commands.result import Result
from robonav_adv.errors import InputError
from robonav_adv.files import write_text_atomically
from robonav_adv.reports.answer import build_summary_sentences
from robonav_adv.reports.frame_series import select_series
from robonav_adv.reports.html import render_report
from robonav_adv.reports.playlist import Playlist
from robonav_adv.reports.plots.gallery import load_figures, plot_figures, save_figures
from robonav_adv.results.directory_lock import acquire_lock
from robonav_adv.results.recovery import load_run
from robonav_adv.results.run_directory import (
    REPORT_FILE,
    build_run_header,
    generate_run_path,
    validate_output_directory,
    write_summary,
)
from robonav_adv.results.schema import Run, disambiguate_runs, resolve_run_directory
from robonav_adv.settings import CaseInsensitive, CommaList, Settings


class ReportOptions(Settings):
    out: Path | None = Field(
        None, description="Default: the run's directory; for several runs, a new one under runs/."
    )
    overwrite: bool = Field(False, description="Replace existing files in that directory.")
    figures: CommaList[CaseInsensitive[Literal["svg", "png"]]] = Field(
        (), description="Also save every figure under figures/, as svg, png or both."
    )


OPTIONS = ReportOptions


def report(*runs: str | Path, **options: Any) -> Result:
    """Write the HTML report of one or more runs. A killed run's summary is recovered first."""
    settings = OPTIONS.parse_values(options)
    if not runs:
        raise InputError("no runs provided; expected at least one run directory")
    by_resolved_path = {path.resolve(): path for path in map(resolve_run_directory, runs)}
    directories = list(by_resolved_path.values())
    default = directories[0] if len(directories) == 1 else generate_run_path(Path("runs"), "report")
    out = (settings.out or default).expanduser()
    in_place = [out.resolve()] == list(by_resolved_path)
    if not in_place:
        if out.resolve() in by_resolved_path:
            raise InputError(f"`out` {out} is one of the runs; expected another directory")
        validate_output_directory(out, overwrite=settings.overwrite)
    try:
        loaded = disambiguate_runs([_load_source_run(directory) for directory in directories])
        html, lines = render_report(loaded), build_summary_sentences(loaded)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        names = ", ".join(map(str, directories))
        raise InputError(f"{names}: a run file is corrupt or was modified ({error!r})") from None
    summary = dict(loaded[0].summary) if in_place else _build_comparison(loaded, lines)
    if settings.figures:
        plotted = plot_figures(loaded, select_series(loaded), Playlist())
        directory = out / "figures"
        paths = save_figures(
            [*load_figures(loaded), *plotted],
            directory,
            settings.figures,
            overwrite=settings.overwrite,
        )
        lines = [*lines, f"Saved {len(paths)} files in {directory}"]
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        if not in_place:
            stack.callback(acquire_lock(out).release)
            write_summary(out, summary)
        write_text_atomically(out / REPORT_FILE, html)
    return Result(summary, lines=lines, output_directory=out)


def _load_source_run(directory: Path) -> Run:
    run = load_run(directory)
    if run.summary["command"] == "report":
        sources = " ".join(run.summary["runs"])
        raise InputError(f"{directory} is a comparison; expected its source runs: {sources}")
    return run


def _build_comparison(runs: list[Run], findings: list[str]) -> dict[str, Any]:
    header = build_run_header({"command": "report", "runs": [str(run.directory) for run in runs]})
    results = [{"run": run.name, **row} for run in runs for row in run.rows]
    return header | {"findings": findings, "results": results}
