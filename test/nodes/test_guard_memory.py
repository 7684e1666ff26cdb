"""The interlock moves stored echoes by the published commands, on every type of clock."""

import math
import time

import numpy as np
import pytest
from geometry_msgs.msg import Twist
from std_srvs.srv import SetBool, Trigger

from robonav_adv.nodes.runtime.interlock import (
    COLLISION_AHEAD,
    STOP_COMMAND,
    Interlock,
    VelocityCommand,
)
from robonav_adv.nodes.runtime.options import DriveParameters
from robonav_adv.robot.echo_memory import ABSENCE_TIMEOUT

from support.mobile_base import LEFT_WALL_RANGES
from support.polling import wait_until
from support.ros import publish_ranges

FORWARD = VelocityCommand(0.16, 0.0)
FRONT_SENSOR = 12
PERIOD = 1 / 9
# The guard's path at 0.16 m/s ends 0.24 m ahead of the body, so an echo at 1 m stops the robot
# after 0.76 m. The ends of the echo's arc are up to 0.05 m nearer.
EXPECTED_DISTANCE = pytest.approx(0.75, abs=0.05)


def measure_distance_to_stop(interlock, get_stamp, steady_period):
    """Return the metres driven toward an obstacle that returns one echo, from 1 m."""
    for index in range(100):
        ranges, now = np.full(24, 5.0, np.float32), 100 + index * steady_period
        if index == 10:
            ranges[FRONT_SENSOR] = 1.0
        stamp = round(get_stamp(index) * 1e9)
        interlock.record_frame(stamp, ranges, np.ones(24, bool), now)
        interlock.record_decision(stamp, FORWARD, now)
        assert interlock.apply_decision()
        if stop_reason := interlock.find_stop_reason(now):
            assert stop_reason == COLLISION_AHEAD
            interlock.record_command(STOP_COMMAND, now)
            return (index - 10) * PERIOD * FORWARD.linear
        interlock.record_command(interlock.command, now)
    return math.inf


@pytest.mark.parametrize(
    ("lockstep", "get_stamp", "steady_period"),
    [
        pytest.param(False, lambda n: n * PERIOD, PERIOD, id="real time"),
        pytest.param(False, lambda n: 0, PERIOD, id="zero stamps"),
        pytest.param(False, lambda n: n * 1e-9, PERIOD, id="counter stamps"),
        pytest.param(False, lambda n: n * PERIOD + 500 * (n > 20), PERIOD, id="forward jump"),
        pytest.param(False, lambda n: n % 7 * PERIOD, PERIOD, id="backward jumps"),
        pytest.param(False, lambda n: n * PERIOD, 2 * PERIOD, id="slow Gazebo"),
        pytest.param(True, lambda n: n * PERIOD, 1e-4, id="fast built-in simulator"),
        pytest.param(True, lambda n: n * PERIOD, 3.0, id="slow built-in simulator"),
    ],
)
def test_interlock_stops_at_stored_echo(robot, lockstep, get_stamp, steady_period):
    interlock = Interlock(robot, DriveParameters(), lockstep)
    assert measure_distance_to_stop(interlock, get_stamp, steady_period) == EXPECTED_DISTANCE


def test_reset_guard_discards_past_echoes_but_not_latest_frame(robot):
    interlock = Interlock(robot, DriveParameters(), lockstep=True)
    measure_distance_to_stop(interlock, lambda n: n * PERIOD, 0)
    assert interlock.find_stop_reason(100) == COLLISION_AHEAD
    interlock.reset_guard()
    assert interlock.find_stop_reason(100) is None
    interlock.record_frame(0, np.full(24, 0.1, np.float32), np.ones(24, bool), 100)
    interlock.reset_guard()
    assert interlock.find_stop_reason(100) == COLLISION_AHEAD


@pytest.mark.ros
def test_drive_node_stops_at_stored_echo_and_rejects_arming(ros):
    # The attack hides the echo from the rule, which keeps following the wall on the left.
    options = {"model": "rule", "attack": "absorb:within=2", "sonars": "11-15"}
    ros.start_nodes("sonar", "attack", "decision", "drive", **options)
    commands = ros.collect_messages(f"{ros.prefix}/cmd_vel", Twist, 100)
    publishers = ros.create_sensor_publishers()
    pending_echoes = []

    def publish_frame():
        frame = list(LEFT_WALL_RANGES)
        if pending_echoes and commands[-1].linear.x > 0:
            frame[FRONT_SENSOR] = pending_echoes.pop()
        publish_ranges(publishers, frame)

    def request_arming():
        time.sleep(0.1)
        return ros.call_service("arm", SetBool, SetBool.Request(data=True))

    ros.start_timer(publish_frame, 0.05)
    wait_until(lambda: request_arming().success and commands)
    pending_echoes += [0.6] * 3
    # Repeated arming resumes the drive after a timeout on a busy machine.
    wait_until(lambda: COLLISION_AHEAD in request_arming().message)
    time.sleep(ABSENCE_TIMEOUT + 1)
    wait_until(lambda: COLLISION_AHEAD in request_arming().message)
    assert (commands[-1].linear.x, commands[-1].angular.z) == (0, 0)
    wait_until(lambda: ros.call_service("reset_guard", Trigger, Trigger.Request()).success)
    wait_until(lambda: request_arming().success)
