"""The counterexamples of a report, as the input of the episode player."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robonav_adv.arrays import FloatArray, IndexArray
from robonav_adv.reports.limits import interleave_groups, select_evenly
from robonav_adv.reports.playlist import Playlist
from robonav_adv.reports.plots.floor_plan import plot_episode
from robonav_adv.reports.readings import FRAME_OVERHEAD, build_readings_data
from robonav_adv.reports.text import format_attack_setting, format_count
from robonav_adv.results.schema import ResultRow, Run
from robonav_adv.robot import Robot

MAX_EPISODES = 48
MAX_READINGS = 1_000_000
"""Of all episodes together."""
EPISODE_READINGS = 200_000
"""An episode that has more is downsampled, unless `MAX_READINGS` per episode is larger."""
_POSE_COLUMNS, _COMMAND_COLUMNS, _FIRST_READING_COLUMN = slice(1, 4), slice(4, 6), 6


def load_playlist(runs: Sequence[Run]) -> Playlist:
    """Read the counterexamples of `runs`: each model's smallest epsilon, then the next of each."""
    candidates = [
        (run, {**entry, "model": run.get_model_label(entry["model"])})
        for run in runs
        if run.directory
        for entry in run.summary.get("counterexamples", [])
    ]
    candidates.sort(key=lambda pair: (pair[1]["epsilon"] is None, pair[1]["epsilon"] or 0))
    candidates = interleave_groups(candidates, lambda pair: pair[1]["model"])
    playlist, remaining, unreadable = Playlist(), MAX_READINGS, []
    if not candidates:
        return playlist
    model_count = min(len({entry["model"] for _, entry in candidates}), MAX_EPISODES)
    max_readings = max(EPISODE_READINGS, MAX_READINGS // len(candidates))
    max_readings = min(max_readings, MAX_READINGS // model_count)
    for run, entry in candidates:
        if remaining < max_readings or len(playlist.episodes) == MAX_EPISODES:
            break
        try:
            episode, reading_count = _load_episode(run, entry, max_readings)
        except (OSError, ValueError, LookupError, TypeError) as error:
            reason = error.strerror if isinstance(error, OSError) else repr(error)
            unreadable.append(f"{entry['file']} of {run.name} cannot be played: {reason}.")
            continue
        remaining -= reading_count
        playlist.entries.append(entry)
        playlist.episodes.append(episode)
    if omitted_count := len(candidates) - len(playlist.episodes) - len(unreadable):
        playlist.notes.append(
            f"This page omits {omitted_count:,} of {format_count(len(candidates), 'collision')}, "
            "those with the largest ε. The run's counterexamples directory has all of them."
        )
    playlist.notes += unreadable[:3]
    if unreadable[3:]:
        playlist.notes.append(f"{format_count(len(unreadable) - 3, 'more file')} cannot be played.")
    return playlist


def select_steps(step_count: int, max_count: int) -> IndexArray:
    """Return every step or, if there are too many, the last ones and a sample of the others."""
    if step_count <= max_count:
        return np.arange(step_count)
    tail_start = step_count - max_count // 2
    earlier = select_evenly(tail_start, max_count - max_count // 2)
    return np.concatenate([earlier, np.arange(tail_start, step_count)])


def _load_episode(run: Run, entry: ResultRow, max_readings: int) -> tuple[dict[str, Any], int]:
    """Return the episode of `entry` within `max_readings` readings, and its number of readings."""
    directory = Path(run.directory or "").resolve()
    path = (directory / entry["file"]).resolve()
    if not path.is_relative_to(directory):
        raise ValueError("expected a file inside the run directory")
    # A campaign has several rooms, so its counterexamples name their own.
    details = {**run.summary, **json.loads(path.with_suffix(".json").read_bytes())}
    robot = Robot.model_validate(details["robot"])
    lines = path.read_text(encoding="utf-8-sig").strip().splitlines()[1:]
    step_size = robot.sensor_count + FRAME_OVERHEAD
    steps = select_steps(len(lines), max(2, max_readings // step_size))
    table = _parse_rows([lines[step] for step in steps], robot)
    clean, attacked = np.split(table[:, _FIRST_READING_COLUMN:], 2, axis=1)
    setting = ", ".join(filter(None, [format_attack_setting(entry), entry.get("setting")]))
    label = f"{entry['model']}: {setting}, episode {entry['episode']}"
    path_points = [line.split(",", 3)[1:3] for line in lines]
    points = np.array([*path_points, details["final_pose"][:2]], float)
    episode = {
        **build_readings_data(robot, clean, attacked, label),
        "plan": plot_episode(details, points, robot, label).specification,
        "radius": robot.radius,
        "rate": robot.rate,
        "steps": steps.tolist(),
        "poses": table[:, _POSE_COLUMNS].round(3).tolist(),
        "finalPose": details["final_pose"],
        "commands": table[:, _COMMAND_COLUMNS].round(3).tolist(),
        "cleanCommands": np.array(details["clean_commands"], float)[steps].round(3).tolist(),
        "actions": [[action.name, action.linear, action.angular] for action in robot.actions],
        "note": _describe_sampling(len(steps), len(lines), entry),
    }
    return episode, len(steps) * step_size


def _parse_rows(lines: Sequence[str], robot: Robot) -> FloatArray:
    if not lines:
        raise ValueError("the file has no step")
    table = np.loadtxt(lines, delimiter=",", ndmin=2)
    if table.shape[1] != (expected := _FIRST_READING_COLUMN + 2 * robot.sensor_count):
        raise ValueError(f"the file has {table.shape[1]} columns; expected {expected}")
    return table


def _describe_sampling(shown_count: int, step_count: int, entry: Mapping[str, Any]) -> str:
    if shown_count == step_count:
        return f"Every step is shown, from {entry['file']}."
    return (
        f"{shown_count:,} of {step_count:,} steps are shown: the last {shown_count // 2:,}, and "
        f"evenly spaced earlier ones. {entry['file']} has all of them."
    )
