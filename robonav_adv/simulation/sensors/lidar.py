"""The lidar model: each beam reads the exact distance to the first wall."""

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray
from robonav_adv.recordings.beams import ScanGeometry, fill_gaps
from robonav_adv.robot import Robot
from robonav_adv.simulation.maps.room import Room
from robonav_adv.simulation.sensors.ray_casting import RayCaster

NOISE_TERM_COUNT = 3
"""The sum of three uniform samples in (-1, 1) is nearly Gaussian, with a variance of 1."""


class LidarScanner:
    """Casts one ray for each beam. The noise is bounded by three standard deviations."""

    def __init__(self, room: Room, robot: Robot) -> None:
        self._robot, lidar = robot, robot.lidar
        self._noise, self._dropout = (lidar.noise, lidar.dropout) if lidar else (0.0, 0.0)
        self._caster = RayCaster(room, robot.positions, robot.angles[None], robot.max_range)
        self.ray_count = robot.sensor_count
        samples_per_beam = NOISE_TERM_COUNT * bool(self._noise) + bool(self._dropout)
        self.sample_count = samples_per_beam * self.ray_count
        """The random numbers that one frame needs."""

    def measure_ranges(self, poses: FloatArray, patch_offsets: IndexArray, noise: Frames) -> Frames:
        """Return (robots, beams) readings in metres. See `SonarArray.measure_ranges`."""
        ranges, max_range = self._caster.cast_rays(poses, patch_offsets), self._robot.max_range
        if self._noise:
            terms = noise.reshape(len(ranges), self.sample_count // self.ray_count, self.ray_count)
            errors = terms[:, :NOISE_TERM_COUNT].sum(axis=1) * np.float32(self._noise)
            ranges += errors * (ranges < max_range)
        np.minimum(ranges, max_range, out=ranges)
        np.maximum(ranges, self._robot.min_range, out=ranges)
        if self._dropout:
            self._drop_beams(ranges, noise[:, -self.ray_count :] < 2 * self._dropout - 1)
        return ranges

    def _drop_beams(self, ranges: Frames, is_dropped: BoolArray) -> None:
        """Fill narrow gaps as in a real scan. A wide gap hides the wall: the worst case."""
        lidar, max_range = self._robot.lidar, self._robot.max_range
        assert lidar is not None
        geometry = ScanGeometry.from_lidar(lidar)
        ranges[is_dropped] = np.nan
        np.fmin(fill_gaps(ranges, geometry, lidar, max_range), max_range, out=ranges)
