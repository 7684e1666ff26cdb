"""`decision` and `control`: run the model on each frame, with no knowledge of the attack."""

import time

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray

from robonav_adv.arrays import Scores
from robonav_adv.evaluation.factories import load_models
from robonav_adv.models.policy import create_policy
from robonav_adv.nodes.runtime import graph
from robonav_adv.nodes.runtime.backlog import BacklogLimiter
from robonav_adv.nodes.runtime.base import PipelineNode
from robonav_adv.nodes.runtime.options import DecisionParameters
from robonav_adv.nodes.runtime.policy_inputs import FrameMessages, InputDecoder, subscribe_frames
from robonav_adv.recordings.serialization import decode_stamp, encode_values
from robonav_adv.robot.spaces import DiscreteActionSpace
from robonav_adv.simulation.pipeline import PipelineStep


class DecisionNode(PipelineNode[DecisionParameters]):
    """Runs the model on each attacked frame, and publishes an `action` or a velocity.

    `action` is empty, and a velocity is NaN, if the model's output is not finite. Without a goal or
    odometry that the model requires, it does not run: the velocity is 0, and `idle` is the reason.
    """

    Parameters = DecisionParameters
    is_attacked, output_topic = True, graph.DECISION

    def start_node(self) -> None:
        policy = create_policy(load_models(self.settings)[0], self.robot)
        self._action_space, self._pipeline = policy.action_space, PipelineStep(policy)
        self._decoder = InputDecoder(self, policy)
        # `NO_ACTION` indexes the last entry.
        self._action_names = (*self.robot.action_names, "")
        self._backlog = BacklogLimiter(None if self.run_type.lossless else self.settings.max_lag)
        self._decisions = self.add_publisher(self.output_topic, DiagnosticArray)
        topic = self.attacked_topic if self.is_attacked else graph.FRAME
        topic = graph.get_model_input_topic(topic, self.settings.filter_window)
        subscribe_frames(self, [topic, *self._decoder.topics], self._publish_decisions)

    def _publish_decisions(self, batch: list[FrameMessages]) -> None:
        batch = batch[self._backlog.begin_batch(len(batch)) :]
        for rows, observation, idle_reason, is_skipped in self._decoder.decode_segments(batch):
            if not is_skipped:
                decisions = self._describe_outputs(self._pipeline.run_policy(observation))
            if idle_reason:
                idle = {"action": "", "linear": 0.0, "angular": 0.0, "idle": idle_reason}
                decisions = [idle] * len(observation.ranges)
            for messages, values in zip(batch[rows], decisions, strict=True):
                stamp = decode_stamp(messages.frame)
                self._decisions.publish(
                    encode_values(stamp, "decision", **values, sent=time.time())
                )
        self._backlog.end_batch()

    def _describe_outputs(self, outputs: Scores) -> list[dict[str, object]]:
        if isinstance(space := self._action_space, DiscreteActionSpace):
            return [{"action": self._action_names[i]} for i in space.select_actions(outputs)]
        is_finite = np.isfinite(outputs).all(axis=1, keepdims=True)
        commands = np.where(is_finite, space.to_velocity(outputs), np.nan).tolist()
        return [
            {"action": "", "linear": linear, "angular": angular} for linear, angular in commands
        ]


class ControlNode(DecisionNode):
    """Runs the model on the clean frames, as the experimental control."""

    is_attacked, output_topic = False, graph.CONTROL
