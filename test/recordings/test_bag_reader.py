"""Selection of a bag's topics, and their conversion to frames and labels."""

from dataclasses import replace

import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

import robonav_adv as ra
from robonav_adv.recordings import BagWriter, write_bag
from robonav_adv.recordings.serialization import STAMPED_LABEL, encode_label

from support.bags import (
    SCAN,
    SECOND,
    assert_frames_equal,
    create_label,
    create_random_recording,
    create_range,
    create_sample_robot,
    create_scan,
    create_twist,
    generate_bag_messages,
    save_bag,
    to_cdr,
)

EXPECTED = create_random_recording(40)


def test_topic_of_unknown_type_is_ignored(tmp_path):
    store = get_typestore(Stores.ROS2_JAZZY)
    store.register(get_types_from_msg("int8 level", "acme/msg/Battery"))
    other = [(SECOND, "/battery", store.types["acme/msg/Battery"](3))]
    bag = save_bag(tmp_path / "bag", [*other, *generate_bag_messages(EXPECTED)], store=store)
    assert_frames_equal(ra.read_recording(bag), EXPECTED)


def test_timed_out_sensor_is_stale_and_named_in_note(tmp_path):
    messages = [
        m for m in generate_bag_messages(EXPECTED) if m[1] != "/sonar/us7" or m[0] < 4 * SECOND
    ]
    recording = ra.read_recording(save_bag(tmp_path / "bag", messages))
    assert np.argwhere(recording.stale).tolist() == [[frame, 6] for frame in range(30, 40)]
    assert (recording.ranges[30:, 6] == EXPECTED.ranges[29, 6]).all()
    assert np.array_equal(recording.labels, EXPECTED.labels)
    assert "10 of 40 frames" in recording.notes[0]
    assert "/sonar/us7" in recording.notes[0]


def test_bag_is_rejected_without_majority_of_sensors(tmp_path):
    bag = save_bag(
        tmp_path / "bag", generate_bag_messages(create_random_recording(9, sensor_count=8))
    )
    with pytest.raises(ra.InputError, match=r"no usable reading of /sonar/us9, .*`robot`"):
        ra.read_recording(bag)


@pytest.mark.parametrize("delay", [-0.02, 0, 0.03])
@pytest.mark.parametrize("stamp", [None, 5], ids=["Twist", "TwistStamped"])
def test_labels_are_derived_from_velocity_commands(tmp_path, robot, delay, stamp):
    messages = [
        message for message in generate_bag_messages(EXPECTED) if message[1] != "/ground_truth"
    ]
    speeds = robot.velocities[robot.get_action_indices(EXPECTED.labels)] + 0.01
    for frame, speed in enumerate(speeds):
        if frame == 0 or EXPECTED.labels[frame] != EXPECTED.labels[frame - 1]:
            time = round((1.023 + frame / 10 + delay) * SECOND)
            messages.append((time, "/cmd_vel", create_twist(*speed, stamp)))
    assert_frames_equal(ra.read_recording(save_bag(tmp_path / "bag", messages)), EXPECTED)


def test_labels_take_precedence_over_commands_and_are_normalized(tmp_path):
    robot = create_sample_robot(
        1, actions=[{"name": n, "linear": v, "angular": 0} for n, v in (("Go On", 1), ("Stop", 0))]
    )
    messages = [(time, "/sonar/us1", create_range(time, 1)) for time in (10, 20, 30)]
    messages += [
        (5, "/cmd_vel", create_twist(0, 0)),
        (40, "/ground_truth", create_label(20, "go_on")),
    ]
    recording = ra.read_recording(save_bag(tmp_path / "bag", messages), robot=robot)
    assert recording.labels.tolist() == ["", "Go On", ""]


@pytest.mark.parametrize("prefix", ["", "/robonav_adv/simulate"])
def test_written_bag_round_trips_exactly(tmp_path, robot, prefix):
    expected = replace(EXPECTED, ranges=np.where(EXPECTED.ranges < 0.5, 0, EXPECTED.ranges))
    write_bag(tmp_path / "bag", expected, robot, prefix)
    assert_frames_equal(ra.read_recording(tmp_path / "bag"), expected)
    with AnyReader([tmp_path / "bag"]) as reader:
        topics = {name: topic.msgcount for name, topic in reader.topics.items()}
        assert topics == {prefix + name: 40 for name in (*robot.topics, "/ground_truth")}
        assert reader.duration == pytest.approx(39 / 9 * SECOND)


def record_run(path, names, sensor_count=24):
    bag = BagWriter(path)
    for name in names:
        for suffix, type_name in (("frame", SCAN), ("attacked", SCAN), ("label", STAMPED_LABEL)):
            bag.add_topic(f"{name}/{suffix}", type_name)
        for stamp, label in ((1, "Move-Forward"), (2, "")):
            fresh = [stamp == 1] + [1] * (sensor_count - 1)
            frame = create_scan(stamp, [0, 5.087] + [stamp] * (sensor_count - 2), intensities=fresh)
            bag.write_message(f"{name}/frame", to_cdr(frame), stamp)
            bag.write_message(
                f"{name}/attacked", to_cdr(create_scan(stamp, [3] * sensor_count)), stamp
            )
            bag.write_message(f"{name}/label", encode_label(stamp, label), stamp)
    bag.close()
    return path


def test_recorded_run_yields_clean_frames(tmp_path):
    recording = ra.read_recording(record_run(tmp_path / "bag", ["/robonav_adv/live/r1"]))
    assert np.array_equal(recording.ranges[:, :3], np.float32([[0, 5.087, 1], [0, 5.087, 2]]))
    assert recording.labels.tolist() == ["Move-Forward", ""]
    assert np.argwhere(recording.stale).tolist() == [[1, 0]]


def test_recorded_run_is_rejected_if_ambiguous_or_of_other_robot(tmp_path):
    with pytest.raises(ra.InputError, match=r"several runs \(/robonav_adv/a, /robonav_adv/b\)"):
        ra.read_recording(record_run(tmp_path / "two", ["/robonav_adv/a", "/robonav_adv/b"]))
    with pytest.raises(ra.InputError, match="16 sensors, and SCITOS G5 has 24"):
        ra.read_recording(record_run(tmp_path / "other", ["/robonav_adv/a"], sensor_count=16))
    assert ra.inspect(tmp_path / "other")["robot_file"] is None
