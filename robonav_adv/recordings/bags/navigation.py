"""Goals and velocities of a recording, read from and written as odometry and goal messages."""

import math
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray
from robonav_adv.errors import InputError
from robonav_adv.recordings.encoders import encode_goal, encode_odometry
from robonav_adv.recordings.goal_tracker import ODOMETRY_TIMEOUT, GoalTracker
from robonav_adv.recordings.recording import Recording
from robonav_adv.recordings.sensor_topics import Topic
from robonav_adv.recordings.serialization import NS_PER_SECOND, ODOMETRY, POSE_STAMPED, TRANSFORMS
from robonav_adv.recordings.synchronizer import Frame, MessageHandler
from robonav_adv.recordings.transforms import TRANSFORM_TOPICS, Pose
from robonav_adv.robot.config import Robot

if TYPE_CHECKING:
    from robonav_adv.recordings.bags.storage import Bag

REORDER_DELAY = 1.0
"""Seconds of bag time for which a frame waits for messages with an earlier stamp."""


class NavigationArrays(NamedTuple):
    """The fields of a `Recording` with these names."""

    goals: FloatArray | None = None
    velocities: FloatArray | None = None
    episode_starts: BoolArray | None = None
    goal_error: str = ""


class NavigationReader:
    """Passes the messages of `bag` to the sensor node's `GoalTracker`, and stores its results."""

    def __init__(self, bag: "Bag", robot: Robot, odometry_topic: str, goal_topic: str) -> None:
        self.tracker = GoalTracker(robot)
        self._odometry, self._goal = (
            Topic(odometry_topic, ODOMETRY),
            Topic(goal_topic, POSE_STAMPED),
        )
        self._has_goals = bool(bag.message_counts[self._goal])
        callbacks = {self._odometry: self.tracker.add_odometry, self._goal: self.tracker.add_goal}
        for name in TRANSFORM_TOPICS if self._has_goals else ():
            callbacks[Topic(name, TRANSFORMS)] = self.tracker.add_transforms
        self.handlers: dict[Topic, MessageHandler] = {
            topic: partial(self._handle_message, callback)
            for topic, callback in callbacks.items()
            if bag.message_counts[topic]
        }
        self._pending: deque[tuple[int, float]] = deque()
        self._rows, self._frame_error = array("d"), ""

    def add_frame(self, frame: Frame) -> None:
        if self.handlers:
            self._pending.append((frame.source_stamp, frame.arrival_time))

    def build_arrays(self, notes: list[str]) -> NavigationArrays:
        """Return a row for each added frame, and append to `notes` what is unknown."""
        if not self.handlers:
            return NavigationArrays()
        self._resolve_frames(math.inf)
        goals, velocities, starts = np.hsplit(np.array(self._rows).reshape(-1, 5), [2, 4])
        if self._frame_error:
            count = np.isnan(goals[:, 0]).sum()
            notes.append(f"{count:,} of {len(goals):,} frames have no goal: {self._frame_error}")
        if count := np.isnan(velocities[:, 0]).sum():
            notes.append(
                f"{count:,} of {len(goals):,} frames have no goal or velocity: no finite "
                f"Odometry on {self._odometry.name} is up to {ODOMETRY_TIMEOUT} s older than them"
            )
        return NavigationArrays(
            goals.copy() if self._has_goals else None,
            velocities.copy() if self._odometry in self.handlers else None,
            starts[:, 0] > 0 if self._has_goals else None,
            self._frame_error,
        )

    def _handle_message(
        self, callback: Callable[[bytes, float], None], data: bytes, now: float
    ) -> Sequence[Frame]:
        self._resolve_frames(now - REORDER_DELAY)
        callback(data, now)
        return ()

    def _resolve_frames(self, arrival_limit: float) -> None:
        while self._pending and self._pending[0][1] < arrival_limit:
            state = self.tracker.compute_state(*self._pending.popleft())
            self._rows.extend((*state.goal, *state.velocity, state.episode_start))
            self._frame_error = self.tracker.frame_error or self._frame_error


def encode_navigation(
    recording: Recording, robot: Robot, stamps: Sequence[int]
) -> Iterator[tuple[bytes | None, bytes | None]]:
    """Yield the goal and the odometry message of each frame, or None for no message.

    A recording has no poses. The heading integrates the angular velocity, and the position is the
    one from which the episode's fixed goal is seen as recorded.
    """
    unknown = np.full((len(recording), 2), np.nan)
    goals = unknown if recording.goals is None else recording.goals
    velocities = unknown if recording.velocities is None else recording.velocities
    has_goal, has_velocity = np.asarray(np.isfinite([goals, velocities]).all(axis=2))
    if (is_lost := has_goal & ~has_velocity).any():
        raise InputError(
            f"{recording.name}, frame {is_lost.argmax() + 1} has a goal and no velocity; a bag "
            "stores the goal through odometry, so expected linear_velocity and angular_velocity"
        )
    pose, target, goal_count = Pose(), None, 0
    for index, stamp in enumerate(stamps):
        if recording.velocities is None:
            yield None, None
            continue
        goal_message, (linear, angular) = None, velocities[index].tolist()
        if has_velocity[index]:
            period = (stamp - stamps[max(index - 1, 0)]) / NS_PER_SECOND
            pose = pose.to_parent_frame(Pose(linear * period, 0, angular * period))
        if has_goal[index]:
            seen = pose.to_parent_frame(Pose(*goals[index].tolist()))
            starts = recording.episode_starts
            if target is None or (starts is not None and starts[index]):
                # Alternating headings distinguish consecutive goals at one position.
                target, goal_count = seen._replace(heading=goal_count % 2 * math.pi), goal_count + 1
                goal_message = encode_goal(stamp, target)
            pose = Pose(pose.x + target.x - seen.x, pose.y + target.y - seen.y, pose.heading)
        elif has_velocity[index] and target is not None:
            target, goal_message = None, encode_goal(stamp, (math.nan, math.nan))
        yield goal_message, encode_odometry(stamp, pose, (linear, angular), robot.base_frame)
