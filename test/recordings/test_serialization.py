"""Decoding and encoding of each sensor message type."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robonav_adv.recordings.encoders import create_sensor_encoder
from robonav_adv.recordings.sensor_topics import find_sensor_topics
from robonav_adv.recordings.serialization import (
    MESSAGE_DEFINITIONS,
    encode_label,
    load_typestore,
)
from robonav_adv.recordings.synchronizer import FrameAssembler

from support.bags import (
    HUMBLE,
    JAZZY,
    RANGE,
    SCAN,
    add_message,
    create_point_cloud,
    create_point_cloud2,
    create_range,
    create_sample_robot,
    create_scan,
    to_cdr,
)

INF = math.inf
ROBOT_FIELDS = {"range": {}, "scan": {"topic": "array"}, "cloud": {"topic": "array"}}


@pytest.mark.parametrize("type_name", MESSAGE_DEFINITIONS)
def test_message_definition_matches_humble(type_name):
    assert load_typestore().fielddefs[type_name][1] == HUMBLE.fielddefs[type_name][1]


def decode_ranges(robot, message, **options):
    assembler = FrameAssembler(robot)
    (frame,) = add_message(assembler, assembler.topics[0], message, **options)
    return frame.ranges


@pytest.mark.parametrize(
    ("value", "low", "high", "expected"),
    [
        *[(no_echo, 0.2, 4, 5) for no_echo in (INF, 3.4e38, 4.001)],
        (-INF, 0.2, 4, 0.1),
        (0.15, 0.2, 4, 0.1),
        (0.25, 0.25, 4, 0.25),
        (5.087, 0, 5.087, 5.087),
        (1.5, 0, 0, 1.5),
        (3.4e38, 0, 3.4e38, 5),
        (INF, 0, INF, 5),
        (INF, 0.3, 0.3, 5),
        (-INF, 0.3, 0.3, 0.1),
        (1.5, math.nan, math.nan, 1.5),
    ],
)
def test_range_value_follows_rep_117(value, low, high, expected):
    reading = decode_ranges(
        create_sample_robot(1, min_range=0.1), create_range(1, value, min_range=low, max_range=high)
    )
    assert reading == pytest.approx([expected])


@pytest.mark.parametrize("name", ["", "a", "ab", "abc", "abcd", "sonar_é"])
@pytest.mark.parametrize("store", [HUMBLE, JAZZY], ids=["humble", "jazzy"])
@pytest.mark.parametrize("little_endian", [True, False])
def test_range_decodes_for_any_release_length_and_byte_order(name, store, little_endian):
    message = create_range(1, 1.25, name, store=store)
    assert decode_ranges(
        create_sample_robot(1), message, store=store, little_endian=little_endian
    ) == [1.25]


def test_shared_topic_is_split_by_frame_id():
    assembler = FrameAssembler(create_sample_robot(3, topic="sonars"))
    sent = [("us3", 3), ("bumper", 4), ("/us1", 1), ("us2", 2)]
    results = [add_message(assembler, "/sonars", create_range(7, v, name)) for name, v in sent]
    assert assembler.topics == ("/sonars",)
    assert [[frame.ranges for frame in frames] for frames in results] == [[], [], [], [[1, 2, 3]]]
    assert "'bumper'" in assembler.topic_errors["/sonars"]


@pytest.mark.parametrize(
    ("start", "step", "expected"),
    [(0, 90, [1, 2, 3, 5]), (-180, 90, [3, 5, 1, 2]), (0, -90, [1, 5, 3, 2]), (0, 0, [1, 2, 3, 5])],
)
def test_scan_beams_are_assigned_by_angle(start, step, expected):
    message = create_scan(1, [1, 2, 3, INF], math.radians(start), math.radians(step))
    assert decode_ranges(create_sample_robot(4, message="scan", topic="array"), message) == expected


def test_lidar_scan_yields_minimum_of_each_cone():
    ranges = np.full(360, 4.0)
    ranges[[355, 3, 97, 170, 270]] = 1, 0, 2, 0.5, math.nan
    message = create_scan(1, ranges, 0, math.radians(1))
    assert decode_ranges(create_sample_robot(4, message="scan", topic="array"), message) == [
        1,
        2,
        4,
        4,
    ]


def test_scan_is_rejected_without_full_coverage():
    assembler = FrameAssembler(create_sample_robot(4, message="scan", topic="array"))
    assert not add_message(assembler, "/array", create_scan(1, [1] * 90, 0, math.radians(1)))
    assert "90 beams do not cover the 4 sensors" in assembler.topic_errors["/array"]
    assert assembler.get_timed_out_sensors(0) == assembler.get_unseen_sensors() == (0, 1, 2, 3)


@pytest.mark.parametrize("create_cloud", [create_point_cloud, create_point_cloud2])
@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([(1.3, 0), (0, 2.3), (-3.3, 0), (0, -0.8)], [1, 2, 3, 0.5]),
        ([(0, -0.8), (1.3, 0), (0, 2.3), (-3.3, 0), (2.3, 0)], [1, 2, 3, 0.5]),
    ],
)
def test_cloud_is_measured_from_each_sensor(create_cloud, points, expected):
    assert (
        decode_ranges(
            create_sample_robot(4, message="cloud", topic="array"), create_cloud(1, points)
        )
        == expected
    )


@pytest.mark.parametrize("message_type", ROBOT_FIELDS)
def test_encoded_frame_round_trips_and_matches_rosbags(message_type):
    robot = create_sample_robot(4, message=message_type, **ROBOT_FIELDS[message_type])
    assembler, ranges = FrameAssembler(robot), [0.0, 0.438, 5.0, 5.087]
    for topic, data in zip(
        assembler.topics, create_sensor_encoder(robot)(3 * 10**9 + 5, ranges), strict=True
    ):
        assert to_cdr(JAZZY.deserialize_cdr(data, assembler.message_types[0])) == data
        frames = assembler.create_handler(topic, assembler.message_types[0])(data, 0)
    assert frames[0].stamp == 3 * 10**9 + 5
    assert frames[0].ranges == pytest.approx(ranges, abs=2e-5)


@pytest.mark.ros
def test_encoded_messages_decode_with_rclpy(robot):
    from diagnostic_msgs.msg import DiagnosticArray
    from rclpy.serialization import deserialize_message
    from sensor_msgs.msg import Range

    message = deserialize_message(create_sensor_encoder(robot)(10**9 + 2, [1.5] * 24)[11], Range)
    assert (message.header.frame_id, message.header.stamp.nanosec) == ("us12", 2)
    assert (message.range, message.max_range, message.variance) == (1.5, 5, 0)
    (status,) = deserialize_message(encode_label(1, "Vorwärts"), DiagnosticArray).status
    assert (status.name, status.values[0].key) == ("ground_truth", "label")
    assert status.values[0].value == "Vorwärts"


VALID_MESSAGES = [
    create_range(1, 2),
    create_scan(1, [1, 2], 0, math.pi),
    create_point_cloud(1, [(1, 2)]),
    create_point_cloud2(1, [(1, 2)]),
]


@pytest.mark.parametrize("message", VALID_MESSAGES, ids=lambda message: message.__msgtype__)
@given(st.dictionaries(st.integers(0, 200), st.integers(0, 255)), st.integers(0, 200))
def test_corrupt_message_yields_finite_frame_or_error(message, changes, length):
    message_type = (
        "range"
        if message is VALID_MESSAGES[0]
        else "scan"
        if message is VALID_MESSAGES[1]
        else "cloud"
    )
    assembler = FrameAssembler(
        create_sample_robot(
            1 if message_type == "range" else 2, message=message_type, topic="array"
        )
    )
    data = bytes(changes.get(n, byte) for n, byte in enumerate(to_cdr(message)))[:length]
    frames = assembler.create_handler("/array", message.__msgtype__)(data, 0)
    assert len(frames) + len(assembler.topic_errors) == 1
    assert all(0 <= value <= 10 for frame in frames for value in frame.ranges)


def test_sensor_topics_are_sorted_by_rank():
    topics = [("/scan", SCAN), ("/us10", RANGE), ("/tf", "tf2_msgs/msg/TFMessage"), ("/us2", RANGE)]
    topics += [("/robonav_adv/replay/sonar/us1", RANGE), ("/sonar", "sensor_msgs/msg/PointCloud")]
    names = [name for name, _ in find_sensor_topics(topics)]
    assert names == ["/us2", "/us10", "/sonar", "/scan", "/robonav_adv/replay/sonar/us1"]
