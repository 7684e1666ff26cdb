import json
import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest

import robonav_adv as ra
from robonav_adv.recordings import write_table

from support.campaigns import write_file
from support.polling import wait_until
from support.runs import create_approach_recording
from support.small_policies import write_policy_of_type

MIXED_CAMPAIGN = """\
models: [model.onnx, robust]
experiments:
  attacks: {kind: evaluate, recordings: approach.csv, attacks: [pgd, jam], seeds: [0, 1]}
  proofs: {kind: verify, recordings: approach.csv, epsilon: 0.01}
  driving: {kind: simulate, attacks: [none, "crash:effort=0.1"], episodes: 2, duration: 2}
"""
POLICY_CAMPAIGN = """\
models: [policy/policy.yaml]
robot: policy/robot.yaml
experiments:
  whole: {kind: simulate, attacks: noise, scenarios: scenarios.csv, duration: 2}
  split: {kind: simulate, attacks: ["crash:effort=0.1"], scenarios: scenarios.csv, duration: 2}
"""
# Its model blocks on the second recording while the file `block` exists.
BLOCKING_CAMPAIGN = """\
models: ["blocking_model:compute_scores"]
model_classes: [Move-Forward, Sharp-Right-Turn]
experiments:
  one:
    kind: evaluate
    recordings: [approach.csv, blocking.csv]
    attacks: noise
    seeds: [0, 1, 2, 3, 4, 5]
"""
BLOCKING_MODEL = """\
import os, pathlib, time
import numpy as np

DIRECTORY = pathlib.Path(__file__).parent

def compute_scores(ranges):
    while (ranges[:, 0] == 4.25).all() and (DIRECTORY / "block").exists():
        (DIRECTORY / f"{os.getpid()}.pid").touch()
        time.sleep(0.02)
    return np.stack([ranges[:, 12] - 0.9, 0.9 - ranges[:, 12]], axis=1)
"""
LOOPBACK_ONLY = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def find_scheduler_process():
    [process] = [child for child in psutil.Process().children() if "scheduler" in child.cmdline()]
    return process


def count_cached_jobs():
    with closing(sqlite3.connect(".robonav_adv_cache/jobs.sqlite3")) as database:
        return database.execute("SELECT count(*) FROM jobs").fetchone()[0]


@pytest.fixture
def start_module():
    """Return a function that starts a Python module. The process is killed after the test."""
    with ExitStack() as stack:

        def start_process(*arguments, **options):
            process = subprocess.Popen([sys.executable, "-m", *map(str, arguments)], **options)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start_process


@pytest.fixture
def cluster(start_module, tmp_path, tmp_path_factory):
    """Start a scheduler and two workers in a directory without the campaign's files."""
    directory = tmp_path_factory.mktemp("cluster")
    modules = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    process_options = {"cwd": directory, "env": {**os.environ, "PYTHONPATH": modules}}
    common = [*LOOPBACK_ONLY, "--scheduler-file", directory / "address.json"]
    processes = [start_module("dask", "scheduler", "--port", 0, *common, **process_options)]
    wait_until(
        lambda: (
            (directory / "address.json").exists() and (directory / "address.json").stat().st_size
        )
    )
    address = json.loads((directory / "address.json").read_text())["address"]
    worker = ["dask", "worker", address, "--nthreads", 1, "--no-nanny", *LOOPBACK_ONLY]
    processes += [start_module(*worker, **process_options) for _ in range(2)]
    from distributed import Client

    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=90)
    sockets = [entry for p in processes for entry in psutil.Process(p.pid).net_connections()]
    assert {entry.laddr.ip for entry in sockets} == {"127.0.0.1"}
    return address


@pytest.fixture
def start_blocked_campaign(start_module, robot):
    """Return a function that starts a campaign, and waits until two workers block in a job."""
    blocking = create_approach_recording()
    blocking.ranges[:, 0] = 4.25
    write_table("blocking.csv", blocking, robot)
    Path("blocking_model.py").write_text(BLOCKING_MODEL)
    write_file(BLOCKING_CAMPAIGN)

    def start_campaign(*options):
        Path("block").touch()
        process = start_module("robonav_adv", "campaign", "gate.yaml", "--out", "run", *options)
        wait_until(lambda: len(list(Path().glob("*.pid"))) == 2)
        return process, [psutil.Process(int(path.stem)) for path in Path().glob("*.pid")]

    yield start_campaign
    Path("block").unlink(missing_ok=True)
    sys.modules.pop("blocking_model", None)


def compute_serial_results():
    return ra.campaign("gate.yaml", workers=1, cache="serial").results


def test_local_pool_matches_serial_results_in_script_without_main_guard():
    write_file(MIXED_CAMPAIGN)
    Path("script.py").write_text(
        "import json, robonav_adv as ra\n"
        "print(json.dumps(ra.campaign('gate.yaml', workers=2).results))\n"
    )
    process = subprocess.run([sys.executable, "script.py"], capture_output=True, check=True)
    assert json.loads(process.stdout) == compute_serial_results()
    assert not process.stderr


@pytest.mark.slow
def test_cluster_matches_serial_results(cluster):
    result = ra.campaign(write_file(MIXED_CAMPAIGN), scheduler=cluster)
    assert result["cells_run"] == 14
    assert result.results == compute_serial_results()
    write_policy_of_type(Path("policy"), "recurrent")
    write_file("x,y,heading,goal_x,goal_y\n1,1,0,2,1\n", "scenarios.csv")
    result = ra.campaign(write_file(POLICY_CAMPAIGN), scheduler=cluster)
    assert result["cells_run"] == 2
    assert result.results == compute_serial_results()


@pytest.mark.slow
@pytest.mark.parametrize("pool", ["local", "cluster"])
def test_job_completes_once_if_worker_is_killed(start_blocked_campaign, request, pool):
    options = (
        ["--workers", 2] if pool == "local" else ["--scheduler", request.getfixturevalue(pool)]
    )
    process, workers = start_blocked_campaign(*options)
    workers[0].kill()
    Path("block").unlink()
    assert process.wait(90) == 0
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["cells_run"] == summary["cells"] == 12
    assert summary["results"] == compute_serial_results()


@pytest.mark.slow
@pytest.mark.parametrize(("method", "status"), [("kill", -9), ("terminate", 130)])
def test_stopped_campaign_terminates_workers_and_resumes(start_blocked_campaign, method, status):
    process, workers = start_blocked_campaign("--workers", 2)
    wait_until(lambda: count_cached_jobs() == 6)
    getattr(process, method)()
    assert process.wait(90) == status
    wait_until(
        lambda: not any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers)
    )
    Path("block").unlink()
    with pytest.raises(ra.InputError, match="jobs are cached"):
        ra.report("run")
    resumed = ra.campaign("gate.yaml", out="run", workers=1)
    assert resumed["cells_run"] == 6
    assert resumed.results == compute_serial_results()


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["tcp", "tpc"])
def test_unreachable_scheduler_gives_one_line_error(cli, scheme):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"{scheme}://127.0.0.1:{unused_socket.getsockname()[1]}"
        process = cli("campaign", write_file(MIXED_CAMPAIGN), "--scheduler", address)
    assert process.returncode == 2
    [line] = process.stderr.splitlines()
    assert line.startswith(f"error: no Dask scheduler responds at {address}")


@pytest.mark.slow
def test_campaign_exits_2_if_scheduler_is_killed(start_blocked_campaign, cluster):
    process, _ = start_blocked_campaign("--scheduler", cluster)
    find_scheduler_process().kill()
    assert process.wait(90) == 2


@pytest.mark.slow
def test_campaign_fails_after_timeout_when_cluster_has_no_worker(
    start_blocked_campaign, cluster, capfd
):
    process, workers = start_blocked_campaign("--scheduler", cluster, "--worker-timeout", 1)
    wait_until(count_cached_jobs)
    for worker in workers:
        worker.kill()
    assert process.wait(90) == 2
    assert f"error: the scheduler at {cluster} had no worker for 1 s" in capfd.readouterr().err
    cached_count = count_cached_jobs()
    Path("block").unlink()
    with pytest.raises(ra.InputError, match="had no worker for 1 s"):
        ra.campaign("gate.yaml", out="run", scheduler=cluster, worker_timeout=1)
    assert ra.campaign("gate.yaml", out="run", workers=1)["cells_run"] == 12 - cached_count


@pytest.mark.slow
def test_campaign_fails_when_scheduler_stops_responding(start_blocked_campaign, cluster, capfd):
    process, _ = start_blocked_campaign("--scheduler", cluster, "--worker-timeout", 1)
    find_scheduler_process().suspend()
    assert process.wait(90) == 2
    assert "error: lost the scheduler" in capfd.readouterr().err


@pytest.mark.slow
def test_running_campaign_locks_output_directory_and_shares_cache(
    start_blocked_campaign, start_module
):
    process, _ = start_blocked_campaign("--workers", 2)
    header = Path("run/run.json").read_bytes()
    for overwrite in (False, True):
        with pytest.raises(ra.InputError, match="locked by a run in progress"):
            ra.campaign("gate.yaml", out="run", overwrite=overwrite)
        with pytest.raises(ra.InputError, match="locked by a run in progress"):
            ra.evaluate("approach.csv", out="run", overwrite=overwrite)
    assert Path("run/run.json").read_bytes() == header
    second = start_module("robonav_adv", "campaign", "gate.yaml", "--out", "second", "--workers", 1)
    wait_until(lambda: len(list(Path().glob("*.pid"))) == 3)
    Path("block").unlink()
    assert (process.wait(90), second.wait(90)) == (0, 0)
    expected = compute_serial_results()
    for name in ("run", "second"):
        assert json.loads(Path(name, "summary.json").read_bytes())["results"] == expected


@pytest.mark.usefixtures("start_blocked_campaign")
def test_cache_key_includes_python_model_source(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert [ra.campaign("gate.yaml", workers=1)["cells_run"] for _ in range(2)] == [12, 0]
    Path("blocking_model.py").write_text(BLOCKING_MODEL.replace("0.9", "1.0"))
    del sys.modules["blocking_model"]
    assert ra.campaign("gate.yaml", workers=1)["cells_run"] == 12
