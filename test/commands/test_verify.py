"""The `verify` command, from Python and from the command line."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest

import robonav_adv as ra
from robonav_adv.models import Dense, ModelMetadata
from robonav_adv.models.metadata import hash_frames

from support.networks import create_affine_layer
from support.polling import wait_until

COUNT_KEYS = ("frames", "proved", "broken", "unknown")


def get_counts(row):
    return [row[key] for key in COUNT_KEYS]


@pytest.fixture
def threshold_model():
    """Predicts a sharp right turn if sensor 13 reads less than 0.9 m, and otherwise forward."""
    weight = np.zeros((24, 2))
    weight[12, 0] = 1
    return Dense(
        [create_affine_layer(weight, [-0.9, 0])],
        ModelMetadata("=front", ("Move-Forward", "Sharp-Right-Turn"), 24),
    )


def create_recording(*distances, labels=None):
    """Return frames with a wall 0.7 m to the left, and an obstacle at `distances` metres ahead."""
    ranges = np.full((len(distances), 24), 3, np.float32)
    ranges[:, 12], ranges[:, 18] = distances, 0.7
    return ra.Recording(ranges, labels and np.array(labels))


@pytest.fixture
def held_out(uci):
    return ra.Recording(uci.ranges[-1637::12], uci.labels[-1637::12])


def test_verify_rows_match_known_margins(threshold_model, tmp_path):
    labels = ["Sharp-Right-Turn", "Move-Forward", "Move-Forward", "Move-Forward", "Move-Forward"]
    recording = create_recording(0.5, 0.8, 0.93, 0.97, 2.0, labels=labels)
    trained = replace(threshold_model.metadata, training_hashes=hash_frames(recording.ranges[-1:]))
    model = threshold_model.replace_metadata(trained)
    weak, strong = ra.verify(recording, model=model, epsilon="0.1,0.05", out=tmp_path).results
    assert (get_counts(weak), get_counts(strong)) == ([4, 2, 2, 0], [4, 1, 3, 0])
    assert (
        weak.items()
        >= {
            "model": "=front",
            "attack": "exact",
            "epsilon": 0.05,
            "trained_frames": 1,
            "ground_truth": "labels",
            "clean_accuracy": 0.75,
            "robust_accuracy": 0.5,
            "attacked_ceiling": 0.5,
            "rule_robust_accuracy": 0.5,
        }.items()
    )
    rows = pd.read_csv(tmp_path / "frames.csv").query("epsilon == 0.05").sort_values("frame")
    assert rows[["model", "verdict", "settled_by", "rule_holds"]].to_numpy().tolist() == [
        ["'=front", "proved", "bounds", 1],
        ["'=front", "broken", "clean", 0],
        ["'=front", "broken", "attack", 0],
        ["'=front", "proved", "bounds", 1],
    ]


def test_verify_uses_median_behind_filter(threshold_model):
    recording = create_recording(2.0, 2.0, 0.95, 2.0, 0.95, 0.95)
    assert get_counts(ra.verify(recording, model=threshold_model, epsilon=0.1).results[0]) == [
        6,
        3,
        3,
        0,
    ]
    filtered = ra.verify(recording, model=threshold_model, epsilon=0.1, filter_window=3)
    assert get_counts(filtered.results[0]) == [6, 4, 2, 0]


def test_verify_reports_no_accuracy_when_all_frames_are_training_frames(uci):
    [row] = ra.verify(ra.Recording(uci.ranges[:20]), epsilon=0.1).results
    assert (row["frames"], row["trained_frames"], row["robust_accuracy"]) == (0, 20, None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "standard,rule"}, "rule cannot be proved"),
        ({"norm": "l2"}, "not l2"),
        ({"target": "Move-Forward"}, "target=Move-Forward is not supported"),
        ({"filter_window": 3, "max_sonars": 2}, "filter_window=3 with max_sonars=2"),
        ({"time_limit": -1}, "time_limit"),
    ],
)
def test_verify_rejects_invalid_options_before_writing_files(options, message, tmp_path):
    with pytest.raises(ra.InputError, match=message):
        ra.verify(create_recording(1.0), out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["standard", "robust", "accurate"])
@pytest.mark.parametrize("threat", [{"epsilon": 0.07}, {"epsilon": 0.4, "max_sonars": 1}])
def test_counterexamples_flip_built_in_model(name, threat, held_out, tmp_path):
    [row] = ra.verify(held_out, model=name, out=tmp_path, workers=1, **threat).results
    rows, model = pd.read_csv(tmp_path / "frames.csv"), ra.load_model(name)
    assert sorted(rows.frame) == list(range(len(held_out)))
    assert row["unknown"] == 0 and row["proved"] == (rows.verdict == "proved").sum() > 0
    attacked = rows.filter(regex=r"attacked_\d").to_numpy(np.float32)
    region = ra.Threat(**threat).build_region(held_out.ranges[rows.frame])
    assert np.array_equal(region.project(attacked), attacked)
    assert (
        np.array(model.classes)[model.predict_classes(attacked)].tolist() == rows.decision.tolist()
    )
    assert (rows.decision != rows.truth).tolist() == (rows.verdict == "broken").tolist()
    [worst] = ra.evaluate(held_out, model=name, attack="worst", **threat).results
    assert row["robust_accuracy"] <= row["attacked_ceiling"] == worst["robust_accuracy"]


def test_verify_reports_undecided_frames_as_unknown_when_time_limit_is_zero(held_out):
    result = ra.verify(held_out, epsilon=0.1, time_limit=0)
    [row] = result.results
    assert row["unknown"] == row["settled_by"]["unknown"]["time"] > 0
    assert row["robust_accuracy"] == row["settled_by"]["proved"]["bounds"] / row["frames"]
    assert any("--time-limit" in line for line in result.lines)


def test_workers_give_same_verdicts_from_script_without_main_guard(held_out, tmp_path):
    np.save(tmp_path / "ranges.npy", held_out.ranges)
    (tmp_path / "script.py").write_text(
        "import json, os, numpy, robonav_adv as ra, robonav_adv.process_pool as workers\n"
        "workers.POOL_START_DELAY = 0\n"
        "recording = ra.Recording(numpy.load('ranges.npy'))\n"
        "rows = ra.verify(recording, epsilon=0.07, workers=2).results\n"
        "print(json.dumps([rows, os.times().children_user]))\n"
    )
    process = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert process.stderr == b""
    rows, worker_cpu_time = json.loads(process.stdout)
    assert rows == ra.verify(ra.Recording(held_out.ranges), epsilon=0.07, workers=1).results
    assert worker_cpu_time > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_interrupted_run_keeps_verdicts_and_terminates_workers(signal_number, uci_path, tmp_path):
    command = ["verify", uci_path, "--epsilon", "0.1,0.2", "--workers", "2", "--out", tmp_path]
    run = psutil.Popen(
        [sys.executable, "-m", "robonav_adv", *command],
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    path = tmp_path / "frames.csv"
    try:
        wait_until(lambda: path.exists() and b"proved,search" in path.read_bytes(), timeout=120)
        wait_until(lambda: len(run.children()) >= 2, timeout=120)
    finally:
        workers = run.children()
        # A terminal sends Ctrl-C to the whole process group.
        (os.killpg if signal_number == signal.SIGINT else os.kill)(run.pid, signal_number)
    # The pipe closes only once every process that holds it has exited.
    stderr = run.communicate(timeout=60)[1]
    assert workers and b"Traceback" not in stderr
    summary, rows = ra.report(tmp_path).summary, pd.read_csv(path).dropna(subset="attacked_24")
    assert summary["interrupted"]
    for row in summary["results"]:
        verdicts = rows[rows.epsilon == row["epsilon"]].verdict.value_counts()
        assert get_counts(row) == [1637, verdicts.proved, verdicts.broken, 1637 - verdicts.sum()]
    assert summary["results"][-1]["unknown"] > 0


@pytest.mark.slow
def test_verify_never_times_out_on_built_in_models(cli, uci_path):
    process = cli("verify", uci_path, "--model", "standard,robust,accurate", "--json")
    rows = json.loads(process.stdout)["results"]
    assert [row["epsilon"] for row in rows] == [0.02, 0.05, 0.1] * 3
    for row in rows:
        tie_count = row["settled_by"]["unknown"]["rounding"]
        assert row["proved"] + row["broken"] + tie_count == 1637 and tie_count <= 1
