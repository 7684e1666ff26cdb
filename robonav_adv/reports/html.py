"""`report.html`: a self-contained file that opens offline."""

import base64
import hashlib
import json
import logging
import os
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robonav_adv.files import write_text_atomically
from robonav_adv.reports.answer import summarize_models
from robonav_adv.reports.bundle import list_cache_directories, load_vega_bundle
from robonav_adv.reports.command_line import format_command_line, format_run_inputs
from robonav_adv.reports.frame_series import select_series
from robonav_adv.reports.html_tables import (
    MAX_TABLE_ROWS,
    build_ranking_table,
    build_result_tables,
    build_summary_table,
)
from robonav_adv.reports.limits import MAX_VIEWS
from robonav_adv.reports.notes import build_accuracy_notes
from robonav_adv.reports.picker import build_picker_data
from robonav_adv.reports.player import load_playlist
from robonav_adv.reports.plots.gallery import load_figures, plot_figures
from robonav_adv.reports.plots.style import assign_model_colors, build_theme
from robonav_adv.reports.text import sanitize_xml_text
from robonav_adv.results.run_directory import REPORT_FILE
from robonav_adv.results.schema import Run

if TYPE_CHECKING:
    from jinja2 import Template

MAX_MODEL_SUMMARIES = 12


def write_report(run: Run) -> None:
    """Write the report into `run.directory`. An error is logged, so that the run still succeeds."""
    try:
        write_text_atomically(Path(run.directory or "", REPORT_FILE), render_report([run]))
    except Exception as error:
        message = "%s was not written (%r). The results are kept; retry with: robonav-adv report %s"
        logging.getLogger(__name__).warning(message, REPORT_FILE, error, run.directory)


def render_report(runs: Sequence[Run]) -> str:
    """Return the HTML report of one run, or the comparison of several disambiguated runs."""
    summaries, series, playlist = summarize_models(runs), select_series(runs), load_playlist(runs)
    figures, picker_series = plot_figures(runs, series, playlist), series[:MAX_VIEWS]
    views = {figure.name: [view.specification for view in figure.views] for figure in figures}
    picker = [build_picker_data(entry, len(picker_series)) for entry in picker_series]
    plans = [episode["plan"] for episode in playlist.episodes]
    data = {
        "datasets": _deduplicate_datasets(
            [*picker, *playlist.episodes, *plans, *chain(*views.values())]
        ),
        "themes": {"light": build_theme(is_dark=False), "dark": build_theme(is_dark=True)},
        "figures": views,
        "series": picker,
        "episodes": playlist.episodes,
    }
    notes = (note for run in runs if run.rows for note in build_accuracy_notes(run.summary))
    html = _load_template().render(
        runs=runs,
        model_summaries=summaries[:MAX_MODEL_SUMMARIES],
        summary_table=build_summary_table(summaries),
        rankings=[(r, build_ranking_table(r, playlist)) for r in runs if "ranking" in r.summary],
        colors=assign_model_colors(runs),
        findings=[line for run in runs for line in run.summary.get("findings", [])],
        stored_figures=load_figures(runs),
        figures=figures,
        playlist=playlist,
        series_count=len(series),
        data=data,
        tables=build_result_tables(runs, playlist),
        max_rows=MAX_TABLE_ROWS,
        notes=dict.fromkeys(notes),
        format_command_line=format_command_line,
        format_run_inputs=format_run_inputs,
    )
    # The bundle is inserted last, because its string literals contain control characters.
    head, _, tail = sanitize_xml_text(html).rpartition('<script id="vega">')
    return f'{head}<script id="vega">{load_vega_bundle()}{tail}'


def _deduplicate_datasets(containers: Sequence[dict[str, Any]]) -> Mapping[str, Any]:
    """Replace each value under `datasets` in `containers` with its key in the returned mapping.

    The walls of a room and the geometry of the sensors then occur once in the report.
    """
    shared: dict[str, Any] = {}
    for container in containers:
        for name, values in container.get("datasets", {}).items():
            key = hashlib.sha256(json.dumps(values).encode()).hexdigest()[:12]
            shared[key], container["datasets"][name] = values, key
    return shared


@cache
def _load_template() -> "Template":
    from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined

    directories = [path for path in list_cache_directories() if os.access(path, os.W_OK)]
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "page"),
        bytecode_cache=FileSystemBytecodeCache(str(directories[0])) if directories else None,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("report.html")
