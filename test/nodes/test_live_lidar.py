"""The nodes on a lidar robot that does not wait for them."""

import math

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist
from rclpy.qos import qos_profile_sensor_data
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import LaserScan
from visualization_msgs.msg import MarkerArray

import robonav_adv as ra
from robonav_adv.recordings.frame_codec import FrameCodec
from robonav_adv.recordings.goal_tracker import NavigationState
from robonav_adv.recordings.observation_codec import encode_observation

from support.lidar_base import MockLidarBase, create_scan, write_lidar_robot
from support.polling import wait_until
from support.ros import TRANSIENT_LOCAL_QOS, get_key_values

pytestmark = pytest.mark.ros


def use_drlnav(ros, shared):
    write_lidar_robot(ros, shared / "policies/drlnav")
    ros.default_parameters["model"] = shared / "policies/drlnav/policy.yaml"


def test_lidar_robot_moves_only_toward_goal_with_odometry_and_valid_beams(ros, shared):
    use_drlnav(ros, shared)
    nodes = ros.start_nodes("sonar", "attack", "decision", "drive", attack="none")
    decisions = ros.collect_messages("decision", DiagnosticArray)
    events = ros.collect_messages("events", DiagnosticArray)
    base = MockLidarBase(ros)
    base.ranges = ranges = [3.0 if index % 17 else 0.0 for index in range(360)]

    def assert_stands_while_armed():
        count = len(decisions)
        wait_until(
            lambda: decisions[count:] and get_key_values(decisions[-1]).get("idle") == "no goal"
        )
        wait_until(lambda: base.set_armed().success and base.commands[-1:])
        wait_until(lambda: base.commands[-1][1:] == (0, 0))
        count = len(base.commands)
        wait_until(lambda: base.set_armed().success and len(base.commands) > count + 5)
        assert {command[1:] for command in base.commands[count:]} == {(0, 0)}

    def assert_disarms(attribute, value, expected_reason):
        def inject_fault():
            base.has_odometry, base.ranges = True, ranges
            base.measure_stop_latency(lambda: setattr(base, attribute, value))
            wait_until(lambda: expected_reason in base.set_armed().message)
            return expected_reason in ros.read_log(nodes)

        # On a loaded machine a late decision can stop the robot first.
        wait_until(inject_fault)
        assert base.is_stopped_and_idle()
        base.has_odometry, base.ranges = True, ranges

    assert_stands_while_armed()
    assert {command[1:] for command in base.commands} == {(0, 0)}
    base.publish_goal(2.0)
    assert_disarms("has_odometry", False, "is missing, late or not finite")
    assert_disarms("ranges", [*ranges[:160], *[math.nan] * 40, *ranges[200:]], "no recent valid")
    base.x = 1.9
    wait_until(lambda: "goals" in [event.status[0].name for event in events])
    base.x = 1.0
    assert_stands_while_armed()
    base.publish_goal(3.0)
    base.start_moving()


def test_decision_resets_state_although_first_frame_of_goal_was_dropped(ros, shared):
    write_lidar_robot(ros, shared / "policies/gru")
    ros.start_node_in_thread("decision", model=shared / "policies/gru/policy.yaml", max_lag=60)
    decisions = ros.collect_messages("decision", DiagnosticArray)
    frames = ros.create_publisher("attacked/readings", LaserScan, TRANSIENT_LOCAL_QOS)
    observations = ros.create_publisher("observation", DiagnosticArray, TRANSIENT_LOCAL_QOS)
    codec, state = (
        FrameCodec(ra.load_robot(ros.robot_file)),
        NavigationState((2.0, 1.0), (0.0, 0.0)),
    )
    episodes = {1: 1, 2: 1, 3: 1, 4: 1, 5: 2, 6: 2, 7: 2}
    for stamp, episode in episodes.items():
        inputs = NavigationState() if stamp == 2 else state
        observations.publish(encode_observation(stamp, episode, inputs, stamp))
    for stamp in (1, 2, 3, 4, 6, 7):
        frames.publish(codec.encode_frame(stamp, [1.0] * 60))
    wait_until(lambda: len(decisions) == 6)
    first, idle, second, third, *restarted = (get_key_values(d)["angular"] for d in decisions)
    assert (float(idle), get_key_values(decisions[1])["idle"]) == (0, "no odometry")
    assert len({first, second, third}) == 3
    assert restarted == [first, second]


@pytest.mark.parametrize("has_lidar_block", [True, False])
def test_attacked_scan_keeps_geometry_frame_and_stamp(ros, has_lidar_block):
    changes = {"topic": f"{ros.prefix}/scan", "message": "scan", "cone_degrees": 15}
    if has_lidar_block:
        changes |= {
            "sonars": [],
            "lidar": {"count": 24, "first_degrees": -180, "last_degrees": 165},
        }
    ros.write_robot_file(**changes)
    ros.start_nodes("sonar", "attack", model="rule", attack="noise", epsilon=0.1)
    topic = "attacked" if has_lidar_block else "attacked_scan"
    attacked = ros.collect_messages(topic, LaserScan, qos_profile_sensor_data)
    ranges = np.random.default_rng(0).uniform(1, 3, 360)
    ranges[100] = math.nan
    # The stamp repeats, so the pipeline's own stamps differ from it.
    original, publisher = (
        create_scan(ranges, 12.5),
        ros.create_publisher(changes["topic"], LaserScan),
    )
    ros.start_timer(lambda: publisher.publish(original), 0.05)
    scan = wait_until(lambda: attacked[2:])[0]
    for field in set(LaserScan.get_fields_and_field_types()) - {"ranges"}:
        assert getattr(scan, field) == getattr(
            deserialize_message(serialize_message(original), LaserScan), field
        )
    errors = np.abs(np.array(scan.ranges) - ranges)
    assert np.flatnonzero(np.isnan(errors)).tolist() == [100]
    assert np.nanmax(errors) <= 0.1 + 1e-6
    assert (errors > 1e-4).mean() > 0.9


@pytest.mark.slow
def test_controller_velocities_are_scored_without_quantization(ros, shared):
    use_drlnav(ros, shared)
    names = ("sonar", "attack", "controller", "control", "monitor", "view")
    nodes = ros.start_nodes(*names, attack="none", controller="true")
    commands, command = ros.create_publisher("controller/cmd_vel", Twist), Twist()
    command.linear.x, command.angular.z = 0.123, -0.456
    topic, qos = ros.resolve_name("attacked"), qos_profile_sensor_data
    ros.node.create_subscription(LaserScan, topic, lambda _: commands.publish(command), qos)
    get_status = ros.subscribe_diagnostics("monitor")
    markers = ros.collect_messages("markers", MarkerArray, 5)
    base = MockLidarBase(ros)
    wait_until(
        lambda: get_status() and int(get_key_values(get_status()).get("frames_without_goal", 0))
    )
    base.publish_goal(2.0)
    wait_until(lambda: get_status() and "angular_deviation" in get_key_values(get_status()))
    by_name = {marker.ns: marker for marker in wait_until(lambda: markers)[-1].markers}
    assert [math.hypot(p.x, p.y) for p in by_name["clean"].points] == pytest.approx([3] * 40)
    assert by_name["decision"].text == "0.12 m/s, -0.46 rad/s"
    ros.stop_processes(nodes)
    assert ",0.123,-0.456," in (ros.directory / "run/frames.csv").read_text()
