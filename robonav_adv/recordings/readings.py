"""Sensor values to metres, by REP 117: "no echo", "too close" and missing measurements."""

import math
from collections import Counter

import numpy as np

from robonav_adv.arrays import Frames, IndexArray
from robonav_adv.recordings.recording import MAX_RANGE_FACTOR
from robonav_adv.recordings.serialization import SCAN, decode_cloud, decode_message, get_stamp
from robonav_adv.robot.angles import compute_separation
from robonav_adv.robot.config import Robot
from robonav_adv.robot.fields import OMITTED_POINT

MAX_DISTINCT_INVALID_VALUES = 64
MIN_INFINITE_VALUE = 1e30
"""Drivers that cannot send +inf send the largest float32."""
CLOUD_RESOLUTION = 1e-5
"""Metres. A point at this distance from its sensor means "too close"."""


class ReadingConverter:
    """Converts the values of `robot`'s driver to metres, or to NaN for a missing measurement."""

    def __init__(self, robot: Robot) -> None:
        self.robot = robot
        self.no_echo_values = robot.no_echo_values
        self.invalid_counts: Counter[str] = Counter()
        """Missing readings by the value that was sent, spelled as in `Robot.no_echo`."""
        self._nan_reading = robot.max_range if "nan" in robot.no_echo else math.nan

    def convert_value(self, value: float, low: float, high: float, below_low: float) -> float:
        """Convert `value` from a message with the limits `low` and `high`.

        `below_low` is the result for a positive `value` under `low`.
        """
        robot = self.robot
        if value in self.no_echo_values:
            return robot.max_range
        if not value > 0:
            if math.isnan(value):
                return self._nan_reading
            return robot.min_range if value == -math.inf else math.nan
        if not low < high:  # The limits are unset, or the sensor is a binary proximity switch.
            low, high = 0.0, MAX_RANGE_FACTOR * robot.max_range
        if value < low:
            return below_low
        if MAX_RANGE_FACTOR * high < value < MIN_INFINITE_VALUE:
            return math.nan  # An error code, such as 255 or 65.535.
        is_echo = value <= high and value <= MAX_RANGE_FACTOR * robot.max_range
        return value if is_echo else robot.max_range

    def convert_beams(self, values: Frames, low: float, high: float) -> Frames:
        """Convert the `values` of a lidar as `convert_value` does, and clip to `max_range`."""
        max_range = np.float32(self.robot.max_range)
        if not low < high:
            low, high = 0.0, math.inf
        readings = np.minimum(values, max_range)
        is_special = ~((values > 0) & (values >= low) & (values <= high))
        for value in self.no_echo_values:
            is_special |= values == value
        if is_special.any():
            distinct, inverse = np.unique(values[is_special], return_inverse=True)
            converted = [self.convert_value(v, low, high, math.nan) for v in distinct.tolist()]
            readings[is_special] = np.minimum(np.array(converted, np.float32), max_range)[inverse]
        return readings

    def count_invalid(self, value: float | str, count: int = 1) -> None:
        """Add `value`, which gave `count` missing readings, to `invalid_counts`."""
        key = value if isinstance(value, str) else str(np.float32(value + 0.0)).removesuffix(".0")
        if key in self.invalid_counts or len(self.invalid_counts) < MAX_DISTINCT_INVALID_VALUES:
            self.invalid_counts[key] += count

    def format_no_echo_hint(self) -> str:
        """Suggest a `no_echo` setting for the most frequent invalid value; "" if there is none."""
        if not self.invalid_counts:
            return ""
        ((value, _),) = self.invalid_counts.most_common(1)
        setting = ", ".join([*self.robot.no_echo, value])
        return (
            f"the most frequent invalid value is '{value}': only if the driver uses it for "
            f'"no echo", set `no_echo: [{setting}]` in the robot file'
        )


class ScanReader:
    """Finds each sensor's beams in a `LaserScan`."""

    def __init__(self, converter: ReadingConverter) -> None:
        self._robot, self._converter = converter.robot, converter
        self._shape: tuple[int, float, float] | None = None
        self._beams: list[tuple[list[int], int]] = []

    def read_ranges(self, data: bytes) -> tuple[int, list[float]]:
        """Return the stamp, and the minimum of each sensor's valid beams in metres or NaN."""
        scan = decode_message(SCAN, data)
        shape = len(scan.ranges), scan.angle_min, scan.angle_increment
        if shape != self._shape:
            self._beams, self._shape = self._find_beams(*shape), shape
        values, low, high = scan.ranges.tolist(), scan.range_min, scan.range_max
        convert_value, readings = self._converter.convert_value, []
        for beam_indices, central_count in self._beams:
            # LaserScan specifies that values below range_min are discarded: they are status codes.
            converted = [convert_value(values[i], low, high, math.nan) for i in beam_indices]
            # Valid beams at the edge of a wide cone say nothing about the sensor's own direction.
            if all(map(math.isnan, converted[:central_count])):
                self._converter.count_invalid(values[beam_indices[0]])
                readings.append(math.nan)
            else:
                readings.append(min(distance for distance in converted if distance >= 0))
        return get_stamp(scan), readings

    def find_sectors(self, count: int, start: float, step: float) -> IndexArray:
        """Return (sector_size, sensor_count) beam indices. A smaller sector repeats its beams."""
        sectors = [indices for indices, _ in self._find_beams(count, start, step)]
        size = max(map(len, sectors))
        return np.stack([np.resize(indices, size) for indices in sectors], axis=1)

    def _find_beams(self, count: int, start: float, step: float) -> list[tuple[list[int], int]]:
        """Return each sensor's beams: by angle if the scan covers all sensors, else in order.

        Each entry has the beam indices, nearest to the sensor's axis first, and the number of
        central beams: those that are no nearer to another sensor's axis.
        """
        robot, sensor_count = self._robot, self._robot.sensor_count
        if count >= sensor_count and step and math.isfinite(start + step):
            errors = compute_separation(start + step * np.arange(count), robot.angles[:, None])
            nearest = errors.argmin(axis=1)
            tolerance = abs(step) * (0.25 if count == sensor_count else 0.51)
            covered = errors.min(axis=1).max() <= tolerance
            if covered and count == sensor_count == len(set(nearest)):
                return [([beam], 1) for beam in nearest.tolist()]
            if covered and count > sensor_count:
                within = errors < math.radians(robot.cone_degrees) / 2 - 1e-6
                within[np.arange(sensor_count), nearest] = True
                central_counts = (within & (errors <= errors.min(axis=0))).sum(axis=1).clip(1)
                rows = zip(errors.argsort(axis=1), within.sum(axis=1), central_counts, strict=True)
                return [(order[:size].tolist(), central) for order, size, central in rows]
        if count != sensor_count:
            raise ValueError(f"{count} beams do not cover the {sensor_count} sensors of the robot")
        return [([beam], 1) for beam in range(count)]


class CloudReader:
    """Measures a point cloud, in the robot's frame, from each sensor's position."""

    def __init__(self, converter: ReadingConverter, type_name: str) -> None:
        self._robot, self._converter, self._type_name = converter.robot, converter, type_name
        self._positions, self._angles = self._robot.positions, self._robot.angles

    def read_ranges(self, data: bytes) -> tuple[int, list[float]]:
        """Return the stamp, and each sensor's reading in metres; NaN without a valid point."""
        stamp, points = decode_cloud(self._type_name, data)
        coordinates = np.array(points, np.float64).reshape(-1, 2)
        if len(coordinates) != len(self._positions):
            return stamp, self._read_unordered(coordinates)
        values = self._measure_ordered(coordinates)
        readings = [self._convert_distance(value) for value in values]
        for value, reading in zip(values, readings, strict=True):
            if math.isnan(reading):
                self._converter.count_invalid(value)
        return stamp, readings

    def _measure_ordered(self, coordinates: np.ndarray) -> list[float]:
        """Recover the driver's values from (sensors, 2) `coordinates`. The origin is 0."""
        rays = coordinates - self._positions
        distances = np.hypot(*rays.T)
        directions = np.arctan2(*np.where(np.isnan(rays), 0, rays).T[::-1])
        # A point behind its sensor comes from a negative value, and is never "no echo".
        behind = compute_separation(directions, self._angles) > 0.749 * math.pi
        distances[behind] = -np.minimum(distances[behind], 1e9)
        distances[~coordinates.any(axis=1)] = 0
        return _round_distances(distances)

    def _read_unordered(self, coordinates: np.ndarray) -> list[float]:
        """Assign (points, 2) `coordinates` to the sensors by direction."""
        robot = self._robot
        located = np.isfinite(coordinates).all(axis=1) & coordinates.any(axis=1)
        rays = coordinates[located, None] - self._positions
        offsets = compute_separation(np.arctan2(rays[..., 1], rays[..., 0]), self._angles)
        in_cone = np.flatnonzero(offsets.min(axis=1) <= math.radians(robot.cone_degrees) / 2)
        sensor_indices = offsets[in_cone].argmin(axis=1)
        distances = np.full(len(self._positions), np.nan)
        np.fmin.at(distances, sensor_indices, np.hypot(*rays[in_cone, sensor_indices].T))
        absent_count = int(np.isnan(distances).sum())
        default = self._resolve_absent_points(np.hypot(*coordinates[~located].T), absent_count)
        return [
            default if math.isnan(value) else self._convert_distance(max(value, CLOUD_RESOLUTION))
            for value in _round_distances(distances)
        ]

    def _resolve_absent_points(self, unlocated_values: np.ndarray, sensor_count: int) -> float:
        """Return the reading of the `sensor_count` sensors that have no point in their cone.

        `unlocated_values` are the 0, NaN or inf of the points without a direction.
        """
        values = np.unique(unlocated_values).tolist()
        invalid = [value for value in values if math.isnan(self._convert_distance(value))]
        explained = OMITTED_POINT in self._robot.no_echo or len(unlocated_values) >= sensor_count
        if explained and not invalid:
            return self._robot.max_range
        for _ in range(sensor_count):
            self._converter.count_invalid(invalid[0] if invalid else OMITTED_POINT)
        return math.nan

    def _convert_distance(self, value: float) -> float:
        low = 1.5 * CLOUD_RESOLUTION
        return self._converter.convert_value(value, low, math.inf, self._robot.min_range)


def _round_distances(distances: np.ndarray) -> list[float]:
    """Remove the float32 error of the coordinates, which would hide 0 or a `no_echo` value."""
    return list(np.minimum(distances, 1e30).round(5).astype(np.float32).tolist())
