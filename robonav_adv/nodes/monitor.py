"""`monitor`: scores the decisions against the ground truth, and writes the results."""

import time
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from sensor_msgs.msg import LaserScan
from std_msgs.msg import UInt64

from robonav_adv.errors import InputError
from robonav_adv.evaluation.factories import load_models
from robonav_adv.models.policy import create_policy
from robonav_adv.nodes.monitoring.certified_radius import MarginPublisher
from robonav_adv.nodes.monitoring.frame_recorder import JOINED_TOPICS, FrameRecorder
from robonav_adv.nodes.monitoring.rolling_metrics import RollingMetrics
from robonav_adv.nodes.monitoring.run_recorder import NodeRunWriter
from robonav_adv.nodes.monitoring.trajectory import Trajectory
from robonav_adv.nodes.runtime import graph, parent
from robonav_adv.nodes.runtime.base import OK, TRANSIENT_LOCAL_QOS, VOLATILE_QOS, WARN, PipelineNode
from robonav_adv.nodes.runtime.graph import RunType
from robonav_adv.nodes.runtime.options import MonitorParameters
from robonav_adv.nodes.runtime.policy_inputs import needs_observations
from robonav_adv.nodes.runtime.timestamp_join import JoinedFrame, TimestampJoin
from robonav_adv.recordings.serialization import SCAN, STAMPED_LABEL, decode_stamp

# Seconds after which a live frame without a decision counts as lost, in each phase of the run.
STARTUP_FRAME_TIMEOUT, FRAME_TIMEOUT, SHUTDOWN_FRAME_TIMEOUT = 20.0, 5.0, 1.0


class MonitorNode(PipelineNode[MonitorParameters]):
    """Logs accuracy, publishes it on `/diagnostics`, writes the output and ends the run."""

    Parameters = MonitorParameters

    def start_node(self) -> None:
        settings = self.settings
        (model,) = load_models(settings)
        self._writer = NodeRunWriter(
            settings, self.robot, model, self.run_type, self.counterexample
        )
        self._recorder = FrameRecorder(settings, self.robot, model, self.run_type)
        self._margins = MarginPublisher(self, model) if settings.proved_margin else None
        policy = create_policy(model, self.robot)
        topics = [*JOINED_TOPICS, *([graph.OBSERVATION] if needs_observations(policy) else [])]
        self._join, self._trajectory = TimestampJoin(topics), Trajectory()
        self._trajectory.has_goals = policy.observation_space.uses_goal
        # The last step's collision or goal is reported after its frame has been joined.
        self._awaits_last_step = self.run_type is RunType.SIMULATE
        self._metrics = RollingMetrics(settings.recent_frames)
        self._joined_frames: list[JoinedFrame] = []
        self._received_topics: set[str] = set()
        self._frame_count, self._total_count = 0, None
        self._start_time = self._log_time = time.monotonic()
        self._last_line = ""
        self._progress = self.add_publisher(graph.PROGRESS, UInt64)
        for topic in topics:
            is_frame = topic in (graph.FRAME, graph.ATTACKED)
            callback = partial(self._receive_messages, topic, SCAN if is_frame else STAMPED_LABEL)
            message_type = LaserScan if is_frame else DiagnosticArray
            self.subscribe_raw(self._get_topic_name(topic), message_type, callback)
        if self.run_type in (RunType.SIMULATE, RunType.GAZEBO):
            qos = TRANSIENT_LOCAL_QOS if self.run_type.lossless else VOLATILE_QOS
            self.create_subscription(Odometry, graph.ODOMETRY, self._receive_odometry, qos)
        self.log.info(f"The nodes run in {self.get_namespace()}.")
        self.add_timer(0.1, self._handle_timer)
        self.add_timer(1.0, self._publish_status)

    def handle_event(self, name: str, values: dict[str, Any]) -> None:
        if name == "source":
            self._writer.record_source(values)
            self._total_count, self._trajectory.room = values["frames"], values.get("room")
            self._trajectory.has_goals |= values.get("has_goals", False)
            self._progress.publish(UInt64())
        elif name == "last_step":
            self._awaits_last_step, self._total_count = False, values["frames"]
        elif name == "shield":
            self._trajectory.shield_counts = values
        elif name in self._trajectory.events:
            self._trajectory.events[name].append(values)

    def finish_node(self, failed: bool) -> None:
        if not self.run_type.lossless:
            # Frames in flight at a normal shutdown are omitted. After a failure they are lost.
            timeout = 0 if failed else SHUTDOWN_FRAME_TIMEOUT
            self._joined_frames += self._join.pop_frames(time.monotonic() - timeout)
        has_decisions = self._joined_frames and graph.DECISION in self._received_topics
        if self._writer.is_open or has_decisions or not failed:
            self._record_frames()
            self._log_metrics()
            # A replay whose length is unknown ended before its source started.
            expected_count = self._total_count or int(self.run_type is RunType.REPLAY)
            is_interrupted = failed or self._frame_count < expected_count
            body: dict[str, Any] = {"interrupted": True} if is_interrupted else {}
            if closed_loop := self._trajectory.build_summary(self._recorder.start_time or 0):
                body["closed_loop"] = closed_loop
            self._writer.finish_run(body)
            if not parent.is_supervised():
                self.log.info(f"Run directory: {self._writer.output_directory.absolute()}")
        if not failed:
            self._require_decisions()

    def _require_decisions(self) -> None:
        """Raise if frames arrived and no decision did: such a run has measured nothing."""
        topics = self._received_topics
        if self.settings.controller and topics and graph.DECISION not in topics:
            topic = self.resolve_topic_name(graph.CONTROLLER_VELOCITY)
            raise InputError(
                f"controller is true, but no velocity command arrived on {topic}; expected a "
                "Twist or TwistStamped from your controller"
            )

    def _get_topic_name(self, topic: str) -> str:
        return self.attacked_topic if topic == graph.ATTACKED else topic

    def _receive_messages(self, topic: str, type_name: str, batch: list[bytes]) -> None:
        now = time.monotonic()
        self._received_topics.add(topic)
        for data in batch:
            self._join.add_message(topic, decode_stamp(data), data, now)
            if self.settings.record:
                name = f"{self.get_namespace()}/{self._get_topic_name(topic)}"
                self._writer.record_message(name, type_name, data)
        if frames := list(self._join.pop_frames()):
            self._joined_frames += frames
            self._frame_count += len(frames)
            if self.run_type.lossless:
                self._progress.publish(UInt64(data=self._frame_count))
            if self._margins:
                self._margins.publish_margins(frames)

    def _receive_odometry(self, odometry: Odometry) -> None:
        stamp, position = odometry.header.stamp, odometry.pose.pose.position
        self._trajectory.add_position(stamp.sec + stamp.nanosec / 1e9, position.x, position.y)

    def _handle_timer(self) -> None:
        now = time.monotonic()
        if not self.run_type.lossless:
            timeout = FRAME_TIMEOUT if self._join.all_topics_received else STARTUP_FRAME_TIMEOUT
            self._joined_frames += self._join.pop_frames(now - timeout)
            if self.settings.duration and now - self._start_time >= self.settings.duration:
                self.request_stop()
        self._record_frames()
        if now - self._log_time >= self.settings.log_period:
            self._log_metrics()
        if self._frame_count == self._total_count and not self._awaits_last_step:
            self.request_stop()

    def _record_frames(self) -> None:
        frames, self._joined_frames = self._joined_frames, []
        for outcomes in self._recorder.compute_outcomes(frames):
            if outcomes.series != self._metrics.series:
                self._log_metrics()
            self._trajectory.record_series(float(outcomes.time[0]), outcomes.series)
            self._metrics.add_outcomes(outcomes, self._writer.add_outcomes(outcomes))
        if frames and parent.is_supervised() and self.run_type.lossless:
            points = [(event["x"], event["y"]) for event in self._trajectory.events["collisions"]]
            status = {"done": self._frame_count, "total": self._total_count}
            path = {"pose": self._trajectory.pose, "collisions": points[-50:]}
            metrics = self._compute_metrics() | {"flip_rate": self._metrics.flip_rate}
            parent.report_status(**status, **path, **metrics, collision_count=len(points))

    def _compute_metrics(self) -> dict[str, Any]:
        metrics, goals = self._metrics.compute_metrics(), self._trajectory.events["goals"]
        return metrics | ({"goals_reached": len(goals)} if self._trajectory.has_goals else {})

    def _log_metrics(self) -> None:
        self._log_time = time.monotonic()
        # `demo` and the replay of a counterexample show the drive instead of accuracies.
        if self.run_type is RunType.SIMULATE and parent.is_supervised():
            return
        if self._metrics.series and (line := self._metrics.format_log_line()) != self._last_line:
            self._last_line = line
            self.log.info(line)

    def _publish_status(self) -> None:
        if self._metrics.series is None:
            self.publish_diagnostics(WARN, "no frame yet", {})
            return
        metrics = self._compute_metrics()
        metrics["collisions_prevented"] = len(self._trajectory.events["prevented"])
        level = WARN if metrics["lost"] else OK
        self.publish_diagnostics(level, self._metrics.format_log_line(), metrics)
