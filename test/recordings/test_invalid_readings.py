"""Missing measurements (REP 117) are stale, and only a declared value counts as "no echo"."""

from math import inf, nan, radians

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.recordings.encoders import create_sensor_encoder
from robonav_adv.recordings.synchronizer import FrameAssembler
from robonav_adv.robot import Robot

from support.bags import (
    SECOND,
    add_message,
    create_point_cloud,
    create_point_cloud2,
    create_range,
    create_sample_robot,
    create_scan,
    save_bag,
)

MESSAGE_FACTORIES = {
    "range": create_range,
    "scan": lambda stamp, value: create_scan(stamp, [value]),
    "cloud": lambda stamp, value: create_point_cloud(stamp, [(0.3 + value, 0)]),
}
every_message_type = pytest.mark.parametrize("message_type", MESSAGE_FACTORIES)


def assemble_frames(robot, *messages):
    assembler = FrameAssembler(robot)
    return [
        frame
        for index, message in enumerate(messages)
        for frame in add_message(assembler, robot.topics[0], message, index / 10)
    ]


def create_messages(message_type, values):
    create_message = MESSAGE_FACTORIES[message_type]
    return [create_message(SECOND + n * SECOND // 10, value) for n, value in enumerate(values)]


@every_message_type
@pytest.mark.parametrize("value", [nan, -1, 0])
def test_invalid_value_is_stale_unless_declared(message_type, value):
    messages = create_messages(message_type, [value, 1.5, value, inf])
    frames = assemble_frames(
        create_sample_robot(1, message=message_type, topic="t", no_echo=-2), *messages
    )
    assert [(f.ranges[0], f.stale) for f in frames] == [(5, (0,)), (1.5, ()), (1.5, (0,)), (5, ())]
    frames = assemble_frames(
        create_sample_robot(1, message=message_type, topic="t", no_echo=value), *messages
    )
    assert [(f.ranges[0], f.stale) for f in frames] == [(5, ()), (1.5, ()), (5, ()), (5, ())]


@every_message_type
def test_declared_value_within_limits_is_no_echo(message_type):
    robot = create_sample_robot(1, message=message_type, topic="t", no_echo=2.55)
    frames = assemble_frames(robot, *create_messages(message_type, [2.55, 2.5]))
    assert [(frame.ranges, frame.stale) for frame in frames] == [([5], ()), ([2.5], ())]


def test_scan_discards_beams_below_range_min():
    beams = np.full(360, 2.0)
    beams[3], beams[80:100], beams[170:190], beams[270] = 0.007, 0.007, nan, -inf
    robot = create_sample_robot(4, message="scan", topic="t", min_range=0.125)
    (frame,) = assemble_frames(robot, create_scan(1, beams, 0, radians(1)))
    assert (frame.ranges, frame.stale) == ([2, 5, 5, 0.125], (1, 2))


@pytest.mark.parametrize("create_cloud", [create_point_cloud, create_point_cloud2])
@pytest.mark.parametrize(
    ("points", "no_echo", "expected_stale"),
    [
        ([], (), (0, 1, 2, 3)),
        ([], "omitted", ()),
        ([(0, -0.8), (1.3, 0)], (), (1, 2)),
        ([(0, -0.8), (1.3, 0)], "omitted", ()),
        ([(0, -0.8), (1.3, 0), (nan, nan)], "omitted", (1, 2)),
        ([(0, -0.8), (1.3, 0), (nan, nan)], "nan", (1, 2)),
        ([(0, -0.8), (1.3, 0), *[(nan, nan)] * 3], "nan", ()),
        ([(nan, 0), (0, 0), (-0.3, 0), (nan, -inf)], (), (0, 1, 2)),
        ([(-inf, nan), (0, 0), (-0.3, 0), (nan, -inf)], 0, (0,)),
    ],
)
def test_cloud_sensor_without_valid_point_is_stale(create_cloud, points, no_echo, expected_stale):
    robot = create_sample_robot(4, message="cloud", topic="t", no_echo=no_echo)
    (frame,) = assemble_frames(robot, create_cloud(1, points))
    assert frame.stale == expected_stale
    assert frame.ranges[1:3] == [5, 5]


@every_message_type
@pytest.mark.parametrize("no_echo", [(), "nan", "nan,0,-1,-100,omitted", 2.5], ids=str)
def test_encoder_round_trips_missing_and_zero_readings(message_type, no_echo):
    robot = create_sample_robot(4, message=message_type, topic="t", no_echo=no_echo)
    assembler = FrameAssembler(robot)
    # A cloud cannot distinguish a reading from a `no_echo` value within its resolution.
    distance = 2.4 if message_type == "cloud" else 2.5
    for stamp, ranges in enumerate([[1, 1, 1, 1], [nan, 0, distance, 5], [nan] * 4], 1):
        encoded = create_sensor_encoder(robot)(stamp * SECOND // 10, ranges)
        (frame,) = [
            f
            for data in encoded
            for f in assembler.create_handler("/t", assembler.message_types[0])(data, 0)
        ]
        assert frame.stale == tuple(np.flatnonzero(np.isnan(ranges)))
    assert frame.ranges == pytest.approx([1, 0, distance, 5], abs=1e-6)


@every_message_type
def test_inspect_suggests_no_echo_for_invalid_values(tmp_path, message_type):
    messages = create_messages(message_type, [1, 2, nan, 3, nan, nan])
    records = [(n * SECOND // 10, "/sonar", message) for n, message in enumerate(messages)]
    bag, draft = save_bag(tmp_path / "bag", records), tmp_path / "robot.yaml"
    assert "no_echo: [nan]" in "\n".join(ra.inspect(bag, draft=draft).lines)
    result = ra.inspect(bag, robot=draft)
    assert (result["frames"], result["stale_frames"], result["no_echo"]) == (6, 3, [0])
    assert "no_echo: [nan]" in result["notes"][-1]
    draft.write_text(draft.read_text().replace("# no_echo:", "no_echo:"))
    result = ra.inspect(bag, robot=draft)
    assert (result["stale_frames"], result["no_echo"], result["notes"]) == (0, [0.5], [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [("0", ("0",)), (".NaN", ("nan",)), ("[-1.0, NaN, +.inf]", ("-1", "nan", "inf")), ("[]", ())],
)
def test_no_echo_survives_yaml_and_json(tmp_path, text, expected):
    (tmp_path / "robot.yaml").write_text(f"sonars: [{{degrees: 0}}]\nno_echo: {text}")
    robot = ra.load_robot(tmp_path / "robot.yaml")
    assert robot.no_echo == expected
    assert Robot.model_validate_json(robot.model_dump_json()) == robot


@pytest.mark.parametrize("value", ["-inf", "zero", "1e99"])
def test_no_echo_rejects_unsupported_value(value):
    with pytest.raises(ra.InputError, match=f"no_echo: expected a finite number.*'{value}'"):
        create_sample_robot(1, no_echo=value)


@pytest.mark.parametrize("error_code", [255, 65.535])
@pytest.mark.parametrize("message_type", ["range", "scan"])
def test_error_code_above_maximum_is_missing_unless_declared(message_type, error_code):
    options = {"message": message_type, "topic": "/ranges"}
    messages = [MESSAGE_FACTORIES[message_type](SECOND, error_code)]
    (frame,) = assemble_frames(create_sample_robot(1, **options), *messages)
    assert frame.stale == (0,)
    (frame,) = assemble_frames(create_sample_robot(1, no_echo=error_code, **options), *messages)
    assert (frame.stale, frame.ranges) == ((), [5])


def test_scan_sensor_is_stale_when_only_beams_at_edge_of_its_cone_are_valid(robot):
    scan_robot = robot.model_copy(update={"message": "scan", "topic": "/scan"})
    ranges = [nan if abs(degrees) <= 10 else 3.0 for degrees in range(-180, 180)]
    (frame,) = assemble_frames(scan_robot, create_scan(SECOND, ranges, radians(-180), radians(1)))
    assert frame.stale == (12,)
