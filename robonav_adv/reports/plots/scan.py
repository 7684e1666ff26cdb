"""Charts of one frame. readings.js fills their named datasets."""

import numpy as np

from robonav_adv.reports.plots.chart import Chart, VegaSpec, View, build_axis
from robonav_adv.reports.plots.style import AMBER, BLUE, GRAY
from robonav_adv.robot import Robot

MAX_RAYS = 64
"""More sensors are drawn as a scan, without a line for each."""


def add_reading_layers(chart: Chart, robot: Robot, marker_scale: float = 1) -> None:
    """Draw the datasets `clean` and `attacked`, which have the end points of the readings."""
    for name, label, color in (("clean", "true", BLUE), ("attacked", "reported", AMBER)):
        mark = {"color": color, "clip": True}
        if robot.sensor_count > MAX_RAYS:
            line = {"type": "line", "order": False, "strokeCap": "round", "strokeJoin": "round"}
            chart.add_layer({**mark, **line, "strokeWidth": 3.5 if name == "clean" else 2}, name)
        else:
            ray = {**mark, "type": "rule", "opacity": 0.25 if name == "clean" else 1}
            chart.add_layer(ray, name, x2={"field": "x2"}, y2={"field": "y2"})
            chart.add_layer(
                {**mark, "type": "circle", "opacity": 1, "size": 36 * marker_scale}, name
            )
        chart.add_legend_entry(f"{label} reading", color, "dot")


def plot_scan(robot: Robot, typical_range: float, label: str) -> View:
    """Return the top view in the robot's frame, at a scale that fits `typical_range` in meters."""
    extent = round(
        max(3 * robot.radius, min(1.6 * typical_range, robot.max_range) + robot.radius), 1
    )
    extent = max(extent, 0.1)
    x_axis = build_axis("left of the robot (m)", extent, -extent)
    chart = Chart(x_axis, build_axis("ahead (m)", -extent, extent), aspect_ratio=1)
    angles = np.linspace(0, 2 * np.pi, 25)
    outline = np.vstack([(0, 0), robot.radius * np.c_[np.sin(angles), np.cos(angles)]])
    chart.add_lines([outline], GRAY, fill=GRAY, fillOpacity=0.25)
    add_reading_layers(chart, robot)
    return chart.build_view("Readings", label)


def plot_errors(robot: Robot, max_error: float, label: str) -> View:
    """Return the bars of each sensor's error, up to `max_error` in meters."""
    count, limit = robot.sensor_count, max(round(100 * max_error, 1), 0.1)
    x_axis = build_axis("sensor", 0.5, count + 0.5, grid=False, tickMinStep=1, format="d")
    chart = Chart(x_axis, build_axis("error (cm)", -limit, limit, tickCount=3), height=80)
    mark: VegaSpec = {
        "type": "rule",
        "color": AMBER,
        "strokeWidth": {"expr": f"clamp(width / {1.5 * count}, 1, 14)"},
    }
    if count > MAX_RAYS:
        mark = {"type": "area", "color": AMBER, "interpolate": "step"}
    chart.add_layer(mark, "bars", y2={"datum": 0})
    return chart.build_view("Reported minus true reading", label)
