"""Random floor plans for closed-loop training."""

import numpy as np
import shapely
from shapely import affinity

from robonav_adv.simulation.maps.room import Room

MIN_SIDE_LENGTH, MAX_SIDE_LENGTH = 4.0, 8.0
DOOR_WIDTHS = (0.9, 2.0)


def generate_room(rng: np.random.Generator) -> Room:
    """Return a rectangle with random boxes, posts, and possibly a removed corner or a partition."""
    size = rng.uniform(MIN_SIDE_LENGTH, MAX_SIDE_LENGTH, 2)
    width, height = size
    obstacles = []
    if rng.random() < 0.4:
        obstacles.append(shapely.box(*(size * rng.uniform(0.4, 0.8, 2)), width, height))
    elif rng.random() < 0.7:
        y, door_width = height * rng.uniform(0.3, 0.7), rng.uniform(*DOOR_WIDTHS)
        door_x, thickness = rng.uniform(0, width - door_width), rng.uniform(0.1, 0.4)
        obstacles.append(shapely.box(0, y, door_x, y + thickness))
        obstacles.append(shapely.box(door_x + door_width, y, width, y + thickness))
    for max_count, min_side, max_side in ((width * height / 6, 0.2, 1.2), (8, 0.04, 0.15)):
        for _ in range(rng.integers(int(max_count) + 1)):
            corner = size * rng.random(2)
            box = shapely.box(*corner, *(corner + rng.uniform(min_side, max_side, 2)))
            obstacles.append(affinity.rotate(box, rng.uniform(0, 180)))
    floor = shapely.box(0, 0, width, height).difference(shapely.union_all(obstacles))
    return Room.from_floor("random room", floor)
