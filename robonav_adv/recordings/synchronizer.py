"""Assembly of sensor messages into frames, shared by the bag reader and the sonar node."""

import math
import struct
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from robonav_adv.recordings import serialization
from robonav_adv.recordings.cycles import MIN_SENSOR_TIMEOUT, CycleSynchronizer
from robonav_adv.recordings.lidar_reader import LidarReader
from robonav_adv.recordings.readings import CloudReader, ReadingConverter, ScanReader
from robonav_adv.recordings.recording import MAX_RANGE_FACTOR
from robonav_adv.recordings.sensor_queue import ARRIVAL, SensorQueue
from robonav_adv.recordings.serialization import DECODE_ERRORS, NS_PER_SECOND, RANGE, SCAN
from robonav_adv.robot.config import Robot

MAX_QUEUE_LENGTH = 4096
"""Readings that one sensor may queue before frames are assembled without the other sensors."""

_unpack_range_header = struct.Struct("<HxxiII").unpack_from
_unpack_range_values = struct.Struct("<3f").unpack_from
_LITTLE_ENDIAN = 0x0100


class Frame(NamedTuple):
    """One reading of every sensor."""

    ranges: list[float]
    """Finite metres, in the order of the robot's sensors."""
    stamp: int
    """Nanoseconds, strictly increasing; equal to `source_stamp` where possible."""
    source_stamp: int
    """The newest stamp among the readings."""
    stale: tuple[int, ...]
    """The indices of the sensors that repeat their last reading (`max_range` if there is none)."""
    first_stamp: int
    """The oldest stamp among the fresh readings."""
    arrival_time: float
    """When the last reading arrived, in seconds."""
    invalid: tuple[int, ...] = ()
    """The subset of `stale` whose message arrived without a valid measurement."""


MessageHandler = Callable[[bytes, float], Sequence[Frame]]
"""Maps a serialized message and its arrival time to the frames that the message completes."""


class FrameAssembler:
    """Assembles frames from serialized messages. `now` is in seconds on a monotonic clock."""

    def __init__(self, robot: Robot, *, use_substitutes: bool = False) -> None:
        """With `use_substitutes`, a missing reading has the value from `attach_substitute`."""
        self.robot, self.converter = robot, ReadingConverter(robot)
        self.lidar_reader = LidarReader(self.converter) if robot.lidar else None
        self.topics = tuple(dict.fromkeys(robot.topics))
        self.message_types = serialization.SENSOR_TYPES[robot.message]
        self.topic_errors: dict[str, str] = {}
        """The reason for the latest rejection of a message, by topic."""
        self.rejected_counts: Counter[str] = Counter()
        self._use_substitutes = use_substitutes
        self._substitutes: dict[tuple[int, int], float] = {}
        self._invalid_times: dict[int, float] = {}
        self._cycles = CycleSynchronizer(robot.sensor_count, robot.rate)
        self._active = list(self._cycles.queues)
        self._empty = set(self._active)
        """The active queues without a pending reading."""
        self._timed_out: set[SensorQueue] = set()
        self._ranges, self._stamp = [robot.max_range] * robot.sensor_count, 0
        self._array_arrival: float | None = None
        """The arrival time of the latest scan or cloud."""
        self._check_time: float | None = None

    def create_handler(self, topic: str, type_name: str) -> MessageHandler:
        """Return the handler for one of `topics`. It records failures in `topic_errors`."""
        if type_name not in self.message_types:
            reason = f"its type is {type_name}; the robot file has 'message: {self.robot.message}'"
            return lambda data, now: self._reject_message(topic, reason)
        if type_name == RANGE:
            return self._create_range_handler(topic)
        return self._create_array_handler(topic, type_name)

    def flush_expired_frames(self, now: float) -> Sequence[Frame]:
        """Return the frames for which a sensor has timed out. Call this at 5 Hz or more."""
        if self._array_arrival is not None:  # A scan or a cloud is a frame: nothing is queued.
            return ()
        check_time, self._check_time = self._check_time, now
        if check_time is not None and now - check_time > MIN_SENSOR_TIMEOUT:
            # The caller was blocked, so the missing messages may be in its subscription queues.
            self._check_time = None
            return ()
        if self._cycles.is_deferred and (frames := self._assemble_frames(now, force=False)):
            return frames
        arrivals = [queue.pending[0][ARRIVAL] for queue in self._active if queue.pending]
        elapsed = now - min(arrivals, default=now)
        if elapsed > MIN_SENSOR_TIMEOUT and elapsed > self._cycles.get_sensor_timeout():
            return self._skip_missing_sensors(now)
        return ()

    def flush_frames(self, now: float) -> list[Frame]:
        """Return all pending frames, at the end of the input."""
        frames = []
        while any(queue.pending for queue in self._active):
            frames += self._skip_missing_sensors(now)
        return frames

    def get_timed_out_sensors(self, now: float) -> tuple[int, ...]:
        """Return the indices of the sensors with no message within the sensor timeout."""
        since = now - self._cycles.get_sensor_timeout()
        if self._array_arrival is not None and self._array_arrival > since:
            return ()
        return tuple(
            queue.index
            for queue in self._cycles.queues
            if queue in self._timed_out or not queue.recent or queue.recent[-1][ARRIVAL] < since
        )

    def get_invalid_sensors(self, now: float) -> list[int]:
        """Return the indices of the sensors with an invalid reading within the sensor timeout."""
        since = now - self._cycles.get_sensor_timeout()
        return sorted(index for index, time in self._invalid_times.items() if time >= since)

    def get_unseen_sensors(self) -> tuple[int, ...]:
        """Return the indices of the sensors that have sent no well-formed message."""
        if self._array_arrival is not None:
            return ()
        return tuple(queue.index for queue in self._cycles.queues if not queue.recent)

    def _reject_message(self, topic: str, reason: object) -> Sequence[Frame]:
        self.topic_errors[topic] = str(reason)
        self.rejected_counts[topic] += 1
        return ()

    def _create_range_handler(self, topic: str) -> MessageHandler:
        robot, empty, limit = self.robot, self._empty, MAX_RANGE_FACTOR * self.robot.max_range
        sensors = zip(self._cycles.queues, robot.topics, robot.frame_ids, strict=True)
        queues = {name.lstrip("/").encode(): queue for queue, t, name in sensors if t == topic}
        only_queue = next(iter(queues.values())) if len(queues) == 1 else None
        converter, no_echo_values = self.converter, self.converter.no_echo_values

        # This runs for every reading, so a little-endian message is unpacked inline.
        def handle_range(data: bytes, now: float) -> Sequence[Frame]:
            try:
                encoding, seconds, nanoseconds, length = _unpack_range_header(data)
                if encoding == _LITTLE_ENDIAN:
                    stamp = seconds * NS_PER_SECOND + nanoseconds
                    low, high, value = _unpack_range_values(data, (length + 24) & ~3)
                else:
                    message = serialization.decode_message(RANGE, data)
                    stamp = serialization.get_stamp(message)
                    length = int.from_bytes(data[12:16], "big")
                    low, high, value = message.min_range, message.max_range, message.range
            except DECODE_ERRORS:
                return self._reject_message(topic, "the Range message is malformed")
            queue = only_queue or queues.get(data[16 : 15 + length].lstrip(b"/"))
            if queue is None:
                name = data[16 : 15 + length][:80].decode(errors="replace")
                return self._reject_message(topic, f"frame_id {name!r} is not in the robot file")
            if not (low <= value <= high and 0 < value <= limit) or value in no_echo_values:
                raw_value, value = value, converter.convert_value(value, low, high, robot.min_range)
                if math.isnan(value):
                    converter.count_invalid(raw_value)
                    if self._use_substitutes and low == high:
                        self._substitutes[queue.index, stamp] = low
            reading = stamp, now, value
            queue.recent.append(reading)
            queue.pending.append(reading)
            if queue in empty:
                empty.remove(queue)
            elif queue in self._timed_out:
                self._timed_out.remove(queue)
                self._active.append(queue)
            elif len(queue.pending) >= MAX_QUEUE_LENGTH:
                return self._skip_missing_sensors(now)
            return () if empty else self._assemble_frames(now, force=False)

        return handle_range

    def _create_array_handler(self, topic: str, type_name: str) -> MessageHandler:
        reader: LidarReader | ScanReader | CloudReader
        if type_name != SCAN:
            reader = CloudReader(self.converter, type_name)
        else:
            reader = self.lidar_reader or ScanReader(self.converter)

        def handle_array(data: bytes, now: float) -> Sequence[Frame]:
            try:
                stamp, ranges = reader.read_ranges(data)
            except DECODE_ERRORS as error:
                return self._reject_message(topic, error)
            self._array_arrival = now
            self._cycles.queues[0].recent.append((stamp, now, 0))
            if sum(ranges) >= 0:  # No reading is NaN, so the loop over the sensors is unnecessary.
                self._ranges, self._stamp = ranges, max(stamp, self._stamp + 1)
                return (Frame(ranges.copy(), self._stamp, stamp, (), stamp, now),)
            return (self._build_frame(range(len(ranges)), ranges, (stamp,), now),)

        return handle_array

    def _skip_missing_sensors(self, now: float) -> list[Frame]:
        """Deactivate the empty queues until their next message, and assemble without them."""
        for queue in self._empty:
            self._active.remove(queue)
            self._timed_out.add(queue)
            queue.last_stamp, queue.last_arrival = 0, math.nan
        self._empty.clear()
        return self._assemble_frames(now, force=True)

    def _assemble_frames(self, now: float, *, force: bool) -> list[Frame]:
        frames = []
        while not self._empty:
            members = self._cycles.align_queues(self._active, now, force=force)
            if members:
                frames.append(self._pop_frame(members))
            self._empty.update([queue for queue in self._active if not queue.pending])
            if not members:
                break
        return frames

    def _pop_frame(self, members: list[SensorQueue]) -> Frame:
        readings = [queue.pending.popleft() for queue in members]
        for queue, reading in zip(members, readings, strict=True):
            queue.last_stamp, queue.last_arrival, _ = reading
        stamps, arrivals, values = zip(*readings, strict=True)
        return self._build_frame([queue.index for queue in members], values, stamps, max(arrivals))

    def _build_frame(
        self, indices: Sequence[int], values: Sequence[float], stamps: Sequence[int], arrival: float
    ) -> Frame:
        """Combine `values` (NaN if missing) of the sensors `indices` with the previous frame."""
        ranges, newest, invalid = self._ranges, max(stamps), []
        for index, value in zip(indices, values, strict=True):
            if value >= 0:
                ranges[index] = value
            else:
                invalid.append(index)
                self._invalid_times[index] = arrival
                ranges[index] = self._substitutes.pop((index, newest), ranges[index])
        stale: tuple[int, ...] = ()
        if invalid or len(indices) < len(ranges):
            stale = tuple(sorted({*range(len(ranges))}.difference(indices).union(invalid)))
        self._stamp = max(newest, self._stamp + 1)
        return Frame(ranges.copy(), self._stamp, newest, stale, min(stamps), arrival, (*invalid,))
