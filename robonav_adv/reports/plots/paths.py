"""Robot paths, goals and collisions on the floor plan."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from robonav_adv.reports.limits import interleave_groups
from robonav_adv.reports.playlist import Playlist
from robonav_adv.reports.plots.chart import Chart, Figure, View, build_figure
from robonav_adv.reports.plots.floor_plan import create_floor_plan, downsample_points
from robonav_adv.reports.plots.style import AMBER, BLUE, GREEN, RED
from robonav_adv.reports.text import format_attack_setting, format_length
from robonav_adv.results.schema import Run

MAX_POINTS = 3000
MAX_EVENT_MARKERS = 200
TITLE = "Paths"


def plot_paths(runs: Sequence[Run], playlist: Playlist) -> Figure:
    caption = "The path of the robot's center. A dot is a start position."
    if any("paths" in run.summary for run in runs):
        caption += " Only a few episodes are drawn."
    if playlist.episodes:
        caption += " Click a large cross to play that collision."
    return build_figure("paths", TITLE, caption, _iterate_views(runs, playlist))


def _iterate_views(runs: Sequence[Run], playlist: Playlist) -> Iterator[View]:
    groups: dict[str, tuple[Run, list[Any]]] = {}
    for run in runs:
        loop = run.summary.get("closed_loop")
        if loop and loop.get("path"):
            yield _plot_trajectory(loop, run.rows[0]["model"] if run.rows else run.name)
        for path in run.summary.get("paths", []):
            model = run.get_model_label(path["model"])
            label = f"{model}: {format_attack_setting(path)}"
            groups.setdefault(label, (run, []))[1].append({**path, "model": model})
    labels = sorted(groups, key=lambda label: _get_sort_key(groups[label][1]))
    for label in interleave_groups(labels, lambda label: groups[label][1][0]["model"]):
        run, paths = groups[label]
        yield _plot_episodes(run.summary.get("room"), paths, playlist, label)


def _get_sort_key(paths: Sequence[Any]) -> tuple[bool, float]:
    """The smallest epsilon with a collision sorts first, and the largest of those without."""
    epsilon = paths[0]["epsilon"] or 0
    return (False, epsilon) if any(path["collided"] for path in paths) else (True, -epsilon)


def _create_marker(point: Any, text: str, **fields: Any) -> dict[str, Any]:
    return {"x": float(point[0]), "y": float(point[1]), "text": text, **fields}


def _add_events(
    chart: Chart, markers: Sequence[Any], name: str, color: str, symbol: str, **mark: Any
) -> None:
    if len(markers) > MAX_EVENT_MARKERS:
        name += f" (the first {MAX_EVENT_MARKERS} of {len(markers):,})"
    if markers:
        chart.add_legend_entry(name, color, symbol)
        chart.add_markers(markers[:MAX_EVENT_MARKERS], color, symbol, **mark)


def _get_outcome(path: Mapping[str, Any]) -> tuple[str, str]:
    """Return the legend label and the color of `path`."""
    if path["collided"]:
        return "collided", RED
    if path.get("goal"):
        return ("reached goal", BLUE) if path.get("reached_goal") else ("timed out", AMBER)
    return "no collision", BLUE


def _plot_episodes(
    room: Mapping[str, Any] | None, paths: Sequence[Any], playlist: Playlist, label: str
) -> View:
    paths = sorted(paths, key=lambda path: bool(path["collided"]))
    goals = [
        _create_marker(p["goal"], f"goal of episode {p['episode']}") for p in paths if p.get("goal")
    ]
    points = [
        point for path in paths for point in (*path["points"], *filter(None, [path.get("goal")]))
    ]
    chart = create_floor_plan(room, np.array(points, float))
    for name, color in dict.fromkeys(map(_get_outcome, paths)):
        group = [path for path in paths if _get_outcome(path)[0] == name]
        polylines = [
            downsample_points(p["points"], max(2, MAX_POINTS // len(paths))) for p in group
        ]
        chart.add_legend_entry(name, color)
        chart.add_lines(polylines, color, strokeWidth=1.5, opacity=0.7)
        starts = [_create_marker(p["points"][0], f"start of episode {p['episode']}") for p in group]
        chart.add_markers(starts, color)
    _add_events(chart, goals, "goal", GREEN, "goal", size=110)
    collisions = [
        _create_marker(
            path["points"][-1],
            f"collision in episode {path['episode']}",
            episodeIndex=playlist.find_row_episode(path, path["episode"]),
        )
        for path in paths
        if path["collided"]
    ]
    _add_events(chart, collisions, "collision", RED, "cross", size=110)
    playable = [marker for marker in collisions if marker["episodeIndex"] is not None]
    chart.add_markers(playable, RED, "cross", size=320, cursor="pointer")
    return chart.build_view(TITLE, label)


def _plot_trajectory(loop: Mapping[str, Any], label: str) -> View:
    path = downsample_points(loop["path"], MAX_POINTS)
    times, positions, epsilons = path[:, 0], path[:, 1:3], np.nan_to_num(path[:, 3])
    collisions, goals = loop.get("collisions", []), loop.get("goals", [])
    chart = create_floor_plan(loop.get("room"), positions)
    # A collision or a goal resets a simulated robot's pose. That jump is not part of the path.
    distances = np.hypot(*np.diff(positions, axis=0).T)
    resets = np.diff(np.searchsorted([event["time"] for event in collisions], times)) > 0
    resets |= distances > max(0.3, 4 * float(np.median(distances)) if len(distances) else 0)
    is_strong = epsilons > epsilons.max() / 2
    boundaries = [0, *(np.flatnonzero(resets | np.diff(is_strong)) + 1).tolist(), len(path)]
    polylines: dict[bool, list[Any]] = {False: [], True: []}
    starts = []
    for start, end in pairwise(boundaries):
        is_start = start == 0 or resets[start - 1]
        polylines[bool(is_strong[start])].append(positions[start - (not is_start) : end])
        if is_start:
            starts.append(_create_marker(positions[start], f"start at {times[start]:.1f} s"))
    for level, color in ((False, BLUE), (True, AMBER)):
        if polylines[level]:
            values = epsilons[is_strong == level]
            limits = dict.fromkeys(format_length(round(e, 3)) for e in (values.min(), values.max()))
            chart.add_legend_entry(f"ε = {' to '.join(limits)}", color)
            chart.add_lines(polylines[level], color)
    chart.add_markers(starts, BLUE)
    styles = (goals, "goal reached", GREEN, "goal"), (collisions, "collision", RED, "cross")
    for events, name, color, symbol in styles:
        markers = [_create_marker((e["x"], e["y"]), describe_event(name, e)) for e in events]
        _add_events(chart, markers, name, color, symbol)
    return chart.build_view(TITLE, label)


def describe_event(name: str, event: Mapping[str, Any]) -> str:
    return f"{name} at {event['time']:.1f} s, {format_attack_setting(event)}"
