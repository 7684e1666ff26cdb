"""The pipeline on a live robot, which does not wait for the nodes."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import DescribeParameters, SetParameters
from rclpy.parameter import Parameter
from visualization_msgs.msg import MarkerArray

import robonav_adv as ra
from robonav_adv.verification import compute_certified_radius

from support.node_runner import PIPELINE_NODES
from support.polling import wait_until
from support.ros import get_key_values, publish_ranges

pytestmark = pytest.mark.ros


def start_publishing(ros, ranges, period):
    """Publish the frames `ranges` in a loop. Return a list with one item per published frame."""
    publishers, frames, sent = ros.create_sensor_publishers(), itertools.cycle(ranges), []
    ros.start_timer(lambda: sent.append(publish_ranges(publishers, next(frames))), period)
    return sent


def set_parameter(ros, name, value):
    request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
    return ros.call_service("attack/set_parameters", SetParameters, request).results[0]


def test_attack_parameters_change_at_runtime_and_are_recorded_per_frame(ros, drive):
    # A launch file passes these as a boolean and an integer.
    process = ros.start_nodes(*PIPELINE_NODES, attack="off", epsilon=1)
    records = ros.collect_messages("attack_record", DiagnosticArray)
    get_status = ros.subscribe_diagnostics("monitor")
    start_publishing(ros, drive.ranges, 0.03)
    wait_until(lambda: len(records) > 5)
    assert set_parameter(ros, "epsilon", 0.25).successful
    assert set_parameter(ros, "attack", "fgsm").successful
    for name, value, cause in [
        ("epsilon", -1, "0"),
        ("attack", "x", "unknown"),
        ("seed", 1, "read-only"),
    ]:
        response = set_parameter(ros, name, value)
        assert not response.successful
        assert cause in response.reason
    wait_until(lambda: get_status() and get_key_values(get_status()).get("attack") == "fgsm")
    assert get_key_values(get_status())["ground_truth"] == "rule"
    request = DescribeParameters.Request(names=["epsilon"])
    description = ros.call_service("attack/describe_parameters", DescribeParameters, request)
    assert "metres" in description.descriptors[0].description
    ros.stop_processes(process)
    summary, frames = ros.read_summary(), pd.read_csv(ros.directory / "run/frames.csv")
    assert [(row["attack"], row["epsilon"]) for row in summary["results"]] == [
        ("none", 0),
        ("fgsm", 0.25),
    ]
    assert not summary["same_frames"]
    frames = frames.dropna(subset="decision")
    change = (
        frames.filter(regex=r"^attacked_\d").to_numpy()
        - frames.filter(regex=r"^clean_\d").to_numpy()
    )
    assert np.abs(change).max(axis=1) == pytest.approx(frames.epsilon.to_numpy(), abs=1e-5)


def test_slow_attack_drops_frames_that_count_as_wrong(ros, drive):
    (ros.directory / "slow.py").write_text(
        "import time\n"
        "def compute_scores(ranges):\n"
        "    time.sleep(0.07 * len(ranges))\n"
        "    return ranges[:, :4]\n"
    )
    classes = ",".join(ra.load_robot().action_names)
    ros.start_nodes(
        "attack", attack="noise", attack_model="slow:compute_scores", model_classes=classes
    )
    records = ros.collect_messages("attack_record", DiagnosticArray)
    wait_until(lambda: ros.node.count_publishers(ros.resolve_name("attack_record")))
    others = ros.start_nodes("sonar", "decision", "control", "monitor")
    # The sonar node subscribes before its process has loaded the model and reads any message.
    wait_until(ros.subscribe_diagnostics("sonar"))
    sent = start_publishing(ros, drive.ranges, 0.01)
    # Discovery can delay the first record by 3 s.
    wait_until(lambda: records)
    sent_count, record_count = len(sent), len(records)
    wait_until(lambda: len(sent) > sent_count + 300)
    assert (len(sent) - sent_count) - (len(records) - record_count) < 100
    ros.stop_processes(others)
    (row,) = ros.read_summary()["results"]
    assert row["lost"] > row["total_frames"] / 2
    assert row["robust_accuracy"] <= 1 - row["lost"] / row["total_frames"] < row["clean_accuracy"]


def test_pipeline_publishes_proved_margin_and_markers(ros, drive):
    ros.start_nodes(*PIPELINE_NODES, "view", attack="none", proved_margin="true")
    margins = ros.collect_messages("proved_margin", DiagnosticArray)
    markers = ros.collect_messages("markers", MarkerArray, 5)
    start_publishing(ros, drive.ranges[:1], 0.1)
    (expected,) = compute_certified_radius(ra.load_model(), drive.ranges[:1], ra.Threat(epsilon=1))
    assert float(get_key_values(wait_until(lambda: margins)[0])["metres"]) == pytest.approx(
        expected, abs=1e-3
    )
    assert "this holds for any error up to" in get_key_values(margins[0])["meaning"]
    wait_until(lambda: markers and len(markers[-1].markers) == 3)
    markers_by_name = {marker.ns: marker for marker in markers[-1].markers}
    front_point = markers_by_name["clean"].points[0]
    assert (front_point.x, front_point.y) == pytest.approx((0.3 + drive.ranges[0, 12], 0), abs=1e-5)
    assert markers_by_name["decision"].text in ra.load_robot().action_names


def test_live_reads_default_topics_without_attack_and_ends_on_sigint(ros, drive):
    ros.topics = [f"/sonar/us{number}" for number in range(1, 25)]
    command = [sys.executable, "-m", "robonav_adv", "live", "--json", "--out", "run"]
    live = ros.start_process(command)
    start_publishing(ros, drive.ranges, 0.05)
    rows = ros.directory / "run/frames.csv"
    wait_until(lambda: rows.exists() and rows.read_text().count("\n") > 20)
    ros.stop_processes(live)
    (row,) = json.loads(ros.read_output(live))["results"]
    assert (row["attack"], row["perturbation"]["max_linf"]) == ("none", 0)
    assert row["frames"] >= 20


def test_live_ends_after_duration_and_reports_missing_frames(ros, cli):
    process = cli("live", "--duration", "0.5", "--robot", ros.robot_file)
    assert process.returncode == 0
    assert "No frame received" in process.stdout


def test_nodes_import_no_large_library_for_dense_model():
    code = (
        "import sys, robonav_adv as ra; from robonav_adv.nodes import attack, decision, sonar;"
        "ra.load_model(); large = {'torch', 'pandas', 'matplotlib', 'scipy', 'numba', 'rosbags'};"
        "print(sorted(large & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
