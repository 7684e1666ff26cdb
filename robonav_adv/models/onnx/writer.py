"""Export of a dense model as a standard ONNX graph."""

import onnx
from onnx import helper, numpy_helper

from robonav_adv.models.graph.dense import Dense
from robonav_adv.models.metadata import METADATA_KEY, serialize_metadata

PRODUCER_NAME, OPSET, IR_VERSION = "robonav_adv", 13, 8


def to_onnx(model: Dense, batch_size: int | str = "frames") -> onnx.ModelProto:
    """Return a graph from `ranges` in metres to `scores`, with the metadata of `model`.

    `batch_size` is a fixed size, or the name of a dynamic axis.
    """
    graph = onnx.GraphProto(name=PRODUCER_NAME)
    for layer in model.layers:
        for operator, constants, attributes in layer.to_onnx_nodes():
            names = [f"constant{len(graph.initializer) + i}" for i in range(len(constants))]
            graph.initializer.extend(map(numpy_helper.from_array, constants, names))
            inputs = [graph.node[-1].output[0] if graph.node else "ranges", *names]
            output = f"step{len(graph.node)}"
            graph.node.append(helper.make_node(operator, inputs, [output], **attributes))
    graph.node[-1].output[0] = "scores"
    input_shape = [batch_size, model.metadata.sensor_count]
    output_shape, element_type = [batch_size, len(model.classes)], onnx.TensorProto.FLOAT
    graph.input.append(helper.make_tensor_value_info("ranges", element_type, input_shape))
    graph.output.append(helper.make_tensor_value_info("scores", element_type, output_shape))
    proto = onnx.ModelProto(graph=graph, producer_name=PRODUCER_NAME, ir_version=IR_VERSION)
    proto.opset_import.add(domain="", version=OPSET)
    proto.metadata_props.add(key=METADATA_KEY, value=serialize_metadata(model.metadata))
    return proto
