"""A serialized `LaserScan` as the frame of a `lidar` robot, and an attacked frame as a scan."""

import math
import struct
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import Frames, IndexArray
from robonav_adv.recordings.beams import ScanGeometry, fill_gaps, format_gap_note, match_beams
from robonav_adv.recordings.readings import ReadingConverter, ScanReader
from robonav_adv.recordings.serialization import NS_PER_SECOND

_BYTE_ORDERS = {b"\0\1": "<", b"\0\0": ">"}


class Scan(NamedTuple):
    """The fields of a `LaserScan` that determine a frame."""

    stamp: int
    geometry: ScanGeometry
    range_min: float
    range_max: float
    values: Frames
    """(beam_count,) `ranges`, in the byte order of the message."""
    offset: int
    """The position of `values` in the message, in bytes."""


def decode_scan(data: bytes) -> Scan:
    """Deserialize a `LaserScan` without copying its ranges, or raise `ValueError`."""
    try:
        order = _BYTE_ORDERS[data[:2]]
        seconds, nanoseconds, length = struct.unpack_from(order + "iII", data, 4)
        offset = (length + 19 & ~3) + 32
        start, step, low, high, count = struct.unpack_from(order + "f4xf8x2fI", data, offset - 32)
        values = np.frombuffer(data, order + "f4", count, offset)
    except (KeyError, ValueError, struct.error):
        raise ValueError("expected a LaserScan in CDR, got malformed data") from None
    stamp = seconds * NS_PER_SECOND + nanoseconds
    return Scan(stamp, ScanGeometry(count, start, step), low, high, values, offset)


class LidarReader:
    """Reads scans of any geometry that covers the `lidar` of `converter.robot`."""

    def __init__(self, converter: ReadingConverter) -> None:
        self._robot, self._converter = converter.robot, converter
        if self._robot.lidar is None:
            raise ValueError(f"robot {self._robot.name} has `sonars`; expected `lidar`")
        self._lidar = self._robot.lidar
        self.filled_count = 0
        """The number of readings that an adjacent echo has replaced."""
        self.resampled_geometry: ScanGeometry | None = None
        """The geometry of the latest scan whose beams differ from the robot's."""

    def read_ranges(self, data: bytes) -> tuple[int, list[float]]:
        """Return the stamp in nanoseconds, and each beam's reading in metres; NaN if missing."""
        scan, readings, sectors = self._convert_scan(data)
        ranges = readings if sectors is None else np.fmin.reduce(readings[sectors])
        if (is_invalid := np.isnan(readings)).any():
            filled = fill_gaps(readings, scan.geometry, self._lidar, self._robot.max_range)
            filled = filled if sectors is None else filled[sectors].min(axis=0)
            is_unmeasured, is_missing = np.isnan(ranges), np.isnan(filled)
            ranges = np.where(is_unmeasured | is_missing, filled, ranges)
            self.filled_count += int(np.count_nonzero(is_unmeasured & ~is_missing))
            if (is_missing | is_unmeasured).any():
                values, counts = np.unique(scan.values[is_invalid], return_counts=True)
                self._converter.count_invalid(float(values[counts.argmax()]), int(counts.max()))
        return scan.stamp, ranges.tolist()

    def apply_errors(self, data: bytes, clean: Frames, attacked: Frames) -> bytes:
        """Return the scan `data`, whose frame is `clean`, changed so that its frame is `attacked`.

        Both frames are (count,) metres. Each echo in a beam's sector moves by that beam's error,
        within the scan's range limits. Invalid values and all other fields are unchanged. A beam of
        the scan that several of the robot's beams share takes the error of one of them.
        """
        return _write_errors(self._converter, data, *self._convert_scan(data), clean, attacked)

    def list_notes(self) -> list[str]:
        """Return a note on each kind of change to the scans read so far."""
        notes = [format_gap_note(self.filled_count)] if self.filled_count else []
        if self.resampled_geometry:
            notes.append(
                f"scans such as {self.resampled_geometry.format_angles()} were resampled to the "
                f"robot's {self._lidar.count} beams with `resample: {self._lidar.resample}`"
            )
        return notes

    def _convert_scan(self, data: bytes) -> tuple[Scan, Frames, IndexArray | None]:
        """Return the scan, its (beam_count,) metres or NaN, and the result of `match_beams`."""
        scan = decode_scan(data)
        if (sectors := match_beams(scan.geometry, self._lidar)) is not None:
            self.resampled_geometry = scan.geometry
        readings = self._converter.convert_beams(scan.values, scan.range_min, scan.range_max)
        return scan, readings, sectors


class SonarScanWriter:
    """The inverse of `ScanReader`, for a robot with `sonars` and `message: scan`."""

    def __init__(self, converter: ReadingConverter) -> None:
        self._converter = converter
        self._find_sectors = lru_cache(maxsize=8)(ScanReader(converter).find_sectors)

    def apply_errors(self, data: bytes, clean: Frames, attacked: Frames) -> bytes:
        """See `LidarReader.apply_errors`. A sensor's sector is its cone."""
        scan, convert_value = decode_scan(data), self._converter.convert_value
        limits, sectors = (scan.range_min, scan.range_max), self._find_sectors(*scan.geometry)
        values = [convert_value(value, *limits, math.nan) for value in scan.values.tolist()]
        readings = np.array(values, np.float32)
        return _write_errors(self._converter, data, scan, readings, sectors, clean, attacked)


def _write_errors(
    converter: ReadingConverter,
    data: bytes,
    scan: Scan,
    readings: Frames,
    sectors: IndexArray | None,
    clean: Frames,
    attacked: Frames,
) -> bytes:
    changed = np.flatnonzero(attacked != clean)
    indices = changed[None] if sectors is None else sectors[:, changed]
    sources, errors = readings[indices], (attacked - clean)[changed]
    minima = np.fmin.reduce(sources)
    # A stale reading in `clean` is not the minimum of its sector.
    targets = np.where(minima == clean[changed], attacked[changed], minima + errors)
    is_minimum, shifted = sources == minima, np.maximum(sources + errors, targets)
    is_written = is_minimum | (sources < np.float32(converter.robot.max_range))
    has_limits = scan.range_min < scan.range_max
    low, high = (scan.range_min, scan.range_max) if has_limits else (0, math.inf)
    # Clipping a missing echo to a shorter `range_max` than the robot's would exceed the error.
    is_written &= (sources <= high) | (targets <= high)
    written = np.where(is_minimum, targets, shifted)[is_written].astype(np.float32)
    written = written.clip(max(low, float(np.finfo(np.float32).tiny)), high)
    for value in sorted(converter.no_echo_values, reverse=True):
        if value < converter.robot.max_range:
            written[written == value] = np.nextafter(np.float32(value), np.float32(math.inf))
    values = scan.values.copy()
    values[indices[is_written]] = written
    return data[: scan.offset] + values.tobytes() + data[scan.offset + values.nbytes :]
