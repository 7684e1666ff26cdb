"""Operators of several inputs. Except for `Concat`, all inputs have the size of the output."""

from collections.abc import Sequence

import numpy as np

from robonav_adv.models.operators.layer import Float32Array, MergeOperator

Inputs = Sequence[Float32Array]


class Concat(MergeOperator):
    def forward(self, inputs: Inputs) -> Float32Array:
        return np.concatenate(inputs, 1)

    def apply_vjp(self, gradient: Float32Array, inputs: Inputs, index: int) -> Float32Array:
        start = sum(x.shape[1] for x in inputs[:index]) if index else 0
        return gradient[..., start : start + inputs[index].shape[1]]


class Add(MergeOperator):
    def forward(self, inputs: Inputs) -> Float32Array:
        return inputs[0] + inputs[1]

    def apply_vjp(self, gradient: Float32Array, inputs: Inputs, index: int) -> Float32Array:
        return gradient


class Subtract(MergeOperator):
    def forward(self, inputs: Inputs) -> Float32Array:
        return inputs[0] - inputs[1]

    def apply_vjp(self, gradient: Float32Array, inputs: Inputs, index: int) -> Float32Array:
        return -gradient if index else gradient


class Multiply(MergeOperator):
    def forward(self, inputs: Inputs) -> Float32Array:
        return inputs[0] * inputs[1]

    def apply_vjp(self, gradient: Float32Array, inputs: Inputs, index: int) -> Float32Array:
        return gradient * inputs[1 - index]


class Where(MergeOperator):
    """`inputs[1]` where the condition `inputs[0]` is 1, and `inputs[2]` where it is 0."""

    def forward(self, inputs: Inputs) -> Float32Array:
        return np.where(inputs[0], inputs[1], inputs[2])

    def apply_vjp(self, gradient: Float32Array, inputs: Inputs, index: int) -> Float32Array:
        if not index:
            return np.zeros_like(gradient)
        return gradient * (inputs[0] if index == 1 else 1 - inputs[0])
