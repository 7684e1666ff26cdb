"""Goal and velocity of each frame from odometry, shared by the bag reader and the sensor node."""

import math
from collections import deque
from typing import NamedTuple

from robonav_adv.recordings.serialization import (
    NS_PER_SECOND,
    ODOMETRY,
    POSE_STAMPED,
    decode_message,
    get_stamp,
)
from robonav_adv.recordings.transforms import Pose, TransformTree, normalize_frame_id
from robonav_adv.robot.config import Robot

ODOMETRY_TIMEOUT = 0.5
"""Seconds by which odometry may be older than a frame."""
MAX_GOAL_STAMP_OFFSET = NS_PER_SECOND
"""A goal whose stamp is further from a frame's is ordered by arrival: its clock may differ."""
RELATIVE_GOAL_TOLERANCE = 0.05
"""Metres in the odometry's frame within which a goal relative to the robot is the same goal."""
MAX_QUEUE_LENGTH = 4096


class NavigationState(NamedTuple):
    """The policy's inputs besides the ranges. An unknown value is NaN."""

    goal: tuple[float, float] = (math.nan, math.nan)
    """Metres ahead and left of the robot."""
    velocity: tuple[float, float] = (math.nan, math.nan)
    """m/s and rad/s."""
    pose: tuple[float, float, float] = (math.nan, math.nan, math.nan)
    """x, y and heading in the odometry's frame."""
    episode_start: bool = False
    """This is the first frame with a new goal."""


class _StampedPose(NamedTuple):
    stamp: int
    arrival_time: float
    frame_id: str
    pose: Pose
    child_frame_id: str = ""
    velocity: tuple[float, float] = (0.0, 0.0)


class GoalTracker:
    """Takes serialized messages. `now` is their arrival time in seconds on a monotonic clock."""

    def __init__(self, robot: Robot) -> None:
        self.malformed_count = 0
        self.frame_error = ""
        """Why the goal could not be transformed for the latest frame; "" if it could."""
        self._robot, self._transforms = robot, TransformTree()
        self._odometry: deque[_StampedPose] = deque(maxlen=MAX_QUEUE_LENGTH)
        self._pending_goals: deque[_StampedPose] = deque(maxlen=MAX_QUEUE_LENGTH)
        self._goal: _StampedPose | None = None
        self._anchor: Pose | None = None
        """A goal that is relative to the robot, fixed in the odometry's frame."""
        self._previous_anchor: Pose | None = None
        self._is_new_goal = False

    def add_odometry(self, data: bytes, now: float) -> None:
        """Store a `nav_msgs/Odometry`."""
        try:
            message = decode_message(ODOMETRY, data)
        except ValueError:
            self.malformed_count += 1
            return
        pose, twist = message.pose.pose, message.twist.twist
        entry = _StampedPose(
            get_stamp(message),
            now,
            normalize_frame_id(message.header.frame_id),
            Pose.from_message(pose.position, pose.orientation),
            normalize_frame_id(message.child_frame_id),
            (twist.linear.x, twist.angular.z),
        )
        self._odometry.append(entry)

    def add_goal(self, data: bytes, now: float) -> None:
        """Store a `geometry_msgs/PoseStamped`. A non-finite position cancels the goal."""
        try:
            message = decode_message(POSE_STAMPED, data)
        except ValueError:
            self.malformed_count += 1
            return
        pose = Pose.from_message(message.pose.position, message.pose.orientation)
        if math.isnan(pose.heading):
            pose = pose._replace(heading=0.0)
        frame_id = normalize_frame_id(message.header.frame_id)
        self._pending_goals.append(_StampedPose(get_stamp(message), now, frame_id, pose))

    def add_transforms(self, data: bytes, now: float) -> None:
        """Store a `tf2_msgs/TFMessage` of `/tf` or `/tf_static`."""
        try:
            self._transforms.add_message(data)
        except ValueError:
            self.malformed_count += 1

    def has_odometry_until(self, stamp: int) -> bool:
        """Return whether later odometry can no longer change the state at `stamp`."""
        return bool(self._odometry) and self._odometry[-1].stamp >= stamp

    def compute_state(self, stamp: int, now: float) -> NavigationState:
        """Return the state of the frame with the source `stamp`. Call once per frame, in order."""
        self._activate_goals(stamp, now)
        self.frame_error = ""
        if (odometry := self._find_odometry(stamp, now)) is None:
            return NavigationState()
        goal = self._locate_goal(odometry, stamp)
        if goal is None or not math.isfinite(sum(goal)):
            return NavigationState(velocity=odometry.velocity, pose=odometry.pose)
        is_start, self._is_new_goal = self._is_new_goal, False
        x, y, _ = odometry.pose.to_local_frame(goal)
        return NavigationState((x, y), odometry.velocity, odometry.pose, is_start)

    def _activate_goals(self, stamp: int, now: float) -> None:
        while self._pending_goals:
            goal, previous = self._pending_goals[0], self._goal
            is_comparable = goal.stamp and stamp and abs(goal.stamp - stamp) < MAX_GOAL_STAMP_OFFSET
            # A latched first goal arrives after frames to which it already applied.
            is_comparable = is_comparable or (previous is None and 0 < goal.stamp <= stamp)
            if goal.stamp > stamp if is_comparable else goal.arrival_time > now:
                return
            self._pending_goals.popleft()
            if previous is None or (goal.frame_id, goal.pose) != (previous.frame_id, previous.pose):
                self._is_new_goal = True
            elif goal.stamp == previous.stamp:
                continue
            self._previous_anchor = self._anchor or self._previous_anchor
            self._goal, self._anchor = goal, None

    def _find_odometry(self, stamp: int, now: float) -> _StampedPose | None:
        """Return the latest odometry at or before `stamp`, unless it is too old or not finite."""
        for entry in reversed(self._odometry):
            is_stamped = stamp and entry.stamp
            age = (stamp - entry.stamp) / NS_PER_SECOND if is_stamped else now - entry.arrival_time
            if 0 <= age <= ODOMETRY_TIMEOUT:
                return entry if math.isfinite(sum(entry.pose) + sum(entry.velocity)) else None
        return None

    def _locate_goal(self, odometry: _StampedPose, stamp: int) -> Pose | None:
        """Return the goal in the frame of `odometry`; None if it is unknown."""
        goal = self._goal
        if goal is None or self._anchor is not None:
            return self._anchor
        if goal.frame_id == odometry.frame_id:
            self._previous_anchor = None
            return goal.pose
        ancestors = self._transforms.find_ancestors(goal.frame_id, stamp)
        for base_frame in (odometry.child_frame_id, normalize_frame_id(self._robot.base_frame)):
            if base_frame and base_frame in ancestors:
                origin = self._find_odometry(goal.stamp, goal.arrival_time) or odometry
                relative_goal = ancestors[base_frame].to_parent_frame(goal.pose)
                return self._anchor_goal(origin.pose.to_parent_frame(relative_goal))
        for frame_id, origin_pose in self._transforms.find_ancestors(
            odometry.frame_id, stamp
        ).items():
            if frame_id in ancestors:
                self._previous_anchor = None
                return origin_pose.to_local_frame(ancestors[frame_id].to_parent_frame(goal.pose))
        self.frame_error = (
            f"the goal on {self._robot.goal_topic} has frame_id {goal.frame_id!r} and the odometry "
            f"on {self._robot.odometry_topic} has {odometry.frame_id!r}; expected the same frame, "
            f"{self._robot.base_frame!r}, or a transform between them on /tf or /tf_static"
        )
        return None

    def _anchor_goal(self, goal: Pose) -> Pose:
        previous, self._anchor = self._previous_anchor, goal
        if previous and math.dist(previous[:2], goal[:2]) <= RELATIVE_GOAL_TOLERANCE:
            self._is_new_goal = False
        return goal
