"""The influence of each sensor, as bars against its direction."""

from collections.abc import Iterator, Sequence

import numpy as np

from robonav_adv.reports.curves import select_key_rows
from robonav_adv.reports.plots.chart import (
    Chart,
    Figure,
    View,
    build_axis,
    build_figure,
    build_percent_axis,
    to_columns,
)
from robonav_adv.reports.plots.style import AMBER, BLUE, COLORS, RED
from robonav_adv.reports.text import format_attack_setting, format_length, format_percent
from robonav_adv.results.schema import Run, group_rows
from robonav_adv.robot import Robot

TITLE = "Sensor influence"
HIGHLIGHT_COLORS = (RED, AMBER, COLORS[3])
_DIRECTION_LABELS = "['behind', 'right', 'ahead', 'left', 'behind'][datum.value / 90 + 2]"


def plot_sensor_influence(runs: Sequence[Run]) -> Figure:
    caption = "One bar per sensor. The legend names the most influential ones, numbered from 1."
    views = {view.label: view for view in _iterate_views(runs)}
    return build_figure("sonars", TITLE, caption, views.values())


def _iterate_views(runs: Sequence[Run]) -> Iterator[View]:
    for run in runs:
        if "robot" not in run.summary:
            continue
        robot = Robot.model_validate(run.summary["robot"])
        # The perturbed sensors are informative only if the attack had to select a subset.
        if run.summary["settings"].get("max_sonars"):
            for model, rows in group_rows(run.rows, "model").items():
                for row in select_key_rows([row for row in rows if "sonar_flips" in row]):
                    if any(flips := row["sonar_flips"] or ()):
                        rates = [count / sum(flips) for count in flips]
                        label = f"{model}: {format_attack_setting(row)}"
                        yield _plot_sensor_array(
                            robot, rates, "fraction of the attack's flips", label
                        )
        for model, entry in run.summary.get("models", {}).items():
            if (influence := entry.get("influence")) and influence.get("flip_rate"):
                y_title = f"flip rate at an error of {format_length(influence['step'])}"
                label = f"{run.get_model_label(model)}: one sensor at a time"
                yield _plot_sensor_array(robot, influence["flip_rate"], y_title, label)


def _plot_sensor_array(robot: Robot, rates: Sequence[float], y_title: str, label: str) -> View:
    ticks = {"values": [-180, -90, 0, 90, 180], "labelExpr": _DIRECTION_LABELS}
    x_axis = build_axis("direction of the sensor", 190, -190, labelFlush=False, **ticks)
    chart = Chart(x_axis, build_percent_axis(y_title, min(1, 1.05 * max(rates))), margin=78)
    bars = np.c_[(np.degrees(robot.angles).round(3) + 180) % 360 - 180, rates]
    width = {"expr": f"clamp(width / {1.6 * len(rates)}, 1, 14)"}
    ranked = [index for index in np.argsort(rates, kind="stable")[::-1] if rates[index]]
    groups = [(bars, BLUE)]
    for index, color in zip(ranked, HIGHLIGHT_COLORS, strict=False):
        chart.add_legend_entry(f"sensor {index + 1}: {format_percent(rates[index])}", color, "dot")
        groups.append((bars[index], color))
    for points, color in groups:
        mark = {"type": "rule", "color": color, "strokeWidth": width}
        chart.add_layer(mark, [to_columns(points, "x", "y")], flatten=("x", "y"), y2={"datum": 0})
    return chart.build_view(TITLE, label)
