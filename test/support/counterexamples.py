"""Run directories with counterexample files, from rollouts whose readings are all too long."""

import csv
import json

import numpy as np

import robonav_adv as ra
from robonav_adv.robot import Robot
from robonav_adv.simulation import load_room
from robonav_adv.simulation.environment import Environment

from support.runs import create_episode_row, create_summary

MAX_STEPS = 250
GOAL = [1.0, 1.0]


def create_lidar_robot(beam_count):
    lidar = {"count": beam_count, "first_degrees": -135, "last_degrees": 135}
    return Robot.model_validate({"radius": 0.2, "rate": 10, "max_range": 10, "lidar": lidar})


def compute_commands(robot, ranges):
    """Apply the robot's rule or, for a lidar, turn in place within 0.6 m of a wall ahead."""
    if robot.rule:
        velocities = np.array([(action.linear, action.angular) for action in robot.actions])
        return velocities[robot.compute_rule_actions(ranges)]
    is_blocked = ranges[:, np.abs(robot.angles) < 1.5].min(axis=1, keepdims=True) < 0.6
    return np.where(is_blocked, [0.0, -1.0], [0.25, 0.0])


def run_episode(environment, episode, error):
    """Return the rows of a counterexample file, the clean commands and the final state."""
    robot, state, rows, clean_commands = environment.robot, environment.reset([episode]), [], []
    while len(rows) < MAX_STEPS and not state.collided[0]:
        clean = environment.measure_ranges(state)
        attacked = np.minimum(clean + error, robot.max_range)
        command = compute_commands(robot, attacked)
        rows.append([len(rows), *state.poses[0], *command[0], *clean[0], *attacked[0]])
        clean_commands.append(compute_commands(robot, clean)[0].tolist())
        state = environment.compute_next_state(state, command)
    return np.array(rows), clean_commands, state


def write_collision_run(directory, robot=None, model="net", epsilon=0.8, episode_count=2):
    """Write a `simulate` run in which every attacked episode collides, and return its summary."""
    robot, room = robot or ra.load_robot("scitos_g5"), load_room("rectangle")
    environment, entries, paths = Environment(room, robot), [], []
    (directory / "counterexamples").mkdir(parents=True)
    numbers = range(1, robot.sensor_count + 1)
    header = ["step", "x", "y", "heading", "linear", "angular"]
    header += [f"{name}_{number}" for name in ("clean", "attacked") for number in numbers]
    for episode in range(episode_count):
        rows, clean_commands, state = run_episode(environment, episode, epsilon)
        assert state.collided[0]
        path = directory / f"counterexamples/{episode}.csv"
        with path.open("w", newline="") as file:
            csv.writer(file).writerow(header)
            np.savetxt(file, rows, "%.6g", ",")
        details = {"goal": GOAL, "final_pose": state.poses[0].tolist()}
        details["clean_path"] = run_episode(environment, episode, 0)[0][:, 1:3].tolist()
        path.with_suffix(".json").write_text(
            json.dumps(details | {"clean_commands": clean_commands})
        )
        series = {"model": model, "attack": "crash", "epsilon": epsilon, "episode": episode}
        file_name = path.relative_to(directory).as_posix()
        entries.append(series | {"time": len(rows) / robot.rate, "file": file_name})
        paths.append(series | {"collided": True, "points": rows[::5, 1:3].tolist(), "goal": GOAL})
    results = [create_episode_row(0.0, 0, "none"), create_episode_row(epsilon, episode_count)]
    summary = create_summary(
        "simulate",
        *(row | {"model": model} for row in results),
        robot=robot.model_dump(mode="json"),
        room={"name": room.name, "walls": room.walls.round(3).tolist()},
        counterexamples=entries,
        paths=paths,
    )
    (directory / "summary.json").write_text(json.dumps(summary))
    return summary
