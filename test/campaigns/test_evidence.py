import math
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.stats import binom

from robonav_adv.campaigns.evidence import compute_required_sample_size, supports_bound
from robonav_adv.campaigns.plan import CampaignPlan
from robonav_adv.recordings import ReadOptions
from robonav_adv.recordings.encoders import create_sensor_encoder
from robonav_adv.recordings.write import BagWriter

from support.campaigns import run_experiment, write_file
from support.runs import create_approach_recording

REPLAY = pytest.param("replay", marks=[pytest.mark.ros, pytest.mark.slow])
SIMULATION = {"kind": "simulate", "attacks": "none", "episodes": 5, "duration": 20}
TWO_ACTIONS = ["Move-Forward", "Sharp-Right-Turn"]


def list_thresholds(command, accuracy):
    thresholds = [
        {"figure": f"{name}_accuracy", "at_least": accuracy} for name in ("clean", "robust")
    ]
    if command == "verify":
        return [*thresholds, {"figure": "unknown", "at_most": 0}]
    return [*thresholds, {"figure": "flip_rate", "at_most": 1 - accuracy}]


def write_failing_bag(path, robot, ranges, failure_index):
    """Write a bag in which sensors 11 to 20 publish NaN from frame `failure_index` on."""
    ranges = ranges.copy()
    ranges[failure_index:, 10:20] = np.nan
    encode = create_sensor_encoder(robot)
    with closing(BagWriter(Path(path))) as bag:
        for index, readings in enumerate(ranges.tolist()):
            stamp = round((1 + index / robot.rate) * 1e9)
            for topic, data in zip(robot.topics, encode(stamp, readings), strict=True):
                bag.add_topic(topic, "sensor_msgs/msg/Range")
                bag.write_message(topic, data, stamp)


@pytest.mark.parametrize("max_rate", [0.001, 0.01, 0.05, 0.3])
def test_required_sample_size_matches_closed_form_without_failures(max_rate):
    expected = math.ceil(math.log(0.05) / math.log(1 - max_rate))
    assert compute_required_sample_size(0, max_rate) == expected


def test_confidence_rule_matches_binomial_test():
    for failure_count in range(61):
        expected = binom.cdf(failure_count, 60, 0.3) <= 0.05
        assert supports_bound(failure_count / 60, 60, 0.3) == expected


def test_rate_threshold_is_inconclusive_on_small_sample_while_count_passes():
    thresholds = [
        {"figure": "collision_rate", "at_most": 0.001},
        {"figure": "rule_agreement", "at_least": 0.5},
        {"figure": "collision_rate", "at_most": 0.5},
        {"figure": "collisions", "at_most": 0},
    ]
    result = run_experiment(SIMULATION, thresholds)
    assert [verdict["passed"] for verdict in result["marks"]] == [False, True, True, True]
    assert result["marks"][0]["inconclusive"]
    assert "has 5 episodes" in result["marks"][0]["message"]
    assert "needs at least 2,995 episodes" in result["marks"][0]["message"]


@pytest.mark.parametrize(
    ("experiment", "threshold", "sample"),
    [
        ({}, {"figure": "clean_accuracy", "at_least": 0.99}, "200 frames"),
        ({}, {"figure": "robust_accuracy", "at_least": 0.99}, "200 frames"),
        ({}, {"figure": "flip_rate", "at_most": 0.01}, "200 frames"),
        (
            SIMULATION | {"recordings": None},
            {"figure": "rule_agreement", "at_least": 0.9999},
            "900",
        ),
    ],
)
def test_perfect_rate_is_inconclusive_on_small_sample(experiment, threshold, sample):
    experiment = {"kind": "evaluate", "recordings": "approach.csv", "attacks": "none"} | experiment
    [verdict] = run_experiment(experiment, [threshold], model="rule")["marks"]
    assert not verdict["passed"]
    assert f"inconclusive: the sample has {sample}" in verdict["message"]


@pytest.mark.parametrize("command", ["evaluate", "verify", REPLAY])
def test_only_accuracy_thresholds_fail_without_scored_frames(robot, command):
    write_file(robot.model_copy(update={"rule": ()}).model_dump_json(), "no_rule.yaml")
    np.savetxt("unlabelled.csv", create_approach_recording(20).ranges, delimiter=",")
    experiment = {"kind": command, "recordings": "unlabelled.csv", "epsilon": 0.001}
    result = run_experiment(
        experiment, list_thresholds(command, 0), out="run", robot="no_rule.yaml"
    )
    assert not result.passed
    failures = ElementTree.parse("run/junit.xml").findall(".//failure")
    assert ["0 of 20 frames scored" in failure.get("message") for failure in failures] == [True] * 2
    assert Path("run/report.html").read_text(encoding="utf-8").count("0 of 20 frames scored") >= 2


@pytest.mark.parametrize("scored_count", [0, 40])
@pytest.mark.parametrize("command", ["evaluate", "verify", REPLAY])
def test_thresholds_fail_with_ten_dead_sensors(robot, command, scored_count):
    """The sensors fail after `scored_count` frames, on all of which the model is robust."""
    write_failing_bag("dead", robot, create_approach_recording().ranges, scored_count)
    experiment = {"kind": command, "recordings": "dead", "epsilon": 0.01}
    result = run_experiment(experiment, list_thresholds(command, 0.8))
    [row] = result.results
    assert (row["frames"], row["robust_accuracy"]) == (scored_count, 1 if scored_count else None)
    assert [(v["passed"], v["inconclusive"]) for v in result["marks"]] == [(False, True)] * 3


def test_stale_flags_change_job_key(monkeypatch):
    write_file("models: rule\nexperiments: {one: {kind: evaluate, recordings: approach.csv}}")
    keys = set()
    for stale in (None, np.ones((200, 24), bool)):
        recording = replace(create_approach_recording(), stale=stale)
        monkeypatch.setattr(
            ReadOptions, "load_recording", lambda *_, recording=recording: recording
        )
        keys |= {job.key for job in CampaignPlan("gate.yaml", None, None).iterate_jobs("one")}
    assert len(keys) == 2


def spin_in_place(ranges):
    return np.tile([0.0, 1.0], (len(ranges), 1))


def test_safety_thresholds_fail_for_stationary_robot():
    thresholds = [
        {"figure": "collisions", "at_most": 0},
        {"figure": "collision_rate", "at_most": 0.9},
        {"figure": "least_clearance", "at_least": 0.001},
    ]
    model = f"{__name__}:spin_in_place"
    result = run_experiment(SIMULATION, thresholds, model=model, model_classes=TWO_ACTIONS)
    assert result.results[0]["collisions"] == 0
    assert not any(verdict["passed"] for verdict in result["marks"])
    assert "progress is 0 m, expected at least 0.16 m" in result["marks"][0]["message"]
    assert result["ranking"][0]["collision_rate"] == 1


def compute_nan_scores(ranges):
    """Return NaN for the simulation's batches, and finite scores for the probes of loading."""
    return spin_in_place(ranges) * (np.nan if len(ranges) == SIMULATION["episodes"] else 1)


def test_thresholds_fail_with_lost_decisions_in_simulation():
    thresholds = [{"figure": "collisions", "at_most": 5}, {"figure": "progress", "at_least": -100}]
    model = f"{__name__}:compute_nan_scores"
    result = run_experiment(SIMULATION, thresholds, model=model, model_classes=TWO_ACTIONS)
    for verdict in result["marks"]:
        assert not verdict["passed"]
        assert "decisions lost" in verdict["message"]
        assert "episodes" in verdict["message"]
