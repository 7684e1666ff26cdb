"""Arithmetic on directions in radians, counter-clockwise from straight ahead."""

import math

import numpy as np

from robonav_adv.arrays import FloatArray, IndexArray


def wrap_angles(angles: FloatArray) -> FloatArray:
    """Return `angles` in [-π, π)."""
    return (angles + math.pi) % math.tau - math.pi


def compute_separation(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the angle in [0, π] between the directions `first` and `second`, which broadcast."""
    return np.abs(wrap_angles(first - second))


def argsort_angles(angles: FloatArray) -> IndexArray:
    """Return the indices that sort `angles`, starting from straight ahead."""
    return np.argsort(angles % math.tau, kind="stable")
