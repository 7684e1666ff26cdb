"""Charts of a room from above."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from robonav_adv.arrays import FloatArray
from robonav_adv.reports.limits import select_evenly
from robonav_adv.reports.plots.chart import Chart, View, build_axis, to_columns
from robonav_adv.reports.plots.scan import add_reading_layers
from robonav_adv.reports.plots.style import BLUE, GRAY, GREEN, RED
from robonav_adv.robot import Robot

MIN_ASPECT_RATIO, MAX_ASPECT_RATIO = 0.55, 1.0
EPISODE_MARGIN = 3.0
"""Meters of the room that the player shows around the attacked path."""
WALL_MARGIN = 0.4
"""Meters outside the walls, where a reported reading may end."""
MAX_EPISODE_POINTS = 400
_WALL_FIELDS = ("x", "y", "x2", "y2")


def create_floor_plan(
    room: Mapping[str, Any] | None, points: FloatArray, max_distance: float = np.inf
) -> Chart:
    """Return a chart of the (count, 2) `points` and of `room` within `max_distance` of them."""
    walls = np.reshape(room["walls"] if room else [], (-1, 4))
    corners = np.concatenate([walls.reshape(-1, 2), points])
    lower = np.maximum(corners.min(axis=0), points.min(axis=0) - max_distance)
    upper = np.minimum(corners.max(axis=0), points.max(axis=0) + max_distance)
    width, height = 1.02 * (upper - lower) + 2 * WALL_MARGIN
    size = np.array([max(width, height / MAX_ASPECT_RATIO), max(height, width * MIN_ASPECT_RATIO)])
    (left, bottom), (right, top) = (lower + upper - size) / 2, (lower + upper + size) / 2
    x_axis = build_axis("x (m)", left, right, grid=False)
    y_axis = build_axis("y (m)", bottom, top, grid=False)
    chart = Chart(x_axis, y_axis, aspect_ratio=float(size[1] / size[0]))
    chart.datasets["walls"] = [to_columns(walls, *_WALL_FIELDS)]
    mark = {"type": "rule", "strokeWidth": 2.5, "strokeCap": "round", "clip": True}
    chart.add_layer(mark, "walls", flatten=_WALL_FIELDS, x2={"field": "x2"}, y2={"field": "y2"})
    return chart


def downsample_points(points: Any, max_count: int) -> FloatArray:
    return np.array(points, float)[select_evenly(len(points), max_count)]


def plot_episode(details: Mapping[str, Any], points: FloatArray, robot: Robot, label: str) -> View:
    """Return the player's room. player.js fills the named datasets at each step.

    `details` has the keys of a counterexample's JSON file, and `points` is the attacked path.
    """
    goals = [details["goal"]] if details.get("goal") else []
    chart = create_floor_plan(details.get("room"), np.array([*points, *goals]), EPISODE_MARGIN)
    paths = ("unattacked path", details["clean_path"], GRAY), ("attacked path", points, RED)
    for name, path, color in paths:
        polyline, is_clean = downsample_points(path, MAX_EPISODE_POINTS).round(3), color == GRAY
        chart.add_legend_entry(name, color, "dashed" if is_clean else "line")
        chart.add_lines(
            [polyline], color, dashed=is_clean, clip=True, opacity=1 if is_clean else 0.3
        )
    line = {"type": "line", "order": False, "strokeJoin": "round"}
    chart.add_layer({**line, "color": RED, "strokeWidth": 2.5}, "trail")
    add_reading_layers(chart, robot, marker_scale=0.5)
    chart.add_layer({**line, "stroke": BLUE, "fill": BLUE, "fillOpacity": 0.3}, "robot")
    if goals:
        chart.add_legend_entry("goal", GREEN, "goal")
        chart.add_markers([{"x": x, "y": y, "text": "goal"} for x, y in goals], GREEN, "goal")
    chart.add_legend_entry("collision", RED, "cross")
    chart.add_markers([{"x": points[-1, 0], "y": points[-1, 1], "text": "collision"}], RED, "cross")
    return chart.build_view("Collision", label)
