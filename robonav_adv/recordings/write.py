"""Writing of tables and ROS 2 bags."""

import itertools
import math
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from robonav_adv.arrays import Frames
from robonav_adv.batching import iterate_batches
from robonav_adv.files import escape_csv_cell, validate_output_path, write_atomically
from robonav_adv.progress import show_progress
from robonav_adv.recordings import serialization as cdr
from robonav_adv.recordings.bags.navigation import encode_navigation
from robonav_adv.recordings.encoders import create_sensor_encoder
from robonav_adv.recordings.recording import Recording
from robonav_adv.recordings.tables.missing_values import create_header
from robonav_adv.recordings.tables.named_columns import list_named_columns
from robonav_adv.robot.config import Robot

FIRST_STAMP = cdr.NS_PER_SECOND
"""Nanoseconds. ROS treats a stamp of 0 as unset."""
WRITE_BATCH_CELLS = 2**17


class BagWriter:
    """Streams serialized messages into a new ROS 2 bag. A killed process loses the last 1 MB."""

    def __init__(self, path: Path) -> None:
        from rosbags.rosbag2 import StoragePlugin, Writer
        from rosbags.typesys import Stores, get_typestore

        validate_output_path(path, overwrite=None)
        self._typestore = get_typestore(Stores.ROS2_JAZZY)
        # Humble cannot parse the metadata of version 9.
        self._writer = Writer(path, version=8, storage_plugin=StoragePlugin.MCAP)
        self._writer.open()
        self._connections: dict[str, Any] = {}

    def add_topic(self, topic: str, type_name: str) -> None:
        """Register `topic` with a standard `type_name`, such as "sensor_msgs/msg/Range"."""
        if topic not in self._connections:
            connection = self._writer.add_connection(topic, type_name, typestore=self._typestore)
            self._connections[topic] = connection

    def write_message(self, topic: str, data: bytes, time: int) -> None:
        """Write the CDR-encoded `data` to `topic`, with a receive `time` in nanoseconds."""
        self._writer.write(self._connections[topic], time, data)

    def close(self) -> None:
        if self._writer.storage:
            try:
                self._writer.close()
            finally:
                self._writer.abort()


def compute_frame_stamps(recording: Recording, robot: Robot) -> list[int]:
    """Return strictly increasing nanoseconds, from `recording.times` or else `robot.rate`."""
    index = np.arange(len(recording))
    times = index / robot.rate if recording.times is None else recording.times - recording.times[0]
    stamps = np.round(times * cdr.NS_PER_SECOND).astype(np.int64)
    return list((np.maximum.accumulate(stamps - index) + index + FIRST_STAMP).tolist())


def write_bag(
    path: str | Path, recording: Recording, robot: Robot, prefix: str = "", overwrite: bool = False
) -> None:
    """Write the sensor, label, odometry and goal messages, on `prefix` + `robot`'s topics.

    A stale reading is published as a missing measurement.
    """
    encode = create_sensor_encoder(robot)
    topics = [prefix + topic for topic in robot.topics[: None if robot.message == "range" else 1]]
    labels, label_topic = recording.labels, prefix + robot.label_topic
    stamps, ranges = compute_frame_stamps(recording, robot), _mask_stale(recording, math.nan)
    with (
        write_atomically(Path(path), overwrite=overwrite) as temporary_path,
        closing(BagWriter(temporary_path)) as bag,
        show_progress(f"Writing {path}", len(recording)) as advance,
    ):
        for topic in topics:
            bag.add_topic(topic, cdr.SENSOR_TYPES[robot.message][0])
        if labels is not None:
            bag.add_topic(label_topic, cdr.STAMPED_LABEL)
        navigation_topics = prefix + robot.goal_topic, prefix + robot.odometry_topic
        if recording.goals is not None:
            bag.add_topic(navigation_topics[0], cdr.POSE_STAMPED)
        if recording.velocities is not None:
            bag.add_topic(navigation_topics[1], cdr.ODOMETRY)
        navigation = encode_navigation(recording, robot, stamps)
        for frame, (stamp, messages) in enumerate(zip(stamps, navigation, strict=True)):
            for topic, message in zip(navigation_topics, messages, strict=True):
                if message:
                    bag.write_message(topic, message, stamp)
            if labels is not None:
                bag.write_message(label_topic, cdr.encode_label(stamp, labels[frame]), stamp)
            for topic, data in zip(topics, encode(stamp, ranges[frame].tolist()), strict=True):
                bag.write_message(topic, data, stamp)
            advance(1)


def write_table(
    path: str | Path, recording: Recording, robot: Robot, overwrite: bool = False
) -> None:
    """Write a CSV file in metres. The time column is omitted if the times follow `robot.rate`.

    A stale reading is written as `nan`, or as a negative code if `robot.no_echo` includes `nan`.
    A reading of 0 is written as `-inf`, because 0 means a missing measurement.
    """
    times, labels = recording.times, recording.labels
    if times is not None and np.abs(times - np.arange(len(times)) / robot.rate).max() < 1e-6:
        times = None
    missing_value = math.nan
    if "nan" in robot.no_echo:
        missing_value = next(v for v in itertools.count(-1, -1) if v not in robot.no_echo_values)
    ranges, sensor_count = _mask_stale(recording, missing_value), recording.ranges.shape[1]
    named_columns = list_named_columns(recording)
    prefix = "beam" if robot.lidar else "US"
    header = create_header(
        sensor_count, times is not None, labels is not None, prefix, named_columns
    )
    label_cells = {name: escape_csv_cell(name) for name in set(() if labels is None else labels)}
    with (
        write_atomically(Path(path), overwrite=overwrite) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        file.write(",".join(header) + "\n")
        for batch in iterate_batches(len(recording), WRITE_BATCH_CELLS // sensor_count):
            # Formatting a float32 is expensive and readings repeat, so format each value once.
            values, indices = np.unique(ranges[batch].T, return_inverse=True)
            values[values == 0] = -np.inf
            columns = values.astype(str).astype(object)[indices.reshape(sensor_count, -1)].tolist()
            if times is not None:
                columns.insert(0, map(str, np.round(times[batch], 9).tolist()))
            columns += [map(str, values[batch].tolist()) for values in named_columns.values()]
            if labels is not None:
                columns.append(map(label_cells.get, labels[batch].tolist()))
            file.writelines(",".join(row) + "\n" for row in zip(*columns, strict=True))


def _mask_stale(recording: Recording, missing_value: float) -> Frames:
    """Return the ranges of `recording` with `missing_value` for each stale reading."""
    ranges, stale = recording.ranges, recording.stale
    return ranges if stale is None else np.where(stale, np.float32(missing_value), ranges)
