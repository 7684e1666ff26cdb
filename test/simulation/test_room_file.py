import math

import numpy as np
import pytest
import shapely
from PIL import Image

import robonav_adv as ra
from robonav_adv.simulation import load_room

SQUARE = "outline: [[0, 0], [0, 4], [4, 4], [4, 0]]\n"
NAV2 = "image: map.pgm\nresolution: 0.05\norigin: [-1, 2, {yaw}]\nnegate: 0\nfree_thresh: 0.25\n"


@pytest.fixture
def load_yaml(tmp_path):
    def load_text(text):
        (tmp_path / "room.yaml").write_text(text)
        return load_room(tmp_path / "room.yaml")

    return load_text


@pytest.fixture(autouse=True)
def _map_image(tmp_path):
    """5 m by 4 m of floor inside walls and unknown cells, with a pillar near its top left."""
    pixels = np.full((120, 140), 205, np.uint8)
    pixels[19:101, 19:121] = 0
    pixels[20:100, 20:120] = 254
    pixels[40:50, 40:50] = 0
    Image.fromarray(pixels).save(tmp_path / "map.pgm")


def test_walls_are_equal_for_either_vertex_order(load_yaml):
    reversed_room = load_yaml("outline: [[4, 0], [4, 4], [0, 4], [0, 0], [4, 0]]")
    assert sorted(reversed_room.walls.tolist()) == sorted(load_yaml(SQUARE).walls.tolist())


def test_obstacles_are_merged_when_overlapping(load_yaml):
    first, second = "[[-1, 1], [-1, 2], [1, 2], [1, 1]]", "[[0.5, 1], [0.5, 2], [2, 2], [2, 1]]"
    assert load_yaml(f"{SQUARE}obstacles: [{first}, {second}]").floor.area == 14


def test_nav2_map_has_floor_in_map_frame(load_yaml):
    floor = load_yaml(NAV2.format(yaw=0)).floor
    np.testing.assert_allclose(floor.bounds, [0, 3, 5, 7], atol=0.05)
    assert floor.area == pytest.approx(19.75, abs=0.3)
    assert not floor.contains(shapely.Point(1.25, 5.75))
    assert floor.contains(shapely.Point(1.25, 4.25))


def test_nav2_map_is_rotated_by_origin_yaw(load_yaml):
    bounds = load_yaml(NAV2.format(yaw=math.pi / 2)).floor.bounds
    np.testing.assert_allclose(bounds, [-6, 3, -2, 8], atol=0.05)


def test_robot_makes_progress_in_nav2_map(load_yaml):
    options = {"model": "rule", "attack": "none", "episodes": 4, "duration": 30}
    assert ra.simulate(room=load_yaml(NAV2.format(yaw=0.3)), **options).results[0]["progress"] > 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name: bare", "exactly one of 'outline' and 'image'"),
        ("outline: [[0, 0], [4, 4], [0, 4], [4, 0]]", "edges cross"),
        ("outline: [[0, 0], [4, 4]]", "3 distinct vertices, got 2"),
        ("outline: [[0, 0], [0, 4,5], [4, 0]]", r"decimal point, got \[0.0, 4.0, 5.0\]"),
        ("outlien: []", "did you mean 'outline'"),
        (SQUARE + "obstacles: [[[-1, -1], [-1, 9], [9, 9], [9, -1]]]", "no free floor"),
        ("image: missing.pgm\nresolution: 0.05", "missing.pgm"),
        ("image: room.yaml\nresolution: 0.05", "cannot read the map's image"),
        ("image: map.pgm", "'resolution'"),
    ],
)
def test_invalid_room_is_rejected_with_cause(load_yaml, text, cause):
    with pytest.raises(ra.InputError, match=cause):
        load_yaml(text)


def test_room_is_rejected_when_robot_does_not_fit(load_yaml):
    with pytest.raises(ra.InputError, match="no start pose for a robot of radius"):
        ra.simulate(room=load_yaml("outline: [[0, 0], [0, 0.5], [9, 0.5], [9, 0]]"))
