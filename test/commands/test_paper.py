"""The `paper` command."""

import json
from contextlib import closing
from itertools import islice, product

import numpy as np
import pytest
import torch

import robonav_adv as ra
from robonav_adv.commands.paper import PaperOptions
from robonav_adv.models import Dense, ModelMetadata
from robonav_adv.models.operators import Affine
from robonav_adv.reproduction.claims import PaperClaim
from robonav_adv.reproduction.experiment import (
    EPSILONS,
    ClippedProbabilities,
    aggregate_seeds,
    create_splits,
    run_trials,
)

RNG = np.random.default_rng(0)
FRAMES = ra.Recording(RNG.uniform(0.4, 3, (200, 24)))


def get_row(summary, *expected_key):
    keys = ("protocol", "model", "attack", "epsilon")
    (row,) = (row for row in summary["results"] if tuple(map(row.get, keys)) == expected_key)
    return row


@pytest.fixture(scope="module")
def paper_result(tmp_path_factory):
    return ra.paper(FRAMES, seeds=1, epochs=20, out=tmp_path_factory.mktemp("paper"))


def test_clipped_probabilities_gradient_matches_torch():
    weight = RNG.normal(0, 3, (24, 4)).astype(np.float32)
    model = Dense(
        [Affine(weight, -1.7 * weight.sum(axis=0))], ModelMetadata("linear", tuple("abcd"), 24)
    )
    ranges = torch.tensor(FRAMES.ranges, requires_grad=True)
    logits = (ranges - 1.7) @ torch.tensor(weight)
    classes = logits.argmax(dim=1)
    torch.nn.functional.nll_loss(logits.softmax(1).clamp(1e-7, 1 - 1e-7).log(), classes).backward()
    threat = ra.Threat(epsilon=0.1)
    attacked = ra.attacks.FGSM()(ClippedProbabilities(model), FRAMES.ranges, threat).ranges
    margin = -logits.detach().topk(2).values.diff().numpy()[:, 0]
    # Clipping starts at a margin of ln(1e7) = 16.1.
    is_unsaturated, is_saturated = margin < 3, margin > 18
    assert is_unsaturated.any() and is_saturated.any()
    assert not (attacked - FRAMES.ranges)[is_saturated].any()
    assert not ranges.grad[is_saturated].any()
    np.testing.assert_array_equal(
        np.sign(attacked - FRAMES.ranges)[is_unsaturated], ranges.grad.sign()[is_unsaturated]
    )


@pytest.mark.parametrize(
    ("paper", "product", "verdict"),
    [(1, 1, "holds"), (9, 1, "holds"), (1, 9, "artefact"), (9, -9, "not reproduced")],
)
def test_verdict_depends_on_protocol_that_satisfies_claim(paper, product, verdict):
    claim = PaperClaim("about 1", lambda curves: 0, lower_bound=0, upper_bound=2)
    assert claim.get_verdict({"paper": paper, "product": product}) == verdict


def test_aggregate_seeds_returns_mean_and_range():
    point = {"protocol": "paper", "model": "original", "attack": "bim", "epsilon": 0.1}
    (row,) = aggregate_seeds([point | {"accuracy": value} for value in (0.25, 0.5, 0.75)])
    assert row == point | {"accuracy": 0.5, "accuracy_range": [0.25, 0.75]}


def test_deepfool_exceeds_epsilon_only_under_paper_protocol(paper_result):
    unbounded, bounded = (
        get_row(paper_result, p, "original", "deepfool", 0.01) for p in ("paper", "product")
    )
    assert unbounded["robust_accuracy"] < 0.05
    assert bounded["robust_accuracy"] > 0.8 * bounded["clean_accuracy"]


def test_accuracy_metric_depends_on_protocol(paper_result):
    for row in paper_result.results:
        key = "replayed_accuracy" if row["protocol"] == "paper" else "robust_accuracy"
        assert row["accuracy"] == row[key]
        assert row["robust_accuracy"] <= min(row["clean_accuracy"], row["attacked_accuracy"])
        if row["epsilon"] == 0:
            assert row["accuracy"] == row["clean_accuracy"]
    replayed = get_row(paper_result, "paper", "augment", "deepfool", 0.3)
    assert replayed["replayed_accuracy"] > replayed["attacked_accuracy"]


def test_run_directory_contains_figures_and_html_report(paper_result):
    summary = json.loads((paper_result.output_directory / "summary.json").read_text())
    html = (paper_result.output_directory / "report.html").read_text()
    assert len(summary["figures"]) == 8
    for figure in summary["figures"]:
        path = paper_result.output_directory / figure["file"]
        assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
        assert figure["title"].split(",")[0] in html
    assert "FGSM 78.74%" in (paper_result.output_directory / "figure2-paper.svg").read_text()


def test_paper_rejects_existing_figure_before_training(tmp_path):
    (tmp_path / "figure2-paper.png").write_text("existing")
    with pytest.raises(ra.InputError, match="`overwrite`"):
        ra.paper(FRAMES, out=tmp_path, epochs=100_000)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


@pytest.mark.slow
def test_fgsm_accuracy_is_within_five_points_of_reported_values(uci, robot):
    defaults, rows = PaperOptions(), []
    seeds = range(defaults.seed, defaults.seed + defaults.seeds)
    splits = create_splits(uci, robot, seeds)
    for key in product(["paper"], seeds):
        # The original model's FGSM curve is the first of a trial, so no defence is trained.
        with closing(run_trials({key: splits[key]}, robot, defaults.epochs)) as trial:
            rows += islice(trial, len(EPSILONS))
    summary = {"results": list(aggregate_seeds(rows))}
    for epsilon, reported in {0.1: 0.7874, 0.6: 0.3072, 0.8: 0.22}.items():
        row = get_row(summary, "paper", "original", "fgsm", epsilon)
        assert row["accuracy"] == pytest.approx(reported, abs=0.05)
