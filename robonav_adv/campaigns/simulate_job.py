"""The `simulate` job: one model in one room, under all attacks and epsilons of an experiment."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from robonav_adv.campaigns.job import JobRow, LoadedJob
from robonav_adv.evaluation.closed_loop import RolloutResult, Simulation
from robonav_adv.evaluation.episodes.results import EpisodeOutcomes
from robonav_adv.models import Model
from robonav_adv.models.policy import create_policy
from robonav_adv.models.policy_files.policy import PolicyModel
from robonav_adv.results.simulation_output import SimulationOutput
from robonav_adv.robot import Robot

MIN_PROGRESS_FRACTION = 0.05
"""Of the distance that the robot would cover at its maximum speed."""
PROBE_FRAME_COUNT = 256


def run_simulate_job(loaded: LoadedJob) -> JobRow:
    """Return `rows`, in the order of `list_attack_settings`, and `counterexamples`.

    Each counterexample has its summary `entry`, and the text of its `csv` and `json` file.
    """
    simulation = Simulation(loaded.options.model_copy(update={"room": loaded.source}))
    model, robot, results = loaded.model, loaded.inputs.robot, {}
    with TemporaryDirectory() as name:
        output = SimulationOutput(simulation, Path(name), overwrite=False)
        for result in simulation.run_sweep(model, run_tasks=loaded.run_tasks):
            output.add_result(model, result)
            results[result.episodes.series[1:]] = result
        body = output.build_body()
        counterexamples = [_read_counterexample(Path(name), e) for e in body["counterexamples"]]
    commands = np.concatenate([result.frames.command for result in results.values()])
    speeds = robot.velocities[:, 0] if model.classes else np.nan_to_num(commands[:, 0])
    epsilons = [r.first_collision for r in results.values() if r.first_collision is not None]
    shared = {
        "first_collision": min(epsilons, default=None),
        "constant": _is_constant(model, robot, commands),
    }
    rows = [
        {key: value for key, value in row.items() if key != "model"}
        | _describe_episodes(results[row["attack"], row["epsilon"]], float(np.abs(speeds).max()))
        | shared
        for row in body["results"]
    ]
    return {"rows": rows, "counterexamples": counterexamples}


def _read_counterexample(directory: Path, entry: dict[str, Any]) -> dict[str, Any]:
    path = directory / entry["file"]
    texts = {name: path.with_suffix(f".{name}").read_text("utf-8") for name in ("csv", "json")}
    return {"entry": entry, **texts}


def _describe_episodes(result: RolloutResult, max_speed: float) -> JobRow:
    episodes = result.episodes
    max_distance = max_speed * float(episodes.seconds.mean())
    return {
        "min_progress": round(MIN_PROGRESS_FRACTION * max_distance, 3),
        "goal_episodes": int(episodes.has_goal.sum()),
        "episode_metrics": _list_episode_metrics(episodes),
    }


def _list_episode_metrics(episodes: EpisodeOutcomes) -> dict[str, list[Any]]:
    """Map each metric to its value in each episode, or to whether the episode counts against it."""
    missed_goal = episodes.has_goal & ~episodes.reached_goal
    keys = ("least_clearance", "progress", "rule_agreement", "stalled")
    arrays = {key: np.nan_to_num(getattr(episodes, key)) for key in keys}
    arrays |= dict.fromkeys(("collisions", "collision_rate", "first_collision"), episodes.collided)
    arrays |= dict.fromkeys(("success_rate", "goals_reached"), missed_goal)
    arrays["timeouts"] = missed_goal & ~episodes.collided
    arrays["time_to_goal"] = episodes.seconds * episodes.reached_goal
    arrays["intervention_rate"] = episodes.interventions / episodes.steps
    arrays["lost"] = episodes.lost > 0
    return {key: array.tolist() for key, array in arrays.items()}


def _is_constant(model: Model, robot: Robot, commands: np.ndarray) -> bool:
    """Whether the (steps, 2) `commands`, and those on random observations, are all the same."""
    if (commands != commands[0]).any():
        return False
    # Any policy may drive straight for the whole of a short episode.
    rng, shape = np.random.default_rng(0), (PROBE_FRAME_COUNT, robot.sensor_count)
    fractions = rng.random((PROBE_FRAME_COUNT, 1)) ** 2 * rng.uniform(0.5, 1, shape)
    ranges = robot.min_range + (robot.max_range - robot.min_range) * fractions
    space = create_policy(model, robot).action_space
    if isinstance(model, PolicyModel):
        model = model.bind_goal(rng.normal(0, 2, (PROBE_FRAME_COUNT, 2)))
    probed = space.to_velocity(model.compute_scores(ranges.astype(np.float32)))
    return bool(np.allclose(probed, commands[0], rtol=0, atol=1e-6))
