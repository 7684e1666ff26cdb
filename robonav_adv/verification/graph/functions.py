"""The elementwise operators as float64 functions, with the points at which a line can touch them.

On an interval, `f(x) - slope * x` is extremal at an end, at a breakpoint, or where `f' = slope`.
These points give the exact intercept of a bounding line for any slope.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from robonav_adv.arrays import FloatArray
from robonav_adv.models import operators


class ScalarFunction(NamedTuple):
    evaluate: Callable[[FloatArray], FloatArray]
    breakpoints: Sequence[Any] = ()
    """The points without a derivative."""
    invert_derivative: Callable[[FloatArray], Sequence[FloatArray]] | None = None
    """Returns all points with the given slope, or NaN. None for a piecewise-linear function."""


def _mirror_points(points: FloatArray) -> tuple[FloatArray, FloatArray]:
    return -points, points


def _describe_erf(_: operators.Erf) -> ScalarFunction:
    from scipy.special import erf

    return ScalarFunction(
        erf, (), lambda slope: _mirror_points(np.sqrt(-np.log(slope * np.sqrt(np.pi) / 2)))
    )


def _describe_elu(elu: operators.Elu) -> ScalarFunction:
    return ScalarFunction(
        lambda x: np.maximum(x, 0) + elu.alpha * np.expm1(np.minimum(x, 0)),
        (0.0,),
        lambda slope: (np.log(slope / elu.alpha),),
    )


def _describe_power(power: operators.Power) -> ScalarFunction:
    exponent = np.float64(power.exponent)
    return ScalarFunction(
        lambda x: x**exponent,
        (0.0,),
        lambda slope: _mirror_points(np.abs(slope / exponent) ** (1 / (exponent - 1))),
    )


SCALAR_FUNCTIONS: dict[type, Callable[[Any], ScalarFunction]] = {
    operators.Relu: lambda _: ScalarFunction(lambda x: np.maximum(x, 0), (0.0,)),
    operators.LeakyRelu: lambda relu: ScalarFunction(
        lambda x: np.maximum(x, 0) + relu.slope * np.minimum(x, 0), (0.0,)
    ),
    operators.Clip: lambda clip: ScalarFunction(clip.forward, (clip.lower, clip.upper)),
    operators.Tanh: lambda _: ScalarFunction(
        np.tanh, (), lambda slope: _mirror_points(np.arccosh(slope**-0.5))
    ),
    operators.Sigmoid: lambda _: ScalarFunction(
        lambda x: 0.5 * np.tanh(0.5 * x) + 0.5,
        (),
        lambda slope: _mirror_points(2 * np.arccosh((4 * slope) ** -0.5)),
    ),
    operators.Softplus: lambda _: ScalarFunction(
        lambda x: np.logaddexp(x, 0), (), lambda slope: (np.log(slope / (1 - slope)),)
    ),
    operators.Exp: lambda _: ScalarFunction(np.exp, (), lambda slope: (np.log(slope),)),
    operators.Log: lambda _: ScalarFunction(np.log, (), lambda slope: (1 / slope,)),
    operators.Elu: _describe_elu,
    operators.Erf: _describe_erf,
    operators.Power: _describe_power,
}
