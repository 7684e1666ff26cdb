"""Elementwise activation functions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from robonav_adv.arrays import FloatArray
from robonav_adv.models.operators.layer import ElementwiseOperator, Float32Array, Layer, OnnxNode

# An array operand is faster than a Python scalar, which NumPy converts on every call.
_ZERO, _HALF, _ONE = (np.array(value, np.float32) for value in (0, 0.5, 1))
# Abramowitz and Stegun, formula 7.1.26, with an absolute error of at most 1.5e-7.
_ERF_SCALE = 0.3275911
_ERF_COEFFICIENTS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


class Activation(Layer, ElementwiseOperator):
    """The class name is the ONNX operator type and, in lower case, the torch tensor method."""

    def apply_torch(self, x: Any, *tensors: Any) -> Any:
        return getattr(x, type(self).__name__.lower())()

    def to_onnx_nodes(self) -> list[OnnxNode]:
        return [(type(self).__name__, [], {})]

    def propagate_magnitudes(self, magnitudes: FloatArray) -> FloatArray:
        # Valid for a function with |f(x)| <= |x| + 1.
        return magnitudes + 1


class Relu(Activation):
    def forward(self, x: Float32Array) -> Float32Array:
        return np.maximum(x, _ZERO)

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        gradient *= y > _ZERO
        return gradient

    def propagate_magnitudes(self, magnitudes: FloatArray) -> FloatArray:
        return magnitudes


class Tanh(Activation):
    def forward(self, x: Float32Array) -> Float32Array:
        return np.tanh(x)

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        return np.multiply(gradient, _ONE - y * y, out=gradient)


class Sigmoid(Activation):
    def forward(self, x: Float32Array) -> Float32Array:
        # Computed with tanh, because exp overflows.
        return np.tanh(x * _HALF) * _HALF + _HALF

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        return np.multiply(gradient, y * (_ONE - y), out=gradient)


@dataclass(frozen=True, eq=False)
class LeakyRelu(ElementwiseOperator):
    """`x` if positive, otherwise `slope * x`. A `slope` of -1 gives the absolute value."""

    slope: Float32Array

    @cached_property
    def is_maximum(self) -> bool:
        """Whether `np.maximum` applies, which is several times as fast as `np.where`."""
        return bool(np.all((self.slope > 0) & (self.slope <= 1)))

    def forward(self, x: Float32Array) -> Float32Array:
        y = x * self.slope
        return np.maximum(x, y, out=y) if self.is_maximum else np.where(x > _ZERO, x, y)

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        if self.is_maximum:
            is_positive = (x > _ZERO).astype(np.float32)
            gradient *= np.maximum(is_positive, self.slope, out=is_positive)
        else:
            gradient *= np.where(x > _ZERO, _ONE, self.slope)
        return gradient


@dataclass(frozen=True, eq=False)
class Elu(ElementwiseOperator):
    """`x` if positive, otherwise `alpha * (exp(x) - 1)`."""

    alpha: Float32Array

    def forward(self, x: Float32Array) -> Float32Array:
        return np.maximum(x, _ZERO) + self.alpha * np.expm1(np.minimum(x, _ZERO))

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        return np.multiply(gradient, np.where(x > _ZERO, _ONE, y + self.alpha), out=gradient)


class Softplus(ElementwiseOperator):
    def forward(self, x: Float32Array) -> Float32Array:
        return np.maximum(x, _ZERO) + np.log1p(np.exp(-np.abs(x)))

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        return np.multiply(gradient, -np.expm1(-y), out=gradient)


class Erf(ElementwiseOperator):
    def forward(self, x: Float32Array) -> Float32Array:
        t = _ONE / (_ONE + np.float32(_ERF_SCALE) * np.abs(x))
        polynomial = np.zeros_like(x)
        for coefficient in _ERF_COEFFICIENTS:
            polynomial += coefficient
            polynomial *= t
        return np.copysign(_ONE - polynomial * np.exp(-x * x), x)

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        return np.multiply(gradient, np.float32(2 / np.sqrt(np.pi)) * np.exp(-x * x), out=gradient)
