"""Start poses for a wall follower."""

from functools import lru_cache

import numpy as np
import shapely

from robonav_adv.arrays import FloatArray, IndexArray
from robonav_adv.errors import InputError
from robonav_adv.rng import sample_uniform
from robonav_adv.simulation.maps.room import Room
from robonav_adv.simulation.scenarios import START_STREAM

START_CLEARANCES = (0.65, 0.4, 0.2, 0.1)
"""Metres from the wall at the start. The first value that fits the room is used."""
START_JITTER = 0.1
"""The maximum variation of a start pose: a fraction of its clearance, and radians of heading."""
START_POSE_COUNT = 1024


class WallStarts:
    """Poses with the outline on their left, for a robot of `radius` metres. There is no goal."""

    count = None

    def __init__(self, room: Room, radius: float, seed: int) -> None:
        self._room, self._radius, self._seed = room, radius, seed

    def get_scenarios(self, episodes: IndexArray) -> FloatArray:
        samples = sample_uniform(self._seed, episodes, START_STREAM, 4).astype(float)
        candidates, clearance = _find_start_candidates(self._room, self._radius)
        x, y, heading = candidates[((samples[:, 0] + 1) / 2 * len(candidates)).astype(int)].T
        lateral_offset = START_JITTER * clearance * samples[:, 1]
        x, y = x - lateral_offset * np.sin(heading), y + lateral_offset * np.cos(heading)
        goals = np.full((len(episodes), 2), np.nan)
        return np.column_stack([x, y, heading + START_JITTER * samples[:, 2], goals])


@lru_cache(maxsize=8)
def _find_start_candidates(room: Room, radius: float) -> tuple[FloatArray, float]:
    """Return (candidates, 3) poses along the outline, and their clearance in metres."""
    offsets = (np.arange(START_POSE_COUNT) + 0.5) / START_POSE_COUNT * room.floor.exterior.length
    wall_points, directions = room.locate_points(offsets)
    dx, dy = directions.T
    for clearance in START_CLEARANCES:
        points = wall_points + (radius + clearance) * np.stack([dy, -dx], axis=1)
        is_free = shapely.contains_xy(room.floor, points)
        is_free &= room.find_nearest_wall(points)[0] > radius + 0.9 * clearance
        if is_free.any():
            return np.column_stack([points, np.arctan2(dy, dx)])[is_free], clearance
    raise InputError(
        f"room {room.name} has no start pose for a robot of radius {radius:g} m; expected "
        f"{START_CLEARANCES[-1]:g} m of clearance, and coordinates in metres"
    )
