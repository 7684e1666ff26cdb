"""The set of figures of a report, and their export to files."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from robonav_adv.files import validate_overwrite
from robonav_adv.reports.frame_series import SelectedSeries
from robonav_adv.reports.playlist import Playlist
from robonav_adv.reports.plots import epsilon_curves
from robonav_adv.reports.plots.chart import Figure, View
from robonav_adv.reports.plots.confusion import plot_confusion
from robonav_adv.reports.plots.deviation import plot_deviations
from robonav_adv.reports.plots.paths import plot_paths
from robonav_adv.reports.plots.physical import plot_physical_attacks
from robonav_adv.reports.plots.sensor_array import plot_sensor_influence
from robonav_adv.reports.plots.style import build_theme
from robonav_adv.reports.plots.timeline import plot_timeline
from robonav_adv.reports.text import sanitize_xml_text
from robonav_adv.results.schema import Run

PNG_SCALE = 3
_CLIP_NUMBER = r'(?:(?<=<clipPath id="clip)|(?<=clip-path="url\(#clip))\d+'


class StoredFigure(NamedTuple):
    """An SVG file of a run directory."""

    name: str
    title: str
    caption: str
    svg: str


def plot_figures(
    runs: Sequence[Run], selected_series: Sequence[SelectedSeries], playlist: Playlist
) -> list[Figure]:
    """Return the figures for which `runs` have data, closed-loop results first."""
    figures = [
        epsilon_curves.plot_collisions(runs),
        epsilon_curves.plot_success(runs),
        plot_paths(runs, playlist),
        epsilon_curves.plot_accuracy(runs),
        epsilon_curves.plot_flips(runs),
        epsilon_curves.plot_stability(runs),
        *plot_deviations(runs),
        plot_timeline(selected_series),
        plot_sensor_influence(runs),
        plot_physical_attacks(runs),
        plot_confusion(runs),
    ]
    return [figure for figure in figures if figure.views]


def load_figures(runs: Sequence[Run]) -> list[StoredFigure]:
    """Load the SVG files that the summaries list. Only files in the run directory are read."""
    figures = []
    for run in runs:
        for entry in run.summary.get("figures", []) if run.directory else ():
            path = Path(run.directory or "", Path(entry["file"]).name)
            svg = path.read_text(encoding="utf-8")
            figures.append(StoredFigure(path.stem, entry["title"], entry.get("caption", ""), svg))
    return figures


def render_svg(view: View) -> str:
    """Return `view` as a standalone SVG document, with its title and a white background."""
    import vl_convert

    theme = build_theme(is_dark=False)
    theme["legend"] |= view.specification["config"]["legend"]
    specification = {**view.specification, "config": theme, "padding": 12}
    # Vega-Lite's JSON has no NaN or infinity, and UTF-8 has no surrogates.
    values = json.loads(json.dumps(specification), parse_constant=lambda name: None)
    text = sanitize_xml_text(json.dumps(values, ensure_ascii=False))
    svg = sanitize_xml_text(vl_convert.vegalite_to_svg(text, allowed_base_urls=[]))
    # Vega numbers clip paths per process, which would make equal figures differ.
    first = min(map(int, re.findall(_CLIP_NUMBER, svg)), default=0)
    return re.sub(_CLIP_NUMBER, lambda match: str(int(match[0]) - first), svg)


def save_figures(
    figures: Sequence[Figure | StoredFigure],
    directory: Path,
    formats: Sequence[str],
    *,
    overwrite: bool,
) -> list[Path]:
    """Write each view to `directory` in `formats` ("svg", "png"); return the paths."""
    import vl_convert

    contents = {
        directory / f"{stem}.{suffix}": (
            vl_convert.svg_to_png(svg, scale=PNG_SCALE) if suffix == "png" else svg.encode()
        )
        for stem, svg in _render_views(figures).items()
        for suffix in formats
    }
    changed = (path for path in contents if path.exists() and path.read_bytes() != contents[path])
    validate_overwrite(changed, overwrite=overwrite)
    directory.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        path.write_bytes(content)
    return list(contents)


def _render_views(figures: Sequence[Figure | StoredFigure]) -> Mapping[str, str]:
    """Map a unique file stem to the SVG document of each view."""
    documents: dict[str, str] = {}
    for figure in figures:
        if isinstance(figure, StoredFigure):
            views = [("", figure.svg)]
        else:
            views = [(v.label if figure.views[1:] else "", render_svg(v)) for v in figure.views]
        for label, svg in views:
            stem = "-".join(re.findall(r"\w+", f"{figure.name} {label}")).lower()[:60]
            documents[f"{stem}-{len(documents)}" if stem in documents else stem] = svg
    return documents
