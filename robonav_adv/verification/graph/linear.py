"""The interface of a relaxation, and the relaxations of linear operators, which are exact."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from robonav_adv.arrays import FloatArray
from robonav_adv.models import operators
from robonav_adv.verification.crown import UNDERFLOW_ERROR, compute_rounding_error
from robonav_adv.verification.network import GRAPH_EXTRA_ROUNDINGS, AffineLayer, Interval

ARITHMETIC_ERROR = 2.0**-21
"""The error of an elementwise product and sum, relative to their terms: 8 float32 roundings."""


class Substitution(NamedTuple):
    """`coefficients · output ≥ sum(input_coefficients[i] · inputs[i]) + offset`."""

    input_coefficients: Sequence[FloatArray]
    offset: Any
    """(frames, objectives), or 0."""
    forward: Callable[[Sequence[FloatArray]], FloatArray] | None = None
    """The linear function that replaced a nonlinear operator, of (frames, objectives, size)."""


class OperatorRelaxation(ABC):
    """Bounds on one operator, in exact arithmetic, for given bounds on its inputs."""

    interval: Interval
    error: FloatArray | None = None
    """(frames, size) bounds on the float32 error of the result; None if it is exact."""

    def __init__(self, operator: Any, inputs: Sequence[Interval]) -> None:
        self.operator, self.inputs = operator, inputs
        self._relax_operator()

    @abstractmethod
    def _relax_operator(self) -> None:
        """Set `interval` and `error`."""

    @abstractmethod
    def substitute_output(self, coefficients: FloatArray) -> Substitution:
        """Replace the `coefficients` of the output, which are not modified, by those of inputs."""


def compute_dot(coefficients: FloatArray, values: FloatArray) -> FloatArray:
    """Multiply (frames, objectives, size) `coefficients` by (frames, size) `values`."""
    return (coefficients @ values[:, :, None])[:, :, 0]


def compute_magnitude(interval: Interval) -> FloatArray:
    return np.maximum(-interval[0], interval[1])


@lru_cache(maxsize=64)
def convert_affine(operator: operators.Affine | operators.BlockAffine) -> list[AffineLayer]:
    """Return the layer of one block, with the lowest and, if it differs, the highest bias."""
    weight = operator.weight.astype(float)
    biases = operator.bias.astype(float).reshape(-1, weight.shape[1])
    extremes = np.unique([biases.min(axis=0), biases.max(axis=0)], axis=0)
    relu_mask = np.zeros(weight.shape[1], bool)
    return [AffineLayer(weight, bias, relu_mask, GRAPH_EXTRA_ROUNDINGS) for bias in extremes]


class AffineRelaxation(OperatorRelaxation):
    """`Affine`, or `BlockAffine` with each block as a row of an `AffineLayer`."""

    def _relax_operator(self) -> None:
        layers, shape = convert_affine(self.operator), (len(self.inputs[0][0]), -1)
        self.layer = layer = layers[0]
        blocks = [bound.reshape(-1, len(layer.weight)) for bound in self.inputs[0]]
        lower, upper = (
            (bound - layer.bias).reshape(shape) + self.operator.bias
            for bound in layer.propagate_interval(*blocks)
        )
        self.interval = lower, upper
        errors = [compute_rounding_error(item, *blocks) for item in layers]
        self.error = np.sum(errors, axis=0).reshape(shape)

    def substitute_output(self, coefficients: FloatArray) -> Substitution:
        blocks = coefficients.reshape(-1, len(self.layer.bias)) @ self.layer.weight_transposed
        offset = coefficients @ self.operator.bias.astype(float)
        return Substitution([blocks.reshape(*offset.shape, -1)], offset)


class ScaleRelaxation(OperatorRelaxation):
    def _relax_operator(self) -> None:
        factor, offset = self.operator.factor, self.operator.offset
        ends = np.multiply(self.inputs[0], factor)
        self.interval = ends.min(axis=0) + offset, ends.max(axis=0) + offset
        self.error = ARITHMETIC_ERROR * (np.abs(ends).max(axis=0) + np.abs(offset))
        self.error += UNDERFLOW_ERROR * (1 + np.abs(factor))

    def substitute_output(self, coefficients: FloatArray) -> Substitution:
        offset = (coefficients * self.operator.offset).sum(axis=2)
        return Substitution([coefficients * self.operator.factor], offset)


@lru_cache(maxsize=64)
def _build_scatter_matrix(gather: operators.Gather) -> Any:
    from scipy.sparse import csr_matrix

    count = len(gather.indices)
    entries = np.ones(count), (gather.indices, np.arange(count))
    return csr_matrix(entries, shape=(gather.input_count, count))


class GatherRelaxation(OperatorRelaxation):
    def _relax_operator(self) -> None:
        lower, upper = self.inputs[0]
        self.interval = self.operator.forward(lower), self.operator.forward(upper)

    def substitute_output(self, coefficients: FloatArray) -> Substitution:
        rows = coefficients.reshape(-1, coefficients.shape[2])
        sums = np.ascontiguousarray((_build_scatter_matrix(self.operator) @ rows.T).T)
        return Substitution([sums.reshape(*coefficients.shape[:2], -1)], 0)


class ConstantRelaxation(OperatorRelaxation):
    def _relax_operator(self) -> None:
        values = self.operator.forward(self.inputs[0][0]).astype(float)
        self.interval = values, values

    def substitute_output(self, coefficients: FloatArray) -> Substitution:
        zeros = np.zeros((*coefficients.shape[:2], self.inputs[0][0].shape[1]))
        return Substitution([zeros], compute_dot(coefficients, self.interval[0]))


class ConcatRelaxation(OperatorRelaxation):
    def _relax_operator(self) -> None:
        lower, upper = (np.concatenate(bounds, axis=1) for bounds in zip(*self.inputs, strict=True))
        self.interval = lower, upper

    def substitute_output(self, coefficients: FloatArray) -> Substitution:
        ends = np.cumsum([lower.shape[1] for lower, _ in self.inputs])
        return Substitution(np.split(coefficients, ends[:-1], axis=2), 0)


class SumRelaxation(OperatorRelaxation):
    """`Add` or `Subtract`."""

    def _relax_operator(self) -> None:
        first, second = self.inputs
        self._sign = -1 if isinstance(self.operator, operators.Subtract) else 1
        lower, upper = (self._sign * bound for bound in second[:: self._sign])
        self.interval = first[0] + lower, first[1] + upper
        magnitude = compute_magnitude(first) + compute_magnitude(second)
        self.error = ARITHMETIC_ERROR * magnitude + UNDERFLOW_ERROR

    def substitute_output(self, coefficients: FloatArray) -> Substitution:
        return Substitution([coefficients, self._sign * coefficients], 0)
