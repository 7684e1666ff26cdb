"""The effect of an attack against time."""

from collections.abc import Sequence

import numpy as np

from robonav_adv.reports.frame_series import SelectedSeries, compute_deviations
from robonav_adv.reports.limits import select_evenly
from robonav_adv.reports.plots.chart import (
    Chart,
    Figure,
    View,
    build_axis,
    build_figure,
    build_percent_axis,
)
from robonav_adv.reports.plots.paths import MAX_EVENT_MARKERS, describe_event
from robonav_adv.reports.plots.style import AMBER, BLUE, GRAY, RED
from robonav_adv.reports.text import format_length
from robonav_adv.results.frame_sample import FrameRecords

MAX_WINDOWS = 30
MIN_WINDOW_FRAMES = 20
MAX_POINTS = 300
TITLE = "Effect over time"


def plot_timeline(selected_series: Sequence[SelectedSeries]) -> Figure:
    # The decisions of `verify` do not distinguish an unknown verdict from a proved one.
    plotted = [series for series in selected_series if series.run.summary["command"] != "verify"]
    caption = "Each point summarizes a window of frames. Click to select a frame."
    if any(series.run.sample.stride > 1 for series in plotted):
        caption += " The run is long, so this is estimated from an evenly spaced sample."
    return build_figure("timeline", TITLE, caption, filter(None, map(_plot_series, plotted)))


def compute_window_accuracy(records: FrameRecords, metric: str) -> list[tuple[float, float]]:
    """Split `records` into windows of equal size, and return each mean time and mean `metric`."""
    windows = np.array_split(records, np.clip(len(records) // MIN_WINDOW_FRAMES, 1, MAX_WINDOWS))
    return [(float(window["time"].mean()), float(window[metric].mean())) for window in windows]


def _plot_series(series: SelectedSeries) -> View | None:
    records = series.records
    if (deviations := compute_deviations(records)) is not None:
        windows = np.array_split(
            np.c_[records["time"], deviations[:, 1]], min(len(records), MAX_POINTS)
        )
        points = np.array([(w[:, 0].mean(), np.fmax.reduce(w[:, 1])) for w in windows])
        upper = 1.05 * float(np.nanmax(deviations[:, 1])) or 1
        y_axis = build_axis("largest angular deviation (rad/s)", 0, upper)
        chart = Chart(_build_time_axis(records), y_axis)
        chart.add_lines([points], BLUE, strokeWidth=1.5)
    elif len(records := records[records["scored"]]):
        chart, upper = Chart(_build_time_axis(records), build_percent_axis("accuracy")), 1
        _add_accuracy(chart, records)
    else:
        return None
    if not series.run.same_frames and (max_epsilon := float(records["epsilon"].max())):
        sample = records[select_evenly(len(records), MAX_POINTS)]
        chart.add_band([(f["time"], 0, upper * f["epsilon"] / max_epsilon) for f in sample], AMBER)
        chart.add_legend_entry(f"ε (top: {format_length(max_epsilon)})", AMBER, "area")
    loop = series.run.summary.get("closed_loop") or {}
    for key, name, color in (("collisions", "collision", RED), ("prevented", "guard stop", AMBER)):
        if events := loop.get(key, [])[:MAX_EVENT_MARKERS]:
            times = np.clip([event["time"] for event in events], *records["time"][[0, -1]]).tolist()
            markers = [
                {"x": time, "y": 0.04 * upper, "text": describe_event(name, event)}
                for time, event in zip(times, events, strict=True)
            ]
            chart.add_legend_entry(name, color, "cross")
            chart.add_markers(markers, color, "cross")
    return chart.build_view(TITLE, series.label)


def _build_time_axis(records: FrameRecords) -> dict[str, object]:
    return build_axis("time (s)", records["time"][0], records["time"][-1])


def _add_accuracy(chart: Chart, records: FrameRecords) -> None:
    clean = compute_window_accuracy(records, "clean_accuracy")
    robust = compute_window_accuracy(records, "robust_accuracy")
    if len(clean) == 1:
        clean, robust = ([(t, p[0][1]) for t in records["time"][[0, -1]]] for p in (clean, robust))
    chart.add_band([(*low, high[1]) for low, high in zip(robust, clean, strict=True)], RED)
    chart.add_lines([clean], GRAY, dashed=True)
    chart.add_lines([robust], BLUE)
    chart.add_legend_entry("clean", GRAY, "dashed")
    chart.add_legend_entry("under attack", BLUE)
