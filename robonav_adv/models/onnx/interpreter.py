"""Interpretation of ONNX outputs as operator graphs with an order-preserving output head."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from robonav_adv.models.graph.operator_graph import UnsupportedGraphError, Value, require_support
from robonav_adv.models.onnx.conversion import convert_trace
from robonav_adv.models.onnx.conversion.node_view import NodeView
from robonav_adv.models.onnx.conversion.reduction import build_softmax_groups
from robonav_adv.models.onnx.output_selection import LOOKUP_OPERATORS
from robonav_adv.models.onnx.tracing import Trace

_SOFTMAX_RESOLUTION = 2.0**-19


class Normalized(NamedTuple):
    """The `logits` after one or more softmax operators, or after subtracting their maximum."""

    logits: Value
    resolution: float
    is_log_probability: bool


class _Normalizer(NamedTuple):
    """The maximum or log-sum-exp of `source`."""

    source: Any


class Decision(NamedTuple):
    """The element of `values` at the argmax of `scores`."""

    scores: Value | Normalized
    values: np.ndarray

    def get_class_order(self, class_values: np.ndarray) -> np.ndarray:
        """Return the index of the score of each of `class_values`."""
        matches = class_values[:, None] == self.values
        require_support((matches.sum(axis=0) == 1).all() and (matches.sum(axis=1) == 1).all())
        return np.asarray(matches.argmax(axis=1))


class Interpretation(NamedTuple):
    """The tensors of a trace by name. Those that cannot be interpreted are absent."""

    values: dict[str, Value]
    heads: dict[str, Normalized | _Normalizer | Decision]
    """The tensors that preserve or report the argmax of a value."""

    def get_value(self, name: str) -> Value:
        require_support(name in self.values)
        return self.values[name]


def interpret_trace(trace: Trace) -> Interpretation:
    """Convert the nodes of `trace` to operators, and identify the output heads among them."""
    values = convert_trace(trace)
    heads: dict[str, Any] = {}
    for node in (NodeView(proto, trace, values) for proto in trace.nodes):
        names = [node.input_names[index] for index in node.variable_indices]
        operands = [heads.get(name, values.get(name)) for name in names]
        with suppress(UnsupportedGraphError):
            if (head := _interpret_head_node(node, operands)) and not isinstance(head, Value):
                heads[node.output_names[0]] = head
    return Interpretation(values, heads)


def _interpret_head_node(node: NodeView, operands: list[Any]) -> Any:
    """Return the value of a node that preserves or reports the argmax, and otherwise None."""
    operator, source = node.operator, operands[0]
    if isinstance(source, Decision):
        return source._replace(values=_map_decision_values(node, source.values))
    if node.is_identity:
        return source
    if not isinstance(source, Value | Normalized) or node.variable_indices[0]:
        return None
    logits, resolution = (source, 0.0) if isinstance(source, Value) else source[:2]
    if operator == "Sub" and isinstance(operands[-1], _Normalizer):
        if operands[-1].source is not source or source is not logits:
            return None
        return Normalized(logits, _SOFTMAX_RESOLUTION, False)
    if len(operands) > 1:
        return None
    if operator in ("Softmax", "LogSoftmax", "Exp"):
        if operator == "Exp":
            require_support(isinstance(source, Normalized) and source.is_log_probability)
        else:
            require_support(len(build_softmax_groups(node)) == 1 < logits.size)
        # The largest probability is at least 1 / size, which scales the gap to the runner-up.
        resolution = (resolution + _SOFTMAX_RESOLUTION) * (logits.size if resolution else 1)
        return Normalized(logits, resolution, operator == "LogSoftmax")
    if operator in ("ReduceMax", "ReduceLogSumExp", "ArgMax"):
        require_support(node.output.size == 1 < logits.size)
        if operator == "ArgMax":
            return Decision(source, np.arange(logits.size))
        return _Normalizer(source)
    if operator == "Greater":
        require_support(source is logits and node.output.size == 1)
        scores = logits.apply_affine(np.array([[0, 1]]), [node.inputs[1].item(), 0])
        return Decision(scores, np.array([False, True]))
    return None


def _map_decision_values(node: NodeView, values: np.ndarray) -> np.ndarray:
    """Return the output of `node` for each of the `values` that its variable input can have."""
    require_support(node.output.size == 1)
    if node.operator in LOOKUP_OPERATORS:
        table = node.inputs[0].ravel()
        require_support(node.variable_indices == [1] and values.dtype.kind == "i")
        require_support(values.min() >= 0 and values.max() < len(table))
        return np.asarray(table[values])
    require_support(node.operator == "Cast" or node.is_identity)
    if node.output.dtype == values.dtype:
        return values
    require_support(values.dtype.kind in "biuf" and node.output.dtype.kind in "biuf")
    require_support(np.array_equal(values.astype(node.output.dtype), values))
    return values.astype(node.output.dtype)
