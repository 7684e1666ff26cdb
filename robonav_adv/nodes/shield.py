"""`shield`: the safety filter between any controller and the base, outside a test run."""

import math
import time
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from geometry_msgs.msg import Twist, TwistStamped

from robonav_adv.errors import InputError
from robonav_adv.nodes.runtime import graph, velocity
from robonav_adv.nodes.runtime.base import ERROR, OK, WARN, PipelineNode
from robonav_adv.nodes.runtime.dynamic_subscription import DynamicSubscription
from robonav_adv.nodes.runtime.interlock import STOP_COMMAND
from robonav_adv.nodes.runtime.options import ShieldNodeParameters
from robonav_adv.nodes.runtime.shield_stream import Command, ShieldStream
from robonav_adv.nodes.runtime.watchdog import Watchdog
from robonav_adv.recordings.serialization import (
    DECODE_ERRORS,
    NS_PER_SECOND,
    VELOCITY_TYPES,
    decode_velocity,
)
from robonav_adv.recordings.synchronizer import Frame, FrameAssembler
from robonav_adv.robot.kinematics import REACTION_TIME
from robonav_adv.simulation.shield import Shield

MAX_CLOCK_OFFSET = 3600.0
"""Seconds. A stamp that is farther from the node's clock is on another clock, and has no age."""
NO_COMMAND = "commands are missing or late"


class ShieldNode(PipelineNode[ShieldNodeParameters]):
    """Forwards each command at once, and checks it again on each frame. It needs no arming."""

    Parameters = ShieldNodeParameters
    publishes_velocity = True

    def start_node(self) -> None:
        settings, robot = self.settings, self.robot
        if settings.command_topic == robot.velocity_topic:
            raise InputError(
                f"command_topic is {settings.command_topic}, the robot's velocity_topic; expected "
                "a topic that only the controller publishes"
            )
        shield = Shield(robot, settings.shield, settings.shield_faulty_sensors, has_reserve=True)
        self._stream, self._assembler = ShieldStream(robot, shield), FrameAssembler(robot)
        self._get_handler = cache(self._assembler.create_handler)
        self._frame_timeout = 1 / robot.rate + REACTION_TIME / 2
        self._frame_time = self._command_time = -math.inf
        self._requested: Command = STOP_COMMAND
        self._published: Command = STOP_COMMAND
        self._frame_age, self._pending_stop_count, self._logged_reason = 0.0, 0, ""
        self._frame_id = robot.base_frame if robot.velocity_stamped else None
        message_type = TwistStamped if robot.velocity_stamped else Twist
        topic = robot.velocity_topic
        self._publisher = self.add_publisher(topic, message_type, velocity.VELOCITY_QOS)
        self._watchdog = Watchdog(self.get_namespace(), topic, self._frame_id)
        types = self._assembler.message_types
        self._inputs = [
            DynamicSubscription(self, name, types, partial(self._receive_readings, name))
            for name in self._assembler.topics
        ]
        self._inputs.append(
            DynamicSubscription(
                self, settings.command_topic, VELOCITY_TYPES, self._receive_commands
            )
        )
        self.add_timer(0.02, self._handle_timer)
        self.add_timer(0.25, self._publish_status)
        self.log.info(f"Forwarding safe commands from {settings.command_topic} to {topic}.")

    def finish_node(self, failed: bool) -> None:
        if self._is_moving:
            self._publish_command(STOP_COMMAND)
            velocity.wait_for_delivery(self._publisher)
        self._watchdog.close()

    @property
    def _is_moving(self) -> bool:
        """The base may not have received a stop yet."""
        return self._pending_stop_count > 0

    def _receive_readings(self, topic: str, type_name: str, batch: list[bytes]) -> None:
        add_message, now = self._get_handler(topic, type_name), time.monotonic()
        self._add_frames([frame for data in batch for frame in add_message(data, now)], now)

    def _add_frames(self, frames: Sequence[Frame], now: float) -> None:
        for frame in frames:
            is_fresh = np.ones(len(frame.ranges), bool)
            is_fresh[list(frame.stale)] = False
            self._stream.add_frame(np.array(frame.ranges, np.float32), is_fresh, now)
            age = (self.get_clock().now().nanoseconds - frame.source_stamp) / NS_PER_SECOND
            self._frame_age = age if frame.source_stamp and age < MAX_CLOCK_OFFSET else 0
            self._frame_time = frame.arrival_time
        if frames and (command := self._select_command(now)) != self._published:
            self._publish_command(command)

    def _receive_commands(self, type_name: str, batch: list[bytes]) -> None:
        try:
            self._requested = decode_velocity(type_name, batch[-1])
        except DECODE_ERRORS:
            self._requested = math.nan, math.nan
        self._command_time = now = time.monotonic()
        self._publish_command(self._select_command(now))
        self._stream.count_command(self._requested, self._published)

    def _select_command(self, now: float) -> Command:
        if self._find_stop_reason(now):
            return STOP_COMMAND
        return self._stream.select_command(self._requested)

    def _find_stop_reason(self, now: float) -> str:
        """Return why the robot must not move at `now`, or ""."""
        if now - self._frame_time > self._frame_timeout:
            errors = [f"; {topic}: {text}" for topic, text in self._assembler.topic_errors.items()]
            return "sensor frames are missing or late" + "".join(errors[:1])
        if self._frame_age > self._frame_timeout:
            return f"sensor frames are stamped more than {self._frame_timeout:.2f} s in the past"
        if (index := self._stream.find_blind_sensor(self._requested[0])) is not None:
            return f"sensor {index + 1} has no valid reading"
        if now - self._command_time > graph.COMMAND_TIMEOUT:
            return NO_COMMAND
        if not all(map(math.isfinite, self._requested)):
            return "the velocity command is not finite"
        return ""

    def _handle_timer(self) -> None:
        now = time.monotonic()
        self._add_frames(self._assembler.flush_expired_frames(now), now)
        if self._is_moving and (self._published == STOP_COMMAND or self._find_stop_reason(now)):
            self._publish_command(STOP_COMMAND)
        self._watchdog.send_state(self._is_moving)

    def _publish_command(self, command: Command) -> None:
        if command == STOP_COMMAND:
            self._pending_stop_count = max(0, self._pending_stop_count - 1)
        else:
            self._pending_stop_count = velocity.STOP_MESSAGE_COUNT
            self._watchdog.send_state(True)
        self._publisher.publish(velocity.create_velocity_message(self, *command, self._frame_id))
        self._stream.record_command(command, time.monotonic())
        self._published = command

    def _publish_status(self) -> None:
        for subscription in self._inputs:
            subscription.match_publishers()
        reason = self._find_stop_reason(time.monotonic())
        level, message = OK, "idle: no command" if reason else "forwarding"
        if reason not in ("", NO_COMMAND):
            level, message = ERROR, f"stopped: {reason}"
        elif mismatch := velocity.find_subscriber_mismatch(self, self._publisher):
            level, message = ERROR, mismatch
        elif self.count_publishers(self._publisher.topic_name) > 2:  # This node and its watchdog.
            level, message = ERROR, f"{self._publisher.topic_name} has an unshielded publisher"
        elif not reason and self._published != self._requested:
            level, message = WARN, "intervening"
        if level == ERROR and message != self._logged_reason:
            self.log.warning(f"{message[0].upper()}{message[1:]}.")
        self._logged_reason = message
        self.publish_diagnostics(level, message, self._stream.get_counts())
