"""The topics on which `replay` and `simulator` stand in for a robot."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry
from sensor_msgs.msg import LaserScan

from robonav_adv.evaluation.factories import load_compatible_model
from robonav_adv.models import Model
from robonav_adv.models.policy_files.reader import is_policy_file
from robonav_adv.nodes.runtime import graph
from robonav_adv.nodes.runtime.base import PipelineNode
from robonav_adv.nodes.runtime.range_publishers import RangePublishers
from robonav_adv.recordings.serialization import encode_values


def load_policy_models(node: PipelineNode[Any], *sources: Any) -> list[Model]:
    """Load those of `sources` that can read a goal. A source node runs no model itself."""
    return [
        load_compatible_model(source, node.settings.model_classes, node.robot)
        for source in sources
        if source and (node.robot.lidar or is_policy_file(Path(source).expanduser()))
    ]


class SourcePublishers:
    """Publishes each frame's goal and odometry, if any, and then its readings.

    Stamps are in nanoseconds. `ground_truth` tells the sonar node which messages to wait for.
    """

    def __init__(self, node: PipelineNode[Any]) -> None:
        self._codec = node.codec
        self._ranges = None if node.robot.lidar else RangePublishers(node)
        self._scans = node.add_publisher(graph.SCAN, LaserScan) if node.robot.is_lidar else None
        self._odometry = node.add_publisher(graph.ODOMETRY, Odometry)
        self._goals = node.add_publisher(graph.GOAL, PoseStamped)
        self._truth = node.add_publisher(graph.GROUND_TRUTH, DiagnosticArray)
        self._goal_stamp = self._odometry_stamp = 0

    def publish_navigation(self, stamp: int, goal: bytes | None, odometry: bytes | None) -> None:
        """Publish the serialized messages of the next frame. `goal` is None unless it changes."""
        if goal:
            self._goals.publish(goal)
            self._goal_stamp = stamp
        if odometry:
            self._odometry.publish(odometry)
            self._odometry_stamp = stamp

    def publish_frame(
        self,
        stamp: int,
        episode: int,
        ranges: list[float],
        stale: Sequence[bool] = (),
        label: str = "",
    ) -> None:
        """Publish `ranges` in metres. A change of `episode` resets the policy's state."""
        values = {"goal_stamp": self._goal_stamp} if self._odometry_stamp == stamp else {}
        record = encode_values(stamp, "ground_truth", label=label, episode=episode, **values)
        self._truth.publish(record)
        if self._scans:
            stale_indices = [index for index, is_stale in enumerate(stale) if is_stale]
            self._scans.publish(self._codec.encode_frame(stamp, ranges, stale_indices))
        if self._ranges:
            self._ranges.publish_frame(stamp, ranges, stale)
