"""`evaluate` on policy files, against the closed form of a linear policy."""

import numpy as np
import pandas as pd
import pytest

import robonav_adv as ra
from robonav_adv.evaluation import open_loop
from robonav_adv.evaluation.metrics.accumulator import MetricAccumulator
from robonav_adv.evaluation.metrics.deviation import DeviationHistogram
from robonav_adv.evaluation.metrics.outcomes import Series, build_outcomes
from robonav_adv.results.recovery import load_run

from support.small_policies import ANGULAR_SCALE, LINEAR_SCALE, create_recording, write_policy

WEIGHTS = np.array([[0, 0.5], [0, -0.5], [0.2, 0]])
FGSM = {"attack": "fgsm", "epsilon": 0.1}


def test_deviation_accumulates_in_policy_state_until_new_goal(tmp_path):
    goals = np.ones((8, 2))
    goals[[0, 3]] = np.nan
    recording = create_recording(8, 3, goals=goals, episode_starts=np.isin(np.arange(8), [1, 6]))
    options = write_policy(tmp_path, WEIGHTS, feedback=0.5)
    result = ra.evaluate(recording, **options, **FGSM, out=tmp_path / "run")
    [row], frames = result.results, pd.read_csv(tmp_path / "run/frames.csv")
    gains = np.array([np.nan, 1, 1.5, np.nan, 1.75, 1.875, 1, 1.5])
    for axis, step in {"linear": 0.02 * LINEAR_SCALE, "angular": 0.1 * ANGULAR_SCALE}.items():
        np.testing.assert_allclose(abs(frames[axis] - frames[f"clean_{axis}"]), gains * step, 1e-3)
        expected = np.nanquantile(gains * step, [0.5, 0.99, 1])
        assert list(row[f"{axis}_deviation"].values()) == pytest.approx(expected, rel=1e-3)
    assert (row["frames_without_goal"], row["lost"], row["constant"]) == (2, 0, False)
    assert row["flip_rate"] is row["robust_accuracy"] is None
    assert result.table[0]["Δ rad/s median/p99/max"] == "0.225/0.280/0.281"
    assert result.lines == ["2 frames have no goal or no odometry, and are excluded."]
    (tmp_path / "run/summary.json").unlink()
    assert load_run(tmp_path / "run").summary["results"] == [row]


def test_stale_frames_of_continuous_policy_are_measured(tmp_path):
    recording = create_recording(4, 3, stale=np.eye(4, 3, dtype=bool))
    result = ra.evaluate(recording, **write_policy(tmp_path, WEIGHTS), **FGSM)
    [row] = result.results
    assert (row["stale_frames"], row["stale_frames_without_truth"]) == (3, 0)
    assert result.table[0]["frames"] == "4"


def test_recording_without_valid_beam_is_rejected(tmp_path):
    recording = create_recording(4, 3, stale=np.ones((4, 3), bool))
    with pytest.raises(ra.InputError, match="0 valid readings in 4 frames"):
        ra.evaluate(recording, **write_policy(tmp_path, WEIGHTS), **FGSM)


def test_single_axis_worst_case_is_reported_when_axes_conflict(tmp_path):
    options = write_policy(tmp_path, np.array([[0.1, 0.5], [0.1, -0.5]]))
    result = ra.evaluate(create_recording(3, 2), **options, **FGSM)
    assert result.results[0]["linear_deviation"]["max"] == pytest.approx(0, abs=1e-6)
    assert result["single_axis"][0]["linear_deviation"]["max"] == pytest.approx(0.005, rel=1e-3)
    assert "linear velocity alone reaches 0.005/0.005/0.005 m/s" in result.lines[0]


def test_transfer_attack_behind_filter_reaches_closed_form(tmp_path):
    surrogate = write_policy(tmp_path / "surrogate", 3 * WEIGHTS, feedback=0.1)["model"]
    options = write_policy(tmp_path, WEIGHTS, gradients=False) | {"attack_model": surrogate}
    [row] = ra.evaluate(create_recording(5, 3), **options, **FGSM, filter_window=3).results
    assert row["angular_deviation"]["median"] == pytest.approx(0.1 * ANGULAR_SCALE, rel=1e-3)


@pytest.mark.slow
def test_results_are_independent_of_worker_count(tmp_path, monkeypatch):
    monkeypatch.setattr(open_loop, "POOL_START_DELAY", 0)
    monkeypatch.setattr(open_loop, "POLICY_BATCH_SIZE", 2)
    options = write_policy(tmp_path, WEIGHTS, feedback=0.5) | {"attack": "delay:frames=1+pgd,pgd"}
    runs = [ra.evaluate(create_recording(5, 3), **options, epsilon=0.1, workers=n) for n in (1, 2)]
    assert runs[0].results == runs[1].results
    assert runs[0]["single_axis"] == runs[1]["single_axis"]


@pytest.mark.parametrize("discrete", [False, True])
def test_model_is_reported_as_constant_if_decision_never_changes(discrete, tmp_path):
    options = write_policy(tmp_path, 0 * WEIGHTS, discrete=discrete)
    result = ra.evaluate(create_recording(4, 3, goals=np.ones((4, 2))), **options, **FGSM)
    assert result.results[0]["constant"]
    assert "constant" in result.table[0].values()
    assert "0.0%" not in result.table[0].values()
    assert "is constant" in result.lines[0]


def test_model_is_not_constant_if_only_attack_changes_decision(tmp_path):
    recording = ra.Recording(np.ones((3, 3)), goals=np.ones((3, 2)))
    result = ra.evaluate(recording, **write_policy(tmp_path, WEIGHTS), attack="none,fgsm")
    assert not any(row["constant"] for row in result.results)


@pytest.mark.parametrize("goals", [None, np.full((2, 2), np.nan)])
def test_recording_without_goal_is_rejected_before_writing(goals, tmp_path):
    options = write_policy(tmp_path, WEIGHTS)
    with pytest.raises(ra.InputError, match=r"needs a goal.*has none; expected.*/goal_pose"):
        ra.evaluate(create_recording(2, 3, goals=goals), **options, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_non_finite_command_is_lost_not_zero_deviation(robot):
    series, ranges = Series("policy", "pgd", 0.1), np.ones((3, 24), np.float32)
    commands = {"clean_command": np.zeros((3, 2))}
    commands["command"] = np.array([[1, 2], [np.inf, 0], [np.nan, np.nan]])
    accumulator = MetricAccumulator(series, robot.action_names)
    accumulator.add_outcomes(
        build_outcomes(series, robot, frame=np.arange(3), clean=ranges, attacked=ranges, **commands)
    )
    row = accumulator.build_row()
    assert (row["lost"], row["frames"]) == (2, 0)
    assert row["angular_deviation"] == {"median": 2, "p99": 2, "max": 2}


def test_deviation_quantiles_are_tight_upper_bounds():
    values, histogram = np.random.default_rng(0).lognormal(-4, 3, 5000), DeviationHistogram()
    for batch in np.split(values, 5):
        histogram.add_values(batch)
    ratios = list(histogram.compute_statistics().values()) / np.quantile(values, [0.5, 0.99, 1])
    assert 1 <= ratios.min() <= ratios.max() < 1.0002
