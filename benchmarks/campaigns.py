"""How campaigns scale: with cores, with jobs, and on Dask.

python benchmarks/campaigns.py RECORDING
"""

import json
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import get_recording_path

# isort: split
from distributed import Nanny, Scheduler, SpecCluster

import robonav_adv as ra
from robonav_adv.recordings import write_table

# Prints the CPU time and peak memory of the campaign's own process, without its workers'.
# The kernel's own count of peak memory would start from this script's.
CHILD_PROGRAM = """
import json, pathlib, re, sys, time
import robonav_adv as ra
result = ra.campaign(sys.argv[1], **json.loads(sys.argv[2]))
peak = int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
print(json.dumps([time.process_time(), peak / 1024, result["cells_run"], result["ranking"]]))
"""
SMALL_CAMPAIGN = """\
models: [standard]
experiments:
  small:
    kind: evaluate
    recordings: [{recording}]
    attacks: [fgsm]
    epsilon: [0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08, 0.09, 0.1]
    seeds: {seeds}
    marks: [{{figure: robust_accuracy, at_least: 0.5}}]
"""


def measure_campaign(name, campaign, **options):
    """Run `campaign` with an empty cache, and print its table row."""
    with tempfile.TemporaryDirectory() as directory:
        command = [
            sys.executable,
            "-c",
            CHILD_PROGRAM,
            str(campaign),
            json.dumps({"out": "run", **options}),
        ]
        start_time = time.perf_counter()
        process = subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, check=True)
        wall = time.perf_counter() - start_time
    cpu, megabytes, job_count, ranking = json.loads(process.stdout)
    print(f"| {name} | {job_count:,} | {wall:.1f} | {cpu:.1f} | {megabytes:.0f} |", flush=True)
    return {"wall": wall, "cpu": cpu, "jobs": job_count, "ranking": ranking}


def compute_cost_per_job(small_run, large_run, key):
    """Return the marginal milliseconds of `key` per job, which excludes start-up."""
    return 1000 * (large_run[key] - small_run[key]) / (large_run["jobs"] - small_run["jobs"])


def write_small_campaign(directory, job_count):
    path = directory / f"{job_count}.yaml"
    path.write_text(
        SMALL_CAMPAIGN.format(recording=directory / "small.csv", seeds=list(range(job_count // 10)))
    )
    return path


def measure_on_dask(campaigns):
    """The scheduler runs in this process, which does nothing else meanwhile."""
    loopback = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    scheduler = {"cls": Scheduler, "options": {"port": 0, **loopback}}
    worker = {"cls": Nanny, "options": {"nthreads": 1, "silence_logs": logging.ERROR, **loopback}}
    with SpecCluster({0: worker, 1: worker}, scheduler, silence_logs=logging.ERROR) as cluster:
        for campaign in campaigns:
            start_time = time.process_time()
            run = measure_campaign(
                "small jobs, Dask", campaign, scheduler=cluster.scheduler_address
            )
            yield run | {"scheduler": time.process_time() - start_time}


def main(recording):
    print("| campaign | jobs | wall (s) | client CPU (s) | client peak memory (MB) |")
    print("|---|--:|--:|--:|--:|")
    serial_run, parallel_run = (
        measure_campaign(
            f"comparison, {n} of 2 cores", "comparison", recording=str(recording), workers=n
        )
        for n in (1, 2)
    )
    assert serial_run["ranking"] == parallel_run["ranking"]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory, frames = Path(temporary_directory), ra.read_recording(recording)
        last_frames = ra.Recording(frames.ranges[-100:], frames.labels[-100:])
        write_table(directory / "small.csv", last_frames, ra.load_robot())
        sizes = {
            job_count: write_small_campaign(directory, job_count)
            for job_count in (1000, 3000, 10_000)
        }
        local = [
            measure_campaign("small jobs, 2 cores", sizes[n], workers=2) for n in (1000, 10_000)
        ]
        dask = list(measure_on_dask([sizes[1000], sizes[3000]]))
    client_cost, scheduler = (compute_cost_per_job(*dask, key) for key in ("cpu", "scheduler"))
    speedup = serial_run["wall"] / parallel_run["wall"]
    print(f"\nTwo cores: {speedup:.2f}× as fast as one on the comparison.")
    print(f"Each job costs the client {compute_cost_per_job(*local, 'cpu'):.2f} ms locally.")
    print(f"On Dask it costs the client {client_cost:.2f} ms and the scheduler {scheduler:.2f} ms.")
    print(
        f"So 100 workers stay busy if a job lasts {max(client_cost, scheduler) / 10:.2f} s or more."
    )


if __name__ == "__main__":
    main(get_recording_path())
