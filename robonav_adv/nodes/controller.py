"""`controller`: replaces `decision` when the user's controller drives the robot."""

import math
import time

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import LaserScan

from robonav_adv.nodes.runtime import graph
from robonav_adv.nodes.runtime.base import VOLATILE_QOS, PipelineNode
from robonav_adv.nodes.runtime.dynamic_subscription import DynamicSubscription
from robonav_adv.nodes.runtime.options import FilterParameters
from robonav_adv.nodes.runtime.range_publishers import RangePublishers
from robonav_adv.recordings.serialization import (
    DECODE_ERRORS,
    VELOCITY_TYPES,
    decode_stamp,
    decode_velocity,
    encode_values,
)


class ControllerNode(PipelineNode[FilterParameters]):
    """Publishes attacked sonar frames as `Range` topics, and velocity commands as decisions."""

    Parameters = FilterParameters

    def start_node(self) -> None:
        prefix = f"{graph.ATTACKED}/"
        self._ranges = None if self.robot.lidar else RangePublishers(self, prefix, VOLATILE_QOS)
        self._decisions = self.add_publisher(graph.DECISION, DiagnosticArray)
        self._stamp, self._has_decision = 0, True
        self._decision: dict[str, object] = {}
        self._command_time = -math.inf
        topic, handler = graph.CONTROLLER_VELOCITY, self._receive_commands
        commands = DynamicSubscription(self, topic, VELOCITY_TYPES, handler)
        self.add_timer(0.1, commands.match_publishers)
        frames = graph.get_model_input_topic(self.attacked_topic, self.settings.filter_window)
        self.subscribe_raw(frames, LaserScan, self._publish_ranges, VOLATILE_QOS)
        inputs = self.resolve_topic_name(prefix + graph.format_sensor_topic(1)) + ", ..."
        if self.robot.message == "scan":
            inputs = self.resolve_topic_name(graph.get_attacked_scan_topic(self.robot))
        self.log.info(f"Your controller must read {inputs} and publish {commands.topic}.")

    def _publish_ranges(self, batch: list[bytes]) -> None:
        for data, ranges in zip(batch, self.codec.decode_ranges(batch), strict=True):
            # A controller may be slower than the sensors. Its last command is then repeated as
            # the decision, marked `held` so that it does not reset the timeout of `drive`.
            age = time.monotonic() - self._command_time
            if not self._has_decision and age < graph.COMMAND_TIMEOUT:
                self._publish_decision(held=1)
            self._stamp, self._has_decision = decode_stamp(data), False
            if self._ranges:
                # A stale reading is a substitute, so the controller receives it as missing.
                readings = np.where(self.codec.decode_fresh_mask(data), ranges, np.nan)
                self._ranges.publish_frame(self._stamp, readings.tolist())

    def _receive_commands(self, type_name: str, batch: list[bytes]) -> None:
        try:
            linear, angular = decode_velocity(type_name, batch[-1])
        except DECODE_ERRORS:
            # `drive` stops on a command that is not finite.
            linear = angular = math.nan
        self._decision = {"action": "", "linear": linear, "angular": angular}
        if self.robot.actions and math.isfinite(linear) and math.isfinite(angular):
            action_index = int(self.robot.find_nearest_action(linear, angular))
            self._decision["action"] = self.robot.action_names[action_index]
        self._command_time, self._has_decision = time.monotonic(), True
        if self._stamp:
            self._publish_decision()

    def _publish_decision(self, **extra: float) -> None:
        values = {**self._decision, "sent": time.time(), **extra}
        self._decisions.publish(encode_values(self._stamp, "decision", **values))
