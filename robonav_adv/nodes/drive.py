"""`drive`: converts decisions to velocity commands while it is armed."""

import math
import time

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist, TwistStamped
from sensor_msgs.msg import LaserScan
from std_msgs.msg import Bool
from std_srvs.srv import SetBool, Trigger

from robonav_adv.errors import InputError
from robonav_adv.nodes.runtime import graph, interlock, velocity
from robonav_adv.nodes.runtime.base import OK, TRANSIENT_LOCAL_QOS, VOLATILE_QOS, WARN, PipelineNode
from robonav_adv.nodes.runtime.interlock import STOP_COMMAND, Interlock, VelocityCommand
from robonav_adv.nodes.runtime.options import DriveParameters
from robonav_adv.nodes.runtime.policy_inputs import FrameMessages, subscribe_frames
from robonav_adv.nodes.runtime.watchdog import Watchdog
from robonav_adv.recordings.observation_codec import decode_observations
from robonav_adv.recordings.serialization import NS_PER_SECOND, decode_stamp, decode_values

# The loss of any other node interrupts the frames or the decisions, which `Interlock` detects.
OBSERVER_NODES = ("monitor", "control", "view")
HEARTBEAT_TIMEOUT = 0.2
"""Seconds. With the heartbeat period and the timer, the robot stops within 0.3 s."""
_INVALID_COMMAND = VelocityCommand(math.nan, math.nan)


class DriveNode(PipelineNode[DriveParameters]):
    """Moves a real robot only after a call of `arm`. Every stop disarms it.

    In simulation it drives the run's own `cmd_vel`, and arms itself.
    """

    Parameters = DriveParameters
    publishes_velocity = True

    def start_node(self) -> None:
        self._is_live, lossless = self.run_type is graph.RunType.LIVE, self.run_type.lossless
        if self._is_live and not self.settings.guard:
            raise InputError("guard: false is valid only in simulation; expected true")
        self._interlock = Interlock(self.robot, self.settings, lockstep=lossless)
        self._commands = {a.name: VelocityCommand(a.linear, a.angular) for a in self.robot.actions}
        self._armed, self._auto_arm = False, not self._is_live
        self._pending_stop_count, self._prevented_count, self._stop_reason = 0, 0, "not armed yet"
        is_stamped = self._is_live and self.robot.velocity_stamped
        self._frame_id = self.robot.base_frame if is_stamped else None
        self._publisher = self.add_publisher(
            self.robot.velocity_topic if self._is_live else graph.VELOCITY,
            TwistStamped if is_stamped else Twist,
            TRANSIENT_LOCAL_QOS if lossless else velocity.VELOCITY_QOS,
        )
        # The built-in simulator moves only on a command, and needs no watchdog.
        namespace, topic = self.get_namespace(), self._publisher.topic_name
        self._watchdog = None if lossless else Watchdog(namespace, topic, self._frame_id)
        self._armed_publisher = self.add_publisher(graph.ARMED, Bool, VOLATILE_QOS)
        qos = TRANSIENT_LOCAL_QOS if lossless else VOLATILE_QOS
        # The simulated robot starts each episode at another pose, where no stored echo is valid.
        has_memory = self.settings.guard or self._interlock.shield
        self._episode, episodes = 0, [graph.OBSERVATION] if lossless and has_memory else []
        subscribe_frames(self, [graph.FRAME, *episodes], self._receive_frames, qos)
        self.subscribe_raw(graph.DECISION, DiagnosticArray, self._receive_decisions, qos)
        if self._interlock.shield:
            self.subscribe_raw(self.attacked_topic, LaserScan, self._receive_attacked, qos)
        inputs = [graph.FRAME, graph.OBSERVATION, self.attacked_topic, graph.DECISION]
        inputs.append(graph.CONTROLLER_VELOCITY)
        if self._is_live:
            # A bag could be playing on the sensor topics. A shared topic may have many drivers.
            topics, is_array = self.robot.topics, self.robot.message != "range"
            inputs += {topic for topic in topics if is_array or topics.count(topic) == 1}
        self._input_topics = [self.resolve_topic_name(topic) for topic in inputs]
        service = self.create_service(SetBool, "arm", self._handle_arm_request)
        self.create_service(Trigger, "reset_guard", self._reset_guard)
        self.add_timer(0.02, self._handle_timer)
        self.add_timer(0.5, self._publish_status)
        if self._is_live:
            name = self.resolve_service_name(service.srv_name)
            command = f"ros2 service call {name} std_srvs/srv/SetBool '{{data: true}}'"
            self.log.info(f"Observing only. To arm the robot: {command}")

    def finish_node(self, failed: bool) -> None:
        # The built-in simulator moves only on a command.
        if self._armed and not self.run_type.lossless:
            self._disarm_robot("the node is shutting down")
        if self._pending_stop_count:
            self._publish_command(STOP_COMMAND)
            velocity.wait_for_delivery(self._publisher)
        if self._watchdog:
            self._watchdog.close()

    def _receive_frames(self, batch: list[FrameMessages]) -> None:
        now = time.monotonic()
        for data, observation, _ in batch:
            (ranges,), fresh = self.codec.decode_ranges([data]), self.codec.decode_fresh_mask(data)
            self._interlock.record_frame(decode_stamp(data), ranges, fresh, now)
            episode = decode_observations([observation]).episodes[0] if observation else 0
            if episode != self._episode:
                self._episode = episode
                self._interlock.reset_guard(stop=True)
            self._disarm_if_unsafe(now)
        self._apply_decision(now)

    def _receive_attacked(self, batch: list[bytes]) -> None:
        now = time.monotonic()
        for data, ranges in zip(batch, self.codec.decode_ranges(batch), strict=True):
            fresh = self.codec.decode_fresh_mask(data)
            self._interlock.record_attacked_frame(decode_stamp(data), ranges, fresh, now)
        self._apply_decision(now)

    def _receive_decisions(self, batch: list[bytes]) -> None:
        now = time.monotonic()
        for data in batch:
            values = decode_values(data)[1]
            if "held" not in values:
                command = self._commands.get(values.get("action", ""), _INVALID_COMMAND)
                if "linear" in values:
                    command = VelocityCommand(float(values["linear"]), float(values["angular"]))
                self._interlock.record_decision(decode_stamp(data), command, now)
                self._interlock.has_odometry = values.get("idle") != graph.NO_ODOMETRY
        self._apply_decision(now)

    def _apply_decision(self, now: float) -> None:
        if not self._interlock.apply_decision():
            return
        if self._interlock.shield:
            self.publish_event("shield", **self._interlock.shield.get_counts())
        if self._auto_arm and not self._armed and not self._find_watchdog_mismatch():
            reason = self._find_stop_reason(now, check_graph=True)
            self._armed = reason in (None, interlock.COLLISION_AHEAD)
        self._disarm_if_unsafe(now, check_graph=True)
        # The built-in simulator takes a step for each command, so it needs one even when stopped.
        if self._armed or self.run_type.lossless:
            self._update_watchdog()
            self._publish_command(self._interlock.command if self._armed else STOP_COMMAND)

    def _handle_timer(self) -> None:
        self._disarm_if_unsafe(time.monotonic(), check_graph=True)
        if self._pending_stop_count and not self._armed:
            self._pending_stop_count -= 1
            self._publish_command(STOP_COMMAND)
        self._armed_publisher.publish(Bool(data=self._armed))
        self._update_watchdog()

    def _update_watchdog(self) -> None:
        if self._watchdog:
            self._watchdog.send_state(self._armed or self._pending_stop_count > 0)

    def _find_stop_reason(self, now: float, *, check_graph: bool) -> str | None:
        """Return why the robot must not move. `check_graph` adds slower checks of publishers."""
        if self._watchdog:
            if self._armed and self._watchdog.has_expired(now):
                return "the drive node was stalled"
            assert self.heartbeat
            if name := self.heartbeat.find_late_node(OBSERVER_NODES, now - HEARTBEAT_TIMEOUT):
                return f"the {name} node sends no heartbeat"
        for topic in self._input_topics if check_graph else ():
            if self.count_publishers(topic) > 1:
                return f"{topic} has a second publisher"
        return self._interlock.find_stop_reason(now)

    def _find_watchdog_mismatch(self) -> str | None:
        """Return a reason not to arm if the watchdog's stop could not reach every subscriber."""
        expected = self._publisher.get_subscription_count()
        if self._watchdog and (actual := self._watchdog.subscriber_count) < expected:
            topic = self._publisher.topic_name
            return f"the watchdog has discovered {actual} of {expected} subscribers of {topic}"
        return None

    def _disarm_if_unsafe(self, now: float, *, check_graph: bool = False) -> None:
        if self._armed and (reason := self._find_stop_reason(now, check_graph=check_graph)):
            self._disarm_robot(reason)
            if reason == interlock.COLLISION_AHEAD:
                self._auto_arm = False
                self._prevented_count += 1
                self.log.info("If arming fails although the path is clear, call reset_guard.")
                frame_time = self._interlock.frame_stamp / NS_PER_SECOND
                self.publish_event("prevented", time=time.time() if self._is_live else frame_time)

    def _handle_arm_request(
        self, request: SetBool.Request, response: SetBool.Response
    ) -> SetBool.Response:
        self._auto_arm = request.data and not self._is_live
        if not request.data:
            if self._armed:
                self._disarm_robot("the arm service received false")
            response.success, response.message = True, "disarmed"
        elif reason := (
            velocity.find_subscriber_mismatch(self, self._publisher)
            or self._find_stop_reason(time.monotonic(), check_graph=True)
            or (None if self._armed else self._find_watchdog_mismatch())
        ):
            if self._armed:
                self._disarm_robot(reason)
            response.success, response.message = False, f"not armed: {reason}"
        else:
            self._armed = True
            self._update_watchdog()
            self.log.warning("Armed: the robot moves.")
            response.success, response.message = True, "armed"
        return response

    def _reset_guard(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        response.success = not self._armed
        response.message = "not reset: the robot is armed" if self._armed else "reset"
        if response.success:
            self._interlock.reset_guard()
        return response

    def _disarm_robot(self, reason: str) -> None:
        self._armed, self._stop_reason = False, reason
        if not self.run_type.lossless:
            self._publish_command(STOP_COMMAND)
            self._pending_stop_count = velocity.STOP_MESSAGE_COUNT - 1
        self.log.warning(f"Stopped and disarmed: {reason}.")

    def _publish_command(self, command: VelocityCommand) -> None:
        self._publisher.publish(velocity.create_velocity_message(self, *command, self._frame_id))
        self._interlock.record_command(command, time.monotonic())

    def _publish_status(self) -> None:
        state = "armed" if self._armed else f"disarmed: {self._stop_reason}"
        values = {"armed": self._armed, "collisions_prevented": self._prevented_count}
        values |= self._interlock.shield.get_counts() if self._interlock.shield else {}
        level = WARN if self._prevented_count and not self._armed else OK
        self.publish_diagnostics(level, state, values)
