"""Backward linear bound propagation (CROWN) over an operator graph, for one batch of frames."""

import time
from typing import Any

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, IndexArray
from robonav_adv.batching import iterate_batches
from robonav_adv.models import operators
from robonav_adv.models.graph.operator_graph import OperatorGraph
from robonav_adv.verification.crown import OVERFLOW_THRESHOLD
from robonav_adv.verification.graph import linear, nonlinear
from robonav_adv.verification.graph.functions import SCALAR_FUNCTIONS
from robonav_adv.verification.graph.input_set import InputSet
from robonav_adv.verification.graph.linear import OperatorRelaxation, compute_dot
from robonav_adv.verification.graph.nonlinear import ElementwiseRelaxation, PlaneRelaxation
from robonav_adv.verification.graph.slopes import SlopeOptimizer
from robonav_adv.verification.network import Interval

RELAXATIONS: dict[type, type[OperatorRelaxation]] = {
    operators.Affine: linear.AffineRelaxation,
    operators.BlockAffine: linear.AffineRelaxation,
    operators.Scale: linear.ScaleRelaxation,
    operators.Gather: linear.GatherRelaxation,
    operators.Constant: linear.ConstantRelaxation,
    operators.Concat: linear.ConcatRelaxation,
    operators.Add: linear.SumRelaxation,
    operators.Subtract: linear.SumRelaxation,
    operators.Multiply: nonlinear.ProductRelaxation,
    operators.SegmentMax: nonlinear.MaximumRelaxation,
    operators.ArgMax: nonlinear.ArgMaxRelaxation,
    operators.Step: nonlinear.StepRelaxation,
    operators.Where: nonlinear.WhereRelaxation,
    **dict.fromkeys(SCALAR_FUNCTIONS, ElementwiseRelaxation),
}
OUTPUT_STEP_COUNT, HIDDEN_STEP_COUNT = 10, 4
"""Optimization steps for the slopes of an output's bound, and of a hidden unit's bound."""
OPTIMIZED_UNIT_COUNT = 32
"""In each hidden value, the units with the loosest relaxation that get optimized slopes."""
_MAX_OUTPUT_SIZE = 8
# The coefficients of one backward pass, which bound its memory, and those of all passes for one
# value and frame, which bound its time. The units beyond that keep their interval bounds.
_PASS_ELEMENTS, _TIGHTENING_ELEMENTS = 2**19, 2**26
_SELECTIONS = (operators.ElementwiseOperator, operators.Gather, operators.Concat)


def get_frame_batch_size(graph: OperatorGraph) -> int:
    return int(np.clip(2**15 // sum(graph.value_sizes), 1, 32))


class GraphBounds:
    """Bounds on every value of `graph` over `inputs`. Call it with NumPy's warnings disabled."""

    def __init__(self, graph: OperatorGraph, inputs: InputSet, timeout: float) -> None:
        """Slope optimization stops after `timeout` CPU seconds per frame."""
        self._graph, self._inputs, self._sizes = graph, inputs, graph.value_sizes
        self._deadline = time.thread_time() + timeout * len(inputs.lower)
        self._input_count = count = len(graph.input_sizes)
        self._input_ends = np.cumsum(self._sizes[: count - 1], dtype=int)
        bounds = (np.split(bound, self._input_ends, 1) for bound in (inputs.lower, inputs.upper))
        self._intervals: list[Interval] = list(zip(*bounds, strict=True))
        self._relaxations: dict[int, OperatorRelaxation] = {}
        self._is_finite: BoolArray = np.isfinite((inputs.upper - inputs.lower).sum(axis=1))
        # The values whose elements vary independently, and those that CROWN cannot tighten.
        boxes = set(range(count)) if inputs.limit is None else set()
        self._tight = set(range(count))
        for index, (operator, sources, _) in enumerate(graph.nodes, count):
            if issubclass(RELAXATIONS[type(operator)], PlaneRelaxation):
                for source in sources:
                    self._tighten_interval(source, operator)
            self._add_relaxation(index)
            is_selection = isinstance(operator, _SELECTIONS)
            if boxes.issuperset(sources) or (is_selection and self._tight.issuperset(sources)):
                self._tight.add(index)
            if is_selection and boxes.issuperset(sources):
                boxes.add(index)

    def compute_interval(self, index: int) -> Interval:
        """Return the bounds on the value `index`; NaN where a value may be non-finite."""
        self._tighten_interval(index, None)
        lower, upper = np.where(self._is_finite[:, None], self._intervals[index], np.nan)
        return lower, upper

    def compute_lower_bound(self, index: int, weights: FloatArray) -> FloatArray:
        """Bound (frames, objectives, size) `weights` times the value `index` from below, or NaN."""
        lower, upper = self._intervals[index]
        bound = compute_dot(np.maximum(weights, 0), lower) + compute_dot(
            np.minimum(weights, 0), upper
        )
        for batch in iterate_batches(weights.shape[1], self._get_objective_count(index)):
            optimized = self._optimize_bound(index, weights[:, batch], OUTPUT_STEP_COUNT)
            bound[:, batch] = np.fmax(bound[:, batch], optimized)
        return np.where(self._is_finite[:, None], bound, np.nan)

    def _add_relaxation(self, index: int) -> None:
        operator, sources, _ = self._graph.nodes[index - self._input_count]
        relaxation = RELAXATIONS[type(operator)](operator, [self._intervals[i] for i in sources])
        (lower, upper), error = relaxation.interval, relaxation.error
        interval = (lower, upper) if error is None else (lower - error, upper + error)
        self._is_finite &= (linear.compute_magnitude(interval) < OVERFLOW_THRESHOLD).all(axis=1)
        self._relaxations[index] = relaxation
        self._intervals.append(interval)

    def _get_objective_count(self, index: int) -> int:
        return max(2, _PASS_ELEMENTS // (len(self._is_finite) * sum(self._sizes[: index + 1])))

    def _tighten_interval(self, index: int, consumer: Any) -> None:
        """Tighten the units of the value `index` that the operator `consumer` has to relax."""
        if index in self._tight:
            return
        if consumer is None or self._sizes[index] <= _MAX_OUTPUT_SIZE:
            self._tight.add(index)
            self._tighten_units(index, np.ones_like(self._intervals[index][0]), OUTPUT_STEP_COUNT)
            return
        self._tighten_units(index, self._compute_gaps(index, consumer), 0)
        has_slopes = any(isinstance(x, ElementwiseRelaxation) for x in self._relaxations.values())
        if has_slopes and time.thread_time() < self._deadline:
            gaps = self._compute_gaps(index, consumer)
            self._tighten_units(index, gaps, HIDDEN_STEP_COUNT, OPTIMIZED_UNIT_COUNT)

    def _compute_gaps(self, index: int, consumer: Any) -> FloatArray:
        lower, upper = interval = self._intervals[index]
        if type(consumer) in SCALAR_FUNCTIONS:
            return ElementwiseRelaxation(consumer, [interval]).gaps
        return upper - lower

    def _tighten_units(
        self, index: int, gaps: FloatArray, step_count: int, max_count: int = _TIGHTENING_ELEMENTS
    ) -> None:
        """Bound the `max_count` units of each frame that have the largest positive `gaps`."""
        max_count = min(max_count, _TIGHTENING_ELEMENTS // sum(self._sizes[: index + 1]))
        count = min(max_count, int((gaps > 0).sum(axis=1).max()))
        order, frames = np.argsort(-gaps, axis=1, kind="stable"), np.arange(len(gaps))[:, None]
        lower, upper = (bound.copy() for bound in self._intervals[index])
        for batch in iterate_batches(count, self._get_objective_count(index) // 2):
            units = order[:, batch]
            bounds = self._bound_units(index, units, step_count)
            # Masking makes a frame's bounds independent of the other frames in its batch.
            bounds = np.where(gaps[frames, units] > 0, np.split(bounds, 2, axis=1), np.nan)
            lower[frames, units] = np.fmax(lower[frames, units], bounds[0])
            upper[frames, units] = np.fmin(upper[frames, units], -bounds[1])
        self._intervals[index] = lower, upper

    def _bound_units(self, index: int, units: IndexArray, step_count: int) -> FloatArray:
        """Return lower bounds on the (frames, count) `units`, and then on their negation."""
        relaxation, frames = self._relaxations[index], np.arange(len(units))[:, None]
        if not isinstance(relaxation.operator, operators.Affine):
            weights = (units[:, :, None] == np.arange(self._sizes[index])).astype(float)
            return self._optimize_bound(index, np.hstack([weights, -weights]), step_count)
        # Selecting rows of the weight saves its product with a one-hot matrix.
        layer, source = linear.convert_affine(relaxation.operator)[0], self._get_sources(index)[0]
        weights, bias = layer.weight_transposed[units], layer.bias[units]
        bounds = self._optimize_bound(source, np.hstack([weights, -weights]), step_count)
        assert relaxation.error is not None
        return bounds + np.hstack([bias, -bias]) - np.tile(relaxation.error[frames, units], 2)

    def _get_sources(self, index: int) -> tuple[int, ...]:
        return self._graph.nodes[index - self._input_count].inputs

    def _optimize_bound(self, index: int, weights: FloatArray, step_count: int) -> FloatArray:
        optimizers = {
            key: SlopeOptimizer(relaxation)
            for key, relaxation in self._relaxations.items()
            if step_count and key <= index and isinstance(relaxation, ElementwiseRelaxation)
        }
        best, point, functions = self._run_backward(index, weights, optimizers)
        for _ in range(step_count if optimizers else 0):
            if time.thread_time() >= self._deadline:
                break
            self._run_forward(point, functions)
            bound, point, functions = self._run_backward(index, weights, optimizers)
            best = np.fmax(best, bound)
        return best

    def _run_backward(
        self, index: int, weights: FloatArray, optimizers: dict[int, SlopeOptimizer]
    ) -> tuple[FloatArray, FloatArray, dict[int, Any]]:
        """Return the lower bound, its minimizer, and the `Substitution.forward` of each node."""
        coefficients, bound, functions = {index: weights}, np.zeros(weights.shape[:2]), {}
        for key in range(index, self._input_count - 1, -1):
            if (current := coefficients.pop(key, None)) is None:
                continue
            relaxation = self._relaxations[key]
            terms, offset, functions[key] = optimizers.get(key, relaxation).substitute_output(
                current
            )
            bound += offset
            if relaxation.error is not None:
                bound -= compute_dot(np.abs(current), relaxation.error)
            for source, term in zip(self._get_sources(key), terms, strict=True):
                coefficients[source] = (
                    coefficients[source] + term if source in coefficients else term
                )
        parts = [
            coefficients[key] if key in coefficients else np.zeros((*bound.shape, size))
            for key, size in enumerate(self._sizes[: self._input_count])
        ]
        slopes = np.concatenate(parts, axis=2)
        point = self._inputs.find_minimizer(slopes)
        return bound + np.einsum("foc,foc->fo", slopes, point), point, functions

    def _run_forward(self, point: FloatArray, functions: dict[int, Any]) -> None:
        """Evaluate the relaxed graph at `point`, which gives each `SlopeOptimizer` its gradient."""
        values = dict(enumerate(np.split(point, self._input_ends, axis=2)))
        for key, function in reversed(functions.items()):
            inputs = [values[i] for i in self._get_sources(key)]
            operator = self._relaxations[key].operator
            if function:
                values[key] = function(inputs)
                continue
            rows = [value.reshape(-1, value.shape[2]).astype(np.float32) for value in inputs]
            result = operator.forward(
                rows if isinstance(operator, operators.MergeOperator) else rows[0]
            )
            values[key] = result.reshape(*point.shape[:2], -1)
