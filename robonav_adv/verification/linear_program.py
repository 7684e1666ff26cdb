"""Solves a leaf domain, on which no ReLU is unstable, as a linear program with HiGHS."""

from typing import Any

import numpy as np

from robonav_adv.arrays import FloatArray
from robonav_adv.verification.crown import Relaxation, compute_lower_bound
from robonav_adv.verification.domains import Domains
from robonav_adv.verification.network import ReluNetwork

# Split constraints outweigh the margin, so that the solution is close to the domain's minimizer.
_SPLIT_WEIGHT = 100.0


def solve_leaf(
    network: ReluNetwork, relaxation: Relaxation, leaf: Domains
) -> tuple[bool, FloatArray]:
    """Return whether the single domain `leaf` is verified, and its (sensors,) worst-case input.

    The solver's result is subject to tolerances, so it is not trusted. Its dual solution is used as
    the multipliers of a β-CROWN bound, which is sound for any non-negative values.
    """
    from scipy.optimize import linprog

    # At every input, one of these linear functions must be positive: the margin, or the violation
    # of a split constraint. The program minimizes their maximum.
    layers, units = network.layers, np.flatnonzero(leaf.split_signs[0])
    weights = np.pad(leaf.margin_weights, [(0, len(units)), (0, 0)])
    offsets = np.pad(leaf.margin_offsets, (0, len(units)))
    signed_beta = np.zeros((len(weights), leaf.split_signs.shape[1]))
    signed_beta[1 + np.arange(len(units)), units] = _SPLIT_WEIGHT * leaf.split_signs[0, units]
    betas = [signed_beta[:, columns] for columns in network.layer_slices]
    exact = Relaxation(relaxation.relu_bounds, [])
    functions = compute_lower_bound(layers, exact, leaf.box, weights, betas)
    constants = functions.value + offsets - (functions.slopes * functions.minimizer).sum(axis=1)

    # The variables: the readings, each unit's rounding error scaled to [-1, 1], and the maximum.
    hidden = zip(functions.coefficients, relaxation.relu_bounds, betas, strict=True)
    unit_slopes = [coefficients * relu.upper_slope - beta for coefficients, relu, beta in hidden]
    error_slopes = np.hstack([*unit_slopes, weights]) * np.hstack(relaxation.rounding_errors)
    matrix = np.hstack([functions.slopes, error_slopes, -np.ones((len(weights), 1))])
    if not np.isfinite(matrix).all():
        return False, functions.minimizer[0]
    input_bounds = list(zip(leaf.box.lower[0], leaf.box.upper[0], strict=True))
    bounds = [*input_bounds, *[(-1, 1)] * error_slopes.shape[1], (None, None)]
    cost = np.append(np.zeros(len(bounds) - 1), 1)
    solution: Any = linprog(cost, matrix, -constants, bounds=bounds, method="highs-ds")
    if not solution.success:
        return False, functions.minimizer[0]
    duals = np.maximum(-solution.ineqlin.marginals, 0)[None]
    betas = [duals @ beta for beta in betas]
    bound = compute_lower_bound(layers, relaxation, leaf.box, duals @ weights, betas)
    return bool(bound.value[0] + duals[0] @ offsets > 0), solution.x[: len(input_bounds)]
