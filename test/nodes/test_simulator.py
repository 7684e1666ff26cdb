"""The built-in simulator through the nodes."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from nav_msgs.msg import Odometry
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Range

import robonav_adv as ra

from support.collisions import SONAR_SCENARIOS, run_lidar_simulation, run_sonar_simulation
from support.command_line import run_main
from support.node_runner import PIPELINE_NODES
from support.polling import wait_until

pytestmark = pytest.mark.ros


@pytest.mark.slow
def test_default_demo_drives_cleanly_and_then_collides(cli, tmp_path):
    process = cli("demo", "--rate", "1000")
    assert process.returncode == 0, process.stderr
    output_directory = tmp_path / process.stdout.splitlines()[-1].partition(" directory: ")[2]
    summary = json.loads((output_directory / "summary.json").read_text())
    (collision,), (entry,) = summary["closed_loop"]["collisions"], summary["counterexamples"]
    assert collision["epsilon"] == entry["epsilon"] == 0.2
    assert "no collision in 60 s without an attack; collides" in process.stdout
    assert "correct" not in process.stdout + process.stderr
    assert "Play the collision" in (output_directory / "report.html").read_text()


def test_demo_plans_collision_from_restarted_episode(tmp_path):
    (scenarios := tmp_path / "scenarios.csv").write_text(SONAR_SCENARIOS)
    options = {"attack": "crash:effort=0.1", "epsilon": [0, 1.5], "step_frames": 27, "rate": 1000}
    result = ra.demo(scenarios=scenarios, filter_window=3, out=tmp_path / "run", **options)
    rows = [(row["total_frames"], row["lost"], row["information"]) for row in result.results]
    assert (rows, result["same_frames"]) == ([(27, 0, "map_and_pose")] * 2, False)
    collision, entry = result["closed_loop"]["collisions"][0], result["counterexamples"][0]
    assert (collision["episode"], collision["first_frame"], collision["epsilon"]) == (0, 27, 1.5)
    assert len(pd.read_csv(tmp_path / "run" / entry["file"])) == collision["steps"]
    assert result.table[0]["collisions"] == "0" != result.table[1]["collisions"]


def test_replay_reproduces_moved_counterexample_of_recurrent_policy(tmp_path, shared):
    (project := tmp_path / "project").mkdir()
    policy = shutil.copytree(shared / "policies/gru", project / "gru")
    entry = run_lidar_simulation(project, policy, filter_window=3, episodes=2)["counterexamples"][0]
    path = project.rename(tmp_path / "moved") / "run" / entry["file"]
    result = ra.replay(path, out=tmp_path / "replay")
    assert (result.passed, result["counterexample"]["time"]) == (True, entry["time"])
    assert result.lines[0].startswith("Reproduced")
    frames, stored = pd.read_csv(tmp_path / "replay/frames.csv"), pd.read_csv(path)
    columns = ["linear", "angular", *stored.filter(like="attacked_")]
    np.testing.assert_allclose(frames[columns], stored[columns], atol=1e-4)


@pytest.mark.slow
def test_replay_exits_with_1_if_smaller_epsilon_does_not_collide(tmp_path, capsys):
    options = {"model": "rule", "epsilon": 1.5, "episodes": 1, "duration": 2}
    (entry,) = run_sonar_simulation(tmp_path, **options)["counterexamples"]
    path = tmp_path / "run" / entry["file"]
    assert run_main("replay", str(path), "--epsilon", "0.1", "--out", str(tmp_path / "out")) == 1
    assert "Not reproduced: rule under crash:effort=0.1 at 10 cm" in capsys.readouterr().out


def test_guard_stops_simulated_robot_before_wall():
    closed_loop = ra.demo(epsilon=1, duration=25, rate=1000, guard=True)["closed_loop"]
    assert (len(closed_loop["prevented"]), closed_loop["collisions"]) == (1, [])


def test_simulator_publishes_ranges_odometry_and_clock_in_its_namespace(ros):
    ros.run_type = "simulate"
    received = (
        ros.collect_messages("sonar/us24", Range),
        ros.collect_messages("odom", Odometry),
        ros.collect_messages("clock", Clock, 10),
    )
    ros.start_nodes("simulator", "drive", *PIPELINE_NODES, attack="none", rate=10)
    wait_until(lambda: all(len(messages) > 30 for messages in received))
    readings, odometry, _ = received
    assert readings[9].header.stamp.sec - readings[0].header.stamp.sec == 1
    assert odometry[30].pose.pose.position != odometry[0].pose.pose.position
    assert not ros.node.count_publishers(f"{ros.prefix}/cmd_vel")
