"""The pipeline's frame message, a plain `LaserScan`, read and modified in serialized form.

Building a message object costs several times more than publishing it, so nodes exchange bytes.
"""

import math
import struct
from collections.abc import Sequence

import numpy as np

from robonav_adv.arrays import BoolArray, Frames
from robonav_adv.recordings.serialization import NS_PER_SECOND, encode_stamp, encode_string
from robonav_adv.robot import Robot

_unpack_length = struct.Struct("<I").unpack_from


class FrameCodec:
    """The frames of `robot`. `intensities` is empty, or 1 for a fresh and 0 for a stale reading."""

    def __init__(self, robot: Robot) -> None:
        self._sensor_count, self._max_range = robot.sensor_count, robot.max_range
        self._min_range = robot.min_range if robot.lidar else 0.0
        # The fields from `frame_id` to `scan_time` are the same in every frame.
        geometry = struct.pack("<5f", *_compute_scan_angles(robot), 0, 1 / robot.rate)
        self._geometry = encode_string(robot.base_frame) + geometry
        self._pack_ranges = struct.Struct(f"<2fI{self._sensor_count}f").pack

    def encode_frame(
        self, stamp: int, ranges: Sequence[float], stale_indices: Sequence[int] = ()
    ) -> bytes:
        """Serialize (sensor_count,) `ranges` in metres, with `stamp` in nanoseconds."""
        low, stale = self._min_range and min(self._min_range, *ranges), set(stale_indices)
        readings = self._pack_ranges(low, max(self._max_range, *ranges), len(ranges), *ranges)
        fresh = [index not in stale for index in range(len(ranges))] if stale else []
        intensities = struct.pack(f"<I{len(fresh)}f", len(fresh), *fresh)
        return encode_stamp(stamp) + self._geometry + readings + intensities

    def decode_ranges(self, batch: Sequence[bytes]) -> Frames:
        """Return the (len(batch), sensor_count) ranges in metres."""
        readings = b"".join([data[self._get_ranges_slice(data)] for data in batch])
        return np.frombuffer(readings, np.float32).reshape(len(batch), self._sensor_count)

    def is_stale(self, data: bytes) -> bool:
        """Return whether the frame has a stale reading."""
        return bool(_unpack_length(data, self._get_ranges_slice(data).stop)[0])

    def decode_fresh_mask(self, data: bytes) -> BoolArray:
        """Return the (sensor_count,) mask of the readings that are not stale."""
        if not self.is_stale(data):
            return np.ones(self._sensor_count, bool)
        offset = self._get_ranges_slice(data).stop + 4
        return np.frombuffer(data, np.float32, self._sensor_count, offset) > 0

    def replace_ranges(self, data: bytes, ranges: Frames) -> bytes:
        """Return the message `data` with the (sensor_count,) float32 `ranges`."""
        span = self._get_ranges_slice(data)
        return data[: span.start] + ranges.tobytes() + data[span.stop :]

    def _get_ranges_slice(self, data: bytes) -> slice:
        # The aligned header is followed by seven floats and the length of `ranges`.
        start = (_unpack_length(data, 12)[0] + 19 & ~3) + 32
        return slice(start, start + 4 * self._sensor_count)


def replace_stamp(data: bytes, stamp: int, byte_order: str | None = None) -> bytes:
    """Return the message `data` with `stamp` nanoseconds, by default in its own `byte_order`."""
    layout = (byte_order or ("<" if data[1] else ">")) + "iI"
    return data[:4] + struct.pack(layout, *divmod(stamp, NS_PER_SECOND)) + data[12:]


def _compute_scan_angles(robot: Robot) -> tuple[float, float, float]:
    """Return `angle_min`, `angle_max` and `angle_increment`; zeros if the spacing is uneven."""
    angles = robot.angles.tolist()
    step = math.remainder(angles[1] - angles[0], math.tau) if angles[1:] else 0
    errors = [math.remainder(a - angles[0] - n * step, math.tau) for n, a in enumerate(angles)]
    if max(map(abs, errors)) >= 1e-3:
        return 0, 0, 0
    return angles[0], angles[0] + step * (len(angles) - 1), step
