"""Planar poses, and the lookup of transforms between coordinate frames from `/tf`."""

import math
from collections import defaultdict, deque
from functools import partial
from typing import Any, NamedTuple

from robonav_adv.recordings.serialization import TRANSFORMS, decode_message, get_stamp

TRANSFORM_TOPICS = ("/tf", "/tf_static")
MAX_HISTORY_LENGTH = 1024


class Pose(NamedTuple):
    """Metres and radians."""

    x: float = 0.0
    y: float = 0.0
    heading: float = 0.0

    @classmethod
    def from_message(cls, position: Any, rotation: Any) -> "Pose":
        """Project a decoded position and quaternion. A zero quaternion has the heading NaN."""
        x, y, z, w = rotation.x, rotation.y, rotation.z, rotation.w
        sine, cosine = 2 * (w * z + x * y), w * w + x * x - y * y - z * z
        return cls(position.x, position.y, math.atan2(sine, cosine) if sine or cosine else math.nan)

    def to_parent_frame(self, pose: "Pose") -> "Pose":
        """Convert `pose`, which is relative to this pose, to this pose's coordinate frame."""
        cosine, sine = math.cos(self.heading), math.sin(self.heading)
        x, y = cosine * pose.x - sine * pose.y, sine * pose.x + cosine * pose.y
        return Pose(self.x + x, self.y + y, self.heading + pose.heading)

    def to_local_frame(self, pose: "Pose") -> "Pose":
        """Invert `to_parent_frame`."""
        offset = Pose(pose.x - self.x, pose.y - self.y, pose.heading)
        return Pose(heading=-self.heading).to_parent_frame(offset)


def normalize_frame_id(frame_id: str) -> str:
    """Remove the leading slash that ROS 1 allows."""
    return frame_id.lstrip("/")


class TransformTree:
    """The recent transforms from each coordinate frame to its parent."""

    def __init__(self) -> None:
        self._histories: dict[str, deque[tuple[int, str, Pose]]]
        self._histories = defaultdict(partial(deque, maxlen=MAX_HISTORY_LENGTH))

    def add_message(self, data: bytes) -> None:
        """Store the transforms of a serialized `TFMessage`, or raise `ValueError`."""
        for item in decode_message(TRANSFORMS, data).transforms:
            pose = Pose.from_message(item.transform.translation, item.transform.rotation)
            entry = get_stamp(item), normalize_frame_id(item.header.frame_id), pose
            self._histories[normalize_frame_id(item.child_frame_id)].append(entry)

    def find_ancestors(self, frame_id: str, stamp: int) -> dict[str, Pose]:
        """Return the pose of `frame_id` in itself and in each ancestor, nearest ancestor first.

        Each transform is the latest at or before `stamp`, or else the oldest: a localizer stamps
        its transforms in the future, and the stamp of a static transform is arbitrary.
        """
        poses = {frame_id: (pose := Pose())}
        while history := self._histories.get(frame_id):
            _, frame_id, transform = next(
                (e for e in reversed(history) if e[0] <= stamp), history[0]
            )
            if frame_id in poses:
                break
            poses[frame_id] = pose = transform.to_parent_frame(pose)
        return poses
