"""Scans of any geometry as a lidar's frames, and attacked frames as scans."""

import math

import numpy as np
import pytest

from robonav_adv.errors import InputError
from robonav_adv.recordings.encoders import create_lidar_encoder
from robonav_adv.recordings.lidar_reader import LidarReader
from robonav_adv.recordings.readings import ReadingConverter
from robonav_adv.recordings.synchronizer import FrameAssembler

from support.bags import JAZZY, SCAN, add_message, create_scan, to_cdr
from support.navigation import create_lidar_robot

GEOMETRIES = [(360, 0, 1), (360, 180, -1), (453, 0.3, 0.794), (227, 3.2, 1.56), (36, 0, 10)]
"""Beam count, first angle and spacing in degrees."""


def encode_scan(values, first=-180, step=10, little_endian=True):
    angles = math.radians(first), math.radians(step)
    scan = create_scan(7, values, *angles, max_range=12.0, intensities=np.arange(len(values)))
    return to_cdr(scan, little_endian=little_endian)


def read_scan(robot, data):
    return np.float32(LidarReader(ReadingConverter(robot)).read_ranges(data)[1])


def create_values(count):
    return np.random.default_rng(count).uniform(0.5, 3.5, count).astype(np.float32)


@pytest.mark.parametrize("little_endian", [True, False])
@pytest.mark.parametrize(
    ("count", "first", "last"), [(361, -180, 180), (40, 0, 359.817), (9, 90, -90)]
)
def test_scan_is_unchanged_with_matching_geometry(count, first, last, little_endian):
    values = create_values(count)
    data = encode_scan(values, first, (last - first) / (count - 1), little_endian)
    assert read_scan(create_lidar_robot(count, first, last), data).tobytes() == values.tobytes()


@pytest.mark.parametrize("resample", ["min", "nearest"])
@pytest.mark.parametrize(("count", "first", "step"), GEOMETRIES)
def test_resampling_matches_brute_force(count, first, step, resample):
    values = create_values(count)
    robot = create_lidar_robot(12, -149.7, 180.3, {"resample": resample})
    errors = np.abs(
        (first + step * np.arange(count) - robot.lidar.degrees[:, None] + 180) % 360 - 180
    )
    pooled = np.where(errors <= 15, values, np.inf).min(axis=1)
    expected = pooled if resample == "min" else values[errors.argmin(axis=1)]
    assert np.array_equal(read_scan(robot, encode_scan(values, first, step)), expected)


def test_default_resampling_keeps_thin_obstacle_at_every_angle():
    for index in range(360):
        values = np.where(np.arange(360) == index, 0.5, 3.0)
        assert (read_scan(create_lidar_robot(), encode_scan(values, 0, 1)) == 0.5).sum() == 1


def test_scan_is_rejected_without_covering_field_of_view():
    with pytest.raises(ValueError, match=r"181 beams from -90 to 90 .* 36 beams from -180 to 170"):
        read_scan(create_lidar_robot(), encode_scan(np.ones(181), -90, 1))


@pytest.mark.parametrize("data", [b"", b"\0\1\0\0", encode_scan(np.ones(36))[:80]])
def test_scan_is_rejected_if_malformed(data):
    with pytest.raises(ValueError, match="malformed"):
        read_scan(create_lidar_robot(), data)


def test_lidar_is_rejected_with_equal_angles():
    with pytest.raises(InputError, match="first_degrees is 5 and last_degrees is 5"):
        create_lidar_robot(10, 5, 5)


@pytest.mark.parametrize("invalid", [math.nan, 0, -1, 0.01, 65.5])
def test_narrow_gap_reads_nearer_echo_and_never_free_space(invalid):
    values = np.full(36, 3.0)
    values[[35, 0, 9, 10, 11, 12, 20, 21]] = 1, invalid, np.inf, invalid, 8, 2, -np.inf, 8
    ranges = read_scan(create_lidar_robot(min_range=0.125), encode_scan(values))
    assert ranges[[0, 9, 10, 11, 20, 21]].tolist() == [1, 4, 2, 4, 0.125, 4]


def test_wide_gap_is_stale_unless_declared_as_no_echo():
    values = np.full(360, 2.0)
    values[[*range(85, 97), 200]] = 0
    scan = create_scan(7, values, 0.0, math.radians(1))
    (frame,) = add_message(FrameAssembler(create_lidar_robot(36, 0, 350)), "/scan", scan)
    assert frame.stale == (9, 10)
    (frame,) = add_message(FrameAssembler(create_lidar_robot(36, 0, 350, no_echo=0)), "/scan", scan)
    assert (frame.stale, frame.ranges[9]) == ((), 4)


def test_gap_is_missing_in_scan_without_echo():
    ranges = read_scan(create_lidar_robot(), encode_scan([np.nan] + [np.inf] * 35))
    assert np.isnan(ranges).tolist() == [True] + [False] * 35


@pytest.mark.parametrize("resample", ["min", "nearest"])
@pytest.mark.parametrize(("count", "first", "step"), [*GEOMETRIES, (36, -180, 10)])
def test_apply_errors_reads_back_as_attacked_frame(count, first, step, resample):
    robot, random = create_lidar_robot(lidar={"resample": resample}), np.random.default_rng(0)
    values = create_values(count)
    values[: count // 6], values[-count // 6 :] = np.inf, 9
    data, reader = encode_scan(values, first, step), LidarReader(ReadingConverter(robot))
    clean = read_scan(robot, data)
    attacked = np.minimum(clean + random.choice([-0.2, 0, 0.2], 36), 4).astype(np.float32)
    result = reader.apply_errors(data, clean, attacked)
    assert np.array_equal(read_scan(robot, result), attacked)
    assert reader.apply_errors(data, clean, clean) == data
    message = JAZZY.deserialize_cdr(result, SCAN)
    assert np.abs(np.minimum(message.ranges, 4) - np.minimum(values, 4)).max() <= 0.200001
    message.ranges = values
    assert to_cdr(message) == data


def test_apply_errors_keeps_invalid_values_and_scan_limits():
    robot, values = create_lidar_robot(), np.full(36, 0.1, np.float32)
    values[[3, 8]] = np.nan, 0
    data = encode_scan(values)
    result = LidarReader(ReadingConverter(robot)).apply_errors(
        data, read_scan(robot, data), np.zeros(36, np.float32)
    )
    values[values > 0] = 0.02
    assert JAZZY.deserialize_cdr(result, SCAN).ranges.tobytes() == values.tobytes()


def test_apply_errors_keeps_missing_echo_beyond_scan_range_max():
    robot, data = create_lidar_robot(max_range=20), encode_scan(np.full(36, np.inf))
    errors = np.where(np.arange(36) == 5, -9, -0.1).astype(np.float32)
    clean = read_scan(robot, data)
    result = LidarReader(ReadingConverter(robot)).apply_errors(data, clean, clean + errors)
    assert read_scan(robot, result).tolist() == [20] * 5 + [11] + [20] * 30


def test_apply_errors_moves_echoes_by_error_in_stale_sector():
    values = np.where(np.arange(360) < 12, np.nan, 1)
    reader, stale = LidarReader(ReadingConverter(create_lidar_robot())), np.full(36, 3, np.float32)
    result = reader.apply_errors(encode_scan(values, 0, 1), stale, stale + 0.25)
    np.testing.assert_array_equal(JAZZY.deserialize_cdr(result, SCAN).ranges, values + 0.25)


def test_lidar_encoder_writes_true_geometry():
    robot, values = create_lidar_robot(60, 135, -135, min_range=0.125), create_values(60)
    scan = JAZZY.deserialize_cdr(create_lidar_encoder(robot)(5, values), SCAN)
    angles = np.degrees([scan.angle_min, scan.angle_max, scan.angle_increment])
    assert angles == pytest.approx([135, -135, -270 / 59])
    assert (scan.range_min, scan.range_max, scan.header.stamp.nanosec) == (0.125, 4, 5)
    assert np.array_equal(scan.ranges, values)
