"""The nodes that ONNX outputs depend on, with their tensors for a batch of one."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, inliner

from robonav_adv.models.backends.onnxruntime import create_session
from robonav_adv.models.graph.operator_graph import UnsupportedGraphError, require_support
from robonav_adv.models.onnx.output_selection import GraphIndex, get_attributes

SUPPORTED_DTYPES = (np.float32, np.float64)
ML_DOMAIN = "ai.onnx.ml"
RANDOM_OPERATORS = frozenset(
    {"Bernoulli", "Multinomial"}
    | {f"Random{name}{suffix}" for name in ("Normal", "Uniform") for suffix in ("", "Like")}
)
_OPSETS = {"": range(7, 29), "ai.onnx": range(7, 29), ML_DOMAIN: range(1, 6)}
_ML_OPERATORS = {"Scaler", "ArrayFeatureExtractor"}
# The values of the inputs can determine the output shape of these operators.
_DYNAMIC_SHAPE_OPERATORS = {"Compress", "NonMaxSuppression", "NonZero", "Unique"}


class Trace(NamedTuple):
    """The computation of some outputs for a batch of one."""

    input_names: tuple[str, ...]
    nodes: list[NodeProto]
    """The nodes that depend on the inputs, in topological order."""
    tensors: dict[str, np.ndarray]
    """Their inputs and outputs: the value of a constant, and otherwise a sample for its shape."""
    variables: set[str]
    """The names of the tensors that depend on the inputs."""
    opset: int


def trace_outputs(
    proto: ModelProto, feed: Mapping[str, np.ndarray], output_names: Sequence[str]
) -> Trace:
    """Return the trace of `output_names` on the inputs `feed`, or raise `UnsupportedGraphError`."""
    proto = inliner.inline_local_functions(proto) if proto.functions else proto
    opsets = {entry.domain: entry.version for entry in proto.opset_import}
    require_support(not proto.functions and len(opsets) == len(proto.opset_import))
    require_support(all(sample.dtype in SUPPORTED_DTYPES for sample in feed.values()))
    ancestors = sort_ancestors(proto.graph, output_names)
    nodes, variables, shape_sources = [], set(feed), set()
    for index, node in enumerate(ancestors):
        require_support(opsets.get(node.domain) in _OPSETS.get(node.domain, ()))
        require_support((node.domain == ML_DOMAIN) == (node.op_type in _ML_OPERATORS))
        require_support(node.op_type not in RANDOM_OPERATORS | _DYNAMIC_SHAPE_OPERATORS)
        if node.op_type == "If" and node.input[0] not in variables:
            # torch exports `squeeze` of a dynamic axis as a branch on its size.
            (condition,) = run_nodes(proto, ancestors[:index], feed, [node.input[0]])
            return trace_outputs(_inline_branch(proto, node, bool(condition)), feed, output_names)
        require_support(not _list_subgraphs(node))
        if node.op_type in ("Shape", "Size"):
            shape_sources.update(node.input)
        elif variables.isdisjoint(node.input[:1] if node.op_type == "CastLike" else node.input):
            # onnxruntime evaluates the constants, so any deterministic operator is supported.
            require_support(node.op_type != "Dropout")
        else:
            nodes.append(node)
            variables.update(filter(None, node.output))
    used = [name for node in nodes for name in (*node.input, *node.output) if name]
    names = [name for name in dict.fromkeys([*used, *output_names]) if name not in feed]
    tensors = {**feed, **dict(zip(names, run_nodes(proto, ancestors, feed, names), strict=True))}
    require_support(all(isinstance(tensor, np.ndarray) for tensor in tensors.values()))
    # A shape is constant unless a variable integer, such as the end of a slice, can determine it.
    for node in sort_ancestors(proto.graph, shape_sources):
        variable_inputs = variables.intersection(node.input[1:])
        require_support(all(tensors[name].dtype.kind in "fb" for name in variable_inputs))
    return Trace(tuple(feed), nodes, tensors, variables, opsets.get("", opsets.get("ai.onnx", 0)))


def sort_ancestors(graph: GraphProto, output_names: Iterable[str]) -> list[NodeProto]:
    """Return the nodes that `output_names` depend on, each after those that it depends on."""
    producers = GraphIndex(graph).producers
    ancestors, visited, stack = [], set(), [(name, False) for name in output_names]
    while stack:
        name, is_expanded = stack.pop()
        if is_expanded:
            ancestors.append(producers[name])
        elif name in producers and name not in visited:
            visited.update(producers[name].output)
            stack += [(name, True), *((source, False) for source in _list_inputs(producers[name]))]
    return ancestors


def _list_subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _list_inputs(node: NodeProto) -> list[str]:
    """Return the inputs of `node` and of the nodes in its subgraphs."""
    inner_nodes = [inner for graph in _list_subgraphs(node) for inner in graph.node]
    return [*node.input, *(name for inner in inner_nodes for name in _list_inputs(inner))]


def _inline_branch(proto: ModelProto, node: NodeProto, condition: bool) -> ModelProto:
    """Return a copy of `proto` in which the If `node` is replaced by the branch of `condition`."""
    branch = get_attributes(node)["then_branch" if condition else "else_branch"]
    result = ModelProto()
    result.CopyFrom(proto)
    result.graph.node.remove(node)
    result.graph.node.extend(branch.node)
    result.graph.initializer.extend(branch.initializer)
    for source, target in zip(branch.output, node.output, strict=True):
        result.graph.node.append(helper.make_node("Identity", [source.name], [target]))
    return result


def run_nodes(
    proto: ModelProto, nodes: list[NodeProto], feed: Mapping[str, np.ndarray], names: list[str]
) -> list[np.ndarray]:
    """Return the tensors `names` of the subgraph of `proto` that consists of `nodes`."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    subgraph = helper.make_graph(nodes, "trace", inputs, [], proto.graph.initializer)
    ir_version = max(proto.ir_version, 4)
    model = ModelProto(ir_version=ir_version, opset_import=proto.opset_import, graph=subgraph)
    try:
        return list(create_session(model, names).run(names, dict(feed)))
    except Exception:
        raise UnsupportedGraphError from None
