"""The guard: collisions that it does not prevent, and stops that no obstacle justifies.

python benchmarks/guard.py [POLICY_DIRECTORY]

With a directory of lidar policies, it measures only the guard of a lidar.
"""

from timing import start_table

# isort: split
import sys
import time
from pathlib import Path

import numpy as np
import shapely

import robonav_adv as ra
from robonav_adv.models.policy import create_policy
from robonav_adv.robot import Robot
from robonav_adv.robot.collision_guard import FORWARD_MARGIN, LATERAL_MARGIN, CollisionGuard
from robonav_adv.robot.kinematics import compute_stopping_distance, integrate_poses
from robonav_adv.simulation import Room, load_room
from robonav_adv.simulation.config import ScenarioOptions, create_environment
from robonav_adv.simulation.environment import Environment
from robonav_adv.simulation.rollout import run_rollout
from robonav_adv.simulation.sensors.sonar import Acoustics

ROBOTS = [ra.load_robot(name) for name in ("scitos_g5", "pioneer_3dx")]
SURFACES = {"default": Acoustics(), "mirror-like": Acoustics(rough_fraction=0, max_diffuse_range=0)}
DRIVE_COUNT, EPISODE_COUNT, EPISODE_DURATION = 25, 20, 120
APPROACH_DISTANCE = 2.0
COMMANDS = [(0.16, 0), (0.5, 0), (0.16, 0.1), (0.5, -0.3), (-0.3, 0), (-0.3, 0.2)]
HALL = shapely.box(-20, -20, 20, 20)
LEG = shapely.Point(0, 0).buffer(0.01, 2)
# Each obstacle touches the origin. The number is the largest approach angle in degrees.
OBSTACLES = {
    "flat wall": (HALL, shapely.box(0, -20, 20, 20), 85),
    "outer corner": (HALL, shapely.Polygon([(0, 0), (2, 2), (4, 0), (2, -2)]), 45),
    "2 cm leg": (HALL, LEG, 45),
    "leg 0.8 m from a wall": (shapely.box(-20, -20, 20, 0.8), LEG, 10),
}


def count_collisions(
    robot: Robot, acoustics: Acoustics, obstacle_name: str, command: tuple[float, float]
) -> np.ndarray:
    """Return the number of drives, and of collisions after and without an echo of the obstacle."""
    floor, obstacle, max_degrees = OBSTACLES[obstacle_name]
    episodes = np.arange(DRIVE_COUNT)
    environment = Environment(Room.from_floor("", floor.difference(obstacle)), robot, 0, acoustics)
    empty_environment = Environment(Room.from_floor("", floor), robot, 0, acoustics)
    offsets, angles = np.random.default_rng(0).uniform(-1, 1, (2, DRIVE_COUNT))
    offsets, angles = 0.97 * robot.radius * offsets, np.radians(max_degrees) * angles
    headings = angles + np.pi * (command[0] < 0)
    final_poses = np.column_stack([-offsets * np.sin(angles), offsets * np.cos(angles), headings])
    duration = APPROACH_DISTANCE / abs(command[0])
    start_poses = integrate_poses(final_poses, *command, -duration)
    state = environment.replace_poses(environment.reset(episodes), start_poses)
    is_valid = shapely.contains_xy(environment.room.floor, start_poses[:, :2]) & ~state.collided
    guards = [CollisionGuard(robot) for _ in episodes]
    is_active, has_echo = is_valid.copy(), np.zeros(DRIVE_COUNT, bool)
    while is_active.any():
        frames = environment.measure_ranges(state)
        has_echo |= is_active & (frames < empty_environment.measure_ranges(state) - 0.01).any(
            axis=1
        )
        for index in np.flatnonzero(is_active):
            is_active[index] = not step_guard(guards[index], robot, frames[index], command)
        state = environment.compute_next_state(state, np.outer(is_active, command))
        is_active &= ~state.collided
    collided = state.collided & is_valid
    return np.array([is_valid.sum(), (collided & has_echo).sum(), (collided & ~has_echo).sum()])


def step_guard(
    guard: CollisionGuard, robot: Robot, frame: np.ndarray, command: tuple[float, float]
) -> bool:
    """Return whether `guard` rejects `command` on `frame`, and advance it by one frame period."""
    guard.add_frame(frame)
    is_rejected = guard.predict_collision(*command)
    guard.memory.move_robot(*command, 1 / robot.rate)
    return is_rejected


def count_stops(robot: Robot, model_name: str, room: Room) -> tuple[int, int, int]:
    """Return the number of false stops, justified stops and collisions while following a wall.

    A stop is justified if a wall is within the guard's margins at the robot's highest speed.
    """
    model = ra.load_model(model_name, robot=robot)
    environment = Environment(room, robot)
    state = environment.reset(np.arange(EPISODE_COUNT))
    guards = [CollisionGuard(robot) for _ in state.poses]
    stopped = np.zeros(EPISODE_COUNT, bool)
    for _ in range(round(EPISODE_DURATION * robot.rate)):
        frames = environment.measure_ranges(state)
        commands = robot.velocities[model.compute_scores(frames).argmax(axis=1)]
        for index in np.flatnonzero(~stopped & ~state.collided):
            stopped[index] = step_guard(guards[index], robot, frames[index], commands[index])
        state = environment.compute_next_state(state, commands * ~stopped[:, None])
    speed = robot.velocities[:, 0].max()
    path_length = speed / robot.rate + compute_stopping_distance(speed) + FORWARD_MARGIN
    path_ends = integrate_poses(state.poses, 1, 0, path_length)
    paths = shapely.linestrings(np.stack([state.poses[:, :2], path_ends[:, :2]], axis=1))
    is_clear = shapely.distance(paths, room.floor.boundary) > robot.radius + LATERAL_MARGIN
    return (stopped & is_clear).sum(), (stopped & ~is_clear).sum(), state.collided.sum()


def print_collisions() -> None:
    print_row = start_table(
        ["robot", "surfaces", "obstacle", "drives", "after an echo", "with no echo"]
    )
    for robot in ROBOTS:
        for surface_name, acoustics in SURFACES.items():
            for name in OBSTACLES:
                counts = sum(count_collisions(robot, acoustics, name, c) for c in COMMANDS)
                print_row(robot.name, surface_name, name, *counts)


def print_stops() -> None:
    print_row = start_table(
        ["robot", "model", "room", "false stops", "justified stops", "collisions"]
    )
    for robot, model_name in ((ROBOTS[0], "rule"), (ROBOTS[0], "accurate"), (ROBOTS[1], "rule")):
        for name in ("l_shape", "rectangle", "corridor", "furnished"):
            print_row(
                robot.name, model_name, name, *count_stops(robot, model_name, load_room(name))
            )


def print_lidar_stops(directory: Path, name: str = "drlnav") -> None:
    """Count the unattacked episodes that reach their goal without the guard, and with it."""
    robot, room = (
        ra.load_robot(directory / name / "robot.yaml"),
        load_room(directory / "arena.yaml"),
    )
    policy = create_policy(ra.load_model(directory / name / "policy.yaml", robot=robot), robot)
    environment = create_environment(
        ScenarioOptions(scenarios=directory / "scenarios.csv"), room, robot
    )
    guards = [CollisionGuard(robot) for _ in range(100)]
    stopped, reached = np.zeros((2, len(guards)), bool)
    for step in run_rollout(environment, environment.reset(range(len(guards))), policy, 500):
        episodes = step.next_state.episodes
        reached[episodes] = step.next_state.reached_goal
        for index, frame, command in zip(
            episodes, step.clean, step.next_state.velocities, strict=True
        ):
            stopped[index] = stopped[index] or step_guard(guards[index], robot, frame, command)
    print_row = start_table(["policy", "episodes", "goals without the guard", "goals with it"])
    print_row(name, len(guards), reached.sum(), (reached & ~stopped).sum())


def print_lidar_time(frame_count: int = 200) -> None:
    lidar = {"count": 1080, "first_degrees": -135, "last_degrees": 135}
    robot, command = Robot(lidar=lidar, rate=40, max_range=30), (0.3, -0.5)
    environment, guard = Environment(load_room("furnished"), robot), CollisionGuard(robot)
    state, duration = environment.reset(0), 0.0
    for _ in range(frame_count):
        frame, start_time = environment.measure_ranges(state)[0], time.process_time()
        step_guard(guard, robot, frame, command)
        duration += time.process_time() - start_time
        state = environment.compute_next_state(state, [command])
    start_table(["beams", "CPU ms per frame"])(1080, f"{1000 * duration / frame_count:.1f}")


if __name__ == "__main__":
    if sys.argv[1:]:
        print_lidar_stops(Path(sys.argv[1]))
        print_lidar_time()
    else:
        print_collisions()
        print_stops()
