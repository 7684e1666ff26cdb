import gc
import os
import subprocess
import sys
from pathlib import Path

os.environ.update(ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", GZ_IP="127.0.0.1")
# A separate domain isolates the tests from a robot that runs on this machine.
os.environ["ROS_DOMAIN_ID"] = str(70 + os.getpid() % 30)
os.environ.setdefault("ROS_PYTHON_CHECK_FIELDS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

import robonav_adv as ra

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# Hypothesis also draws the constants of the imported modules, which depend on the test order.
providers._get_local_constants = providers.Constants


def pytest_itemcollected(item):
    if item.path.parent.name in ("attacks", "verification", "simulation", "robot"):
        item.add_marker(pytest.mark.numerical)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Exclude the imported modules and the test items from garbage collection.

    A full collection would traverse them all, and pause every thread of a real-time test.
    """
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    from support.scheduling import RealTimeFirstScheduling

    return RealTimeFirstScheduling(config, log) if config.getvalue("dist") == "loadgroup" else None


def pytest_runtest_setup(item):
    if getattr(item.config.option, "loadgroup", False):
        from support.scheduling import is_real_time_test, lower_priority

        if not is_real_time_test(item.nodeid):
            lower_priority()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"No test may skip in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def shared():
    if not SHARED_DIRECTORY.is_dir():
        pytest.skip("needs the public recordings and bags in ../shared")
    return SHARED_DIRECTORY


@pytest.fixture(scope="session")
def uci_path(shared):
    return shared / "data/uci/sensor_readings_24.data"


@pytest.fixture(scope="session")
def uci(uci_path):
    return ra.read_recording(uci_path)


@pytest.fixture(scope="session")
def robot():
    return ra.load_robot()


@pytest.fixture
def cli(tmp_path):
    """Return a function that runs the command line in a subprocess, in `tmp_path`."""

    def run_command(*arguments, timeout=200):
        return subprocess.run(
            [sys.executable, "-m", "robonav_adv", *map(str, arguments)],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            timeout=timeout,
        )

    return run_command


@pytest.fixture(scope="session")
def drive(robot):
    """Frames from the simulator, for tests that must run without ../shared."""
    from support.simulation import simulate_frames

    return ra.Recording(simulate_frames(robot, np.arange(4), 150).reshape(-1, 24).round(3))
