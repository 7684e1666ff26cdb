"""The serialized messages of the nodes, compared with rclpy's serialization."""

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from hypothesis import given
from hypothesis import strategies as st
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import LaserScan

from robonav_adv.nodes.runtime.timestamp_join import TimestampJoin
from robonav_adv.recordings.frame_codec import FrameCodec
from robonav_adv.recordings.serialization import decode_stamp, decode_values, encode_values

pytestmark = pytest.mark.ros
strings = st.text(st.characters(min_codepoint=1, exclude_categories=["Cs"]), max_size=9)


@given(name=strings, pairs=st.dictionaries(strings.map("k{}".format), strings, max_size=4))
def test_key_values_round_trip_with_rclpy(name, pairs):
    message = deserialize_message(encode_values(7_000_000_009, name, **pairs), DiagnosticArray)
    expected = [KeyValue(key=key, value=value) for key, value in pairs.items()]
    assert message.status == [DiagnosticStatus(name=name, values=expected)]
    message.header.frame_id = name
    assert decode_values(serialize_message(message)) == (name, pairs)
    assert decode_stamp(serialize_message(message)) == 7_000_000_009


@pytest.mark.parametrize("frame_id", ["", "a", "ab", "abc", "base_link"])
def test_frame_is_plain_laser_scan(robot, frame_id):
    codec, ranges = FrameCodec(robot), np.linspace(0, 5.087, 24, dtype=np.float32)
    scan = deserialize_message(
        codec.encode_frame(10**9, ranges.tolist(), stale_indices=(2,)), LaserScan
    )
    assert list(scan.ranges) == ranges.tolist()
    assert scan.range_max >= max(scan.ranges)
    assert [n for n, fresh in enumerate(scan.intensities) if not fresh] == [2]
    assert np.cos(scan.angle_min + 12 * scan.angle_increment) == pytest.approx(1)
    scan.header.frame_id = frame_id
    changed = codec.replace_ranges(serialize_message(scan), ranges[::-1].copy())
    assert codec.decode_ranges([changed]).tolist() == [ranges[::-1].tolist()]
    assert codec.is_stale(changed)


@given(st.data())
def test_timestamp_join_is_independent_of_arrival_order(data):
    queues = {"frame": [1, 2, 3, 4], "decision": [1, 3, 4], "control": [1, 2, 3, 4]}
    join, frames = TimestampJoin(queues), []
    for topic in data.draw(st.permutations([t for t, stamps in queues.items() for _ in stamps])):
        stamp = queues[topic].pop(0)
        join.add_message(topic, stamp, bytes([stamp]), now=0)
        frames += join.pop_frames()
    assert [(frame.stamp, len(frame.messages)) for frame in frames] == [
        (1, 3),
        (2, 2),
        (3, 3),
        (4, 3),
    ]
    assert all(set(frame.messages.values()) == {bytes([frame.stamp])} for frame in frames)
