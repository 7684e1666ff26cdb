"""A non-finite model output is a lost decision in every experiment."""

import numpy as np
import pandas as pd
import pytest

import robonav_adv as ra
from robonav_adv.attacks import REGISTRY, parse_attack
from robonav_adv.models import Dense, DifferentiableModel, ModelMetadata
from robonav_adv.models.operators import Affine, Relu
from robonav_adv.reports.answer import opening_sentences
from robonav_adv.robot.spaces import NO_ACTION
from robonav_adv.verification import compute_certified_radius

from support.networks import ACTIONS

ATTACKS = [
    "fgsm",
    "bim",
    "pgd",
    "apgd",
    "blackbox",
    "blackbox:sees=decisions",
    "worst",
    "jsma",
]
ignore_overflow = pytest.mark.filterwarnings("ignore:(overflow|invalid value):RuntimeWarning")


class PartialModel(DifferentiableModel):
    """Selects class 0, whose score becomes `value` when sensor 13 reads below `limit`."""

    metadata = ModelMetadata("partial", ACTIONS, 24)

    def __init__(self, value=np.nan, limit=1.0):
        self.value, self.limit = value, limit

    def compute_scores(self, ranges):
        scores = np.zeros((len(ranges), 4), np.float32)
        scores[:, 0] = np.where(ranges[:, 12] < self.limit, self.value, ranges[:, 12])
        return scores

    def compute_vjp(self, ranges):
        slopes = np.where(ranges[:, 12:13] < self.limit, np.nan, np.arange(24) == 12).astype("f4")
        return self.compute_scores(ranges), lambda weights: weights[..., :1] * slopes


def build_overflowing_network():
    """Selects class 0, whose score overflows float32 when sensor 13 reads below 0.97 m."""
    first, last = np.zeros((24, 1), np.float32), np.float32([[1e20, 0, 0, 0]])
    first[12] = -(2.0**67)
    layers = [Affine(first, np.float32([2.0**67])), Relu(), Affine(last, np.float32([1, 0, 0, 0]))]
    return Dense(layers, ModelMetadata("overflowing", ACTIONS, 24))


def build_frames(front_ranges):
    ranges = np.full((len(front_ranges), 24), 2, np.float32)
    ranges[:, 12] = front_ranges
    return ranges


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("early_stop", [False, True])
@pytest.mark.parametrize("name", ATTACKS)
def test_attack_succeeds_when_output_becomes_non_finite(name, early_stop, value):
    frames, threat = build_frames([2, 1.02, 0.99]), ra.Threat(epsilon=0.1)
    attacked = parse_attack(name)(PartialModel(value), frames, threat, early_stop=early_stop)
    assert attacked.flipped.tolist() == [False, True, True]
    assert attacked.clean_decisions.tolist() == [0, 0, NO_ACTION]
    assert attacked.decisions.tolist() == [0, NO_ACTION, NO_ACTION]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "constraints", [{}, {"norm": "l2"}, {"max_sonars": 2}, {"target": ACTIONS[2]}]
)
@pytest.mark.parametrize("name", REGISTRY)
def test_attack_stays_in_range_when_every_output_is_nan(name, constraints):
    threat = ra.Threat(epsilon=0.1, **constraints)
    attacked = parse_attack(name)(PartialModel(limit=9), build_frames([2, 1]), threat)
    assert attacked.flipped.all()
    assert ((attacked.ranges >= 0) & (attacked.ranges <= 5)).all()


def test_evaluate_counts_non_finite_output_as_lost_and_incorrect():
    # Class 0 is the argmax of NaN scores, and the last action is the one at index -1.
    labels = np.array([ACTIONS[0]] * 3 + [ACTIONS[-1]])
    recording = ra.Recording(build_frames([2, 1.02, 0.5, 0.5]), labels)
    run = ra.evaluate(recording, model=PartialModel(), epsilon=0.1)
    (row,) = run.results
    assert (row["lost"], row["clean_accuracy"], row["robust_accuracy"]) == (3, 0.5, 0.25)
    assert any("lost 3 decisions" in line for line in run.lines)


def test_flip_rate_is_absent_when_no_decision_was_measured(tmp_path):
    recording = ra.Recording(build_frames([0.5, 0.6]))
    run = ra.evaluate(recording, model=PartialModel(), epsilon=0.1, out=tmp_path)
    (row,) = run.results
    assert (row["lost"], row["flip_rate"], row["robust_accuracy"]) == (2, None, 0)
    assert run.table[0]["flipped"] == "–"
    assert opening_sentences(run.summary) == ["partial has no measured decision; 2 frames lost."]
    assert "No decision of partial was measured" in (tmp_path / "report.html").read_text()


@ignore_overflow
def test_verify_falsifies_frames_whose_output_can_overflow(tmp_path):
    labels = np.array([ACTIONS[0]] * 3 + [ACTIONS[-1]])
    recording = ra.Recording(build_frames([2, 1.02, 0.5, 0.5]), labels)
    ra.verify(recording, model=build_overflowing_network(), epsilon=0.1, workers=1, out=tmp_path)
    rows = pd.read_csv(tmp_path / "frames.csv").sort_values("frame")
    assert rows.verdict.tolist()[1:] == ["broken"] * 3
    assert rows.decision.isna().tolist() == [False, True, True, True]
    assert rows.clean_decision.isna().tolist() == [False, False, True, True]


@ignore_overflow
def test_certified_radius_ends_before_output_overflows():
    frames = build_frames([1.02, 0.5])
    radii = compute_certified_radius(build_overflowing_network(), frames, ra.Threat(epsilon=1))
    assert radii[0] < 0.05
    assert radii[1] == 0


def test_simulate_stops_robot_and_reports_lost_decisions(tmp_path):
    options = {"attack": "none,crash", "epsilon": 0.1, "episodes": 2, "duration": 2}
    run = ra.simulate(model=PartialModel(limit=9), out=tmp_path, **options)
    counts = [(row["lost"], row["steps"], row["progress"]) for row in run.results]
    assert counts == [(36, 36, 0)] * 2
    assert all(len({*map(tuple, path["points"])}) == 1 for path in run["paths"])
    assert run.table[0]["lost"] == "36"
    assert run.lines[0].startswith("partial lost 72 decisions.")
    assert not any("none found" in line for line in run.lines)
    assert opening_sentences(run.summary) == ["partial fails to decide in 72 steps."]
    (tmp_path / "summary.json").unlink()
    assert [row["lost"] for row in ra.report(tmp_path).results] == [36, 36]


def test_report_rebuilds_episodes_without_lost_column(tmp_path):
    ra.simulate(attack="none", episodes=2, duration=1, out=tmp_path)
    (tmp_path / "summary.json").unlink()
    episodes = pd.read_csv(tmp_path / "episodes.csv")
    episodes.drop(columns="lost").to_csv(tmp_path / "episodes.csv", index=False)
    assert [(row["episodes"], row["lost"]) for row in ra.report(tmp_path).results] == [(2, 0)]
