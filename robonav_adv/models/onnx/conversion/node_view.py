"""The view of a traced ONNX node that converters read."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx

from robonav_adv.models.graph.operator_graph import Value, require_support
from robonav_adv.models.onnx.output_selection import RESHAPE_OPERATORS, get_attributes
from robonav_adv.models.onnx.tracing import SUPPORTED_DTYPES, Trace


class NodeView:
    """A node with its attributes, and with the traced tensors of its inputs and first output."""

    def __init__(self, node: onnx.NodeProto, trace: Trace, values: Mapping[str, Value]) -> None:
        """`values` has the converted tensors by name."""
        self.proto, self.opset, self.values = node, trace.opset, values
        self.operator, self.attributes = node.op_type, get_attributes(node)
        self.input_names, self.output_names = list(node.input), list(node.output)
        self.inputs: list[Any] = [trace.tensors.get(name) for name in node.input]
        self.output = trace.tensors[next(filter(None, node.output))]
        self.variable_indices = [i for i, name in enumerate(node.input) if name in trace.variables]
        if self.operator == "CastLike":
            self.variable_indices = [0]

    def get_constant(self, index: int, default: Any = None) -> Any:
        """Return the input `index`, which must be constant, or `default` if it is omitted."""
        require_support(index not in self.variable_indices)
        value = self.inputs[index] if index < len(self.inputs) else None
        return default if value is None else value

    def get_value(self, index: int) -> Value:
        """Return the flattened input `index`, which can be constant."""
        if index in self.variable_indices:
            return self.values[self.input_names[index]]
        return self.get_value(self.variable_indices[0]).create_constant(self.inputs[index])

    def expand_value(self, index: int) -> Value:
        """Return the input `index`, broadcast to the output."""
        return self.get_value(index).select_units(self.expand_to_output(self.build_indices(index)))

    def expand_to_output(self, values: Any) -> np.ndarray:
        """Return `values` for each element of the flattened output."""
        return np.broadcast_to(values, self.output.shape).ravel()

    def build_indices(self, index: int = 0) -> np.ndarray:
        """Return the flat index of each element of an input, in the shape of that input."""
        return np.arange(self.inputs[index].size).reshape(self.inputs[index].shape)

    @property
    def is_identity(self) -> bool:
        """Whether the flattened output equals the flattened first input."""
        if self.variable_indices != [0]:
            return False
        is_inactive_dropout = self.operator == "Dropout" and not self.get_constant(2, False)
        is_cast = self.operator in ("Cast", "CastLike") and self.output.dtype in SUPPORTED_DTYPES
        return self.operator in RESHAPE_OPERATORS or is_inactive_dropout or is_cast


Converter = Callable[[NodeView], Value | list[Value]]
"""Returns the flattened output or outputs of a node, or raises `UnsupportedGraphError`."""
