"""Public lidar policies against the outcomes of an independent simulator."""

import json

import numpy as np
import pandas as pd
import pytest

from support.command_line import run_main


@pytest.mark.parametrize("name", ["drlnav", "mlp", "conv", "gru"])
def test_policy_matches_expected_episodes(shared, tmp_path, name):
    directory = shared / "policies"
    options = {
        "model": directory / name / "policy.yaml",
        "robot": directory / name / "robot.yaml",
        "room": directory / "arena.yaml",
        "scenarios": directory / "scenarios.csv",
        "duration": 50,
        "attack": "none",
        "out": tmp_path,
    }
    assert run_main("simulate", *(f"--{key}={value}" for key, value in options.items())) == 0
    expected = pd.read_csv(directory / name / "expected.csv")
    actual = pd.read_csv(tmp_path / "episodes.csv")[expected.columns]
    assert (np.abs(actual - expected) <= [0, 0, 0, 2]).all(axis=1).sum() >= 95
    (row,) = json.loads((tmp_path / "summary.json").read_text())["results"]
    assert row["goals_reached"] == actual["reached_goal"].sum() == round(100 * row["success_rate"])
    assert row["goals_reached"] + row["timeouts"] + row["collisions"] == row["episodes"] == 100
    steps = expected["steps"][expected["reached_goal"] == 1]
    assert row["time_to_goal"] == pytest.approx(steps.median() / 10, abs=0.2)
