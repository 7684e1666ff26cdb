"""The simulator: its speed compared with ir-sim and f1tenth_gym, and its realism.

python benchmarks/simulator.py RECORDING [IMAGE.png]
python benchmarks/simulator.py --lidar NAV2_MAP.yaml...

The second form needs the package `f110_gym`, or its `laser_models.py` on PYTHONPATH.
"""

import math
import sys
import tempfile
from pathlib import Path
from typing import Any

from timing import format_duration, get_recording_path, measure_cpu_times, start_table

# isort: split
import numpy as np
import yaml
from matplotlib.figure import Figure

import robonav_adv as ra
from robonav_adv.robot import Robot
from robonav_adv.simulation import Room, load_room
from robonav_adv.simulation.config import ScenarioOptions, create_environment
from robonav_adv.simulation.environment import Environment

ROBOT = ra.load_robot()
STEPS = 20
SPIN = (0.0, 0.35)
"""A command that never ends an episode."""


def create_ir_sim(room: Room, environment: Environment, pose: np.ndarray) -> Any:
    """One robot, which is ir-sim's best case: several robots in a room would detect each other."""
    import irsim

    lidar = {
        "name": "lidar2d",
        "range_max": 5,
        "angle_range": 6.28,
        "number": environment.sensors.ray_count,
    }
    boundaries = [room.floor.exterior, *room.floor.interiors]
    scene = {
        "world": {"height": 10, "width": 10, "step_time": 1 / ROBOT.rate},
        "robot": {
            "kinematics": {"name": "diff"},
            "shape": {"name": "circle", "radius": ROBOT.radius},
            "state": pose.tolist(),
            "sensors": [lidar],
        },
        "obstacle": [
            {
                "shape": {"name": "linestring", "vertices": np.array(boundary.coords).tolist()},
                "state": [0, 0, 0],
            }
            for boundary in boundaries
        ],
    }
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "scene.yaml")
        path.write_text(yaml.safe_dump(scene))
        return irsim.make(str(path), display=False, disable_all_plot=True, log_level="ERROR")


def measure_speed() -> None:
    print_row = start_table(["room", "robots", "robonav_adv, steps/s", "ir-sim, steps/s", "ratio"])
    for name in ("l_shape", "furnished"):
        for count in (1, 100, 1000):
            environment = Environment(room := load_room(name), ROBOT)
            state = environment.reset(np.arange(count))
            peer, commands = (
                create_ir_sim(room, environment, state.poses[0]),
                np.tile(SPIN, (count, 1)),
            )

            def step_environment(environment=environment, state=state, commands=commands) -> None:
                for _ in range(STEPS):
                    environment.measure_ranges(state)
                    state = environment.compute_next_state(state, commands)

            def step_peer(peer: Any = peer) -> None:
                for _ in range(STEPS):
                    peer.step(np.array(SPIN)[:, None])
                    assert peer.get_lidar_scan()["ranges"].min() < 5

            times = measure_cpu_times({"ours": step_environment, "theirs": step_peer}, 1)
            our_rate, their_rate = count * STEPS / times["ours"], STEPS / times["theirs"]
            ratio = f"{our_rate / their_rate:.1f}×"
            print_row(name, count, f"{our_rate:,.0f}", f"{their_rate:,.0f}", ratio)


def measure_lidar_speed(map_paths: list[str]) -> None:
    """Scan with one robot at a time, with f1tenth_gym's lidar: 1080 beams, 4.7 rad, 30 m."""
    try:
        from f110_gym.envs.laser_models import ScanSimulator2D
    except ImportError:
        from laser_models import ScanSimulator2D

    headers = ["map", "walls", "noise", "robonav_adv", "f1tenth_gym", "ratio", "median difference"]
    print_row, half_angle = start_table(headers), math.degrees(4.7 / 2)
    for path in map_paths:
        room, peer = load_room(path), ScanSimulator2D(1080, 4.7)
        peer.set_map(path, Path(yaml.safe_load(Path(path).read_text())["image"]).suffix)
        for noise in (0.0, 0.01):
            lidar = {"count": 1080, "first_degrees": -half_angle, "last_degrees": half_angle}
            robot = Robot.parse_values({"max_range": 30, "lidar": lidar | {"noise": noise}})
            environment = create_environment(ScenarioOptions(), room, robot)
            states = [environment.reset(episode) for episode in range(100)]
            rng = np.random.default_rng(0) if noise else None

            def scan(environment=environment, states=states) -> list:
                return [environment.measure_ranges(state)[0] for state in states]

            def scan_peer(peer=peer, states=states, rng=rng, noise=noise) -> list:
                return [peer.scan(state.poses[0], rng, noise) for state in states]

            difference = np.median(np.abs(np.subtract(scan(), scan_peer())))
            ours, theirs = measure_cpu_times({"ours": scan, "theirs": scan_peer}).values()
            times = (format_duration(seconds / len(states)) for seconds in (ours, theirs))
            cells = (*times, f"{theirs / ours:.1f}×", f"{difference:.3f} m")
            print_row(Path(path).stem, len(room.walls), f"{noise:g} m", *cells)


def compare_with_recording(recorded: np.ndarray, image_path: str | None) -> None:
    environment, frames = Environment(load_room(), ROBOT), []
    state = environment.reset(np.arange(8))
    for _ in range(len(recorded) // 4):
        frames.append(environment.measure_ranges(state))
        commands = ROBOT.velocities[ROBOT.compute_rule_actions(frames[-1])]
        state = environment.compute_next_state(state, commands)
    runs = {"recorded": recorded[None], "simulated": np.stack(frames, axis=1)}
    print_row = start_table(
        ["frames", "median", "no echo", "with a jump over 0.5 m", *ROBOT.action_names]
    )
    figure = Figure((10, 3.2), layout="constrained")
    axes = figure.subplots(1, 3, width_ratios=(2, 2, 1.3))
    for (name, ranges), panel in zip(runs.items(), axes, strict=False):
        jumps = (np.abs(np.diff(ranges, axis=1)) > 0.5).any(axis=2)
        actions = np.bincount(ROBOT.compute_rule_actions(ranges.reshape(-1, 24)), minlength=4)
        fractions = [np.mean(ranges >= 5), jumps.mean(), *actions / actions.sum()]
        print_row(
            name, f"{np.median(ranges):.2f} m", *(f"{fraction:.0%}" for fraction in fractions)
        )
        style = {"aspect": "auto", "origin": "lower", "interpolation": "nearest"}
        image = panel.imshow(
            ranges[0, :1080].T, vmin=0, vmax=5, extent=(0, 120, 0.5, 24.5), **style
        )
        panel.set(title=name, xlabel="seconds", ylabel="sonar", yticks=(1, 7, 13, 19, 24))
        axes[2].hist(ranges.ravel(), 26, range=(0, 5.2), density=True, histtype="step", label=name)
    figure.colorbar(image, ax=axes[1], label="metres")
    axes[2].set(title="all readings", xlabel="metres", yticks=())
    axes[2].legend(frameon=False)
    if image_path:
        figure.savefig(image_path, dpi=100)


if __name__ == "__main__" and sys.argv[1:2] == ["--lidar"]:
    measure_lidar_speed(sys.argv[2:])
elif __name__ == "__main__":
    measure_speed()
    compare_with_recording(
        ra.read_recording(get_recording_path()).ranges, (sys.argv[2:] or [None])[0]
    )
