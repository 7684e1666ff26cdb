"""Decisions and proofs of ONNX models, compared with onnxruntime on one frame per call."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import robonav_adv as ra
from robonav_adv.models import Dense, list_builtin_models
from robonav_adv.models.backends.onnxruntime import create_session
from robonav_adv.models.load import BUILTIN_MODEL_DIRECTORY
from robonav_adv.models.objectives import Misclassification
from robonav_adv.robot.spaces import NO_ACTION
from robonav_adv.verification.branch_and_bound import run_branch_and_bound
from robonav_adv.verification.certified_radius import compute_certified_radius

from support.networks import ACTIONS
from support.onnx_graphs import GraphBuilder, compute_reference_decisions

FRAMES = np.random.default_rng(0).uniform(0.4, 4.8, (60, 24)).astype(np.float32)
THREAT = ra.Threat(epsilon=0.1)


def add_argmax(graph, scores, **attributes):
    return graph.add_node("ArgMax", scores, axis=1, keepdims=0, **attributes)


def add_categorical_head(graph, logits, hidden):
    """The outputs of a Stable-Baselines3 PPO or A2C policy: action, value and log-probability."""
    normalized = graph.add_node("Sub", logits, graph.add_node("ReduceLogSumExp", logits, axes=[-1]))
    action = graph.add_node("ArgMax", graph.add_node("Softmax", normalized), axis=1)
    log_probability = graph.add_node("GatherElements", normalized, action, axis=1)
    return action, graph.add_linear(hidden, 8, 1), log_probability


def add_dueling_head(graph, logits, hidden, reduction, has_value_layer):
    if has_value_layer:
        hidden = graph.add_node("Relu", graph.add_linear(hidden, 8, 8))
    total = graph.add_node("Add", graph.add_linear(hidden, 8, 1), logits)
    return [graph.add_node("Sub", total, graph.add_node(reduction, logits, axes=[1]))]


def add_binary_head(graph, hidden):
    """The label of a binary scikit-learn MLPClassifier."""
    probability = graph.add_node("Sigmoid", graph.add_linear(hidden, 8, 1))
    both = graph.add_node("Concat", graph.add_node("Sub", 1.0, probability), probability, axis=1)
    return [add_argmax(graph, both)]


# Each takes the graph, its 4 logits and its 8 hidden units, and returns the output names.
HEADS = {
    "logits": lambda g, z, h: [z],
    "softmax": lambda g, z, h: [g.add_node("Softmax", z), g.add_linear(h, 8, 1)],
    "log_softmax": lambda g, z, h: [g.add_node("LogSoftmax", z)],
    "exp_log_softmax": lambda g, z, h: [g.add_node("Exp", g.add_node("LogSoftmax", z))],
    "sigmoid": lambda g, z, h: [g.add_node("Sigmoid", z)],
    "tanh": lambda g, z, h: [g.add_node("Tanh", z)],
    "argmax": lambda g, z, h: [g.add_node("Reshape", add_argmax(g, z), [-1])],
    "last_argmax": lambda g, z, h: [add_argmax(g, g.add_node("Sigmoid", z), select_last_index=1)],
    "float_action": lambda g, z, h: [g.add_node("Cast", add_argmax(g, z), to=TensorProto.FLOAT)],
    "lookup": lambda g, z, h: [g.add_node("Gather", [2, 0, 3, 1], add_argmax(g, z))],
    "slice": lambda g, z, h: [g.add_node("Slice", g.add_linear(h, 8, 5), [1], [5], [1])],
    "categorical": add_categorical_head,
    "dueling_mean": lambda g, z, h: add_dueling_head(g, z, h, "ReduceMean", False),
    "dueling_deep": lambda g, z, h: add_dueling_head(g, z, h, "ReduceMean", True),
    "dueling_max": lambda g, z, h: add_dueling_head(g, z, h, "ReduceMax", True),
    "binary_label": lambda g, z, h: add_binary_head(g, h),
    "binary_probability": lambda g, z, h: [g.add_node("Sigmoid", g.add_linear(h, 8, 1))],
    "binary_threshold": lambda g, z, h: [
        g.add_node("Greater", g.add_node("Sigmoid", g.add_linear(h, 8, 1)), 0.5)
    ],
}
# Each takes the graph and a tensor of 8 units, and returns another such tensor.
TRANSFORMS = [
    lambda g, x: g.add_node(g.rng.choice(["Relu", "Tanh", "Sigmoid", "Neg", "Abs"]), x),
    lambda g, x: g.add_node(
        g.rng.choice(["Add", "Sub", "Mul", "Div", "Min", "Max"]),
        *[x, g.rng.normal(size=g.rng.choice([1, 8]))][:: g.rng.choice([1, -1])],
    ),
    lambda g, x: g.add_node("Sub", g.add_node("Add", x, 1e6), 1e6),
    lambda g, x: g.add_node("Clip", x, *g.rng.normal(size=2)),
    lambda g, x: g.add_node("Softmax", x, axis=int(g.rng.integers(-2, 2))),
    lambda g, x: g.add_node("Sub", x, g.add_node("ReduceMean", x, axes=[g.rng.choice(2)])),
    lambda g, x: g.add_node("Add", x, g.add_node("Relu", g.add_linear(x, 8, 8))),
    lambda g, x: g.add_node("Gather", x, g.rng.integers(-8, 8, 8), axis=1),
    lambda g, x: g.add_node("BatchNormalization", x, *g.rng.uniform(0.1, 2, (4, 8))),
    lambda g, x: g.add_node("Scaler", x, domain="ai.onnx.ml", offset=[0.5], scale=[-3.0]),
    lambda g, x: g.add_node("Gelu", x, domain="com.microsoft"),
    lambda g, x: g.add_node(
        "Cast", g.add_node("Cast", x, to=int(g.rng.choice([6, 10, 11]))), to=TensorProto.FLOAT
    ),
    lambda g, x: g.add_node(
        "Gemm", x, g.rng.normal(size=(8, 8)), 1.0, alpha=-0.5, beta=2.0, transB=1
    ),
    lambda g, x: g.add_node(
        "Flatten", g.add_node("Transpose", g.add_node("Reshape", x, [-1, 2, 4]), perm=[0, 2, 1])
    ),
]


def load_head(graph, hidden, head_name, path, scale=1.0):
    graph.save(path, *HEADS[head_name](graph, graph.add_linear(hidden, 8, 4, scale), hidden))
    return ra.load_model(path, ACTIONS[:2] if "binary" in head_name else ACTIONS)


def check_certified_radii(model, path):
    """Assert that onnxruntime keeps each decision within its certified radius. Return the radii."""
    frames = FRAMES[:12]
    radii = compute_certified_radius(model, frames, THREAT).astype(np.float32)
    decisions = model.predict_classes(frames)
    _, compute_gradient = model.compute_vjp(frames)
    signs = [np.random.default_rng(1).choice(np.float32([-1, 1]), frames.shape)]
    identity = np.eye(len(model.classes), dtype=np.float32)
    signs += [np.sign(compute_gradient(row - identity[decisions])) for row in identity]
    for sign in signs:
        perturbed = (frames + radii[:, None] * sign).clip(0.4, 4.8)
        assert np.array_equal(compute_reference_decisions(path, perturbed), decisions)
    return radii


@pytest.mark.parametrize(
    "name", ["embedding_mul", "final_sigmoid", "softmax_axis0_large", "weight_cast_half"]
)
def test_decisions_equal_onnxruntime_on_recording(name, shared, uci):
    path = shared / f"cases/graphs/{name}.onnx"
    model, expected = ra.load_model(path, ACTIONS), compute_reference_decisions(path, uci.ranges)
    assert np.array_equal(model.predict_classes(uci.ranges), expected)
    assert np.array_equal(model.compute_scores(uci.ranges).argmax(axis=1), expected)


@pytest.mark.parametrize("name", list_builtin_models())
def test_builtin_model_equals_onnxruntime_without_deferring_to_it(name, uci):
    model = ra.load_model(name)
    assert type(model) is Dense
    expected = compute_reference_decisions(BUILTIN_MODEL_DIRECTORY / f"{name}.onnx", uci.ranges)
    assert np.array_equal(model.predict_classes(uci.ranges), expected)


@pytest.mark.parametrize("head_name", HEADS)
def test_relu_network_has_gradients_and_proofs_with_any_head(head_name, tmp_path):
    graph, path = GraphBuilder(), tmp_path / "model.onnx"
    model = pickle.loads(pickle.dumps(load_head(graph, graph.add_hidden_layer(), head_name, path)))
    decisions = compute_reference_decisions(path, FRAMES)
    assert np.array_equal(model.predict_classes(FRAMES), decisions)
    attacked = ra.attacks.PGD()(model, FRAMES, ra.Threat(epsilon=1))
    assert (compute_reference_decisions(path, attacked.ranges) != decisions).mean() > 0.5
    assert np.median(check_certified_radii(model, path)) > 0.02
    region = ra.Threat(epsilon=0.2).build_region(FRAMES)
    objective = Misclassification(decisions, len(model.classes))
    result = run_branch_and_bound(model, region, objective, 5)
    assert result.verified.any()
    assert (result.verified | result.falsified).mean() > 0.9


@pytest.mark.parametrize("seed", range(150))
def test_generated_graph_has_onnxruntime_decisions_and_sound_proofs(seed, tmp_path):
    graph = GraphBuilder(seed, opset=(12, 13, 17)[seed % 3], batch_size=("frames", 1)[seed % 2])
    hidden, path = graph.add_hidden_layer(), tmp_path / "model.onnx"
    for transform in graph.rng.choice(TRANSFORMS, graph.rng.integers(1, 4)):
        hidden = transform(graph, hidden)
    head_name, scale = graph.rng.choice(list(HEADS)), graph.rng.choice([1e-7, 1, 1, 100])
    try:
        model = load_head(graph, hidden, head_name, path, scale)
    except ra.InputError as error:
        # A generated division by zero.
        assert "NaN scores" in str(error)
        return
    expected, decisions = compute_reference_decisions(path, FRAMES), model.predict_classes(FRAMES)
    is_finite = np.isfinite(model.compute_scores(FRAMES)).all(axis=1)
    assert np.array_equal(decisions, np.where(is_finite, expected, NO_ACTION))
    if isinstance(model, Dense):
        assert is_finite.all()
        if not {type(layer).__name__ for layer in model.layers} & {"Tanh", "Sigmoid"}:
            check_certified_radii(model, path)


@pytest.mark.parametrize(
    ("operators", "logits"),
    [
        (["Sigmoid"], [20, 30]),
        (["Sigmoid"], [-300, -200]),
        (["Sigmoid"], [0, 1e-9]),
        (["Tanh"], [11, 15]),
        (["Softmax"], [0, 1e-9]),
        (["LogSoftmax"], [0, 1e-9]),
        (["Add", "Sub"], [0, 0.01]),
    ],
)
def test_larger_logit_is_not_proved_when_float32_outputs_tie(operators, logits, tmp_path):
    graph = GraphBuilder()
    output = graph.add_node("Gemm", "ranges", np.zeros((24, 2)), np.float32(logits))
    for operator in operators:
        constants = [1e6] if operator in ("Add", "Sub") else []
        output = graph.add_node(operator, output, *constants)
    model = ra.load_model(graph.save(tmp_path / "model.onnx", output), ACTIONS[:2])
    assert model.predict_classes(FRAMES[:1]).tolist() == [0]
    assert model.compute_vjp(FRAMES[:1])[0].argmax() == 0
    region, objective = THREAT.build_region(FRAMES[:1]), Misclassification(np.array([1]), 2)
    assert not run_branch_and_bound(model, region, objective, 1).verified.any()


@pytest.mark.parametrize(
    ("operator", "compute_expected"),
    [("Sigmoid", lambda x: 0.5 + 0.5 * np.tanh(x / 2)), ("Tanh", np.tanh)],
)
def test_onnxruntime_activation_error_is_within_assumed_bound(operator, compute_expected, tmp_path):
    graph = GraphBuilder()
    path = graph.save(tmp_path / "model.onnx", graph.add_node(operator, "ranges"))
    inputs = np.linspace(-25, 25, 2_400_000, dtype=np.float32).reshape(-1, 24)
    (outputs,) = create_session(onnx.load(path), []).run(None, {"ranges": inputs})
    assert np.abs(outputs - compute_expected(inputs.astype(np.float64))).max() < 5e-7


def test_value_output_before_logits_is_ignored(tmp_path):
    graph = GraphBuilder()
    hidden = graph.add_hidden_layer()
    logits, value = graph.add_linear(hidden, 8, 4), graph.add_linear(hidden, 8, 1)
    model = ra.load_model(graph.save(tmp_path / "both.onnx", value, hidden, logits), ACTIONS)
    expected = compute_reference_decisions(graph.save(tmp_path / "logits.onnx", logits), FRAMES)
    assert isinstance(model, Dense)
    assert np.array_equal(model.predict_classes(FRAMES), expected)


def test_fixed_batch_is_interpreted_unless_its_rows_are_dependent(tmp_path):
    graph = GraphBuilder(batch_size=8)
    logits = graph.add_linear(graph.add_hidden_layer(), 8, 4)
    assert isinstance(ra.load_model(graph.save(tmp_path / "a.onnx", logits), ACTIONS), Dense)
    path = graph.save(tmp_path / "b.onnx", graph.add_node("Softmax", logits, axis=0))
    with pytest.raises(ra.InputError, match="depend on the other frames"):
        ra.load_model(path, ACTIONS)


@pytest.mark.parametrize("head_name", ["logits", "argmax", "lookup", "one_hot", "offset"])
def test_non_finite_scores_give_no_decision_behind_any_head(head_name, tmp_path):
    graph = GraphBuilder()
    logits = graph.add_linear(graph.add_node("Sqrt", graph.add_node("Sub", "ranges", 0.1)), 24, 4)
    heads = HEADS | {
        "one_hot": lambda g, z, h: [g.add_node("OneHot", add_argmax(g, z), 4, [0.0, 1.0])],
        "offset": lambda g, z, h: [g.add_node("Sub", 3, add_argmax(g, z))],
    }
    path = graph.save(tmp_path / "model.onnx", *heads[head_name](graph, logits, None))
    model, frames = ra.load_model(path, ACTIONS), FRAMES[:3].copy()
    expected = compute_reference_decisions(path, frames)
    frames[1, 0], expected[1] = 0.05, NO_ACTION
    assert np.array_equal(model.predict_classes(frames), expected)
    assert np.isfinite(model.compute_scores(frames)).all(axis=1).tolist() == [True, False, True]
