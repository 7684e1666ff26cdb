"""Conversion of a classifier's ONNX graph to a model with gradients."""

from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numpy as np

from robonav_adv.models.classifier import DifferentiableModel
from robonav_adv.models.graph.dense import Dense
from robonav_adv.models.graph.executor import GraphNetwork
from robonav_adv.models.graph.operator_graph import (
    OperatorGraph,
    UnsupportedGraphError,
    Value,
    require_support,
    sort_values,
)
from robonav_adv.models.graph.optimizer import optimize_values
from robonav_adv.models.metadata import ModelMetadata
from robonav_adv.models.network_probes import is_close
from robonav_adv.models.onnx.interpreted_graph import GraphClassifier, Head, InterpretedGraph
from robonav_adv.models.onnx.interpreter import Decision, Normalized, interpret_trace
from robonav_adv.models.onnx.layer_chain import Chain, lower_to_chain
from robonav_adv.models.onnx.runner import GraphRunner
from robonav_adv.models.onnx.tracing import trace_outputs
from robonav_adv.models.onnx.writer import PRODUCER_NAME, to_onnx
from robonav_adv.models.operators import Affine, Sigmoid, Tanh, fold_affine_layers
from robonav_adv.models.validation import build_probe_frames
from robonav_adv.robot.spaces import select_classes

# Each resolution allows for an absolute error of 5e-7 per output, at the smallest slope within the
# limit. A test measures that error in onnxruntime.
_SATURATING_HEADS: dict[type, Head] = {Sigmoid: Head(2.0**-7, 8.0), Tanh: Head(2.0**-10, 4.0)}
_BINARY_HEAD = Head(2.0**-16)


@np.errstate(all="ignore")
def convert_classifier(runner: GraphRunner, metadata: ModelMetadata) -> DifferentiableModel:
    """Return a `Dense` model if possible, and otherwise a `GraphClassifier`.

    Raise `UnsupportedGraphError` if the graph cannot be interpreted or differs from onnxruntime.
    """
    name = runner.outputs.primary_name
    feed = runner.build_input(np.ones((1, runner.sensor_count), np.float32))
    interpretation = interpret_trace(trace_outputs(runner.proto, feed, [name]))
    source, output = interpretation.values[runner.input_name], interpretation.heads.get(name)
    require_support(isinstance(output, Decision) == bool(runner.outputs.decision))
    order = None
    if isinstance(output, Decision):
        scores, order = output.scores, output.get_class_order(runner.get_class_values())
    else:
        scores = output if isinstance(output, Normalized) else interpretation.get_value(name)
    with suppress(UnsupportedGraphError):
        return _build_dense_model(*_lower_scores(scores, source, order), runner, metadata)
    checked_name = runner.outputs.scores or ""
    _check_tensor(interpretation.get_value(checked_name), checked_name, source, runner)
    return _build_graph_model(scores, source, order, runner, metadata)


def _create_network(source: Value, output: Value) -> GraphNetwork:
    outputs = optimize_values({GraphClassifier.OUTPUT: output})
    return GraphNetwork(OperatorGraph.from_values({GraphClassifier.INPUT: source}, outputs))


def _check_tensor(value: Value, name: str, source: Value, runner: GraphRunner) -> None:
    """Require that `value` equals the tensor `name` in onnxruntime on the probe frames."""
    frames = build_probe_frames(runner.sensor_count)
    outputs = _create_network(source, value).compute_outputs({GraphClassifier.INPUT: frames})
    require_support(is_close(outputs[GraphClassifier.OUTPUT], runner.compute_tensor(name, frames)))


def _lower_scores(scores: Value | Normalized, source: Value, order: Any) -> tuple[Chain, Head]:
    """Return the layers from `source` to the logits, in the class `order` if that is not None."""
    if isinstance(scores, Normalized):
        logits, head = lower_to_chain(scores.logits, source), Head(scores.resolution)
    else:
        logits, head = _split_head(lower_to_chain(scores, source))
    return logits if order is None else logits.select_units(order), head


def _build_dense_model(
    logits: Chain, head: Head, runner: GraphRunner, metadata: ModelMetadata
) -> Dense:
    """Check the scores and decisions of `logits` against onnxruntime."""
    require_support(logits.layers and logits.width == runner.outputs.class_count)
    compute_reference_scores = partial(runner.compute_scores, per_frame=True)
    model = InterpretedGraph(logits.layers, head, compute_reference_scores, metadata)
    frames = build_probe_frames(metadata.sensor_count)
    scores, expected = model.compute_scores(frames), compute_reference_scores(frames)
    require_support(np.array_equal(select_classes(scores), select_classes(expected)))
    if head == Head() and not runner.outputs.decision:
        tolerance = model.rounding_per_meter * frames.max()
        require_support(bool((np.abs(scores - expected) <= tolerance).all()))
        dense, proto = Dense(model.layers, metadata), runner.proto
        # The layers define a graph from `to_onnx`, so onnxruntime need not resolve its ties.
        if proto.producer_name == PRODUCER_NAME and to_onnx(dense).graph.node == proto.graph.node:
            return dense
    return model


def _build_graph_model(
    scores: Value | Normalized,
    source: Value,
    order: Any,
    runner: GraphRunner,
    metadata: ModelMetadata,
) -> GraphClassifier:
    """Remove the head from `scores`, and check the result against onnxruntime."""
    body = _find_head_input(scores)
    tail, head = _lower_scores(scores, body, order)
    require_support(tail.width == runner.outputs.class_count)
    logits = reduce(Value.apply_layer, tail.layers, body)
    network = _create_network(source, logits)
    unfolded = OperatorGraph.from_values(
        {GraphClassifier.INPUT: source}, {GraphClassifier.OUTPUT: logits}
    )
    compute_reference_scores = partial(runner.compute_scores, per_frame=True)
    model = GraphClassifier(network, unfolded, head, compute_reference_scores, metadata)
    frames = build_probe_frames(metadata.sensor_count)
    actual, expected = model.compute_scores(frames), compute_reference_scores(frames)
    require_support(np.isfinite(actual).all())
    require_support(np.array_equal(select_classes(actual), select_classes(expected)))
    return model


def _find_head_input(scores: Value | Normalized) -> Value:
    """Return the input of the sigmoid or tanh that only affine operators follow, or the logits."""
    if isinstance(scores, Normalized):
        return scores.logits
    for value in reversed(sort_values([scores])):
        if type(value.operator) in _SATURATING_HEADS:
            with suppress(UnsupportedGraphError):
                if _split_head(lower_to_chain(scores, value.inputs[0]))[1] != Head():
                    return value.inputs[0]
            break
    return scores


def _split_head(scores: Chain) -> tuple[Chain, Head]:
    """Remove a final sigmoid or tanh from `scores`."""
    if scores.width == 1:
        scores = scores.append_affine(np.array([[-1, 1]]), [1, 0])
    layers = scores.layers
    if layers and type(layers[-1]) in _SATURATING_HEADS:
        return Chain(layers[:-1], scores.width), _SATURATING_HEADS[type(layers[-1])]
    end = max((i for i, layer in enumerate(layers) if isinstance(layer, Sigmoid)), default=-1)
    if end >= 0 and _is_binary_head(layers[end + 1 :]):
        return Chain(layers[:end], 1).append_affine(np.array([[0, 1]])), _BINARY_HEAD
    return scores, Head()


def _is_binary_head(layers: tuple[Any, ...]) -> bool:
    """Return whether `layers` map a probability p to (1 - p, p) or to (0.5, p)."""
    if not layers or not all(isinstance(layer, Affine) for layer in layers):
        return False
    affine: Any = fold_affine_layers(layers)[0]
    is_unscaled = all(np.abs([*layer.weight.flat, *layer.bias]).max() <= 1 for layer in layers)
    parameters = affine.weight.tolist(), affine.bias.tolist()
    return is_unscaled and parameters in (([[-1, 1]], [1, 0]), ([[0, 1]], [0.5, 0]))
