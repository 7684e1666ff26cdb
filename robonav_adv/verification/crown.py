"""CROWN (Zhang et al., 2018): backward linear bound propagation, on a batch of input boxes.

Bounds are computed in float64. They hold for the network in exact arithmetic and for every float32
evaluation order, because each pre-activation is treated as having an additive error of up to
`compute_rounding_error`. That error widens the intermediate bounds, and is subtracted from each
linear bound with the absolute value of the unit's coefficient. A possible overflow makes it NaN, so
callers must test `bound > 0`, which NaN fails.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, IndexArray
from robonav_adv.batching import iterate_batches
from robonav_adv.models.objectives import Objective
from robonav_adv.verification.input_domain import InputBox
from robonav_adv.verification.network import AffineLayer, Interval, ReluNetwork

_FLOAT32_ROUNDOFF = 2.0**-24
# Covers the float64 arithmetic of the bounds themselves, for sums of up to 60,000 terms.
FLOAT64_ERROR = 2.0**-37
# Covers a processor that flushes subnormal numbers to zero.
UNDERFLOW_ERROR = 2.0**-125
OVERFLOW_THRESHOLD = 2.0**126


class ReluBounds(NamedTuple):
    """One layer's (rows, units) relaxation: alpha·z ≤ relu(z) ≤ upper_slope·z + upper_intercept.

    `upper_intercept` is positive exactly for the unstable ReLUs, whose input can have either sign.
    """

    alpha: FloatArray
    upper_slope: FloatArray
    upper_intercept: FloatArray


class Relaxation(NamedTuple):
    """The linear relaxation of a network over a batch of input boxes."""

    relu_bounds: list[ReluBounds]
    """One entry for each hidden layer."""
    rounding_errors: list[FloatArray]
    """For each layer, (rows, units) bounds on the float32 error. Empty to ignore rounding."""

    def select_rows(self, rows: IndexArray) -> "Relaxation":
        bounds = [ReluBounds(*(x.take(rows, 0) for x in layer)) for layer in self.relu_bounds]
        return Relaxation(bounds, [error.take(rows, 0) for error in self.rounding_errors])


class LinearBound(NamedTuple):
    """The result of one backward pass."""

    value: FloatArray
    """(rows,) lower bounds."""
    minimizer: FloatArray
    """(rows, sensors): the input that minimizes the linear bound."""
    slopes: FloatArray
    """(rows, sensors): the backward coefficients of the input."""
    coefficients: list[FloatArray]
    """For each hidden layer, the (rows, units) backward coefficients of its ReLU outputs (`lA`)."""


class Margins(NamedTuple):
    """The linear functions `weights · outputs + offsets` that must be proved positive."""

    frame_indices: IndexArray
    """(rows,)"""
    weights: FloatArray
    """(rows, outputs): the specification matrix (`C` in auto_LiRPA)."""
    offsets: FloatArray
    """(rows,)"""

    @classmethod
    def from_objective(cls, objective: Objective) -> "Margins":
        """Negate each linear constraint: if all margins are positive, `objective` cannot be met.

        Rows are sorted by frame, and then by the output with the largest weight in the constraint.
        """
        weights, offsets = objective.get_linear_constraints()
        frames = np.arange(offsets.shape[1]).repeat(len(offsets))
        rows = weights.argmax(axis=2).T.argsort(axis=1, kind="stable").ravel(), frames
        return cls(frames, -weights[rows].astype(np.float64), -offsets[rows].astype(np.float64))


def compute_lower_bound(
    layers: Sequence[AffineLayer],
    relaxation: Relaxation,
    box: InputBox,
    weights: FloatArray,
    signed_betas: Sequence[FloatArray] = (),
) -> LinearBound:
    """Bound (rows, units) `weights` times the pre-activations of the last of `layers` from below.

    `signed_betas` has the (rows, units) Lagrange multipliers of β-CROWN (Wang et al., 2021) for
    each hidden layer. The bound then holds where each pre-activation has its multiplier's sign.
    """
    value = np.zeros(len(weights), weights.dtype)
    coefficients: list[FloatArray] = []
    for index in reversed(range(len(layers))):
        value += weights @ layers[index].bias
        if relaxation.rounding_errors:
            value -= _compute_row_dot(np.abs(weights), relaxation.rounding_errors[index])
        weights = weights @ layers[index].weight_transposed
        if index:
            coefficients.insert(0, weights)
            alpha, upper_slope, upper_intercept = relaxation.relu_bounds[index - 1]
            negative = np.minimum(weights, 0)
            value += _compute_row_dot(negative, upper_intercept)
            weights = weights - negative
            weights *= alpha
            negative *= upper_slope
            weights += negative
            if signed_betas:
                weights -= signed_betas[index - 1]
    point = box.find_minimizer(weights)
    return LinearBound(value + _compute_row_dot(weights, point), point, weights, coefficients)


def build_relaxation(
    network: ReluNetwork, box: InputBox, bounds: Interval, use_crown: BoolArray | bool = True
) -> Relaxation:
    """Tighten the (rows, hidden units) pre-activation `bounds` in place, and relax the ReLUs.

    If a row's bounds cross, no point of its box satisfies the initial bounds. All rows get interval
    bounds. The unstable ReLUs of the (rows,) mask `use_crown` also get the costlier CROWN bounds.
    """
    relaxation, lower, upper = Relaxation([], []), box.lower, box.upper
    for index, columns in enumerate(network.layer_slices):
        layer, layers = network.layers[index], network.layers[: index + 1]
        relaxation.rounding_errors.append(error := compute_rounding_error(layer, lower, upper))
        lower, upper = layer.propagate_interval(lower, upper)
        lower = np.fmax(lower - error, bounds[0][:, columns])
        upper = np.fmin(upper + error, bounds[1][:, columns])
        # On a plain box, the interval bounds of the first layer are already exact.
        if index or box.max_sensors is not None:
            unstable = (lower < 0) & (upper > 0) & layer.relu_mask & np.reshape(use_crown, (-1, 1))
            for rows, units, weights in iterate_unit_batches(unstable, get_batch_size(layers)):
                problem = layers, relaxation.select_rows(rows), box.select_rows(rows)
                new_lower = compute_lower_bound(*problem, weights).value
                new_upper = -compute_lower_bound(*problem, -weights).value
                lower[rows, units] = np.fmax(lower[rows, units], new_lower)
                upper[rows, units] = np.fmin(upper[rows, units], new_upper)
        bounds[0][:, columns], bounds[1][:, columns] = lower, upper
        relaxation.relu_bounds.append(_relax_relu(layer, lower, upper))
        lower, upper = layer.apply_relu(lower), layer.apply_relu(upper)
    relaxation.rounding_errors.append(compute_rounding_error(network.layers[-1], lower, upper))
    return relaxation


def create_infinite_bounds(network: ReluNetwork, row_count: int) -> Interval:
    """Return the initial (rows, hidden units) `bounds` for `build_relaxation`."""
    upper = np.full((row_count, sum(len(layer.bias) for layer in network.layers[:-1])), np.inf)
    return -upper, upper


def verify_with_crown(network: ReluNetwork, box: InputBox, margins: Margins) -> BoolArray:
    """Return the (frames,) mask of the rows of `box` whose `margins` CROWN proves positive."""
    rows, weights, offsets = margins
    relaxation = build_relaxation(network, box, create_infinite_bounds(network, len(box)))
    relaxation = relaxation.select_rows(rows)
    bound = compute_lower_bound(network.layers, relaxation, box.select_rows(rows), weights)
    return np.bincount(rows[~(bound.value + offsets > 0)], minlength=len(box)) == 0


def compute_rounding_error(layer: AffineLayer, lower: FloatArray, upper: FloatArray) -> FloatArray:
    """Bound the (rows, units) float32 error of `layer` for (rows, inputs) bounds on its input.

    The bound holds for any summation order. No partial sum exceeds, in magnitude, the sum of all
    positive terms or that of all negative terms. Each addition errs by at most half a unit in the
    last place of that magnitude, and adding a zero is exact. Each product has a relative error of
    at most 2⁻²⁴. The result is NaN where a partial sum may overflow.
    """
    unit_count, input_count = len(layer.bias), len(layer.weight)
    sums = np.maximum(np.concatenate([upper, -lower], axis=1), 0) @ layer.sign_split_weight
    positive = sums[:, :unit_count] + np.maximum(layer.bias, 0)
    negative = sums[:, unit_count:] + np.maximum(-layer.bias, 0)
    rounding_count = ((lower != 0) | (upper != 0)) @ layer.rounding_counts
    max_sum = np.maximum(positive, negative) * (1 + 2 * _FLOAT32_ROUNDOFF * (input_count + 2))
    # Clearing the mantissa rounds down to a power of two.
    power_of_two = (max_sum.view(np.int64) & 0x7FF0000000000000).view(np.float64)
    error = _FLOAT32_ROUNDOFF * rounding_count * power_of_two
    error += (_FLOAT32_ROUNDOFF + FLOAT64_ERROR) * (positive + negative)
    error += UNDERFLOW_ERROR * (1 + 2 * input_count + layer.l1_norms)
    return np.where(max_sum < OVERFLOW_THRESHOLD, error, np.nan)


def get_batch_size(layers: Sequence[AffineLayer]) -> int:
    """Return the number of rows for which the arrays of one backward pass fit in the CPU cache."""
    return max(16, 2**15 // max(len(layer.bias) for layer in layers))


def iterate_unit_batches(
    unit_mask: BoolArray, batch_size: int
) -> Iterator[tuple[IndexArray, IndexArray, FloatArray]]:
    """Yield batches of a (rows, units) mask: rows, units and (batch, units) one-hot weights."""
    rows, units = np.nonzero(unit_mask)
    for batch in iterate_batches(len(rows), batch_size):
        weights = np.zeros((batch.stop - batch.start, unit_mask.shape[1]))
        weights[np.arange(len(weights)), units[batch]] = 1
        yield rows[batch], units[batch], weights


def _relax_relu(layer: AffineLayer, lower: FloatArray, upper: FloatArray) -> ReluBounds:
    """Return the triangle's upper edge, and CROWN's adaptive lower slope of 0 or 1."""
    is_active = (lower >= 0) | ~layer.relu_mask
    is_unstable = ~is_active & (upper > 0)
    width = np.where(is_unstable, upper - lower, 1)
    slope = np.where(is_unstable, upper / width, is_active)
    intercept = np.where(is_unstable, FLOAT64_ERROR * width - slope * lower, 0)
    return ReluBounds((slope > 0.5).astype(np.float64), slope, intercept)


def _compute_row_dot(first: FloatArray, second: FloatArray) -> FloatArray:
    return np.einsum("ru,ru->r", first, second)
