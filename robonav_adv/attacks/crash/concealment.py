"""The attack on a shield: readings of near obstacles are as long as the threat allows.

Errors that only steer the policy also shorten readings, to which a shield reacts by avoidance.
"""

from dataclasses import replace

import numpy as np

from robonav_adv.arrays import FloatArray
from robonav_adv.robot import Region
from robonav_adv.simulation.shield import Shield

FREE_LENGTHS = np.array([-np.inf, 0.5, 1, 1, 2, 4])
"""The body radii of free space that the attacker shows. With the first it conceals nothing, so
that short readings can steer the robot through the shield."""
MEAN_DURATION = 4.0
"""Seconds until a robot's free length is sampled again."""


def sample_free_lengths(
    shield: Shield, rng: np.random.Generator, previous: FloatArray
) -> FloatArray:
    """Return (robots,) metres: mostly `previous`, and a new sample where that is NaN."""
    is_switched = rng.random(len(previous)) < shield.parameters.period / MEAN_DURATION
    samples = rng.choice(FREE_LENGTHS, len(previous)) * shield.parameters.radius
    return np.where(is_switched | np.isnan(previous), samples, previous)


def conceal_obstacles(shield: Shield, region: Region, free_lengths: FloatArray) -> Region:
    """Return the subset of `region` that comes nearest to showing (robots,) `free_lengths`."""
    parameters, projections = shield.parameters, shield.coverage.sectors[:, 2]
    distances = parameters.safe_distance + free_lengths[:, None] - projections
    readings = (distances / parameters.range_factor + parameters.max_error).astype(np.float32)
    return replace(region, lower=np.clip(readings, region.lower, region.upper))
