"""The converter of RNN, GRU and LSTM nodes, which it unrolls over the sequence."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from robonav_adv.models.graph.operator_graph import Value, concatenate_values, require_support
from robonav_adv.models.onnx.conversion.elementwise import UNARY_FUNCTIONS
from robonav_adv.models.onnx.conversion.node_view import Converter, NodeView

_SEQUENCE_LENGTHS, _INITIAL_STATE, _PEEPHOLES = 4, 5, 7


class _Cell(NamedTuple):
    """The constants of one direction. Index 0 applies to the input, and 1 to the hidden state."""

    weights: tuple[np.ndarray, np.ndarray]
    """Each (gate_count, hidden_size, input_size), with the gates in ONNX order."""
    biases: np.ndarray
    """(2, gate_count, hidden_size)"""
    activations: list[Callable[[Value], Value]]
    is_linear_before_reset: bool

    def project_operand(self, index: int, operand: Value, gate: int) -> Value:
        return operand.apply_affine(self.weights[index][gate].T, self.biases[index, gate])

    def compute_gate(self, x: Value, hidden: Value, gate: int, activation: int = 0) -> Value:
        total = self.project_operand(0, x, gate) + self.project_operand(1, hidden, gate)
        return self.activations[activation](total)


def _step_rnn(cell: _Cell, x: Value, hidden: Value) -> list[Value]:
    return [cell.compute_gate(x, hidden, 0)]


def _step_gru(cell: _Cell, x: Value, hidden: Value) -> list[Value]:
    update, reset = (cell.compute_gate(x, hidden, gate) for gate in range(2))
    if cell.is_linear_before_reset:
        recurrence = reset * cell.project_operand(1, hidden, 2)
    else:
        recurrence = cell.project_operand(1, reset * hidden, 2)
    candidate = cell.activations[1](cell.project_operand(0, x, 2) + recurrence)
    return [candidate + update * (hidden - candidate)]


def _step_lstm(cell: _Cell, x: Value, hidden: Value, memory: Value) -> list[Value]:
    input_gate, output_gate, forget_gate = (cell.compute_gate(x, hidden, gate) for gate in range(3))
    memory = forget_gate * memory + input_gate * cell.compute_gate(x, hidden, 3, activation=1)
    return [output_gate * cell.activations[2](memory), memory]


# The step function, the number of states and the default activations.
_CELL_TYPES: dict[str, tuple[Callable[..., list[Value]], int, list[bytes]]] = {
    "RNN": (_step_rnn, 1, [b"Tanh"]),
    "GRU": (_step_gru, 1, [b"Sigmoid", b"Tanh"]),
    "LSTM": (_step_lstm, 2, [b"Sigmoid", b"Tanh", b"Tanh"]),
}


def _read_cell(node: NodeView, direction: int) -> _Cell:
    weight, recurrence = node.get_constant(1), node.get_constant(2)
    direction_count, row_count, hidden_size = recurrence.shape
    biases = node.get_constant(3, np.zeros((direction_count, 2 * row_count)))[direction]
    defaults = _CELL_TYPES[node.operator][2]
    names = node.attributes.get("activations", defaults * 2)[direction * len(defaults) :]
    require_support(set(names) <= {b"Relu", b"Sigmoid", b"Tanh"})
    gate_shape = (row_count // hidden_size, hidden_size)
    return _Cell(
        (
            weight[direction].reshape(*gate_shape, -1),
            recurrence[direction].reshape(*gate_shape, -1),
        ),
        biases.reshape(2, *gate_shape),
        [UNARY_FUNCTIONS[name.decode()] for name in names],
        bool(node.attributes.get("linear_before_reset")),
    )


def _get_initial_state(node: NodeView, index: int, direction: int) -> Value:
    if index < len(node.inputs) and node.inputs[index] is not None:
        return node.get_value(index).select_units(node.build_indices(index)[direction])
    size = node.inputs[0].shape[1] * node.inputs[2].shape[2]
    return node.get_value(0).create_constant(np.zeros(size))


def _convert_recurrent(node: NodeView) -> list[Value]:
    require_support(not any(map(node.attributes.get, ("layout", "clip", "input_forget"))))
    require_support(not np.any(node.get_constant(_PEEPHOLES, 0)))
    steps = [node.get_value(0).select_units(indices) for indices in node.build_indices()]
    require_support(np.all(node.get_constant(_SEQUENCE_LENGTHS, len(steps)) == len(steps)))
    step_cell, state_count, _ = _CELL_TYPES[node.operator]
    outputs: list[list[Value]] = [[] for _ in steps]
    final_states = []
    for direction in range(len(node.inputs[1])):
        cell = _read_cell(node, direction)
        states = [
            _get_initial_state(node, _INITIAL_STATE + i, direction) for i in range(state_count)
        ]
        is_reversed = direction or node.attributes.get("direction") == b"reverse"
        for index in range(len(steps))[:: -1 if is_reversed else 1]:
            states = step_cell(cell, steps[index], *states)
            outputs[index].append(states[0])
        final_states.append(states)
    sequence = [hidden for directions in outputs for hidden in directions]
    return list(map(concatenate_values, [sequence, *zip(*final_states, strict=True)]))


CONVERTERS: dict[str, Converter] = dict.fromkeys(_CELL_TYPES, _convert_recurrent)
