"""Pairs each frame with its goal and velocity, once for all nodes, on the topic `observation`."""

import math
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry

from robonav_adv.nodes.runtime import graph
from robonav_adv.nodes.runtime.base import VOLATILE_QOS, PipelineNode
from robonav_adv.nodes.runtime.dynamic_subscription import DynamicSubscription
from robonav_adv.recordings import serialization
from robonav_adv.recordings.goal_tracker import GoalTracker, NavigationState
from robonav_adv.recordings.observation_codec import encode_observation
from robonav_adv.recordings.serialization import NS_PER_SECOND, decode_stamp, decode_values
from robonav_adv.recordings.synchronizer import Frame
from robonav_adv.recordings.transforms import TRANSFORM_TOPICS

MAX_ODOMETRY_WAIT = 0.02
"""Seconds for which a live frame waits for odometry with its stamp or a later one."""


class LosslessObservationPublisher:
    """Waits for the messages that the source's `ground_truth` lists, so no order matters."""

    def __init__(self, node: PipelineNode[Any]) -> None:
        self._tracker = GoalTracker(node.robot)
        self._publisher = node.add_publisher(graph.OBSERVATION, DiagnosticArray)
        self._stamps: deque[int] = deque()
        self._records: dict[int, dict[str, str]] = {}
        self._goal_stamp = 0
        node.subscribe_raw(graph.ODOMETRY, Odometry, self._receive_odometry)
        node.subscribe_raw(graph.GOAL, PoseStamped, self._receive_goals)

    def add_frame(self, frame: Frame) -> None:
        self._stamps.append(frame.stamp)
        self._publish_observations()

    def add_ground_truth(self, batch: list[bytes]) -> None:
        self._records.update((decode_stamp(data), decode_values(data)[1]) for data in batch)
        self._publish_observations()

    def _receive_odometry(self, batch: list[bytes]) -> None:
        for data in batch:
            self._tracker.add_odometry(data, decode_stamp(data) / NS_PER_SECOND)
        self._publish_observations()

    def _receive_goals(self, batch: list[bytes]) -> None:
        for data in batch:
            self._goal_stamp = decode_stamp(data)
            self._tracker.add_goal(data, self._goal_stamp / NS_PER_SECOND)
        self._publish_observations()

    def _publish_observations(self) -> None:
        while self._stamps and (stamp := self._stamps[0]) in self._records:
            record, state = self._records[stamp], NavigationState()
            if "goal_stamp" in record:
                has_goal = self._goal_stamp >= int(record["goal_stamp"])
                if not has_goal or not self._tracker.has_odometry_until(stamp):
                    return
                state = self._tracker.compute_state(stamp, stamp / NS_PER_SECOND)
            del self._records[self._stamps.popleft()]
            episode = int(record.get("episode", 0))
            self._publisher.publish(encode_observation(stamp, episode, state, stamp))


class LiveObservationPublisher:
    """Tracks a robot that does not wait. A goal ends within `goal_radius` metres of it."""

    def __init__(self, node: PipelineNode[Any], goal_radius: float) -> None:
        self._node, self._goal_radius, self._tracker = node, goal_radius, GoalTracker(node.robot)
        self._publisher = node.add_publisher(graph.OBSERVATION, DiagnosticArray)
        self._frames: deque[Frame] = deque()
        self._episode, self._is_goal_reached, self._has_received_goal = 0, False, False
        self._odometry_time = -math.inf
        self._warning = ""
        self._timer = node.add_timer(MAX_ODOMETRY_WAIT, partial(self._publish_observations, True))
        self._timer.cancel()
        robot, self._is_live = node.robot, node.run_type is graph.RunType.LIVE
        topic = robot.odometry_topic if self._is_live else graph.ODOMETRY
        self._odometry = self._subscribe(topic, serialization.ODOMETRY, self._add_odometry)
        topic = robot.goal_topic if self._is_live else graph.GOAL
        # A goal is sent once, possibly before its publisher is found and its QoS is adopted.
        node.subscribe_raw(topic, PoseStamped, self._receive_goals, VOLATILE_QOS)
        goal_types = (serialization.POSE_STAMPED,)
        self._goals = DynamicSubscription(
            node, topic, goal_types, lambda _, batch: self._receive_goals(batch), latched=True
        )
        self._transforms = [
            self._subscribe(topic, serialization.TRANSFORMS, self._tracker.add_transforms)
            for topic in (TRANSFORM_TOPICS if find_spec("tf2_msgs") else ())
        ]

    def list_subscriptions(self) -> list[DynamicSubscription]:
        """Return those that are in use: none if the model reads only the current frame."""
        if not self._publisher.get_subscription_count():
            return []
        return [self._odometry, self._goals, *(self._transforms if self._has_received_goal else ())]

    def add_frame(self, frame: Frame) -> None:
        self._frames.append(frame)
        self._publish_observations()

    def _subscribe(
        self, topic: str, type_name: str, add_message: Callable[[bytes, float], None]
    ) -> DynamicSubscription:
        def receive_messages(_: str, batch: list[bytes]) -> None:
            for data in batch:
                add_message(data, time.monotonic())
            self._publish_observations()

        is_latched = topic.endswith("_static")
        return DynamicSubscription(self._node, topic, (type_name,), receive_messages, is_latched)

    def _add_odometry(self, data: bytes, now: float) -> None:
        self._odometry_time = now
        self._tracker.add_odometry(data, now)

    def _receive_goals(self, batch: list[bytes]) -> None:
        self._has_received_goal = True
        self._tracker.add_goal(batch[-1], time.monotonic())

    def _publish_observations(self, force: bool = False) -> None:
        while self._frames:
            frame, has_source = self._frames[0], self._odometry.type_name is not None
            if has_source and not (force or self._tracker.has_odometry_until(frame.source_stamp)):
                if self._timer.is_canceled():
                    self._timer.reset()
                return
            state = self._compute_state(self._frames.popleft())
            data = encode_observation(frame.stamp, self._episode, state, frame.source_stamp)
            self._publisher.publish(data)
        self._timer.cancel()

    def _compute_state(self, frame: Frame) -> NavigationState:
        # Stamps that repeat would hide the loss of odometry from the tracker.
        if frame.arrival_time - self._odometry_time > graph.INPUT_TIMEOUT:
            return NavigationState()
        state = self._tracker.compute_state(frame.source_stamp, time.monotonic())
        if (warning := self._tracker.frame_error) and warning != self._warning:
            self._node.log.warning(f"No goal: {warning}.")
        self._warning = warning
        if state.episode_start:
            self._episode, self._is_goal_reached = self._episode + 1, False
        if not self._is_goal_reached and math.hypot(*state.goal) < self._goal_radius:
            # It stays reached: a robot that coasts or is pushed away must not start again.
            self._is_goal_reached = True
            seconds = time.time() if self._is_live else frame.stamp / NS_PER_SECOND
            x, y, _ = state.pose
            self._node.publish_event("goals", time=seconds, x=round(x, 3), y=round(y, 3))
            self._node.log.info("The robot has reached its goal.")
        return state._replace(goal=NavigationState().goal) if self._is_goal_reached else state
