"""Bounds on the decisions of consecutive frames, including the feedback of `previous_action`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray, Scores
from robonav_adv.batching import iterate_batches
from robonav_adv.models import Model
from robonav_adv.models.policy_files.inputs import PREVIOUS_ACTION
from robonav_adv.models.policy_files.policy import PolicyModel, get_continuous_space
from robonav_adv.robot import Threat
from robonav_adv.robot.spaces import ContinuousActionSpace, select_classes
from robonav_adv.verification.graph.model_graph import (
    FEEDBACK,
    SCORES,
    build_input_set,
    build_model_graph,
)
from robonav_adv.verification.graph.propagation import GraphBounds, get_frame_batch_size
from robonav_adv.verification.network import Interval


@dataclass(frozen=True)
class CleanFrames:
    """Consecutive frames of the unattacked stream. A policy's `model` is bound to their states."""

    model: Model
    ranges: Frames
    outputs: Scores
    is_start: BoolArray
    """(frames,) True in the first frame of an episode, where the policy has its initial state."""

    def select_rows(self, rows: IndexArray | slice) -> "CleanFrames":
        model = self.model.select_rows(np.arange(len(self.ranges))[rows])
        return CleanFrames(model, self.ranges[rows], self.outputs[rows], self.is_start[rows])


class DecisionBounds(NamedTuple):
    values: FloatArray
    """Upper bounds, or NaN if a frame has none.

    For a continuous policy, they are the (frames, 2) change in m/s and rad/s. For a classifier,
    they are the (frames, 1) excess of any other score over the clean decision's: a proof if < 0.
    """
    feedback: Interval | None
    """The (1, size) bounds on the `previous_action` of the next frame."""


def compute_decision_bounds(
    frames: CleanFrames,
    threat: Threat,
    timeout: float,
    *,
    one_step: bool = False,
    feedback: Interval | None = None,
) -> DecisionBounds:
    """Bound the decisions of `frames` when every frame since the episode's start is perturbed.

    Args:
        frames: At least one frame.
        threat: Applies to each frame.
        timeout: CPU seconds of slope optimization per frame.
        one_step: Perturb only the newest frame, and keep the policy's clean state.
        feedback: That of the result for the preceding frames.
    """
    is_empty = threat.max_sonars == 0 or not threat.get_budget(frames.ranges.shape[1]).any()
    if is_empty and not frames.model.classes:
        # The attacked stream is the clean stream, including its rounding.
        is_finite = np.isfinite(frames.outputs).all(axis=1, keepdims=True)
        return DecisionBounds(np.where(is_finite, np.zeros(2), np.nan), None)
    (graph, resolution), parts = build_model_graph(frames.model), []
    # Each frame needs the previous one's bounds, which are tighter than any fixed range.
    has_feedback = FEEDBACK in graph.outputs and not one_step
    space, batch_size = get_continuous_space(frames.model), get_frame_batch_size(graph)
    for rows in iterate_batches(len(frames.ranges), 1 if has_feedback else batch_size):
        batch = frames.select_rows(rows)
        if has_feedback and batch.is_start[0]:
            assert isinstance(batch.model, PolicyModel)
            feedback = (batch.model.state[PREVIOUS_ACTION],) * 2
        with np.errstate(all="ignore"):
            inputs = build_input_set(
                batch.model,
                batch.ranges,
                threat,
                perturb_history=not one_step,
                previous_action=feedback,
            )
            bounds = GraphBounds(graph, inputs, timeout)
            if space:
                interval = bounds.compute_interval(graph.outputs[SCORES])
                parts.append(bound_deviation(space, interval, batch.outputs))
            else:
                margins = bounds.compute_lower_bound(
                    graph.outputs[SCORES], _build_margins(batch.outputs)
                )
                parts.append(resolution - margins.min(axis=1, keepdims=True))
            if has_feedback:
                feedback = bounds.compute_interval(graph.outputs[FEEDBACK])
    return DecisionBounds(np.concatenate(parts), feedback)


def _build_margins(outputs: Scores) -> FloatArray:
    """Return the (frames, classes - 1, classes) weights of the decision's pairwise margins."""
    identity, classes = np.eye(outputs.shape[1]), select_classes(outputs)[:, None]
    return identity[classes] - identity[(classes + np.arange(1, len(identity))) % len(identity)]


def bound_deviation(space: ContinuousActionSpace, outputs: Interval, clean: Scores) -> FloatArray:
    """Return the largest (frames, 2) change of the command for outputs in `outputs`, or NaN."""
    positive, negative = np.maximum(space.weights, 0), np.minimum(space.weights, 0)
    ends = np.array(outputs) @ positive + np.array(outputs[::-1]) @ negative + space.offsets
    if space.bounds is not None:
        ends = np.clip(ends, *space.bounds)
    if space.wheelbase:
        # The tangent is monotonic between two poles, so the product is extremal at a corner.
        branches = np.floor(ends[..., 1] / np.pi + 0.5)
        tangents = np.where(branches[0] == branches[1], np.tan(ends[..., 1]), np.nan)
        corners = ends[:, None, :, 0] * tangents / space.wheelbase
        ends[..., 1] = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
    return np.abs(ends - space.to_velocity(clean)).max(axis=0)
