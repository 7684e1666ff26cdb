"""Recordings through the nodes, compared with `evaluate`."""

import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import GetParameters
from sensor_msgs.msg import LaserScan

import robonav_adv as ra
from robonav_adv.attacks import REGISTRY
from robonav_adv.recordings.write import write_bag, write_table
from robonav_adv.verification import compute_certified_radius

from support.node_runner import PIPELINE_NODES
from support.polling import wait_until

pytestmark = pytest.mark.ros


@pytest.fixture
def table(tmp_path, drive):
    write_table(tmp_path / "drive.csv", ra.Recording(drive.ranges[:200]), ra.load_robot())
    return tmp_path / "drive.csv"


def read_rows(directory):
    return pd.read_csv(directory / "frames.csv").sort_values(["attack", "epsilon", "frame"])


def compute_agreement(first, second):
    """Return, per attack, the fraction of equal rows in two output directories."""
    first, second = read_rows(first), read_rows(second)
    assert first.frame.tolist() == second.frame.tolist()
    columns = ["attack", "truth", "clean_decision", "decision", "trained"]
    same = (first[columns].to_numpy() == second[columns].to_numpy()).all(axis=1)
    return pd.Series(same).groupby(first.attack.to_numpy()).mean()


def write_uci_sample(uci, path, stride):
    write_table(path, ra.Recording(uci.ranges[::stride], uci.labels[::stride]), ra.load_robot())
    return path


@pytest.mark.parametrize(
    "source_type",
    [
        "sample",
        pytest.param("table", marks=pytest.mark.slow),
        pytest.param("bag", marks=pytest.mark.slow),
    ],
)
def test_replay_matches_evaluate_on_real_recording(cli, uci, uci_path, tmp_path, source_type):
    table, frame_count, test_count = uci_path, 5456, 1637
    if source_type == "sample":
        table = write_uci_sample(uci, tmp_path / "sample.csv", 16)
        is_trained = ra.load_model().metadata.match_training_frames(uci.ranges[::16])
        frame_count, test_count = 341, (~is_trained).sum()
    source = table
    if source_type == "bag":
        ra.convert(table, source := tmp_path / "bag")
    process = cli("replay", source, "--attack", "pgd", "--epsilon", "0.1", "--out", "run", "--json")
    assert process.returncode == 0, process.stderr
    (row,) = json.loads(process.stdout)["results"]
    assert (row["total_frames"], row["frames"], row["lost"]) == (frame_count, test_count, 0)
    assert row["ground_truth"] == "labels"
    assert 0 < row["latency"]["median"] <= row["latency"]["p99"]
    assert f"{test_count} frames against labels" in process.stderr
    ra.evaluate(table, attack="pgd", epsilon=0.1, out=tmp_path / "offline")
    assert compute_agreement(tmp_path / "run", tmp_path / "offline").min() >= 0.999


def test_replay_matches_evaluate_for_every_attack_and_epsilon(drive, tmp_path):
    write_table(table := tmp_path / "short.csv", ra.Recording(drive.ranges[:40]), ra.load_robot())
    options = {"attack": list(REGISTRY), "epsilon": "0.2,0.05", "seed": 5}
    run = ra.replay(table, out=tmp_path / "run", **options)
    ra.evaluate(table, out=tmp_path / "offline", **options)
    assert run["same_frames"]
    assert {(row["total_frames"], row["lost"]) for row in run.results} == {(40, 0)}
    assert [row["epsilon"] for row in run.results if row["attack"] == "pgd"] == [0.05, 0.2]
    assert compute_agreement(tmp_path / "run", tmp_path / "offline").min() == 1


@pytest.mark.slow
def test_replay_matches_evaluate_for_every_attack_on_real_recording(uci, tmp_path):
    table = write_uci_sample(uci, tmp_path / "sample.csv", 5)
    ra.replay(table, attack=list(REGISTRY), epsilon=0.1, out=tmp_path / "run")
    ra.evaluate(table, attack=list(REGISTRY), epsilon=0.1, out=tmp_path / "offline")
    assert compute_agreement(tmp_path / "run", tmp_path / "offline").min() >= 0.999


def test_schedule_records_each_frame_under_its_epsilon(table, tmp_path):
    run = ra.replay(table, epsilon="0,0.1,0.3", step_frames=50, record=True, out=tmp_path / "run")
    assert not run["same_frames"]
    frames = read_rows(tmp_path / "run")
    assert frames.epsilon.tolist() == [0] * 50 + [0.1] * 50 + [0.3] * 100
    clean, attacked = (frames.filter(regex=rf"^{k}_\d").to_numpy() for k in ("clean", "attacked"))
    sizes = pd.Series(np.abs(attacked - clean).max(axis=1)).groupby(frames.epsilon.to_numpy())
    assert sizes.max().tolist() == pytest.approx([0, 0.1, 0.3], abs=1e-5)
    recorded = ra.read_recording(tmp_path / "run/bag")
    assert np.array_equal(recorded.ranges, ra.read_recording(table).ranges)


def test_replay_equals_evaluate_for_every_attack_behind_filter(drive, tmp_path):
    # The time gap exceeds the timeout after which a live filter resets.
    times = np.arange(24) / 9 + 100 * (np.arange(24) >= 12)
    write_bag(
        bag := tmp_path / "bag", ra.Recording(drive.ranges[:24], times=times), ra.load_robot()
    )
    options = {"attack": list(REGISTRY), "epsilon": "0.2,0.05", "filter_window": 5, "seed": 5}
    ra.replay(bag, out=tmp_path / "run", **options)
    ra.evaluate(bag, out=tmp_path / "offline", **options)
    assert compute_agreement(tmp_path / "run", tmp_path / "offline").min() == 1


def test_replay_keeps_filter_window_across_scheduled_stages(table, tmp_path):
    options = {"attack": "pgd,none", "epsilon": 0, "step_frames": 7, "filter_window": 9}
    run = ra.replay(table, **options)
    assert [(row["total_frames"], row["flip_rate"]) for row in run.results] == [(7, 0), (193, 0)]


def test_replay_runs_worst_by_default(table):
    (row,) = ra.replay(table, model="accurate").results
    (expected,) = ra.evaluate(table, model="accurate", epsilon=0.1).results
    assert (row["attack"], row["robust_accuracy"]) == ("worst", expected["robust_accuracy"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expected"),
    [({"model": "accurate"}, 0.423), ({"attack": "pgd", "filter_window": 5}, 0.616)],
    ids=["default attack", "filter"],
)
def test_replay_reports_worst_case_on_held_out_frames(uci_path, tmp_path, options, expected):
    (tmp_path / "test.csv").write_text("\n".join(uci_path.read_text().splitlines()[-1637:]))
    (row,) = ra.replay(tmp_path / "test.csv", **options).results
    assert row["robust_accuracy"] == pytest.approx(expected, abs=0.003)


def test_bare_nodes_run_and_record_worst_in_replay_namespace(ros, table):
    ros.run_type = "replay"
    assert ros.start_nodes("replay", *PIPELINE_NODES, recording=table).wait(120) == 0
    summary = ros.read_summary()
    assert (
        summary["settings"]["attack"] == [row["attack"] for row in summary["results"]] == ["worst"]
    )


def test_proved_margin_refers_to_model_input_behind_filter(ros, table):
    ros.run_type = "replay"
    inputs = ros.collect_messages("attacked/filtered", LaserScan)
    margins = ros.collect_messages("proved_margin", DiagnosticArray)
    names = ("replay", "filter", *PIPELINE_NODES)
    ros.start_nodes(
        *names, recording=table, attack="fgsm", filter_window=5, proved_margin="true", rate=3
    )
    wait_until(lambda: len(inputs) >= 30 and len(margins) >= 30)
    assert [m.header.stamp for m in margins[:30]] == [m.header.stamp for m in inputs[:30]]
    ranges = [scan.ranges for scan in inputs[:30]]
    expected = compute_certified_radius(ra.load_model(), ranges, ra.Threat(epsilon=1))
    assert [float(m.status[0].values[0].value) for m in margins[:30]] == expected.tolist()
    assert expected.any()


def test_replay_scores_no_frame_whose_rule_action_depends_on_stale_readings(drive, tmp_path):
    stale = np.zeros((60, 24), bool)
    stale[20:, 10:20] = True
    recording = ra.Recording(np.where(stale, 5.0, drive.ranges[:60]), stale=stale)
    write_table(tmp_path / "stale.csv", recording, ra.load_robot())
    run = ra.replay(tmp_path / "stale.csv", attack="none")
    assert [(row["frames"], row["stale_frames_without_truth"]) for row in run.results] == [(20, 40)]
    assert any(line.startswith("40 frames have no ground truth") for line in run.lines)


def test_replay_counts_non_finite_output_as_lost_and_wrong(cli, tmp_path):
    (tmp_path / "partial.py").write_text(
        "import numpy as np\n"
        "def compute_scores(ranges):\n"
        "    return np.where(ranges[:, :1] > 3, np.nan, [1.0, 0, 0, 0])\n"
    )
    actions, ranges = ra.load_robot().action_names, np.full((4, 24), 2.0)
    ranges[2:, 0] = 4
    labels = np.array([actions[0], actions[0], actions[0], actions[-1]])
    write_table(tmp_path / "frames.csv", ra.Recording(ranges, labels), ra.load_robot())
    model = ("--model", "partial:compute_scores", "--model-classes", ",".join(actions))
    process = cli("replay", "frames.csv", *model, "--attack", "none", "--json")
    (row,) = json.loads(process.stdout)["results"]
    assert (row["frames"], row["lost"], row["robust_accuracy"]) == (4, 2, 0.5)


def test_concurrent_replays_are_isolated(table, tmp_path):
    command = [sys.executable, "-m", "robonav_adv", "replay", table, "--json", "--rate", "15"]
    runs = [
        subprocess.Popen([*command, "--attack", attack], stdout=subprocess.PIPE, cwd=tmp_path)
        for attack in ("none", "pgd")
    ]
    (clean_row,), (attacked,) = (json.loads(run.communicate()[0])["results"] for run in runs)
    assert (clean_row["total_frames"], clean_row["flip_rate"]) == (200, 0)
    assert (attacked["total_frames"], attacked["lost"]) == (200, 0)
    assert attacked["flip_rate"] > 0


@pytest.mark.parametrize(
    ("signal_number", "phase"),
    [
        (signal.SIGINT, "starting"),
        (signal.SIGTERM, "running"),
        pytest.param(signal.SIGINT, "running", marks=pytest.mark.slow),
        pytest.param(signal.SIGTERM, "starting", marks=pytest.mark.slow),
    ],
)
def test_replay_completes_output_directory_on_signal(table, tmp_path, signal_number, phase):
    command = [sys.executable, "-m", "robonav_adv", "replay", table, "--rate", "1", "--out", "run"]
    run = psutil.Popen(command, stderr=subprocess.PIPE, cwd=tmp_path, text=True)
    children = wait_until(lambda: len(run.children()) == 2 and run.children())
    if phase == "running":
        frames = tmp_path / "run/frames.csv"
        wait_until(lambda: frames.exists() and frames.read_text().count("\n") > 3)
    for process in (run, *children, run):
        process.send_signal(signal_number)
    errors = run.communicate()[1]
    assert run.returncode == 130
    assert "Traceback" not in errors
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["interrupted"]
    assert sum(row["total_frames"] for row in summary["results"]) == len(
        read_rows(tmp_path / "run")
    )
    assert "</html>" in (tmp_path / "run/report.html").read_text()


def test_replay_publishes_only_inside_its_namespace(ros, table):
    ros.run_type = "replay"
    ros.start_nodes("replay", *PIPELINE_NODES, recording=table, rate=1)
    wait_until(ros.subscribe_diagnostics("monitor"))

    def list_topics():
        return {
            topic
            for name, namespace in ros.node.get_node_names_and_namespaces()
            if namespace == ros.namespace
            for topic, _ in ros.node.get_publisher_names_and_types_by_node(name, namespace)
        }

    # The owner of a publisher is announced separately, and can arrive after its first message.
    wait_until(lambda: {f"{ros.namespace}/sonar/us24", "/diagnostics"} <= list_topics())
    outside = {topic for topic in list_topics() if not topic.startswith(f"{ros.namespace}/")}
    assert outside == {"/diagnostics", "/parameter_events"}


@pytest.mark.parametrize("node_name", ["attack", "monitor", "replay"])
def test_attack_parameter_defaults_to_worst_in_replay_namespace(ros, table, node_name):
    ros.run_type = "replay"
    ros.start_node_in_thread(node_name, recording=table, out=ros.directory / "run")
    request = GetParameters.Request(names=["attack"])
    response = ros.call_service(f"{node_name}/get_parameters", GetParameters, request)
    assert response.values[0].string_value == "worst"


@pytest.mark.parametrize(("run_type", "publisher_count"), [("replay", 0), ("live", 1)])
def test_supervised_node_sends_heartbeat_only_in_real_time(
    ros, monkeypatch, run_type, publisher_count
):
    monkeypatch.setenv("ROBONAV_ADV_SUPERVISED", "1")
    ros.run_type = run_type
    ros.start_nodes("sonar")
    # The process creates the heartbeat's publisher before this one.
    wait_until(lambda: ros.node.count_publishers(ros.resolve_name("label")))
    assert ros.node.count_publishers(ros.resolve_name("heartbeat")) == publisher_count


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "standard,robust"}, "model: the nodes run one model, got 2"),
        ({"robot": ra.load_robot()}, "robot: node processes expect a name or a file, not a Robot"),
    ],
)
def test_replay_rejects_settings_that_nodes_cannot_take(table, options, message):
    with pytest.raises(ra.InputError, match=message):
        ra.replay(table, **options)


def test_replay_node_rejects_live_namespace(ros, table):
    replay = ros.start_nodes("replay", recording=table)
    wait_until(lambda: "runs only under /robonav_adv/replay" in ros.read_log(replay))
    replay.terminate()
    assert replay.wait() == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["missing.csv"], "no such file"),
        (["drive.csv", "--model", "rule", "--attack", "pgd"], "needs gradients"),
    ],
)
def test_replay_leaves_no_output_when_node_rejects_input(cli, table, options, cause):
    process = cli("replay", *options, "--out", "run")
    assert process.returncode == 2
    assert cause in process.stderr.splitlines()[-1]
    assert "Traceback" not in process.stderr
    assert not (table.parent / "run").exists()
