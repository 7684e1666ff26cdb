"""Detection of a lidar whose coordinate frame does not face forward."""

import math
from collections.abc import Collection
from contextlib import suppress

from robonav_adv.recordings.bags.storage import Bag
from robonav_adv.recordings.beams import COVERAGE_TOLERANCE
from robonav_adv.recordings.sensor_topics import Topic
from robonav_adv.recordings.serialization import SCAN, TRANSFORMS, decode_message
from robonav_adv.recordings.transforms import TransformTree, normalize_frame_id
from robonav_adv.robot.config import Robot

STATIC_TRANSFORMS = Topic("/tf_static", TRANSFORMS)


def describe_scan_rotation(bag: Bag, scan_topics: Collection[Topic], robot: Robot) -> list[str]:
    """Return a note if `/tf_static` rotates the scan's frame relative to `robot.base_frame`."""
    if not robot.is_lidar or not bag.message_counts[STATIC_TRANSFORMS]:
        return []
    transforms, frame_id = TransformTree(), ""
    for _, _, data in bag.read_messages([STATIC_TRANSFORMS]):
        with suppress(ValueError):
            transforms.add_message(data)
    for _, _, data in bag.read_messages(scan_topics):
        with suppress(ValueError):
            frame_id = normalize_frame_id(decode_message(SCAN, data).header.frame_id)
            break
    poses = transforms.find_ancestors(frame_id, 0)
    candidates = normalize_frame_id(robot.base_frame), "base_footprint"
    base_frame = next((name for name in candidates if name in poses), frame_id)
    heading = math.remainder(poses[base_frame].heading, math.tau)
    if not abs(heading) > COVERAGE_TOLERANCE:
        return []
    return [
        f"/tf_static rotates the scan's frame {frame_id!r} by {math.degrees(heading):.0f} degrees "
        f"in {base_frame!r}; expected 0. The beams are read in the scan's frame, but the simulator "
        "and the collision guard assume that its angle 0 is ahead"
    ]
