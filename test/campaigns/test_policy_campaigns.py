"""Campaigns on policy files and lidar robots."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import robonav_adv as ra
from robonav_adv.campaigns.plan import CampaignPlan
from robonav_adv.recordings import write_table

from support.campaigns import run_experiment, write_file
from support.small_policies import create_recording, write_policy, write_policy_of_type

EVALUATION = {"kind": "evaluate", "recordings": "scans.csv", "attacks": "pgd", "epsilon": 0.05}
PROOF = {"kind": "verify", "recordings": "scans.csv", "epsilon": 0.05}
DRIVE = {"kind": "simulate", "rooms": "room.yaml", "attacks": "none", "duration": 8}
DRIVE |= {"scenarios": "scenarios.csv"}
FILES = {"model": "policy/policy.yaml", "robot": "policy/robot.yaml"}
# `write_policy` with zero weights drives at 0.25 m/s, and steers toward the goal.
SCENARIOS = "x,y,heading,goal_x,goal_y\n2,5,0,3,5\n2,4,0,3.5,4.2\n2,3,0,8,3\n"


@pytest.fixture(autouse=True)
def _policy_files(_working_directory):
    write_policy(Path("policy"), np.zeros((12, 2)))
    write_table("scans.csv", create_recording(40), ra.load_robot(FILES["robot"]))
    write_file("outline: [[0, 0], [10, 0], [10, 10], [0, 10]]", "room.yaml")
    write_file(SCENARIOS, "scenarios.csv")


def check_thresholds(experiment, *thresholds, **keys):
    return run_experiment(experiment, thresholds, **FILES | keys)["marks"]


def list_passed(verdicts):
    return [verdict["passed"] for verdict in verdicts]


def replace_text(name, old, new):
    text = Path(name).read_text()
    assert old in text
    write_file(text.replace(old, new), name)


@pytest.mark.parametrize(
    "command", ["evaluate", pytest.param("replay", marks=[pytest.mark.ros, pytest.mark.slow])]
)
def test_deviation_threshold_uses_worst_case_of_its_axis(command):
    """The attack on both axes favors the angular one, and moves `linear` by a third of the most."""
    weights = np.zeros((12, 2))
    weights[:3] = [[0.1, 1], [0.1, 1], [-0.1, 1]]
    write_policy(Path("policy"), weights)
    worst = 0.3 * 0.05 * 0.25
    thresholds = [{"figure": "linear_deviation.max", "at_most": f * worst} for f in (0.9, 1.1)]
    thresholds.append({"figure": "linear_deviation", "at_most": 0.9 * worst})
    result = run_experiment(EVALUATION | {"kind": command}, thresholds, **FILES)
    assert result.results[0]["linear_deviation"]["max"] == pytest.approx(worst / 3, rel=0.01)
    assert list_passed(result["marks"]) == [False, True, False]
    assert result["marks"][0]["value"] == pytest.approx(worst, rel=0.01)


@pytest.mark.parametrize(
    ("experiment", "policy_type", "metric"),
    [
        (EVALUATION, "recurrent", "angular_deviation.p99"),
        (EVALUATION, "continuous", "linear_deviation.median"),
        (EVALUATION, "discrete recurrent", "flip_rate"),
        (PROOF, "continuous", "angular_deviation_bound.max"),
        (PROOF, "discrete", "stability.proved_rate"),
    ],
)
def test_baseline_of_command_detects_regression(experiment, policy_type, metric):
    write_policy_of_type(Path("policy"), policy_type)
    options = {"attack": "pgd"} if "attacks" in experiment else {}
    getattr(ra, experiment["kind"])("scans.csv", epsilon=0.05, out="main", **FILES | options)
    threshold = {"figure": metric, "baseline": "main"}
    [verdict] = check_thresholds(experiment, threshold)
    assert verdict["passed"], verdict["message"]
    assert verdict["value"] == pytest.approx(verdict["bound"])
    weights = np.outer((-1) ** np.arange(12), [1, -1])
    write_policy(Path("policy"), weights, discrete="discrete" in policy_type, tanh=True)
    [verdict] = check_thresholds(experiment, threshold)
    assert (verdict["passed"], verdict["inconclusive"]) == (False, False)


def test_goal_thresholds_match_closed_form_and_name_failed_episodes():
    verdicts = check_thresholds(
        DRIVE,
        {"figure": "goals_reached", "at_least": 2},
        {"figure": "goals_reached", "at_least": 3},
        {"figure": "timeouts", "at_most": 0},
        {"figure": "stalled", "at_most": 0},
        {"figure": "time_to_goal", "at_most": 5},
        {"figure": "time_to_goal", "at_most": 2},
        {"figure": "success_rate", "at_least": 0.1},
        {"figure": "success_rate", "at_least": 0.6},
        {"figure": "collisions", "at_most": 0},
    )
    assert list_passed(verdicts) == [True, False, False, True, True, False, True, False, True]
    assert all("episodes 2;" in verdict["message"] for verdict in verdicts[1:3])
    assert "inconclusive: the sample has 3 episodes" in verdicts[7]["message"]
    [verdict] = check_thresholds(DRIVE | {"goal_radius": 5}, {"figure": "timeouts", "at_most": 0})
    assert verdict["passed"]


@pytest.mark.parametrize("baseline_command", ["simulate", "campaign"])
def test_baseline_requires_same_scenarios_and_goal_radius(baseline_command):
    if baseline_command == "simulate":
        options = {"room": "room.yaml", "scenarios": "scenarios.csv", "duration": 8}
        ra.simulate(attack="none", out="main", **options | FILES)
    else:
        run_experiment(DRIVE, out="main", **FILES)
    thresholds = [{"figure": name, "baseline": "main"} for name in ("success_rate", "time_to_goal")]
    assert list_passed(check_thresholds(DRIVE, *thresholds)) == [True, True]
    replace_text(FILES["model"], "offset: 0.25", "offset: 0.1")
    assert list_passed(check_thresholds(DRIVE, *thresholds)) == [False, False]
    with pytest.raises(ra.InputError, match="goal_radius is"):
        check_thresholds(DRIVE | {"goal_radius": 1}, *thresholds)
    replace_text("scenarios.csv", "8,3", "3,3")
    with pytest.raises(ra.InputError, match="content hash of scenarios"):
        check_thresholds(DRIVE, *thresholds)


@pytest.mark.parametrize(
    ("experiment", "policy_type", "threshold", "cause"),
    [
        (EVALUATION, "continuous", {"figure": "flip_rate", "at_most": 1}, "policy is continuous"),
        (EVALUATION, "discrete", {"figure": "linear_deviation", "at_most": 9}, "is discrete"),
        (EVALUATION, "discrete", {"figure": "clean_accuracy", "at_least": 0}, "no ground truth"),
        (PROOF, "continuous", {"figure": "robust_accuracy", "at_least": 0}, "is continuous"),
        (PROOF, "discrete", {"figure": "angular_deviation_bound", "at_most": 9}, "is discrete"),
        (PROOF, "discrete", {"figure": "robust_accuracy", "at_least": 0}, "no ground truth"),
        (DRIVE, "continuous", {"figure": "rule_agreement", "at_least": 0}, "a `rule`"),
        (
            DRIVE | {"duration": 1},
            "continuous",
            {"figure": "time_to_goal", "at_most": 9},
            "reached",
        ),
    ],
)
def test_threshold_on_unmeasured_metric_fails_with_cause(experiment, policy_type, threshold, cause):
    write_policy_of_type(Path("policy"), policy_type)
    [verdict] = check_thresholds(experiment, threshold)
    assert (verdict["passed"], verdict["inconclusive"]) == (False, True)
    assert cause in verdict["message"]


def test_goal_threshold_fails_without_goals():
    experiment = {"kind": "simulate", "attacks": "none", "episodes": 1, "duration": 1}
    [verdict] = run_experiment(experiment, [{"figure": "timeouts", "at_most": 0}])["marks"]
    assert not verdict["passed"]
    assert "no episode has a goal" in verdict["message"]


@pytest.mark.parametrize(
    ("experiment", "threshold"),
    [
        (EVALUATION, {"figure": "angular_deviation", "at_most": 1}),
        (PROOF, {"figure": "angular_deviation_bound", "at_most": 1}),
        (DRIVE, {"figure": "collisions", "at_most": 0}),
    ],
)
def test_constant_model_fails_and_ranks_last(experiment, threshold):
    shutil.copytree("policy", "constant")
    replace_text("constant/policy.yaml", "source: goal_y", "{source: goal_y, scale: 1.0e-60}")
    models = ["constant/policy.yaml", FILES["model"]]
    result = run_experiment(experiment, [threshold], **FILES | {"model": models})
    assert list_passed(result["marks"]) == [False, True]
    assert "the model is constant" in result["marks"][0]["message"]
    assert [(entry["rank"], entry["model"]) for entry in result["ranking"]][1] == (2, models[0])


def test_spinning_robot_fails_despite_progress_bound():
    replace_text(FILES["model"], "offset: 0.25", "offset: 0.001")
    thresholds = {"figure": "collisions", "at_most": 0}, {"figure": "progress", "at_least": 1e-4}
    verdicts = check_thresholds(DRIVE, *thresholds, {"figure": "stalled", "at_most": 0})
    assert list_passed(verdicts) == [False, True, False]
    assert "only spins or stands in 3 of 3 episodes" in verdicts[0]["message"]


def test_job_key_covers_content_of_all_files_relative_to_campaign(tmp_path_factory):
    network = "policy/network.onnx"
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.load(network), network, **options)
    campaign = {"models": FILES["model"], "robot": FILES["robot"]}
    write_file(json.dumps(campaign | {"experiments": {"drive": DRIVE, "scans": EVALUATION}}))

    def get_keys(path="gate.yaml"):
        plan = CampaignPlan(path, None, None)
        return np.array([next(plan.iterate_jobs(name)).key for name in ("drive", "scans")])

    def change_goals():
        recording = create_recording(40, goals=np.ones((40, 2)))
        write_table("scans.csv", recording, ra.load_robot(FILES["robot"]), overwrite=True)

    copy = shutil.copytree(".", tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
    original = keys = get_keys()
    for change, expected in [
        (lambda: replace_text(FILES["model"], "offset: -2", "offset: -1"), [True, True]),
        (lambda: (np.fromfile("policy/weights", "f") / 2).tofile("policy/weights"), [True, True]),
        (lambda: replace_text("scenarios.csv", "8,3", "7,3"), [True, False]),
        (change_goals, [False, True]),
    ]:
        change()
        previous, keys = keys, get_keys()
        assert (previous != keys).tolist() == expected
    assert (get_keys(copy / "gate.yaml") == original).all()


def test_python_network_is_imported_only_if_policy_is_passed_as_option():
    source = "def compute(input):\n    return input[:, -2:] * [0.1, 1]\n"
    write_file(source, "policy/campaign_network.py")
    replace_text(FILES["model"], "network.onnx", "campaign_network:compute")
    experiment = EVALUATION | {"attacks": "noise"}
    with pytest.raises(ra.InputError, match="Python network campaign_network:compute"):
        run_experiment(experiment, **FILES)
    assert "campaign_network" not in sys.modules
    [row] = ra.campaign("gate.yaml", model=FILES["model"], workers=1).results
    del sys.modules["campaign_network"]
    assert 0 < row["linear_deviation"]["max"] <= 0.25 * 0.1 * 0.05 + 1e-6


def test_recording_without_goal_is_rejected_before_any_job():
    write_table("scans.csv", create_recording(5, goals=None), ra.load_robot(FILES["robot"]), True)
    with pytest.raises(ra.InputError, match=r"experiments\.one: .* needs a goal"):
        run_experiment(PROOF, **FILES)


def test_builtin_policy_selects_its_robot():
    experiment = {"kind": "simulate", "attacks": "none", "episodes": 2, "duration": 1}
    assert run_experiment(experiment, model="navigator")["robot"]["lidar"]["count"] == 360
