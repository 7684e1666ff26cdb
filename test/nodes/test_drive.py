"""An unarmed robot receives no command, and each stop condition stops and disarms an armed one."""

import math
import signal
import time
from contextlib import closing, contextmanager

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist, TwistStamped
from sensor_msgs.msg import LaserScan, Range

from robonav_adv.nodes.runtime.interlock import Interlock, VelocityCommand
from robonav_adv.nodes.runtime.options import DriveParameters

from support.mobile_base import LEFT_WALL_RANGES, MockBase
from support.node_runner import PIPELINE_NODES
from support.polling import wait_until
from support.ros import TRANSIENT_LOCAL_QOS, RosFixture, get_key_values

pytestmark = pytest.mark.ros


def start_pipeline(ros, *groups, **parameters):
    """Start a process for each group of node names, and return the processes."""
    options = {"model": "rule", "attack": "none", **parameters}
    return [ros.start_nodes(*group.split(), **options) for group in groups]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    with closing(RosFixture(tmp_path_factory.mktemp("drive"))) as ros:
        names = ("sonar", "attack", "decision", "drive")
        processes = dict(zip(names, start_pipeline(ros, *names), strict=True))
        base = MockBase(ros)
        base.nodes = processes
        yield base


def set_front_readings(base, value):
    base.ranges[10:15] = [value] * 5


@contextmanager
def inject_invalid_readings(base, value):
    yield lambda: set_front_readings(base, value)
    set_front_readings(base, 3.0)


@contextmanager
def disable_sensors(base, indices):
    yield lambda: base.disabled_sensors.update(indices)
    base.disabled_sensors.clear()


@contextmanager
def suspend_node(base, name):
    yield lambda: base.nodes[name].send_signal(signal.SIGSTOP)
    base.nodes[name].send_signal(signal.SIGCONT)


@contextmanager
def request_arming(base, armed):
    yield lambda: base.set_armed(armed)


@contextmanager
def add_second_publisher(base, message_type):
    ros, publishers = base.ros, []
    topic = {DiagnosticArray: "decision", LaserScan: "frame", Range: ros.topics[0]}[message_type]
    yield lambda: publishers.append(ros.create_publisher(topic, message_type, TRANSIENT_LOCAL_QOS))
    ros.node.destroy_publisher(publishers.pop())


# Name → (context manager that yields the fault's trigger, its argument, expected stop reason).
FAULTS = {
    "NaN readings": (inject_invalid_readings, math.nan, "sensor 11 has no recent valid reading"),
    "negative readings": (inject_invalid_readings, -1, "sensor 11 has no recent valid reading"),
    "zero readings": (inject_invalid_readings, 0, "sensor 11 has no recent valid reading"),
    "suspended drive node": (suspend_node, "drive", "stalled"),
    "disarm request": (request_arming, False, "the arm service received false"),
    "all sensors disabled": (disable_sensors, range(24), "sensor frames are missing"),
    "one sensor disabled": (disable_sensors, [4], "sensor frames are missing"),
    "suspended sonar node": (suspend_node, "sonar", "sensor frames are missing"),
    "suspended attack node": (suspend_node, "attack", "decisions"),
    "suspended decision node": (suspend_node, "decision", "decisions"),
    "second decision publisher": (add_second_publisher, DiagnosticArray, "second publisher"),
    "second frame publisher": (add_second_publisher, LaserScan, "second publisher"),
    "second sensor publisher": (add_second_publisher, Range, "second publisher"),
}


@pytest.mark.xdist_group("drive")
@pytest.mark.parametrize("name", FAULTS)
def test_drive_stops_and_disarms_in_time_on_fault(base, name):
    create_fault, argument, expected_reason = FAULTS[name]

    def check_stop():
        with create_fault(base, argument) as inject_fault:
            seconds = base.measure_stop_latency(inject_fault)
        time.sleep(0.1)
        last_line = base.ros.read_log(base.nodes["drive"]).splitlines()[-1]
        return seconds <= 0.3 and expected_reason in last_line

    # CPU contention adds to the node's own delay, so one attempt of four must meet the bound.
    assert any(check_stop() for _ in range(4))
    assert base.is_stopped_and_idle()


@pytest.mark.xdist_group("drive")
def test_arming_fails_while_sensor_is_timed_out(base):
    base.set_armed(False)
    base.disabled_sensors.add(4)
    expected = "not armed: sensor 5 has no recent valid reading"
    wait_until(lambda: base.set_armed().message == expected)
    base.disabled_sensors.clear()


def test_drive_publishes_nothing_while_unarmed_and_stops_on_shutdown(ros):
    ros.write_robot_file(velocity_stamped=True)
    _, drive = start_pipeline(ros, "sonar attack decision", "drive", max_linear=0.125)
    base, decisions = MockBase(ros, TwistStamped), ros.collect_messages("decision", DiagnosticArray)
    wait_until(lambda: len(decisions) > 20 and base.get_status())
    assert base.set_armed(False).success
    time.sleep(0.2)
    assert base.commands == []
    assert base.measure_stop_latency(drive.terminate) <= 0.3
    assert drive.wait() == 0
    assert max(linear for _, linear, _ in base.commands) == pytest.approx(0.125)


def test_guard_uses_unattacked_frame_and_counts_prevented_collision(ros):
    # The attack hides every obstacle ahead, so the rule keeps driving forward.
    options = {"model": "rule", "attack": "absorb:within=2", "sonars": "11-15"}
    pipeline = ros.start_nodes(*PIPELINE_NODES, **options)
    drive = ros.start_nodes("drive")
    base = MockBase(ros)

    def trigger_guard():
        base.ranges[:] = LEFT_WALL_RANGES
        base.measure_stop_latency(lambda: set_front_readings(base, 0.05))
        time.sleep(0.7)
        # Unlike the periodic status, the log cannot be late and cause a second attempt.
        return "Stopped and disarmed: the guard predicts" in ros.read_log(drive)

    def get_prevented_count():
        status = base.get_status()
        return status and int(get_key_values(status)["collisions_prevented"])

    wait_until(trigger_guard)
    assert wait_until(get_prevented_count) == 1
    assert base.is_stopped_and_idle()
    assert base.set_armed().message == "not armed: the guard predicts a collision"
    ros.stop_processes(pipeline)
    assert len(ros.read_summary()["closed_loop"]["prevented"]) == 1


def test_drive_rejects_disabled_guard_on_real_robot(ros):
    drive = ros.start_nodes("drive", guard="false")
    wait_until(lambda: "only in simulation" in ros.read_log(drive))
    assert not ros.node.count_publishers(f"{ros.prefix}/cmd_vel")


def test_controller_receives_clean_readings_until_armed_and_commands_drive(ros):
    options = {"model": "rule", "attack": "absorb:within=4", "sonars": "13", "controller": "true"}
    pipeline = ros.start_nodes("sonar", "attack", "controller", "control", "monitor", **options)
    ros.start_nodes("drive", **options)
    commands, readings = ros.create_publisher("controller/cmd_vel", Twist), []

    def publish_command(reading):
        readings.append(reading.range)
        commands.publish(command)

    command = Twist()
    command.linear.x, command.angular.z = 0.28, 0.01
    ros.node.create_subscription(
        Range, ros.resolve_name("attacked/sonar/us13"), publish_command, 10
    )
    base = MockBase(ros)
    wait_until(lambda: len(readings) > 20)
    assert set(readings) == {3.0}
    assert base.commands == []
    # A late frame disarms the robot, which also ends the attack.
    wait_until(lambda: base.start_moving() or readings[-1] == 5.0)
    assert (0.28, 0.01) in [command[1:] for command in base.commands]
    base.ranges[12] = -1
    wait_until(lambda: math.isnan(readings[-1]))
    base.ranges[12] = 3.0
    base.start_moving()
    command.linear.x = math.nan
    wait_until(lambda: base.commands[-1][1:] == (0, 0) and readings[-1] == 3.0)
    ros.stop_processes(pipeline)
    attacked = next(row for row in ros.read_summary()["results"] if row["attack"] != "none")
    assert attacked["confusion"]["attacked"][0][0] > 0
    assert sum(row["lost"] for row in ros.read_summary()["results"]) > 0


def test_interlock_times_out_on_decisions_for_old_frame(robot):
    interlock, ranges = Interlock(robot, DriveParameters()), np.float32(LEFT_WALL_RANGES)
    for frame in range(4):
        interlock.record_frame(frame, ranges, np.ones(24, bool), now=frame / 9)
        interlock.record_decision(0, VelocityCommand(1.0, 0.5), now=frame / 9)
        assert interlock.apply_decision()
        assert (interlock.find_stop_reason(frame / 9) is None) == (frame < 3)
    assert interlock.command == (0.5, 0.25)


@pytest.mark.parametrize(("is_stamped", "message_type"), [(False, TwistStamped), (True, Twist)])
def test_arming_fails_when_base_subscribes_to_other_type(ros, is_stamped, message_type):
    ros.write_robot_file(velocity_stamped=is_stamped)
    ros.start_nodes("sonar", "attack", "decision", "drive", model="rule", attack="none")
    base, decisions = MockBase(ros, message_type), ros.collect_messages("decision", DiagnosticArray)
    wait_until(lambda: len(decisions) > 10)
    response = base.set_armed()
    assert not response.success
    assert f"expect geometry_msgs/msg/{message_type.__name__}," in response.message
    assert "velocity_stamped" in response.message


def test_drive_stops_on_non_finite_model_output(ros, robot):
    (ros.directory / "unstable.py").write_text(
        "import numpy as np\n"
        "def compute_scores(ranges):\n"
        "    return np.where(ranges[:, :1] == 2.5, np.nan, [[1.0, 0, 0, 0]])\n"
    )
    model = {"model": "unstable:compute_scores", "model_classes": ",".join(robot.action_names)}
    nodes = ros.start_nodes("sonar", "attack", "decision", "drive", attack="none", **model)
    base = MockBase(ros)

    def check_stop():
        base.ranges[0] = 3.0
        seconds = base.measure_stop_latency(lambda: base.ranges.__setitem__(0, 2.5))
        # On a loaded machine, a late frame can stop the robot first.
        return seconds <= 0.3 and base.is_stopped_and_idle() and "not finite" in ros.read_log(nodes)

    assert any(check_stop() for _ in range(4))
    assert not base.set_armed().success
