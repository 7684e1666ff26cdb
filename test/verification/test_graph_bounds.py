"""Graph bounds against the float32 executor, on sampled and optimized inputs."""

import itertools

import numpy as np
import pytest

from robonav_adv.models import operators
from robonav_adv.models.graph.executor import GraphNetwork
from robonav_adv.models.graph.operator_graph import OperatorGraph, Value, concatenate_values
from robonav_adv.robot.spaces import ContinuousActionSpace
from robonav_adv.verification.graph import functions, nonlinear
from robonav_adv.verification.graph.input_set import InputSet, SensorLimit
from robonav_adv.verification.graph.propagation import RELAXATIONS, GraphBounds
from robonav_adv.verification.graph.stream_bounds import bound_deviation

INPUT_SIZE, WIDTH, FRAME_COUNT = 3, 12, 8
SLOPES = np.linspace(-1, 2, WIDTH, dtype=np.float32)


def apply_unary(operator):
    return lambda x: x.apply_operator(operator)


def apply_to_positive(operator):
    return lambda x: x.apply_clip(0.3, 9).apply_operator(operator)


def reverse_units(x):
    return x.select_units(np.arange(WIDTH)[::-1])


def apply_convolution(x):
    windows = x.select_units(np.arange(0, 8, 2)[:, None] + np.arange(4))
    weight, bias = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32), SLOPES
    return windows.apply_operator(operators.BlockAffine(weight, bias), size=WIDTH)


LAYERS = {
    "relu": apply_unary(operators.Relu()),
    "leaky relu": apply_unary(operators.LeakyRelu(SLOPES)),
    "clip": lambda x: x.apply_clip(np.where(SLOPES > 0, -0.3, -np.inf), 0.4),
    "tanh": apply_unary(operators.Tanh()),
    "sigmoid": apply_unary(operators.Sigmoid()),
    "elu": apply_unary(operators.Elu(np.abs(SLOPES))),
    "softplus": apply_unary(operators.Softplus()),
    "erf": apply_unary(operators.Erf()),
    "exp": lambda x: x.apply_clip(-9, 1).apply_operator(operators.Exp()),
    "log": apply_to_positive(operators.Log()),
    "square": apply_unary(operators.Power(2.0)),
    "cube": apply_unary(operators.Power(3.0)),
    "inverse root": apply_to_positive(operators.Power(-0.5)),
    "normalization": lambda x: x.apply_scale(SLOPES, SLOPES[::-1]),
    "convolution": apply_convolution,
    "max pooling": lambda x: x.apply_operator(operators.SegmentMax(3), size=WIDTH // 3),
    "product": lambda x: x * reverse_units(x).apply_operator(operators.Sigmoid()),
    "residual": lambda x: x + x.apply_operator(operators.Relu()) - reverse_units(x),
    "concat": lambda x: concatenate_values([x, x.create_constant([1, -2]), x.apply_clip(0, 1)]),
    "where": lambda x: x.apply_operator(operators.Step()).apply_operator(
        operators.Where(), x.apply_scale(0.5), reverse_units(x)
    ),
    "argmax": lambda x: x.apply_operator(operators.ArgMax(), size=1),
}


def build_graph(layer, depth=2):
    rng, source = np.random.default_rng(1), Value(INPUT_SIZE)
    value = source
    for size in [WIDTH] * depth + [2]:
        weight = rng.normal(size=(value.size, size)) / value.size**0.5
        value = value.apply_affine(weight, rng.normal(size=size) / 3)
        value = layer(value) if size == WIDTH else value
    return OperatorGraph.from_values({"x": source}, {"y": value})


def build_inputs(limit=None):
    clean = np.random.default_rng(2).normal(size=(FRAME_COUNT, INPUT_SIZE))
    radii = np.geomspace(1e-3, 1.5, FRAME_COUNT)[:, None]
    arrays = np.array([clean, clean - radii, clean + radii], np.float32).astype(float)
    return InputSet(*arrays, limit)


def compute_bounds(graph, inputs, timeout=60):
    with np.errstate(all="ignore"):
        return np.array(GraphBounds(graph, inputs, timeout).compute_interval(graph.outputs["y"]))


def search_extremes(graph, inputs):
    """Return the lowest and highest outputs of a grid, and of gradient steps from its points."""
    network, rng = GraphNetwork(graph), np.random.default_rng(3)
    grid = np.array(list(itertools.product(np.linspace(0, 1, 5), repeat=INPUT_SIZE)))[:, None]
    width, outputs = inputs.upper - inputs.lower, []
    points = inputs.lower + grid * width
    directions = (
        rng.choice([-1, 1], (len(grid) * FRAME_COUNT, 1))
        * np.eye(2)[rng.choice(2, len(grid) * FRAME_COUNT)]
    )
    for step in 0.1 * 0.7 ** np.arange(8):
        rows = np.clip(points, inputs.lower, inputs.upper).reshape(-1, INPUT_SIZE)
        values, compute_gradients = network.compute_vjp({"x": rows.astype(np.float32)}, "y")
        outputs.append(values.reshape(-1, FRAME_COUNT, 2))
        gradient = np.sign(compute_gradients(directions)["x"])
        points = rows.reshape(points.shape) + step * width * gradient.reshape(points.shape)
    return np.array([np.min(outputs, axis=(0, 1)), np.max(outputs, axis=(0, 1))])


def is_enclosed(bounds, extremes):
    return bool((bounds[0] <= extremes[0]).all() and (extremes[1] <= bounds[1]).all())


def test_layers_cover_every_relaxation():
    graphs = map(build_graph, LAYERS.values())
    assert {type(node.operator) for graph in graphs for node in graph.nodes} == set(RELAXATIONS)


@pytest.mark.parametrize("name", LAYERS)
def test_bounds_enclose_outputs_and_are_tight_on_small_boxes(name):
    graph, inputs = build_graph(LAYERS[name]), build_inputs()
    bounds, extremes = compute_bounds(graph, inputs), search_extremes(graph, inputs)
    assert is_enclosed(bounds, extremes)
    assert is_enclosed(compute_bounds(graph, inputs, timeout=0), extremes)
    assert (np.abs(bounds - extremes) < 1e-3 + 0.2 * np.ptp(extremes, axis=0))[:, :2].all()


@pytest.mark.parametrize("name", ["relu", "leaky relu", "tanh", "sigmoid", "elu", "softplus"])
def test_bounds_miss_outputs_without_contact_points(name, monkeypatch):
    def find_ends(self, slopes):
        return [bound[:, None] for bound in self.inputs[0]]

    graph, inputs = build_graph(LAYERS[name]), build_inputs()
    monkeypatch.setattr(nonlinear.ElementwiseRelaxation, "find_contact_points", find_ends)
    assert not is_enclosed(compute_bounds(graph, inputs), search_extremes(graph, inputs))


@pytest.mark.parametrize("name", ["product", "max pooling"])
def test_bounds_miss_outputs_without_upper_plane(name, monkeypatch):
    graph, inputs = build_graph(LAYERS[name]), build_inputs()
    substitute_output = nonlinear.PlaneRelaxation.substitute_output

    def substitute_lower_plane(self, coefficients):
        if type(self.operator) not in functions.SCALAR_FUNCTIONS:
            self.slopes[1], self.intercepts[1] = self.slopes[0], self.intercepts[0]
        return substitute_output(self, coefficients)

    monkeypatch.setattr(nonlinear.PlaneRelaxation, "substitute_output", substitute_lower_plane)
    assert not is_enclosed(compute_bounds(graph, inputs), search_extremes(graph, inputs))


@pytest.mark.parametrize("name", ["relu", "tanh"])
def test_optimized_slopes_tighten_bounds(name):
    graph, inputs = build_graph(LAYERS[name]), build_inputs()
    extremes = search_extremes(graph, inputs)
    plain, optimized = (np.abs(compute_bounds(graph, inputs, t) - extremes).sum() for t in (0, 60))
    assert optimized < 0.9 * plain


def test_bounds_enclose_float32_cancellation():
    source = Value(INPUT_SIZE)
    value = source.apply_scale(1, 1e6).apply_affine(np.eye(INPUT_SIZE, 2), -1e6)
    graph, inputs = OperatorGraph.from_values({"x": source}, {"y": value}), build_inputs()
    extremes = search_extremes(graph, inputs)
    assert not is_enclosed(np.array([inputs.lower, inputs.upper])[..., :2], extremes)
    assert is_enclosed(compute_bounds(graph, inputs), extremes)


@pytest.mark.parametrize(
    "layer",
    [
        apply_unary(operators.Log()),
        apply_unary(operators.Power(-1.0)),
        lambda x: x.apply_scale(1e38),
    ],
)
def test_bounds_are_nan_if_value_can_be_non_finite(layer):
    graph = build_graph(lambda x: layer(x).apply_operator(operators.Tanh()), depth=1)
    assert np.isnan(compute_bounds(graph, build_inputs())[:, -1]).all()


def test_sensor_limit_counts_repeated_reading_once_and_exempts_other_inputs():
    source = Value(5)
    value = source.apply_affine(np.array([[2.0], [2], [3], [1], [10]]))
    graph, ones = OperatorGraph.from_values({"x": source}, {"y": value}), np.ones((1, 5))
    # Sensor 0 twice and sensor 1, sensor 0 of the previous frame, and a previous action.
    inputs = InputSet(0 * ones, -ones, ones, SensorLimit(1, 2, np.array([0, 0, 1, 2, -1])))
    assert compute_bounds(graph, inputs).ravel() == pytest.approx([-15, 15], abs=1e-3)


@pytest.mark.parametrize("wheelbase", [None, 0.3])
def test_deviation_bound_equals_maximum_on_grid(wheelbase):
    limits = np.array([[-0.2, -0.5], [0.6, 0.4]])
    space = ContinuousActionSpace(np.diag([0.5, -0.7]), np.array([0.1, 0]), limits, wheelbase)
    lower, clean, upper = np.sort(np.random.default_rng(4).normal(size=(3, 50, 2)), axis=0)
    grid = np.array(list(itertools.product(np.linspace(0, 1, 9), repeat=2)))[:, None]
    changes = space.to_velocity(lower + grid * (upper - lower)) - space.to_velocity(clean)
    assert bound_deviation(space, (lower, upper), clean) == pytest.approx(np.abs(changes).max(0))
