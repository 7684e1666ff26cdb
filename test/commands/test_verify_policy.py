"""`verify` without ground truth, on graph classifiers, and on policy files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import robonav_adv as ra
from robonav_adv.models.onnx.interpreted_graph import GraphClassifier
from robonav_adv.models.operators import Tanh
from robonav_adv.results.recovery import load_run
from robonav_adv.verification import compute_certified_radius
from robonav_adv.verification.graph.propagation import RELAXATIONS
from robonav_adv.verification.graph.stream_bounds import CleanFrames, compute_decision_bounds

from support.onnx_graphs import GraphBuilder, compute_reference_decisions, start_session
from support.small_policies import (
    ANGULAR_SCALE,
    LINEAR_SCALE,
    create_recording,
    load_policy,
    write_policy,
    write_policy_of_type,
)

WEIGHTS = np.random.default_rng(0).normal(0, 0.2, (12, 2))
SCALES = np.array([LINEAR_SCALE, ANGULAR_SCALE])
BOUNDS = ["linear_deviation_bound", "angular_deviation_bound"]
ONE_STEP_BOUNDS = [f"one_step_{name}" for name in BOUNDS]
DEVIATIONS = ["linear_deviation", "angular_deviation"]


def run_verify(recording, directory, **options):
    result = ra.verify(recording, out=directory / "run", workers=1, **options)
    assert (directory / "run/report.html").is_file()
    return result, pd.read_csv(directory / "run/frames.csv").sort_values(["epsilon", "frame"])


@pytest.mark.parametrize(
    ("options", "sums"),
    [
        ({}, np.abs(WEIGHTS).sum(0)),
        ({"filter_window": 3}, np.abs(WEIGHTS).sum(0)),
        ({"sonars": "2-4"}, np.abs(WEIGHTS[1:4]).sum(0)),
        ({"max_sonars": 2}, np.sort(np.abs(WEIGHTS), 0)[-2:].sum(0)),
        ({"max_sonars": 0}, np.zeros(2)),
        ({"epsilon_scale": [2] + [0] * 11}, 2 * np.abs(WEIGHTS[0])),
        ({"direction": "longer"}, np.maximum(WEIGHTS.clip(0).sum(0), (-WEIGHTS).clip(0).sum(0))),
    ],
)
def test_bound_equals_closed_form_for_linear_policy(options, sums, tmp_path):
    options = write_policy(tmp_path, WEIGHTS) | options
    [row] = ra.verify(create_recording(4), epsilon=0.1, workers=1, **options).results
    assert [row[key]["max"] for key in BOUNDS] == pytest.approx(0.1 * sums * SCALES, abs=1e-4)
    assert all(row[a]["max"] <= row[b]["max"] for a, b in zip(DEVIATIONS, BOUNDS, strict=True))
    assert (row["row_type"], row["verified_property"]) == ("verification", "deviation")
    assert row["clean_accuracy"] is row["robust_accuracy"] is row[ONE_STEP_BOUNDS[0]] is None


def test_feedback_accumulates_across_batches_until_new_goal(tmp_path, monkeypatch):
    monkeypatch.setattr("robonav_adv.evaluation.open_loop.POLICY_BATCH_SIZE", 2)
    goals = np.where(np.isin(np.arange(9), [0, 1, 4, 6])[:, None], np.nan, [[1.0, 0.1]])
    recording = create_recording(9, goals=goals, episode_starts=np.isin(np.arange(9), [2, 6]))
    options = write_policy(tmp_path, WEIGHTS, feedback=0.5)
    result, frames = run_verify(recording, tmp_path, epsilon=0.1, **options)
    step = 0.1 * np.abs(WEIGHTS).sum(0) * SCALES
    assert list(frames.frame) == [2, 3, 5, 7, 8]
    assert frames[BOUNDS].to_numpy() == pytest.approx(np.outer([1, 1.5, 1.75, 1, 1.5], step), 1e-3)
    assert frames[ONE_STEP_BOUNDS].to_numpy() == pytest.approx(np.tile(step, (5, 1)), 1e-3)
    [row] = result.results
    assert (row["frames"], row["proved"], row["frames_without_goal"]) == (5, 5, 4)
    assert [line["measure"] for line in result.table] == [
        "proved bound",
        "one-step bound",
        "attack",
    ]
    (tmp_path / "run/summary.json").unlink()
    assert load_run(tmp_path / "run").summary["results"] == json.loads(json.dumps([row]))


@pytest.mark.parametrize("max_sonars", [None, 1])
def test_bound_covers_every_frame_of_history(max_sonars, tmp_path):
    options = write_policy(tmp_path, WEIGHTS)
    for name, old, new in (
        ("robot", "count: 12", "count: 4"),
        ("model", "offset: -2", "history: 3"),
    ):
        path = Path(options[name])
        path.write_text(path.read_text().replace(old, new))
    [row] = ra.verify(create_recording(4, 4), epsilon=0.1, max_sonars=max_sonars, **options).results
    terms = np.sort(np.abs(WEIGHTS).reshape(3, 4, 2), axis=1)[:, -(max_sonars or 4) :]
    by_frame = 0.1 * terms.sum(axis=1) * SCALES
    assert [row[key]["median"] for key in BOUNDS] == pytest.approx(by_frame.sum(0), abs=1e-4)
    assert [row[key]["median"] for key in ONE_STEP_BOUNDS] == pytest.approx(by_frame[2], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["drlnav", "mlp", "conv"])
def test_bound_exceeds_evaluate_on_each_frame_of_shared_policy(name, shared, tmp_path):
    directory = shared / "policies" / name
    options = {"model": directory / "policy.yaml", "robot": directory / "robot.yaml"}
    ranges = np.random.default_rng(0).uniform(
        0.5, 1.9, (5, ra.load_robot(options["robot"]).sensor_count)
    )
    recording = ra.Recording(ranges, goals=np.ones((5, 2)), velocities=np.zeros((5, 2)))
    _, bounds = run_verify(recording, tmp_path, epsilon=0.005, **options)
    ra.evaluate(recording, attack="pgd,noise", epsilon=0.005, out=tmp_path / "attack", **options)
    frames = pd.read_csv(tmp_path / "attack/frames.csv")
    changes = frames[["linear", "angular"]].to_numpy() - frames[["clean_linear", "clean_angular"]]
    assert (changes.abs() <= bounds[BOUNDS].to_numpy()[frames.frame]).all(axis=None)
    assert (bounds[DEVIATIONS].to_numpy() <= bounds[BOUNDS]).all(axis=None)
    assert bounds[ONE_STEP_BOUNDS[1]].sum() < 2 * bounds[DEVIATIONS[1]].sum()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_policy_has_no_bound_if_output_can_overflow(tmp_path):
    options = write_policy(tmp_path, WEIGHTS, feedback=1e20)
    result, frames = run_verify(create_recording(5), tmp_path, epsilon=0.1, **options)
    [row] = result.results
    assert list(frames.verdict) == ["proved"] * 2 + ["unknown"] * 3
    assert row[BOUNDS[0]] is None and "3 frames may have a non-finite" in " ".join(result.lines)


def test_discrete_policy_is_stable_exactly_where_margin_exceeds_budget(tmp_path):
    options, recording = write_policy(tmp_path, WEIGHTS, discrete=True), create_recording(40)
    result, frames = run_verify(recording, tmp_path, epsilon=0.05, **options)
    difference = WEIGHTS[:, 1] - WEIGHTS[:, 0]
    margins = np.abs((recording.ranges - 2) @ difference + recording.goals[:, 1])
    is_stable = margins > 0.05 * np.abs(difference).sum()
    assert list(frames.verdict) == list(np.where(is_stable, "proved", "broken"))
    assert list(frames.decision == frames.clean_decision) == list(is_stable)
    [row] = result.results
    assert 0 < row["proved"] == row["stability"]["proved"] == is_stable.sum() < row["frames"] == 40
    assert row["clean_accuracy"] is row["robust_accuracy"] is row["attacked_ceiling"] is None
    assert "stable" in result.table[0] and "robust" not in result.table[0] and not row["constant"]


def test_discrete_policy_is_not_proved_where_feedback_changes_decision(tmp_path):
    options = write_policy(tmp_path, WEIGHTS, discrete=True, feedback=0.9)
    options |= {"epsilon": 0.03}
    _, verdicts = run_verify(create_recording(30), tmp_path, **options)
    ra.evaluate(create_recording(30), attack="pgd", out=tmp_path / "attack", **options)
    frames = pd.read_csv(tmp_path / "attack/frames.csv")
    is_flipped = (frames.decision != frames.clean_decision).to_numpy()
    assert is_flipped.any() and "proved" in set(verdicts.verdict) - set(
        verdicts.verdict[is_flipped]
    )


@pytest.mark.parametrize("discrete", [False, True])
def test_constant_policy_is_reported_as_constant(discrete, tmp_path):
    options = write_policy(tmp_path, 0 * WEIGHTS, discrete=discrete)
    result = ra.verify(create_recording(4, goals=np.ones((4, 2))), epsilon=0.1, **options)
    assert result.results[0]["constant"] and "constant" in result.table[-1].values()
    assert any("is constant" in note for note in result.lines)


def test_stability_of_unlabeled_frames_is_separate_from_accuracy(uci):
    robot = ra.load_robot().model_copy(update={"rule": ()})
    ranges, options = uci.ranges[-1200::20], {"epsilon": 0.05, "workers": 1, "robot": robot}
    model = ra.load_model("standard")
    decisions = np.array(model.classes)[model.predict_classes(ranges)]
    labels = np.where(np.arange(60) < 20, decisions, "")
    labeled, unlabeled, mixed, subset = (
        ra.verify(recording, **options).results[0]
        for recording in (
            ra.Recording(ranges, decisions),
            ra.Recording(ranges),
            ra.Recording(ranges, labels),
            ra.Recording(ranges[:20], decisions[:20]),
        )
    )
    assert 0 < unlabeled["proved"] == labeled["proved"] < 60 and labeled["stability"] is None
    assert (unlabeled["verified_property"], unlabeled["robust_accuracy"]) == ("stability", None)
    assert all(mixed[key] == subset[key] for key in ("frames", "proved", "robust_accuracy"))
    assert mixed["stability"]["proved"] == labeled["proved"] - subset["proved"]


@pytest.mark.parametrize("is_convolutional", [False, True])
def test_tanh_classifier_verdicts_agree_with_onnxruntime(is_convolutional, tmp_path):
    graph = GraphBuilder()
    value = graph.add_node("Sub", "ranges", 2.0)
    if is_convolutional:
        value = graph.add_node("Reshape", value, [-1, 1, 24])
        value = graph.add_node("Conv", value, graph.rng.normal(size=(2, 1, 3)), pads=[1, 1])
        value = graph.add_node("MaxPool", value, kernel_shape=[2], strides=[2])
        value = graph.add_node("Flatten", value)
    value = graph.add_node("Tanh", graph.add_linear(value, 24, 12))
    path = graph.save(
        tmp_path / "model.onnx", graph.add_node("Softmax", graph.add_linear(value, 12, 4))
    )
    robot = ra.load_robot().model_copy(update={"rule": ()})
    options = {"model": path, "robot": robot, "model_classes": robot.action_names, "epsilon": 0.02}
    recording = ra.Recording(graph.rng.uniform(1, 3, (30, 24)))
    result, frames = run_verify(recording, tmp_path, **options)
    attacked = frames.filter(regex=r"attacked_\d").to_numpy(np.float32)
    clean = compute_reference_decisions(path, recording.ranges)
    assert list(compute_reference_decisions(path, attacked) != clean) == list(
        frames.verdict == "broken"
    )
    assert result.results[0]["proved"] >= 15 and result.results[0]["unknown"] <= 2
    with pytest.raises(ra.InputError, match="VNN-LIB export"):
        ra.verify(recording, export=tmp_path / "export", **options)


def test_verify_names_cause_for_unsupported_policy(shared, tmp_path):
    directory = shared / "policies/gru"
    with pytest.raises(ra.InputError, match="it is recurrent"):
        options = {"model": directory / "policy.yaml", "robot": directory / "robot.yaml"}
        ra.verify(create_recording(2, ra.load_robot(options["robot"]).sensor_count), **options)
    with pytest.raises(ra.InputError, match="only onnxruntime runs"):
        ra.verify(create_recording(2), **write_policy_of_type(tmp_path, "no gradients"))
    with pytest.raises(ra.InputError, match="needs a goal"):
        ra.verify(create_recording(2, goals=None), **write_policy(tmp_path, WEIGHTS))


def test_verify_names_operator_without_relaxation(tmp_path, monkeypatch):
    monkeypatch.delitem(RELAXATIONS, Tanh)
    with pytest.raises(ra.InputError, match="its Tanh operator has no linear relaxation"):
        ra.verify(create_recording(2), **write_policy(tmp_path, WEIGHTS, tanh=True))


def test_certified_radius_rejects_policy_file(tmp_path):
    model = load_policy(write_policy(tmp_path, WEIGHTS, discrete=True))
    with pytest.raises(ra.InputError, match=r"certified radius.*fully connected ReLU classifier"):
        compute_certified_radius(model, np.ones(12), ra.Threat(epsilon=0.1))


def test_graph_classifier_bounds_cover_rounding_of_unmerged_operators(tmp_path):
    graph = GraphBuilder()
    value = graph.add_node("Sub", graph.add_node("Add", "ranges", 4096.0), 4096.0)
    value = graph.add_linear(graph.add_node("Softplus", value), 24, 4)
    path, robot = graph.save(tmp_path / "model.onnx", value), ra.load_robot()
    model = ra.load_model(path, robot.action_names)
    ranges = graph.rng.uniform(1, 3, (20, 24)).astype(np.float32)
    [scores] = start_session(path).run(None, {"ranges": ranges})
    frames = CleanFrames(model, ranges, scores, np.ones(20, bool))
    excess = compute_decision_bounds(frames, ra.Threat(epsilon=0), 0).values[:, 0]
    second, first = np.sort(scores, axis=1)[:, -2:].T
    assert isinstance(model, GraphClassifier) and (second - first <= excess).all()
