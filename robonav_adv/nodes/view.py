"""`view`: publishes the clean frame, the attacked frame and the decision as RViz markers."""

from functools import partial

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Point
from sensor_msgs.msg import LaserScan
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from robonav_adv.evaluation.config import RobotOptions
from robonav_adv.nodes.runtime import graph
from robonav_adv.nodes.runtime.base import VOLATILE_QOS, PipelineNode
from robonav_adv.recordings.serialization import decode_values
from robonav_adv.robot.angles import argsort_angles

MAX_POINTS = 400
_COLORS = {"clean": (0.2, 0.55, 0.9), "attacked": (0.95, 0.4, 0.1), "decision": (1.0, 1.0, 1.0)}


class ViewNode(PipelineNode[RobotOptions]):
    """Publishes in the robot's base frame at 10 Hz, while `markers` has a subscriber."""

    Parameters = RobotOptions

    def start_node(self) -> None:
        self._latest: dict[str, bytes] = {}
        self._markers = self.add_publisher(graph.MARKERS, MarkerArray, VOLATILE_QOS)
        self._angles, self._positions = self.robot.angles, self.robot.positions
        topics = (graph.FRAME, self.attacked_topic, graph.DECISION)
        for name, topic in zip(_COLORS, topics, strict=True):
            message_type = DiagnosticArray if topic == graph.DECISION else LaserScan
            self.subscribe_raw(topic, message_type, partial(self._store_latest, name), VOLATILE_QOS)
        self.add_timer(0.1, self._publish_markers)

    def _store_latest(self, name: str, batch: list[bytes]) -> None:
        self._latest[name] = batch[-1]

    def _publish_markers(self) -> None:
        if self._latest and self._markers.get_subscription_count():
            markers = [self._create_marker(name, data) for name, data in self._latest.items()]
            self._markers.publish(MarkerArray(markers=markers))

    def _create_marker(self, name: str, data: bytes) -> Marker:
        red, green, blue = _COLORS[name]
        marker = Marker(ns=name, color=ColorRGBA(r=red, g=green, b=blue, a=1.0))
        marker.header.frame_id = self.robot.base_frame
        if name == "decision":
            marker.type = Marker.TEXT_VIEW_FACING
            marker.text = _format_decision(decode_values(data)[1])
            marker.scale.z = marker.pose.position.z = 0.3
            return marker
        angles, ranges = self._angles, self.codec.decode_ranges([data]).T
        rays = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        endpoints = self._positions + ranges * rays
        if self.robot.is_lidar:
            # An outline would join distant surfaces, and close the arc that has no beams.
            echoes = np.flatnonzero(ranges < np.float32(self.robot.max_range))
            points = endpoints[echoes[:: len(echoes) // MAX_POINTS + 1]].tolist()
            marker.type, marker.scale.x, marker.scale.y = Marker.POINTS, 0.03, 0.03
            marker.points = [Point(x=x, y=y) for x, y in points]
            return marker
        outline = endpoints[argsort_angles(angles)].tolist()
        marker.type, marker.scale.x = Marker.LINE_STRIP, 0.02
        marker.points = [Point(x=x, y=y) for x, y in [*outline, outline[0]]]
        return marker


def _format_decision(values: dict[str, str]) -> str:
    if text := values["action"] or values.get("idle"):
        return text
    linear, angular = (float(values.get(key, "nan")) for key in ("linear", "angular"))
    is_finite = np.isfinite([linear, angular]).all()
    return f"{linear:.2f} m/s, {angular:.2f} rad/s" if is_finite else "no decision"
