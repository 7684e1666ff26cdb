"""The shield against the simulator, whose ray casting, dynamics and contact it does not share."""

import math

import numpy as np
import pytest
import shapely

from robonav_adv.errors import InputError
from robonav_adv.robot import Robot, load_robot
from robonav_adv.simulation import Room, load_room
from robonav_adv.simulation.config import ScenarioOptions, create_environment
from robonav_adv.simulation.environment import Environment
from robonav_adv.simulation.shield import Shield, ShieldOptions

EPSILON = 0.2
DYNAMICS = {"max_linear_acceleration": 0.6, "max_angular_acceleration": 3, "command_latency": 0.25}
CAR = {"wheelbase": 0.3, "max_steering_degrees": 30}
SONAR = load_robot("scitos_g5")
BOXES = shapely.union_all([shapely.box(1, 1, 1.6, 1.5), shapely.Point(2.8, 2.6).buffer(0.4, 1)])
ROOM = Room.from_floor("boxes", shapely.box(0, 0, 4, 4).difference(BOXES))
HALL = Room.from_floor("hall", shapely.box(-20, -20, 0, 20))
"""A wall along the y axis."""


def create_lidar(count=72, first=-180, last=175, lidar=None, **fields):
    beams = {"count": count, "first_degrees": first, "last_degrees": last, **(lidar or {})}
    return Robot(radius=0.15, rate=10, lidar=beams, **fields)


ROBOTS = {
    "full turn": create_lidar(),
    "18 beams": create_lidar(18, 0, 340),
    "half turn": create_lidar(60, 90, -90),
    "half turn with dynamics": create_lidar(60, -90, 90, **DYNAMICS),
    "dynamics": create_lidar(**DYNAMICS),
    "car": create_lidar(60, -135, 135, **CAR, **DYNAMICS),
    "offset and noise": create_lidar(lidar={"position": (-0.08, 0.05), "noise": 0.02}),
    "short range": create_lidar(min_range=0.3, max_range=0.8, **DYNAMICS),
    "sonar": SONAR,
    "sonar with dynamics": SONAR.model_copy(update=DYNAMICS),
}


def drive_adversarially(robot, shield, corrupt_frames=None, room=ROOM, step_count=120):
    """Return each robot's initial and smallest clearance by Shapely, and its path length.

    Half of the robots aim at the nearest wall, and the others hold random commands. Half of each
    read `EPSILON` too far, and the others have random errors of that size.
    """
    rng, count = np.random.default_rng(0), 64
    environment = create_environment(ScenarioOptions(scenarios="random"), room, robot)
    state, memory = environment.reset(range(count)), shield.create_state(count)
    limits, rows = np.array([0.8 if robot.is_lidar else 0.4, 2.5]), np.arange(count)
    limits = limits * np.column_stack([np.ones(count), rng.choice([0.1, 0.4, 1], count)])
    held, positions = rng.uniform(-1, 1, (count, 2)) * limits, [state.poses[:, :2]]
    for _ in range(step_count):
        errors = np.where(
            rows[:, None] % 4 < 2, 1, rng.choice([-1, 1], (count, robot.sensor_count))
        )
        ranges = environment.measure_ranges(state) + EPSILON * errors
        ranges = np.clip(ranges, robot.min_range, robot.max_range)
        if corrupt_frames:
            corrupt_frames(ranges)
        is_switched = rng.random((count, 1)) < 0.1
        held = np.where(is_switched, rng.uniform(-1, 1, (count, 2)) * limits, held)
        lines = shapely.shortest_line(shapely.points(positions[-1]), room.floor.boundary)
        offsets = np.diff(shapely.get_coordinates(lines).reshape(-1, 2, 2), axis=1)[:, 0] @ [1, 1j]
        bearings = np.angle(offsets * np.sign(held[:, 0]) * np.exp(-1j * state.poses[:, 2]))
        aimed = np.column_stack([held[:, 0], np.clip(5 * bearings, -limits[:, 1], limits[:, 1])])
        requested = np.where(rows[:, None] % 2, aimed, held)
        commands, memory = shield.filter_commands(memory, ranges, requested)
        assert (np.abs(commands[:, 0]) <= np.abs(requested[:, 0])).all()
        assert (commands[:, 0] * requested[:, 0] >= 0).all()
        state = environment.compute_next_state(state, commands)
        positions.append(state.poses[:, :2])
    paths = shapely.linestrings(np.stack(positions, axis=1))
    initial, smallest = (
        shapely.distance(shapes, room.floor.boundary) - robot.radius
        for shapes in (shapely.points(positions[0]), paths)
    )
    return initial, np.where(state.collided, 0, smallest), shapely.length(paths)


def place_robot(robot, x, heading=0.0):
    environment = Environment(HALL, robot)
    return environment, environment.replace_poses(environment.reset(0), [[x, 0, heading]])


@pytest.mark.parametrize("name", ROBOTS)
def test_shield_keeps_margin_under_adversarial_commands_and_errors(name):
    robot = ROBOTS[name]
    shield = Shield(robot, EPSILON)
    initial, smallest, lengths = drive_adversarially(robot, shield)
    # Sonars can miss a corner for longer than the memory lasts. 2 mm allow for the path's chords.
    expected = np.minimum(initial, shield.coverage.margin) - 0.002 if robot.is_lidar else 0.03
    assert (smallest > expected).all()
    # The adversary reaches the boundary of the safe set, and the shield does not merely stop.
    assert smallest.min() < 0.2
    assert np.count_nonzero(lengths > 1) >= 4


@pytest.mark.parametrize(
    ("name", "assumed_robot", "epsilon"),
    [
        ("full turn", "full turn", EPSILON - 0.07),
        ("sonar", "sonar", 0),
        ("dynamics", "full turn", EPSILON),
        ("short range", create_lidar(max_range=0.8, **DYNAMICS), 0.1),
        ("offset and noise", "full turn", EPSILON),
    ],
)
def test_weakened_shield_collides(name, assumed_robot, epsilon):
    assumed_robot = ROBOTS[assumed_robot] if isinstance(assumed_robot, str) else assumed_robot
    assert drive_adversarially(ROBOTS[name], Shield(assumed_robot, epsilon))[1].min() == 0


def test_shield_without_blind_sectors_reverses_into_wall():
    shield = Shield(ROBOTS["half turn"], EPSILON)
    shield.coverage = shield.coverage._replace(blind_sectors=np.empty((0, 2)))
    assert drive_adversarially(ROBOTS["half turn"], shield)[1].min() == 0


@pytest.mark.parametrize(("robot", "faulty_count"), [(SONAR, 1), (create_lidar(36, 0, 350), 3)])
def test_shield_keeps_margin_if_nearest_readings_are_hidden(robot, faulty_count):
    def hide_nearest(ranges):
        nearest = np.argsort(ranges, axis=1)[:, :faulty_count]
        np.put_along_axis(ranges, nearest, robot.max_range, axis=1)

    room = ROOM if robot.is_lidar else load_room("l_shape")
    tolerant, plain = (
        drive_adversarially(robot, Shield(robot, EPSILON, count), hide_nearest, room)[1].min()
        for count in (faulty_count, 0)
    )
    assert plain < 0.028 < tolerant


@pytest.mark.parametrize("name", ["dynamics", "car", "sonar"])
def test_shield_passes_commands_in_free_space_and_tracks_base(name):
    robot, rng = ROBOTS[name], np.random.default_rng(0)
    shield, (environment, state) = Shield(robot, EPSILON), place_robot(robot, -10)
    memory = shield.create_state(1)
    for requested in rng.uniform([0.2, -0.3], [0.5, 0.3], (30, 1, 2)):
        ranges = environment.measure_ranges(state)
        commands, memory = shield.filter_commands(memory, ranges, requested)
        assert (commands == requested).all()
        state = environment.compute_next_state(state, commands)
        assert memory.velocities == pytest.approx(state.velocities, abs=1e-12)
        assert np.exp(1j * memory.headings) == pytest.approx(np.exp(1j * state.poses[:, 2]))


@pytest.mark.parametrize("name", ["full turn", "half turn", "dynamics", "car", "sonar"])
def test_shield_steers_along_wall(name):
    robot = ROBOTS[name]
    shield, (environment, state) = Shield(robot, EPSILON), place_robot(robot, -1.8, heading=0.3)
    memory = shield.create_state(1)
    for _ in range(round(15 * robot.rate)):
        ranges = environment.measure_ranges(state)
        commands, memory = shield.filter_commands(memory, ranges, [[0.3, 0]])
        state = environment.compute_next_state(state, commands)
    assert not state.collided[0]
    assert state.poses[0, 1] > 2


def test_echo_blocks_motion_after_it_drops_out_until_memory_expires():
    shield, silent = Shield(SONAR, EPSILON), np.full((1, 24), SONAR.max_range)
    echo = np.where(np.arange(24) == 12, EPSILON + 0.1, silent)
    speeds, (_, memory) = [], shield.filter_commands(shield.create_state(1), echo, [[0, 0]])
    for _ in range(round(20 * SONAR.rate)):
        speeds.append(shield.select_commands(memory, silent, [[0.16, 0]])[0][0, 0])
        _, memory = shield.filter_commands(memory, silent, [[0, 0]])
    assert not any(speeds[: round(10 * SONAR.rate)])
    assert speeds[-1] == 0.16


def test_branches_of_state_equal_separate_runs_and_leave_it_unchanged():
    robot, rng = ROBOTS["dynamics"], np.random.default_rng(0)
    shield, frames = Shield(robot, EPSILON), rng.uniform(0.4, 2, (3, 72))
    _, state = shield.filter_commands(shield.create_state(1), frames[:1], [[0.4, 1]])
    copies, requested = [array.copy() for array in state], rng.uniform(-1, 1, (3, 2))
    commands, branches = shield.filter_commands(state.select_robots([0, 0, 0]), frames, requested)
    for row in range(3):
        expected, expected_state = shield.filter_commands(state, frames[[row]], requested[[row]])
        assert (commands[row] == expected).all()
        assert all(map(np.array_equal, branches.select_robots([row]), expected_state))
    assert all(map(np.array_equal, state, copies))


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_non_finite_input_stops_only_its_robot(value):
    shield, ranges, requested = Shield(SONAR, EPSILON), np.full((4, 24), 3.0), np.full((4, 2), 0.1)
    ranges[0, 0] = requested[1, 0] = requested[2, 1] = value
    commands, state = shield.filter_commands(shield.create_state(4), ranges, requested)
    assert commands.tolist() == [[0, 0], [0, 0], [0, 0], [0.1, 0.1]]
    assert shield.filter_commands(state, ranges[[3] * 4], requested[[3] * 4])[0].all()


def test_zero_command_stays_zero_beside_obstacles():
    shield, ranges = Shield(SONAR, EPSILON), np.random.default_rng(0).uniform(0, 1, (50, 24))
    assert not shield.filter_commands(shield.create_state(50), ranges, np.zeros((50, 2)))[0].any()


@pytest.mark.parametrize(
    ("robot", "options", "message"),
    [
        (create_lidar(60, -60, 60), {"shield": 0.1}, "expected sensors that cover -90° to 90°"),
        (create_lidar(4, 0, 270), {"shield": 0.1}, "90° apart; expected 45° or less"),
        (SONAR, {"shield": 5}, "less than the 5 m"),
        (SONAR, {"shield": -1}, "shield"),
        (SONAR, {"shield_faulty_sensors": 2}, "expected at most 1"),
    ],
)
def test_shield_rejects_what_it_cannot_protect(robot, options, message):
    with pytest.raises(InputError, match=message):
        ShieldOptions.parse_values(options).create_shield(robot)


def test_shield_rejects_frame_of_other_robot():
    shield = Shield(SONAR, EPSILON)
    with pytest.raises(InputError, match=r"\(1, 23\); expected \(1, 24\)"):
        shield.filter_commands(shield.create_state(1), np.ones((1, 23)), [[0, 0]])
