"""A network as a list of operators on (batch, size) arrays, and the expressions that build it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from robonav_adv.models import operators
from robonav_adv.models.operators import Operator

MAX_VALUE_SIZE = 2**20


class UnsupportedGraphError(Exception):
    """The graph cannot be expressed with the supported operators."""


def require_support(condition: Any) -> None:
    if not condition:
        raise UnsupportedGraphError


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A symbolic (batch, size) array: `operator` applied to `inputs`, or a graph input."""

    size: int
    operator: Operator | None = None
    inputs: tuple["Value", ...] = ()

    def __post_init__(self) -> None:
        require_support(0 < self.size <= MAX_VALUE_SIZE)

    def apply_operator(self, operator: Operator, *others: "Value", size: int = 0) -> "Value":
        """Return `operator` of this value and `others`. `size` defaults to that of this value."""
        return Value(size or self.size, operator, (self, *others))

    def apply_layer(self, layer: operators.Layer) -> "Value":
        """Return `layer` of this value, with the output size of `layer`."""
        size = layer.forward(np.zeros((1, self.size), np.float32)).shape[1]
        return self.apply_operator(layer, size=size)

    def apply_affine(self, weight: Any, bias: Any = 0) -> "Value":
        """Return `block @ weight + bias` for each consecutive block of `len(weight)` elements."""
        require_support(weight.ndim == 2 and weight.size and self.size % len(weight) == 0)
        layer, block_count = operators.Affine.from_arrays(weight, bias), self.size // len(weight)
        if block_count == 1:
            return self.apply_operator(layer, size=len(layer.bias))
        biases = np.tile(layer.bias, block_count)
        return self.apply_operator(operators.BlockAffine(layer.weight, biases), size=len(biases))

    def apply_scale(self, factor: Any, offset: Any = 0) -> "Value":
        """Return `x * factor + offset`, with scalar or (size,) arguments."""
        return self.apply_operator(operators.Scale(*map(self._to_row, (factor, offset))))

    def apply_clip(self, lower: Any, upper: Any) -> "Value":
        """Return `min(max(x, lower), upper)`, with scalar or (size,) arguments."""
        return self.apply_operator(operators.Clip(*map(self._to_row, (lower, upper))))

    def select_units(self, indices: Any) -> "Value":
        """Return `x[indices.ravel()]`."""
        indices = np.ravel(indices).astype(np.intp)
        if np.array_equal(indices, np.arange(self.size)):
            return self
        require_support(len(indices) and indices.min() >= 0 and indices.max() < self.size)
        return self.apply_operator(operators.Gather(indices, self.size), size=len(indices))

    def create_constant(self, values: Any) -> "Value":
        """Return the flattened `values` for each row of this value."""
        values = np.ravel(values).astype(np.float32)
        return Value(len(values), operators.Constant(values), (self,))

    def __add__(self, other: "Value") -> "Value":
        return self.apply_operator(operators.Add(), other)

    def __sub__(self, other: "Value") -> "Value":
        return self.apply_operator(operators.Subtract(), other)

    def __mul__(self, other: "Value") -> "Value":
        return self.apply_operator(operators.Multiply(), other)

    def _to_row(self, values: Any) -> np.ndarray:
        return np.broadcast_to(values, self.size).astype(np.float32)


def concatenate_values(values: Sequence[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    return Value(sum(value.size for value in values), operators.Concat(), tuple(values))


def sort_values(outputs: Iterable[Value], source: Value | None = None) -> list[Value]:
    """Return `outputs` and their ancestors, each after its inputs. The search stops at `source`."""
    ordered, visited, stack = [], set(), [(output, False) for output in outputs]
    while stack:
        value, is_expanded = stack.pop()
        if is_expanded:
            ordered.append(value)
        elif value not in visited:
            visited.add(value)
            operands = () if value is source else reversed(value.inputs)
            stack += [(value, True), *((operand, False) for operand in operands)]
    return ordered


class Node(NamedTuple):
    """`operator` applied to the values with the indices `inputs`, giving `size` elements a row."""

    operator: Operator
    inputs: tuple[int, ...]
    size: int


class OperatorGraph(NamedTuple):
    """Values are indexed from 0: first the inputs in order, then the result of each node."""

    input_sizes: dict[str, int]
    nodes: tuple[Node, ...]
    """In topological order."""
    outputs: dict[str, int]
    """The value index of each output."""

    @classmethod
    def from_values(
        cls, inputs: Mapping[str, Value], outputs: Mapping[str, Value]
    ) -> "OperatorGraph":
        """Return the graph of the operators that `outputs` depend on."""
        indices, nodes = {value: index for index, value in enumerate(inputs.values())}, []
        for value in sort_values(outputs.values()):
            if value.operator:
                operands = tuple(indices[operand] for operand in value.inputs)
                nodes.append(Node(value.operator, operands, value.size))
                indices[value] = len(indices)
        input_sizes = {name: value.size for name, value in inputs.items()}
        return cls(input_sizes, tuple(nodes), {name: indices[x] for name, x in outputs.items()})

    @property
    def value_sizes(self) -> list[int]:
        return [*self.input_sizes.values(), *(node.size for node in self.nodes)]
