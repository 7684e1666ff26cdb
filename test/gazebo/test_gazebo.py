"""The real nodes drive Gazebo's robot. Each step waits for a condition, not a fixed time."""

import json
import os
import signal
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from robonav_adv.simulation import load_room
from robonav_adv.simulation.environment import Environment
from robonav_adv.simulation.sensors.sonar import Acoustics
from robonav_adv.yaml_file import CONFIG_DIRECTORY

from support.node_runner import NodeRunner
from support.polling import wait_until

pytestmark = [pytest.mark.gazebo, pytest.mark.timeout(900)]

GAZEBO_DIRECTORY = CONFIG_DIRECTORY / "gazebo"
TIMEOUT = 300
GUARD_STOP_REASON = "the guard predicts a collision"


class GazeboFixture(NodeRunner):
    """Gazebo and the bridge, in a unique partition and namespace."""

    def __init__(self, directory):
        super().__init__(directory, "gazebo")
        self.default_parameters, self._stopped_processes = {}, []

    def start_process(self, command, env=os.environ):
        isolation = {"GZ_IP": "127.0.0.1", "GZ_PARTITION": self.name}
        environment = {**env, **isolation, "ROS_LOG_DIR": str(self.directory)}
        return super().start_process(command, env=environment, start_new_session=True)

    def start_gazebo(self, prefix):
        world = GAZEBO_DIRECTORY / "world.sdf"
        self.start_process(
            [prefix / "bin/gz", "sim", "-r", "-s", "--headless-rendering", world],
            {
                "PATH": f"{prefix / 'bin'}:{os.defpath}",
                "HOME": str(self.directory),
                "OGRE2_RESOURCE_PATH": str(prefix / "lib/OGRE-Next"),
                "GZ_SIM_RESOURCE_PATH": str(GAZEBO_DIRECTORY),
            },
        )
        script = Path(__file__).with_name("bridge_ros.py").absolute()
        arguments = [GAZEBO_DIRECTORY / "bridge.yaml", prefix / "bin/python"]
        command = [sys.executable, script, *arguments, *self.build_ros_arguments()]
        self._bridge = self.start_process(command)
        self.wait_for_condition(lambda: len(self.read_poses()) > 9)

    def build_ros_arguments(self, **parameters):
        """Pass `parameters` as strings and add `nodes.yaml`, as the launch file does."""
        quoted = {name: f'"{value}"' for name, value in parameters.items()}
        parameter_file = CONFIG_DIRECTORY / "nodes.yaml"
        return [*super().build_ros_arguments(**quoted), "--params-file", parameter_file]

    def run_nodes(self, predicate, out, **parameters):
        """Run the launch file's nodes until `predicate()` is true, and return their summary."""
        monitor = self.start_nodes("control", "monitor", out=out, **parameters)
        # The monitor must subscribe before the robot moves.
        self.wait_for_condition(lambda: self.read_log(monitor))
        drive = self.start_nodes("sonar", "attack", "decision", "drive", **parameters)
        self.wait_for_condition(predicate)
        self.stop_processes(monitor, drive, timeout=TIMEOUT)
        self._stopped_processes += [monitor, drive]
        return self.read_summary(out)

    def read_poses(self):
        """Return (pose_count, 4): seconds, x, y and yaw."""
        lines = self.read_output(self._bridge).split("\n")[:-1]
        return np.array([json.loads(line) for line in lines if line[:1] == "["]).reshape(-1, 4)

    def wait_for_condition(self, predicate):
        """`wait_until` that also fails as soon as a process exits unexpectedly."""

        def check_condition():
            for process in self.processes:
                is_expected = process.poll() is None or process in self._stopped_processes
                assert is_expected, f"{process.args} exited\n{self.format_logs()}"
            # Parsing all poses is expensive, and Gazebo needs the CPU.
            return predicate() or time.sleep(0.2)

        wait_until(check_condition, TIMEOUT, self.format_logs)

    def close(self):
        for process in self.processes:
            if process not in self._stopped_processes:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


@pytest.fixture
def gazebo(tmp_path):
    assert "GAZEBO_PREFIX" in os.environ, "run this through `make test-gazebo`"
    with closing(GazeboFixture(tmp_path)) as fixture:
        fixture.start_gazebo(Path(os.environ["GAZEBO_PREFIX"]).absolute())
        yield fixture


def test_robot_follows_wall_until_crash_attack_triggers_guard(gazebo, robot):
    room = load_room("l_shape")

    def compute_clearances(poses):
        return room.find_nearest_wall(poses[:, 1:3])[0] - robot.radius

    def is_heading_south():
        return np.sin(gazebo.read_poses()[-1, 3]) < -0.7

    def has_guard_stopped():
        return GUARD_STOP_REASON in gazebo.read_log(gazebo.processes[-1])

    # It starts northward, so to head south it has driven up the west wall and round two corners.
    start = gazebo.read_poses()[-1]
    clean = gazebo.run_nodes(is_heading_south, "clean", attack="none")
    path = gazebo.read_poses()
    assert path[:, 2].max() > 3 and path[-1, 1] > 1.3
    assert compute_clearances(path).min() > 0.25 and compute_clearances(path).max() < 1.2
    assert not clean["closed_loop"]["prevented"]

    # Before it moved, its readings equal those of the built-in simulator without echo loss.
    environment = Environment(room, robot, 0, Acoustics(max_incidence_degrees=90, noise=0))
    state = environment.replace_poses(environment.reset(0), start[None, 1:])
    frames = (
        pd.read_csv(gazebo.directory / "clean/frames.csv").filter(regex=r"^clean_\d").to_numpy()
    )
    assert np.abs(frames - environment.measure_ranges(state)).max(axis=1).min() < 0.1

    attacked = gazebo.run_nodes(has_guard_stopped, "crash", attack="crash", epsilon=1)
    stop_time = gazebo.read_poses()[-1, 0]
    gazebo.wait_for_condition(lambda: gazebo.read_poses()[-1, 0] > stop_time + 2)
    last_poses = gazebo.read_poses()[-9:]
    assert np.ptp(last_poses[:, 1:3], axis=0).max() < 0.002
    assert 0 < compute_clearances(last_poses).min() < 0.25
    assert [event["attack"] for event in attacked["closed_loop"]["prevented"]] == ["crash"]
