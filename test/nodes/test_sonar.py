"""The sonar node on the message types, stamps and QoS settings of real drivers."""

import itertools
import math
import struct
import time

import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import Point32
from rclpy.qos import qos_profile_sensor_data
from rclpy.serialization import serialize_message
from sensor_msgs.msg import LaserScan, PointCloud, PointCloud2, PointField, Range
from std_msgs.msg import String

from support.polling import wait_until
from support.ros import create_range_message, get_key_values, publish_ranges, set_stamp

pytestmark = pytest.mark.ros
READINGS = [[1 + frame / 16, 2 + frame / 16, 3 + frame / 16] for frame in range(8)]


def start_sonar_node(ros, **robot_changes):
    """Run the node for a robot with three sensors. Return the list of its frames."""
    ros.write_robot_file(sensor_count=3, rate=20, **robot_changes)
    ros.start_node_in_thread("sonar", use_sim_time="true")
    return ros.collect_messages("frame", LaserScan)


def assert_frames_equal(frames, readings):
    wait_until(lambda: len(frames) >= len(readings))
    assert [list(frame.ranges) for frame in frames] == [pytest.approx(row) for row in readings]
    stamps = [(frame.header.stamp.sec, frame.header.stamp.nanosec) for frame in frames]
    assert all(before < after for before, after in itertools.pairwise(stamps))


@pytest.mark.parametrize(
    "get_stamp",
    [
        lambda frame, index: 5 + frame / 20 + index / 200,
        lambda frame, index: 5 + (frame + index / 3) / 20,
        lambda frame, index: 5,
        lambda frame, index: 0,
        lambda frame, index: 5 + frame % 4 / 20,
    ],
    ids=["staggered", "in turn", "repeated", "zero", "looping"],
)
def test_sonar_node_assembles_frames_for_any_stamps_and_mixed_qos(ros, get_stamp):
    frames = start_sonar_node(ros)
    publishers = ros.create_sensor_publishers(
        lambda index: qos_profile_sensor_data if index % 2 else 10
    )
    for frame, row in enumerate(READINGS):
        for index, distance in enumerate(row):
            publishers[index].publish(create_range_message(distance, get_stamp(frame, index)))
        time.sleep(0.05)
    assert_frames_equal(frames, READINGS)


def test_sonar_node_separates_shared_topic_by_frame_id(ros):
    frames = start_sonar_node(ros, topic=f"{ros.prefix}/sonar")
    ros.wait_for_subscribers(shared := ros.create_publisher(f"{ros.prefix}/sonar", Range))
    for frame, row in enumerate(READINGS):
        for index in (2, 0, 1):
            shared.publish(create_range_message(row[index], 5 + frame / 20, f"us{index + 1}"))
    assert_frames_equal(frames, READINGS)


def test_sonar_node_reads_laser_scan(ros):
    frames = start_sonar_node(ros, topic=f"{ros.prefix}/scan", message="scan")
    ros.wait_for_subscribers(scans := ros.create_publisher(f"{ros.prefix}/scan", LaserScan))
    for row in READINGS:
        scans.publish(LaserScan(ranges=row, range_max=5.0, angle_increment=math.radians(30)))
    assert_frames_equal(frames, READINGS)


@pytest.mark.parametrize("message_type", [PointCloud, PointCloud2])
def test_sonar_node_reads_point_cloud(ros, message_type):
    frames = start_sonar_node(ros, topic=f"{ros.prefix}/cloud", message="cloud", radius=0.25)
    ros.wait_for_subscribers(clouds := ros.create_publisher(f"{ros.prefix}/cloud", message_type))
    for row in READINGS:
        polar_points = [(0.25 + distance, math.radians(30 * n)) for n, distance in enumerate(row)]
        points = [
            (radius * math.cos(angle), radius * math.sin(angle)) for radius, angle in polar_points
        ]
        if message_type is PointCloud:
            cloud = PointCloud(points=[Point32(x=x, y=y) for x, y in points])
        else:
            fields = [
                PointField(name=n, offset=4 * i, datatype=7, count=1) for i, n in enumerate("xy")
            ]
            data = struct.pack("<6f", *itertools.chain(*points))
            cloud = PointCloud2(
                height=1, width=3, fields=fields, point_step=8, row_step=24, data=data
            )
        clouds.publish(cloud)
    assert_frames_equal(frames, READINGS)


def test_sonar_node_converts_special_values_in_humble_range_message(ros):
    frames = start_sonar_node(ros, min_range=0.125, no_echo=[0, "nan"])
    publishers = ros.create_sensor_publishers()
    sent = [[math.inf, 0, math.nan], [3.4e38, -math.inf, 1.5]]
    for frame, row in enumerate(sent):
        for publisher, distance in zip(publishers, row, strict=True):
            message = create_range_message(distance, 5 + frame / 20, min_range=0.125)
            serialized = serialize_message(message)
            # The header, an empty frame_id, the radiation type and four floats: no variance.
            publisher.publish(serialized[:36])
    assert_frames_equal(frames, [[5, 5, 5], [5, 0.125, 1.5]])
    assert not any(frame.intensities for frame in frames)


@pytest.mark.parametrize("message", ["range", "scan"])
def test_sonar_node_marks_and_reports_invalid_readings(ros, message):
    shared_topic = {"topic": f"{ros.prefix}/scan"} if message == "scan" else {}
    frames = start_sonar_node(ros, message=message, **shared_topic)
    get_status, readings = ros.subscribe_diagnostics("sonar"), [1.0, 2.0, 3.0]
    if shared_topic:
        ros.wait_for_subscribers(scans := ros.create_publisher(shared_topic["topic"], LaserScan))
        ros.start_timer(lambda: scans.publish(LaserScan(ranges=readings, range_max=5.0)), 0.05)
    else:
        publishers = ros.create_sensor_publishers()
        ros.start_timer(lambda: publish_ranges(publishers, readings), 0.05)
    wait_until(lambda: frames and not frames[-1].intensities)
    for index, value in enumerate([math.nan, -1.0, 0.0]):
        readings[index] = value
    wait_until(
        lambda: get_status() and get_key_values(get_status())["invalid"].count("sensor ") == 3
    )
    status = get_status().status[0]
    assert status.level == status.WARN
    assert f"Invalid readings: sensor 1 ({ros.prefix}/" in status.message
    assert "no_echo" in status.message
    assert (list(frames[-1].ranges), list(frames[-1].intensities)) == ([1, 2, 3], [0, 0, 0])
    readings[:] = [math.inf, 2.0, 3.0]
    wait_until(lambda: get_status().status[0].message == "all sensors send valid readings")
    wait_until(lambda: (list(frames[-1].ranges), list(frames[-1].intensities)) == ([5, 2, 3], []))


def test_sonar_node_reports_timed_out_sensor_and_keeps_publishing(ros, capfd):
    frames, readings = start_sonar_node(ros), [1, 2, 3]
    get_status, publishers = ros.subscribe_diagnostics("sonar"), ros.create_sensor_publishers()
    ros.start_timer(lambda: publish_ranges(publishers, readings), 0.05)
    wait_until(lambda: frames)
    readings[1], expected = None, f"sensor 2 ({ros.topics[1]})"
    wait_until(lambda: get_status() and get_key_values(get_status())["silent"] == expected)
    wait_until(lambda: int(get_key_values(get_status())["stale_frames"]) > 5)
    assert (list(frames[-1].ranges), list(frames[-1].intensities)) == ([1, 2, 3], [1, 0, 1])
    assert f"Timed out: {expected}" in capfd.readouterr().err
    readings[1] = 2
    wait_until(lambda: not frames[-1].intensities)


def test_sonar_node_logs_missing_and_candidate_topics_without_frames(ros, capfd):
    start_sonar_node(ros)
    ros.create_publisher(f"{ros.prefix}/front_sonar", Range)
    get_status = ros.subscribe_diagnostics("sonar")
    wait_until(lambda: get_status() and "No frame received" in get_status().status[0].message)
    log = capfd.readouterr().err
    assert f"No frame received. No publisher on {', '.join(ros.topics)}" in log
    assert f"{ros.prefix}/front_sonar (sensor_msgs/msg/Range)" in log


@pytest.mark.parametrize("message_type", [String, DiagnosticArray])
def test_sonar_node_matches_labels_to_frames(ros, message_type):
    start_sonar_node(ros)
    labels, publishers = (
        ros.collect_messages("label", DiagnosticArray),
        ros.create_sensor_publishers(),
    )
    ros.wait_for_subscribers(truth := ros.create_publisher(f"{ros.prefix}/truth", message_type))
    for frame, label in enumerate("abc"):
        if message_type is String:
            truth.publish(String(data=label))
            time.sleep(0.2)
        for publisher in publishers:
            publisher.publish(create_range_message(1, 5 + frame / 20))
        if message_type is DiagnosticArray:
            status = DiagnosticStatus(values=[KeyValue(key="label", value=label)])
            truth.publish(set_stamp(DiagnosticArray(status=[status]), 5 + frame / 20))
        wait_until(lambda frame=frame: len(labels) > frame)
    assert [get_key_values(message)["label"] for message in labels] == ["a", "b", "c"]
