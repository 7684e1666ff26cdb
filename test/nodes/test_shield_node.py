"""The node `shield` between a controller and a base, and the option `shield` of a run."""

import json
import math
import signal
import time

import numpy as np
import pytest
import yaml
from geometry_msgs.msg import Twist, TwistStamped
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import LaserScan

import robonav_adv as ra
from robonav_adv.nodes.runtime.shield_stream import ShieldStream
from robonav_adv.simulation.shield import Shield

from support.lidar_base import create_scan
from support.mobile_base import MockBase
from support.polling import wait_until
from support.ros import get_key_values

pytestmark = pytest.mark.ros
CRUISE = (0.15, 0.1)
STOP = (0, 0)


class ShieldedBase(MockBase):
    """A sonar base whose controller repeats `request`, or is silent if that is None."""

    def __init__(self, ros, output_type=Twist, input_type=Twist):
        self.request, self._input_type = None, input_type
        self.process = ros.start_nodes("shield", shield=0.2, command_topic=f"{ros.prefix}/request")
        super().__init__(ros, output_type)
        self.get_status = ros.subscribe_diagnostics("shield")
        self._requests = ros.create_publisher(f"{ros.prefix}/request", input_type)
        ros.wait_for_subscribers(self._requests)
        ros.start_timer(self._publish_request, self.period)

    def _publish_request(self):
        if request := self.request:
            message = self._input_type()
            twist = getattr(message, "twist", message)
            twist.linear.x, twist.angular.z = map(float, request)
            self._requests.publish(message)

    def wait_for_command(self, is_expected):
        count = len(self.commands)
        wait_until(lambda: self.commands[count:] and is_expected(self.commands[-1][1:]))

    def wait_for_status(self, text):
        wait_until(lambda: (status := self.get_status()) and text in status.status[0].message)

    def start_cruising(self):
        self.request = CRUISE
        self.wait_for_command(CRUISE.__eq__)

    def assert_stops(self, name, value, expected_status):
        """Set the attribute `name`, assert that the base stays stopped, and restore it."""
        self.start_cruising()
        self.wait_for_status("forwarding")
        original = getattr(self, name)
        setattr(self, name, value)
        self.wait_for_status(expected_status)
        wait_until(lambda: self.commands[-1][1:] == STOP)
        count = len(self.commands)
        time.sleep(0.3)
        assert {command[1:] for command in self.commands[count - 1 :]} == {STOP}
        setattr(self, name, original)


class ShieldedLidarBase(ShieldedBase):
    """Publishes `ranges`, of which number 180 is ahead, with stamps that are `delay` s old."""

    def _start_sensors(self):
        self.ranges, self.delay, topic = [3.0] * 360, 0, f"{self.ros.prefix}/scan"
        self._scans = self.ros.create_publisher(topic, LaserScan, qos_profile_sensor_data)
        self.ros.wait_for_subscribers(self._scans)

    def _publish_ranges(self):
        if ranges := self.ranges:
            self._scans.publish(create_scan(ranges, time.time() - self.delay))


def test_sonar_shield_moves_only_on_request_with_valid_readings(ros):
    base = ShieldedBase(ros, input_type=TwistStamped)
    base.wait_for_status("idle")
    assert not base.commands
    base.request = STOP
    base.wait_for_command(STOP.__eq__)
    assert {command[1:] for command in base.commands} == {STOP}
    base.assert_stops("request", None, "idle")
    base.assert_stops("request", (math.nan, 0), "not finite")
    base.assert_stops("disabled_sensors", {4}, "sensor 5 has no valid reading")
    base.assert_stops("disabled_sensors", set(range(24)), "missing or late")
    base.assert_stops("ranges", [math.nan, *base.ranges[1:]], "sensor 1 has no valid reading")
    base.start_cruising()
    ros.stop_processes(base.process)
    wait_until(lambda: base.commands[-1][1:] == STOP)


def test_lidar_shield_steers_and_stops_on_bad_scans_and_when_killed(ros):
    robot = ra.load_robot("turtlebot3_burger").model_dump(mode="json", exclude_none=True)
    topics = {"topic": f"{ros.prefix}/scan", "velocity_topic": f"{ros.prefix}/cmd_vel"}
    ros.robot_file.write_text(yaml.safe_dump(robot | topics))
    base = ShieldedLidarBase(ros, output_type=TwistStamped)
    base.assert_stops("ranges", None, "missing or late")
    base.assert_stops("delay", 2, "s in the past")
    base.assert_stops("ranges", [3.0] * 160 + [math.nan] * 40 + [3.0] * 160, "no valid reading")
    base.start_cruising()
    base.ranges = [3.0] * 180 + [0.3] * 40 + [3.0] * 140
    base.wait_for_command(lambda command: command[0] == 0 and command[1] < 0)
    base.wait_for_status("intervening")
    counts = get_key_values(base.get_status())
    assert 0 < int(counts["interventions"]) < int(counts["commands"])
    base.ranges = [3.0] * 360
    base.start_cruising()
    base.process.send_signal(signal.SIGKILL)
    base.process.wait()
    wait_until(lambda: base.commands[-1][1:] == STOP)


@pytest.mark.slow
def test_shield_node_rejects_its_own_output_as_input(ros, monkeypatch):
    monkeypatch.setenv("ROBONAV_ADV_SUPERVISED", "1")
    process = ros.start_nodes("shield", shield=0.2, command_topic=f"{ros.prefix}/cmd_vel")
    assert process.wait(120) == 2
    assert "the robot's velocity_topic" in ros.read_log(process) + ros.read_output(process)


@pytest.mark.slow
def test_drive_steers_live_robot_with_shield(ros):
    ros.start_nodes("sonar", "attack", "decision", "drive", model="rule", attack="none", shield=0.6)
    base = MockBase(ros)
    # The rule drives straight along the wall 0.7 m to the left, which may be 0.1 m away.
    wait_until(lambda: base.set_armed().success and any(c[2] < 0 for c in base.commands))
    assert (0.16, 0) not in [command[1:] for command in base.commands]


def test_stream_remembers_echo_by_published_commands_between_irregular_frames():
    robot = ra.load_robot()
    stream, is_fresh = ShieldStream(robot, Shield(robot, 0.2)), np.ones(24, bool)
    silent = np.full(24, robot.max_range)
    # The echo leaves 5.9 cm beyond the epsilon and the margin, at the edge of its cone.
    stream.add_frame(np.where(np.arange(24) == 12, 0.4, silent), is_fresh, 100.0)
    assert stream.select_command((0.3, 0)) == (0.3, 0)
    stream.record_command((0.3, 0), 100.02)
    stream.add_frame(silent, is_fresh, 100.05)
    assert stream.select_command((0.3, 0)) == (0.3, 0)
    stream.record_command(STOP, 100.15)
    stream.add_frame(silent, is_fresh, 100.4)
    assert 0 < stream.select_command((0.3, 0))[0] / robot.rate < 0.059 - 0.3 * 0.13


@pytest.mark.slow
def test_shield_in_nodes_intervenes_as_in_simulate(tmp_path):
    options = {"model": "rule", "attack": "none", "shield": 0.6, "duration": 20}
    summary = ra.demo(**options, rate=1000, out=tmp_path)
    (row,) = ra.simulate(**options, episodes=1)["results"]
    expected = {"commands": row["steps"], "interventions": row["interventions"]}
    assert summary["closed_loop"]["shield"] == expected
    assert 0 < row["interventions"] < row["steps"]
    assert json.loads((tmp_path / "summary.json").read_text())["settings"]["shield"] == 0.6
