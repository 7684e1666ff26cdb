"""Every attack, reader and command, on one frame, on the held-out frames and on 500,000.

    python benchmarks/interfaces.py RECORDING

The long recording repeats the held-out frames with a centimetre of noise, so no two are alike.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from timing import TEST_FRAME_COUNT, format_duration, get_recording_path, start_table

# isort: split
import numpy as np

import robonav_adv as ra
from robonav_adv.recordings import write_bag, write_table

ROBOT = ra.load_robot()
SIZES = (1, TEST_FRAME_COUNT, 50_000, 500_000)
# Command → its maximum frame count, which keeps every run within a few minutes.
TABLE_COMMANDS = {
    "inspect {}": 500_000,
    "evaluate {} --attack pgd --epsilon 0.1": 500_000,
    "evaluate {} --attack worst --epsilon 0.1": 50_000,
    "verify {} --epsilon 0.05": 50_000,
    "replay {} --attack pgd --epsilon 0.1": 50_000,
}
OTHER_COMMANDS = (
    "--help",
    "demo",
    "replay {} --attack pgd --epsilon 0.1",
    "evaluate {}",
    "verify {}",
    "simulate",
    "train {} --out model.onnx",
    "paper {}",
    "campaign gate --recording {}",
)


def measure_wall_time(job: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    job()
    return time.perf_counter() - start_time


def measure_command(line: str, recording: Path) -> str:
    """Return the formatted wall time of the command `line`, with start-up and report."""
    arguments = [argument.format(recording) for argument in line.split()]
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "robonav_adv", *arguments]
        return format_duration(
            measure_wall_time(
                lambda: subprocess.run(command, cwd=directory, capture_output=True, check=True)
            )
        )


def measure_attacks(frames: np.ndarray) -> None:
    print_row = start_table(
        ["attack", "one frame", "99th percentile", f"{TEST_FRAME_COUNT} frames", "500,000 frames"]
    )
    model, threat = ra.load_model("standard"), ra.Threat(epsilon=0.1)

    def attack_frames(attack: ra.attacks.Attack, ranges: np.ndarray) -> np.ndarray:
        return attack(model, ranges, threat).flipped

    for name in ra.attacks.REGISTRY:
        job = partial(attack_frames, ra.attacks.parse_attack(name))
        job(frames[:1])
        frame_times = [
            measure_wall_time(partial(job, frames[index : index + 1]))
            for index in range(TEST_FRAME_COUNT)
        ]
        batches = [
            measure_wall_time(partial(job, frames[:size])) for size in (TEST_FRAME_COUNT, SIZES[-1])
        ]
        print_row(
            f"`{name}`", *map(format_duration, [*np.percentile(frame_times, [50, 99]), *batches])
        )


def measure_files(frames: np.ndarray, directory: Path) -> None:
    print_row = start_table(["workload", *(f"{size:,} frames" for size in SIZES)])
    for file_type, suffix, write in (("table", ".csv", write_table), ("bag", "", write_bag)):
        paths = {directory / f"{size}{suffix}": ra.Recording(frames[:size]) for size in SIZES}
        write(directory / f"warm_up{suffix}", ra.Recording(frames[:9]), ROBOT)
        ra.read_recording(directory / f"warm_up{suffix}")
        writes = [measure_wall_time(partial(write, *pair, ROBOT)) for pair in paths.items()]
        print_row(f"write a {file_type}, in Python", *map(format_duration, writes))
        reads = [measure_wall_time(partial(ra.read_recording, path)) for path in paths]
        print_row(f"read a {file_type}, in Python", *map(format_duration, reads))
    for line, max_frames in TABLE_COMMANDS.items():
        times = (
            measure_command(line, directory / f"{n}.csv") if n <= max_frames else "–" for n in SIZES
        )
        print_row(f"`{line.format('TABLE')}`", *times)


def main() -> None:
    path = get_recording_path()
    frames = np.resize(ra.read_recording(path).ranges[-TEST_FRAME_COUNT:], (SIZES[-1], 24))
    frames[TEST_FRAME_COUNT:] += (
        np.random.default_rng(0).integers(-10, 11, frames[TEST_FRAME_COUNT:].shape) / 1000
    )
    measure_attacks(frames)
    with tempfile.TemporaryDirectory() as directory:
        measure_files(frames.round(3), Path(directory))
    print_row = start_table(["command", "wall time"])
    for line in OTHER_COMMANDS:
        print_row(f"`{line.format(path.name)}`", measure_command(line, path))


if __name__ == "__main__":
    main()
