"""Conversion of a bag to a `Recording`."""

import math
import struct
from array import array
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from sys import intern

import numpy as np
from numpy.typing import NDArray

from robonav_adv import limits
from robonav_adv.arrays import BoolArray
from robonav_adv.errors import format_names
from robonav_adv.progress import show_progress
from robonav_adv.recordings.bags import topics
from robonav_adv.recordings.bags.command_labels import derive_labels
from robonav_adv.recordings.bags.navigation import NavigationReader
from robonav_adv.recordings.bags.run_frames import RunFrameDecoder, RunObservations
from robonav_adv.recordings.bags.scan_frame import describe_scan_rotation
from robonav_adv.recordings.bags.storage import Bag, open_bag
from robonav_adv.recordings.bags.topics import TEMPLATE_HINT, NoFramesError
from robonav_adv.recordings.label_matcher import LabelMatch, LabelMatcher
from robonav_adv.recordings.labels import resolve_labels
from robonav_adv.recordings.recording import Recording
from robonav_adv.recordings.sensor_topics import Topic
from robonav_adv.recordings.serialization import (
    DECODE_ERRORS,
    NS_PER_SECOND,
    STAMPED_LABEL,
    decode_velocity,
)
from robonav_adv.recordings.synchronizer import Frame, FrameAssembler, MessageHandler
from robonav_adv.robot.config import Robot

TIMEOUT_CHECK_PERIOD = 0.1
"""Seconds of bag time between two checks for timed-out sensors."""
STARTUP_TIMEOUT = 30.0
"""Seconds of bag time within which a recorder has subscribed to every sensor topic."""
PROGRESS_BATCH_SIZE = 256


def read_bag(path: Path, robot: Robot, codes: Mapping[str, str]) -> Recording:
    """Read `robot`'s frames from the bag at `path`. `codes` maps label codes to action names."""
    with open_bag(path) as bag:
        try:
            return RecordingBuilder(bag, robot).build_recording(codes)
        except NoFramesError as error:
            raise NoFramesError("; ".join([str(error), *bag.notes])) from None


def _count_absent(frame: Frame) -> int:
    """Return the number of sensors that sent no message for `frame`."""
    return len(frame.stale) - len(frame.invalid)


class RecordingBuilder:
    """Passes the messages of `bag` to the sonar node's `FrameAssembler`, and stores the frames."""

    def __init__(self, bag: Bag, robot: Robot) -> None:
        self._bag, self._robot, self._sources = bag, robot, topics.find_source_topics(bag, robot)
        self._assembler, self._matcher = FrameAssembler(robot), LabelMatcher()
        self._run_decoder, self._sensor_count = RunFrameDecoder(robot), robot.sensor_count
        navigation_topics = topics.get_navigation_topics(self._sources, robot)
        self._navigation = NavigationReader(bag, robot, *navigation_topics)
        topic = Topic(self._sources.prefix + topics.RUN_OBSERVATION_TOPIC, STAMPED_LABEL)
        self._observations: RunObservations | None = None
        if self._sources.is_assembled and bag.message_counts[topic]:
            self._observations = RunObservations()
            self._navigation.handlers = {topic: self._observations.add_message}
        self._ranges, self._arrivals, self._commands = array("f"), array("d"), array("d")
        self._stamps, self._source_stamps = array("q"), array("q")
        self._pack_ranges = struct.Struct(f"{self._sensor_count}f").pack
        self._stale_rows: dict[tuple[int, ...], list[int]] = {}
        self._labels: dict[int, str] = {}
        self._notes: list[str] = []
        self._malformed_count = self._absent_count = 0
        self._first_reading_time = math.inf

    def build_recording(self, codes: Mapping[str, str]) -> Recording:
        """Read the bag, or raise `NoFramesError`. `codes` maps label codes to action names."""
        frame_count = sum(self._bag.message_counts[topic] for topic in self._sources.readings)
        if self._robot.message == "range" and not self._sources.is_assembled:
            frame_count //= self._sensor_count
        limits.check_limit(frame_count, limits.MAX_FRAMES, f"frames in {self._bag.path}")
        self._process_messages()
        self._validate_sensors()
        labels = self._resolve_labels(codes) if self._sources.labels else self._derive_labels()
        stale = self._build_stale_mask()
        if self._observations:
            navigation = self._observations.build_arrays(self._source_stamps)
            self._malformed_count += self._observations.malformed_count
        else:
            navigation = self._navigation.build_arrays(self._notes)
        if self._assembler.lidar_reader:
            self._notes += self._assembler.lidar_reader.list_notes()
        self._notes += describe_scan_rotation(self._bag, self._sources.readings, self._robot)
        if hint := self._assembler.converter.format_no_echo_hint():
            self._notes.append(hint)
        self._malformed_count += self._navigation.tracker.malformed_count
        for topic, reason in self._assembler.topic_errors.items():
            count = self._assembler.rejected_counts[topic]
            self._notes.append(f"messages skipped on {topic}: {count:,} ({reason})")
        self._malformed_count += self._matcher.malformed_count + self._run_decoder.malformed_count
        if self._malformed_count:
            self._notes.append(f"malformed messages skipped: {self._malformed_count:,}")
        ranges = np.frombuffer(self._ranges, np.float32).reshape(len(self._stamps), -1)
        name, notes = self._bag.path.resolve().name, (*self._bag.notes, *self._notes)
        return Recording(ranges, labels, self._compute_times(), stale, name, notes, *navigation)

    def _process_messages(self) -> None:
        handlers, pending_topics = self._create_handlers(), set(self._sources.readings)
        start_time, now, next_check_time = 0, 0.0, 0.0
        total = sum(self._bag.message_counts[topic] for topic in handlers)
        with show_progress(f"Reading {self._bag.path}", total) as advance:
            for index, (time, topic, data) in enumerate(self._bag.read_messages(handlers)):
                if not index:
                    start_time = time
                elif not index % PROGRESS_BATCH_SIZE:
                    advance(PROGRESS_BATCH_SIZE)
                now = (time - start_time) / NS_PER_SECOND
                if frames := handlers[topic](data, now):
                    self._store_frames(frames)
                if pending_topics:
                    self._track_startup(pending_topics, topic, now)
                elif now >= next_check_time:
                    next_check_time = now + TIMEOUT_CHECK_PERIOD
                    self._store_frames(self._assembler.flush_expired_frames(now))
        self._store_frames(self._drop_incomplete_frames(self._assembler.flush_frames(now)))

    def _track_startup(self, pending_topics: set[Topic], topic: Topic, now: float) -> None:
        """Remove `topic` from `pending_topics`. No sensor times out until that set is empty."""
        if now > self._first_reading_time + STARTUP_TIMEOUT:
            pending_topics.clear()
        elif topic in pending_topics:
            self._first_reading_time = min(self._first_reading_time, now)
            pending_topics.remove(topic)
            delay = now - self._first_reading_time
            if not pending_topics and delay > 4 / self._robot.rate:
                self._notes.append(
                    f"{topic.name} starts {delay:.1f} s after the first sensor topic; "
                    "the incomplete cycles before it were skipped"
                )

    def _create_handlers(self) -> dict[Topic, MessageHandler]:
        sources, handlers = self._sources, dict(self._navigation.handlers)
        handlers.update({t: partial(self._handle_label, t.type) for t in sources.labels})
        handlers.update({t: partial(self._handle_command, t.type) for t in sources.commands})
        if sources.is_assembled:
            return handlers | dict.fromkeys(sources.readings, self._run_decoder.decode_frame)
        for topic, name in sources.readings.items():
            handlers[topic] = self._assembler.create_handler(name, topic.type)
        return handlers

    def _handle_label(self, type_name: str, data: bytes, now: float) -> Sequence[Frame]:
        self._store_labels(self._matcher.add_message(type_name, data, now))
        return ()

    def _handle_command(self, type_name: str, data: bytes, now: float) -> Sequence[Frame]:
        try:
            self._commands.extend((now, *decode_velocity(type_name, data)))
        except DECODE_ERRORS:
            self._malformed_count += 1
            self._commands.extend((now, math.nan, math.nan))
        return ()

    def _store_labels(self, matches: Iterable[LabelMatch]) -> None:
        for stamp, label in matches:
            self._labels[stamp] = intern(label)

    def _store_frames(self, frames: Iterable[Frame]) -> None:
        for frame in frames:
            if frame.stale:
                self._stale_rows.setdefault(frame.stale, []).append(len(self._stamps))
            self._absent_count = _count_absent(frame)
            self._ranges.frombytes(self._pack_ranges(*frame.ranges))
            self._stamps.append(frame.stamp)
            self._source_stamps.append(frame.source_stamp)
            self._arrivals.append(frame.arrival_time)
            self._navigation.add_frame(frame)
            if self._sources.labels:
                self._store_labels(self._matcher.add_frame(frame))

    def _drop_incomplete_frames(self, frames: list[Frame]) -> list[Frame]:
        """Remove from the final `frames` the cycle that the end of the recording interrupted."""
        incomplete = [frame for frame in frames if _count_absent(frame) > self._absent_count]
        if len(incomplete) > 1:
            incomplete = [f for f in incomplete if 2 * _count_absent(f) > self._sensor_count]
        if not self._stamps or not incomplete:
            return frames
        self._notes.append("the bag ends with an incomplete cycle, which was skipped")
        return [frame for frame in frames if frame not in incomplete]

    def _format_sensors(self, indices: Iterable[int], max_count: int) -> str:
        robot = self._robot
        if robot.lidar:
            return format_names([f"beam {index + 1}" for index in indices], max_count)
        names = robot.frame_ids if len(set(robot.topics)) < self._sensor_count else robot.topics
        return format_names([names[index] for index in indices], max_count)

    def _validate_sensors(self) -> None:
        """Reject a bag without frames, or without a majority of the robot's sensors."""
        path, robot_name = self._bag.path, self._robot.name
        if not self._stamps and (count := self._run_decoder.unexpected_sensor_count) is not None:
            raise NoFramesError(
                f"{path} is a run with {count} sensors, and {robot_name} has "
                f"{self._sensor_count}; set `robot` to the matching robot file"
            )
        unseen = () if self._sources.is_assembled else self._assembler.get_unseen_sensors()
        if not self._stamps or 2 * len(unseen) > self._sensor_count:
            errors = [f"; {topic}: {text}" for topic, text in self._assembler.topic_errors.items()]
            sensors = "" if self._robot.lidar else self._format_sensors(unseen, 4)
            details = (sensors or robot_name) + "".join(errors[:1])
            raise NoFramesError(f"{path} has no usable reading of {details}. {TEMPLATE_HINT}")

    def _build_stale_mask(self) -> BoolArray | None:
        if not self._stale_rows:
            return None
        mask = np.zeros((len(self._stamps), self._sensor_count), bool)
        for sensor_indices, rows in self._stale_rows.items():
            mask[np.ix_(rows, sensor_indices)] = True
        self._notes.append(
            f"{mask.any(axis=1).sum():,} of {len(mask):,} frames have a missing or invalid "
            f"reading, marked stale ({self._format_sensors(np.flatnonzero(mask.any(axis=0)), 8)})"
        )
        return mask

    def _compute_times(self) -> NDArray[np.float64] | None:
        """Return seconds from the stamps if they increase, else from the bag time if that does."""
        stamps, arrivals = np.array(self._source_stamps), np.array(self._arrivals)
        for times in ((stamps - stamps[0]) / NS_PER_SECOND, arrivals - arrivals[0]):
            # The sonar node separates unstamped frames by less than a microsecond.
            if (np.diff(times) > 1e-6).all():
                return times
        return None

    def _resolve_labels(self, codes: Mapping[str, str]) -> NDArray[np.str_] | None:
        topic = self._sources.labels[0].name
        if (unmatched_count := self._matcher.stamped_count - len(self._labels)) > 0:
            self._notes.append(f"labels on {topic} that match no frame: {unmatched_count:,}")
        labels = [self._labels.get(stamp, "") for stamp in self._stamps]
        source = f"{self._bag.path}, {topic}"
        return resolve_labels(labels, self._robot, codes, lambda row: f"{source}, frame {row + 1}")

    def _derive_labels(self) -> NDArray[np.str_] | None:
        if not self._commands:
            return None
        self._notes.append(f"labels are the actions nearest to {self._sources.commands[0].name}")
        commands = np.array(self._commands).reshape(-1, 3)
        return derive_labels(commands, np.array(self._arrivals), self._robot)
