"""The sensitivity of a model's decisions to each sensor."""

from typing import Any

import numpy as np

from robonav_adv.arrays import Frames
from robonav_adv.models import Model
from robonav_adv.models.policy_files.policy import PolicyModel
from robonav_adv.robot.spaces import NO_ACTION

MAX_READINGS = 24_000
MAX_SENSORS = 360
"""With more sensors, `MAX_READINGS` allows too few frames for a rate."""
PERTURBATION_STEP = 0.3
"""Meters."""


def compute_sensor_influence(model: Model, ranges: Frames) -> list[float] | None:
    """Return the flip rate per sensor when only that sensor changes by ±`PERTURBATION_STEP`.

    Frames of `ranges` without a clean decision are excluded. Return None if no frame remains.
    """
    sample = ranges[:: max(1, ranges.size // MAX_READINGS)]
    clean = model.predict_classes(sample)
    sample, clean = sample[clean != NO_ACTION], clean[clean != NO_ACTION]
    if not len(sample):
        return None
    flipped = np.zeros(sample.shape, bool)
    for sensor in range(sample.shape[1]):
        for delta in (-PERTURBATION_STEP, PERTURBATION_STEP):
            perturbed = sample.copy()
            perturbed[:, sensor] = np.maximum(perturbed[:, sensor] + delta, 0)
            flipped[:, sensor] |= model.predict_classes(perturbed) != clean
    return [round(rate, 4) for rate in flipped.mean(axis=0).tolist()]


def describe_model(model: Model, ranges: Frames | None = None) -> dict[str, Any]:
    """Return the entry of `model` under `models` in a summary. `ranges` are the run's frames."""
    metadata = model.metadata
    is_known = metadata.has_complete_hashes if ranges is None else metadata.is_overlap_known(ranges)
    entry: dict[str, Any] = {"overlap_known": is_known, "recipe": dict(metadata.training_config)}
    # A policy file also reads a goal and a state, so one frame does not determine its decision.
    if isinstance(model, PolicyModel):
        return entry | {"action_space": "discrete" if model.classes else "continuous"}
    if ranges is None or not len(ranges) or metadata.sensor_count > MAX_SENSORS:
        return entry
    if rates := compute_sensor_influence(model, ranges):
        entry["influence"] = {"step": PERTURBATION_STEP, "flip_rate": rates}
    return entry
