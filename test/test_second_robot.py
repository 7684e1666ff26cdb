"""Every command on a robot with other sensors, other actions and a point cloud message."""

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.evaluation.episodes import table as episode_table
from robonav_adv.recordings import write_bag

from support.simulation import simulate_frames

PIONEER = {"robot": "pioneer_3dx"}


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    robot = ra.load_robot("pioneer_3dx")
    ranges = simulate_frames(robot, np.arange(8), 500, seed=1)[:, ::2].reshape(-1, 16)
    path = tmp_path_factory.mktemp("pioneer") / "drive"
    write_bag(path, ra.Recording(ranges), robot)
    np.testing.assert_allclose(ra.read_recording(path, **PIONEER).ranges, ranges, atol=1e-4)
    return path


@pytest.fixture(scope="module")
def model(bag):
    path = bag.with_name("pioneer.onnx")
    options = {"architecture": "sectors", "hidden": "16", "epochs": 60, "learning_rate": 0.03}
    assert ra.train(bag, out=path, **options, **PIONEER).results[0]["clean_accuracy"] > 0.9
    return path


def test_evaluate_and_verify_are_consistent_on_second_robot(bag, model):
    options = {"model": model, "epsilon": 0.05, **PIONEER}
    (attacked,), (proved,) = ra.evaluate(bag, **options).results, ra.verify(bag, **options).results
    assert attacked["frames"] == proved["frames"] == 600
    assert list(attacked["per_class"]) == ["ahead", "turn right", "veer left"]
    assert proved["unknown"] == 0
    assert 0 < proved["robust_accuracy"] <= attacked["robust_accuracy"] < attacked["clean_accuracy"]


def test_second_robot_collides_only_under_attack(model, monkeypatch):
    monkeypatch.setattr(episode_table, "MAX_SEARCH_PROBES", 0)
    options = {"episodes": 10, "duration": 40, "epsilon": 1, **PIONEER}
    clean, attacked = ra.simulate(model=model, **options).results
    assert clean["collisions"] == 0
    assert clean["progress"] > 2
    assert attacked["collisions"] >= 5


@pytest.mark.ros
def test_replay_matches_evaluate_on_second_robot(bag, model):
    options = {"model": model, "attack": "pgd", "epsilon": 0.1, **PIONEER}
    (live,), (offline,) = ra.replay(bag, **options).results, ra.evaluate(bag, **options).results
    assert (live["lost"], live["robust_accuracy"]) == (0, offline["robust_accuracy"])


def test_model_is_rejected_for_other_sensor_array(bag):
    with pytest.raises(ra.InputError, match="24 sensors"):
        ra.evaluate(bag, model="standard", **PIONEER)
