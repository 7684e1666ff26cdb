"""Rewrites of an operator graph that remove copies and fold constants into weights."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from robonav_adv.arrays import IndexArray
from robonav_adv.models.graph.operator_graph import Value, concatenate_values, sort_values
from robonav_adv.models.operators import (
    Affine,
    BlockAffine,
    Concat,
    Constant,
    ElementwiseOperator,
    Gather,
    MergeOperator,
    Scale,
)


def optimize_values(outputs: Mapping[str, Value]) -> dict[str, Value]:
    """Return equivalent `outputs`, up to rounding.

    Permutations move towards the outputs until a `Gather` or an `Affine` absorbs them, so a
    convolution keeps its channels-last result.
    """
    values = sort_values(outputs.values())
    use_counts = Counter([*outputs.values(), *(x for value in values for x in value.inputs)])
    rewritten: dict[Value, Value] = {}
    shared: set[Value] = set()
    for value in values:
        inputs = tuple(rewritten[operand] for operand in value.inputs)
        result = rewritten[value] = (
            _simplify_value(replace(value, inputs=inputs), shared) if inputs else value
        )
        if use_counts[value] > 1:
            shared.update([result, _split_permutation(result)[0]])
    return {name: rewritten[value] for name, value in outputs.items()}


def _simplify_value(value: Value, shared: set[Value]) -> Value:
    """Simplify `value`, whose inputs are simplified. The `shared` values have several users."""
    operator, source = value.operator, value.inputs[0]
    previous = source.operator
    if isinstance(operator, Constant):
        while source.inputs:
            source = source.inputs[0]
        return source.create_constant(operator.values)
    if isinstance(operator, Gather) and isinstance(previous, Gather):
        return source.inputs[0].select_units(previous.indices[operator.indices])
    if isinstance(operator, Affine):
        return _fold_into_affine(value, operator, source)
    if (
        isinstance(operator, Scale)
        and source not in shared
        and (y := _fold_scale(operator, source))
    ):
        return y
    sources, orders = zip(*map(_split_permutation, value.inputs), strict=True)
    if sources == value.inputs:
        return value
    if isinstance(operator, Concat):
        starts = np.cumsum([0, *map(len, orders[:-1])])
        indices = np.concatenate(
            [order + start for order, start in zip(orders, starts, strict=True)]
        )
        return concatenate_values(sources).select_units(indices)
    if isinstance(operator, ElementwiseOperator):
        operator = operator.select_units(np.argsort(orders[0]))
    elif not isinstance(operator, MergeOperator) or (np.array(orders) != orders[0]).any():
        return value
    return _simplify_value(Value(value.size, operator, sources), shared).select_units(orders[0])


def _split_permutation(value: Value) -> tuple[Value, IndexArray]:
    """Return `source` and `order` such that `value` is `source[order]`."""
    if isinstance(value.operator, Gather) and value.operator.is_permutation:
        return value.inputs[0], value.operator.indices
    return value, np.arange(value.size)


def _fold_into_affine(value: Value, affine: Affine, source: Value) -> Value:
    """Absorb the `Scale` and `Gather` operators that precede `affine`."""
    weight, bias = affine.weight.astype(np.float64), affine.bias.astype(np.float64)
    while True:
        previous = source.operator
        if isinstance(previous, Scale):
            weight, bias = previous.factor[:, None] * weight, bias + previous.offset @ weight
        elif isinstance(previous, Gather) and previous.input_count <= 2 * source.size:
            scattered = np.zeros((previous.input_count, value.size))
            np.add.at(scattered, previous.indices, weight)
            weight = scattered
        else:
            return value if source is value.inputs[0] else source.apply_affine(weight, bias)
        source = source.inputs[0]


def _fold_scale(scale: Scale, source: Value) -> Value | None:
    """Return `scale` of `source` as one operator, if the operator of `source` can absorb it."""
    previous = source.operator
    if isinstance(previous, Scale):
        offset = previous.offset * scale.factor + scale.offset
        return source.inputs[0].apply_scale(previous.factor * scale.factor, offset)
    if isinstance(previous, Affine | BlockAffine):
        factors = scale.factor.reshape(-1, previous.weight.shape[1])
        if (factors == factors[0]).all():
            bias = previous.bias * scale.factor + scale.offset
            return replace(source, operator=type(previous)(previous.weight * factors[0], bias))
    return None
