"""Room files: polygons in YAML, or a Nav2 map."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import shapely
from pydantic import AfterValidator, Field, model_validator

from robonav_adv.errors import InputError
from robonav_adv.limits import check_limit
from robonav_adv.settings import CaseInsensitive, Settings
from robonav_adv.simulation.maps.floor_selection import select_floor
from robonav_adv.simulation.maps.nav2_map import read_free_cells, trace_regions
from robonav_adv.simulation.maps.room import MAX_WALLS, Room
from robonav_adv.yaml_file import read_yaml, resolve_config_path

DEFAULT_ROOM = "l_shape"

Coordinate = Annotated[float, Field(ge=-1e7, le=1e7)]
Vertices = tuple[tuple[Coordinate, ...], ...]


def _validate_polygon(vertices: Vertices) -> Vertices:
    for vertex in vertices:
        if len(vertex) != 2:
            raise ValueError(f"expected [x, y] with a decimal point, got {list(vertex)[:6]}")
    if (vertex_count := len(set(vertices))) < 3:
        raise ValueError(f"expected at least 3 distinct vertices, got {vertex_count}")
    if not shapely.Polygon(vertices).is_valid:
        raise ValueError("the edges cross or touch; expected vertices in order around the polygon")
    return vertices


SimplePolygon = Annotated[Vertices, AfterValidator(_validate_polygon)]


class RoomFile(Settings):
    """Either `outline` and any `obstacles`, or the keys of a Nav2 map."""

    format: int = Field(1, ge=1, le=1, description="The version of this file format.")
    name: str | None = Field(None, description="Shown in reports; default: the file name.")
    outline: SimplePolygon | None = Field(None, description="Vertices [x, y] in metres, in order.")
    obstacles: tuple[SimplePolygon, ...] | None = Field(None, description="Polygons; may overlap.")
    interior_point: tuple[Coordinate, Coordinate] | None = Field(
        None, description="[x, y] in metres: selects the free area that is the room."
    )
    image: Path | None = Field(None, description="The map's image, relative to this file.")
    resolution: float | None = Field(None, gt=0, le=10, description="Metres per pixel.")
    origin: tuple[Coordinate, Coordinate, Coordinate] = Field(
        (0, 0, 0), description="x, y and yaw of the image's lower left corner."
    )
    negate: bool = Field(False, description="Black is free, and white is occupied.")
    free_thresh: float = Field(0.196, ge=0, le=1, description="A lower occupancy is free.")
    occupied_thresh: float = Field(0.65, ge=0, le=1, description="Ignored: non-free means wall.")
    mode: CaseInsensitive[Literal["trinary", "scale", "raw"]] = Field(
        "trinary", description="The interpretation of pixel values, as in Nav2."
    )

    @model_validator(mode="after")
    def _validate_geometry_source(self) -> "RoomFile":
        if (self.outline is None) == (self.image is None):
            raise ValueError("expected exactly one of 'outline' and 'image'")
        if (self.image is None) != (self.resolution is None):
            raise ValueError("expected both 'image' and 'resolution', or neither for an 'outline'")
        return self


def load_room(room: str | Path | Room = DEFAULT_ROOM) -> Room:
    """Load `room`: a room file, the YAML file of a Nav2 map, or the name of a built-in room."""
    if isinstance(room, Room):
        return room
    path = resolve_config_path(room, "rooms")
    file = read_yaml(path, RoomFile)
    obstacles = file.obstacles or ()
    check_limit(sum(map(len, obstacles)), MAX_WALLS, f"walls in {path}")
    occupied = shapely.union_all([shapely.Polygon(vertices) for vertices in obstacles])
    if file.image and file.resolution:
        image = path.parent / file.image.expanduser()
        free, is_slam_map = read_free_cells(image, file.mode, file.free_thresh, negate=file.negate)
        traced = trace_regions(free, file.resolution, file.origin, has_unknown_cells=is_slam_map)
        regions = _subtract_obstacles(traced.regions, occupied)
        if file.interior_point is None:
            regions = [select_floor(replace(traced, regions=regions), str(path))]
    else:
        regions = _subtract_obstacles([shapely.Polygon(file.outline)], occupied)
    if file.interior_point is not None:
        regions = [r for r in regions if shapely.intersects_xy(r, *file.interior_point)]
        if not regions:
            raise InputError(
                f"{path}: interior_point {list(file.interior_point)} is in a wall or outside the "
                "map; expected a point on free floor, in metres"
            )
    return Room.from_floor(file.name or path.stem, shapely.MultiPolygon(regions))


def _subtract_obstacles(
    regions: Iterable[shapely.Polygon], occupied: shapely.Geometry
) -> list[shapely.Polygon]:
    """Return the connected parts of `regions` that are outside `occupied`."""
    parts = shapely.get_parts([region.difference(occupied) for region in regions] or None)
    return [part for part in parts if part.area]
