"""The converter of every node that only copies elements: slicing, padding, concatenation."""

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from robonav_adv.models.graph.operator_graph import Value, concatenate_values, require_support
from robonav_adv.models.onnx.conversion.node_view import Converter, NodeView
from robonav_adv.models.onnx.tracing import ML_DOMAIN, run_nodes

# The inputs whose elements each operator copies. The others are indices, axes or shapes.
_DATA_INPUTS = {
    **dict.fromkeys(("Expand", "Slice", "Split", "Tile", "Transpose"), slice(1)),
    **dict.fromkeys(("ArrayFeatureExtractor", "Gather", "GatherElements", "GatherND"), slice(1)),
    **dict.fromkeys(("Pad", "ScatterElements", "ScatterND"), slice(0, 3, 2)),
    "Concat": slice(None),
}
# float32 represents every integer up to this one.
_MAX_CODE = 2**24


def select_padded(x: Value, indices: np.ndarray, constants: np.ndarray | float = 0) -> Value:
    """Return `x[indices]`, with `constants`, in their order, where an index is negative."""
    indices, is_constant = indices.flatten(), indices.ravel() < 0
    if count := int(is_constant.sum()):
        indices[is_constant] = x.size + np.arange(count)
        x = concatenate_values([x, x.create_constant(np.broadcast_to(constants, count))])
    return x.select_units(indices)


def _convert_movement(node: NodeView) -> list[Value]:
    """Run the node in onnxruntime on element codes, which gives the source of each output."""
    data_indices = range(len(node.inputs))[_DATA_INPUTS[node.operator]]
    require_support(set(node.variable_indices) <= set(data_indices))
    require_support(node.attributes.get("reduction", b"none") == b"none")
    require_support(not node.attributes.get("value"))
    source = concatenate_values([node.get_value(index) for index in node.variable_indices])
    # Code 0 is the default padding value. The variable elements precede the constant ones.
    tensors, elements = list(node.inputs), [np.zeros(1)]
    for index in sorted(data_indices, key=lambda index: index not in node.variable_indices):
        if tensors[index] is not None:
            codes = node.build_indices(index) + sum(map(len, elements))
            elements.append(tensors[index].ravel())
            tensors[index] = codes.astype(np.float32)
    element_values, results = np.concatenate(elements), []
    require_support(len(element_values) <= _MAX_CODE)
    for output in _run_node(node, tensors):
        codes = output.ravel().astype(np.intp)
        indices = np.where(codes <= source.size, codes - 1, -1)
        results.append(select_padded(source, indices, element_values[codes[indices < 0]]))
    return results


def _run_node(node: NodeView, tensors: list[np.ndarray | None]) -> list[np.ndarray]:
    """Return the outputs of `node` for the input `tensors`."""
    names = ["" if x is None else f"input{index}" for index, x in enumerate(tensors)]
    outputs = [f"output{index}" for index in range(len(node.output_names))]
    proto = helper.make_node(node.operator, names, outputs, domain=node.proto.domain)
    proto.attribute.extend(node.proto.attribute)
    constants = [
        numpy_helper.from_array(np.asarray(tensor), name)
        for name, tensor in zip(names, tensors, strict=True)
        if name
    ]
    opsets = [helper.make_opsetid("", node.opset), helper.make_opsetid(ML_DOMAIN, 1)]
    model = ModelProto(ir_version=8, opset_import=opsets, graph={"initializer": constants})
    return run_nodes(model, [proto], {}, outputs)


CONVERTERS: dict[str, Converter] = dict.fromkeys(_DATA_INPUTS, _convert_movement)
