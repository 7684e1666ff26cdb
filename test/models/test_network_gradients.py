"""Outputs and gradients of exported torch modules, against torch's autograd."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import robonav_adv as ra
from robonav_adv.models.graph.executor import GraphNetwork
from robonav_adv.models.onnx.interpreted_graph import GraphClassifier
from robonav_adv.models.onnx.network import read_network

from support.networks import ACTIONS

pytestmark = pytest.mark.filterwarnings("ignore")
ROW_COUNT, SCAN_SHAPE = 3, (1, 4, 11)


class Composition(nn.Module):
    """Calls `function` with the inputs and then the `modules`."""

    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, *inputs):
        return self.function(*inputs, *self.parts)


def randomize_module(module):
    """Replace the default weights and statistics, which make a normalization the identity."""
    torch.manual_seed(0)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if "running_var" in name else -0.5, 0.7)
    return module.eval()


def check_export(module, shapes, path, batch_axes=None, **options):
    """Export for a batch of one, and compare a batch with torch on each of its rows."""
    module, names = randomize_module(module), [f"input{index}" for index in range(len(shapes))]
    examples = tuple(map(torch.randn, shapes))
    if batch_axes:
        options["dynamic_axes"] = {n: {a: "batch"} for n, a in zip(names, batch_axes, strict=True)}
    torch.onnx.export(module, examples, path, input_names=names, verbose=False, **options)
    network = pickle.loads(pickle.dumps(read_network(path)))
    assert isinstance(network, GraphNetwork)
    tensors = [(2 * torch.randn(ROW_COUNT, *shape)).requires_grad_() for shape in shapes]
    rows = [module(*row) for row in zip(*tensors, strict=True)]
    outputs = zip(*rows, strict=True) if isinstance(rows[0], tuple) else [rows]
    inputs = {n: x.detach().flatten(1).numpy().copy() for n, x in zip(names, tensors, strict=True)}
    for name, output in zip(network.output_sizes, map(torch.stack, outputs), strict=False):
        expected = output.flatten(1)
        actual, compute_gradients = network.compute_vjp(inputs, name)
        np.testing.assert_allclose(actual, expected.detach(), rtol=1e-4, atol=2e-5)
        np.testing.assert_array_equal(network.compute_outputs(inputs)[name], actual)
        cotangents = torch.randn(2, *expected.shape)
        gradients = compute_gradients(cotangents.numpy())
        for index, cotangent in enumerate(cotangents):
            references = torch.autograd.grad(
                expected, tensors, cotangent, retain_graph=True, materialize_grads=True
            )
            for key, reference in zip(names, references, strict=True):
                assert gradients[key].dtype == np.float32
                np.testing.assert_allclose(gradients[key][index], reference.flatten(1), 1e-3, 5e-5)
    for name, tensor in zip(names, tensors, strict=True):
        np.testing.assert_array_equal(inputs[name], tensor.detach().flatten(1))
    return network


ACTIVATIONS = "ReLU ReLU6 LeakyReLU Tanh Sigmoid ELU SELU GELU SiLU Mish Softplus Softsign"
# Each is a module or a function of one (1, 4, 11) tensor.
OPERATORS = {
    **{name: getattr(nn, name)() for name in f"{ACTIVATIONS} Hardsigmoid Hardswish".split()},
    "prelu": nn.PReLU(4),
    "celu": nn.CELU(0.5),
    "gelu_tanh": nn.GELU("tanh"),
    "softmax": nn.Softmax(1),
    "log_softmax": nn.LogSoftmax(-1),
    "linear": nn.Linear(11, 5),
    "inactive_units": Composition(
        lambda x, a, b: b((a(x.flatten(1) / 9) - 1).relu()).relu()[:, ::2],
        *(nn.Linear(44, 256), nn.Linear(256, 256)),
    ),
    "conv_chain": nn.Sequential(nn.Conv1d(4, 6, 3), nn.LeakyReLU(), nn.Conv1d(6, 2, 3, 2, 1)),
    "conv": nn.Conv1d(4, 3, 3, bias=False),
    "conv_strided": nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2),
    "conv_same": nn.Conv1d(4, 3, 4, padding="same"),
    **{
        f"conv_{mode}": nn.Conv1d(4, 3, 5, padding=2, padding_mode=mode)
        for mode in ("circular", "reflect", "replicate")
    },
    "conv_2d": nn.Sequential(nn.Unflatten(1, (2, 2)), nn.Conv2d(2, 3, (2, 3), (1, 2), (1, 0))),
    "max_pool": nn.MaxPool1d(3, 2, padding=1, dilation=2),
    "max_pool_ceil": nn.MaxPool1d(2, ceil_mode=True),
    "average_pool": nn.AvgPool1d(4, 3, padding=1, ceil_mode=True),
    "average_pool_valid": nn.AvgPool1d(3, 2, padding=1, count_include_pad=False),
    "global_average_pool": nn.AdaptiveAvgPool1d(1),
    "global_max_pool": nn.AdaptiveMaxPool1d(1),
    "batch_norm": nn.BatchNorm1d(4),
    "layer_norm": nn.LayerNorm([4, 11]),
    "group_norm": nn.GroupNorm(2, 4),
    "instance_norm": nn.InstanceNorm1d(4, affine=True),
    "l2_norm": lambda x: functional.normalize(x, dim=2),
    "concatenate": lambda x: torch.cat([x.tanh(), torch.ones(1, 1, 11), x], 1),
    "slice": lambda x: x[:, 1:, ::3].flip(2),
    "split": lambda x: x.split([3, 8], 2)[1] * x.chunk(2, 1)[0].sum(),
    "reshape": lambda x: x.transpose(1, 2).reshape(x.size(0), -1)[:, [0, 5, 5, -1]],
    "pad": lambda x: functional.pad(x, (2, 1), value=1.5).repeat(1, 2, 1),
    "arithmetic": lambda x: (1 - x) * x[:, :1] / (x.abs() + 2) - x / 3 + (-x),
    "powers": lambda x: (x**2 + 1).sqrt().log() + (x / 4).exp() + x**3 + 2 / (x * x + 1) + x.erf(),
    "clip": lambda x: x.clamp(-1, 0.5) + x.clamp(min=0.2),
    "min_max": lambda x: torch.maximum(x[:, :2], x[:, 2:]) * torch.minimum(x[:, :1], x[:, 3:]),
    "where": lambda x: torch.where(x > 0.5, x.tanh(), 2 * x) + torch.where(x <= 0, x, 1.0),
    "reductions": lambda x: x.amax(1) + x.amin(1) * x.mean(1) + x.logsumexp(1),
    "attention": lambda x: (x @ x.transpose(1, 2) / 9).softmax(-1) @ x,
    "gru_sequence": Composition(lambda x, m: m(x), nn.GRU(11, 3, 2, batch_first=True)),
    "lstm_bidirectional": Composition(
        lambda x, m: m(x)[0], nn.LSTM(11, 3, batch_first=True, bidirectional=True)
    ),
    "rnn": Composition(lambda x, m: m(x)[0], nn.RNN(11, 3, nonlinearity="relu")),
}


def step_lstm(x, hidden, memory, lstm):
    output, state = lstm(x[None], (hidden, memory))
    return output.squeeze(0), *state


# The module, the input shapes and the batch axes.
RECURRENT_NETWORKS = {
    "gru": (
        Composition(lambda x, h, m: m(x[None], h), nn.GRU(5, 3, 2)),
        [(1, 5), (2, 1, 3)],
        [0, 1],
    ),
    "lstm": (Composition(step_lstm, nn.LSTM(5, 3, 2)), [(1, 5), (2, 1, 3), (2, 1, 3)], [0, 1, 1]),
    "gru_cell": (Composition(lambda x, h, m: m(x, h), nn.GRUCell(5, 3)), [(1, 5), (1, 3)], [0, 0]),
    "lstm_cell": (
        Composition(lambda x, h, c, m: m(x, (h, c)), nn.LSTMCell(5, 3)),
        [(1, 5), (1, 3), (1, 3)],
        [0, 0, 0],
    ),
}


def wrap_function(operator):
    return operator if isinstance(operator, nn.Module) else Composition(operator)


@pytest.mark.parametrize("name", OPERATORS)
def test_operator_gradient_matches_torch(name, tmp_path):
    check_export(wrap_function(OPERATORS[name]), [SCAN_SHAPE], tmp_path / "a.onnx", dynamo=False)


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("name", RECURRENT_NETWORKS)
def test_recurrent_gradient_matches_torch(name, is_dynamic, tmp_path):
    module, shapes, batch_axes = RECURRENT_NETWORKS[name]
    batch_axes = batch_axes if is_dynamic else None
    check_export(module, shapes, tmp_path / "a.onnx", batch_axes, dynamo=False)


def run_composite_policy(scan, goal, hidden, memory, encoder, gru, lstm_cell, head):
    features = torch.cat([encoder(scan), goal.clamp(-1, 1)], 1)
    output, hidden = gru(features[None], hidden)
    output, memory = lstm_cell(output.squeeze(0), (hidden[0], memory))
    return head(output), hidden, memory


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_composite_policy_gradient_matches_torch_with_either_exporter(dynamo, tmp_path):
    encoder = nn.Sequential(
        *(nn.Conv1d(2, 4, 5, 2, 2, padding_mode="circular"), nn.SiLU(), nn.BatchNorm1d(4)),
        *(nn.MaxPool1d(2), nn.Conv1d(4, 4, 3, padding=1, groups=2), nn.GELU(), nn.AvgPool1d(2)),
        *(nn.Flatten(), nn.LayerNorm(12), nn.Linear(12, 6), nn.Softplus()),
    )
    head = nn.Sequential(nn.Linear(5, 4), nn.ELU(), nn.Linear(4, 3), nn.Softmax(1))
    module = Composition(run_composite_policy, encoder, nn.GRU(8, 5), nn.LSTMCell(5, 5), head)
    shapes = [(1, 2, 24), (1, 2), (1, 1, 5), (1, 5)]
    check_export(module, shapes, tmp_path / "a.onnx", dynamo=dynamo)


def test_network_without_batch_axis_matches_torch(tmp_path):
    module = nn.Sequential(nn.Linear(5, 4), nn.ReLU(), nn.Linear(4, 2))
    check_export(module, [(5,)], tmp_path / "a.onnx", dynamo=False)


def test_squeeze_of_dynamic_axis_matches_torch(tmp_path):
    module = Composition(lambda x: (2 * x).squeeze(0).tanh())
    check_export(module, [(1, 5)], tmp_path / "a.onnx", [0], dynamo=False)


@pytest.mark.parametrize("head", [nn.Identity(), nn.Softmax(1), nn.Sigmoid()])
def test_convolutional_classifier_has_gradients_of_its_logits(head, tmp_path):
    convolution = nn.Sequential(nn.Unflatten(1, (1, 24)), nn.Conv1d(1, 3, 5, padding=2), nn.ReLU())
    module = nn.Sequential(convolution, nn.MaxPool1d(4), nn.Flatten(), nn.Linear(18, 4))
    path = tmp_path / "a.onnx"
    exported = randomize_module(nn.Sequential(module, head))
    torch.onnx.export(exported, (torch.ones(1, 24),), path, dynamo=False)
    model = pickle.loads(pickle.dumps(ra.load_model(path, ACTIONS)))
    assert isinstance(model, GraphClassifier)
    frames = np.random.default_rng(0).uniform(0.2, 1, (9, 24)).astype(np.float32)
    scores, compute_gradient = model.compute_vjp(frames)
    expected, compute_expected_gradient = ra.load_model(module, ACTIONS).compute_vjp(frames)
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    weights = np.tile(np.float32([1, -1, 0, 2]), (2, len(frames), 1))
    np.testing.assert_allclose(
        compute_gradient(weights), compute_expected_gradient(weights), 0, 1e-5
    )
