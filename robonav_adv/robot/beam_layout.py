"""The directions of a lidar's beams: which beam covers a bearing, and where it is blind."""

import math

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray
from robonav_adv.robot.angles import wrap_angles
from robonav_adv.robot.config import Robot
from robonav_adv.robot.lidar import Lidar

TRAVEL_HALF_ANGLE = math.radians(60)
"""The beams within this angle of the direction of travel must measure."""
MAX_INVALID_FRACTION = 0.5


class BeamLayout:
    """The beams of `robot`, which `is_lidar`. Masks have the shape (sensor_count,)."""

    def __init__(self, robot: Robot) -> None:
        angles = wrap_angles(robot.angles)
        self._order = np.argsort(angles)
        self._sorted_angles = angles[self._order]
        steps = np.diff(np.unique(self._sorted_angles))
        self.spacing = float(np.median(steps)) if len(steps) else math.radians(robot.cone_degrees)
        """Radians between adjacent beams."""
        default_gap = Lidar.model_fields["max_gap_degrees"].default
        self._max_gap = math.radians(robot.lidar.max_gap_degrees if robot.lidar else default_gap)
        self._forward_beams, self._backward_beams = (
            _select_travel_beams(wrap_angles(angles - direction)) for direction in (0, math.pi)
        )

    def find_covered_bearings(self, bearings: FloatArray, is_valid: BoolArray) -> BoolArray:
        """Return the mask of `bearings` (radians) that lie between two adjacent valid beams."""
        after = np.searchsorted(self._sorted_angles, bearings) % len(self._order)
        gaps = (self._sorted_angles[after] - self._sorted_angles[after - 1]) % math.tau
        has_beams = is_valid[self._order[after]] & is_valid[self._order[after - 1]]
        return np.asarray(has_beams & (gaps < 1.5 * self.spacing))

    def find_blind_beam(self, is_valid: BoolArray, linear: float) -> int | None:
        """Return the index of an invalid beam that prevents driving at `linear` m/s, or None.

        A real lidar always has some invalid beams, so scattered ones are tolerated.
        """
        beams = self._backward_beams if linear < 0 else self._forward_beams
        if not (is_invalid := ~is_valid[beams]).any():
            return None
        edges = np.flatnonzero(np.diff(is_invalid, prepend=False, append=False))
        lengths = edges[1::2] - edges[::2]
        is_wide = lengths.max() * self.spacing > self._max_gap + 1e-6
        is_blind = is_wide or is_invalid.mean() > MAX_INVALID_FRACTION
        return int(beams[edges[2 * lengths.argmax()]]) if is_blind else None


def find_blind_sensor(beams: BeamLayout | None, is_valid: BoolArray, linear: float) -> int | None:
    """Return the index of an invalid sensor that prevents driving at `linear` m/s, or None.

    `beams` is None for sonars, of which every one is required.
    """
    if is_valid.all():
        return None
    return beams.find_blind_beam(is_valid, linear) if beams else int(is_valid.argmin())


def _select_travel_beams(offsets: FloatArray) -> np.ndarray:
    """Return the indices of the `offsets` within `TRAVEL_HALF_ANGLE`, from right to left."""
    order = np.argsort(offsets)
    return order[np.abs(offsets[order]) <= TRAVEL_HALF_ANGLE + 1e-9]
