"""The interfaces that operators implement. Every operand is a (row_count, size) float32 array."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robonav_adv.arrays import FloatArray, IndexArray

Float32Array = NDArray[np.float32]
OnnxNode = tuple[str, list[np.ndarray], dict[str, Any]]
"""The operator type, constant inputs and attributes of a node that follows the previous one."""


@dataclass(frozen=True, eq=False)
class UnaryOperator(ABC):
    """An operator of one input. Its constant arrays are the fields of a frozen dataclass."""

    @abstractmethod
    def forward(self, x: Float32Array) -> Float32Array:
        """Map (frame_count, input_count) `x` to a new (frame_count, output_count) array."""

    @abstractmethod
    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        """Return the gradient at the input `x`, from the `gradient` at the output `y`.

        `gradient` is (..., frame_count, output_count), and may be overwritten.
        """


class ElementwiseOperator(UnaryOperator):
    """Each output depends on the input at the same index. Each field is 0-D or (size,)."""

    def select_units(self, indices: IndexArray) -> "ElementwiseOperator":
        """Return the operator that applies to `x[:, indices]`."""
        constants = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: x[indices] for name, x in constants.items() if np.ndim(x)})


@dataclass(frozen=True, eq=False)
class MergeOperator(ABC):
    """An operator of several inputs, without constants."""

    @abstractmethod
    def forward(self, inputs: Sequence[Float32Array]) -> Float32Array:
        """Map `inputs` to a new (frame_count, output_count) array."""

    @abstractmethod
    def apply_vjp(
        self, gradient: Float32Array, inputs: Sequence[Float32Array], index: int
    ) -> Float32Array:
        """Return the gradient at `inputs[index]`: a new array, `gradient` or a slice of it."""


Operator = UnaryOperator | MergeOperator


class Layer(UnaryOperator):
    """An operator of a `Dense` model, which can also be trained, exported and bounded."""

    @abstractmethod
    def apply_torch(self, x: Any, *tensors: Any) -> Any:
        """Compute `forward` on the torch tensor `x`, with `tensors` replacing the fields.

        Implementations call tensor methods only, so that this package does not import torch.
        """

    @abstractmethod
    def to_onnx_nodes(self) -> list[OnnxNode]:
        """Return the sequence of opset 13 nodes that computes `forward`."""

    @abstractmethod
    def propagate_magnitudes(self, magnitudes: FloatArray) -> FloatArray:
        """Bound each output's sum of absolute terms, from the (input_count,) `magnitudes`."""
