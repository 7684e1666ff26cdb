"""Selects the room among the free regions of a map, which can include the building's exterior."""

from collections.abc import Sequence
from dataclasses import dataclass

import shapely
from shapely import Polygon

from robonav_adv.errors import InputError

MIN_ROOM_AREA, MIN_ROOM_WIDTH = 6.0, 0.8
"""m² and metres. A smaller enclosed region can be furniture, and a narrower one a hollow wall."""
MAX_TABLE_WIDTH = 1.2
"""Metres. A wider region below `MIN_ROOM_AREA` can be a small arena as well as furniture."""
MAX_DOOR_WIDTH = 2.2
"""Metres of the image's border that an enclosed region may touch."""
OPENING_WIDTHS = (0.7, 1.2, MAX_DOOR_WIDTH, 4.2)
"""Metres. Gaps up to each width are closed in turn, to find a room that is open to the outside."""
MIN_WALL_FRACTION = 0.7
"""Of the perimeter of such a room. Scattered furniture has less."""


@dataclass(frozen=True)
class MapRegions:
    """The connected free regions of a map's image, in metres."""

    regions: Sequence[Polygon]
    extent: Polygon
    """The rectangle that the image covers."""
    resolution: float
    has_unknown_cells: bool
    """True for a map from SLAM, in which only observed space is free."""

    def get_border_contact(self, region: Polygon) -> float:
        """Return the length in metres along which `region` touches the image's border."""
        border = self.extent.exterior.buffer(0.75 * self.resolution)
        return float(region.exterior.intersection(border).length)

    def is_open(self, region: Polygon) -> bool:
        """Return whether the image's border bounds `region` for more than the width of a door."""
        return self.get_border_contact(region) > min(MAX_DOOR_WIDTH, self.extent.length / 8)


def select_floor(free_space: MapRegions, source: str) -> Polygon:
    """Return the largest region that is not outside the building.

    Raise `InputError`, which names the file `source`, if the map has two plausible interpretations.
    """
    regions = sorted(free_space.regions, key=lambda region: -region.area)
    if not regions:
        raise InputError(
            f"{source} has no free floor: expected opaque white pixels (black with `negate`); "
            "transparent pixels are walls"
        )
    floor = regions[0]
    if free_space.is_open(floor):
        enclosed = [region for region in regions[1:] if not free_space.is_open(region)]
        if (room := _find_room_in_margin(free_space, floor, enclosed, source)) is None:
            return floor
        floor = room
    _validate_enclosed_floor(free_space, floor, source)
    return floor


def _find_room_in_margin(
    free_space: MapRegions, outer: Polygon, enclosed: Sequence[Polygon], source: str
) -> Polygon | None:
    """Return the room that the open region `outer` is a margin of, or None if it is the floor."""
    # Simplifying `outer` leaves slivers up to half a pixel wide along the image's border.
    structures = free_space.extent.buffer(-0.6 * free_space.resolution).difference(outer)
    border_fraction = free_space.get_border_contact(outer) / free_space.extent.length
    is_observed = free_space.has_unknown_cells and border_fraction < 0.5
    room = next(filter(_has_room_size, enclosed), None)
    if not is_observed:
        _reject_open_building(outer, structures, free_space.resolution, source)
        if room is not None and _is_main_structure(room, structures):
            return room
        # Too small to be certainly a room, but too wide or too isolated to be certainly furniture.
        min_area = structures.area / 2
        arenas = (r for r in enclosed if _has_width(r, MAX_TABLE_WIDTH) or r.area > min_area)
        room = room or next(arenas, None)
    if room is not None:
        raise _build_ambiguity_error(outer, room, "a margin around the building", source)
    return None


def _validate_enclosed_floor(free_space: MapRegions, floor: Polygon, source: str) -> None:
    """Raise `InputError` if `floor` can be the space between a drawn frame and the building."""
    outline = Polygon(floor.exterior)
    structures = outline.difference(floor)
    is_rectangular = outline.area > 0.8 * outline.minimum_rotated_rectangle.area
    can_be_frame = is_rectangular and not free_space.has_unknown_cells
    if can_be_frame:
        _reject_open_building(floor, structures, free_space.resolution, source)
    shapely.prepare(outline)
    for region in free_space.regions:
        if region is floor or not outline.contains(region):
            continue
        is_arena = can_be_frame and region.area > structures.area / 2
        if _has_room_size(region) or (is_arena and _has_width(region, MAX_TABLE_WIDTH)):
            raise _build_ambiguity_error(floor, region, "a framed margin", source)


def _reject_open_building(
    outer: Polygon, walls: shapely.Geometry, resolution: float, source: str
) -> None:
    """Raise `InputError` if `walls` enclose a room-sized part of `outer` except for doors."""
    for opening_width in OPENING_WIDTHS:
        inflated_walls = shapely.get_parts(walls.buffer(opening_width / 2, quad_segs=4))
        for core in (Polygon(ring) for part in inflated_walls for ring in part.interiors):
            room = core.buffer(opening_width / 2, join_style="mitre")
            if room.area < MIN_ROOM_AREA or not outer.intersects(core):
                continue
            openings = room.exterior.difference(walls.buffer(0.1 + resolution, quad_segs=2))
            if openings.length < (1 - MIN_WALL_FRACTION) * room.exterior.length:
                raise InputError(
                    f"{source}: the room at {_format_point(room)} is open to the free area around "
                    "its walls, so the robot would drive outside the building; close its doors in "
                    "the image or with `obstacles`, or set "
                    f"`interior_point: {_format_point(outer)}` to simulate the whole area"
                )


def _has_width(region: Polygon, width: float) -> bool:
    return region.area > width**2 / 2 and not region.buffer(-width / 2).is_empty


def _has_room_size(region: Polygon) -> bool:
    return region.area >= MIN_ROOM_AREA and _has_width(region, MIN_ROOM_WIDTH)


def _is_main_structure(region: Polygon, structures: shapely.Geometry) -> bool:
    """Return whether the part of `structures` that contains `region` has most of their area."""
    point = region.representative_point()
    parts = shapely.get_parts(structures)
    return any(part.contains(point) and part.area > 2 / 3 * structures.area for part in parts)


def _format_point(region: Polygon) -> str:
    point = region.representative_point()
    return f"[{point.x:.3f}, {point.y:.3f}]"


def _build_ambiguity_error(outer: Polygon, inner: Polygon, cause: str, source: str) -> InputError:
    return InputError(
        f"{source}: the room is ambiguous, because the largest free area can be {cause}; set "
        f"`interior_point: {_format_point(inner)}` for the enclosed area of {inner.area:.1f} m², "
        f"or `interior_point: {_format_point(outer)}` for the outer area of {outer.area:.1f} m²"
    )
