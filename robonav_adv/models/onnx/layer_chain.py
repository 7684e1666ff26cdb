"""Lowering of a fully connected operator graph to one chain of layers, and magnitude bounds."""

from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from robonav_adv import limits
from robonav_adv.arrays import FloatArray
from robonav_adv.models import operators
from robonav_adv.models.graph.operator_graph import Value, require_support, sort_values
from robonav_adv.models.operators import Activation, Affine, Clip, Layer, Relu

# Leaves a factor of 2³⁸ below the float32 maximum for the size of the readings.
_MAX_MAGNITUDE = 2.0**90
_LOWERED_OPERATORS = (
    *(Layer, operators.Scale, operators.Gather, operators.SegmentMax),
    *(operators.Concat, operators.Add, operators.Subtract),
)


class Chain(NamedTuple):
    """A vector of `width` values, computed from one frame by `layers`."""

    layers: tuple[Layer, ...]
    width: int

    def append_layer(self, layer: Layer) -> "Chain":
        return Chain((*self.layers, layer), self.width)

    def append_affine(self, weight: Any, bias: Any = 0) -> "Chain":
        """Append `x @ weight + bias`, where `weight` is (width, output_width)."""
        require_support(weight.ndim == 2 and len(weight) == self.width)
        return Chain((*self.layers, Affine.from_arrays(weight, bias)), weight.shape[1])

    def append_scaling(self, factor: Any, offset: Any = 0) -> "Chain":
        """Append `x * factor + offset`, with scalar or (width,) arguments."""
        last = self.layers[-1] if self.layers else None
        if isinstance(last, Affine) and np.all(factor == 1) and not last.bias.any():
            return Chain((*self.layers[:-1], Affine.from_arrays(last.weight, offset)), self.width)
        return self.append_affine(np.eye(self.width, dtype=np.float32) * factor, offset)

    def append_clip(self, lower: Any, upper: Any) -> "Chain":
        """Append `min(max(x, lower), upper)`, with scalar or (width,) arguments."""
        lower, upper = (np.broadcast_to(b, self.width).astype(np.float32) for b in (lower, upper))
        require_support(np.all((lower <= upper) & (lower < np.inf) & (upper > -np.inf)))
        layers = self.layers
        if layers and isinstance(last := layers[-1], Clip):
            lower, upper = np.clip(last.lower, lower, upper), np.clip(last.upper, lower, upper)
            layers = layers[:-1]
        return Chain((*layers, Clip(lower, upper)), self.width)

    def append_maximum(self) -> "Chain":
        """Append the maximum of all units, with max(a, b) = relu(a - b) + relu(b) - relu(-b)."""
        chain = self
        while chain.width > 1:
            identity, pair_count = np.eye(chain.width), (chain.width + 1) // 2
            first, second = identity[:, :pair_count], identity[:, -pair_count:]
            chain = chain.append_affine(np.hstack([first - second, second, -second]))
            sums = np.kron([[1], [1], [-1]], np.eye(pair_count))
            chain = chain.append_layer(Relu()).append_affine(sums)
        return chain

    def select_units(self, indices: Any) -> "Chain":
        """Return the vector `x[indices.ravel()]`."""
        indices = np.ravel(indices)
        if np.array_equal(indices, np.arange(self.width)):
            return self
        require_support(0 < len(indices) <= limits.MAX_LAYER_UNITS)
        return self.append_affine(np.arange(self.width)[:, None] == indices)


def lower_to_chain(output: Value, source: Value) -> Chain:
    """Return the layers that compute `output` from `source`, or raise `UnsupportedGraphError`."""
    values = [value for value in sort_values([output], source) if value is not source]
    require_support(all(isinstance(value.operator, _LOWERED_OPERATORS) for value in values))
    chains = {source: Chain((), source.size)}
    for value in values:
        if isinstance(value.operator, Affine):
            limits.check_limit(value.size, limits.MAX_LAYER_UNITS, "units in a layer")
        require_support(value.size <= limits.MAX_LAYER_UNITS)
        operands = [chains[operand] for operand in value.inputs]
        merged = reduce(lambda left, right: _concatenate_chains(left, right, source.size), operands)
        chains[value] = _append_operator(merged, value.operator, value.size)
    return chains[output]


def _append_operator(chain: Chain, operator: Any, size: int) -> Chain:
    """Append `operator`, which has `size` outputs, to the `chain` of its concatenated inputs."""
    match operator:
        case Clip():
            return chain.append_clip(operator.lower, operator.upper)
        case Layer():
            return Chain((*chain.layers, operator), size)
        case operators.Scale():
            return chain.append_scaling(operator.factor, operator.offset)
        case operators.Gather():
            return chain.select_units(operator.indices)
        case operators.SegmentMax():
            require_support(size == 1)
            return chain.append_maximum()
        case operators.Concat():
            return chain
    sign = 1 if isinstance(operator, operators.Add) else -1
    return chain.append_affine(np.vstack([np.eye(size), sign * np.eye(size)]))


def _concatenate_chains(first: Chain, second: Chain, sensor_count: int) -> Chain:
    """Return one chain that outputs both vectors, with block-diagonal weights where they differ."""
    pairs = zip([*first.layers, None], [*second.layers, ...], strict=False)
    shared_count = next(index for index, (left, right) in enumerate(pairs) if left is not right)
    depths = [sum(isinstance(layer, Relu) for layer in chain.layers) for chain in (first, second)]
    if depths[0] != depths[1]:
        # A ReLU is the identity on the output of a ReLU, so the shorter branch is padded there.
        while shared_count and not isinstance(first.layers[shared_count - 1], Relu):
            shared_count -= 1
        require_support(shared_count)
    width = len(compute_magnitudes(first.layers[:shared_count], sensor_count))
    result = Chain(first.layers[:shared_count], width).select_units(np.tile(np.arange(width), 2))
    branches = [
        _split_at_activations([*[Relu()] * (max(depths) - depth), *chain.layers[shared_count:]])
        for chain, depth in zip((first, second), depths, strict=True)
    ]
    require_support(branches[0][0] == branches[1][0])
    widths = [width, width]
    for activation, *affine_runs in zip_longest(*branches[0], branches[1][1]):
        for pair in zip_longest(*affine_runs):
            left, right = (
                layer or Affine.from_arrays(np.eye(size))
                for layer, size in zip(pair, widths, strict=True)
            )
            widths = [len(left.bias), len(right.bias)]
            require_support(sum(widths) <= limits.MAX_LAYER_UNITS)
            weight = np.zeros((result.width, sum(widths)), np.float32)
            weight[: len(left.weight), : widths[0]] = left.weight
            weight[len(left.weight) :, widths[0] :] = right.weight
            result = result.append_affine(weight, np.concatenate([left.bias, right.bias]))
        if activation:
            result = result.append_layer(activation())
    return result


def compute_magnitudes(layers: Sequence[Layer], sensor_count: int) -> FloatArray:
    """Return, for readings of 1 m, the sum of absolute terms that each output accumulates.

    Rounding errors are proportional to it. A network that could overflow is unsupported.
    """
    magnitudes: FloatArray = np.ones(sensor_count)
    for layer in layers:
        magnitudes = layer.propagate_magnitudes(magnitudes)
        require_support(np.all(magnitudes < _MAX_MAGNITUDE))
    return magnitudes


def _split_at_activations(layers: Sequence[Layer]) -> tuple[list[type], list[list[Affine]]]:
    """Return the activation types, and the runs of `Affine` layers before and after each."""
    activations: list[type] = []
    affine_runs: list[list[Affine]] = [[]]
    for layer in layers:
        if isinstance(layer, Affine):
            affine_runs[-1].append(layer)
        else:
            require_support(isinstance(layer, Activation))
            activations.append(type(layer))
            affine_runs.append([])
    return activations, affine_runs
