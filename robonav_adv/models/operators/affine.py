"""The fully connected operator, and the folding of consecutive ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from robonav_adv.arrays import FloatArray
from robonav_adv.models.operators.layer import Float32Array, Layer, OnnxNode


@dataclass(frozen=True, eq=False)
class Affine(Layer):
    """`x @ weight + bias`."""

    weight: Float32Array
    """(input_count, output_count)"""
    bias: Float32Array
    """(output_count,)"""

    @classmethod
    def from_arrays(cls, weight: Any, bias: Any = 0) -> "Affine":
        """Convert `weight` and the scalar or (output_count,) `bias` to contiguous float32."""
        bias = np.broadcast_to(bias, weight.shape[1]).astype(np.float32)
        return cls(np.ascontiguousarray(weight, np.float32), bias)

    @cached_property
    def _weight_transposed(self) -> Float32Array:
        return np.ascontiguousarray(self.weight.T)

    @cached_property
    def _bias_row(self) -> Float32Array:
        return self.bias[None]

    def forward(self, x: Float32Array) -> Float32Array:
        y: Float32Array = x.dot(self.weight)
        y += self._bias_row
        return y

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        if gradient.ndim == 2:
            return gradient.dot(self._weight_transposed)
        rows = gradient.reshape(-1, gradient.shape[-1]).dot(self._weight_transposed)
        return rows.reshape(*gradient.shape[:-1], x.shape[1])

    def apply_torch(self, x: Any, *tensors: Any) -> Any:
        return tensors[1].addmm(x, tensors[0])

    def to_onnx_nodes(self) -> list[OnnxNode]:
        return [("Gemm", [self.weight, self.bias], {})]

    def propagate_magnitudes(self, magnitudes: FloatArray) -> FloatArray:
        return magnitudes @ np.abs(self.weight) + np.abs(self.bias)


def fold_affine_layers(layers: Iterable[Layer]) -> list[Layer]:
    """Replace consecutive `Affine` layers by one, multiplied in float64 and rounded to float32."""
    folded: list[Layer] = []
    for is_affine, group in groupby(layers, lambda layer: isinstance(layer, Affine)):
        run: list[Any] = list(group)
        if is_affine and len(run) > 1:
            weight, bias = run[0].weight.astype(np.float64), run[0].bias.astype(np.float64)
            for layer in run[1:]:
                weight, bias = weight @ layer.weight, bias @ layer.weight + layer.bias
            run = [Affine.from_arrays(weight, bias)]
        folded += run
    return folded
