"""Converters of activations, elementwise arithmetic and comparisons."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from robonav_adv.models import operators
from robonav_adv.models.graph.operator_graph import Value, concatenate_values, require_support
from robonav_adv.models.onnx.conversion.node_view import Converter, NodeView

_SELU_ALPHA, _SELU_GAMMA = 1.6732632423543772, 1.0507009873554805


def _apply_leaky_relu(x: Value, alpha: Any = 0.01) -> Value:
    return x.apply_operator(operators.LeakyRelu(np.array(alpha, np.float32)))


def _apply_elu(x: Value, alpha: float = 1) -> Value:
    return x.apply_operator(operators.Elu(np.array(alpha, np.float32)))


def _apply_celu(x: Value, alpha: float = 1) -> Value:
    return _apply_elu(x.apply_scale(1 / alpha)).apply_scale(alpha)


def _apply_selu(x: Value, alpha: float = _SELU_ALPHA, gamma: float = _SELU_GAMMA) -> Value:
    return _apply_elu(x, alpha).apply_scale(gamma)


def _apply_swish(x: Value, alpha: float = 1) -> Value:
    return x * x.apply_scale(alpha).apply_operator(operators.Sigmoid())


def _apply_maximum(x: Value, y: Value) -> Value:
    return concatenate_values([x, y]).apply_operator(operators.SegmentMax(2), size=x.size)


def _apply_hard_sigmoid(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return x.apply_scale(alpha, beta).apply_clip(0, 1)


def _apply_gelu(x: Value, approximate: bytes = b"none") -> Value:
    if approximate == b"tanh":
        argument = x * (x * x).apply_scale(0.044715 * np.sqrt(2 / np.pi), np.sqrt(2 / np.pi))
        gate = argument.apply_operator(operators.Tanh())
    else:
        gate = x.apply_scale(np.sqrt(0.5)).apply_operator(operators.Erf())
    return x * gate.apply_scale(0.5, 0.5)


def apply_power(x: Value, exponent: float) -> Value:
    return x * x if exponent == 2 else x.apply_operator(operators.Power(exponent))


def _apply_operators(*classes: Any) -> Callable[[Value], Value]:
    return lambda x: reduce(Value.apply_operator, (cls() for cls in classes), x)


# The keyword parameters of each function are the attributes of the ONNX operator.
UNARY_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{
        name: _apply_operators(getattr(operators, name))
        for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Erf", "Exp", "Log")
    },
    "Abs": lambda x: _apply_leaky_relu(x, -1),
    "Celu": _apply_celu,
    "Elu": _apply_elu,
    "Gelu": _apply_gelu,
    "HardSigmoid": _apply_hard_sigmoid,
    "HardSwish": lambda x: x * _apply_hard_sigmoid(x, 1 / 6),
    "LeakyRelu": _apply_leaky_relu,
    "Mish": lambda x: x * _apply_operators(operators.Softplus, operators.Tanh)(x),
    "Neg": lambda x: x.apply_scale(-1),
    "Reciprocal": lambda x: apply_power(x, -1),
    "Selu": _apply_selu,
    "Softsign": lambda x: x * apply_power(_apply_leaky_relu(x, -1).apply_scale(1, 1), -1),
    "Sqrt": lambda x: apply_power(x, 0.5),
    "Swish": _apply_swish,
}
_VARIABLE_FUNCTIONS: dict[str, Callable[[Value, Value], Value]] = {
    "Add": Value.__add__,
    "Sum": Value.__add__,
    "Sub": Value.__sub__,
    "Mul": Value.__mul__,
    "Div": lambda x, y: x * apply_power(y, -1),
    "Max": _apply_maximum,
    "Min": lambda x, y: _apply_maximum(x.apply_scale(-1), y.apply_scale(-1)).apply_scale(-1),
}


def _convert_unary(node: NodeView) -> Value:
    return UNARY_FUNCTIONS[node.operator](node.get_value(0), **node.attributes)


def _convert_arithmetic(node: NodeView) -> Value:
    if len(node.inputs) != 2 or len(node.variable_indices) == 2:
        operands = map(node.expand_value, range(len(node.inputs)))
        return reduce(_VARIABLE_FUNCTIONS[node.operator], operands)
    (index,) = node.variable_indices
    x = node.expand_value(index)
    constant = node.expand_to_output(node.inputs[1 - index]).astype(np.float64)
    match node.operator:
        case "Max":
            return x.apply_clip(constant, np.inf)
        case "Min":
            return x.apply_clip(-np.inf, constant)
        case "Sub":
            return x.apply_scale(-1, constant) if index else x.apply_scale(1, -constant)
        case "Mul":
            return x.apply_scale(constant)
        case "Div":
            return (
                apply_power(x, -1).apply_scale(constant) if index else x.apply_scale(1 / constant)
            )
    return x.apply_scale(1, constant)


def _convert_clip(node: NodeView) -> Value:
    lower = node.attributes.get("min", node.get_constant(1, -np.inf))
    upper = node.attributes.get("max", node.get_constant(2, np.inf))
    return node.get_value(0).apply_clip(lower, upper)


def _convert_power(node: NodeView) -> Value:
    exponents = np.unique(node.get_constant(1))
    require_support(len(exponents) == 1)
    return apply_power(node.expand_value(0), float(exponents[0]))


def _convert_prelu(node: NodeView) -> Value:
    return _apply_leaky_relu(node.get_value(0), node.expand_to_output(node.get_constant(1)))


def _convert_scaler(node: NodeView) -> Value:
    offset, scale = node.attributes.get("offset", 0), node.attributes.get("scale", 1)
    require_support(node.output.shape[1:2] == (node.output.size,))
    return node.get_value(0).apply_scale(1, -np.array(offset)).apply_scale(scale)


def _convert_comparison(node: NodeView) -> Value:
    left, right = node.expand_value(0), node.expand_value(1)
    difference = left - right if node.operator in ("Greater", "LessOrEqual") else right - left
    is_positive = difference.apply_operator(operators.Step())
    return is_positive.apply_scale(-1, 1) if node.operator.endswith("Equal") else is_positive


def _convert_where(node: NodeView) -> Value:
    # A choice between constants has no gradient, so it is left to the black-box attacks.
    require_support(node.variable_indices != [0])
    return node.expand_value(0).apply_operator(operators.Where(), *map(node.expand_value, (1, 2)))


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(UNARY_FUNCTIONS, _convert_unary),
    **dict.fromkeys(_VARIABLE_FUNCTIONS, _convert_arithmetic),
    **dict.fromkeys(("Greater", "GreaterOrEqual", "Less", "LessOrEqual"), _convert_comparison),
    "Clip": _convert_clip,
    "Pow": _convert_power,
    "PRelu": _convert_prelu,
    "Scaler": _convert_scaler,
    "Where": _convert_where,
}
