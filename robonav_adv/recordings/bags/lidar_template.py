"""The robot file fields of a lidar, its odometry and its goals, inferred from a bag."""

import math
from collections.abc import Sequence
from statistics import median_low
from typing import Any

from robonav_adv import limits
from robonav_adv.recordings.bags.storage import Bag
from robonav_adv.recordings.beams import ScanGeometry
from robonav_adv.recordings.sensor_topics import Topic
from robonav_adv.recordings.serialization import ODOMETRY, POSE_STAMPED


def infer_lidar_block(geometries: Sequence[ScanGeometry]) -> dict[str, Any]:
    """Return the `lidar` block for scans whose `geometries` may vary between revolutions."""
    typical = median_low(geometries)
    count, start, step = typical
    if typical.is_full_circle and 2 * geometries.count(typical) <= len(geometries):
        start, step = (
            math.radians(round(math.degrees(start))),
            math.copysign(math.tau / count, step),
        )
    first, last = (
        round(math.degrees(angle), 3) + 0.0 for angle in (start, start + step * (count - 1))
    )
    return {"count": min(count, limits.MAX_SENSORS), "first_degrees": first, "last_degrees": last}


def infer_navigation_topics(bag: Bag, topics: Sequence[Topic]) -> dict[str, str]:
    """Return `odometry_topic` and `goal_topic`, where `topics` has a candidate."""
    # A PoseStamped without "goal" in its name is usually the robot's own pose.
    goals = [t for t in topics if t.type == POSE_STAMPED and "goal" in t.name.lower()]
    candidates = {
        "odometry_topic": ("/odom", [topic for topic in topics if topic.type == ODOMETRY]),
        "goal_topic": ("/goal_pose", goals),
    }
    return {
        key: max(matches, key=lambda t: (t.name.endswith(default), bag.message_counts[t])).name
        for key, (default, matches) in candidates.items()
        if matches
    }
