"""Bound optimization: α-CROWN (Xu et al., 2021) and β-CROWN (Wang et al., 2021).

Projected Adam optimizes the lower slopes alpha in [0, 1] and the multipliers beta ≥ 0, with
analytic gradients, in float32. Every such value is sound, so rounding affects only tightness: the
returned bound is recomputed from the best values in float64, with rounding errors.
"""

from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray
from robonav_adv.verification import crown
from robonav_adv.verification.crown import Relaxation, ReluBounds, compute_lower_bound
from robonav_adv.verification.domains import Domains
from robonav_adv.verification.input_domain import InputBox
from robonav_adv.verification.network import ReluNetwork, to_float32

STEP_COUNT = 6
_ALPHA_LEARNING_RATE, _BETA_LEARNING_RATE, _LEARNING_RATE_DECAY = 0.25, 0.3, 0.9
_FIRST_MOMENT_DECAY, _SECOND_MOMENT_DECAY = 0.5, 0.9


class OptimizedBound(NamedTuple):
    """The best bound of each row, and statistics of the iterations for branching."""

    value: FloatArray
    """(rows,) sound lower bounds."""
    alpha: FloatArray
    beta: FloatArray
    """(rows, hidden units), like `alpha`: the parameters that give `value`."""
    coefficients: FloatArray
    """(rows, hidden units): the mean backward coefficients of the ReLU outputs."""
    minimizers: FloatArray
    """(2, rows, sensors): the last iteration's minimizer, and the mean over all iterations."""
    slopes: FloatArray
    """(rows, sensors): the last iteration's backward coefficients of the input."""


def optimize_bound(
    network: ReluNetwork,
    relaxation: Relaxation,
    box: InputBox,
    weights: FloatArray,
    parameters: tuple[FloatArray, FloatArray, FloatArray],
) -> OptimizedBound:
    """Maximize the lower bound of (rows, units) `weights` times the last layer of `relaxation`.

    `parameters` are the (rows, hidden units) split signs, initial alpha and initial beta.
    """
    layer_count, row_count = len(relaxation.relu_bounds) + 1, len(box)
    optimizers = [
        _LayerOptimizer(relu_bounds, *(array[:, columns] for array in parameters))
        for relu_bounds, columns in zip(relaxation.relu_bounds, network.layer_slices, strict=False)
    ]
    layers = network.float32_layers[:layer_count]
    approximate = Relaxation([optimizer.relu_bounds for optimizer in optimizers], [])
    problem = layers, approximate, box.to_float32(), to_float32(weights)
    best = np.full(row_count, -np.inf, np.float32)
    minimizer_sum = np.zeros(box.lower.shape, np.float32)
    for step in range(STEP_COUNT + 1):
        bound = compute_lower_bound(*problem, [opt.beta * opt.split_signs for opt in optimizers])
        improved = np.flatnonzero(bound.value > best)
        best[improved], values = bound.value[improved], bound.minimizer
        minimizer_sum += values
        for index, optimizer in enumerate(optimizers):
            layer, coefficients = layers[index], bound.coefficients[index]
            optimizer.record_iteration(improved, coefficients)
            if step < STEP_COUNT:
                values = optimizer.take_step(values @ layer.weight + layer.bias, coefficients, step)
    alphas, betas = [opt.best_alpha for opt in optimizers], [opt.best_beta for opt in optimizers]
    relu_bounds = [relu._replace(alpha=alphas[i]) for i, relu in enumerate(relaxation.relu_bounds)]
    sound = Relaxation(relu_bounds, relaxation.rounding_errors)
    signed_betas = [opt.best_beta * opt.split_signs for opt in optimizers]
    coefficient_sum = concatenate_layers([opt.coefficient_sum for opt in optimizers], row_count)
    return OptimizedBound(
        compute_lower_bound(network.layers[:layer_count], sound, box, weights, signed_betas).value,
        concatenate_layers(alphas, row_count),
        concatenate_layers(betas, row_count),
        coefficient_sum / (STEP_COUNT + 1),
        np.stack([bound.minimizer, minimizer_sum / (STEP_COUNT + 1)]),
        bound.slopes,
    )


def tighten_bounds(
    network: ReluNetwork, relaxation: Relaxation, domains: Domains, unit_mask: BoolArray
) -> None:
    """Optimize, in place, the intermediate bounds of `domains` in a (rows, hidden units) mask."""
    batch_size = crown.get_batch_size(network.layers) // 2
    alpha = concatenate_layers([relu.alpha for relu in relaxation.relu_bounds], len(domains))
    for index, columns in list(enumerate(network.layer_slices))[1:]:
        prefix = Relaxation(relaxation.relu_bounds[:index], relaxation.rounding_errors[: index + 1])
        lower, upper = domains.lower[:, columns], domains.upper[:, columns]
        for rows, units, weights in crown.iterate_unit_batches(unit_mask[:, columns], batch_size):
            # Each unit appears twice: for its lower bound, and negated for its upper bound.
            tiled, weights = np.tile(rows, 2), np.concatenate([weights, -weights])
            signs = domains.split_signs[tiled, : columns.start]
            problem = network, prefix.select_rows(tiled), domains.box.select_rows(tiled), weights
            bound = optimize_bound(*problem, (signs, alpha[tiled], np.zeros_like(signs)))
            lower[rows, units] = np.fmax(lower[rows, units], bound.value[: len(rows)])
            upper[rows, units] = np.fmin(upper[rows, units], -bound.value[len(rows) :])


def concatenate_layers(layer_arrays: list[FloatArray], row_count: int) -> FloatArray:
    """Join one (rows, units) array per hidden layer, if any, into (rows, hidden units)."""
    return np.concatenate([np.empty((row_count, 0), np.float32), *layer_arrays], axis=1)


class _LayerOptimizer:
    """Adam on one layer's (rows, units) alpha and beta. No unit has both, so they share moments."""

    def __init__(
        self, relu_bounds: ReluBounds, split_signs: FloatArray, alpha: FloatArray, beta: FloatArray
    ) -> None:
        is_unstable = relu_bounds.upper_intercept > 0
        alpha = np.where(is_unstable, alpha, relu_bounds.alpha)
        self.relu_bounds = ReluBounds(*map(to_float32, (alpha, *relu_bounds[1:])))
        self.split_signs, self.beta = split_signs.copy(), beta.copy()
        self.best_alpha, self.best_beta = self.relu_bounds.alpha.copy(), beta.copy()
        self._is_unstable, zeros = to_float32(is_unstable), np.zeros((4, *beta.shape), np.float32)
        self.coefficient_sum, self._first_moment, self._second_moment, self._beta_rate = zeros

    def record_iteration(self, improved_rows: np.ndarray, coefficients: FloatArray) -> None:
        """Store the current parameters of `improved_rows`, and accumulate `coefficients`."""
        self.best_alpha[improved_rows] = self.relu_bounds.alpha[improved_rows]
        self.best_beta[improved_rows] = self.beta[improved_rows]
        self.coefficient_sum += coefficients

    def take_step(self, values: FloatArray, coefficients: FloatArray, step: int) -> FloatArray:
        """Update from the pre-activation `values` at the minimizer. Return the relaxed outputs."""
        alpha, upper_slope, upper_intercept = self.relu_bounds
        outputs = np.where(coefficients > 0, alpha * values, upper_slope * values + upper_intercept)
        if step == 0:
            magnitude = np.abs(coefficients)
            scale = magnitude + magnitude.mean(axis=1, keepdims=True)
            self._beta_rate = _BETA_LEARNING_RATE * scale * np.abs(self.split_signs)
        gradient = values * (np.maximum(coefficients, 0) * self._is_unstable - self.split_signs)
        self._first_moment *= _FIRST_MOMENT_DECAY
        self._first_moment += gradient
        self._second_moment *= _SECOND_MOMENT_DECAY
        self._second_moment += gradient * gradient
        first_correction = (1 - _FIRST_MOMENT_DECAY) / (1 - _FIRST_MOMENT_DECAY ** (step + 1))
        second_correction = (1 - _SECOND_MOMENT_DECAY) / (1 - _SECOND_MOMENT_DECAY ** (step + 1))
        update = self._first_moment / np.sqrt(self._second_moment + 1e-24)
        update *= _LEARNING_RATE_DECAY**step * first_correction / second_correction**0.5
        alpha += _ALPHA_LEARNING_RATE * update * self._is_unstable
        np.clip(alpha, 0, 1, out=alpha)
        self.beta += self._beta_rate * update
        np.maximum(self.beta, 0, out=self.beta)
        return outputs
