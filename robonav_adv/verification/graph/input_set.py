"""The set of network inputs that a threat permits."""

from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import FloatArray, IndexArray
from robonav_adv.robot.threat import compute_top_k_mask


class SensorLimit(NamedTuple):
    """At most `max_sensors` readings of each frame in a history differ from the clean ones."""

    max_sensors: int
    sensor_count: int
    readings: IndexArray
    """(columns,) the frame's age * `sensor_count` + sensor of each input; -1 for other sources."""


class InputSet(NamedTuple):
    """(frames, columns) bounds on the concatenated inputs of a graph."""

    clean: FloatArray
    lower: FloatArray
    upper: FloatArray
    limit: SensorLimit | None = None

    def select_rows(self, rows: IndexArray | slice) -> "InputSet":
        return InputSet(self.clean[rows], self.lower[rows], self.upper[rows], self.limit)

    def find_minimizer(self, slopes: FloatArray) -> FloatArray:
        """Return the (frames, objectives, columns) points that minimize `slopes · x`."""
        vertex = np.where(slopes > 0, self.lower[:, None], self.upper[:, None])
        if self.limit is None:
            return vertex
        (max_sensors, sensor_count, readings), clean = self.limit, self.clean[:, None]
        columns, row_count = np.flatnonzero(readings >= 0), slopes[..., 0].size
        width = (readings.max() // sensor_count + 1) * sensor_count
        # A reading that feeds several inputs gains the sum of their gains.
        bins = (np.arange(row_count)[:, None] * width + readings[columns]).ravel()
        gains = np.bincount(
            bins, (slopes * (clean - vertex))[..., columns].ravel(), row_count * width
        )
        is_selected = compute_top_k_mask(gains.reshape(-1, sensor_count) * 1.0, max_sensors)
        is_selected = is_selected.reshape(*slopes.shape[:2], width)[..., readings] | (readings < 0)
        return np.where(is_selected, vertex, clean)
