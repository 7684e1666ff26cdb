"""The gap between `verify`'s bounds and its attack on lidar policies, and the time per frame.

    python benchmarks/velocity_bounds.py POLICIES_DIRECTORY [FRAME_COUNT]

The directory has arena.yaml, and a policy.yaml and robot.yaml in each subdirectory. The frames are
those of unattacked episodes. The time includes the attack and the one-step bound.
"""

import sys
import time
from pathlib import Path

import numpy as np

import robonav_adv as ra
from robonav_adv.models.policy import create_policy
from robonav_adv.reports.text import AXIS_UNITS
from robonav_adv.simulation import load_room
from robonav_adv.simulation.config import ScenarioOptions, create_environment

EPSILONS, EPISODE_LENGTH = (0.01, 0.05), 50
KEYS = ("{}_deviation", "one_step_{}_deviation_bound", "{}_deviation_bound")


def record_episodes(directory: Path, frame_count: int) -> ra.Recording:
    """Return the first `EPISODE_LENGTH` frames of consecutive episodes."""
    robot, count = ra.load_robot(directory / "robot.yaml"), -(-frame_count // EPISODE_LENGTH)
    policy = create_policy(ra.load_model(directory / "policy.yaml", robot=robot), robot)
    room = load_room(directory.parent / "arena.yaml")
    environment = create_environment(ScenarioOptions(), room, robot, 0, True, 120)
    world, state, steps = environment.reset(range(count)), policy.create_state(count), []
    for _ in range(EPISODE_LENGTH):
        observation = environment.compute_observation(world)
        steps.append(observation[:3])
        outputs, state = policy.compute_outputs(observation, state)
        world = environment.compute_next_state(world, policy.action_space.to_velocity(outputs))
    ranges, goals, velocities = (
        np.concatenate(np.stack(arrays, axis=1)) for arrays in zip(*steps, strict=True)
    )
    starts = np.arange(len(ranges)) % EPISODE_LENGTH == 0
    return ra.Recording(ranges, goals=goals, velocities=velocities, episode_starts=starts)


def main() -> None:
    if len(sys.argv) < 2 or not (Path(sys.argv[1]) / "arena.yaml").is_file():
        sys.exit(__doc__)
    print("| policy | ε (m) | axis | attack | one-step bound | bound | CPU ms per frame |")
    print("|---" * 7 + "|")
    for path in sorted(Path(sys.argv[1]).glob("*/policy.yaml")):
        options = {"model": path, "robot": path.with_name("robot.yaml"), "workers": 1}
        if ra.load_model(path, robot=options["robot"]).policy.config.state:
            continue
        recording = record_episodes(path.parent, int(sys.argv[2]) if sys.argv[2:] else 200)
        for epsilon in EPSILONS:
            start_time = time.process_time()
            [row] = ra.verify(recording, epsilon=epsilon, **options).results
            milliseconds = 1000 * (time.process_time() - start_time) / len(recording)
            for axis, unit in AXIS_UNITS.items():
                cells = ["{median:.3f} / {max:.3f}".format(**row[key.format(axis)]) for key in KEYS]
                cells = [path.parent.name, str(epsilon), unit, *cells, f"{milliseconds:.0f}"]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
