"""Each operator against torch's own function and autograd, and against onnxruntime."""

from dataclasses import astuple

import numpy as np
import pytest
import torch

from robonav_adv.models import Dense, ModelMetadata
from robonav_adv.models.backends.onnxruntime import create_session
from robonav_adv.models.onnx.writer import to_onnx
from robonav_adv.models.operators import (
    Affine,
    Clip,
    Relu,
    SectorMin,
    Sigmoid,
    Tanh,
    fold_affine_layers,
)

RNG = np.random.default_rng(0)
MATRIX, FRAMES = RNG.standard_normal((3, 3), np.float32), RNG.standard_normal((7, 3), np.float32)
BIAS, UPPER = np.float32([1, -2, 3]), np.float32([0.5, 1, np.inf])
METADATA = ModelMetadata("operator", ("a", "b", "c"), 3)
CASES = {
    "affine": (Affine(MATRIX, BIAS), lambda x: x @ torch.tensor(MATRIX) + torch.tensor(BIAS)),
    "relu": (Relu(), torch.relu),
    "tanh": (Tanh(), torch.tanh),
    "sigmoid": (Sigmoid(), torch.sigmoid),
    "clip": (Clip(-UPPER, UPPER), lambda x: x.min(torch.tensor(UPPER)).max(torch.tensor(-UPPER))),
    "sector_min": (SectorMin(MATRIX), lambda x: (x[:, None] + torch.tensor(MATRIX)).amin(dim=2)),
}


@pytest.mark.parametrize("name", CASES)
def test_operator_matches_reference_in_numpy_torch_and_onnx(name):
    layer, compute_expected = CASES[name]
    frames = torch.tensor(FRAMES, requires_grad=True)
    expected = compute_expected(frames)
    (expected * torch.tensor(BIAS)).sum().backward()
    model, inputs = Dense([layer], METADATA), FRAMES.copy()
    scores, compute_gradient = model.compute_vjp(inputs)
    tolerance = 1e-6 if name in ("affine", "tanh", "sigmoid") else 0
    for actual in (
        scores,
        layer.apply_torch(frames.detach(), *map(torch.tensor, astuple(layer))),
        create_session(to_onnx(model), []).run(None, {"ranges": FRAMES})[0],
    ):
        np.testing.assert_allclose(actual, expected.detach(), rtol=0, atol=tolerance)
    gradient = compute_gradient(np.tile(BIAS, (7, 1)))
    np.testing.assert_allclose(gradient, frames.grad, rtol=0, atol=tolerance)
    assert np.array_equal(inputs, FRAMES)


def test_fold_affine_layers_preserves_scores():
    affine = Affine(MATRIX, BIAS)
    layers = [affine, affine, affine, Relu(), affine]
    folded = fold_affine_layers(layers)
    assert list(map(type, folded)) == [Affine, Relu, Affine]
    actual, expected = (Dense(part, METADATA).compute_scores(FRAMES) for part in (folded, layers))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)
