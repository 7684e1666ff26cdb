"""Row independence and non-finite outputs of torch modules, functions and estimators."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn

import robonav_adv as ra
from robonav_adv.robot.spaces import NO_ACTION

from support.networks import ACTIONS

# The first reading of the second frame triggers each non-finite output below.
FRAMES = np.float32([[2, 3, *[1] * 22], [0.05, 3, *[1] * 22]])


class FunctionModule(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, ranges):
        return self.function(ranges)


def replace_first_score(ranges, scores, value):
    return torch.where((ranges[:, :1] < 0.1) & (torch.arange(4) == 0), value, scores)


@pytest.mark.parametrize(
    "build_source",
    [
        lambda: nn.Sequential(nn.GRU(24, 4), FunctionModule(lambda outputs: outputs[0])),
        lambda: nn.Sequential(nn.BatchNorm1d(24, track_running_stats=False), nn.Linear(24, 4)),
        lambda: nn.Sequential(nn.Linear(24, 4), nn.Softmax(dim=0)),
        lambda: lambda ranges: ranges[:, :4] / ranges.max(),
        lambda: lambda ranges: np.roll(ranges[:, :4].argmax(axis=1), 1),
    ],
    ids=["gru", "batch_statistics", "softmax_axis_0", "batch_maximum", "previous_row"],
)
def test_load_model_rejects_dependent_rows(build_source):
    torch.manual_seed(0)
    with pytest.raises(ra.InputError, match="expected independent rows"):
        ra.load_model(build_source(), ACTIONS)


def test_load_model_rejects_function_with_state():
    calls = itertools.count()
    with pytest.raises(ra.InputError, match="expected a deterministic model"):
        ra.load_model(lambda ranges: ranges[:, :4] + next(calls), ACTIONS)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_load_model_accepts_independent_rows_at_any_precision(dtype):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(24, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Linear(512, 4))
    model = ra.load_model(module.to(dtype).eval(), ACTIONS)
    expected = module(torch.tensor(FRAMES).to(dtype)).argmax(dim=1)
    assert model.predict_classes(FRAMES).tolist() == expected.tolist()


def test_function_model_accepts_squeezed_single_frame():
    model = ra.load_model(lambda ranges: ranges[:, :4].squeeze(), ACTIONS)
    assert model.predict_classes(FRAMES[:1]).tolist() == [1]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("is_probability", [False, True])
def test_torch_module_gives_no_decision_for_non_finite_output(value, is_probability):
    def compute_output(ranges):
        scores = ranges[:, :4].softmax(dim=1) if is_probability else ranges[:, :4]
        return replace_first_score(ranges, scores, value)

    model = ra.load_model(FunctionModule(compute_output), ACTIONS)
    assert model.predict_classes(FRAMES).tolist() == [1, NO_ACTION]
    assert not np.isfinite(model.compute_vjp(FRAMES)[0][1]).all()


@pytest.mark.parametrize(
    "compute_output",
    [
        lambda ranges: replace_first_score(ranges, ranges[:, :4], -np.inf).softmax(dim=1),
        lambda ranges: (1000 * ranges[:, :4]).softmax(dim=1) * 1,
    ],
    ids=["masked_logit", "underflow"],
)
def test_torch_module_decides_when_probability_is_zero(compute_output):
    assert compute_output(torch.tensor(FRAMES))[1, 0] == 0
    model = ra.load_model(FunctionModule(compute_output), ACTIONS)
    assert model.predict_classes(FRAMES).tolist() == [1, 1]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_function_and_estimator_give_no_decision_for_non_finite_output(value):
    def compute_scores(ranges):
        return np.where(ranges[:, :4] < 0.1, value, ranges[:, :4])

    class Estimator:
        classes_ = np.array(ACTIONS)

        def predict(self, ranges):
            return self.classes_[compute_scores(ranges).argmax(axis=1)]

    sources = [compute_scores, lambda ranges: np.where(ranges[:, 0] < 0.1, value, 1)]
    for method_name in ("predict_proba", "decision_function"):
        sources.append(Estimator())
        setattr(sources[-1], method_name, compute_scores)
    for source in sources:
        assert ra.load_model(source, ACTIONS).predict_classes(FRAMES).tolist() == [1, NO_ACTION]
