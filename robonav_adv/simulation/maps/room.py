"""A room as straight wall segments, each with the free floor on its right."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from shapely.geometry.polygon import orient

from robonav_adv.arrays import FloatArray
from robonav_adv.errors import InputError
from robonav_adv.limits import check_limit
from robonav_adv.simulation.maps.wall_tree import STACK_SIZE, WallTree, build_wall_tree

MAX_WALLS = 20_000


@dataclass(frozen=True, eq=False)
class Room:
    """A floor plan in metres. A robot that drives in a wall's direction has it on its left."""

    name: str
    floor: shapely.Polygon
    walls: FloatArray
    """(walls, 4) x1, y1, x2, y2: the outline, followed by the obstacles."""

    @classmethod
    def from_floor(cls, name: str, floor: shapely.Geometry) -> "Room":
        """Return the room of the largest connected part of `floor`."""
        polygon = max(shapely.get_parts(floor), key=lambda part: part.area, default=floor)
        if not polygon.area:
            raise InputError(f"room {name} has no free floor; expected an area above 0 m²")
        # A tolerance of 0 removes only duplicate and collinear vertices.
        polygon = orient(polygon.simplify(0), sign=-1)
        rings = [np.asarray(ring.coords) for ring in (polygon.exterior, *polygon.interiors)]
        walls = np.concatenate([np.hstack([ring[:-1], ring[1:]]) for ring in rings])
        check_limit(len(walls), MAX_WALLS, f"walls in {name}")
        return cls(name, polygon, walls)

    @classmethod
    def from_walls(cls, name: str, walls: FloatArray) -> "Room":
        """Return the room with exactly these `walls`, whose order selects the rough patches."""
        check_limit(len(walls), MAX_WALLS, f"walls in {name}")
        rings = np.split(walls, np.flatnonzero((walls[1:, :2] != walls[:-1, 2:]).any(axis=1)) + 1)
        is_empty = (walls[:, :2] == walls[:, 2:]).all(axis=1).any()
        if is_empty or any(len(ring) < 3 or (ring[0, :2] != ring[-1, 2:]).any() for ring in rings):
            raise InputError(f"room {name}: expected walls that form closed polygons")
        return cls(name, shapely.Polygon(rings[0][:, :2], [r[:, :2] for r in rings[1:]]), walls)

    @cached_property
    def lengths(self) -> FloatArray:
        return np.hypot(*(self.walls[:, 2:] - self.walls[:, :2]).T)

    @cached_property
    def directions(self) -> FloatArray:
        """(walls, 2) unit vectors."""
        return (self.walls[:, 2:] - self.walls[:, :2]) / self.lengths[:, None]

    @cached_property
    def offsets(self) -> FloatArray:
        """The arc length in metres at the start of each wall, with all walls concatenated."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def tree(self) -> WallTree:
        columns = [self.walls, self.directions, self.lengths, self.offsets]
        return build_wall_tree(np.column_stack(columns))

    def locate_points(self, offsets: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the (points, 2) positions and wall directions at the arc lengths `offsets`."""
        walls = np.searchsorted(self.offsets, offsets, side="right") - 1
        directions, distances = self.directions[walls], offsets - self.offsets[walls]
        return self.walls[walls, :2] + directions * distances[:, None], directions

    def find_nearest_wall(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the metres from each of `points` to the nearest wall point, and its arc length.

        The rows of `points` start with x and y.
        """
        from robonav_adv.simulation.maps.wall_queries import find_nearest_walls

        results, stack = np.empty((2, len(points))), np.empty(STACK_SIZE, np.intp)
        find_nearest_walls(*self.tree, np.array(points, float, order="C"), stack, results)
        return results[0], results[1]
