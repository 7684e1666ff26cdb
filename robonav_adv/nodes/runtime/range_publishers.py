"""Publishes a frame as one `Range` topic per sensor, inside the run's namespace."""

import math
from collections.abc import Sequence
from typing import Any

from rclpy.qos import QoSProfile
from sensor_msgs.msg import Range

from robonav_adv.nodes.runtime import graph
from robonav_adv.nodes.runtime.base import TRANSIENT_LOCAL_QOS, PipelineNode
from robonav_adv.recordings.encoders import attach_substitute, create_range_encoder


class RangePublishers:
    def __init__(
        self, node: PipelineNode[Any], prefix: str = "", qos: QoSProfile = TRANSIENT_LOCAL_QOS
    ) -> None:
        self._encode = create_range_encoder(node.robot)
        self._publishers = [
            node.add_publisher(prefix + graph.format_sensor_topic(number), Range, qos)
            for number in range(1, node.robot.sensor_count + 1)
        ]

    def publish_frame(self, stamp: int, ranges: list[float], stale: Sequence[bool] = ()) -> None:
        """Publish `ranges` in metres, with `stamp` in nanoseconds. NaN is a missing measurement.

        A `stale` reading is published as missing, with its value attached as a substitute.
        """
        stale_indices = [index for index, is_stale in enumerate(stale) if is_stale]
        readings = [math.nan if i in stale_indices else value for i, value in enumerate(ranges)]
        messages = list(self._encode(stamp, readings))
        for index in stale_indices:
            messages[index] = attach_substitute(messages[index], ranges[index])
        for publisher, data in zip(self._publishers, messages, strict=True):
            publisher.publish(data)
