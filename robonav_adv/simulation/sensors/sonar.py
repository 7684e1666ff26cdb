"""The sonar echo model: each sonar reads the nearest echo in its cone."""

import math
from functools import lru_cache

import numpy as np
from pydantic import Field

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray
from robonav_adv.robot import Robot
from robonav_adv.settings import Settings
from robonav_adv.simulation.maps.room import Room
from robonav_adv.simulation.sensors.ray_casting import EchoModel, RayCaster

MAX_RAY_SPACING_DEGREES = 12.5
"""Between the rays of a cone. A flat wall then reads at most 0.6% too far."""
MIN_RAYS = 5
PATCH_LENGTH = 0.1
"""Metres of wall with the same roughness."""
PATCH_COUNT = 2**16


class Acoustics(Settings):
    """The parameters of the echo model. The defaults are fitted to the UCI recording."""

    max_incidence_degrees: float = Field(7.0, ge=0, le=90)
    """The maximum angle of incidence at which a smooth wall returns an echo."""
    rough_fraction: float = Field(0.15, ge=0, le=1)
    """The fraction of a wall that returns an echo at any angle."""
    max_diffuse_range: float = Field(3.0, ge=0)
    """The maximum range in metres of an echo from a rough patch or a corner."""
    noise: float = Field(0.002, ge=0)
    """The standard deviation of a reading in metres."""


class SonarArray:
    """Casts rays across each sonar's cone. A ray ends at the first wall, even without an echo."""

    def __init__(self, room: Room, robot: Robot, acoustics: Acoustics) -> None:
        self._robot = robot
        rays_per_side = math.ceil(robot.cone_degrees / MAX_RAY_SPACING_DEGREES / 2)
        rays_per_cone = max(MIN_RAYS, 2 * rays_per_side + 1)
        cone_angles = math.radians(robot.cone_degrees) * np.linspace(-0.5, 0.5, rays_per_cone)
        self._max_noise = np.float32(acoustics.noise * math.sqrt(3))
        echo_model = EchoModel(
            half_spacing=(cone_angles[1] - cone_angles[0]) / 2,
            min_cosine=math.cos(math.radians(acoustics.max_incidence_degrees)),
            max_diffuse_range=acoustics.max_diffuse_range,
            patches_per_metre=1 / PATCH_LENGTH,
            is_rough=_sample_rough_patches(acoustics.rough_fraction),
        )
        angles = cone_angles[:, None] + robot.angles
        max_range = robot.max_range + float(self._max_noise)
        self._caster = RayCaster(room, robot.positions, angles, max_range, echo_model)
        self.ray_count = angles.size
        self.sample_count = robot.sensor_count
        """The random numbers that one frame needs."""

    def measure_ranges(self, poses: FloatArray, patch_offsets: IndexArray, noise: Frames) -> Frames:
        """Return (robots, sonars) readings in metres, rounded to millimetres.

        Args:
            poses: (robots, 3) x and y in metres, and heading in radians.
            patch_offsets: (robots,) offsets into the table of rough patches.
            noise: (robots, sample_count) uniform samples in (-1, 1).
        """
        ranges = self._caster.cast_rays(poses, patch_offsets)
        ranges += noise * self._max_noise
        return np.clip(np.rint(ranges * 1000) / 1000, self._robot.min_range, self._robot.max_range)


@lru_cache(maxsize=8)
def _sample_rough_patches(fraction: float) -> BoolArray:
    """Return a fixed mask of rough patches, so that an echo persists while a ray hits one."""
    return np.random.default_rng(0).random(PATCH_COUNT) < fraction
