"""Piecewise-linear operators that take a minimum or maximum."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from robonav_adv.arrays import FloatArray
from robonav_adv.models.operators.layer import (
    ElementwiseOperator,
    Float32Array,
    Layer,
    OnnxNode,
    UnaryOperator,
)


@dataclass(frozen=True, eq=False)
class Clip(Layer, ElementwiseOperator):
    """`min(max(x, lower), upper)`, for example an upper bound on the readings."""

    lower: Float32Array
    """(input_count,); -inf for no bound."""
    upper: Float32Array
    """(input_count,); +inf for no bound."""

    def forward(self, x: Float32Array) -> Float32Array:
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        return np.multiply(gradient, x == y, out=gradient)

    def apply_torch(self, x: Any, *tensors: Any) -> Any:
        return x.clamp(*tensors)

    def to_onnx_nodes(self) -> list[OnnxNode]:
        nodes: list[OnnxNode] = [("Max", [self.lower], {}), ("Min", [self.upper], {})]
        return nodes if np.isfinite(self.lower).any() else nodes[1:]

    def propagate_magnitudes(self, magnitudes: FloatArray) -> FloatArray:
        return magnitudes + np.abs(np.clip(0, self.lower, self.upper))


@dataclass(frozen=True, eq=False)
class SectorMin(Layer):
    """The minimum reading of each sector: `y[j] = min over i of (x[i] + offsets[j, i])`."""

    offsets: Float32Array
    """(output_count, input_count) in metres. A large offset excludes the input from the sector."""

    def forward(self, x: Float32Array) -> Float32Array:
        # NumPy vectorizes a reduction over the first axis, so the inputs are moved there.
        return (x.T[:, :, None] + self.offsets.T[:, None, :]).min(axis=0)

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        is_minimum = (x[:, None, :] + self.offsets == y[:, :, None]).astype(np.float32)
        gradient_per_tie = gradient / np.maximum(is_minimum.sum(axis=2), 1)
        return (gradient_per_tie[..., None, :] @ is_minimum)[..., 0, :]

    def apply_torch(self, x: Any, *tensors: Any) -> Any:
        return (x[:, None] + tensors[0]).amin(dim=2)

    def to_onnx_nodes(self) -> list[OnnxNode]:
        axis, options = np.array([1], np.int64), {"axes": [2], "keepdims": 0}
        return [("Unsqueeze", [axis], {}), ("Add", [self.offsets], {}), ("ReduceMin", [], options)]

    def propagate_magnitudes(self, magnitudes: FloatArray) -> FloatArray:
        return magnitudes.max() + np.abs(self.offsets.min(axis=1))


@dataclass(frozen=True, eq=False)
class SegmentMax(UnaryOperator):
    """The elementwise maximum of the `segment_count` equal, consecutive segments of a row."""

    segment_count: int

    def forward(self, x: Float32Array) -> Float32Array:
        return self._split_segments(x).max(axis=1)

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        is_maximum = (self._split_segments(x) == y[:, None]).astype(np.float32)
        gradient /= np.maximum(is_maximum.sum(axis=1), 1)
        return (gradient[..., None, :] * is_maximum).reshape(*gradient.shape[:-1], x.shape[1])

    def _split_segments(self, x: Float32Array) -> Float32Array:
        return x.reshape(len(x), self.segment_count, x.shape[1] // self.segment_count)


class ArgMax(UnaryOperator):
    """The index of the first maximum of a row, or NaN if the row is not finite."""

    def forward(self, x: Float32Array) -> Float32Array:
        indices = np.where(np.isfinite(x).all(axis=1), x.argmax(axis=1), np.nan)
        return indices[:, None].astype(np.float32)

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        return np.zeros((*gradient.shape[:-1], x.shape[1]), np.float32)
