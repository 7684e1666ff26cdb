"""Shared benchmark setup: one thread, the recording path, interleaved timing, Markdown tables."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"

TEST_FRAME_COUNT = 1637


def get_recording_path() -> Path:
    """Return the first command-line argument, the path of the UCI recording."""
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_file():
        sys.exit(f"usage: {sys.argv[0]} sensor_readings_24.data (robonav-adv download fetches it)")
    return Path(sys.argv[1]).resolve()


def measure_cpu_times(
    jobs: Mapping[str, Callable[[], object]], min_duration: float = 0.4
) -> dict[str, float]:
    """Return each job's median CPU seconds. Jobs are interleaved, so load affects them equally."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(3):
        for name, job in jobs.items():
            elapsed = 0.0
            while elapsed < min_duration / 3 and sum(times[name]) < 3 * min_duration:
                start_time = time.process_time()
                job()
                times[name].append(time.process_time() - start_time)
                elapsed += times[name][-1]
    return {name: statistics.median(durations) for name, durations in times.items()}


def format_duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e3), ("µs", 1e6)):
        if seconds * scale >= 1 or unit == "µs":
            return f"{float(f'{seconds * scale:.3g}'):g} {unit}"
    raise AssertionError


def start_table(headers: Iterable[str]) -> Callable[..., None]:
    """Print a Markdown table header, and return a function that prints a row."""

    def print_row(*cells: object) -> None:
        print(f"| {' | '.join(map(str, cells))} |", flush=True)

    headers = list(headers)
    print()
    print_row(*headers)
    print("|---" * len(headers) + "|")
    return print_row
