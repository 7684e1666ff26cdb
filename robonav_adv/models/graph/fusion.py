"""Faster forms of adjacent operators, which only the executors use."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from robonav_adv.models.graph.operator_graph import Node, OperatorGraph
from robonav_adv.models.operators import Affine, BlockAffine, Gather, LeakyRelu, Relu, UnaryOperator
from robonav_adv.models.operators.layer import Float32Array

# For a smaller matrix, the search for zero columns takes longer than it saves.
_MIN_SPARSE_SIZE = 256


def fuse_operators(graph: OperatorGraph) -> OperatorGraph:
    """Return an equivalent graph with the same value indices. Fused nodes remain, unused."""
    nodes = dict(enumerate(graph.nodes, len(graph.input_sizes)))
    use_counts = Counter([*graph.outputs.values(), *(i for n in graph.nodes for i in n.inputs)])
    relus = {i: node.inputs[0] for i, node in nodes.items() if isinstance(node.operator, Relu)}
    for index, (operator, inputs, size) in nodes.items():
        source = inputs[0]
        previous = nodes[source].operator if source in nodes and use_counts[source] == 1 else None
        is_overwritable = isinstance(previous, Affine | BlockAffine | _Convolution)
        if isinstance(operator, Relu) and is_overwritable:
            operator = InPlaceRelu(size)
        elif isinstance(operator, LeakyRelu) and operator.is_maximum and is_overwritable:
            operator = _InPlaceLeakyRelu(operator.slope)
        elif isinstance(operator, BlockAffine) and isinstance(previous, Gather):
            operator, inputs = _Convolution(previous, operator), nodes[source].inputs
        elif isinstance(operator, Affine) and min(operator.weight.shape) >= _MIN_SPARSE_SIZE:
            is_sparse = source in relus or index in relus.values()
            operator = _SparseAffine(operator.weight, operator.bias) if is_sparse else operator
        nodes[index] = Node(operator, inputs, size)
    return graph._replace(nodes=tuple(nodes.values()))


class InPlaceRelu(Relu):
    """A `Relu` fused with the preceding affine operator, whose output it overwrites.

    This saves an allocation. Neither VJP reads the overwritten values.
    """

    def __init__(self, width: int) -> None:
        # `np.maximum` is twice as fast with a row operand as with a scalar.
        self._zeros = np.zeros((1, width), np.float32)

    def forward(self, x: Float32Array) -> Float32Array:
        return np.maximum(x, self._zeros, out=x)


class _InPlaceLeakyRelu(LeakyRelu):
    """As `InPlaceRelu`, for a slope in (0, 1]. The VJP reads only the sign, which is unchanged."""

    def forward(self, x: Float32Array) -> Float32Array:
        return np.maximum(x, x * self.slope, out=x)


@dataclass(frozen=True, eq=False)
class _Convolution(UnaryOperator):
    """`affine` of `windows`. Neither VJP reads the windows, so they are not kept in memory."""

    windows: Gather
    affine: BlockAffine

    def forward(self, x: Float32Array) -> Float32Array:
        return self.affine.forward(self.windows.forward(x))

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        return self.windows.apply_vjp(self.affine.apply_vjp(gradient, x, y), x, y)


class _SparseAffine(Affine):
    """An `Affine` next to a ReLU, which skips the units that are zero in every row of a batch.

    Reinforcement learning leaves many ReLU units inactive (Sokar et al., 2023).
    """

    def forward(self, x: Float32Array) -> Float32Array:
        y = _multiply_nonzero_columns(x, self.weight)
        y += self._bias_row
        return y

    def apply_vjp(self, gradient: Float32Array, x: Float32Array, y: Float32Array) -> Float32Array:
        rows = gradient.reshape(-1, gradient.shape[-1])
        rows = _multiply_nonzero_columns(rows, self._weight_transposed)
        return rows.reshape(*gradient.shape[:-1], x.shape[1])


def _multiply_nonzero_columns(x: Float32Array, weight: Float32Array) -> Float32Array:
    # With one row, the product reads each weight once, and is as fast as a copy of the weights.
    if len(x) > 1 and len(columns := (x != 0).any(axis=0).nonzero()[0]) < 0.75 * len(weight):
        x, weight = x.take(columns, 1, mode="wrap"), weight.take(columns, 0)
    product: Float32Array = x.dot(weight)
    return product
