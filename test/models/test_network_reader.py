"""`read_network` on graphs built node by node, against onnxruntime on one row per call."""

import pickle

import numpy as np
import onnx
import pytest

import robonav_adv as ra
from robonav_adv.models import operators
from robonav_adv.models.graph.executor import GraphNetwork
from robonav_adv.models.network import DifferentiableNetwork
from robonav_adv.models.onnx.network import read_network

from support.onnx_graphs import GraphBuilder, start_session

FRAMES = np.random.default_rng(1).uniform(0, 4, (9, 24)).astype(np.float32)


def check_outputs(network, path):
    """Assert that `network` has the first output of the file at `path`, and return its name."""
    session = start_session(path)
    name = session.get_outputs()[0].name
    expected = [session.run([name], {"ranges": frame[None]})[0].ravel() for frame in FRAMES]
    for copy in (network, pickle.loads(pickle.dumps(network))):
        actual = copy.compute_outputs({"ranges": FRAMES})[name]
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
        assert copy.compute_outputs({"ranges": FRAMES[:0]})[name].shape == (0, actual.shape[1])
    return name


@pytest.mark.parametrize("auto_pad", ["VALID", "SAME_UPPER", "SAME_LOWER"])
def test_channels_last_convolution_has_finite_difference_gradient(auto_pad, tmp_path):
    """tf2onnx converts a Conv1D to a transposed Conv2D of height 1."""
    graph = GraphBuilder(batch_size=1)
    x = graph.add_node("Unsqueeze", graph.add_node("Reshape", "ranges", [1, 12, 2]), [1])
    x = graph.add_node("Transpose", x, perm=[0, 3, 1, 2])
    kernel = graph.rng.normal(size=(3, 2, 1, 3)) / 9
    x = graph.add_node("Conv", x, kernel, strides=[1, 2], auto_pad=auto_pad)
    x = graph.add_node("Squeeze", graph.add_node("Transpose", x, perm=[0, 2, 3, 1]), [1])
    x = graph.add_node("Tanh", graph.add_node("Add", x, graph.rng.normal(size=3)))
    x = graph.add_linear(graph.add_node("Flatten", x), 15 if auto_pad == "VALID" else 18, 1)
    path = graph.save(tmp_path / "a.onnx", x)
    network = read_network(path)
    _, compute_gradients = network.compute_vjp({"ranges": FRAMES[:1]}, check_outputs(network, path))
    steps = np.eye(24, dtype=np.float32) / 100
    upper, lower = (network.compute_outputs({"ranges": FRAMES[0] + s})[x] for s in (steps, -steps))
    gradient = compute_gradients(np.ones((1, 1), np.float32))["ranges"]
    np.testing.assert_allclose(gradient, (upper - lower).T * 50, atol=1e-4)
    names = [type(node.operator).__name__ for node in network.graph.nodes]
    assert names[-4:] == ["Gather", "BlockAffine", "Tanh", "Affine"]


def test_gru_with_reset_before_linear_matches_onnxruntime(tmp_path):
    graph = GraphBuilder(batch_size=1)
    weights = [graph.rng.normal(size=s) / 4 for s in ((1, 9, 6), (1, 9, 3), (1, 18))]
    sequence = graph.add_node("Reshape", "ranges", [4, 1, 6])
    output = graph.add_node("GRU", sequence, *weights, hidden_size=3, direction="reverse")
    network = read_network(path := graph.save(tmp_path / "a.onnx", output))
    assert isinstance(network, GraphNetwork)
    check_outputs(network, path)


def test_integer_action_has_logits_when_unused_outputs_are_dropped(tmp_path):
    """The outputs of a Stable-Baselines3 PPO policy: the action and its log-probability."""
    graph = GraphBuilder()
    logits = graph.add_linear(graph.add_hidden_layer(), 8, 4)
    normalized = graph.add_node("Sub", logits, graph.add_node("ReduceLogSumExp", logits, axes=[-1]))
    action = graph.add_node("ArgMax", graph.add_node("Softmax", normalized), axis=1)
    log_probability = graph.add_node("GatherElements", normalized, action, axis=1)
    path = graph.save(tmp_path / "a.onnx", action, log_probability)
    complete, network = read_network(path), read_network(path, output_names=[action])
    assert complete.output_sizes == {action: 1, log_probability: 1}
    assert complete.integer_outputs == network.integer_outputs == {action}
    check_outputs(complete, path)
    check_outputs(network, path)
    scores, _ = network.compute_vjp({"ranges": FRAMES}, network.score_outputs[action])
    (expected,) = start_session(graph.save(path, logits)).run(None, {"ranges": FRAMES})
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    assert np.isnan(network.compute_outputs({"ranges": FRAMES * np.nan})[action]).all()


@pytest.mark.parametrize("batch_size", ["frames", 1])
@pytest.mark.parametrize(
    ("add_output", "is_batched"),
    [
        (lambda g, x: x, True),
        (lambda g, x: g.add_node("Transpose", x), True),
        (lambda g, x: g.add_node("Reshape", x, [1, 24]), False),
        (lambda g, x: g.add_node("CumSum", x, 0), False),
    ],
)
def test_unsupported_graph_is_batched_only_if_rows_are_independent(
    add_output, is_batched, batch_size, tmp_path, monkeypatch
):
    graph = GraphBuilder(batch_size=batch_size)
    path = graph.save(tmp_path / "a.onnx", add_output(graph, graph.add_node("Sin", "ranges")))
    network = read_network(path)
    assert not isinstance(network, DifferentiableNetwork)
    check_outputs(network, path)
    session_class, calls = type(start_session(path)), []
    run = session_class.run
    monkeypatch.setattr(session_class, "run", lambda *x: calls.append(x) or run(*x))
    network.compute_outputs({"ranges": FRAMES})
    assert len(calls) == (1 if is_batched else len(FRAMES))


def test_network_runs_in_onnxruntime_when_interpretation_differs(tmp_path, monkeypatch):
    graph = GraphBuilder()
    path = graph.save(tmp_path / "a.onnx", graph.add_node("Tanh", graph.add_hidden_layer()))
    monkeypatch.setattr(operators.Tanh, "forward", lambda self, x: np.tanh(x) + np.float32(1e-3))
    network = read_network(path)
    assert not isinstance(network, DifferentiableNetwork)
    check_outputs(network, path)


def test_piecewise_constant_network_has_no_gradients(tmp_path):
    graph = GraphBuilder()
    output = graph.add_node("Where", graph.add_node("Less", "ranges", 1.0), 0.0, 1.0)
    network = read_network(path := graph.save(tmp_path / "a.onnx", output))
    assert not isinstance(network, DifferentiableNetwork)
    check_outputs(network, path)


@pytest.mark.parametrize(
    "add_noise",
    [
        lambda g, x: g.add_node("Add", x, g.add_node("RandomNormalLike", x, scale=1e-9)),
        lambda g, x: g.add_node("Dropout", x, 0.5, True),
    ],
)
def test_read_network_rejects_random_output(add_noise, tmp_path):
    graph = GraphBuilder()
    path = graph.save(tmp_path / "a.onnx", add_noise(graph, graph.add_hidden_layer()))
    with pytest.raises(ra.InputError, match=r"a\.onnx: .* expected a deterministic network"):
        read_network(path)


def test_read_network_loads_external_data_and_names_missing_file(tmp_path):
    graph = GraphBuilder()
    reference = graph.save(tmp_path / "reference.onnx", graph.add_hidden_layer())
    path, options = tmp_path / "a.onnx", {"location": "weights.data", "size_threshold": 0}
    onnx.save(onnx.load(reference), path, save_as_external_data=True, **options)
    network = read_network(path)
    assert isinstance(network, GraphNetwork)
    (tmp_path / "weights.data").unlink()
    check_outputs(network, reference)
    with pytest.raises(ra.InputError, match=r"weights\.data.* expected it beside"):
        read_network(path)


def test_dynamic_beam_axis_takes_expected_input_size(tmp_path):
    graph = GraphBuilder()
    proto = onnx.load(graph.save(tmp_path / "a.onnx", graph.add_node("Tanh", "ranges")))
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "beams"
    onnx.save(proto, path := tmp_path / "a.onnx")
    network = read_network(path, {"ranges": 24})
    assert network.input_sizes == {"ranges": 24}
    check_outputs(network, path)


def test_compute_vjp_returns_requested_gradients_only(shared):
    network = read_network(shared / "policies/gru/network.onnx")
    rng, cotangent = np.random.default_rng(0), np.ones((3000, 2), np.float32)
    inputs = {name: rng.random((3000, n), np.float32) for name, n in network.input_sizes.items()}
    output, compute_gradients = network.compute_vjp(inputs, "action", ("observation",))
    expected = network.compute_vjp(inputs, "action")[1](cotangent)["observation"]
    assert list(compute_gradients(cotangent)) == ["observation"]
    np.testing.assert_array_equal(compute_gradients(cotangent)["observation"], expected)
    np.testing.assert_allclose(network.compute_outputs(inputs)["action"], output, atol=1e-5)
    last_output, vjp = network.compute_vjp({name: x[-1:] for name, x in inputs.items()}, "action")
    np.testing.assert_allclose(last_output, output[-1:], atol=1e-5)
    np.testing.assert_allclose(vjp(cotangent[:1])["observation"], expected[-1:], atol=1e-5)
