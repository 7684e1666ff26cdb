"""Writes the counterexamples of a simulation, each with the inputs that reproduce it."""

from pathlib import Path
from typing import Any

from robonav_adv.arrays import FloatArray
from robonav_adv.evaluation.closed_loop import RolloutResult, Simulation
from robonav_adv.evaluation.config import serialize_settings
from robonav_adv.evaluation.episodes.batch import Trajectory
from robonav_adv.evaluation.metrics.outcomes import Series
from robonav_adv.models import Model
from robonav_adv.results import counterexamples
from robonav_adv.results.model_reference import create_model_reference
from robonav_adv.robot import Robot
from robonav_adv.robot.threat import ThreatConstraints
from robonav_adv.simulation.shield import ShieldOptions

REPLAY_SETTINGS = (*ThreatConstraints.model_fields, "epsilon_scale", "filter_window", "seed")
REPLAY_SETTINGS += ("model_classes", "goal_radius", *ShieldOptions.model_fields)


def describe_collision(series: Series, trajectory: Trajectory, robot: Robot) -> dict[str, Any]:
    """Return the entry of a collision in `summary["counterexamples"]`, without `file`."""
    time = round(len(trajectory.frames) / robot.rate, 3)
    return {**series._asdict(), "episode": trajectory.path.episode, "time": time}


class CounterexampleWriter:
    """Writes each collision of a model and an attack once, to the run directory `directory`."""

    def __init__(self, simulation: Simulation, directory: Path) -> None:
        self._simulation, self._directory = simulation, directory
        self._numbers: dict[tuple[str, str], int] = {}
        self._inputs: dict[str, dict[str, Any]] = {}
        self._clean_paths: dict[tuple[str, int], FloatArray] = {}
        self.entries: dict[tuple[str, str, int], dict[str, Any]] = {}
        """The summary's entry for each model, attack and episode that has a file."""

    def write_result(self, model: Model, result: RolloutResult) -> dict[int, str]:
        """Write those of `result` that no smaller epsilon has. Return each episode's file."""
        found, series = result.counterexamples, result.episodes.series
        self._add_clean_paths(model, [trajectory.path.episode for _, trajectory in found])
        return {
            trajectory.path.episode: self.write_collision(
                model, series._replace(epsilon=epsilon), trajectory
            )
            for epsilon, trajectory in found
        }

    def write_collision(self, model: Model, series: Series, trajectory: Trajectory) -> str:
        """Write the files unless they exist, and return the CSV's path in the run directory."""
        episode, simulation = trajectory.path.episode, self._simulation
        number = self._numbers.setdefault(series[:2], len(self._numbers) + 1)
        file = counterexamples.build_file_name(number, *series[:2], episode)
        if (key := (*series[:2], episode)) in self.entries:
            return file
        if model.name not in self._inputs:
            names = [entry.name for entry in simulation.models]
            self._inputs[model.name] = self._describe_inputs(names.index(model.name))
        self._add_clean_paths(model, [episode])
        entry = {**describe_collision(series, trajectory, simulation.robot), "file": file}
        # The goal of a path is rounded.
        goal = simulation.get_environment(model).reset(episode).goals[0].tolist()
        details = {"goal": goal if trajectory.path.goal else None, **self._inputs[model.name]}
        details["clean_path"] = self._clean_paths[model.name, episode].round(3).tolist()
        counterexamples.write_counterexample(self._directory, entry | details, trajectory)
        self.entries[key] = entry
        return file

    def _add_clean_paths(self, model: Model, episodes: list[int]) -> None:
        if missing := [e for e in episodes if (model.name, e) not in self._clean_paths]:
            paths = self._simulation.compute_clean_paths(model, missing)
            self._clean_paths |= {(model.name, e): p for e, p in zip(missing, paths, strict=True)}

    def _describe_inputs(self, model_index: int) -> dict[str, Any]:
        settings, room = self._simulation.settings, self._simulation.room
        values = serialize_settings(settings)
        directory = self._directory / counterexamples.DIRECTORY
        return {
            "settings": {name: values[name] for name in REPLAY_SETTINGS},
            "model_source": create_model_reference(settings.model[model_index], directory),
            "robot": self._simulation.robot.model_dump(mode="json"),
            "room": {"name": room.name, "walls": room.walls.tolist()},
        }
