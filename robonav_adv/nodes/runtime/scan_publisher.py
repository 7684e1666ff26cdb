"""Publishes the attacked frame in the form of the driver's own `LaserScan`."""

from typing import Any

from sensor_msgs.msg import LaserScan

from robonav_adv.arrays import Frames
from robonav_adv.nodes.runtime import graph
from robonav_adv.nodes.runtime.base import PipelineNode
from robonav_adv.nodes.runtime.policy_inputs import FrameMessages
from robonav_adv.recordings.frame_codec import replace_stamp
from robonav_adv.recordings.lidar_reader import LidarReader, SonarScanWriter
from robonav_adv.recordings.observation_codec import decode_scan_stamp
from robonav_adv.recordings.readings import ReadingConverter


class AttackedScanPublisher:
    """Changes only the ranges, so an unmodified node can subscribe in place of the lidar."""

    def __init__(self, node: PipelineNode[Any]) -> None:
        robot, self._codec = node.robot, node.codec
        self._publisher = node.add_publisher(graph.get_attacked_scan_topic(robot), LaserScan)
        self._reader = (LidarReader if robot.lidar else SonarScanWriter)(ReadingConverter(robot))
        has_source = graph.has_source_scan(robot, node.run_type)
        self.topics = [graph.OBSERVATION, graph.SOURCE_SCAN] if has_source else []
        """The topics that it needs besides the frames."""

    def publish_scan(self, messages: FrameMessages, clean: Frames, attacked: Frames) -> None:
        """`clean` and `attacked` are the (sensor_count,) readings of the frame in `messages`."""
        if self.topics:
            scan = self._reader.apply_errors(messages.source_scan, clean, attacked)
            self._publisher.publish(replace_stamp(scan, decode_scan_stamp(messages.observation)))
        else:
            self._publisher.publish(self._codec.replace_ranges(messages.frame, attacked))
