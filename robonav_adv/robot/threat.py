"""The threat model, and the projection that enforces it on every attack."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray
from robonav_adv.errors import InputError
from robonav_adv.robot.config import load_robot
from robonav_adv.robot.sensor_set import SensorSet
from robonav_adv.settings import CaseInsensitive, Settings

MAX_ARGMAX_COUNT = 8
"""Up to this many maxima are found faster one at a time than by partitioning."""
UNKNOWN_MAX_RANGE = 1000.0
"""Metres. Without a robot, a finite epsilon has the largest `max_range` of any robot file as its
limit. An infinite epsilon needs a real limit, and takes that of the default robot."""


class ThreatConstraints(Settings):
    """The settings of a threat that are constant across an epsilon sweep."""

    norm: CaseInsensitive[Literal["linf", "l2"]] = Field(
        "linf", description="ε bounds each sensor's error (`linf`) or the error's L2 norm (`l2`)."
    )
    sonars: SensorSet | None = Field(
        None, description="Sensors that may be perturbed, such as 11-15,19; default: all."
    )
    max_sonars: int | None = Field(None, ge=0, description="Maximum perturbed sensors per frame.")
    direction: CaseInsensitive[Literal["both", "shorter", "longer"]] = Field(
        "both", description="Allowed direction of a reading's perturbation."
    )
    target: str | None = Field(
        None, description="Target action, or left, right, faster or slower; default: any change."
    )

    @field_validator("norm", mode="before")
    @classmethod
    def _normalize_norm(cls, norm: Any) -> Any:
        return {"inf": "linf", "2": "l2"}.get(str(norm).lower(), norm)


class Threat(ThreatConstraints):
    """The perturbation budget, shared by attacks, training, verification and simulation."""

    epsilon: Annotated[float, Field(allow_inf_nan=True)] | tuple[float, ...] = Field(
        description="Bound in metres: one value, or one per sensor. `math.inf` is unbounded."
    )
    min_range: float | None = Field(
        None, ge=0, description="Minimum perturbed reading in metres; default: the robot's."
    )
    max_range: float | None = Field(
        None, gt=0, description="Maximum perturbed reading in metres; default: the robot's."
    )

    @field_validator("epsilon")
    @classmethod
    def _validate_epsilon(cls, epsilon: float | tuple[float, ...]) -> float | tuple[float, ...]:
        if not np.all(np.greater_equal(epsilon, 0)):
            raise ValueError(f"expected 0 metres or more, got {epsilon}")
        return epsilon

    def to_unbounded(self) -> "Threat":
        """Return a copy with infinite `epsilon`, as physical attacks use."""
        return self.model_copy(update={"epsilon": math.inf, "norm": "linf"})

    def fill_range_limits(self, min_range: float, max_range: float) -> "Threat":
        """Return the threat with these limits, in metres, in place of those that are not set."""
        return _fill_range_limits(self, min_range, max_range)

    def project_frames(self, clean: Frames, ranges: FloatArray) -> Frames:
        """Project `ranges` onto the region around `clean`. Both are (..., sensor_count)."""
        region = self.build_region(clean.reshape(-1, clean.shape[-1]))
        return region.project(ranges.reshape(region.clean.shape)).reshape(clean.shape)

    def get_budget(self, sensor_count: int) -> Frames:
        """Return the (1, sensor_count) bounds in metres; 0 for sensors not in `sonars`."""
        return _compute_limits(self, sensor_count)[0]

    def build_region(self, clean: Frames) -> "Region":
        """Return the feasible set around (frame_count, sensor_count) `clean` ranges in metres."""
        budget, down, up, min_range, max_range = _compute_limits(self, clean.shape[1])
        lower = np.minimum(np.maximum(clean - down, min_range), clean)
        upper = np.maximum(np.minimum(clean + up, max_range), clean)
        is_sparse = self.max_sonars is not None and self.max_sonars < np.count_nonzero(budget)
        max_sensors = self.max_sonars if is_sparse else None
        return Region(clean, lower, upper, budget, self.norm, max_sensors)


@lru_cache(maxsize=256)
def _fill_range_limits(threat: Threat, min_range: float, max_range: float) -> Threat:
    limits = {"min_range": min_range, "max_range": max_range}
    return threat.model_copy(update={k: v for k, v in limits.items() if getattr(threat, k) is None})


@lru_cache(maxsize=256)
def _compute_limits(threat: Threat, sensor_count: int) -> tuple[Frames, ...]:
    """Return (1, sensor_count) rows: budget, maximum decrease and increase, and range limits."""
    if isinstance(threat.epsilon, tuple) and len(threat.epsilon) != sensor_count:
        raise InputError(f"epsilon: {len(threat.epsilon)} values; expected 1 or {sensor_count}")
    if threat.sonars and threat.sonars[-1] > sensor_count:
        raise InputError(f"sonars: no sensor {threat.sonars[-1]}; expected 1 to {sensor_count}")
    ones = np.ones((1, sensor_count), np.float32)
    max_range = threat.max_range
    if max_range is None:
        is_bounded = np.isfinite(threat.epsilon).all()
        max_range = UNKNOWN_MAX_RANGE if is_bounded else load_robot().max_range
    # No perturbation can exceed this, and an infinite budget would make steps NaN.
    max_budget = 2 * max_range * (math.sqrt(sensor_count) if threat.norm == "l2" else 1)
    budget = ones * np.minimum(threat.epsilon, max_budget).astype(np.float32)
    if threat.sonars:
        budget *= np.isin(np.arange(1, sensor_count + 1), threat.sonars)
    down, up = budget * (threat.direction != "longer"), budget * (threat.direction != "shorter")
    return budget, down, up, ones * (threat.min_range or 0), ones * max_range


@dataclass(slots=True)
class Region:
    """The feasible set around `clean`: a box, intersected with the L2 and sparsity constraints."""

    clean: Frames
    lower: Frames
    upper: Frames
    budget: Frames
    """(1, sensor_count) metres."""
    norm: str
    max_sensors: int | None
    """None if sparsity is unconstrained."""

    def select_rows(self, rows: IndexArray) -> "Region":
        """Return the region of the frames at `rows`, which may repeat."""
        lower, upper = self.lower.take(rows, 0), self.upper.take(rows, 0)
        clean = self.clean.take(rows, 0)
        return Region(clean, lower, upper, self.budget, self.norm, self.max_sensors)

    def restrict_sensors(self, sensor_mask: BoolArray) -> "Region":
        """Fix each reading outside (frame_count, sensor_count) `sensor_mask` at its clean value."""
        lower = np.where(sensor_mask, self.lower, self.clean)
        upper = np.where(sensor_mask, self.upper, self.clean)
        return Region(self.clean, lower, upper, self.budget, self.norm, self.max_sensors)

    def project(self, ranges: FloatArray, gradient: FloatArray | None = None) -> Frames:
        """Project (..., frame_count, sensor_count) `ranges` onto the region. NaN maps to `lower`.

        Keeps the `max_sensors` perturbations with the largest gain along `gradient`, or magnitude.
        """
        result: Frames = np.fmin(np.fmax(ranges, self.lower), self.upper)
        if self.max_sensors is not None:
            delta = result - self.clean
            gain = np.abs(delta) if gradient is None else delta * gradient
            result = np.where(compute_top_k_mask(gain, self.max_sensors), result, self.clean)
        if self.norm == "l2":
            delta = result - self.clean
            length = np.linalg.norm(delta / np.maximum(self.budget, 1e-30), axis=-1, keepdims=True)
            result = np.where(length > 1, self.clean + delta / np.maximum(length, 1), result)
        return result


def compute_top_k_mask(values: FloatArray, count: int) -> BoolArray:
    """Return the mask of the `count` largest values along the last axis. The first wins a tie."""
    rows = np.fmax(values, np.float32(-3e38)).reshape(-1, values.shape[-1])
    mask = np.zeros(rows.shape, bool)
    mask[find_top_k(rows, count)] = True
    return mask.reshape(values.shape)


def find_top_k(values: FloatArray, count: int) -> Any:
    """Return a NumPy index of each row's `count` largest finite `values`, which it overwrites."""
    if count <= MAX_ARGMAX_COUNT:
        rows, columns = np.arange(len(values)), np.empty((count, len(values)), np.intp)
        for rank in range(count):
            values[rows, values.argmax(axis=1, out=columns[rank])] = -np.inf
        return rows, columns
    count = min(count, values.shape[1])
    threshold = np.partition(values, -count, axis=1)[:, -count, None]
    mask, is_tie = values > threshold, values == threshold
    return mask | (is_tie & (is_tie.cumsum(axis=1) <= count - mask.sum(axis=1, keepdims=True)))
