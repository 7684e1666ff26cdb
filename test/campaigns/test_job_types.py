import json

import pytest

import robonav_adv as ra

from support.campaigns import SINGLE_EXPERIMENT, run_campaign, run_experiment, write_file


@pytest.mark.parametrize(
    ("command", "attack"),
    [
        ("evaluate", "worst"),
        ("verify", None),
        ("simulate", "crash:effort=0.1"),
        pytest.param("replay", "pgd", marks=[pytest.mark.ros, pytest.mark.slow]),
    ],
)
def test_job_returns_same_metrics_as_command(command, attack):
    options = {"epsilon": [0.02, 0.05], "filter_window": 3}
    options |= {"episodes": 3, "duration": 3} if command == "simulate" else {}
    recordings = [] if command == "simulate" else ["approach.csv"]
    grid = {"kind": command, "recordings": recordings or None, "attacks": attack, "seeds": 4}
    job_rows = run_campaign(SINGLE_EXPERIMENT % json.dumps(grid | options)[1:-1]).results
    options |= {"attack": attack} if attack else {}
    expected = getattr(ra, command)(*recordings, model="model.onnx", seed=4, **options).results
    assert len(job_rows) == len(expected) == 2
    for job_row, row in zip(job_rows, expected, strict=True):
        common = job_row.keys() & row.keys()
        assert len(common) > 10
        assert {key: job_row[key] for key in common} == {key: row[key] for key in common}


@pytest.mark.parametrize(
    "command", ["evaluate", pytest.param("replay", marks=[pytest.mark.ros, pytest.mark.slow])]
)
def test_job_uses_custom_robot_and_unit(command):
    write_file(
        "sonars: [{degrees: 0}, {degrees: 90}]\n"
        "actions: [{name: go, linear: 0.2, angular: 0}, {name: turn, linear: 0, angular: 1}]\n"
        "rule: [{sonars: 1, within: 0.505, action: turn}, {action: go}]\n",
        "two.yaml",
    )
    write_file("".join(f"{distance},70\n" for distance in range(1, 101)), "two.csv")
    grid = f"kind: {command}, recordings: two.csv, unit: cm, attacks: blackbox, epsilon: 0.1"
    [row] = run_campaign("robot: two.yaml\n" + SINGLE_EXPERIMENT % grid, model="rule").results
    assert (row["frames"], row["robust_accuracy"]) == (100, 0.8)


def test_simulate_job_with_shield_has_intervention_rate_of_simulate():
    options = {"shield": 0.6, "episodes": 3, "duration": 10}
    (expected,) = ra.simulate(model="accurate", attack="none", **options).results
    rate = expected["intervention_rate"]
    thresholds = [{"figure": "intervention_rate", "at_most": bound} for bound in (1, rate / 2)]
    result = run_experiment({"kind": "simulate", "attacks": "none", **options}, thresholds)
    assert result.results[0]["intervention_rate"] == rate > 0
    assert [verdict["passed"] for verdict in result["marks"]] == [True, False]
