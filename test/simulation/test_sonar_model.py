import math

import numpy as np
import pytest
import shapely

from robonav_adv.robot import Robot
from robonav_adv.simulation import Room, load_room
from robonav_adv.simulation.environment import Environment
from robonav_adv.simulation.sensors.sonar import Acoustics

from support.simulation import simulate_frames

HALL = Room.from_floor("hall", shapely.box(0, 0, 4, 40))
IDEAL = Acoustics(max_incidence_degrees=90, noise=0)
SMOOTH = Acoustics(rough_fraction=0, noise=0)


def measure_range(cone_degrees, pose, acoustics, episode_count=1):
    """Return each episode's reading of one forward sonar at `pose` in `HALL`."""
    robot = Robot.parse_values({"sonars": [{"degrees": 0}], "cone_degrees": cone_degrees})
    environment = Environment(HALL, robot, 0, acoustics)
    state = environment.reset(np.arange(episode_count))
    return environment.measure_ranges(environment.replace_poses(state, [pose] * episode_count))


def test_reading_is_distance_from_rim_when_facing_wall():
    assert measure_range(50, (1, 20, 0), SMOOTH).item() == pytest.approx(2.7)


def test_reading_is_max_range_without_wall_in_range():
    assert measure_range(10, (2, 20, math.pi / 2), IDEAL).item() == 5


def test_reading_is_nearest_echo_in_cone():
    heading = math.radians(25)
    wide, narrow = (measure_range(cone, (1, 20, heading), IDEAL).item() for cone in (50, 0.01))
    normal_distance = 3 - 0.3 * math.cos(heading)
    assert wide == pytest.approx(normal_distance, abs=1e-3)
    assert narrow == pytest.approx(normal_distance / math.cos(heading), abs=1e-3)


@pytest.mark.parametrize(("degrees", "has_echo"), [(30, True), (34, False)])
def test_smooth_wall_has_no_echo_beyond_half_cone_plus_glancing_angle(degrees, has_echo):
    assert (measure_range(50, (3, 20, math.radians(degrees)), SMOOTH).item() < 5) == has_echo


def test_noise_has_configured_standard_deviation():
    readings = measure_range(50, (1, 20, 0), Acoustics(noise=0.02), episode_count=4000)
    assert readings.std() == pytest.approx(0.02, rel=0.05)


@pytest.mark.parametrize("name", ["rectangle", "l_shape", "corridor", "furnished"])
def test_ideal_rays_match_shapely(name, robot):
    room = load_room(name)
    environment = Environment(room, robot.model_copy(update={"cone_degrees": 1e-4}), 3, IDEAL)
    state = environment.reset(np.arange(12))
    frames = environment.measure_ranges(state)
    for (x, y, heading), ranges in zip(state.poses, frames, strict=True):
        for angle, reading in zip(heading + robot.angles, ranges, strict=True):
            direction = np.array([math.cos(angle), math.sin(angle)])
            origin = (x, y) + robot.radius * direction
            ray = shapely.LineString([origin, origin + 5 * direction])
            hits = ray.intersection(room.floor.boundary)
            expected = 5 if hits.is_empty else hits.distance(shapely.Point(origin))
            assert reading == pytest.approx(expected, abs=2e-3)


def test_readings_match_statistics_of_uci_recording(uci, robot):
    frames = simulate_frames(robot, np.arange(16), 600)
    assert np.median(frames) == pytest.approx(np.median(uci.ranges), abs=0.2)
    assert np.mean(frames >= 5) == pytest.approx(np.mean(uci.ranges >= 5), abs=0.06)
