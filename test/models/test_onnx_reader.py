"""Import of ONNX files from the torch and scikit-learn exporters, and of invalid files."""

import pickle

import numpy as np
import onnx
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn

import robonav_adv as ra
from robonav_adv.models import Dense, DifferentiableModel, list_builtin_models
from robonav_adv.models.load import BUILTIN_MODEL_DIRECTORY
from robonav_adv.models.onnx.writer import to_onnx

from support.networks import ACTIONS
from support.onnx_graphs import GraphBuilder, start_session

pytestmark = pytest.mark.filterwarnings("ignore")


class InputScaling(nn.Module):
    def forward(self, ranges):
        return (ranges.clamp(max=3.0) - torch.linspace(1, 2, 24, dtype=ranges.dtype)) / 1.5


class MatMulLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(24, 4)), nn.Parameter(torch.randn(4))

    def forward(self, ranges):
        return ranges @ self.weight + self.bias


class ResidualNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.out = nn.Linear(24, 24), nn.Linear(24, 4)

    def forward(self, ranges):
        return self.out(ranges + self.inner(ranges).sin())


def build_mlp(activation, *final_step):
    return nn.Sequential(nn.Linear(24, 16), activation, nn.Dropout(), nn.Linear(16, 4), *final_step)


OPERATORS = ["Add", "Sub", "Mul", "Div", "Relu", "Sigmoid", "Neg", "Min", "Max", "Softmax", "Abs"]
NETWORKS = {
    "relu": lambda: build_mlp(nn.ReLU()),
    "tanh and softmax": lambda: build_mlp(nn.Tanh(), nn.Softmax(dim=1)),
    "sigmoid and log softmax": lambda: build_mlp(nn.Sigmoid(), nn.LogSoftmax(dim=-1)),
    "scaled": lambda: nn.Sequential(InputScaling(), build_mlp(nn.ReLU())),
    "batch norm": lambda: nn.Sequential(nn.BatchNorm1d(24), build_mlp(nn.ReLU6())),
    "matmul": MatMulLayer,
    "float64": lambda: build_mlp(nn.ReLU()).double(),
}


def export_module(module, path, dynamo=False):
    example = torch.ones(1, 24, dtype=next(module.parameters()).dtype)
    torch.onnx.export(module.eval(), (example,), path, dynamo=dynamo, verbose=False)
    return path


def to_log_probabilities(scores):
    return torch.log_softmax(torch.as_tensor(scores).double(), dim=1).detach().numpy()


@pytest.mark.parametrize(
    ("name", "dynamo"),
    [
        *((name, False) for name in NETWORKS),
        *(
            pytest.param(name, True, marks=pytest.mark.slow)
            for name in ("tanh and softmax", "scaled")
        ),
    ],
)
def test_torch_mlp_export_is_dense_with_torch_gradients(name, dynamo, tmp_path, drive):
    torch.manual_seed(0)
    module, frames = NETWORKS[name](), drive.ranges[:20]
    model = ra.load_model(export_module(module, tmp_path / "model.onnx", dynamo), ACTIONS)
    assert isinstance(model, Dense)
    scores, compute_gradient = model.compute_vjp(frames)
    expected, compute_expected_gradient = ra.load_model(module, ACTIONS).compute_vjp(frames)
    assert to_log_probabilities(scores) == pytest.approx(to_log_probabilities(expected), abs=1e-4)
    weights = np.tile(np.float32([[1, -1, 0, 0]]), (2, 20, 1))
    assert compute_gradient(weights) == pytest.approx(compute_expected_gradient(weights), abs=1e-5)


def test_unsupported_graph_has_scores_and_black_box_attacks(tmp_path, drive):
    torch.manual_seed(1)
    module, frames = ResidualNetwork(), drive.ranges[:9]
    model = ra.load_model(export_module(module, tmp_path / "residual.onnx"), ACTIONS)
    assert model.compute_scores(frames) == pytest.approx(
        module(torch.tensor(frames)).detach().numpy(), abs=1e-5
    )
    with pytest.raises(ra.InputError, match="blackbox or worst"):
        ra.attacks.PGD()(model, frames, ra.Threat(epsilon=0.5))
    assert ra.attacks.Worst()(model, frames, ra.Threat(epsilon=1)).flipped.all()


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("estimator_type", ["mlp", "mlp64", "numbered mlp", "forest", "svm"])
def test_scikit_learn_export_matches_estimator_decisions(
    estimator_type, zipmap, tmp_path, drive, robot
):
    from skl2onnx import to_onnx as convert_estimator
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

    frames = drive.ranges[::2]
    actions = np.concatenate([np.arange(4), robot.compute_rule_actions(frames)[4:]])
    labels = actions if "numbered" in estimator_type else np.array(ACTIONS)[actions]
    final_step = {"forest": RandomForestClassifier(5, random_state=0), "svm": SVC()}.get(
        estimator_type, MLPClassifier((8,), max_iter=60, learning_rate_init=0.02, random_state=0)
    )
    estimator = (
        make_pipeline(StandardScaler(), final_step) if "mlp" in estimator_type else final_step
    )
    estimator.fit(frames, labels)
    example = frames[:1].astype(np.float64 if estimator_type == "mlp64" else np.float32)
    options = (
        {}
        if estimator_type == "svm"
        else {id(final_step): {"zipmap": zipmap and estimator_type != "mlp64"}}
    )
    onnx.save(convert_estimator(estimator, example, options=options), tmp_path / "model.onnx")
    expected = estimator.predict(frames)
    expected = np.array(ACTIONS)[expected] if "numbered" in estimator_type else expected
    for source in (tmp_path / "model.onnx", estimator):
        model = ra.load_model(source, ACTIONS if "numbered" in estimator_type else None)
        assert isinstance(model, DifferentiableModel) == (
            "mlp" in estimator_type and source is not estimator
        )
        assert np.array_equal(np.array(model.classes)[model.predict_classes(frames)], expected)
        assert pickle.loads(pickle.dumps(model)).classes == model.classes


@pytest.mark.parametrize("name", list_builtin_models())
def test_builtin_model_matches_onnxruntime_and_round_trips(name, drive, tmp_path):
    model = ra.load_model(name)
    assert isinstance(model, Dense)
    path = BUILTIN_MODEL_DIRECTORY / f"{name}.onnx"
    onnx.checker.check_model(path, full_check=True)
    (expected,) = start_session(path).run(None, {"ranges": drive.ranges})
    tolerance = 1e-5 * float(np.abs(expected).max())
    assert model.compute_scores(drive.ranges) == pytest.approx(expected, abs=tolerance)
    assert to_onnx(model).SerializeToString() == path.read_bytes()
    onnx.save(to_onnx(model), tmp_path / "reloaded.onnx")
    reloaded = ra.load_model(tmp_path / "reloaded.onnx")
    assert np.array_equal(reloaded.compute_scores(drive.ranges), model.compute_scores(drive.ranges))
    assert np.array_equal(reloaded.metadata.training_hashes, model.metadata.training_hashes)


def test_load_model_requires_matching_classes_for_unnamed_outputs(tmp_path):
    path = export_module(build_mlp(nn.ReLU()), tmp_path / "model.onnx")
    with pytest.raises(ra.InputError, match="`model_classes`"):
        ra.load_model(path)
    with pytest.raises(ra.InputError, match=r"shape \(2, 4\); expected \(2, 3\)"):
        ra.load_model(path, "a,b,c")


class _FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("name", ["model.pt", "model.pkl", "disguised.onnx"])
def test_load_model_rejects_pickle_without_executing_it(name, tmp_path):
    (tmp_path / name).write_bytes(pickle.dumps(_FileCreatingPickle(tmp_path / "executed")))
    with pytest.raises(ra.InputError, match=r"torch\.onnx\.export"):
        ra.load_model(tmp_path / name)
    assert not (tmp_path / "executed").exists()


def test_load_model_rejects_layer_above_unit_limit(tmp_path):
    wide = nn.Sequential(nn.Linear(24, 9000), nn.ReLU(), nn.Linear(9000, 4))
    with pytest.raises(ra.InputError, match="units in a layer"):
        ra.load_model(export_module(wide, tmp_path / "wide.onnx"), ACTIONS)


@pytest.mark.parametrize("operator", ["Max", "Min", "Sum", "Mean"])
def test_load_model_rejects_omitted_variadic_input(operator, tmp_path):
    builder = GraphBuilder()
    logits = builder.add_linear(builder.add_node(operator, "ranges", "", 3.0), 24, 4)
    with pytest.raises(ra.InputError, match=f"{operator} has the inputs .* expected no empty name"):
        ra.load_model(builder.save(tmp_path / "model.onnx", logits), ACTIONS)


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    torch.manual_seed(2)
    module = nn.Sequential(
        InputScaling(), nn.Linear(24, 4), nn.Tanh(), nn.Linear(4, 4), nn.Softmax(1)
    )
    return onnx.load(export_module(module, tmp_path_factory.mktemp("onnx") / "seed.onnx"))


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_mutated_graph_matches_onnxruntime_or_is_rejected(graph, tmp_path, drive, data):
    mutant = onnx.ModelProto()
    mutant.CopyFrom(graph)
    node = data.draw(st.sampled_from(list(mutant.graph.node)))
    mutation = data.draw(
        st.sampled_from(["operator", "swap", "skip", "attribute", "output", "bytes", "truncate"])
    )
    if mutation == "operator":
        node.op_type = data.draw(st.sampled_from(OPERATORS))
    elif mutation == "swap":
        node.input.reverse()
    elif mutation == "skip" and node.input:
        node.input[0] = mutant.graph.input[0].name
    elif mutation == "attribute":
        for attribute in node.attribute:
            attribute.i, attribute.f = data.draw(st.integers(-1, 1)), data.draw(st.floats(-2, 2))
    elif mutation == "output":
        mutant.graph.output[0].name = node.output[0]
    content = bytearray(mutant.SerializeToString())
    byte_index = data.draw(st.integers(0, len(content) - 1))
    if mutation == "bytes":
        content[byte_index] = data.draw(st.integers(0, 255))
    content = bytes(content[:byte_index] if mutation == "truncate" else content)
    (tmp_path / "mutant.onnx").write_bytes(content)
    try:
        model = ra.load_model(tmp_path / "mutant.onnx", ACTIONS)
    except ra.InputError as error:
        assert "mutant.onnx" in str(error)
        return
    session, frames = start_session(content), drive.ranges[::60]
    expected = np.concatenate(
        [session.run(None, {session.get_inputs()[0].name: f[None]})[0] for f in frames]
    )
    selected_scores = expected[np.arange(len(frames)), model.predict_classes(frames)]
    assert selected_scores == pytest.approx(expected.max(axis=1), abs=1e-5, nan_ok=True)
