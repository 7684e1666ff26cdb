"""A sparse, unbounded grid of poses, with trilinear interpolation."""

from dataclasses import dataclass

import numpy as np

from robonav_adv.arrays import FloatArray, IndexArray

_AXIS_SIZE = 2**24


@dataclass(frozen=True)
class PoseGrid:
    """Numbers the grid points. A key is `column * heading_count + heading index`."""

    spacing: float
    """Metres between adjacent points."""
    heading_count: int
    origin: FloatArray
    """(3,) the pose of a grid point near the robots."""

    @property
    def cell_size(self) -> FloatArray:
        return np.array([self.spacing, self.spacing, 2 * np.pi / self.heading_count])

    def compute_keys(self, poses: FloatArray) -> IndexArray:
        """Return the key of the grid point nearest to each of (..., 3) `poses`."""
        indices = np.rint((poses - self.origin) / self.cell_size).astype(np.int64)
        columns = indices[..., 0] * _AXIS_SIZE + indices[..., 1]
        return columns * self.heading_count + indices[..., 2] % self.heading_count

    def round_poses(self, poses: FloatArray) -> FloatArray:
        """Return the grid point nearest to each of (..., 3) `poses`."""
        return np.rint((poses - self.origin) / self.cell_size) * self.cell_size + self.origin


class PoseIndex:
    """Interpolates between the points of `grid` that have the distinct (points,) `keys`."""

    def __init__(self, grid: PoseGrid, keys: IndexArray) -> None:
        self._grid, self.point_count = grid, len(keys)
        columns, headings = np.divmod(keys, grid.heading_count)
        self._columns, rows = np.unique(columns, return_inverse=True)
        self._table = np.full((len(self._columns), grid.heading_count), -1, np.int32)
        self._table[rows, headings] = np.arange(len(keys))

    def compute_weights(self, poses: FloatArray) -> tuple[IndexArray, FloatArray]:
        """Return (8, poses) indices into `keys`, and weights whose sum is 1, or 0 outside."""
        from robonav_adv.attacks.crash.value_kernels import interpolate_points

        coordinates = np.ascontiguousarray((poses - self._grid.origin) / self._grid.cell_size)
        # The 32-bit indices halve the memory that each sweep of value iteration reads.
        indices: np.ndarray = np.zeros((len(poses), 8), np.int32)
        weights = np.zeros((len(poses), 8), np.float32)
        interpolate_points(coordinates, _AXIS_SIZE, self._columns, self._table, indices, weights)
        return indices.T, weights.T
