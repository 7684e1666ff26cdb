"""Latency, acceleration limits and steering, against closed forms."""

import math

import numpy as np
import pytest
import shapely

from robonav_adv.errors import InputError
from robonav_adv.robot import Robot
from robonav_adv.simulation import Room
from robonav_adv.simulation.environment import Environment

ROOM = Room.from_floor("hall", shapely.box(-20, -20, 20, 20))


def create_environment(**keys):
    return Environment(ROOM, Robot.parse_values({"rate": 10, "sonars": [{"degrees": 0}], **keys}))


def apply_commands(commands, **keys):
    """Return the final state of a robot that starts at the origin."""
    environment = create_environment(**keys)
    state = environment.replace_poses(environment.reset(0), [(0, 0, 0)])
    for command in commands:
        state = environment.compute_next_state(state, [command])
    return state


@pytest.mark.parametrize("latency", [0, 0.03, 0.1, 0.25, 0.3])
def test_latency_delays_motion_by_exact_duration(latency):
    assert apply_commands([(1, 0)] * 10, command_latency=latency).poses[0, 0] == pytest.approx(
        1 - latency
    )
    state = apply_commands([(1, 0)] * 5 + [(0, 0)] * 5, command_latency=latency)
    assert state.poses[0, 0] == pytest.approx(0.5)


def test_acceleration_limit_gives_exact_braking_distance():
    states = [
        apply_commands([(1, 0)] * 20 + [(0, 0)] * count, max_linear_acceleration=0.8)
        for count in (0, 5, 20)
    ]
    assert [state.velocities[0, 0] for state in states] == pytest.approx([1, 0.6, 0])
    assert states[0].poses[0, 0] == pytest.approx(2 - 1 / 1.6)
    assert states[2].poses[0, 0] - states[0].poses[0, 0] == pytest.approx(1 / 1.6)


def test_angular_acceleration_limit_does_not_limit_speed():
    state = apply_commands([(1, -3)] * 10, max_angular_acceleration=2)
    assert (*state.velocities[0], state.poses[0, 2]) == pytest.approx((1, -2, -1))


@pytest.mark.parametrize("speed", [0, 0.5, -0.5])
def test_ackermann_robot_turns_on_minimum_radius(speed):
    state = apply_commands([(speed, 9)] * 10, wheelbase=0.3, max_steering_degrees=30)
    radius = 0.3 / math.tan(math.radians(30))
    x, y, heading = state.poses[0]
    assert heading == pytest.approx(abs(speed) / radius)
    assert math.hypot(x, y - math.copysign(radius, speed)) == pytest.approx(radius)


def test_branched_state_keeps_queued_commands():
    environment = create_environment(command_latency=0.1)
    state = environment.compute_next_state(environment.reset([0, 1]), [(0.1, 0), (0.2, 0)])
    state = environment.compute_next_state(state.select_robots([1, 1, 0]), np.zeros((3, 2)))
    assert state.velocities[:, 0].tolist() == [0.2, 0.2, 0.1]


def test_wheelbase_requires_steering_limit():
    with pytest.raises(InputError, match="wheelbase and max_steering_degrees"):
        create_environment(wheelbase=0.3)
