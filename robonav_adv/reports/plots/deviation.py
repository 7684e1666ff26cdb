"""The change of a continuous policy's command against epsilon."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from robonav_adv.reports.curves import (
    build_max_curve,
    get_deviation,
    select_deviation_rows,
)
from robonav_adv.reports.plots.chart import Figure, View, build_axis, build_figure
from robonav_adv.reports.plots.epsilon_curves import (
    CurveSet,
    compute_steps,
    create_epsilon_chart,
    iterate_curve_sets,
)
from robonav_adv.reports.tables import format_deviation_value
from robonav_adv.reports.text import AXIS_UNITS, format_attack_setting
from robonav_adv.results.schema import ResultRow, Run, group_rows

_TITLES = {"linear": "Change in speed", "angular": "Change in turn rate"}


def plot_deviations(runs: Sequence[Run]) -> Iterator[Figure]:
    """Yield one figure for each component of the command."""
    sets = list(iterate_curve_sets(runs, select_deviation_rows))
    caption = (
        "The difference from the command on the clean frames. A line is the 99th percentile of "
        "the frames, and its band extends from the median to the maximum."
    )
    for component, title in _TITLES.items():
        views = (_plot_component(curves, component) for curves in sets)
        yield build_figure(f"{component}-deviation", title, caption, views)


def _get_statistic(row: ResultRow, component: str, statistic: str = "p99") -> float:
    return float((get_deviation(row, component) or {})[statistic])


def _plot_component(curves: CurveSet, component: str) -> View:
    get_value, unit = partial(_get_statistic, component=component), AXIS_UNITS[component]
    maxima = [get_value(row, statistic="max") for rows in curves.groups.values() for row in rows]
    upper = 1.05 * max([0.01, *filter(math.isfinite, maxima)])
    chart = create_epsilon_chart(curves, build_axis(f"{component} deviation ({unit})", 0, upper))
    for name, group in curves.groups.items():
        color = curves.colors[name]
        for row_type, rows in group_rows(group, "row_type").items():
            # Each statistic is that of the attack for which it is largest.
            median, p99, maximum = (
                build_max_curve(rows, partial(get_value, statistic=statistic))
                for statistic in ("median", "p99", "max")
            )
            points = [(100 * row["epsilon"], get_value(row)) for row in p99]
            if row_type == "verification":
                prefix = "" if name == "exact" else f"{name}: "
                chart.add_legend_entry(f"{prefix}proved upper bound", color, "dashed")
                chart.add_lines([compute_steps(points)], color, dashed=True)
            else:
                band = [
                    (
                        100 * low["epsilon"],
                        get_value(low, statistic="median"),
                        get_value(high, statistic="max"),
                    )
                    for low, high in zip(median, maximum, strict=True)
                ]
                chart.add_legend_entry(name, color)
                chart.add_band([(0, 0, 0), *band], color)
                chart.add_lines([[(0, 0), *points]], color)
            markers = []
            for row, (x, y) in zip(p99, points, strict=True):
                value = format_deviation_value(y, is_bound=row_type == "verification")
                text = f"{row['model']}, {format_attack_setting(row)}: {value} {unit}"
                markers.append({"x": x, "y": y, "text": text})
            chart.add_markers(markers, color)
    return chart.build_view(_TITLES[component], curves.label)
