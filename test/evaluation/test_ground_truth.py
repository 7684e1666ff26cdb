"""Stale readings never determine a ground truth."""

from itertools import product

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.evaluation.config import AttackOptions
from robonav_adv.evaluation.metrics.accumulator import SeriesAccumulators
from robonav_adv.evaluation.metrics.outcomes import NO_ACTION, compute_ground_truth
from robonav_adv.evaluation.open_loop import run_sweep
from robonav_adv.nodes.monitoring.rolling_metrics import RollingMetrics
from robonav_adv.reports.answer import opening_sentences


def disable_sensors(ranges, first_frame=0, labels=None):
    """Substitute `max_range` for sensors 11 to 20, which include all that the rule uses."""
    stale = np.zeros(ranges.shape, bool)
    stale[first_frame:, 10:20] = True
    return ra.Recording(np.where(stale, 5.0, ranges), labels, stale=stale)


def test_ground_truth_is_none_exactly_when_stale_readings_can_change_it(drive, robot):
    generator, ranges = np.random.default_rng(0), drive.ranges[::3]
    stale = np.zeros(ranges.shape, bool)
    expected = []
    for frame, stale_row in zip(ranges, stale, strict=True):
        columns = generator.choice(np.arange(8, 22), 2, replace=False)
        stale_row[columns] = True
        candidates = np.tile(frame, (9, 1))
        candidates[:, columns] = list(product([0.1, 0.7, 5.0], repeat=2))
        actions = set(robot.compute_rule_actions(candidates).tolist())
        expected.append(actions.pop() if len(actions) == 1 else NO_ACTION)
    substituted = np.where(stale, np.float32(5), ranges)
    assert (
        compute_ground_truth(robot, substituted, np.full(len(ranges), NO_ACTION), stale).tolist()
        == expected
    )
    assert 20 < expected.count(NO_ACTION) < len(expected) - 20


@pytest.mark.parametrize("command", ["evaluate", "verify"])
@pytest.mark.parametrize(
    ("scored_count", "phrase"), [(0, "standard has no "), (20, "40 frames with stale readings")]
)
def test_command_counts_and_reports_stale_frames(command, scored_count, phrase, drive, tmp_path):
    recording = disable_sensors(drive.ranges[:60], scored_count)
    run = getattr(ra, command)(recording, epsilon=0.02, out=tmp_path)
    (row,) = run.results
    assert (row["frames"], row["stale_frames_without_truth"]) == (scored_count, 60 - scored_count)
    assert (row["robust_accuracy"] is None) == (scored_count == 0)
    assert phrase in opening_sentences(run.summary)[0]
    note = f"{60 - scored_count} frames have no ground truth"
    assert any(line.startswith(note) for line in run.lines)
    assert note in (tmp_path / "report.html").read_text()


def test_evaluate_scores_stale_frames_when_labelled(drive, robot):
    labels = np.array(robot.action_names)[robot.compute_rule_actions(drive.ranges[:60])]
    (row,) = ra.evaluate(disable_sensors(drive.ranges[:60], labels=labels), attack="none").results
    assert (row["frames"], row["stale_frames"], row["stale_frames_without_truth"]) == (60, 60, 0)


def test_paper_excludes_and_counts_stale_frames(drive):
    run = ra.paper(disable_sensors(drive.ranges[::6], 80), seeds=1, epochs=1)
    assert {row["stale_frames_without_truth"] for row in run.results} == {20}
    # The time split holds out the last 30 frames, of which 20 are stale.
    assert {row["frames"] for row in run.results if row["protocol"] == "product"} == {10}
    assert run.lines[0].startswith("20 frames have no ground truth")


def test_paper_rejects_recording_without_ground_truth(drive):
    with pytest.raises(ra.InputError, match="all 600 frames"):
        ra.paper(disable_sensors(drive.ranges))


def test_rolling_metrics_have_no_recent_accuracy_after_sensors_fail(drive, robot):
    options = AttackOptions.parse_values({"attack": "none"})
    (outcomes,) = run_sweep(disable_sensors(drive.ranges[:60], 20), ra.load_model(), options)
    metrics = RollingMetrics(window_size=30)
    metrics.add_outcomes(outcomes, SeriesAccumulators(robot.action_names).add_outcomes(outcomes))
    assert metrics.compute_metrics()["recent_robust_accuracy"] is None
    assert "40 not scored" in metrics.format_log_line()
