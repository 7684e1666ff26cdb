"""Conversion of a table's values to metres, and checks of their unit."""

import numpy as np

from robonav_adv.arrays import FloatArray, Frames
from robonav_adv.recordings.recording import MAX_RANGE_FACTOR
from robonav_adv.robot.config import Robot

UNITS_PER_METER = {"m": 1, "cm": 100, "mm": 1000}
MAX_LIDAR_READING = 60.0
"""Metres. A lidar may measure beyond the robot's `max_range`; a larger value has another unit."""


class CellError(ValueError):
    """An invalid reading. `args` is its flat index in the batch, and the reason."""


def convert_to_ranges(values: FloatArray, robot: Robot, unit: str) -> Frames:
    """Convert (frame_count, sensor_count) `values` in `unit` to metres, or raise `CellError`.

    "No echo" becomes `max_range` and a status code becomes NaN. 0 and -inf are unchanged.
    """
    # A negative value is a status code, which has no unit.
    values = np.where(values > 0, values / UNITS_PER_METER[unit], values)
    is_no_echo = values > 1e30
    if robot.no_echo:
        with np.errstate(over="ignore"):
            is_no_echo |= np.isin(values.astype(np.float32), list(robot.no_echo_values - {0}))
        is_no_echo |= np.isnan(values) & ("nan" in robot.no_echo)
    values[is_no_echo] = robot.max_range
    is_negative = (values < 0) & (values != -np.inf)
    # Fractions indicate standardized features or a column of another quantity.
    if (is_fractional := is_negative & (values != values.round())).any():
        raise CellError(is_fractional.argmax(), "is not a distance")
    values[is_negative] = np.nan
    limit = max(MAX_RANGE_FACTOR * robot.max_range, MAX_LIDAR_READING if robot.lidar else 0)
    if (is_too_large := values > limit).any():
        positive = values[values > 0] * UNITS_PER_METER[unit]
        hint = "check `unit` and `robot`"
        if 4 * is_too_large.sum() >= len(positive):
            is_cm = np.quantile(positive, 0.9) <= 100 * MAX_RANGE_FACTOR * robot.max_range
            hint = f"the values suggest `unit` {'cm' if is_cm else 'mm'}"
        reason = f"{unit} exceeds the {robot.max_range:g} m max_range of {robot.name}; {hint}"
        raise CellError(is_too_large.argmax(), reason)
    return (np.minimum(values, robot.max_range) if robot.lidar else values).astype(np.float32)
