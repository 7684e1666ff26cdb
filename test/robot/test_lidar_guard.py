"""The collision guard on a lidar, and on a base with latency and limited acceleration."""

import numpy as np
import pytest
import shapely

from robonav_adv.robot import Robot
from robonav_adv.robot.collision_guard import CollisionGuard
from robonav_adv.simulation import Room
from robonav_adv.simulation.environment import Environment

FORWARD, BACK = (0.2, 0), (-0.2, 0)


def create_robot(count=360, **changes):
    lidar = {"count": count, "first_degrees": 0, "last_degrees": 360 - 360 / count}
    return Robot(**{"lidar": lidar, "radius": 0.1, "min_range": 0.12, "rate": 10, **changes})


def create_guard(readings, count=360):
    """Return a guard after one frame without an echo, except for `readings` by beam index."""
    guard, ranges = CollisionGuard(create_robot(count)), np.full(count, 5.0)
    ranges[list(readings)] = list(readings.values())
    guard.add_frame(ranges)
    return guard


@pytest.mark.parametrize(
    ("readings", "blocks_forward", "blocks_back"),
    [
        ({0: 0.3}, True, False),
        ({0: 0.4}, False, False),
        ({0: 0.12}, True, False),
        ({180: 0.12}, False, True),
        ({90: 0.14, 270: 0.14}, False, False),
        (dict.fromkeys(range(0, 360, 7), np.nan), False, False),
        (dict.fromkeys(range(-6, 6), np.nan), True, False),
        (dict.fromkeys(range(150, 210), np.nan), False, True),
        ({index: np.nan for index in range(360) if index % 4}, True, True),
    ],
)
def test_guard_rejects_only_direction_with_echo_or_blind_sector(
    readings, blocks_forward, blocks_back
):
    guard = create_guard(readings)
    assert guard.predict_collision(*FORWARD) == blocks_forward
    assert guard.predict_collision(*BACK) == blocks_back


@pytest.mark.parametrize(
    ("count", "is_fresh", "persists"), [(360, True, False), (360, False, True), (36, True, True)]
)
def test_lost_echo_persists_unless_valid_beams_exclude_thin_obstacle(count, is_fresh, persists):
    guard = create_guard({0: 0.3}, count)
    guard.memory.move_robot(*FORWARD, 0.1)
    guard.add_frame(np.full(count, 5.0), np.full(count, is_fresh))
    assert guard.predict_collision(*FORWARD) == persists


@pytest.mark.parametrize("dynamics", [{}, {"command_latency": 1}, {"max_linear_acceleration": 0.1}])
def test_guard_stops_base_before_wall_with_its_own_dynamics(dynamics):
    robot = create_robot(40, **dynamics)
    environment = Environment(Room.from_floor("", shapely.box(-3, -3, 3, 3)), robot)
    state = environment.replace_poses(environment.reset(0), [[0, 0, 0]])
    guard, command = CollisionGuard(robot), (0.5, 0)
    while command[0] or state.velocities.any():
        guard.add_frame(environment.measure_ranges(state)[0])
        command = (0, 0) if guard.predict_collision(*command) else command
        guard.memory.move_robot(*command, 0.1)
        state = environment.compute_next_state(state, [command])
        assert not state.collided[0]
    assert state.clearance[0] < 0.7
