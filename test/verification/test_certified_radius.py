"""The certified radius, and the rejection of unsupported models and threats."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given

import robonav_adv as ra
from robonav_adv.models.operators import Sigmoid, Tanh
from robonav_adv.verification import compute_certified_radius, validate_verifiable

from support.networks import (
    ARCHITECTURE_STRATEGY,
    SEED_STRATEGY,
    create_affine_layer,
    create_dense_model,
    create_random_frames,
    create_random_model,
    draw_threat,
    sample_threat_grid,
)

# The decision is class a while x1 + 2 x2 − 4 x3 > 0. At (1, 1, 0.5) the margin is 1.
LINEAR_MODEL = create_dense_model(create_affine_layer([[1, 0], [2, 0], [-4, 0]], [0, 0]))


@pytest.mark.parametrize(
    ("constraints", "radius"),
    [
        ({}, 0.142),
        ({"direction": "shorter"}, 0.333),
        ({"direction": "longer"}, 0.249),
        ({"sonars": "1,3"}, 0.199),
        ({"max_sonars": 2}, 0.166),
        ({"max_sonars": 0}, 0.511),
        ({"min_range": 0.9}, 0.174),
        ({"sonars": "1"}, 0.511),
    ],
)
def test_radius_equals_closed_form_on_linear_model(constraints, radius):
    assert compute_certified_radius(
        LINEAR_MODEL, [[1, 1, 0.5]], ra.Threat(epsilon=0, **constraints)
    ).tolist() == [radius]


@given(seed=SEED_STRATEGY, architecture=ARCHITECTURE_STRATEGY, threat=draw_threat())
def test_decision_is_constant_within_radius(seed, architecture, threat):
    rng = np.random.default_rng(seed)
    model, frames = create_random_model(rng, architecture), create_random_frames(rng, 6)
    for frame, radius in zip(frames, compute_certified_radius(model, frames, threat), strict=True):
        points = sample_threat_grid(frame, threat.model_copy(update={"epsilon": radius}))
        assert (model.predict_classes(points) == model.predict_classes(frame[None])).all()


def test_radius_is_zero_only_for_non_finite_frames():
    frames = [[1, np.nan, 0.5], [1, 1, 0.5], [np.inf, 1, 0.5]]
    assert compute_certified_radius(LINEAR_MODEL, frames, ra.Threat(epsilon=0)).tolist() == [
        0,
        0.142,
        0,
    ]
    assert compute_certified_radius(LINEAR_MODEL, np.empty((0, 3)), ra.Threat(epsilon=0)).shape == (
        0,
    )
    with pytest.raises(ra.InputError, match=r"takes \(frames, 3\)"):
        compute_certified_radius(LINEAR_MODEL, [[1, 1]], ra.Threat(epsilon=0))


@pytest.mark.parametrize(
    ("model", "constraints", "message"),
    [
        (
            create_dense_model(*LINEAR_MODEL.layers, Tanh()),
            {},
            "Tanh layer is not piecewise linear",
        ),
        (
            create_dense_model(*LINEAR_MODEL.layers, Sigmoid()),
            {},
            "Sigmoid layer is not piecewise linear",
        ),
        (ra.load_model("rule"), {}, "rule cannot be proved"),
        (LINEAR_MODEL, {"norm": "l2"}, "not l2"),
        (LINEAR_MODEL, {"sonars": "4"}, "no sensor 4"),
    ],
)
def test_validation_rejects_unsupported_model_or_threat(model, constraints, message):
    with pytest.raises(ra.InputError, match=message):
        validate_verifiable(model, ra.Threat(epsilon=0.1, **constraints))


def test_radius_imports_no_heavy_library():
    script = (
        "import sys, robonav_adv as ra\n"
        "from robonav_adv.verification import compute_certified_radius\n"
        "compute_certified_radius(ra.load_model('accurate'), [[1] * 24], ra.Threat(epsilon=0))\n"
        "print({'scipy', 'torch', 'pandas', 'loky'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
