"""Affine operators with a structured matrix: diagonal, block-diagonal, selecting or zero."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robonav_adv.arrays import IndexArray
from robonav_adv.models.operators.layer import ElementwiseOperator, Float32Array, UnaryOperator


@dataclass(frozen=True, eq=False)
class Scale(ElementwiseOperator):
    """`x * factor + offset`."""

    factor: Float32Array
    offset: Float32Array

    def forward(self, x: Float32Array) -> Float32Array:
        y = x * self.factor
        y += self.offset
        return y

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        gradient *= self.factor
        return gradient


@dataclass(frozen=True, eq=False)
class BlockAffine(UnaryOperator):
    """Multiplies each consecutive block of a row by `weight`, and adds `bias` to the row.

    After a `Gather` of the windows, this is a convolution or an average pooling.
    """

    weight: Float32Array
    """(block_input_count, block_output_count)"""
    bias: Float32Array
    """(block_count * block_output_count,)"""

    @cached_property
    def _weight_transposed(self) -> Float32Array:
        return np.ascontiguousarray(self.weight.T)

    def forward(self, x: Float32Array) -> Float32Array:
        blocks = x.reshape(-1, len(self.weight)) @ self.weight
        y: Float32Array = blocks.reshape(len(x), len(self.bias))
        y += self.bias
        return y

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        blocks = gradient.reshape(-1, self.weight.shape[1]) @ self._weight_transposed
        block_count = len(self.bias) // self.weight.shape[1]
        return blocks.reshape(*gradient.shape[:-1], block_count * len(self.weight))


@dataclass(frozen=True, eq=False)
class Gather(UnaryOperator):
    """`x[:, indices]`: any slice, transposition or broadcast, or the windows of a convolution."""

    indices: IndexArray
    """(output_count,), each in [0, input_count)."""
    input_count: int

    @cached_property
    def is_permutation(self) -> bool:
        return np.array_equal(np.sort(self.indices), np.arange(self.input_count))

    @cached_property
    def _slice(self) -> slice | None:
        start, stop = int(self.indices[0]), int(self.indices[0]) + len(self.indices)
        return slice(start, stop) if np.array_equal(self.indices, range(start, stop)) else None

    @cached_property
    def _runs(self) -> tuple[int, IndexArray]:
        """The length and the indices of the aligned runs of inputs that are copied as a whole.

        A run is usually the channels of one position. `take` needs the same time for any run.
        """
        starts = np.flatnonzero(np.diff(self.indices, prepend=-2) != 1)
        boundaries = [self.input_count, len(self.indices), *starts, *self.indices[starts]]
        length = int(np.gcd.reduce(boundaries))
        return length, self.indices[::length] // length

    @cached_property
    def _output_runs(self) -> IndexArray:
        """(max_use_count, input runs): the output runs that copy each, padded with their count."""
        length, indices = self._runs
        order = np.argsort(indices, kind="stable")
        use_indices = np.arange(len(order)) - np.searchsorted(indices[order], indices[order])
        table = np.full((use_indices.max() + 1, self.input_count // length), len(order))
        table[use_indices, indices[order]] = order
        return table

    def forward(self, x: Float32Array) -> Float32Array:
        if self._slice:
            return x[:, self._slice].copy()
        length, indices = self._runs
        runs = x.reshape(len(x), self.input_count // length, length)
        # The mode "wrap" omits the bounds check.
        return runs.take(indices, 1, mode="wrap").reshape(len(x), len(self.indices))

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        shape = gradient.shape[:-1]
        if self._slice:
            result = np.zeros((*shape, self.input_count), gradient.dtype)
            result[..., self._slice] = gradient
            return result
        # Gathering and summing is much faster than a scatter with `np.add.at`.
        length, indices = self._runs
        padded = np.concatenate([gradient, np.zeros((*shape, length), np.float32)], -1)
        runs = padded.reshape(-1, len(indices) + 1, length)
        terms = runs.take(self._output_runs, 1, mode="wrap")
        return np.asarray(np.add.reduce(terms, 1).reshape(*shape, self.input_count))


@dataclass(frozen=True, eq=False)
class Constant(UnaryOperator):
    """`values` for each row of the input, which gives only the row count."""

    values: Float32Array
    """(output_count,)"""

    def forward(self, x: Float32Array) -> Float32Array:
        return self.values[None].repeat(len(x), 0)

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        return np.zeros((*gradient.shape[:-1], x.shape[1]), np.float32)
