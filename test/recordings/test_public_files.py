"""Third-party files, compared with the results that their sources state."""

from collections import Counter

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

import robonav_adv as ra

from support.bags import ACTIONS, HUMBLE, create_sample_robot

FORWARD, SLIGHT_RIGHT, SHARP_RIGHT, SLIGHT_LEFT = ACTIONS
CODES = "1=Move-Forward,2=Slight-Right-Turn,3=Sharp-Right-Turn,4=Slight-Left-Turn"


def count_labels(recording):
    return [Counter(recording.labels)[action] for action in ACTIONS]


def test_uci_recording_matches_numpy(uci, uci_path):
    expected = np.loadtxt(uci_path, np.float32, delimiter=",", usecols=range(24))
    assert np.array_equal(uci.ranges, expected)
    assert (count_labels(uci), uci.notes) == ([2205, 826, 2097, 328], ())


@pytest.mark.parametrize("columns", [2, 4])
def test_simplified_uci_file_is_rejected_by_name(shared, columns):
    with pytest.raises(ra.InputError, match=f"of {columns} sectors: use sensor_readings_24.data"):
        ra.read_recording(shared / f"data/uci/sensor_readings_{columns}.data")


@pytest.mark.parametrize(
    "name", ["header.csv", "spaces_and_underscores.csv", "class_codes.csv", "class_codes.arff"]
)
def test_uci_copy_matches_every_fiftieth_row(shared, uci, name):
    path, options = shared / "data/as-saved" / name, {}
    if "codes" in name:
        with pytest.raises(ra.InputError, match="label_codes"):
            ra.read_recording(path)
        options = {"label_codes": CODES}
    recording = ra.read_recording(path, **options)
    assert np.array_equal(recording.ranges, uci.ranges[::50])
    assert count_labels(recording) == [40, 20, 43, 7]


def test_uci_copy_is_read_with_index_and_predictions(shared, robot):
    codes = {0: FORWARD, 1: SHARP_RIGHT, 2: SLIGHT_LEFT, 3: SLIGHT_RIGHT}
    path = shared / "data/as-saved/index_and_extra_columns.csv"
    recording = ra.read_recording(path, label_codes=codes)
    assert count_labels(recording) == [42, 17, 47, 4]
    assert (
        robot.compute_rule_actions(recording.ranges) == robot.get_action_indices(recording.labels)
    ).all()


def test_uci_copy_in_millimetres_requires_unit(shared, uci):
    path = shared / "data/as-saved/millimetres.csv"
    with pytest.raises(ra.InputError, match="suggest `unit` mm"):
        ra.read_recording(path)
    recording = ra.read_recording(path, unit="mm", label_codes=CODES)
    assert np.array_equal(recording.ranges[:2], uci.ranges[:2])


@pytest.mark.parametrize(
    ("name", "frame_count", "sensor_count"),
    [("humble_two_ranges", 609, 2), ("ros1_three_sonars.bag", 199, 3)],
)
def test_robot_template_reads_every_cycle(shared, tmp_path, name, frame_count, sensor_count):
    bag, draft = shared / "bags" / name, tmp_path / "robot.yaml"
    ra.inspect(bag, draft=draft)
    recording, robot = ra.read_recording(bag, robot=draft), ra.load_robot(draft)
    assert (recording.ranges.shape, recording.stale) == ((frame_count, sensor_count), None)
    with AnyReader([bag], default_typestore=HUMBLE) as reader:
        for readings, topic in zip(recording.ranges.T, robot.topics, strict=True):
            messages = reader.messages(reader.topics[topic].connections)
            expected = [
                reader.deserialize(data, connection.msgtype).range
                for connection, _, data in messages
            ]
            assert readings == pytest.approx(np.minimum(expected, robot.max_range))


def test_humble_bag_is_labelled_from_commands(shared):
    bag = shared / "bags/humble_two_ranges"
    sensors = [{"degrees": 30, "topic": "left_sensor"}, {"degrees": -30, "topic": "right_sensor"}]
    actions = [{"name": n, "linear": 0.1, "angular": turn} for n, turn in (("on", 0), ("off", -2))]
    recording = ra.read_recording(
        bag, robot=create_sample_robot(2, sonars=sensors, actions=actions)
    )
    assert len(recording) == 609
    # Its controller turns away when a sensor reads less than 90% of its range.
    near = recording.ranges.min(axis=1) < 0.9 * 0.15
    assert ((recording.labels == "off") == near).mean() > 0.99


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("empty", "is empty"),
        ("scan_topic_without_messages", "has no messages on /scan"),
        (
            "jazzy_twist_only",
            "/turtle1/cmd_vel .*/turtle1/pose .*expected a topic of type Range",
        ),
        ("ros1_old_format.bag", "ROS 1 bag of format 1.2"),
        ("no_metadata", "/chatter"),
        ("qos_differs_from_metadata", "has 20 messages"),
        ("humble_two_ranges", "Candidate sensor topics: /left_sensor .*/right_sensor"),
    ],
)
def test_bag_without_frames_is_rejected_with_reason(shared, name, message):
    with pytest.raises(ra.InputError, match=message):
        ra.read_recording(shared / "bags" / name)


@pytest.mark.parametrize("name", ["no_metadata", "qos_differs_from_metadata", "jazzy_twist_only"])
def test_inspect_topic_counts_match_rosbags(shared, name):
    expected = Counter()
    for file in (shared / "bags" / name).glob("*.[md][cb][a3]*"):
        with AnyReader([file], default_typestore=HUMBLE) as reader:
            expected.update(connection.topic for connection, _, _ in reader.messages())
    result = ra.inspect(shared / "bags" / name)
    assert +Counter({topic["name"]: topic["messages"] for topic in result["topics"]}) == expected
    assert result["messages"] == expected.total() > 0


@pytest.mark.slow
def test_uci_recording_round_trips_through_bag_and_table(uci, uci_path, tmp_path):
    ra.convert(uci_path, tmp_path / "bag")
    ra.convert(tmp_path / "bag", tmp_path / "actual.csv")
    actual = ra.read_recording(tmp_path / "actual.csv")
    assert np.array_equal(actual.ranges, uci.ranges)
    assert np.array_equal(actual.labels, uci.labels)
