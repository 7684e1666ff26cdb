import math

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from robonav_adv.simulation import Room, load_room
from robonav_adv.simulation.environment import Environment
from robonav_adv.simulation.progress import WallProgress

from support.simulation import simulate_frames

HALL = Room.from_floor("hall", shapely.box(0, 0, 4, 40))


def simulate_states(room, robot, pose, velocity, step_count):
    """Return the initial and all later states of one robot at a constant `velocity`."""
    environment = Environment(room, robot)
    states = [environment.replace_poses(environment.reset(0), [pose])]
    for _ in range(step_count):
        states.append(environment.compute_next_state(states[-1], [velocity]))
    return states


def test_episode_depends_only_on_number_and_seed(robot):
    batch = simulate_frames(robot, np.arange(200), 40, room="furnished")
    same_seed, other_seed = (simulate_frames(robot, 150, 40, seed, "furnished") for seed in (0, 1))
    np.testing.assert_array_equal(same_seed[0], batch[150])
    assert (other_seed[0, -1] != batch[150, -1]).any()


def test_branched_state_gives_same_trajectories(robot):
    environment = Environment(load_room("furnished"), robot, seed=2)

    def compute_trajectory(state, commands):
        rows = []
        for velocity in commands:
            rows.append(np.hstack([state.poses, environment.measure_ranges(state)]))
            state = environment.compute_next_state(state, velocity)
        return np.stack(rows), state

    commands = np.random.default_rng(0).uniform((0, -1), (2, 1), (15, 6, 2))
    expected, final_state = compute_trajectory(environment.reset(np.arange(6)), commands)
    assert 0 < final_state.collided.sum() < 6
    _, branch_state = compute_trajectory(environment.reset(np.arange(6)), commands[:5])
    for array in branch_state:
        array.flags.writeable = False
    assert (compute_trajectory(branch_state, -commands[5:])[0] != expected[5:]).any()
    np.testing.assert_array_equal(compute_trajectory(branch_state, commands[5:])[0], expected[5:])
    rows = np.array([4, 1, 4, 1])
    copies, _ = compute_trajectory(branch_state.select_robots(rows), commands[5:, rows])
    np.testing.assert_allclose(copies, expected[5:, rows], rtol=0, atol=1e-12)


def test_robot_drives_arc_at_constant_velocity(robot):
    state = simulate_states(HALL, robot, (2, 20, 0), (math.pi / 2, math.pi), 9)[-1]
    np.testing.assert_allclose(state.poses[0, :2], [2, 21], atol=1e-9)


@given(speed=st.floats(0.5, 100), heading=st.floats(-1, 1))
def test_robot_stops_at_thin_wall_at_any_speed(robot, speed, heading):
    room = Room.from_floor("thin", shapely.box(0, 0, 9, 40) - shapely.box(3, 1, 3.001, 39))
    state = simulate_states(room, robot, (2.5, 20, heading), (speed, 0), 9)[-1]
    assert state.collided[0]
    assert state.poses[0, 0] == pytest.approx(2.7, abs=0.01)


@pytest.mark.parametrize(
    ("velocity", "lower", "upper"), [((0.2, 0), 11.8, 12.1), ((0, 1), 0, 0), ((0.2, -1), 0, 0.5)]
)
def test_progress_counts_only_motion_along_wall(robot, velocity, lower, upper):
    initial_state, *states = simulate_states(HALL, robot, (1, 5, math.pi / 2), velocity, 540)
    progress = WallProgress(robot, initial_state)
    for state in states:
        progress.record_step(np.array([0]), state)
    assert lower <= progress.distances[0] <= upper
