import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import robonav_adv as ra
from robonav_adv.models.metadata import hash_frames

from support.networks import ACTIONS, create_linear_model

FORWARD = ACTIONS[0]


def create_threshold_model():
    """Return a model that turns sharply right if sensor 13 reads below 1 m, else goes forward."""
    weight = np.zeros((24, 4))
    weight[12, 0] = 1
    return create_linear_model(weight, [-1, -9, 0, -9], ACTIONS)


def create_recording(front_ranges):
    """Return frames labelled `FORWARD` in which sensor 13 reads `front_ranges`."""
    ranges = np.full((len(front_ranges), 24), 2.0)
    ranges[:, 12] = front_ranges
    return ra.Recording(ranges, np.array([FORWARD] * len(ranges)))


def compute_robust_accuracies(recording, **options):
    return [row["robust_accuracy"] for row in ra.evaluate(recording, **options).results]


def test_robust_accuracy_excludes_frame_that_attack_corrects():
    # Robust; flipped; misclassified and flipped to the label; misclassified and not flipped.
    recording, model = create_recording([2, 1.05, 0.95, 0.5]), create_threshold_model()
    (row,) = ra.evaluate(recording, model=model, attack="pgd", epsilon=0.1).results
    accuracies = [row[f"{prefix}_accuracy"] for prefix in ("clean", "attacked", "robust")]
    assert (*accuracies, row["flip_rate"]) == (0.5, 0.5, 0.25, 0.5)
    assert row["confusion"]["attacked"][0] == [2, 0, 2, 0]
    assert row["per_class"][FORWARD]["robust_accuracy"] == 0.25
    assert row["perturbation"]["max_linf"] <= 0.1 + 1e-6


def test_evaluate_excludes_training_frames_and_reports_unknown_overlap():
    recording, model = create_recording([2, 3, 0.5]), create_threshold_model()
    assert "unknown" in ra.evaluate(recording, model=model, attack="none").lines[0]
    hashes = np.unique(hash_frames(recording.ranges[:2]))
    model = model.replace_metadata(replace(model.metadata, training_hashes=hashes))
    run = ra.evaluate(recording, model=model, attack="none")
    (row,) = run.results
    assert (row["frames"], row["trained_frames"], row["clean_accuracy"]) == (1, 2, 0)
    assert run.lines[0].startswith("2 frames are in the training set")


def test_rule_has_known_robust_accuracy_on_uci_recording(uci):
    options = {"model": "rule", "attack": "blackbox:queries=40", "epsilon": "0.2,0.01,0.05,0.1"}
    rows = ra.evaluate(uci, **options).results
    assert [round(100 * row["robust_accuracy"]) for row in rows] == [92, 69, 44, 9]
    assert [row["rule_robust_accuracy"] for row in rows] == [row["robust_accuracy"] for row in rows]


def test_worst_is_default_and_strongest_attack(drive):
    rows = ra.evaluate(drive, epsilon="0.05,0.15").results
    assert [row["attack"] for row in rows] == ["worst"] * 2
    attacks = "fgsm,bim,pgd,deepfool,jsma,apgd,blackbox"
    accuracies = compute_robust_accuracies(drive, attack=attacks, epsilon=0.15)
    assert rows[1]["robust_accuracy"] <= min(accuracies)


def test_attack_transfers_partially_from_other_model(drive):
    options = {"model": "rule", "epsilon": 0.2}
    worst, clean = compute_robust_accuracies(drive, attack="worst,none", **options)
    (transfer,) = compute_robust_accuracies(drive, attack="pgd", attack_model="standard", **options)
    assert worst <= transfer < clean


def test_median_filter_reduces_noise_but_not_adaptive_attack():
    recording = create_recording([1.05] * 60)
    options = {"model": create_threshold_model(), "epsilon": 0.1, "attack": "noise,pgd"}
    noise, pgd = compute_robust_accuracies(recording, **options)
    filtered_noise, filtered_pgd = compute_robust_accuracies(recording, filter_window=7, **options)
    assert filtered_noise > noise
    assert filtered_pgd == pgd == 0


def test_evaluate_writes_exact_frames_and_does_not_overwrite_run(drive, tmp_path):
    run = ra.evaluate(drive, attack="fgsm", epsilon=0.1, out=tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text()) == run.summary
    rows = pd.read_csv(tmp_path / "frames.csv")
    expected = ra.attacks.FGSM()(ra.load_model(), drive.ranges, ra.Threat(epsilon=0.1)).ranges
    assert np.array_equal(rows.filter(regex=r"^attacked_\d").to_numpy(np.float32), expected)
    with pytest.raises(ra.InputError, match="overwrite"):
        ra.evaluate(drive, attack="none", out=tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text()) == run.summary
