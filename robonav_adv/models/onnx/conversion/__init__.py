"""Conversion of traced ONNX nodes to operators. Each module has a table of converters."""

from collections.abc import Mapping

from robonav_adv.models.graph.operator_graph import UnsupportedGraphError, Value, require_support
from robonav_adv.models.onnx.conversion import elementwise, linear, movement, recurrent, reduction
from robonav_adv.models.onnx.conversion.node_view import Converter, NodeView
from robonav_adv.models.onnx.tracing import SUPPORTED_DTYPES, Trace

CONVERTERS: Mapping[str, Converter] = {
    **elementwise.CONVERTERS,
    **linear.CONVERTERS,
    **movement.CONVERTERS,
    **recurrent.CONVERTERS,
    **reduction.CONVERTERS,
}


def convert_trace(trace: Trace) -> dict[str, Value]:
    """Return the flattened value of each input, and of each tensor that can be converted."""
    values = {name: Value(trace.tensors[name].size) for name in trace.input_names}
    for node in (NodeView(proto, trace, values) for proto in trace.nodes):
        try:
            results = _convert_node(node)
        except UnsupportedGraphError:
            continue
        for name, value in zip(node.output_names, results, strict=False):
            if name and value.size == trace.tensors[name].size:
                values[name] = value
    return values


def _convert_node(node: NodeView) -> list[Value]:
    for index in node.variable_indices:
        is_condition = (node.operator, index) == ("Where", 0)
        require_support(node.inputs[index].dtype in SUPPORTED_DTYPES or is_condition)
        require_support(node.input_names[index] in node.values)
    if node.is_identity:
        return [node.get_value(0)]
    require_support(node.operator in CONVERTERS)
    results = CONVERTERS[node.operator](node)
    return [results] if isinstance(results, Value) else results
