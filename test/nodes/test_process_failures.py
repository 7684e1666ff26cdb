"""The loss of a run's parent or of any node stops the robot, ends the run and keeps its rows."""

import os
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
from geometry_msgs.msg import Twist, TwistStamped
from sensor_msgs.msg import LaserScan

import robonav_adv as ra

from support.mobile_base import MockBase
from support.node_runner import PIPELINE_NODES
from support.polling import wait_until
from support.ros import RosFixture

pytestmark = pytest.mark.ros
LAUNCHER = Path(__file__).parents[1] / "support/launcher.py"


def build_command(ros, interface, target=None):
    if interface == "command":
        options = ["--robot", ros.robot_file, "--model", "rule", "--out", "run"]
        return [sys.executable, "-m", "robonav_adv", "live", *options, "--run-name", ros.name]
    # Only `drive` and the node that receives the signal need a process of their own.
    shared_nodes = "+".join(name for name in PIPELINE_NODES if name != target)
    groups = [shared_nodes, "drive", *{target}.intersection(PIPELINE_NODES)]
    arguments = ros.build_ros_arguments(model="rule", attack="none")
    return [sys.executable, LAUNCHER, ",".join(groups), *arguments]


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def count_rows(output_directory):
    frames_path = output_directory / "frames.csv"
    return frames_path.read_text().count("\n") - 1 if frames_path.exists() else 0


def signal_process(parent, commands, target, signal_number):
    if target == "process group":
        os.killpg(parent.pid, signal_number)
    elif target == "parent":
        parent.send_signal(signal_number)
    else:
        name = "robonav_adv.nodes.runtime.watchdog" if target == "watchdog" else target
        (process,) = (process for process, command in commands.items() if name in command)
        process.send_signal(signal_number)


def measure_stop_time(directory, interface, target, signal_number):
    """Return the seconds from the signal to the stop, after checking how the run ended."""
    directory.mkdir()
    # Both message types, without doubling the cases.
    is_stamped = interface == "launch"
    with closing(RosFixture(directory)) as ros:
        ros.write_robot_file(velocity_stamped=is_stamped)
        parent = ros.start_process(build_command(ros, interface, target), start_new_session=True)
        base = MockBase(ros, TwistStamped if is_stamped else Twist)
        row_count = wait_until(
            lambda: count_rows(directory / "run") > 5 and count_rows(directory / "run")
        )
        base.start_moving()
        processes = [psutil.Process(parent.pid), *psutil.Process(parent.pid).children(True)]
        commands = {process: process.cmdline() for process in processes[1:]}
        seconds = base.measure_stop_latency(
            lambda: signal_process(parent, commands, target, signal_number)
        )
        wait_until(lambda: not any(map(is_running, processes)), 30)
        assert base.is_stopped_and_idle()
    assert "Traceback" not in ros.read_log(parent) + ros.read_output(parent)
    if signal_number == signal.SIGKILL and target in ("monitor", "process group"):
        ra.report(directory / "run")
    assert ros.read_summary()["results"][0]["total_frames"] >= row_count
    assert ros.read_summary().get("interrupted", False) == (
        signal_number == signal.SIGKILL or target == "parent"
    )
    assert "</html>" in (directory / "run/report.html").read_text()
    if interface == "command" and target in ("drive", "monitor", "watchdog"):
        assert parent.wait() == 2
    return seconds


@pytest.mark.parametrize(
    ("interface", "target", "signal_number"),
    [
        ("command", "drive", signal.SIGKILL),
        ("command", "parent", signal.SIGKILL),
        ("launch", "parent", signal.SIGTERM),
        ("launch", "monitor", signal.SIGKILL),
        pytest.param("command", "monitor", signal.SIGKILL, marks=pytest.mark.slow),
        pytest.param("command", "watchdog", signal.SIGKILL, marks=pytest.mark.slow),
        pytest.param("command", "process group", signal.SIGKILL, marks=pytest.mark.slow),
        pytest.param("launch", "drive", signal.SIGKILL, marks=pytest.mark.slow),
        pytest.param("launch", "attack", signal.SIGKILL, marks=pytest.mark.slow),
        pytest.param("launch", "control", signal.SIGKILL, marks=pytest.mark.slow),
        pytest.param("launch", "control", signal.SIGTERM, marks=pytest.mark.slow),
    ],
)
def test_process_loss_stops_robot_and_ends_run(tmp_path, interface, target, signal_number):
    # CPU contention adds to the nodes' own delay, so one attempt of three must meet the bound.
    stop_times = (
        measure_stop_time(tmp_path / str(attempt), interface, target, signal_number)
        for attempt in range(3)
    )
    assert any(seconds <= 0.3 for seconds in stop_times)


def test_node_exits_when_launcher_exited_before_it_started(ros, monkeypatch):
    launcher = subprocess.Popen([sys.executable, "-c", ""])
    launcher.wait()
    monkeypatch.setenv("ROBONAV_ADV_PARENT", str(launcher.pid))
    assert ros.start_nodes("sonar", "monitor").wait(30) == 0
    assert not (ros.directory / "run").exists()


def test_arming_fails_when_launched_monitor_never_started(ros, monkeypatch):
    monkeypatch.setenv("ROBONAV_ADV_NODES", "sonar,attack,decision,drive,monitor")
    ros.start_nodes("sonar", "attack", "decision", "drive", model="rule", attack="none")
    base = MockBase(ros)

    def get_rejection():
        response = base.set_armed()
        assert not response.success
        return response.message

    # Until the publisher has matched the base's subscription, the node gives that as the reason.
    wait_until(lambda: get_rejection() == "not armed: the monitor node sends no heartbeat")


def test_arming_fails_until_watchdog_has_discovered_base(ros):
    nodes = ros.start_nodes("sonar", "attack", "decision", "drive", model="rule", attack="none")
    wait_until(lambda: "Observing only" in ros.read_log(nodes))
    (watchdog,) = psutil.Process(nodes.pid).children()
    watchdog.suspend()
    try:
        base = MockBase(ros)
        expected = "not armed: the watchdog has discovered 0 of 1 subscribers"
        wait_until(lambda: base.call_arm_service().message.startswith(expected))
        assert not base.commands
    finally:
        watchdog.resume()
    base.start_moving()


def test_live_fails_when_controller_sends_no_command(ros):
    live = ros.start_process([*build_command(ros, "command"), "--controller"])
    get_status = ros.subscribe_diagnostics("monitor")
    MockBase(ros)
    frames = ros.collect_messages("attacked", LaserScan)
    wait_until(lambda: len(frames) > 30 and get_status())
    live.send_signal(signal.SIGINT)
    assert (live.wait(), ros.read_output(live)) == (2, "")
    assert f"no velocity command arrived on {ros.namespace}/controller/cmd_vel" in ros.read_log(
        live
    )


@pytest.mark.parametrize("name", ["456E5", "007", "off"])
def test_node_rejects_path_that_ros_parsed_as_other_type(ros, name):
    monitor = ros.start_nodes("monitor", out=name)
    wait_until(lambda: "out: ROS parsed the value as" in ros.read_log(monitor))
    monitor.terminate()
    assert monitor.wait() == 2
    assert not any(path.is_dir() for path in ros.directory.iterdir())


@pytest.mark.parametrize(("value", "name"), [("2024", "2024"), ('"456E5"', "456E5")])
def test_node_keeps_spelling_of_numeric_path(ros, value, name):
    assert ros.start_nodes("monitor", out=value, duration=0.1).wait(30) == 0
    assert (ros.directory / name / "summary.json").exists()


def test_replay_prints_only_error_when_recording_is_rejected_late(cli, tmp_path):
    # The other nodes have started long before the replay node reaches the last row.
    row = "1.5," * 24 + "Move-Forward\n"
    (tmp_path / "long.csv").write_text(row * 300_000 + row.replace("1.5", "x", 1) + row)
    process = cli("replay", "long.csv", "--filter-window", "3")
    assert process.returncode == 2
    assert process.stderr.startswith("error: ")
    assert process.stderr.count("\n") == 1


def test_run_is_marked_interrupted_when_other_node_of_process_receives_failure(ros):
    nodes = ros.start_nodes(*PIPELINE_NODES, model="rule", attack="none")
    MockBase(ros)
    wait_until(lambda: count_rows(ros.directory / "run"))
    ros.start_nodes("drive", guard="false")
    assert nodes.wait(30) == 0
    assert ros.read_summary()["interrupted"]
