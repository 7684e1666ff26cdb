"""`inspect`: a summary of a table or bag."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from robonav_adv.arrays import FloatArray
from robonav_adv.commands.result import Result
from robonav_adv.errors import InputError
from robonav_adv.files import write_atomically
from robonav_adv.recordings import ReadOptions, Recording
from robonav_adv.recordings.bags.reader import RecordingBuilder
from robonav_adv.recordings.bags.robot_template import generate_robot_template
from robonav_adv.recordings.bags.storage import open_bag
from robonav_adv.recordings.bags.topics import NoFramesError
from robonav_adv.recordings.read import is_bag, resolve_recording_path
from robonav_adv.recordings.sensor_topics import get_natural_sort_key
from robonav_adv.robot import Robot, load_robot


class InspectOptions(ReadOptions):
    """The settings of `inspect`."""

    draft: Path | None = Field(None, description="New path for the robot file inferred from a bag.")


OPTIONS = InspectOptions
LIDAR_SECTOR_COUNT = 12
Description = tuple[dict[str, Any], list[dict[str, str]], list[str]]


def inspect(recording: str | Path | Recording, **options: Any) -> Result:
    """Summarize frames, labels and ranges. For a bag, list its topics and infer a robot file."""
    settings = InspectOptions.parse_values(options)
    if not isinstance(recording, Recording) and is_bag(path := resolve_recording_path(recording)):
        return _describe_bag(path, settings)
    if settings.draft:
        raise InputError("--draft requires a bag: a table does not describe its robot")
    recording = settings.load_recording(recording)
    return Result(*_describe_recording(recording, load_robot(settings.robot)))


def _describe_bag(path: Path, settings: InspectOptions) -> Result:
    robot, template = load_robot(settings.robot), None
    with open_bag(path) as bag:
        try:
            recording = RecordingBuilder(bag, robot).build_recording(settings.codes)
            summary, _, lines = _describe_recording(recording, robot)
            notes = list(recording.notes)
        except NoFramesError as error:
            lines, notes = [], [*bag.notes, str(error)]
            summary = {"frames": 0, "sonars": 0, "labels": {}, "mean_range": [], "notes": notes}
        if settings.draft or not summary["frames"]:
            template = generate_robot_template(bag)
    counts = sorted(bag.message_counts.items(), key=lambda item: get_natural_sort_key(item[0].name))
    topics = [{"name": t.name, "type": t.type, "messages": count} for t, count in counts]
    summary |= {"messages": bag.message_counts.total(), "topics": topics, "robot_file": template}
    lines = [f"{bag.message_counts.total():,} messages in total", *lines, *notes]
    if settings.draft:
        if template is None:
            raise InputError(f"{path} has no sensor messages to generate a robot file from")
        with write_atomically(settings.draft.expanduser(), overwrite=None) as file:
            file.write_text(template, encoding="utf-8")
        lines.append(f"Wrote {settings.draft}: check it, then pass it as --robot.")
        for setting in re.findall(r"^# (no_echo:.*)", template, re.MULTILINE):
            lines.append(f"The bag has invalid readings: the robot file may need `{setting}`.")
    elif template:
        lines += ["", "Generated robot file (--draft FILE.yaml saves it):", "", template.rstrip()]
    table = [{"topic": t.name, "type": t.type, "messages": f"{count:,}"} for t, count in counts]
    return Result(summary, table, lines)


def _describe_recording(recording: Recording, robot: Robot) -> Description:
    """Return the summary, a table row per sensor or lidar sector, and the lines of text."""
    ranges, times, stale = recording.ranges, recording.times, recording.stale
    labels = Counter(() if recording.labels is None else recording.labels.tolist())
    del labels[""]
    means = ranges.mean(axis=0, dtype=np.float64)
    missing = np.zeros(ranges.shape, bool) if stale is None else stale
    no_echo = ((ranges >= np.float32(robot.max_range)) & ~missing).mean(axis=0)
    summary = {
        "frames": len(recording),
        "sonars": ranges.shape[1],
        "labels": dict(labels.most_common()),
        "mean_range": means.round(6).tolist(),
        "no_echo": no_echo.round(6).tolist(),
        "seconds": None if times is None else float(times[-1]),
        "stale_frames": int(missing.any(axis=1).sum()),
        "notes": list(recording.notes),
        "goal_frames": _count_known_rows(recording.goals),
        "odometry_frames": _count_known_rows(recording.velocities),
        "episodes": 0 if recording.episode_starts is None else int(recording.episode_starts.sum()),
    }
    sensor_count, degrees = robot.sensor_count, [sensor.degrees for sensor in robot.sensors]
    group_count = min(sensor_count, LIDAR_SECTOR_COUNT) if robot.is_lidar else sensor_count
    bounds = [sensor_count * index // group_count for index in range(group_count + 1)]
    table = [
        {
            "beams" if robot.is_lidar else "sensor": _format_interval(start + 1, stop),
            "degrees": _format_interval(round(degrees[start], 2), round(degrees[stop - 1], 2)),
            "min (m)": f"{ranges[:, start:stop].min():.3f}",
            "mean (m)": f"{means[start:stop].mean():.3f}",
            "max (m)": f"{ranges[:, start:stop].max():.3f}",
            "no echo": f"{no_echo[start:stop].mean():.1%}",
            "stale": f"{missing[:, start:stop].mean():.1%}",
        }
        for start, stop in pairwise(bounds)
    ]
    duration = "" if times is None else f" over {times[-1]:.1f} s"
    label_counts = [f"{count:,} {name}" for name, count in labels.most_common()]
    if label_counts and labels.total() < len(recording):
        label_counts.append(f"{len(recording) - labels.total():,} unlabelled")
    noun = "beams" if robot.is_lidar else "sensors"
    size = f"{len(recording):,} frames of {sensor_count} {noun}{duration}"
    extent = f"from {ranges.min():.3f} to {ranges.max():.3f} m"
    lines = [f"{size}, {extent}", f"Labels: {', '.join(label_counts) or 'none'}"]
    if robot.is_lidar or summary["odometry_frames"] or summary["goal_frames"]:
        lines += _describe_navigation(recording, summary)
    return summary, table, lines


def _describe_navigation(recording: Recording, summary: dict[str, Any]) -> list[str]:
    goal = odometry = "none"
    if recording.goals is not None and summary["goal_frames"]:
        distances = np.hypot(*recording.goals.T)
        goal = (
            f"{summary['goal_frames']:,} frames, {np.nanmin(distances):.2f} to "
            f"{np.nanmax(distances):.2f} m away; episodes: {summary['episodes']:,}"
        )
    if recording.velocities is not None and summary["odometry_frames"]:
        linear, angular = np.nanmax(np.abs(recording.velocities), axis=0)
        limits = f"up to {linear:.2f} m/s and {angular:.2f} rad/s"
        odometry = f"{summary['odometry_frames']:,} frames, {limits}"
    return [f"Goal: {goal}", f"Odometry: {odometry}"]


def _count_known_rows(values: FloatArray | None) -> int:
    return 0 if values is None else int(np.isfinite(values).all(axis=1).sum())


def _format_interval(first: float, last: float) -> str:
    return f"{first:g}" if first == last else f"{first:g} to {last:g}"
