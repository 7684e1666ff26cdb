"""Frames as the serialized sensor messages of a robot, which decode to the same readings."""

import itertools
import math
import struct
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from robonav_adv.recordings import serialization
from robonav_adv.recordings.frame_codec import FrameCodec
from robonav_adv.recordings.readings import CLOUD_RESOLUTION
from robonav_adv.robot.config import Robot

SensorEncoder = Callable[[int, Sequence[float]], list[bytes]]
"""Maps a stamp in nanoseconds and (sensor_count,) metres, NaN if missing, to messages."""

ODOMETRY_FRAME = "odom"

_pack_range_values = struct.Struct("<4f").pack
"""`min_range`, `max_range`, `range` and `variance`."""


def create_sensor_encoder(robot: Robot) -> SensorEncoder:
    """Return the encoder for `robot.message`: a `Range` per sensor, one scan or one cloud."""
    if robot.lidar:
        encode_scan = create_lidar_encoder(robot)
        return lambda stamp, ranges: [encode_scan(stamp, ranges)]
    if robot.message == "range":
        return create_range_encoder(robot)
    return _create_scan_encoder(robot) if robot.message == "scan" else _create_cloud_encoder(robot)


def create_range_encoder(robot: Robot) -> SensorEncoder:
    """Return an encoder of one `Range` per sensor, in the order of `robot.sensors`."""
    low, high, encode_value = robot.min_range, robot.max_range, _create_value_encoder(robot)
    # `frame_id`, `radiation_type` and `field_of_view` are constant, so they are serialized once.
    cone = struct.pack("<f", math.radians(robot.cone_degrees))
    constants = [serialization.encode_string(name, b"\0") + cone for name in robot.frame_ids]
    # Readings in (low, plain_limit] need no translation.
    plain_limit = min([high, *(0.999 * value for value in robot.no_echo_values if value > 0)])

    def encode_tail(reading: float) -> bytes:
        """Widen the limits to include `reading`, which would otherwise decode differently."""
        value = encode_value(reading)
        if value > 0:
            return _pack_range_values(min(low, value), max(high, value), value, 0)
        return _pack_range_values(low, high, value, 0)

    def encode_ranges(stamp: int, ranges: Sequence[float]) -> list[bytes]:
        prefix = serialization.encode_stamp(stamp)
        return [
            prefix
            + constant
            + (_pack_range_values(low, high, r, 0) if low < r <= plain_limit else encode_tail(r))
            for constant, r in zip(constants, ranges, strict=True)
        ]

    return encode_ranges


def create_lidar_encoder(robot: Robot) -> Callable[[int, ArrayLike], bytes]:
    """Return an encoder of a stamp in nanoseconds and (count,) metres as a `LaserScan`.

    The scan has the geometry and the range limits of `robot.lidar`. NaN is a missing reading.
    """
    lidar, encode_value = robot.lidar, _create_value_encoder(robot)
    if lidar is None:
        raise ValueError(f"robot {robot.name} has `sonars`; expected `lidar`")
    angles = lidar.angle_min, math.radians(lidar.last_degrees), lidar.angle_increment
    geometry = serialization.encode_string(robot.base_frame)
    geometry += struct.pack("<5f", *angles, 0, 1 / robot.rate)
    no_echo_values = list(robot.no_echo_values)

    def encode_scan(stamp: int, ranges: ArrayLike) -> bytes:
        values = np.array(ranges, "<f4")
        is_special = ~(values > 0)
        if no_echo_values:
            is_special |= np.isin(values, no_echo_values)
        values[is_special] = [encode_value(value) for value in values[is_special].tolist()]
        low = values.min(where=values > 0, initial=robot.min_range)
        limits = struct.pack("<2fI", low, robot.max_range, len(values))
        return serialization.encode_stamp(stamp) + geometry + limits + values.tobytes() + bytes(4)

    return encode_scan


def encode_odometry(
    stamp: int,
    pose: Sequence[float],
    velocity: Sequence[float],
    base_frame: str,
    frame_id: str = ODOMETRY_FRAME,
) -> bytes:
    """Serialize an `Odometry`. `pose` is (x, y, heading), and `velocity` is (m/s, rad/s)."""
    header = serialization.encode_stamp(stamp) + serialization.encode_string(frame_id)
    twist, covariance = struct.pack("<d32xd", *velocity), bytes(36 * 8)
    prefix = _append_pose(header + serialization.encode_string(base_frame), *pose)
    return prefix + covariance + twist + covariance


def encode_goal(stamp: int, goal: Sequence[float], frame_id: str = ODOMETRY_FRAME) -> bytes:
    """Serialize a `PoseStamped`. `goal` is (x, y) or (x, y, heading) in `frame_id`."""
    header = serialization.encode_stamp(stamp) + serialization.encode_string(frame_id)
    return _append_pose(header, *goal)


def _append_pose(data: bytes, x: float, y: float, heading: float = 0.0) -> bytes:
    # A float64 is aligned to 8 bytes, counted from the end of the 4-byte encapsulation header.
    padding, half_angle = bytes((4 - len(data)) % 8), heading / 2
    return (
        data + padding + struct.pack("<2d24x2d", x, y, math.sin(half_angle), math.cos(half_angle))
    )


def attach_substitute(data: bytes, substitute: float) -> bytes:
    """Set both limits of the encoded `Range` in `data` to `substitute` metres.

    A replay uses this on a missing reading, to transmit the value that the recording has for it.
    """
    return data[:-16] + struct.pack("<2f", substitute, substitute) + data[-8:]


def _create_value_encoder(robot: Robot) -> Callable[[float], float]:
    """Return a function from a reading in metres, or NaN, to the value that decodes to it."""
    no_echo_values, missing_value = robot.no_echo_values, math.nan
    if "nan" in robot.no_echo:
        # Far enough behind any sensor that a cloud's point cannot fall on the origin.
        missing_value = next(v for v in itertools.count(-100.0, -1) if v not in no_echo_values)

    def encode_value(reading: float) -> float:
        if not reading > 0:
            return missing_value if math.isnan(reading) else -math.inf
        while no_echo_values and float(np.float32(reading)) in no_echo_values:
            reading = float(np.nextafter(np.float32(reading), np.float32(0)))
        return reading

    return encode_value


def _create_scan_encoder(robot: Robot) -> SensorEncoder:
    codec, encode_value = FrameCodec(robot), _create_value_encoder(robot)
    return lambda stamp, ranges: [codec.encode_frame(stamp, list(map(encode_value, ranges)))]


def _create_cloud_encoder(robot: Robot) -> SensorEncoder:
    rays = list(zip(robot.positions.tolist(), robot.angles.tolist(), strict=True))
    encode_value = _create_value_encoder(robot)

    def encode_cloud(stamp: int, ranges: Sequence[float]) -> list[bytes]:
        points = []
        for ((x, y), angle), reading in zip(rays, ranges, strict=True):
            # A point at the sensor's position is the value 0, so "too close" is offset from it.
            value = encode_value(CLOUD_RESOLUTION if reading < CLOUD_RESOLUTION else reading)
            points.append((x + value * math.cos(angle), y + value * math.sin(angle)))
        return [serialization.encode_cloud(stamp, robot.base_frame, points)]

    return encode_cloud
