"""The room of a map is never the area outside the building."""

import re

import numpy as np
import pytest
from PIL import Image

import robonav_adv as ra
from robonav_adv.simulation import load_room

WHITE, BLACK, UNKNOWN = 255, 0, 205
RESOLUTION = 0.05
ROOM_AREA = 5 * 4


def pad_image(pixels, width, value=WHITE):
    return np.pad(pixels, width, constant_values=value)


def draw_room(row_count=80, column_count=100, wall_width=2):
    return pad_image(np.full((row_count, column_count), WHITE, np.uint8), wall_width, BLACK)


def draw_open_room(door_width=18, wall_width=2):
    pixels = draw_room(wall_width=wall_width)
    pixels[:wall_width, 20 : 20 + door_width] = WHITE
    return pixels


def add_tables(pixels):
    """Draw two outlines of 0.8 m by 1.2 m."""
    for column in (15, 55):
        pixels[30:48, column : column + 26] = draw_room(16, 24, 1)
    return pixels


@pytest.fixture
def load_map(tmp_path):
    def load_pixels(pixels, extra_keys=""):
        Image.fromarray(pixels).save(tmp_path / "map.png")
        path = tmp_path / "map.yaml"
        path.write_text(f"image: map.png\nresolution: {RESOLUTION}\n{extra_keys}")
        return load_room(path)

    return load_pixels


@pytest.mark.parametrize("origin", ["[0, 0, 0]", "[-3, 7, 0.5]"])
@pytest.mark.parametrize(
    "margin", [0, 1, 5, 30, 400, ((0, 0), (300, 0)), ((0, 90), (90, 0)), ((200, 200), (0, 0))]
)
def test_room_is_selected_inside_white_margin(load_map, margin, origin):
    room = load_map(pad_image(draw_room(), margin), f"origin: {origin}")
    assert room.floor.area == pytest.approx(ROOM_AREA, abs=0.3)


@pytest.mark.parametrize(
    "building",
    [
        pytest.param(pad_image(pad_image(draw_room(wall_width=1), 4), 1, BLACK), id="hollow walls"),
        pytest.param(np.hstack([draw_room(), draw_room(80, 70)]), id="two rooms"),
        pytest.param(pad_image(draw_room(), 20, UNKNOWN), id="SLAM map"),
    ],
)
def test_largest_room_is_selected_inside_white_margin(load_map, building):
    assert load_map(pad_image(building, 100)).floor.area == pytest.approx(ROOM_AREA, abs=0.3)


@pytest.mark.parametrize("margin", [0, 100])
def test_furniture_outlines_are_obstacles_in_room(load_map, margin):
    assert len(load_map(pad_image(add_tables(draw_room()), margin)).floor.interiors) == 2


def test_furniture_outlines_are_obstacles_in_map_without_walls(load_map):
    floor = load_map(add_tables(np.full((200, 200), WHITE, np.uint8))).floor
    assert floor.area == pytest.approx(100 - 2 * 0.9 * 1.3, abs=0.6)


@pytest.mark.parametrize("white_margin", [0, 3])
def test_room_is_selected_inside_transparent_margin(load_map, white_margin):
    building = pad_image(draw_room(), white_margin)
    alpha = pad_image(np.full_like(building, 255), 100, 0)
    room = load_map(np.dstack([pad_image(building, 100), alpha]))
    assert room.floor.area == pytest.approx(ROOM_AREA, abs=0.3)


def test_transparent_floor_is_rejected_with_cause(load_map):
    with pytest.raises(ra.InputError, match="transparent pixels are walls"):
        load_map(np.dstack([draw_room(), 255 - draw_room()]))


def test_slam_map_is_accepted_when_free_space_touches_border(load_map):
    pixels = pad_image(add_tables(draw_room()), 20, UNKNOWN)[:, :-22]
    pixels[2:6, 2:6] = WHITE
    assert load_map(pixels).floor.area == pytest.approx(ROOM_AREA - 2 * 0.9 * 1.3, abs=0.5)


def test_door_in_image_border_is_treated_as_wall(load_map):
    assert load_map(draw_open_room()).floor.area == pytest.approx(ROOM_AREA, abs=0.4)


@pytest.mark.parametrize(
    ("pixels", "enclosed_area"),
    [
        pytest.param(pad_image(pad_image(draw_room(), 60), 1, BLACK), ROOM_AREA, id="frame"),
        pytest.param(
            pad_image(pad_image(pad_image(draw_room(), 60), 1, BLACK), 100),
            ROOM_AREA,
            id="frame in margin",
        ),
        pytest.param(pad_image(draw_room(40, 40), 100), 4, id="small arena"),
        pytest.param(pad_image(draw_room(20, 20), 100), 1, id="very small arena"),
        pytest.param(pad_image(pad_image(draw_room(40, 40), 60), 1, BLACK), 4, id="framed arena"),
        pytest.param(np.tile(pad_image(draw_room(), 60), 2), ROOM_AREA, id="two buildings"),
    ],
)
def test_ambiguous_map_is_rejected_with_valid_interior_points(load_map, pixels, enclosed_area):
    with pytest.raises(ra.InputError, match="ambiguous") as error:
        load_map(pixels)
    inner, outer = (load_map(pixels, key).floor for key in re.findall("`(.*?)`", str(error.value)))
    assert inner.area == pytest.approx(enclosed_area, abs=0.3)
    assert outer.area > inner.area


@pytest.mark.parametrize("door_width", [10, 18, 40, 60])
@pytest.mark.parametrize("wall_width", [1, 4])
@pytest.mark.parametrize(
    ("margin", "frame_width"), [(4, 0), (100, 0), (100, 1), (((60, 0), (0, 0)), 0)]
)
def test_door_to_outside_is_rejected(load_map, door_width, wall_width, margin, frame_width):
    pixels = pad_image(draw_open_room(door_width, wall_width), margin)
    with pytest.raises(ra.InputError, match="outside the building; close its doors"):
        load_map(pad_image(pixels, frame_width, BLACK))


def test_room_is_selected_after_obstacle_closes_door(load_map):
    door = "obstacles: [[[5.9, 9.1], [7, 9.1], [7, 9.2], [5.9, 9.2]]]"
    room = load_map(pad_image(draw_open_room(), 100), door)
    assert room.floor.area == pytest.approx(ROOM_AREA, abs=0.3)


def test_interior_point_in_wall_is_rejected(load_map):
    with pytest.raises(ra.InputError, match=r"interior_point \[0.02, 1.0\] is in a wall"):
        load_map(draw_room(), "interior_point: [0.02, 1]")
