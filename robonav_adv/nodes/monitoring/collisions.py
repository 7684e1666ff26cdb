"""Stores the collisions of a simulated run as counterexamples, which its report plays."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robonav_adv.arrays import Frames, IndexArray
from robonav_adv.evaluation.closed_loop import EpisodeOptions, Simulation
from robonav_adv.evaluation.episodes.batch import Trajectory
from robonav_adv.evaluation.episodes.recorder import MAX_BUFFERED_READINGS, EpisodeRecorder
from robonav_adv.evaluation.metrics.outcomes import Series
from robonav_adv.models.policy import create_policy
from robonav_adv.results.counterexample_writer import CounterexampleWriter
from robonav_adv.results.counterexamples import sort_entries
from robonav_adv.results.csv_files import read_outcomes
from robonav_adv.results.run_directory import FRAMES_FILE
from robonav_adv.robot.spaces import Observation
from robonav_adv.simulation.environment import FRAMES_PER_EPISODE
from robonav_adv.simulation.rollout import run_rollout


def write_collisions(
    directory: Path, settings: Mapping[str, Any], collisions: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """Write the first `collisions` that repeat on the simulator alone, and return their entries.

    `settings` are those of the run's summary, and `directory` has its `frames.csv`.
    """
    names = EpisodeOptions.model_fields.keys() & settings.keys() - {"duration"}
    simulation = Simulation(EpisodeOptions.parse_values({name: settings[name] for name in names}))
    robot, writer = simulation.robot, CounterexampleWriter(simulation, directory)
    events = [e for e in collisions if e["steps"] * robot.sensor_count <= MAX_BUFFERED_READINGS]
    events = events[: simulation.settings.max_counterexamples]
    frames = [np.full((event["steps"], robot.sensor_count), np.nan, np.float32) for event in events]
    series_lists: list[list[Series]] = [[] for _ in events]
    for outcomes in read_outcomes(directory / FRAMES_FILE, robot.action_names):
        for event, attacked, series_list in zip(events, frames, series_lists, strict=True):
            steps = outcomes.frame - event["first_frame"]
            if (mask := (steps >= 0) & (steps < len(attacked))).any():
                attacked[steps[mask]] = outcomes.attacked[mask]
                series_list.append(outcomes.series)
    for event, attacked, series_list in zip(events, frames, series_lists, strict=True):
        # One entry cannot describe the errors of two attacks.
        if (
            len({s.attack for s in series_list if s.attack != "none"}) > 1
            or np.isnan(attacked).any()
        ):
            continue
        series = max(series_list, key=lambda s: np.inf if s.epsilon is None else s.epsilon)
        trajectory = _repeat_episode(simulation, series, event["episode"], attacked)
        if trajectory.path.collided:
            writer.write_collision(simulation.models[0], series, trajectory)
    return sort_entries([*writer.entries.values()])


def _repeat_episode(
    simulation: Simulation, series: Series, episode: int, attacked: Frames
) -> Trajectory:
    (model,), robot, window = simulation.models, simulation.robot, simulation.settings.filter_window
    environment, policy = simulation.get_environment(model), create_policy(model, robot)
    state, count = environment.reset(episode), len(attacked)
    recorder = EpisodeRecorder(robot, policy, state, count, capacity=count)

    def play_frames(clean: Observation, frame_numbers: IndexArray) -> Frames:
        return attacked[None, frame_numbers % FRAMES_PER_EPISODE]

    steps = run_rollout(environment, state, policy, count, play_frames, window, simulation.shield)
    for index, step in enumerate(steps):
        recorder.record_step(index, step)
    return recorder.build_trajectory(series, 0, window)
