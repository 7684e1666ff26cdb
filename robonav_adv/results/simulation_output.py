"""The summary body of `simulate`, with its episodes.csv, counterexamples and collision bags."""

import re
import shutil
from pathlib import Path
from typing import Any

from robonav_adv.errors import InputError
from robonav_adv.evaluation.closed_loop import RolloutResult, Simulation
from robonav_adv.evaluation.episodes.recorder import MAX_BUFFERED_FRAMES
from robonav_adv.evaluation.episodes.search import describe_information
from robonav_adv.evaluation.factories import list_attack_settings
from robonav_adv.files import validate_output_path, validate_overwrite
from robonav_adv.models import Model
from robonav_adv.recordings import write_bag
from robonav_adv.results import counterexamples
from robonav_adv.results.counterexample_writer import CounterexampleWriter, describe_collision
from robonav_adv.results.csv_files import append_episode_rows, estimate_csv_bytes
from robonav_adv.results.run_directory import EPISODES_FILE

BAG_PREFIX = "/robonav_adv/simulate/crash"
MAX_PATHS = 400


class SimulationOutput:
    """Collects the results of `simulation`. If `directory` is None, no method writes a file."""

    def __init__(self, simulation: Simulation, directory: Path | None, *, overwrite: bool) -> None:
        """Raise `InputError` if `directory` has files that this run may not replace."""
        self._simulation, self._directory = simulation, directory and directory.expanduser()
        self._settings = list_attack_settings(simulation.settings)
        self._model_names = [model.name for model in simulation.models]
        self._series = [(m, s.label, s.epsilon) for m in self._model_names for s in self._settings]
        self._rows: dict[Any, dict[str, Any]] = {}
        self._paths: list[dict[str, Any]] = []
        self._writer = CounterexampleWriter(simulation, self._directory or Path())
        self._crashes: list[dict[str, Any]] = []
        self._first_collisions: dict[str, float | None] = {}
        self._first: RolloutResult | None = None
        bags, files = self._list_previous_files()
        for path in bags:
            validate_output_path(path, overwrite=overwrite)
        validate_overwrite(files, overwrite=overwrite)
        if self._directory and (path := self._directory / counterexamples.DIRECTORY).is_file():
            raise InputError(f"{path} is a file; expected a directory for the counterexamples")

    def estimate_bytes(self) -> int:
        settings, episode_count = self._simulation.settings, self._simulation.episode_count
        reading_count = min(settings.max_steps, MAX_BUFFERED_FRAMES)
        reading_count *= self._simulation.robot.sensor_count
        file_count = len({series[:2] for series in self._series})
        file_count *= min(settings.max_counterexamples, episode_count)
        series_bytes = len(self._series) * estimate_csv_bytes(reading_count, episode_count)
        return series_bytes + file_count * estimate_csv_bytes(reading_count)

    def remove_previous_files(self) -> None:
        """Delete a previous run's collisions, which must not appear to belong to this run."""
        bags, files = self._list_previous_files()
        for path in filter(Path.is_dir, bags):
            shutil.rmtree(path)
        for path in files:
            path.unlink()

    def add_result(self, model: Model, result: RolloutResult) -> None:
        series, sample = result.episodes.series, result.sample.path
        row = {**result.episodes.build_row(), "sample_episode": sample.episode}
        row |= describe_information(result.attack_setting.attack)
        if self._directory:
            files = self._writer.write_result(model, result)
            append_episode_rows(self._directory / EPISODES_FILE, result.episodes, files)
        self._rows[series] = row
        paths = sorted(result.paths, key=lambda path: path.episode != sample.episode)
        max_count = max(1, MAX_PATHS // len(self._series))
        self._paths += [series._asdict() | path._asdict() for path in paths[:max_count]]
        if row["collisions"]:
            self._first = min(self._first or result, result, key=_rank_collision)

    def finish_model(self, model: Model) -> None:
        """Record the first collision of `model`, and write its clean frames to a bag."""
        first, self._first = self._first, None
        self._first_collisions[model.name] = first.first_collision if first else None
        if not first:
            return
        series = first.episodes.series._replace(epsilon=first.first_collision)
        entry = describe_collision(series, first.sample, self._simulation.robot)
        entry = dict(
            self._writer.entries.get((model.name, entry["attack"], entry["episode"]), entry)
        )
        if self._directory:
            number, robot = self._model_names.index(model.name) + 1, self._simulation.robot
            entry["bag"] = "crash" if number == 1 else f"crash_{number}"
            path = self._directory / entry["bag"]
            write_bag(path, first.sample.recording, robot, BAG_PREFIX, overwrite=True)
        self._crashes.append(entry)

    def build_body(self) -> dict[str, Any]:
        """Return the keys of the summary for the results so far."""
        return {
            "results": [self._rows[series] for series in self._series if series in self._rows],
            "first_collision": self._first_collisions,
            "crashes": self._crashes,
            "counterexamples": counterexamples.sort_entries([*self._writer.entries.values()]),
            "paths": self._paths,
        }

    def _list_previous_files(self) -> tuple[list[Path], list[Path]]:
        """Return the collision bags and the counterexample files in the directory."""
        if not self._directory:
            return [], []
        paths = self._directory.glob("crash*")
        bags = [path for path in paths if re.fullmatch(r"crash(_\d+)?", path.name)]
        return bags, counterexamples.list_counterexample_files(self._directory)


def _rank_collision(result: RolloutResult) -> float:
    return float("inf") if result.first_collision is None else result.first_collision
