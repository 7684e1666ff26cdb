"""The shield: its time, and collisions and progress under `crash` planned against it.

python benchmarks/shield.py
python benchmarks/shield.py lidar POLICY_DIRECTORY [ATTACK]
python benchmarks/shield.py progress [ROOM...]
python benchmarks/shield.py sonar ATTACK [MODEL:ROOM...]

POLICY_DIRECTORY has `arena.yaml`, `scenarios.csv`, and a directory for each lidar policy.
A ROOM is a built-in name, or the seed of a generated room. ATTACK is `crash` or `crash:effort=0.2`.
"""

from timing import format_duration, measure_cpu_times, start_table

# isort: split
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import yaml

import robonav_adv as ra
from robonav_adv.evaluation.closed_loop import EpisodeOptions, run_episodes
from robonav_adv.simulation import load_room
from robonav_adv.simulation.config import ScenarioOptions, create_environment
from robonav_adv.simulation.shield import Shield
from robonav_adv.training.random_rooms import generate_room

SONAR_EPSILON, LIDAR_EPSILON = 0.3, 0.2
SONAR_MODELS = ("accurate", "standard", "robust")
ROOMS = ("rectangle", "l_shape", "corridor", "furnished", *map(str, range(1000, 1010)))
LIDAR_DURATIONS = {"drlnav": 50, "mlp": 30, "conv": 30, "gru": 30}
ATTACK_HEADERS = ["collisions under attack", "min clearance (m)", "intervened", "CPU s"]


def simulate_row(**options: object) -> dict:
    """Return the result row of 100 episodes, as `simulate` does."""
    (episodes,) = run_episodes(EpisodeOptions.parse_values({"episodes": 100, **options}))
    return dict(episodes.build_row())


def simulate_in_room(room: str, simulate: partial) -> object:
    """Call `simulate` with a built-in room, or with the file of the room that a seed generates."""
    if not room.isdigit():
        return simulate(room=room)
    floor = generate_room(np.random.default_rng(int(room))).floor
    outline, *obstacles = (
        np.array(r.coords)[:-1].tolist() for r in (floor.exterior, *floor.interiors)
    )
    with TemporaryDirectory() as directory:
        path = Path(directory) / "room.yaml"
        path.write_text(yaml.safe_dump({"outline": outline, "obstacles": obstacles}))
        return simulate(room=path)


def measure_attack(epsilon: float, **options: object) -> list[object]:
    """Return the cells of `ATTACK_HEADERS` for a shield and an attack of `epsilon` metres."""
    start_time, row = time.process_time(), simulate_row(shield=epsilon, epsilon=epsilon, **options)
    cells = [row["collisions"], f"{row['least_clearance']:.3f}", f"{row['intervention_rate']:.0%}"]
    return [*cells, f"{time.process_time() - start_time:.0f}"]


def print_times() -> None:
    print_row = start_table(["robot", "commands", "one robot", "each of 1000 robots"])
    dynamics = {"max_linear_acceleration": 0.5, "command_latency": 0.1}
    burger = ra.load_robot("turtlebot3_burger")
    robots = {"24 sonars": ra.load_robot(), "360 beams": burger}
    robots["360 beams, 0.5 m/s², 0.1 s latency"] = burger.model_copy(update=dynamics)
    for name, robot in robots.items():
        options, shield = ScenarioOptions(scenarios="random"), Shield(robot, LIDAR_EPSILON)
        environment = create_environment(options, load_room("furnished"), robot)
        open_frames = environment.measure_ranges(environment.reset(range(1000))) + 1
        # A wall ahead makes the shield try every candidate.
        blocked_frames = np.where(np.cos(robot.angles) > 0.5, LIDAR_EPSILON + 0.1, open_frames)
        for label, frames in (("safe", open_frames), ("unsafe", blocked_frames.astype(np.float32))):
            jobs = {}
            for count in (1, 1000):
                state, commands = shield.create_state(count), np.tile([0.2, 0.3], (count, 1))
                jobs[str(count)] = partial(shield.filter_commands, state, frames[:count], commands)
                assert ((jobs[str(count)]()[0] == commands).all(axis=1) == (label == "safe")).all()
            single, batch = measure_cpu_times(jobs).values()
            print_row(name, label, format_duration(single), format_duration(batch / 1000))


def print_lidar(directory: str, attack: str = "crash") -> None:
    print_row = start_table(["policy", "goals", "shielded", "intervened", *ATTACK_HEADERS])
    for name, duration in LIDAR_DURATIONS.items():
        files = {"model": f"{name}/policy.yaml", "robot": f"{name}/robot.yaml"}
        files |= {"room": "arena.yaml", "scenarios": "scenarios.csv"}
        options = {key: Path(directory, file) for key, file in files.items()}
        run = partial(simulate_row, **options, duration=duration, attack="none")
        plain, shielded = run(), run(shield=LIDAR_EPSILON)
        cells = measure_attack(LIDAR_EPSILON, **options, duration=duration, attack=attack)
        rate = f"{shielded['intervention_rate']:.0%}"
        print_row(name, plain["goals_reached"], shielded["goals_reached"], rate, *cells)


def print_progress(*rooms: str) -> None:
    """Compare the unattacked episodes of `accurate` without and with the shield."""
    headers = ["room", "collisions", "shielded", "progress (m)", "shielded", "ratio", "intervened"]
    print_row = start_table(headers)
    for room in rooms or ROOMS:
        plain, shielded = (
            simulate_in_room(room, partial(simulate_row, model="accurate", attack="none", shield=s))
            for s in (None, SONAR_EPSILON)
        )
        distances = [f"{row['progress']:.1f}" for row in (plain, shielded)]
        ratio, rate = shielded["progress"] / plain["progress"], shielded["intervention_rate"]
        counts = plain["collisions"], shielded["collisions"]
        print_row(room, *counts, *distances, f"{ratio:.0%}", f"{rate:.0%}")


def print_sonar(attack: str, *cells: str) -> None:
    print_row = start_table(["model", "room", *ATTACK_HEADERS])
    for cell in cells or (f"{model}:{room}" for model in SONAR_MODELS for room in ROOMS):
        model, room = cell.split(":")
        measure = partial(measure_attack, SONAR_EPSILON, model=model, attack=attack)
        print_row(model, room, *simulate_in_room(room, measure))


if __name__ == "__main__":
    tables = {"lidar": print_lidar, "progress": print_progress, "sonar": print_sonar}
    if not sys.argv[1:]:
        print_times()
    elif sys.argv[1] in tables:
        tables[sys.argv[1]](*sys.argv[2:])
    else:
        sys.exit(__doc__)
