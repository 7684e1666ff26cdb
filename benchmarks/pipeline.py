"""The nodes on real rclpy: start-up time, latency, and memory over a long run.

    python benchmarks/pipeline.py RECORDING [FRAMES OF THE LONG RUN]

This script acts as the robot, on private topics. No `drive` node runs.
"""

import json
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from timing import TEST_FRAME_COUNT, format_duration, get_recording_path, start_table

# isort: split
import numpy as np
import psutil
import rclpy
import yaml
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import PublisherEventCallbacks
from sensor_msgs.msg import LaserScan, Range

import robonav_adv as ra
from robonav_adv.nodes.runtime.base import TRANSIENT_LOCAL_QOS
from robonav_adv.nodes.runtime.graph import restrict_to_localhost
from robonav_adv.recordings.encoders import create_range_encoder
from robonav_adv.recordings.frame_codec import FrameCodec

ROBOT = ra.load_robot()
NODES = ("sonar", "attack", "decision")
LONG_RUN_RATE = 2000


class RobotFixture:
    """A robot's topics in a unique namespace."""

    def __init__(self, directory: Path, *, scan: bool = False) -> None:
        self.directory, self.namespace = (
            directory,
            f"/robonav_adv/live/bench_{secrets.token_hex(3)}",
        )
        self.node = rclpy.create_node("robot", namespace=self.namespace)
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(self.node)
        robot = ROBOT.model_dump(mode="json", exclude_none=True)
        if scan:
            robot |= {"message": "scan", "topic": f"{self.namespace}/scan"}
        else:
            for number, sensor in enumerate(robot["sonars"], 1):
                sensor["topic"] = f"{self.namespace}/us{number}"
        (directory / "robot.yaml").write_text(yaml.safe_dump(robot))

    def build_node_command(self, *nodes: str, attack: str) -> list[str]:
        command = ["-m", "robonav_adv.nodes", *nodes, "--ros-args", "-r", f"__ns:={self.namespace}"]
        for setting in ("robot:=robot.yaml", "out:=run", f"attack:={attack}"):
            command += ["-p", setting]
        return [*command, "--disable-external-lib-logs", "--log-level", "error"]

    def build_empty_command(self, node: str) -> list[str]:
        return [str(Path(__file__).with_name("empty_node.py").resolve()), node, self.namespace]

    @contextmanager
    def run_processes(self, commands: list[list[str]], *publishers) -> Iterator[list[psutil.Popen]]:
        """Start `commands`, and yield the processes once they subscribe to `publishers`."""
        processes = [psutil.Popen([sys.executable, *c], cwd=self.directory) for c in commands]
        try:
            while not all(publisher.get_subscription_count() for publisher in publishers):
                assert all(process.poll() is None for process in processes)
                time.sleep(0.005)
            yield processes
        finally:
            for process in processes:
                process.terminate()
            for process in processes:
                process.wait()
            self.node.destroy_node()


def get_memory_megabytes(process: psutil.Popen) -> float:
    return process.memory_info().rss / 1e6


def measure_startup(directory: Path) -> None:
    print_row = start_table(["node", "ready after", "memory"])
    for name, topic, message_type in zip(
        NODES, ("us1", "frame", "attacked"), (Range, LaserScan, LaserScan), strict=True
    ):
        times = []
        for _ in range(5):
            fixture = RobotFixture(directory)
            publisher, start_time = (
                fixture.node.create_publisher(message_type, topic, TRANSIENT_LOCAL_QOS),
                time.perf_counter(),
            )
            with fixture.run_processes(
                [fixture.build_node_command(name, attack="pgd")], publisher
            ) as (process,):
                times.append(time.perf_counter() - start_time)
                memory = get_memory_megabytes(process)
        print_row(f"`{name}`", format_duration(float(np.median(times))), f"{memory:.0f} MB")


def collect_latencies(directory: Path, frames: np.ndarray, attack: str | None) -> list[float]:
    """Return seconds from each frame's last `Range` to its decision; None uses empty nodes."""
    fixture, arrival_times, durations = RobotFixture(directory), [], []
    # The default event callbacks would slow this script's own wait, and so bias the ratio.
    options = {"event_callbacks": PublisherEventCallbacks(use_default_callbacks=False)}
    publishers = [
        fixture.node.create_publisher(Range, f"us{n}", 256, **options) for n in range(1, 25)
    ]
    fixture.node.create_subscription(
        DiagnosticArray,
        "decision",
        lambda _: arrival_times.append(time.perf_counter()),
        256,
        raw=True,
    )
    commands = [
        fixture.build_node_command(node_name, attack=attack)
        if attack
        else fixture.build_empty_command(node_name)
        for node_name in NODES
    ]
    encode = create_range_encoder(ROBOT)
    with fixture.run_processes(commands, *publishers):
        time.sleep(3)
        for ranges in [*frames[:20].tolist(), *frames.tolist()]:
            messages = encode(time.time_ns(), ranges)
            for publisher, data in zip(publishers[:-1], messages, strict=False):
                publisher.publish(data)
            time.sleep(0.008)
            arrival_times.clear()
            sent = time.perf_counter()
            publishers[-1].publish(messages[-1])
            while not arrival_times and time.perf_counter() - sent < 1:
                fixture.executor.spin_once(1)
            durations.append(arrival_times[0] - sent if arrival_times else np.inf)
    return durations[20:]


def measure_latency(directory: Path, frames: np.ndarray) -> None:
    print_row = start_table(
        ["nodes", "median", "99th percentile", "ratio of medians", "of 99th percentiles"]
    )
    durations: dict[str | None, list[float]] = {None: [], "none": [], "pgd": [], "worst": []}
    for batch in np.array_split(frames, 2):
        for attack in durations:
            durations[attack] += collect_latencies(directory, batch, attack)
    percentiles = {attack: np.percentile(values, [50, 99]) for attack, values in durations.items()}
    for attack, pair in percentiles.items():
        ratios = (f"{ratio:.1f}×" for ratio in pair / percentiles[None])
        print_row(
            f"`{attack}`" if attack else "empty callbacks", *map(format_duration, pair), *ratios
        )


def measure_memory(directory: Path, frames: np.ndarray, count: int) -> None:
    fixture, codec, rows = RobotFixture(directory, scan=True), FrameCodec(ROBOT), frames.tolist()
    publisher = fixture.node.create_publisher(LaserScan, "scan", 256)
    groups = [("sonar",), ("attack", "decision"), ("control", "monitor")]
    print_row = start_table(["frames", *(", ".join(group) for group in groups)])
    with fixture.run_processes(
        [fixture.build_node_command(*g, attack="fgsm") for g in groups], publisher
    ) as processes:
        time.sleep(3)
        due = time.perf_counter()
        for sent in range(1, count + 1):
            publisher.publish(codec.encode_frame(time.time_ns(), rows[sent % len(rows)]))
            if sent % 20 == 0:
                due = max(due + 20 / LONG_RUN_RATE, time.perf_counter())
                time.sleep(max(0, due - time.perf_counter()))
            if sent in (10_000, 100_000, count):
                print_row(
                    f"{sent:,}",
                    *(f"{get_memory_megabytes(process):.0f} MB" for process in processes),
                )
        time.sleep(1)
    (result,) = json.loads((directory / "run/summary.json").read_text())["results"]
    print(f"\nThe monitor recorded {result['total_frames']:,} frames, {result['lost']:,} as lost.")


if __name__ == "__main__":
    test_frames = ra.read_recording(get_recording_path()).ranges[-TEST_FRAME_COUNT:]
    restrict_to_localhost(os.environ)
    rclpy.init(args=["--ros-args", "--disable-external-lib-logs"])
    with tempfile.TemporaryDirectory() as temporary_directory:
        measure_startup(Path(temporary_directory))
        measure_latency(Path(temporary_directory), test_frames)
        measure_memory(
            Path(temporary_directory), test_frames, int((sys.argv[2:] or [1_000_000])[0])
        )
