"""`paper`: the figures of Ibn Khedher and Rezzoug (2021), and a verdict on each claim."""

from typing import Any

from pydantic import Field

from robonav_adv.commands.result import Result
from robonav_adv.evaluation.config import serialize_settings
from robonav_adv.recordings import ReadOptions
from robonav_adv.reports.html import write_report
from robonav_adv.reports.notes import describe_unscored_frames
from robonav_adv.reports.plots.gallery import save_figures
from robonav_adv.reproduction import experiment
from robonav_adv.reproduction.claims import evaluate_claims, summarize_findings
from robonav_adv.reproduction.plots import FIGURE_NAMES, plot_paper_figures
from robonav_adv.results.run_directory import OutputOptions
from robonav_adv.results.run_writer import RunWriter
from robonav_adv.robot import load_robot
from robonav_adv.seed import SeedField

FIGURE_FORMATS = ("svg", "png")


class PaperOptions(OutputOptions, ReadOptions):
    """The settings of `paper`."""

    seeds: int = Field(5, ge=1, le=100, description="Number of seeds to train each model with.")
    seed: SeedField = Field(0, lt=2**62, description="The first seed.")
    epochs: int = Field(110, ge=1, le=100_000, description="Training epochs; a defence adds 50%.")


OPTIONS = PaperOptions


def paper(recording: Any, **options: Any) -> Result:
    """Reproduce Figures 2 and 3 under two protocols. Files are written only if `out` is set."""
    settings = OPTIONS.parse_values(options)
    robot, frames = load_robot(settings.robot), settings.load_recording(recording)
    unscored = experiment.count_unscored_frames(frames, robot)
    seeds = range(settings.seed, settings.seed + settings.seeds)
    splits = experiment.create_splits(frames, robot, seeds)
    values = serialize_settings(settings)
    header = {"command": "paper", "recording": frames.name, "settings": values}
    names = [f"{name}.{suffix}" for name in FIGURE_NAMES for suffix in FIGURE_FORMATS]
    with RunWriter(
        settings.out, header, write_report, overwrite=settings.overwrite, extra_files=names
    ) as writer:
        points = experiment.aggregate_seeds(experiment.run_trials(splits, robot, settings.epochs))
        rows = [point | {"stale_frames_without_truth": unscored} for point in points]
        findings = [describe_unscored_frames(unscored)] if unscored else []
        findings += summarize_findings(rows)
        body = {"findings": findings, "claims": evaluate_claims(rows), "results": rows}
        if writer.directory:
            figures = list(plot_paper_figures(rows))
            save_figures(figures, writer.directory, FIGURE_FORMATS, overwrite=settings.overwrite)
            body["figures"] = [
                {"file": f"{f.name}.svg", "title": f.title, "caption": f.caption} for f in figures
            ]
        summary = writer.finish_run(body)
    return Result(summary, list(map(_format_claim, summary["claims"])), findings, settings.out)


def _format_claim(claim: dict[str, Any]) -> dict[str, str]:
    cells = {"paper's protocol": f"{claim['paper']:.1f}", "our protocol": f"{claim['product']:.1f}"}
    return {"claim": claim["claim"], **cells, "verdict": claim["verdict"]}
