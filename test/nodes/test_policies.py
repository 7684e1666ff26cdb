"""Lidar policies through the nodes, in the runs that lose no frame."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry
from rclpy.serialization import serialize_message
from sensor_msgs.msg import LaserScan

import robonav_adv as ra
from robonav_adv.recordings import serialization
from robonav_adv.recordings.write import BagWriter, write_table

from support.node_runner import PIPELINE_NODES
from support.polling import wait_until
from support.ros import RosFixture, get_key_values

pytestmark = [pytest.mark.ros, pytest.mark.xdist_group("policies")]

SOURCE_TOPICS = {
    "goal_pose": (PoseStamped, serialization.POSE_STAMPED),
    "odom": (Odometry, serialization.ODOMETRY),
    "scan": (LaserScan, serialization.SCAN),
}
COMMAND_COLUMNS = ["clean_linear", "clean_angular", "linear", "angular"]


def get_policy_options(shared, name):
    directory = shared / "policies" / name
    return {"model": directory / "policy.yaml", "robot": directory / "robot.yaml"}


@pytest.fixture(scope="module")
def drlnav_run(shared, tmp_path_factory):
    """Drive one short scenario and start it again. `topics` is a bag of the simulator's topics."""
    policies = shared / "policies"
    expected = pd.read_csv(policies / "drlnav/expected.csv").query(
        "reached_goal == 1 and steps > 10"
    )
    episode, steps = expected.loc[expected.steps.idxmin(), ["episode", "steps"]]
    with closing(RosFixture(tmp_path_factory.mktemp("drlnav"))) as ros:
        ros.run_type, ros.expected_steps = "simulate", steps
        scenarios = pd.read_csv(policies / "scenarios.csv").loc[[episode]]
        scenarios.to_csv(ros.directory / "scenarios.csv", index=False)
        received = {
            name: ros.collect_messages(name, SOURCE_TOPICS[name][0]) for name in SOURCE_TOPICS
        }
        options = {"room": policies / "arena.yaml", "scenarios": "scenarios.csv", "guard": "true"}
        options |= {"attack": "none", "duration": (steps + 10) / 10, "record": "true"}
        margins = ros.collect_messages("proved_margin", DiagnosticArray)
        options |= {"proved_margin": "true", **get_policy_options(shared, "drlnav")}
        # The run waits for its monitor, so this process cannot miss the start of the run.
        nodes = ros.start_nodes("simulator", "drive", *PIPELINE_NODES[:-1], **options)
        wait_until(lambda: ros.node.count_publishers(ros.resolve_name("control")))
        monitor = ros.start_nodes("monitor", **options)
        assert (monitor.wait(120), nodes.wait(120)) == (0, 0), ros.format_logs()
        wait_until(lambda: len(received["scan"]) == len(received["odom"]) == steps + 10)
        ros.margins = {get_key_values(message)["metres"] for message in wait_until(lambda: margins)}
    with closing(BagWriter(ros.directory / "topics")) as bag:
        for name, (_, type_name) in SOURCE_TOPICS.items():
            bag.add_topic(f"/{name}", type_name)
            for data in map(serialize_message, received[name]):
                bag.write_message(f"/{name}", data, serialization.decode_stamp(data))
    return ros


def test_drlnav_reaches_goal_and_repeats_scenario_from_reset_state(drlnav_run):
    closed_loop, steps = drlnav_run.read_summary()["closed_loop"], drlnav_run.expected_steps
    assert (closed_loop["collisions"], closed_loop["prevented"]) == ([], [])
    assert closed_loop["goals_reached"] == 1
    assert closed_loop["goals"][0]["time"] == pytest.approx((steps - 1) / 10)
    commands = pd.read_csv(drlnav_run.directory / "run/frames.csv")[COMMAND_COLUMNS].to_numpy()
    np.testing.assert_array_equal(commands[steps:], commands[:10])


def test_proved_margin_claims_nothing_for_policy(drlnav_run):
    assert drlnav_run.margins == {"0.0"}


@pytest.mark.parametrize("bag", ["topics", "run/bag"])
def test_evaluate_reproduces_commands_of_run_from_its_bag(drlnav_run, shared, tmp_path, bag):
    options = get_policy_options(shared, "drlnav")
    ra.evaluate(drlnav_run.directory / bag, attack="none", out=tmp_path / "run", **options)
    actual, expected = (pd.read_csv(d / "run/frames.csv") for d in (tmp_path, drlnav_run.directory))
    np.testing.assert_allclose(actual[COMMAND_COLUMNS], expected[COMMAND_COLUMNS], atol=1e-6)


def assert_replay_matches_evaluate(recording, directory, **options):
    expected = ra.evaluate(recording, out=directory / "evaluate", **options).results
    actual = ra.replay(recording, out=directory / "replay", **options).results
    for row, expected_row in zip(actual, expected, strict=True):
        assert row["angular_deviation"]["max"] > 0
        for key in ("linear_deviation", "angular_deviation", "lost", "frames_without_goal"):
            assert row[key] == pytest.approx(expected_row[key], rel=1e-3, abs=1e-6)
    frames = [pd.read_csv(directory / name / "frames.csv") for name in ("replay", "evaluate")]
    np.testing.assert_allclose(*(table[COMMAND_COLUMNS] for table in frames), atol=1e-5)
    return actual


def test_replay_matches_evaluate_on_bag_of_drlnav_run(drlnav_run, shared, tmp_path):
    options = {
        "attack": "pgd:steps=3",
        "epsilon": [0.05, 0.2],
        **get_policy_options(shared, "drlnav"),
    }
    assert_replay_matches_evaluate(drlnav_run.directory / "topics", tmp_path, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "filter_window"), [("gru", 3), ("conv", 1)])
def test_replay_matches_evaluate_with_state_and_missing_goals(
    shared, tmp_path, name, filter_window
):
    options, generator = get_policy_options(shared, name), np.random.default_rng(0)
    robot = ra.load_robot(options["robot"])
    goals, starts = generator.uniform(-3, 3, (30, 2)), np.isin(np.arange(30), (4, 20))
    goals[:4] = goals[17:20] = np.nan
    ranges = generator.uniform(0.5, 2, (30, robot.sensor_count))
    velocities = generator.uniform(0, 0.3, (30, 2))
    recording = ra.Recording(ranges, goals=goals, velocities=velocities, episode_starts=starts)
    write_table(tmp_path / "frames.csv", recording, robot)
    options |= {"attack": "fgsm,noise", "epsilon": 0.1, "filter_window": filter_window}
    rows = assert_replay_matches_evaluate(tmp_path / "frames.csv", tmp_path, **options)
    assert [row["frames_without_goal"] for row in rows] == [7, 7]
