"""Relaxations of nonlinear operators. A first axis of length 2 is the lower and upper bound."""

from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np

from robonav_adv.arrays import FloatArray, IndexArray
from robonav_adv.models import operators
from robonav_adv.verification.crown import FLOAT64_ERROR, UNDERFLOW_ERROR
from robonav_adv.verification.graph.functions import SCALAR_FUNCTIONS
from robonav_adv.verification.graph.linear import (
    ARITHMETIC_ERROR,
    OperatorRelaxation,
    Substitution,
    compute_dot,
    compute_magnitude,
)

# The error of a runtime's approximation of a function such as tanh, relative to 1 + |result|.
_APPROXIMATION_ERROR = 2.0**-19
# Fractions of an interval at which chords estimate the slopes of a smooth function's envelopes.
_CHORD_FRACTIONS = np.array([0.01, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 0.99])[:, None, None]


class PlaneRelaxation(OperatorRelaxation):
    """Each output lies between two linear functions of its terms.

    The concatenated inputs are (terms, size): an output depends on one element of each term.
    """

    slopes: FloatArray
    """(2, frames, terms, size)"""
    intercepts: FloatArray
    """(2, frames, size)"""

    def substitute_output(self, coefficients: FloatArray) -> Substitution:
        negative, (lower, upper) = np.minimum(coefficients, 0), self.slopes[:, :, None]
        offset = compute_dot(coefficients, self.intercepts[0])
        offset += compute_dot(negative, self.intercepts[1] - self.intercepts[0])
        terms = coefficients[:, :, None] * lower
        terms += negative[:, :, None] * (upper - lower)

        def forward(inputs: Sequence[FloatArray]) -> FloatArray:
            values = np.concatenate(inputs, axis=2).reshape(terms.shape)
            planes = (values * self.slopes[:, :, None]).sum(axis=3) + self.intercepts[:, :, None]
            return np.where(coefficients < 0, planes[1], planes[0])

        parts = np.split(terms.reshape(*offset.shape, -1), len(self.inputs), axis=2)
        return Substitution(parts, offset, forward)


class ElementwiseRelaxation(PlaneRelaxation):
    """Lines that touch the function. The default slope is the one at the interval's center.

    For a ReLU, these are the lines of CROWN. Every slope is sound, because its intercept is exact.
    """

    def _relax_operator(self) -> None:
        self.function = SCALAR_FUNCTIONS[type(self.operator)](self.operator)
        points = self.find_contact_points(np.zeros(()))
        values = np.array([self.function.evaluate(point[:, 0]) for point in points])
        self.interval = values.min(axis=0), values.max(axis=0)
        magnitude = compute_magnitude(self.interval)
        if self.function.invert_derivative:
            self.error = _APPROXIMATION_ERROR * (1 + magnitude)
        elif isinstance(self.operator, operators.LeakyRelu):
            self.error = ARITHMETIC_ERROR * magnitude + UNDERFLOW_ERROR

    def find_contact_points(self, slopes: FloatArray) -> list[FloatArray]:
        """Return the points at which lines with (..., frames, objectives, size) `slopes` touch."""
        lower, upper = (bound[:, None] for bound in self.inputs[0])
        invert_derivative = self.function.invert_derivative
        points = [
            *self.function.breakpoints,
            *(invert_derivative(slopes) if invert_derivative else ()),
        ]
        return [lower, upper, *(np.fmin(np.fmax(point, lower), upper) for point in points)]

    @cached_property
    def slope_limits(self) -> FloatArray:
        """(2, 2, frames, size): the lowest and highest slope of the lower and upper envelope."""
        (lower, upper), evaluate = self.inputs[0], self.function.evaluate
        points = np.array([np.clip(point, lower, upper) for point in self.function.breakpoints])
        if self.function.invert_derivative:
            points = lower + _CHORD_FRACTIONS * (upper - lower)
        values, start, end = evaluate(points), evaluate(lower), evaluate(upper)
        chord = np.nan_to_num((end - start) / (upper - lower), posinf=0, neginf=0)
        left = np.where(points > lower, (values - start) / (points - lower), chord)
        right = np.where(points < upper, (end - values) / (upper - points), chord)
        lowest = np.minimum([left.min(axis=0), right.min(axis=0)], chord)
        highest = np.maximum([right.max(axis=0), left.max(axis=0)], chord)
        return np.array([lowest, highest])

    @cached_property
    def slopes(self) -> FloatArray:  # type: ignore[override]
        (lower, upper), evaluate = self.inputs[0], self.function.evaluate
        center, step = (lower + upper) / 2, 1e-3 * (upper - lower)
        derivative = (evaluate(center + step) - evaluate(center - step)) / (2 * step)
        return np.fmin(np.fmax(derivative, self.slope_limits[0]), self.slope_limits[1])[:, :, None]

    @cached_property
    def intercepts(self) -> FloatArray:  # type: ignore[override]
        points = self.find_contact_points(self.slopes)
        gaps = [self.function.evaluate(point) - self.slopes * point for point in points]
        lower, upper = reduce(np.minimum, gaps)[0, :, 0], reduce(np.maximum, gaps)[1, :, 0]
        return np.array([lower - self.line_error, upper + self.line_error])

    @cached_property
    def line_error(self) -> FloatArray:
        """(frames, size) bounds on the float64 error of a line with a slope in `slope_limits`."""
        product = np.abs(self.slope_limits).max(axis=(0, 1)) * compute_magnitude(self.inputs[0])
        return FLOAT64_ERROR * (product + compute_magnitude(self.interval))

    @cached_property
    def gaps(self) -> FloatArray:
        """(frames, size): the area between the default lines; 0 where the function is linear."""
        lower, upper = self.inputs[0]
        slope, intercept = self.slopes[1] - self.slopes[0], self.intercepts[1] - self.intercepts[0]
        height = slope[:, 0] * (lower + upper) / 2 + intercept
        return np.where(height > 4 * self.line_error, height * (upper - lower), 0)

    @cached_property
    def nonlinear_units(self) -> IndexArray:
        return np.flatnonzero(self.gaps.any(axis=0))

    @cached_property
    def nonlinear_part(self) -> "ElementwiseRelaxation":
        """The relaxation of `nonlinear_units` alone."""
        units, (lower, upper) = self.nonlinear_units, self.inputs[0]
        operator = self.operator.select_units(units)
        return ElementwiseRelaxation(operator, [(lower[:, units], upper[:, units])])


class ProductRelaxation(PlaneRelaxation):
    """The mean of the two McCormick planes on each side of `x * y`."""

    def _relax_operator(self) -> None:
        first, second = np.array(self.inputs)
        corners = first[:, None] * second
        self.interval = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
        magnitudes = compute_magnitude(self.inputs[0]) + compute_magnitude(self.inputs[1])
        self.error = ARITHMETIC_ERROR * compute_magnitude(self.interval)
        self.error += UNDERFLOW_ERROR * (1 + magnitudes)
        x, y = first.mean(axis=0), second.mean(axis=0)
        radius = (first[1] - x) * (second[1] - y)
        self.slopes = np.array([np.stack([y, x], axis=1)] * 2)
        self.intercepts = np.array([-x * y - radius, -x * y + radius])


class MaximumRelaxation(PlaneRelaxation):
    """`SegmentMax`: at least one term, and at most a chord in the term with the highest bound."""

    def _relax_operator(self) -> None:
        shape = len(self.inputs[0][0]), self.operator.segment_count, -1
        lower, upper = (bound.reshape(shape) for bound in self.inputs[0])
        self.interval = lower.max(axis=1), upper.max(axis=1)
        terms = np.arange(shape[1])[:, None]
        is_highest = terms == upper.argmax(axis=1)[:, None]
        start, end = (lower * is_highest).sum(axis=1), self.interval[1]
        runner_up = np.maximum(np.where(is_highest, -np.inf, upper).max(axis=1), start)
        slope = np.where(end > start, (end - runner_up) / (end - start), 0)
        is_selected = terms == (lower + upper).argmax(axis=1)[:, None]
        self.slopes = np.array([is_selected, is_highest * slope[:, None]])
        self.intercepts = np.array([np.zeros_like(end), end - slope * end])
        self.error = FLOAT64_ERROR * (np.abs(start) + np.abs(end))


class ArgMaxRelaxation(PlaneRelaxation):
    """The first and the last index whose input can be the maximum."""

    def _relax_operator(self) -> None:
        lower, upper = self.inputs[0]
        is_possible = upper >= lower.max(axis=1, keepdims=True)
        last = lower.shape[1] - 1 - is_possible[:, ::-1].argmax(axis=1)
        self.intercepts = np.array([is_possible.argmax(axis=1), last], float)[:, :, None]
        self.interval = self.intercepts[0], self.intercepts[1]
        self.slopes = np.zeros((2, *lower.shape, 1))


class StepRelaxation(PlaneRelaxation):
    """The constants at the two ends of the interval."""

    def _relax_operator(self) -> None:
        lower, upper = self.inputs[0]
        self.intercepts = np.array([lower > UNDERFLOW_ERROR, upper > 0], float)
        self.interval = self.intercepts[0], self.intercepts[1]
        self.slopes = np.zeros_like(self.intercepts)[:, :, None]


class WhereRelaxation(PlaneRelaxation):
    """The selected input if the condition is constant, and otherwise the hull of both."""

    def _relax_operator(self) -> None:
        condition, first, second = np.array(self.inputs)
        is_first, is_second = condition[0] > 0, (condition == 0).all(axis=0)
        hull = np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])
        lower, upper = np.where(is_first, first, np.where(is_second, second, hull))
        self.interval = lower, upper
        self.slopes = np.array([np.stack([0 * is_first, is_first, is_second], axis=1)] * 2, float)
        self.intercepts = np.where(is_first | is_second, 0, hull)
