"""The collision guard and its echo memory."""

import math

import numpy as np
import pytest
import shapely

from robonav_adv import load_robot
from robonav_adv.robot import Robot
from robonav_adv.robot.collision_guard import CollisionGuard
from robonav_adv.robot.echo_memory import MAX_PAST_ECHOES
from robonav_adv.robot.kinematics import integrate_poses
from robonav_adv.simulation import Room, load_room
from robonav_adv.simulation.environment import Environment
from robonav_adv.simulation.sensors.sonar import Acoustics

FORWARD, BACK, SPIN, STOP = (0.16, 0), (-0.16, 0), (0, 0.5), (0, 0)
ROBOT_NAMES = ["scitos_g5", "pioneer_3dx"]


def build_frame(**readings):
    ranges = np.full(24, 5.0)
    for name, metres in readings.items():
        ranges[int(name.removeprefix("us")) - 1] = metres
    return ranges


def run_frames(guard, command, frame_count, fresh=None, **readings):
    """Apply `command` for one frame period before each of `frame_count` identical frames."""
    for _ in range(frame_count):
        guard.memory.move_robot(*command, 1 / 9)
        guard.add_frame(build_frame(**readings), fresh)


def drive_until_stop(environment, state, select_commands, max_steps):
    """Return the final state, and the mask of robots that their guards stopped."""
    guards = [CollisionGuard(environment.robot) for _ in state.poses]
    stopped = np.zeros(len(guards), bool)
    for _ in range(max_steps):
        frames = environment.measure_ranges(state)
        commands = np.broadcast_to(select_commands(frames, state), (len(guards), 2))
        for index in np.flatnonzero(~stopped & ~state.collided):
            guards[index].add_frame(frames[index])
            stopped[index] = guards[index].predict_collision(*commands[index])
            guards[index].memory.move_robot(*commands[index], 1 / environment.robot.rate)
        state = environment.compute_next_state(state, commands * ~stopped[:, None])
        if (stopped | state.collided).all():
            break
    return state, stopped


@pytest.fixture
def guard(robot):
    return CollisionGuard(robot)


@pytest.fixture
def blocked_guard(guard):
    """A guard that has stopped the robot in front of an obstacle that returned one echo."""
    run_frames(guard, FORWARD, 1, us13=0.6)
    run_frames(guard, FORWARD, 22)
    return guard


@pytest.mark.parametrize(
    ("ranges", "command", "expected"),
    [
        (build_frame(), FORWARD, False),
        (build_frame(us13=0.1), FORWARD, True),
        (build_frame(us13=0.5), FORWARD, False),
        (build_frame(us13=0.5), (0.5, 0), True),
        (build_frame(us13=0.1), BACK, False),
        (build_frame(us1=0.1), BACK, True),
        (build_frame(us13=0.0), SPIN, False),
        (build_frame(us19=0.1), FORWARD, False),
        (build_frame(us13=math.nan), FORWARD, True),
        (build_frame(), (math.nan, 0), True),
    ],
)
def test_guard_rejects_command_only_for_echo_in_path(guard, ranges, command, expected):
    guard.add_frame(ranges)
    assert guard.predict_collision(*command) == expected


@pytest.mark.parametrize("repeat_count", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_guard_stops_straight_drive_at_wall_from_any_angle(robot, repeat_count):
    headings = np.radians(np.repeat([0, 30, 60, 75, 85], repeat_count))
    environment = Environment(Room.from_floor("hall", shapely.box(0, 0, 4, 60)), robot, 0)
    poses = np.array([[3.3, 20, heading] for heading in headings])
    state = environment.replace_poses(environment.reset(np.arange(len(poses))), poses)
    state, stopped = drive_until_stop(environment, state, lambda *_: FORWARD, 400)
    assert stopped.all()
    assert not state.collided.any()


@pytest.mark.parametrize("robot_name", ROBOT_NAMES)
@pytest.mark.parametrize("command", [(0.16, 0), (0.5, 0), (0.3, -0.2), (-0.3, 0), (-0.3, 0.2)])
@pytest.mark.parametrize("obstacle_name", ["leg", "corner"])
def test_guard_prevents_collision_with_specular_obstacle_after_any_echo(
    robot_name, command, obstacle_name
):
    obstacle = shapely.Point(0, 0).buffer(0.01, 2)
    if obstacle_name == "corner":
        obstacle = shapely.Polygon(
            np.sign(command[0]) * np.array([(0, 0), (1, 3), (4, 2), (3, -1)])
        )
    robot, episodes = load_robot(robot_name), np.arange(12)
    floor = shapely.box(-20, -20, 20, 20).difference(obstacle)
    acoustics = Acoustics(rough_fraction=0, max_diffuse_range=0)
    environment = Environment(Room.from_floor("hall", floor), robot, 0, acoustics)
    offsets = np.linspace(-0.29, 0.29, len(episodes))
    final_poses = np.column_stack([0 * offsets, offsets, 0 * offsets])
    poses = integrate_poses(final_poses, *command, -1.5 / abs(command[0]))
    state = environment.replace_poses(environment.reset(episodes), poses)
    has_echo = np.zeros(len(episodes), bool)

    def record_echoes(frames, state):
        has_echo[(frames < robot.max_range).any(axis=1) & ~state.collided] = True
        return command

    state, _ = drive_until_stop(environment, state, record_echoes, 200)
    assert has_echo.any()
    assert not state.collided[has_echo].any()


@pytest.mark.parametrize("acoustics", [Acoustics(), Acoustics(max_incidence_degrees=90)])
def test_guard_allows_wall_following_in_default_room(robot, acoustics):
    def follow_rule(frames, _):
        return robot.velocities[robot.compute_rule_actions(frames)]

    environment = Environment(load_room(), robot, 0, acoustics)
    state = environment.reset(np.arange(3))
    state, stopped = drive_until_stop(environment, state, follow_rule, 500)
    assert not stopped.any()
    assert not state.collided.any()


def test_echo_moves_with_robot_during_turn(guard):
    run_frames(guard, FORWARD, 1, us19=0.15)
    assert not guard.predict_collision(*FORWARD)
    run_frames(guard, (0, math.pi / 2), 9)
    assert guard.predict_collision(*FORWARD)
    assert not guard.predict_collision(*BACK)


@pytest.mark.parametrize("reading", [5.0, 2.0])
def test_echo_lost_while_driving_persists_after_stop(blocked_guard, reading):
    run_frames(blocked_guard, STOP, 1000, us13=reading)
    assert blocked_guard.predict_collision(*FORWARD)
    assert blocked_guard.predict_collision(0.01, 0), "the base may have braked late"
    assert not blocked_guard.predict_collision(*BACK)


def test_echo_lost_while_driving_persists_after_person_passes(blocked_guard):
    run_frames(blocked_guard, STOP, 20)
    for distance in np.arange(0.1, 2, 0.02):
        run_frames(blocked_guard, STOP, 1, us13=distance)
    run_frames(blocked_guard, STOP, 30)
    assert blocked_guard.predict_collision(*FORWARD)


def test_echo_is_discarded_when_person_walks_away(guard):
    for distance in np.arange(1.5, 0.1, -0.15):
        run_frames(guard, FORWARD, 1, us13=distance)
    assert guard.predict_collision(*FORWARD)
    for distance in np.arange(0.15, 1.5, 0.15):
        run_frames(guard, STOP, 1, us13=distance)
    assert not guard.predict_collision(*FORWARD)


def test_echo_expires_when_stationary_robot_has_fresh_readings_without_it(guard):
    run_frames(guard, FORWARD, 1, us13=0.1)
    run_frames(guard, STOP, 9, us13=0.1)
    run_frames(guard, STOP, 100, fresh=np.arange(24) != 12)
    run_frames(guard, STOP, 9)
    assert guard.predict_collision(*FORWARD)
    run_frames(guard, STOP, 10)
    assert not guard.predict_collision(*FORWARD)


def test_stale_reading_is_not_an_echo(guard):
    run_frames(guard, FORWARD, 1, fresh=np.arange(24) != 12, us13=0.1)
    assert not guard.predict_collision(*FORWARD)


def test_memory_is_bounded_and_keeps_nearest_echo_with_1024_sensors():
    sensors = [{"degrees": degrees} for degrees in np.arange(1024) * 360 / 1024]
    guard = CollisionGuard(Robot(sonars=sensors, rate=40, cone_degrees=0.3, max_range=30))
    frames = np.random.default_rng(0).uniform(3, 29, (20, 1024))
    frames[0, 0] = 0.2
    for frame in frames:
        guard.memory.move_robot(*FORWARD, 1 / 40)
        guard.add_frame(frame)
    assert len(guard.memory) == 1024 + MAX_PAST_ECHOES
    assert guard.predict_collision(*FORWARD)
