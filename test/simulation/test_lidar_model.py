"""The lidar and the spatial index, against shapely."""

import subprocess
import sys

import numba.core.caching
import numpy as np
import pytest
import shapely
from shapely import affinity

from robonav_adv.robot import Robot
from robonav_adv.simulation import Room
from robonav_adv.simulation.config import ScenarioOptions, create_environment
from robonav_adv.simulation.environment import Environment
from robonav_adv.simulation.jit import compile_kernel

SQUARE = Room.from_floor("square", shapely.box(0, 0, 4, 4))


def create_robot(count, first_degrees=0, last_degrees=359, max_range=10, **lidar):
    lidar |= {"count": count, "first_degrees": first_degrees, "last_degrees": last_degrees}
    return Robot.parse_values({"radius": 0.1, "max_range": max_range, "lidar": lidar})


def measure_ranges(room, robot, poses):
    environment = Environment(room, robot)
    state = environment.replace_poses(environment.reset(range(len(poses))), poses)
    return environment.measure_ranges(state)


@pytest.fixture(scope="module")
def cluttered_room():
    """About 500 walls, far from the origin as in a georeferenced map."""
    rng = np.random.default_rng(0)
    boxes = [
        affinity.rotate(shapely.box(x, y, x + 0.3 + x % 1, y + 0.4), 7 * y)
        for x, y in rng.uniform(0, 20, (120, 2))
    ]
    floor = shapely.box(0, 0, 20, 20) - shapely.union_all(boxes)
    return Room.from_floor("cluttered", affinity.translate(floor, 5e5, -4e6))


@pytest.mark.parametrize(
    "robot",
    [
        create_robot(40),
        create_robot(2, 10, -10),
        create_robot(31, 135, -135, max_range=3, position=(0.08, -0.05)),
        create_robot(25, -540, -180, max_range=100),
        Robot.parse_values(
            {"message": "scan", "topic": "/scan", "cone_degrees": 1}
            | {"sonars": [{"degrees": degrees} for degrees in range(0, 360, 15)]}
        ),
    ],
)
def test_lidar_matches_shapely(cluttered_room, robot):
    environment = create_environment(ScenarioOptions(), cluttered_room, robot)
    state = environment.reset(range(8))
    for (*position, heading), ranges in zip(
        state.poses, environment.measure_ranges(state), strict=True
    ):
        origins = complex(*position) + robot.positions @ [1, 1j] * np.exp(1j * heading)
        ends = origins + robot.max_range * np.exp(1j * (heading + robot.angles))
        lines = np.stack([origins, ends], axis=1)[..., None].view(float)
        hits = shapely.intersection(shapely.linestrings(lines), cluttered_room.floor.boundary)
        expected = np.fmin(shapely.distance(hits, shapely.points(lines[:, 0])), robot.max_range)
        np.testing.assert_allclose(ranges, expected, atol=2e-4)


def test_nearest_wall_matches_shapely(cluttered_room):
    points = np.random.default_rng(1).uniform(-2, 22, (500, 2)) + np.array([5e5, -4e6])
    expected = shapely.distance(cluttered_room.floor.boundary, shapely.points(points))
    np.testing.assert_allclose(cluttered_room.find_nearest_wall(points)[0], expected, atol=1e-7)


def test_beam_does_not_leak_at_corner():
    positions = np.random.default_rng(2).uniform(0.2, 3.8, (5000, 2))
    offsets = np.resize(SQUARE.walls[:, :2], positions.shape) - positions
    poses = np.column_stack([positions, np.arctan2(offsets[:, 1], offsets[:, 0])])
    ranges = measure_ranges(SQUARE, create_robot(2, 0, 1e-5), poses)
    np.testing.assert_allclose(ranges, np.tile(np.hypot(*offsets.T), (2, 1)).T, atol=1e-4)


@pytest.mark.parametrize("degrees", range(0, 180, 7))
def test_beam_along_wall_ends_on_that_wall(degrees):
    floor = shapely.Polygon([(-3, -2), (-3, 2), (1, 2), (1, 0), (3, 0), (3, -2)])
    room = Room.from_floor("step", affinity.rotate(floor, degrees, (0, 0)))
    ranges = measure_ranges(room, create_robot(2, 0, 180), [(0, 0, np.radians(degrees))])[0]
    assert 0.999 < ranges[0] < 3.001
    assert ranges[1] == pytest.approx(3, abs=1e-4)


def test_lidar_matches_closed_form_with_4096_beams():
    robot = create_robot(4096, -180, 180)
    expected = 2 / np.maximum(np.abs(np.cos(robot.angles)), np.abs(np.sin(robot.angles)))
    np.testing.assert_allclose(measure_ranges(SQUARE, robot, [(2, 2, 0)])[0], expected, atol=1e-5)


def test_narrow_scan_sensors_measure_from_center_without_position():
    sonars = [{"degrees": 0}, {"degrees": 90}, {"degrees": 0, "position": [0.2, 0]}]
    robot = Robot(message="scan", topic="/scan", cone_degrees=1, max_range=10, sonars=sonars)
    ahead, left = measure_ranges(SQUARE, create_robot(2, 0, 90), [(1, 2, 0)])[0]
    ranges = measure_ranges(SQUARE, robot, [(1, 2, 0)])
    np.testing.assert_allclose(ranges, [[ahead, left, ahead - 0.2]], atol=1e-6)


@pytest.mark.parametrize(
    ("angles", "message_type", "error"),
    [
        ((-2.356, 2.356), "scan", "radians; expected degrees, such as -134.99 and 134.99"),
        ((0, 6.28), "scan", "radians; expected degrees"),
        ((-5, 5), "cloud", "message is cloud; expected scan"),
    ],
)
def test_inconsistent_lidar_is_rejected(angles, message_type, error):
    lidar = {"count": 50, "first_degrees": angles[0], "last_degrees": angles[1]}
    with pytest.raises(ValueError, match=error):
        Robot.parse_values({"lidar": lidar, "message": message_type})


def test_noise_is_bounded_and_spares_beams_without_return():
    robot = create_robot(2, 0, 180, max_range=2, noise=0.05)
    ranges = measure_ranges(SQUARE, robot, [(3, 2, 0)] * 5000)
    errors = (ranges[:, 0] - 1) / 0.05
    assert (errors.mean(), errors.std()) == pytest.approx((0, 1), abs=0.04)
    assert 2.3 < np.abs(errors).max() <= 3
    assert (ranges[:, 1] == 2).all()


@pytest.mark.parametrize("max_gap_degrees", [0, 30])
def test_dropped_beam_reads_adjacent_echo_only_in_narrow_gap(max_gap_degrees):
    poses = [(1.3, 2.2, 0.01)] * 20
    exact = measure_ranges(SQUARE, create_robot(360), poses)
    robot = create_robot(360, dropout=0.2, max_gap_degrees=max_gap_degrees)
    ranges = measure_ranges(SQUARE, robot, poses)
    is_dropped = ranges != exact
    assert is_dropped.mean() == pytest.approx(0.2, abs=0.02)
    assert np.isin(ranges[is_dropped], exact if max_gap_degrees else [10]).all()


def test_kernel_compiles_without_writable_cache_directory(monkeypatch):
    def reject_directory(locator):
        raise PermissionError(locator.get_cache_path())

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", reject_directory)
    assert compile_kernel(lambda value: value + 1)(1) == 2


def test_loading_room_and_settings_does_not_import_numba():
    code = (
        "import sys, robonav_adv.simulation.config; robonav_adv.simulation.load_room();"
        "sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
