"""Simulated readings for tests."""

import numpy as np

from robonav_adv.simulation import load_room
from robonav_adv.simulation.environment import Environment


def simulate_frames(robot, episodes, step_count, seed=0, room="l_shape"):
    """Return the (episodes, steps, sensors) readings while the robot's rule steers."""
    environment, frames = Environment(load_room(room), robot, seed), []
    state = environment.reset(episodes)
    for _ in range(step_count):
        frames.append(environment.measure_ranges(state))
        velocity = robot.velocities[robot.compute_rule_actions(frames[-1])]
        state = environment.compute_next_state(state, velocity)
    return np.stack(frames, axis=1)
