"""Branching: splits a domain on an unstable ReLU, an input interval, or a sensor's selection."""

import numpy as np

from robonav_adv.arrays import FloatArray, IndexArray
from robonav_adv.verification.alpha_beta import OptimizedBound
from robonav_adv.verification.domains import Domains
from robonav_adv.verification.network import ReluNetwork

# With this few variable sensors, each split of the input stabilizes many ReLUs.
_MAX_ENUMERATED_SENSORS, _MAX_INPUT_SPLIT_SENSORS, _RELUS_PER_SENSOR = 4, 5, 3
# A split in an earlier layer also tightens the bounds of the later ones.
_EARLY_LAYER_WEIGHT = 1.5


def compute_branching_scores(
    network: ReluNetwork, upper_intercept: FloatArray, coefficients: FloatArray
) -> FloatArray:
    """Estimate how much each ReLU's relaxation lowers the bound, as BaBSR's intercept score does.

    All arrays are (rows, hidden units). A stable ReLU has the score -1.
    """
    scores = upper_intercept * (np.maximum(-coefficients, 0) + 1e-3 * np.abs(coefficients))
    if network.layer_slices:
        scores[:, : network.layer_slices[-1].start] *= _EARLY_LAYER_WEIGHT
    return np.where(upper_intercept > 0, scores, -1)


def split_domains(
    network: ReluNetwork,
    domains: Domains,
    bound: OptimizedBound,
    scores: FloatArray,
    rows: IndexArray,
) -> Domains:
    """Return two consecutive children for each of `rows`, which together cover their parent.

    `bound` and the branching `scores` have one row for each row of `domains`.
    """
    box, scores, minimizer = domains.box.select_rows(rows), scores[rows], bound.minimizers[1, rows]
    is_undecided, width = box.find_undecided_sensors(), box.upper - box.lower
    unstable_count, variable_count = (scores >= 0).sum(axis=1), np.count_nonzero(width, axis=1)
    by_sensor = is_undecided.any(axis=1)
    by_input = ~by_sensor & (variable_count <= _MAX_INPUT_SPLIT_SENSORS)
    by_input &= (unstable_count > _RELUS_PER_SENSOR * variable_count) & (width.max(axis=1) > 1e-3)
    if box.max_sensors is not None and box.max_sensors > _MAX_ENUMERATED_SENSORS:
        # A linear bound cannot distinguish the input set from its convex hull. If the margin is
        # negative somewhere in that hull, ReLU splits alone can never verify the domain.
        margin = (network.compute_outputs(minimizer) * domains.margin_weights[rows]).sum(axis=1)
        by_sensor &= (margin + domains.margin_offsets[rows] <= 0) | (unstable_count == 0)
    children = domains.select_rows(rows.repeat(2))
    children.is_box_changed = (by_sensor | by_input).repeat(2)
    if len(parents := np.flatnonzero(by_sensor)):
        gain = np.where(is_undecided, np.abs(bound.slopes[rows] * (minimizer - box.clean)), -1)
        _split_sensor_subset(children, 2 * parents, gain[parents].argmax(axis=1))
    if len(parents := np.flatnonzero(by_input)):
        sensitivity = np.abs(network.layers[0].weight).sum(axis=1) + 1e-9
        _split_input(children, 2 * parents, (width[parents] * sensitivity).argmax(axis=1))
    if len(parents := np.flatnonzero(~by_sensor & ~by_input)):
        _split_relu(children, 2 * parents, scores[parents].argmax(axis=1))
    return children


def _split_relu(children: Domains, first: IndexArray, units: IndexArray) -> None:
    """Make `units` active in the rows `first`, and inactive in the rows `first + 1`."""
    children.split_signs[first, units], children.split_signs[first + 1, units] = 1, -1
    children.lower[first, units] = children.upper[first + 1, units] = 0


def _split_input(children: Domains, first: IndexArray, sensors: IndexArray) -> None:
    """Bisect the intervals of `sensors`: the lower half in `first`, the upper in `first + 1`."""
    box = children.box
    midpoint = (box.lower[first, sensors] + box.upper[first, sensors]) / 2
    box.upper[first, sensors] = box.lower[first + 1, sensors] = midpoint
    box.is_selected[first, sensors] = box.is_selected[first + 1, sensors] = True


def _split_sensor_subset(children: Domains, first: IndexArray, sensors: IndexArray) -> None:
    """Fix `sensors` at their clean values in the rows `first`, and select them in `first + 1`."""
    box = children.box
    box.lower[first, sensors] = box.upper[first, sensors] = box.clean[first, sensors]
    box.is_selected[first + 1, sensors] = True
    is_fixed = ~box.is_selected & (box.is_selected.sum(axis=1, keepdims=True) == box.max_sensors)
    box.lower[is_fixed] = box.upper[is_fixed] = box.clean[is_fixed]
