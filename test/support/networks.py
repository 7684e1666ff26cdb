"""Small models with known outputs, and brute-force oracles for them."""

from itertools import combinations, pairwise, product

import numpy as np
from hypothesis import strategies as st

from robonav_adv import Threat, load_robot
from robonav_adv.models import Dense, ModelMetadata
from robonav_adv.models.operators import Affine, Clip, Relu, SectorMin, Sigmoid, Tanh

ACTIONS = load_robot().action_names
ARCHITECTURES = {
    "linear": [],
    "one hidden": ["hidden"],
    "two hidden": ["hidden"] * 2,
    "four hidden": ["hidden"] * 4,
    "input clip": ["clip", "hidden", "hidden"],
    "hidden clip": ["affine", "clip", "hidden"],
    "input sectors": ["clip", "sectors", "hidden"],
    "hidden sectors": ["hidden", "narrow affine", "sectors"],
}
SEED_STRATEGY = st.integers(0, 2**32 - 1)
ARCHITECTURE_STRATEGY = st.sampled_from(list(ARCHITECTURES))


def create_affine_layer(weight, bias):
    return Affine(np.array(weight, np.float32), np.array(bias, np.float32))


def create_linear_model(weight, bias, classes=None):
    layer = create_affine_layer(weight, bias)
    classes = classes or tuple("abcdefghijkl"[: len(layer.bias)])
    return Dense([layer], ModelMetadata("linear", classes, len(layer.weight)))


def create_dense_model(*layers, sensor_count=None):
    """Return a model named "tiny", with the classes "a", "b" and so on."""
    sensor_count = sensor_count or len(layers[0].weight)
    values = np.ones((1, sensor_count), np.float32)
    for layer in layers:
        values = layer.forward(values)
    return Dense(layers, ModelMetadata("tiny", tuple("abcdefgh"[: values.shape[1]]), sensor_count))


def rescale_model(model, factor=1.0, shift=0.0):
    """Return the model whose scores are `factor` times those of `model`, plus `shift`."""
    last = model.layers[-1]
    scaled = create_affine_layer(last.weight * factor, last.bias * factor + shift)
    return Dense([*model.layers[:-1], scaled], model.metadata)


def to_torch_module(model):
    """Return the same network as a `torch.nn.Sequential`."""
    import torch

    activations = {Relu: torch.nn.ReLU, Tanh: torch.nn.Tanh, Sigmoid: torch.nn.Sigmoid}
    modules = []
    for layer in model.layers:
        if isinstance(layer, Affine):
            modules.append(module := torch.nn.Linear(*layer.weight.shape))
            module.weight.data = torch.tensor(layer.weight.T)
            module.bias.data = torch.tensor(layer.bias)
        else:
            modules.append(activations[type(layer)]())
    return torch.nn.Sequential(*modules).eval()


def create_random_frames(rng, frame_count, sensor_count=3):
    return rng.uniform(0.5, 1.5, (frame_count, sensor_count)).astype(np.float32)


def create_random_model(rng, architecture, sensor_count=3, width=8):
    """Return a 3-class model whose ReLUs and decisions all vary over `create_random_frames`."""
    values, layers = create_random_frames(rng, 64, sensor_count), []
    unit_counts = {"hidden": width, "affine": width, "narrow affine": 5, "output": 3}
    for block in [*ARCHITECTURES[architecture], "output"]:
        if block == "clip":
            lower, upper = np.quantile(values, [0.2, 0.8], axis=0).astype(np.float32)
            lower[rng.random(len(lower)) < 0.3] = -np.inf
            new_layers = [Clip(lower, upper)]
        elif block == "sectors":
            offsets = rng.normal(0, 0.2, (4, values.shape[1]))
            offsets[:, 1:][rng.random(offsets[:, 1:].shape) < 0.25] = 1e3
            new_layers = [SectorMin(offsets.astype(np.float32))]
        else:
            weight = rng.normal(size=(values.shape[1], unit_counts[block]))
            center = values[rng.integers(64, size=8)].mean(axis=0)
            affine = create_affine_layer(weight, -center @ weight)
            new_layers = [affine, Relu()] if block == "hidden" else [affine]
        for layer in new_layers:
            layers.append(layer)
            values = layer.forward(values)
    return create_dense_model(*layers, sensor_count=sensor_count)


@st.composite
def draw_threat(draw, sensor_count=3):
    epsilon = st.sampled_from([0.02, 0.1, 0.25, 0.6])
    return Threat(
        epsilon=draw(epsilon | st.tuples(*[epsilon] * sensor_count)),
        sonars=draw(st.sampled_from([None, None, "1,3", "2"])),
        max_sonars=draw(st.sampled_from([None, None, None, 0, 1, 2])),
        direction=draw(st.sampled_from(["both", "both", "shorter", "longer"])),
        min_range=draw(st.sampled_from([0.0, 0.6])),
        max_range=draw(st.sampled_from([5.0, 1.3])),
    )


def sample_threat_grid(frame, threat, points_per_axis=13):
    """Return a grid over the threat region of one `frame`, including its vertices."""
    region, indices = threat.build_region(frame[None]), range(len(frame))
    axes = np.linspace(region.lower[0], region.upper[0], points_per_axis, dtype=np.float32).T
    subset_size = len(frame) if region.max_sensors is None else region.max_sensors
    grids = [
        np.stack(np.meshgrid(*(axes[i] if i in subset else frame[i] for i in indices)), -1)
        for subset in combinations(indices, subset_size)
    ]
    return np.concatenate([grid.reshape(-1, len(frame)) for grid in grids])


def compute_exact_distance(model, frame):
    """Return the L∞ distance to a decision boundary, by one LP per ReLU activation pattern."""
    from scipy.optimize import linprog

    layers = [layer for layer in model.layers if isinstance(layer, Affine)]
    reference_class, identity = model.predict_classes(frame[None])[0], np.eye(len(frame))
    ends = np.cumsum([0, *(len(layer.bias) for layer in layers[:-1])])
    ball = np.hstack([np.vstack([identity, -identity]), -np.ones((2 * len(frame), 1))])
    cost, distance = np.eye(len(frame) + 1)[-1], np.inf
    for pattern in product([-1, 1], repeat=ends[-1]):
        # Each unit is a row of weights on the perturbation, followed by its clean value.
        units, signed_units = np.column_stack([identity, frame]), []
        for layer, (start, stop) in zip(layers, pairwise([*ends, ends[-1]]), strict=True):
            units = layer.weight.T.astype(float) @ units
            units[:, -1] += layer.bias
            if signs := pattern[start:stop]:
                signed_units.append(units * np.array(signs)[:, None])
                units = units * (np.array(signs) > 0)[:, None]
        for other_class in set(range(len(units))) - {reference_class}:
            positive = np.vstack([*signed_units, units[other_class] - units[reference_class]])
            max_values = positive[:, -1] + min(distance, 1e9) * np.abs(positive[:, :-1]).sum(axis=1)
            if (max_values < 0).any():
                continue  # One constraint is infeasible within the best distance so far.
            matrix = np.vstack([np.pad(-positive[:, :-1], [(0, 0), (0, 1)]), ball])
            limits = np.pad(positive[:, -1], (0, len(ball)))
            solution = linprog(cost, matrix, limits, bounds=(None, None))
            distance = min(distance, solution.fun) if solution.success else distance
    return distance
