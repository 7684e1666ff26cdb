"""Import of an ONNX file: with gradients if possible, and otherwise in onnxruntime."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from robonav_adv import limits
from robonav_adv.errors import InputError
from robonav_adv.models.backends.onnxruntime import OnnxRuntimeModel
from robonav_adv.models.classifier import Model
from robonav_adv.models.graph.operator_graph import UnsupportedGraphError
from robonav_adv.models.metadata import METADATA_KEY, ModelMetadata, parse_metadata
from robonav_adv.models.onnx.classifier_conversion import convert_classifier
from robonav_adv.models.onnx.runner import GraphRunner


def read_onnx(path: Path, name: str, sensor_count: int, class_count: int = 0) -> Model:
    """Read the model `name` from `path`. Its classes are empty unless the file names them.

    `sensor_count` and `class_count` (0 if unknown) apply only where the graph states none.
    """
    runner = GraphRunner(parse_onnx_file(path), str(path), sensor_count, class_count)
    properties = {entry.key: entry.value for entry in runner.proto.metadata_props}
    class_names = tuple(label for label in runner.labels if isinstance(label, str))
    metadata = ModelMetadata(name, class_names, runner.sensor_count)
    if METADATA_KEY in properties:
        metadata = parse_metadata(properties[METADATA_KEY], name, runner.sensor_count)
    try:
        return convert_classifier(runner, metadata)
    except UnsupportedGraphError:
        return OnnxRuntimeModel(runner.compute_scores, metadata)


def parse_onnx_file(path: Path) -> onnx.ModelProto:
    limits.check_limit(path.stat().st_size, limits.MAX_MODEL_BYTES, f"bytes in {path}")
    content = path.read_bytes()
    try:
        proto = onnx.load_model_from_string(content)
        external = [t for t in proto.graph.initializer if t.data_location == t.EXTERNAL]
        byte_count = sum(4 * int(np.prod(tensor.dims, dtype=float)) for tensor in external)
        limits.check_limit(byte_count, limits.MAX_MODEL_BYTES, f"bytes of weights in {path}")
        _load_external_data(proto, path)
        for graph in (proto.graph, *proto.functions):
            _validate_variadic_inputs(graph, path)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} is truncated or not an ONNX file: {error}") from None
    if not proto.graph.node:
        raise InputError(f"{path} has no graph nodes; expected an ONNX model")
    return proto


def _load_external_data(proto: onnx.ModelProto, path: Path) -> None:
    entries = (entry for tensor in proto.graph.initializer for entry in tensor.external_data)
    for location in {entry.value for entry in entries if entry.key == "location"}:
        if not (path.parent / location).is_file():
            actual = f"its weights are in {location}, which does not exist"
            raise InputError(f"{path}: {actual}; expected it beside the ONNX file")
    onnx.load_external_data_for_model(proto, str(path.parent))


def _validate_variadic_inputs(graph: Any, path: Path) -> None:
    """Reject an omitted input of an operator such as Max, on which onnxruntime segfaults."""
    for node in graph.node:
        if "" in node.input and onnx.defs.has(node.op_type):
            *fixed, last = onnx.defs.get_schema(node.op_type).inputs
            is_variadic = last.option == onnx.defs.OpSchema.FormalParameterOption.Variadic
            if is_variadic and "" in node.input[len(fixed) :]:
                actual = f"{node.op_type} has the inputs {list(node.input)}"
                raise InputError(f"{path}: {actual}; expected no empty name")
        for attribute in node.attribute:
            _validate_variadic_inputs(attribute.g, path)
