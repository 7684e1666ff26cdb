"""Python functions and torch modules as networks."""

import pickle

import numpy as np
import pytest
import torch

import robonav_adv as ra
from robonav_adv.models.backends.callable_network import wrap_network
from robonav_adv.models.network import DifferentiableNetwork

SIZES, OUTPUTS = {"scan": 3, "memory": 2}, ["action", "next_memory"]
INPUTS = {"scan": np.float32([[1, 2, 3], [4, 5, 6]]), "memory": np.float32([[1, -1], [2, 3]])}


def compute_tuple(x, state):
    x *= 2
    return x[:, :2] * state, state + 1


def compute_dictionary(memory, scan):
    return {"next_memory": memory + 1, "action": 2 * scan[:, :2] * memory}


class Actor(torch.nn.Module):
    def forward(self, x, state):
        return compute_tuple(x, state)


@pytest.mark.parametrize("source", [compute_tuple, compute_dictionary, Actor()])
def test_wrapped_network_has_named_outputs_and_keeps_inputs(source):
    network = pickle.loads(pickle.dumps(wrap_network(source, SIZES, OUTPUTS)))
    outputs = network.compute_outputs(INPUTS)
    assert outputs["action"].tolist() == [[2, -4], [16, 30]]
    assert outputs["next_memory"].tolist() == [[2, 0], [3, 4]]
    assert network.output_sizes == {"action": 2, "next_memory": 2}
    assert isinstance(network, DifferentiableNetwork) == isinstance(source, Actor)
    assert INPUTS["scan"][0].tolist() == [1, 2, 3]


def test_torch_network_gradient_matches_closed_form():
    network, cotangents = wrap_network(Actor(), SIZES, OUTPUTS), np.ones((1, 2, 2), np.float32)
    gradients = network.compute_vjp(INPUTS, "action")[1](cotangents)
    assert gradients["scan"].tolist() == [[[2, -2, 0], [4, 6, 0]]]
    assert gradients["memory"].tolist() == [[[2, 4], [8, 10]]]
    gradients = network.compute_vjp(INPUTS, "next_memory", ("scan",))[1](cotangents[0])
    assert {name: x.tolist() for name, x in gradients.items()} == {"scan": [[0, 0, 0]] * 2}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (3, "not callable"),
        (lambda x: x, r"failed on inputs of shape .* TypeError"),
        (lambda x, state: x, "1 of 2 outputs"),
        (lambda x, state: {"action": x}, r"returned \['action'\]; expected"),
        (lambda x, state: (x[0], state), r"output action has the shape \(3,\)"),
        (lambda x, state: (x - x.mean(axis=0), state), "depend on the other rows"),
        (lambda x, state: (np.random.default_rng().normal(x), state), "deterministic"),
    ],
)
def test_wrap_network_rejects_invalid_function(source, message):
    with pytest.raises(ra.InputError, match=message):
        wrap_network(source, SIZES, OUTPUTS)


def test_wrap_network_requires_state_size():
    with pytest.raises(ra.InputError, match="size of memory is unknown"):
        wrap_network(compute_tuple, SIZES | {"memory": None}, OUTPUTS)
