"""`sonar`: assembles the robot's sensor topics into frames, with label, goal and velocity."""

import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from functools import cache, partial

from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import LaserScan, Range

from robonav_adv.errors import format_names
from robonav_adv.nodes.runtime import graph
from robonav_adv.nodes.runtime.base import ERROR, OK, WARN, PipelineNode
from robonav_adv.nodes.runtime.dynamic_subscription import DynamicSubscription
from robonav_adv.nodes.runtime.graph import RunType
from robonav_adv.nodes.runtime.observation_publishers import (
    LiveObservationPublisher,
    LosslessObservationPublisher,
)
from robonav_adv.nodes.runtime.options import SonarParameters
from robonav_adv.recordings.bags.run_frames import RunFrameDecoder
from robonav_adv.recordings.frame_codec import replace_stamp
from robonav_adv.recordings.label_matcher import LabelMatch, LabelMatcher
from robonav_adv.recordings.sensor_topics import find_sensor_topics
from robonav_adv.recordings.serialization import LABEL_TYPES, RANGE, STAMPED_LABEL, encode_values
from robonav_adv.recordings.synchronizer import Frame, FrameAssembler
from robonav_adv.robot import Robot

LABEL_TIMEOUT = 0.5
NO_FRAME_TIMEOUT = 3.0


class SonarNode(PipelineNode[SonarParameters]):
    """Publishes frames of one reading per sensor, with strictly increasing stamps."""

    Parameters = SonarParameters

    def start_node(self) -> None:
        is_live, is_replay = self.run_type is RunType.LIVE, self.run_type is RunType.REPLAY
        self._source = self.robot if is_live else _replace_topics(self.robot, self.get_namespace())
        self._assembler = FrameAssembler(self._source, use_substitutes=is_replay)
        self._get_handler = cache(self._assembler.create_handler)
        self._matcher = LabelMatcher()
        self._frames = self.add_publisher(graph.FRAME, LaserScan)
        self._labels = self.add_publisher(graph.LABEL, DiagnosticArray)
        self._frame_count = self._stale_count = self._tick_count = 0
        self._last_frame_time, self._warning = time.monotonic(), ""
        # Stamp → (frame index, publication time, label if known).
        self._pending_labels: OrderedDict[int, tuple[int, float, str | None]] = OrderedDict()
        self._scans = None
        if graph.has_source_scan(self.robot, self.run_type):
            self._scans = self.add_publisher(graph.SOURCE_SCAN, LaserScan)
        if self.run_type.lossless:
            self._subscribe_source()
            return
        observations = LiveObservationPublisher(self, self.settings.goal_radius)
        self._observe_frame = observations.add_frame
        self._list_navigation_inputs = observations.list_subscriptions
        topic = self.robot.label_topic if is_live else graph.GROUND_TRUTH
        self._truth = DynamicSubscription(self, topic, LABEL_TYPES, self._receive_labels, True)
        type_names = self._assembler.message_types
        self._sensors = [
            DynamicSubscription(self, topic, type_names, partial(self._receive_readings, topic))
            for topic in self._assembler.topics
        ]
        self.add_timer(0.05, self._handle_timer)

    def _subscribe_source(self) -> None:
        observations, decoder = LosslessObservationPublisher(self), RunFrameDecoder(self.robot)
        self._observe_frame = observations.add_frame

        def receive_scans(batch: list[bytes]) -> None:
            for data in batch:
                self._publish_frames(decoder.decode_frame(data, time.monotonic()))

        def receive_ground_truth(batch: list[bytes]) -> None:
            observations.add_ground_truth(batch)
            if self.run_type is RunType.REPLAY:
                self._receive_labels(STAMPED_LABEL, batch)

        if self.robot.lidar:
            self.subscribe_raw(graph.SCAN, LaserScan, receive_scans)
        else:
            for topic in self._assembler.topics:
                self.subscribe_raw(topic, Range, partial(self._receive_readings, topic, RANGE))
        self.subscribe_raw(graph.GROUND_TRUTH, DiagnosticArray, receive_ground_truth)

    def _receive_readings(self, topic: str, type_name: str, batch: list[bytes]) -> None:
        add_message, now = self._get_handler(topic, type_name), time.monotonic()
        for data in batch:
            if frames := add_message(data, now):
                if self._scans:
                    # The nodes join on little-endian frame stamps. `attack` restores the original.
                    self._scans.publish(replace_stamp(data, frames[0].stamp, "<"))
                self._publish_frames(frames)

    def _receive_labels(self, type_name: str, batch: list[bytes]) -> None:
        for data in batch:
            self._publish_labels(self._matcher.add_message(type_name, data, time.monotonic()))

    def _publish_frames(self, frames: Iterable[Frame]) -> None:
        for frame in frames:
            sent = time.time()
            self._frames.publish(self.codec.encode_frame(frame.stamp, frame.ranges, frame.stale))
            self._observe_frame(frame)
            self._pending_labels[frame.stamp] = self._frame_count, sent, None
            self._frame_count += 1
            self._stale_count += bool(frame.stale)
            self._last_frame_time = frame.arrival_time
            self._publish_labels(self._matcher.add_frame(frame))

    def _publish_labels(self, matches: Iterable[LabelMatch]) -> None:
        """Publish one label message per frame, in order. It is empty if no label arrived."""
        for stamp, text in matches:
            if stamp in self._pending_labels:
                self._pending_labels[stamp] = (*self._pending_labels[stamp][:2], text)
        while self._pending_labels:
            stamp, (index, sent, label) = next(iter(self._pending_labels.items()))
            if label is None and self._is_label_pending(sent):
                return
            del self._pending_labels[stamp]
            data = encode_values(stamp, "ground_truth", label=label or "", frame=index, sent=sent)
            self._labels.publish(data)

    def _is_label_pending(self, sent: float) -> bool:
        if self.run_type.lossless:
            return self.run_type is RunType.REPLAY
        return self._truth.type_name == STAMPED_LABEL and 0 <= time.time() - sent < LABEL_TIMEOUT

    def _handle_timer(self) -> None:
        self._publish_frames(self._assembler.flush_expired_frames(time.monotonic()))
        self._publish_labels(())
        self._tick_count += 1
        for subscription in (self._truth, *self._sensors, *self._list_navigation_inputs()):
            if not subscription.type_name or self._tick_count % 10 == 0:
                subscription.match_publishers()
        if self._tick_count % 10 == 0:
            self._publish_status()

    def _publish_status(self) -> None:
        now = time.monotonic()
        timed_out = self._format_sensors(self._assembler.get_timed_out_sensors(now))
        invalid = self._format_sensors(self._assembler.get_invalid_sensors(now))
        level, warning = OK, ""
        if now - self._last_frame_time > NO_FRAME_TIMEOUT:
            level, warning = ERROR, self._describe_missing_frames()
        elif (timed_out or invalid) and self._frame_count:
            groups = {"Timed out": timed_out, "Invalid readings": invalid}
            causes = " ".join(f"{cause}: {names}." for cause, names in groups.items() if names)
            level, warning = WARN, f"{causes} Frames repeat the last valid readings, marked stale."
            if invalid:
                warning += f" Note: {self._assembler.converter.format_no_echo_hint()}."
        if warning != self._warning:
            self.log.warning(warning or "All sensors send valid readings.")
            self._warning = warning
        message = warning or ("all sensors send valid readings" if self._frame_count else "waiting")
        values = {"frames": self._frame_count, "stale_frames": self._stale_count}
        self.publish_diagnostics(level, message, dict(values, silent=timed_out, invalid=invalid))

    def _format_sensors(self, indices: Sequence[int]) -> str:
        if self.robot.lidar:
            # The set of invalid beams changes with every scan, and so would the warning.
            return f"beams of {self._source.topic}" if indices else ""
        topics = self._source.topics
        return format_names([f"sensor {index + 1} ({topics[index]})" for index in indices], 32)

    def _describe_missing_frames(self) -> str:
        missing = [each.topic for each in self._sensors if not self.count_publishers(each.topic)]
        reasons = [f"No publisher on {', '.join(missing)}."] if missing else []
        errors = list(self._assembler.topic_errors.items())
        reasons += [f"{topic}: {error}." for topic, error in errors[:3]]
        published = (
            (name, type_name)
            for name, type_names in self.get_topic_names_and_types()
            for type_name in type_names
            if not name.startswith(f"{graph.ROOT_NAMESPACE}/") and self.count_publishers(name)
        )
        if found := [f"{name} ({type_name})" for name, type_name in find_sensor_topics(published)]:
            reasons.append(f"Range sensor topics for the robot file: {', '.join(found[:32])}.")
        return " ".join(["No frame received.", *(reasons or ["The sensor topics have no data."])])


def _replace_topics(robot: Robot, namespace: str) -> Robot:
    """Return `robot` with a scan, or a `Range` topic per sonar, in `namespace`."""
    if robot.lidar:
        return robot.model_copy(update={"topic": f"{namespace}/{graph.SCAN}"})
    sensors = tuple(
        sensor.model_copy(update={"topic": f"{namespace}/{graph.format_sensor_topic(number)}"})
        for number, sensor in enumerate(robot.sensors, 1)
    )
    # The encoder sends 0 m as "too close", which reads back as `min_range`.
    changes = {"sonars": sensors, "message": "range", "topic": None, "min_range": 0.0}
    return robot.model_copy(update=changes)
