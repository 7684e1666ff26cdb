"""The clean and the attacked readings of some frames, as readings.js displays them."""

import base64
import zlib
from typing import Any

import numpy as np

from robonav_adv.arrays import FloatArray, Frames
from robonav_adv.reports.plots.scan import MAX_RAYS, plot_errors, plot_scan
from robonav_adv.robot import Robot

INVALID_READING = -1
FRAME_OVERHEAD = 16
"""The page size of a frame's time, pose and decisions, in readings."""


def encode_readings(clean: Frames | FloatArray, attacked: Frames | FloatArray) -> str:
    """Return the base64 of a deflated int32 (2, frames, sensors) array in millimeters.

    It holds the clean readings, each as its difference from the previous one, and the errors.
    A reading that is not finite becomes `INVALID_READING`.
    """
    # The error is rounded separately, so that it never appears to exceed epsilon.
    clean_values = np.where(np.isfinite(clean), np.rint(1000.0 * clean), INVALID_READING)
    errors = np.rint(1000.0 * (attacked - np.where(np.isfinite(clean), clean, 0)))
    attacked_values = np.maximum(np.maximum(clean_values, 0) + errors, 0)
    attacked_values = np.where(np.isfinite(attacked), attacked_values, INVALID_READING)
    clean_values, attacked_values = np.clip([clean_values, attacked_values], INVALID_READING, 1e9)
    values = np.diff(clean_values.ravel(), prepend=0), (attacked_values - clean_values).ravel()
    return base64.b64encode(zlib.compress(np.array(values, "<i4").tobytes(), 3)).decode()


def build_readings_data(
    robot: Robot, clean: Frames | FloatArray, attacked: Frames | FloatArray, label: str
) -> dict[str, Any]:
    """Return the input of a `ReadingsPanel`. The arrays are (frames, sensors) in meters."""
    is_valid = np.isfinite(clean) & np.isfinite(attacked)
    errors = np.abs(attacked[is_valid] - clean[is_valid])
    typical_range = float(np.quantile(clean[is_valid], 0.3)) if is_valid.any() else robot.max_range
    return {
        "label": label,
        "isScan": robot.sensor_count > MAX_RAYS,
        "readings": encode_readings(clean, attacked),
        "datasets": {"sensors": np.c_[robot.positions, robot.angles].round(4).tolist()},
        "scan": plot_scan(robot, typical_range, label).specification,
        "errors": plot_errors(robot, float(errors.max(initial=0)), label).specification,
    }
