"""The files of a counterexample: a CSV with a row for each step, and a JSON file beside it."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from robonav_adv.batching import iterate_batches
from robonav_adv.evaluation.episodes.batch import Trajectory
from robonav_adv.files import write_text_atomically
from robonav_adv.results.csv_files import MAX_CHUNK_CELLS, format_numbers, list_reading_columns

DIRECTORY = "counterexamples"
STEP_COLUMNS = ("step", "x", "y", "heading", "linear", "angular")
ENTRY_KEYS = ("model", "attack", "epsilon", "episode", "time", "file")
"""The keys of an entry of `summary["counterexamples"]`, which the JSON file also has."""
_FILE_PATTERN = re.compile(r"\d+_[\w-]*_episode_\d+\.(csv|json)")


def build_file_name(number: int, model: str, attack: str, episode: int) -> str:
    """Return a CSV's path in the run directory. `number` is unique for a model and an attack."""
    names = (re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[-40:] for text in (model, attack))
    return f"{DIRECTORY}/{number}_{'_'.join(names)}_episode_{episode}.csv"


def list_counterexample_files(run_directory: Path) -> list[Path]:
    """Return the CSV and JSON files that a run has written to `run_directory`."""
    paths = (run_directory / DIRECTORY).glob("*")
    return sorted(path for path in paths if _FILE_PATTERN.fullmatch(path.name))


def write_counterexample(
    run_directory: Path, details: Mapping[str, Any], trajectory: Trajectory
) -> None:
    """Write the CSV `details["file"]`, and then `details` to its JSON file."""
    path = run_directory / details["file"]
    write_text_atomically(path, _format_table(trajectory))
    commands = np.nan_to_num(trajectory.frames.clean_command).round(6).tolist()
    values = {**details, "final_pose": trajectory.poses[-1].tolist(), "clean_commands": commands}
    write_text_atomically(path.with_suffix(".json"), json.dumps(values) + "\n")


def recover_entries(run_directory: Path) -> list[dict[str, Any]]:
    """Return the summary's entries for the counterexamples that a killed run has written."""
    entries = []
    for path in list_counterexample_files(run_directory):
        try:
            if path.suffix == ".json":
                details = json.loads(path.read_bytes())
                entries.append({key: details[key] for key in ENTRY_KEYS})
        except (OSError, ValueError, KeyError, TypeError):
            continue  # episodes.csv still counts this collision.
    return sort_entries(entries)


def sort_entries(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return `entries` in ascending order of epsilon, with physical attacks last."""
    return sorted(entries, key=lambda entry: (entry["epsilon"] is None, entry["epsilon"] or 0))


def _format_table(trajectory: Trajectory) -> Iterator[str]:
    frames, sensor_count = trajectory.frames, trajectory.frames.clean.shape[1]
    yield ",".join([*STEP_COLUMNS, *list_reading_columns(sensor_count)]) + "\n"
    for rows in iterate_batches(len(frames), MAX_CHUNK_CELLS, 2 * sensor_count):
        columns = (
            format_numbers(frames.frame[rows]),
            format_numbers(trajectory.poses[rows], trajectory.commands[rows]),
            format_numbers(frames.clean[rows], frames.attacked[rows]),
        )
        yield "".join(",".join(cells) + "\n" for cells in zip(*columns, strict=True))
