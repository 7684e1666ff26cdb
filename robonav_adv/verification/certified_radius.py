"""The certified L∞ radius of a decision, by bisection with CROWN: fast enough to publish live."""

from typing import Any

import numpy as np

from robonav_adv.arrays import FloatArray, Frames
from robonav_adv.attacks.attack import to_frames
from robonav_adv.batching import iterate_batches
from robonav_adv.models import Model
from robonav_adv.models.objectives import Misclassification
from robonav_adv.robot import Region, Threat
from robonav_adv.robot.spaces import NO_ACTION
from robonav_adv.verification.crown import Margins, verify_with_crown
from robonav_adv.verification.input_domain import InputBox
from robonav_adv.verification.network import to_relu_network, validate_verifiable

# Bisection from 256 mm reaches every integer number of millimetres up to 511.
_STEPS_MM = 2 ** np.arange(8, -1, -1)
_FRAME_BATCH_SIZE = 256


def compute_certified_radius(model: Model, ranges: Any, threat: Threat) -> FloatArray:
    """Return the (frames,) largest ε, in metres, at which CROWN verifies each decision of `model`.

    `ranges` is (frames, sensors) or (sensors,). The result is a multiple of 1 mm, at most 0.511,
    and never above the true radius. It is 0 for a non-finite reading or output. All constraints of
    `threat` apply, except its `epsilon`.
    """
    validate_verifiable(model, threat)
    frames = to_frames(model, np.asarray(ranges))
    radii, rows = np.zeros(len(frames)), np.flatnonzero(np.isfinite(frames).all(axis=1))
    rows = rows[model.predict_classes(frames[rows]) != NO_ACTION]
    for batch in iterate_batches(len(rows), _FRAME_BATCH_SIZE):
        radii[rows[batch]] = _bisect_radius(model, frames[rows[batch]], threat)
    return radii


def _bisect_radius(model: Model, clean: Frames, threat: Threat) -> FloatArray:
    widest = threat.to_unbounded().build_region(clean)
    network, radii_mm = to_relu_network(model, widest), np.zeros(len(clean), int)
    objective = Misclassification(model.predict_classes(clean), len(model.classes))
    margins = Margins.from_objective(objective)
    for step in _STEPS_MM:
        budget = ((radii_mm + step)[:, None] / 1000 * (widest.budget > 0)).astype(np.float32)
        lower = np.maximum(clean - budget, widest.lower)
        upper = np.minimum(clean + budget, widest.upper)
        region = Region(clean, lower, upper, budget, "linf", widest.max_sensors)
        radii_mm += step * verify_with_crown(
            network, InputBox.from_region(region, network), margins
        )
    return radii_mm / 1000
