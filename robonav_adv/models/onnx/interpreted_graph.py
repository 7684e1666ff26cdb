"""Classifiers read from an ONNX graph, whose decisions equal those of onnxruntime."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import Frames, Scores
from robonav_adv.models.backends.function import set_argmax
from robonav_adv.models.classifier import DifferentiableModel, VjpFunction
from robonav_adv.models.graph.dense import FRAME_BATCH_SIZE, Dense
from robonav_adv.models.graph.executor import GraphNetwork
from robonav_adv.models.graph.operator_graph import OperatorGraph
from robonav_adv.models.metadata import ModelMetadata
from robonav_adv.models.onnx.layer_chain import compute_magnitudes
from robonav_adv.models.operators import Layer, fold_affine_layers
from robonav_adv.robot.spaces import select_classes

# The gap between two logits, relative to their magnitude, below which runtimes can disagree.
_RELATIVE_ROUNDING = 2.0**-21
# The same for a graph without a rounding bound, relative to the largest logit or 1.
_GRAPH_TOLERANCE = 2.0**-16


class Head(NamedTuple):
    """When an output head, evaluated in float32, keeps the argmax of the logits.

    It does if the largest logit exceeds every other by `resolution`, after all are clipped to
    ±`saturation_limit`. Otherwise the outputs can be tied or reordered by rounding.
    """

    resolution: float = 0.0
    saturation_limit: float = np.inf


class InterpretedGraph(Dense):
    """Computes logits and gradients in NumPy, and defers to the graph where rounding decides."""

    def __init__(
        self,
        unfolded_layers: Sequence[Layer],
        head: Head,
        compute_reference_scores: Callable[[Frames], Scores],
        metadata: ModelMetadata,
    ) -> None:
        """`unfolded_layers` keep each step of the graph, so that proofs can bound its rounding."""
        super().__init__(fold_affine_layers(unfolded_layers), metadata)
        self.unfolded_layers, self.head = tuple(unfolded_layers), head
        self._compute_reference_scores = compute_reference_scores
        magnitudes = compute_magnitudes(unfolded_layers, metadata.sensor_count)
        self.rounding_per_meter = _RELATIVE_ROUNDING * float(magnitudes.max())

    def compute_scores(self, ranges: Frames) -> Scores:
        logits = super().compute_scores(ranges)
        # `Dense.compute_scores` splits a larger batch, and calls this method for each part.
        return logits if len(ranges) > FRAME_BATCH_SIZE else self._resolve_ties(ranges, logits)

    def compute_vjp(self, ranges: Frames) -> tuple[Scores, VjpFunction]:
        logits, compute_gradient = super().compute_vjp(ranges)
        return self._resolve_ties(ranges, logits), compute_gradient

    def _resolve_ties(self, ranges: Frames, logits: Scores) -> Scores:
        tolerance = self.rounding_per_meter * float(np.abs(ranges).max(initial=1))
        return _resolve_ties(ranges, logits, self.head, tolerance, self._compute_reference_scores)


class GraphClassifier(DifferentiableModel):
    """A classifier that is not a chain of layers, such as a convolutional or residual network.

    `network` computes the logits and gradients. Its rounding error has no bound, so onnxruntime
    computes every decision.
    """

    INPUT, OUTPUT = "ranges", "logits"

    def __init__(
        self,
        network: GraphNetwork,
        unfolded_graph: OperatorGraph,
        head: Head,
        compute_reference_scores: Callable[[Frames], Scores],
        metadata: ModelMetadata,
    ) -> None:
        """`unfolded_graph` keeps each step of the file, so that proofs can bound its rounding."""
        self.network, self.head, self.metadata = network, head, metadata
        self.unfolded_graph = unfolded_graph
        self._compute_reference_scores = compute_reference_scores

    def compute_scores(self, ranges: Frames) -> Scores:
        logits = self.network.compute_outputs({self.INPUT: ranges})[self.OUTPUT]
        return self._resolve_ties(ranges, logits)

    def compute_decision_scores(self, ranges: Frames) -> Scores:
        return self._compute_reference_scores(ranges)

    def compute_vjp(self, ranges: Frames) -> tuple[Scores, VjpFunction]:
        logits, compute_gradients = self.network.compute_vjp({self.INPUT: ranges}, self.OUTPUT)
        return self._resolve_ties(ranges, logits), lambda x: compute_gradients(x)[self.INPUT]

    def _resolve_ties(self, ranges: Frames, logits: Scores) -> Scores:
        tolerance = _GRAPH_TOLERANCE * np.abs(logits).max(axis=1, initial=1)
        return _resolve_ties(ranges, logits, self.head, tolerance, self._compute_reference_scores)


def _resolve_ties(
    ranges: Frames,
    logits: Scores,
    head: Head,
    rounding_error: float | Frames,
    compute_reference_scores: Callable[[Frames], Scores],
) -> Scores:
    """Return `logits`, with the graph's class raised to the top in each ambiguous row."""
    tolerance, limit = head.resolution + rounding_error, head.saturation_limit
    # NumPy reduces the first axis much faster than a short last axis.
    columns = np.ascontiguousarray(logits.T)
    if limit < np.inf:
        columns = columns.clip(-limit, limit)
    is_ambiguous = (columns >= columns.max(axis=0) - tolerance).sum(axis=0) != 1
    if not is_ambiguous.any():
        return logits
    classes = select_classes(compute_reference_scores(ranges[is_ambiguous]))
    resolved = logits.copy()
    is_selected = classes[:, None] == np.arange(logits.shape[1])
    resolved[is_ambiguous] = set_argmax(is_selected, logits[is_ambiguous])
    return resolved
