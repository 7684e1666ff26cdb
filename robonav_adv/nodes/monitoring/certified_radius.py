"""Publishes the certified radius of each decision on `proved_margin`."""

import time
from collections.abc import Callable, Sequence

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import LaserScan

from robonav_adv.arrays import FloatArray, Frames
from robonav_adv.evaluation.factories import build_threat
from robonav_adv.models import Model
from robonav_adv.models.policy_files.policy import PolicyModel
from robonav_adv.nodes.runtime import graph
from robonav_adv.nodes.runtime.backlog import BacklogLimiter
from robonav_adv.nodes.runtime.base import PipelineNode
from robonav_adv.nodes.runtime.options import MonitorParameters
from robonav_adv.nodes.runtime.policy_inputs import JOIN_TIMEOUT
from robonav_adv.nodes.runtime.timestamp_join import JoinedFrame, TimestampJoin
from robonav_adv.recordings.serialization import decode_stamp, decode_values, encode_values

MAX_LAG = 0.1
POLICY_MEANING = "nothing is proved for a policy file; use verify on a recording of the run"


class MarginPublisher:
    """Certifies each decision around the model's input: the attacked, filtered frame."""

    def __init__(self, node: PipelineNode[MonitorParameters], model: Model) -> None:
        from robonav_adv.verification import compute_certified_radius, validate_verifiable

        self._codec = node.codec
        threat = build_threat(node.settings, 1.0, node.robot)
        # The radius of a policy would depend on its goal, and on the errors of earlier frames.
        self._compute_radii: Callable[[Frames], FloatArray]
        self._is_policy = isinstance(model, PolicyModel)
        if self._is_policy:
            node.log.warning(f"proved_margin is 0: {POLICY_MEANING}.")
            self._compute_radii = lambda ranges: np.zeros(len(ranges))
        else:
            validate_verifiable(model, threat)
            self._compute_radii = lambda ranges: compute_certified_radius(model, ranges, threat)
        self._backlog = BacklogLimiter(None if node.run_type.lossless else MAX_LAG)
        self._publisher = node.add_publisher(graph.PROVED_MARGIN, DiagnosticArray)
        window = node.settings.filter_window
        self._input_topic = graph.get_model_input_topic(node.attacked_topic, window)
        self._join = TimestampJoin((self._input_topic, graph.DECISION))
        node.subscribe_raw(self._input_topic, LaserScan, self._receive_inputs)

    def publish_margins(self, frames: Sequence[JoinedFrame]) -> None:
        """Publish the margin of each of `frames` as soon as its model input has been received."""
        for frame in frames:
            if data := frame.messages.get(graph.DECISION):
                self._join.add_message(graph.DECISION, frame.stamp, data, time.monotonic())
        self._publish_joined()

    def _receive_inputs(self, batch: list[bytes]) -> None:
        for data in batch:
            self._join.add_message(self._input_topic, decode_stamp(data), data, time.monotonic())
        self._publish_joined()

    def _publish_joined(self) -> None:
        joined = self._join.pop_frames(time.monotonic() - JOIN_TIMEOUT)
        if not (frames := [frame for frame in joined if len(frame.messages) == 2]):
            return
        frames = frames[self._backlog.begin_batch(len(frames)) :]
        ranges = self._codec.decode_ranges([frame.messages[self._input_topic] for frame in frames])
        for frame, margin in zip(frames, self._compute_radii(ranges).tolist(), strict=True):
            metres, meaning = 0.0, "no decision, so nothing is proved"
            if self._is_policy:
                meaning = POLICY_MEANING
            elif decode_values(frame.messages[graph.DECISION])[1]["action"]:
                # Rounded down, since the claim must never exceed the proof.
                metres = margin
                meaning = f"this holds for any error up to {int(margin * 1000) / 10:g} cm"
            data = encode_values(frame.stamp, "proved_margin", metres=metres, meaning=meaning)
            self._publisher.publish(data)
        self._backlog.end_batch()
