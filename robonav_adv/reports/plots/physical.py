"""The attacks without an epsilon, as bars."""

from collections.abc import Iterator, Mapping, Sequence

from robonav_adv.reports.curves import select_physical_rows
from robonav_adv.reports.limits import split_views
from robonav_adv.reports.plots.chart import (
    Chart,
    Figure,
    View,
    build_axis,
    build_figure,
    build_percent_axis,
)
from robonav_adv.reports.plots.style import assign_model_colors
from robonav_adv.reports.text import format_percent
from robonav_adv.results.schema import ResultRow, Run, group_rows

MAX_BARS, BAR_SPACING = 12, 44
"""Per view; pixels."""
TITLE = "Physical attacks and faults"
_INTERVAL_KEYS = {"collision_rate": "collision_interval", "robust_accuracy": "robust_interval"}


def plot_physical_attacks(runs: Sequence[Run]) -> Figure:
    caption = "These have their own parameters instead of ε. Error bars are 95% intervals."
    return build_figure("physical", TITLE, caption, _iterate_views(runs))


def _iterate_views(runs: Sequence[Run]) -> Iterator[View]:
    palette = assign_model_colors(runs)
    for metric in _INTERVAL_KEYS:
        rows = [row for run in runs if run.same_frames for row in run.rows if metric in row]
        for setting, group in group_rows(rows, "setting").items():
            by_model = group_rows(group, "model").values()
            bars = [row for model_rows in by_model for row in select_physical_rows(model_rows)]
            bars.sort(key=lambda row: row["attack"])
            label = ": ".join(filter(None, [metric.replace("_", " "), setting]))
            for view_label, view_rows in split_views(label, bars, MAX_BARS):
                yield _plot_bars(view_rows, metric, palette, view_label)


def _plot_bars(
    rows: Sequence[ResultRow], metric: str, palette: Mapping[str, str], label: str
) -> View:
    y_axis = build_axis("", len(rows) - 0.6, -0.7) | {"axis": None}
    x_axis = build_percent_axis(metric.replace("_", " "))
    chart = Chart(x_axis, y_axis, height=BAR_SPACING * len(rows), margin=16)
    bars, intervals = [], []
    for index, row in enumerate(rows):
        text = f"{format_percent(row[metric])}  {row['model']}, {row['attack']}"
        bars.append(
            {"x": 0, "x2": row[metric], "y": index, "text": text, "color": palette[row["model"]]}
        )
        if interval := row.get(_INTERVAL_KEYS[metric]):
            intervals.append({"x": interval[0], "x2": interval[1], "y": index})
    x2, color = {"field": "x2"}, {"field": "color", "scale": None}
    chart.add_layer({"type": "rule", "strokeWidth": 14}, bars, x2=x2, color=color)
    chart.add_layer({"type": "rule", "strokeWidth": 1.5}, intervals, x2=x2)
    mark = {"type": "text", "align": "left", "dy": -17, "limit": {"expr": "width"}, "aria": True}
    chart.add_layer(mark, bars, text={"field": "text"}, description={"field": "text"})
    return chart.build_view(TITLE, label)
