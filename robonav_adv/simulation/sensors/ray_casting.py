"""Intersection of rays that are fixed to a robot with the walls of a room."""

from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray
from robonav_adv.simulation.maps.room import Room
from robonav_adv.simulation.maps.wall_tree import STACK_SIZE


class EchoModel(NamedTuple):
    """The conditions under which a hit returns a specular or a diffuse echo."""

    half_spacing: float
    """Half the radians between two rays. A corner within this angle is diffuse."""
    min_cosine: float
    """Of the angle of incidence of a specular echo."""
    max_diffuse_range: float
    patches_per_metre: float
    is_rough: BoolArray
    """The diffuse wall patches. The length is a power of two, or 0 if every hit returns."""


IDEAL_ECHOES = EchoModel(0, 0, 0, 0, np.zeros(0, bool))


class RayCaster:
    """Casts the rays of sensors at (sensors, 2) `origins` in metres, in the robot's frame.

    `angles` is (rays per sensor, sensors) radians. Walls beyond `max_range` metres may be ignored.
    """

    def __init__(
        self,
        room: Room,
        origins: FloatArray,
        angles: FloatArray,
        max_range: float,
        echo_model: EchoModel = IDEAL_ECHOES,
    ) -> None:
        from robonav_adv.simulation.sensors.ray_kernels import BIN_COUNT, find_direction_bin

        self._sensor_count, self.ray_count = len(origins), angles.size
        self._wall_count = len(room.walls)
        # With a common origin, rays that are sorted by direction give each wall an index range.
        center = origins[0] if (origins == origins[0]).all() else np.zeros(2)
        cos, sin = np.cos(angles).ravel(), np.sin(angles).ravel()
        bins = np.array(list(map(find_direction_bin.py_func, cos, sin)))
        order = bins.argsort(kind="stable")
        two_turns = np.concatenate([bins[order], bins[order] + BIN_COUNT])
        bin_starts = np.searchsorted(two_turns, np.arange(2 * BIN_COUNT))
        sensor_indices = (order % len(origins)).astype(np.uint32)
        (x, y), cos, sin = (origins - center)[sensor_indices].T, cos[order], sin[order]
        # Each ray's line in homogeneous coordinates, and its origin.
        rays = np.array([-sin, cos, sin * x - cos * y, x, y], np.float32)
        spread = float(np.hypot(x, y).max())
        self._constants = (
            *room.tree,
            rays,
            sensor_indices,
            bin_starts,
            (float(center[0]), float(center[1]), spread, max_range + spread),
            tuple(np.array(echo_model[:-1], np.float32)),
            echo_model.is_rough,
        )
        # Compile now, so that the first frame of a node is not late.
        self.cast_rays(np.empty((0, 3)), np.empty(0, np.intp))

    def cast_rays(self, poses: FloatArray, patch_offsets: IndexArray) -> Frames:
        """Return the (robots, sensors) metres to the nearest echo; at least 1e6 without one.

        `poses` is (robots, 3), and (robots,) `patch_offsets` shifts `EchoModel.is_rough`.
        """
        from robonav_adv.simulation.sensors.ray_kernels import cast_rays

        ranges = np.zeros((len(poses), self._sensor_count), np.float32)
        # The copies have one layout, so Numba compiles one specialization.
        cast_rays(
            *self._constants,
            np.array(poses, float, order="C"),
            np.array(patch_offsets, np.intp),
            np.empty(STACK_SIZE, np.intp),
            np.empty(self.ray_count, np.float32),
            np.empty(self.ray_count, np.uint32),
            np.empty((self._wall_count, 6), np.float32),
            ranges,
        )
        return ranges
