"""The NumPy executor of an operator graph, with reverse-mode gradients."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from robonav_adv.arrays import Scores
from robonav_adv.batching import iterate_batches
from robonav_adv.models.graph.fusion import fuse_operators
from robonav_adv.models.graph.operator_graph import OperatorGraph
from robonav_adv.models.network import DifferentiableNetwork, Tensors
from robonav_adv.models.operators import Constant, MergeOperator, Step

# The number of elements in all values of one batch. It keeps a value in the CPU cache.
_BATCH_ELEMENTS = 2**20


class _Plan(NamedTuple):
    """The steps that compute some outputs, and the gradients of some inputs."""

    forward_steps: list[tuple[Callable[..., Any], Any, int]]
    """The function, its input index (a tuple for a `MergeOperator`) and its output index."""
    backward_steps: list[tuple[Callable[..., Any], Any, int, tuple[int, ...]]]
    """As `forward_steps`, with the positions of the merged inputs that need a gradient."""
    input_indices: dict[str, int]
    """The value index of each input whose gradient is returned."""


class GraphNetwork(DifferentiableNetwork):
    """Executes `graph`. Only the nodes that a result depends on are evaluated."""

    def __init__(
        self,
        graph: OperatorGraph,
        integer_outputs: frozenset[str] = frozenset(),
        score_outputs: Mapping[str, str] | None = None,
    ) -> None:
        self.graph, self.integer_outputs = graph, integer_outputs
        self.score_outputs, self.input_sizes = dict(score_outputs or {}), graph.input_sizes
        sizes = graph.value_sizes
        self.output_sizes = {name: sizes[index] for name, index in graph.outputs.items()}
        self._batch_size = max(1, _BATCH_ELEMENTS // sum(sizes))
        self._empty_results = [None] * len(graph.nodes)
        self._executed_graph = fuse_operators(graph)
        self._output_plan = _create_plan(self._executed_graph, set(graph.outputs.values()), ())
        self._vjp_plans: dict[tuple[str, tuple[str, ...] | None], _Plan] = {}

    def compute_outputs(self, inputs: Tensors) -> Tensors:
        if len(next(iter(inputs.values()))) > self._batch_size:
            parts = self._split_rows(inputs)
            return _concatenate_rows([self.compute_outputs(part) for _, part in parts])
        values = self._run_forward(self._output_plan, inputs)
        return {name: values[index] for name, index in self.graph.outputs.items()}

    def compute_vjp(
        self, inputs: Tensors, output_name: str, input_names: tuple[str, ...] | None = None
    ) -> tuple[Scores, Callable[[Scores], Tensors]]:
        if len(next(iter(inputs.values()))) > self._batch_size:
            return self._compute_batched_vjp(inputs, output_name, input_names)
        output_index = self.graph.outputs[output_name]
        if (plan := self._vjp_plans.get((output_name, input_names))) is None:
            names = tuple(self.input_sizes) if input_names is None else input_names
            plan = _create_plan(self._executed_graph, {output_index}, names)
            self._vjp_plans[output_name, input_names] = plan
        values = self._run_forward(plan, inputs)

        def compute_gradients(output_gradient: Scores) -> Tensors:
            gradients = _run_backward(plan, values, {output_index: output_gradient.astype("f")})
            for name, index in plan.input_indices.items():
                if index not in gradients:
                    shape = (*output_gradient.shape[:-1], self.input_sizes[name])
                    gradients[index] = np.zeros(shape, np.float32)
            return {name: gradients[index] for name, index in plan.input_indices.items()}

        return values[output_index], compute_gradients

    def _compute_batched_vjp(
        self, inputs: Tensors, output_name: str, input_names: tuple[str, ...] | None
    ) -> tuple[Scores, Callable[[Scores], Tensors]]:
        parts = [
            (rows, *self.compute_vjp(part, output_name, input_names))
            for rows, part in self._split_rows(inputs)
        ]

        def compute_gradients(gradient: Scores) -> Tensors:
            return _concatenate_rows([vjp(gradient[..., rows, :]) for rows, _, vjp in parts])

        return np.concatenate([output for _, output, _ in parts]), compute_gradients

    def _split_rows(self, inputs: Tensors) -> list[tuple[slice, Tensors]]:
        batches = iterate_batches(len(next(iter(inputs.values()))), self._batch_size)
        return [(rows, {name: x[rows] for name, x in inputs.items()}) for rows in batches]

    def _run_forward(self, plan: _Plan, inputs: Tensors) -> list[Any]:
        values: list[Any] = [*map(inputs.__getitem__, self.input_sizes), *self._empty_results]
        for forward, source, target in plan.forward_steps:
            is_unary = type(source) is int
            values[target] = forward(values[source] if is_unary else [values[i] for i in source])
        return values


def _concatenate_rows(parts: list[Tensors]) -> Tensors:
    return {name: np.concatenate([part[name] for part in parts], -2) for name in parts[0]}


def _run_backward(plan: _Plan, values: list[Any], gradients: dict[int, Any]) -> dict[int, Any]:
    """Propagate `gradients`, which are keyed by value index and overwritten, to the inputs."""
    for apply_vjp, source, target, positions in plan.backward_steps:
        gradient = gradients.pop(target)
        if not positions:
            term = apply_vjp(gradient, values[source], values[target])
            if source in gradients:
                term += gradients[source]
            gradients[source] = term
            continue
        operands = [values[index] for index in source]
        for position in positions:
            term, index = apply_vjp(gradient, operands, position), source[position]
            if index in gradients:
                term = term + gradients[index]
            elif term is gradient and position != positions[-1]:
                term = term.copy()
            gradients[index] = term
    return gradients


def _create_plan(graph: OperatorGraph, outputs: set[int], input_names: tuple[str, ...]) -> _Plan:
    nodes = dict(enumerate(graph.nodes, len(graph.input_sizes)))
    input_indices = {name: list(graph.input_sizes).index(name) for name in input_names}
    differentiable = set(input_indices.values())
    for index, node in nodes.items():
        if differentiable & {*node.inputs} and not isinstance(node.operator, Constant | Step):
            differentiable.add(index)
    plan, evaluated, reached = _Plan([], [], input_indices), set(outputs), outputs & differentiable
    for index, (operator, sources, _) in reversed(nodes.items()):
        if index not in evaluated:
            continue
        evaluated.update(sources)
        is_merge = isinstance(operator, MergeOperator)
        source = sources if is_merge else sources[0]
        plan.forward_steps.append((operator.forward, source, index))
        if index in reached:
            reached.update(differentiable.intersection(sources))
            positions = tuple(i for i, x in enumerate(sources) if is_merge and x in differentiable)
            plan.backward_steps.append((operator.apply_vjp, source, index, positions))
    plan.forward_steps.reverse()
    return plan
