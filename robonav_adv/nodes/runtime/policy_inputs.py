"""The subscription through which every node receives the same inputs for a frame."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.qos import QoSProfile
from sensor_msgs.msg import LaserScan

from robonav_adv.models.policy import Policy
from robonav_adv.nodes.runtime import graph
from robonav_adv.nodes.runtime.base import TRANSIENT_LOCAL_QOS, PipelineNode
from robonav_adv.nodes.runtime.timestamp_join import TimestampJoin
from robonav_adv.recordings.observation_codec import decode_observations
from robonav_adv.recordings.serialization import decode_stamp
from robonav_adv.robot.spaces import Observation
from robonav_adv.simulation.pipeline import find_missing_inputs

JOIN_TIMEOUT = 60.0
"""Seconds after which a live frame whose other messages have not arrived is discarded."""


class FrameMessages(NamedTuple):
    """The serialized messages of one frame. One that was not subscribed to is empty."""

    frame: bytes
    observation: bytes = b""
    source_scan: bytes = b""


def subscribe_frames(
    node: PipelineNode[Any],
    topics: Sequence[str],
    callback: Callable[[list[FrameMessages]], None],
    qos: QoSProfile = TRANSIENT_LOCAL_QOS,
) -> None:
    """Pass batches of complete frames to `callback`. `topics` are in the order of the fields."""
    join = TimestampJoin(topics)

    def receive_messages(topic: str, batch: list[bytes]) -> None:
        if len(topics) == 1:
            callback([FrameMessages(data) for data in batch])
            return
        now = time.monotonic()
        for data in batch:
            join.add_message(topic, decode_stamp(data), data, now)
        joined = (
            join.pop_frames() if node.run_type.lossless else join.pop_frames(now - JOIN_TIMEOUT)
        )
        if complete := [frame.messages for frame in joined if len(frame.messages) == len(topics)]:
            callback([FrameMessages(*map(messages.__getitem__, topics)) for messages in complete])

    for topic in topics:
        message_type = DiagnosticArray if topic == graph.OBSERVATION else LaserScan
        node.subscribe_raw(topic, message_type, partial(receive_messages, topic), qos)


def needs_observations(policy: Policy) -> bool:
    """Return whether the outputs of `policy` depend on more than the current frame."""
    space = policy.observation_space
    return space.uses_goal or space.uses_velocity or bool(policy.create_state(1))


class InputSegment(NamedTuple):
    """Consecutive frames on which the policy either runs or is idle."""

    rows: slice
    observation: Observation
    idle_reason: str
    """`graph.NO_GOAL`, `graph.NO_ODOMETRY`, or "" if the policy has all its inputs."""
    is_skipped: bool = False
    """An idle segment bypasses the pipeline, except in a replay, which matches `evaluate`."""


class InputDecoder:
    """Converts the messages of consecutive frames to the observations of `policy`."""

    def __init__(self, node: PipelineNode[Any], policy: Policy) -> None:
        self._codec, self._space = node.codec, policy.observation_space
        self._is_replay = node.run_type is graph.RunType.REPLAY
        self.topics = [graph.OBSERVATION] if needs_observations(policy) else []
        """The topics that `policy` needs besides the frames."""
        self._episode = -1

    def decode_segments(self, batch: Sequence[FrameMessages]) -> Iterator[InputSegment]:
        """Yield the segments of `batch`. Frames may have been dropped before and within it."""
        ranges = self._codec.decode_ranges([messages.frame for messages in batch])
        if not self.topics:
            yield InputSegment(slice(0, len(batch)), Observation(ranges), "")
            return
        episodes, goals, velocities = decode_observations([row.observation for row in batch])
        is_idle = find_missing_inputs(self._space, Observation(ranges, goals, velocities))
        reasons = np.where(np.isnan(velocities[:, 0]), graph.NO_ODOMETRY, graph.NO_GOAL)
        reasons[~is_idle] = ""
        end = 0
        for reason, group in groupby(reasons.tolist()):
            rows = slice(end, end := end + len(list(group)))
            starts = np.diff(episodes[rows], prepend=self._episode)[:, None] != 0
            if not (is_skipped := bool(reason) and not self._is_replay):
                self._episode = episodes[end - 1]
            observation = Observation(ranges[rows], goals[rows], velocities[rows], starts)
            yield InputSegment(rows, observation, reason, is_skipped)
