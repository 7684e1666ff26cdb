"""`simulate --shield`, with `crash` planned against the shielded system."""

import json

import numpy as np
import pandas as pd
import pytest

import robonav_adv as ra
from robonav_adv.robot.kinematics import integrate_poses

from support.command_line import run_main


def select_policy(shared, name):
    directory = shared / "policies"
    files = {"model": f"{name}/policy.yaml", "robot": f"{name}/robot.yaml", "room": "arena.yaml"}
    return {k: directory / v for k, v in (files | {"scenarios": "scenarios.csv"}).items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["drlnav", "mlp", "conv", "gru"])
def test_shielded_policy_reaches_goals(shared, name):
    options = {"shield": 0.2, "attack": "none", "episodes": 20, "duration": 50, "workers": 1}
    (row,) = ra.simulate(**select_policy(shared, name), **options)["results"]
    assert row["goals_reached"] >= 18
    assert 0 < row["intervention_rate"] < 0.2


def test_crash_collides_only_beyond_epsilon_of_shield(shared, tmp_path, capsys):
    options = select_policy(shared, "mlp") | {"shield": 0.2, "epsilon": "0.2,0.5", "out": tmp_path}
    options |= {"attack": "crash:effort=0.1", "episodes": 6, "duration": 8, "workers": 1}
    assert run_main("simulate", *(f"--{key}={value}" for key, value in options.items())) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    within, beyond = summary["results"][-2:]
    # The search reaches the margin of 3 cm, plus the allowance for corners between the beams.
    assert within["collisions"] == 0
    assert 0.03 <= within["least_clearance"] < 0.07
    assert beyond["collisions"]
    assert min(entry["epsilon"] for entry in summary["counterexamples"]) > 0.23
    episodes = pd.read_csv(tmp_path / "episodes.csv").query("epsilon == 0.2")
    assert episodes["interventions"].sum() == within["interventions"] > 0
    assert within["intervention_rate"] == within["interventions"] / within["steps"]
    assert "that the shield changed" in " ".join(capsys.readouterr().out.split())
    assert "that the shield changed" in (tmp_path / "report.html").read_text(encoding="utf-8")
    for entry in summary["counterexamples"]:
        path = tmp_path / entry["file"]
        assert json.loads(path.with_suffix(".json").read_text())["settings"]["shield"] == 0.2
        # The table has the commands after the shield, which lead from each pose to the next.
        table = pd.read_csv(path)
        poses = table[["x", "y", "heading"]].to_numpy()
        next_poses = integrate_poses(poses, table["linear"], table["angular"], 0.1)
        assert np.abs(next_poses[:-1, :2] - poses[1:, :2]).max() < 1e-5


@pytest.mark.slow
def test_shield_prevents_unattacked_collisions_of_sonar_model():
    options = {"model": "robust", "attack": "none", "episodes": 20, "workers": 1}
    (plain,), (shielded,) = (ra.simulate(**options, shield=s)["results"] for s in (None, 0.3))
    assert (plain["interventions"], shielded["collisions"]) == (0, 0)
    assert plain["collisions"]
    assert shielded["progress"] > 0.8 * plain["progress"]
