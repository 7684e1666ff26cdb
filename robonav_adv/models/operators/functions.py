"""Elementwise functions from which softmax, normalization and comparisons are composed."""

from dataclasses import dataclass

import numpy as np

from robonav_adv.models.operators.layer import ElementwiseOperator, Float32Array


class Exp(ElementwiseOperator):
    def forward(self, x: Float32Array) -> Float32Array:
        with np.errstate(all="ignore"):
            return np.exp(x)

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        return _multiply_finite(gradient, y)


class Log(ElementwiseOperator):
    def forward(self, x: Float32Array) -> Float32Array:
        with np.errstate(all="ignore"):
            return np.log(x)

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        with np.errstate(all="ignore"):
            return _multiply_finite(gradient, np.reciprocal(x))


@dataclass(frozen=True, eq=False)
class Power(ElementwiseOperator):
    """`x ** exponent`, including the square root and the reciprocal."""

    exponent: float

    def forward(self, x: Float32Array) -> Float32Array:
        with np.errstate(all="ignore"):
            return x**self.exponent

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        with np.errstate(all="ignore"):
            return _multiply_finite(gradient, self.exponent * x ** (self.exponent - 1))


class Step(ElementwiseOperator):
    """1 if `x` is positive, otherwise 0. It is only used as the condition of a `Where`."""

    def forward(self, x: Float32Array) -> Float32Array:
        return (x > 0).astype(np.float32)

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        return np.zeros_like(gradient)


def _multiply_finite(gradient: Float32Array, derivative: Float32Array) -> Float32Array:
    """Take a non-finite `derivative` as 0: it would make the gradient of every input NaN."""
    gradient *= np.where(np.isfinite(derivative), derivative, np.float32(0))
    return gradient
