"""An ONNX file with any number of inputs and outputs as a `Network`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from robonav_adv.models.graph.executor import GraphNetwork
from robonav_adv.models.graph.operator_graph import (
    OperatorGraph,
    UnsupportedGraphError,
    require_support,
)
from robonav_adv.models.graph.optimizer import optimize_values
from robonav_adv.models.network import Network
from robonav_adv.models.network_probes import (
    build_probe_inputs,
    build_randomness_error,
    compute_probe_outputs,
    has_equal_outputs,
)
from robonav_adv.models.onnx.interpreter import Decision, Normalized, interpret_trace
from robonav_adv.models.onnx.reader import parse_onnx_file
from robonav_adv.models.onnx.runtime_network import OnnxRuntimeNetwork
from robonav_adv.models.onnx.tracing import RANDOM_OPERATORS, Trace, sort_ancestors, trace_outputs
from robonav_adv.models.operators import ArgMax


def read_network(
    path: Path,
    input_sizes: Mapping[str, int | None] | None = None,
    output_names: Sequence[str] = (),
) -> Network:
    """Read an ONNX file: as a `GraphNetwork` if that equals onnxruntime, else without gradients.

    Args:
        path: The file. External data is read from its directory.
        input_sizes: The expected sizes, for inputs with a dynamic axis besides the batch axis.
        output_names: The outputs to keep. All are kept if it is empty or has an unknown name.
    """
    proto = parse_onnx_file(path)
    names = [output.name for output in proto.graph.output]
    if output_names and set(output_names) <= set(names):
        names = list(dict.fromkeys(output_names))
    for node in sort_ancestors(proto.graph, names):
        if node.op_type in RANDOM_OPERATORS:
            raise build_randomness_error(str(path), f"the output depends on a {node.op_type} node")
    reference = OnnxRuntimeNetwork(proto, str(path), input_sizes or {}, names)
    probes = build_probe_inputs(reference.input_sizes)
    expected = compute_probe_outputs(reference, str(path))
    with suppress(UnsupportedGraphError), np.errstate(all="ignore"):
        trace = trace_outputs(proto, reference.build_feed(probes, 0), names)
        network = _convert_network(trace, names, reference.integer_outputs)
        if has_equal_outputs(network.compute_outputs(probes), expected):
            return network
    reference.enable_batching()
    return reference


def _convert_network(
    trace: Trace, output_names: list[str], integer_outputs: frozenset[str]
) -> GraphNetwork:
    """Return the network of `output_names`, with the logits of each argmax or softmax output."""
    interpretation = interpret_trace(trace)
    inputs = {name: interpretation.values[name] for name in trace.input_names}
    outputs, logits = {}, {}
    for name in output_names:
        head = interpretation.heads.get(name)
        require_support(isinstance(head, Decision) == (name in integer_outputs))
        if isinstance(head, Decision):
            scores = head.scores.logits if isinstance(head.scores, Normalized) else head.scores
            logits[name] = scores.select_units(head.get_class_order(np.arange(scores.size)))
            outputs[name] = logits[name].apply_operator(ArgMax(), size=1)
        elif name in trace.variables:
            outputs[name] = interpretation.get_value(name)
        else:
            outputs[name] = inputs[trace.input_names[0]].create_constant(trace.tensors[name])
        if isinstance(head, Normalized):
            logits[name] = head.logits
    score_outputs = {name: f"<logits of {name}>" for name in logits}
    outputs |= {score_outputs[name]: value for name, value in logits.items()}
    graph = OperatorGraph.from_values(inputs, optimize_values(outputs))
    return GraphNetwork(graph, integer_outputs, score_outputs)
