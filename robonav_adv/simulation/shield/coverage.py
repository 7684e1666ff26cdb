"""Where an obstacle that causes a reading can be, and which directions no sensor observes."""

import math
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import FloatArray
from robonav_adv.errors import InputError
from robonav_adv.robot import Robot
from robonav_adv.robot.beam_layout import BeamLayout
from robonav_adv.robot.kinematics import LATERAL_MARGIN

MAX_CONE_GAP = math.radians(30)
"""A wider gap between two sonar cones is unobserved. A narrower one belongs to both sonars."""
MAX_BEAM_GAP = math.radians(45)
"""Between two lidar beams that are farther apart, a corner can come arbitrarily close."""
MAX_MARGIN, MAX_FAULT_TOLERANT_MARGIN = 0.15, 1.0
"""Metres. Sonar cones that first overlap farther from the body count as not overlapping."""
_BEARING_COUNT, _MARGIN_STEP = 720, 0.01


class Coverage(NamedTuple):
    """The geometry of a robot's sensors, as seen from the center of its body."""

    sectors: FloatArray
    """(sensors, 4) the first and last bearing of an echo in radians, the smallest projection of
    the sensor's position on one of its rays in metres, and its squared distance in m²."""
    blind_sectors: FloatArray
    """(count, 2) the first and last bearing of each unobserved sector, in radians."""
    range_factor: float
    """The distance of a corner between two beams is at least this fraction of their readings."""
    margin: float
    """The clearance in metres that the shield maintains."""


def compute_coverage(robot: Robot, faulty_sensors: int) -> Coverage:
    """Return the coverage that remains if any `faulty_sensors` sensors miss an obstacle."""
    angles = np.sort(robot.angles % math.tau)
    gaps = np.diff(angles, append=angles[0] + math.tau)
    if robot.is_lidar:
        spacing = BeamLayout(robot).spacing
        is_blind, half_cone = gaps > 1.5 * spacing, 0.0
        half_angle = gaps[~is_blind].max(initial=spacing) * (faulty_sensors + 1)
        if half_angle > MAX_BEAM_GAP + 1e-9:
            raise InputError(
                f"shield: with {faulty_sensors} faulty sensors, the beams of {robot.name} are "
                f"{math.degrees(half_angle):.0f}° apart; expected {math.degrees(MAX_BEAM_GAP):.0f}°"
                " or less"
            )
        range_factor, margin = math.cos(half_angle) - math.sin(half_angle / 2), LATERAL_MARGIN
    else:
        half_cone = math.radians(robot.cone_degrees) / 2
        is_blind = gaps - 2 * half_cone > MAX_CONE_GAP + 1e-9
        half_angle = max(half_cone, gaps[~is_blind].max(initial=0) / 2)
        range_factor, margin = 1.0, _find_overlap_margin(robot, faulty_sensors)
    blind_sectors = np.stack([angles + half_cone, angles + gaps - half_cone], axis=1)[is_blind]
    for first, last in blind_sectors:
        if first < math.pi / 2 - 1e-6 or last > 3 * math.pi / 2 + 1e-6:
            raise InputError(
                f"shield: no sensor of {robot.name} observes the directions from "
                f"{math.degrees(first):.0f}° to {math.degrees(last):.0f}°, so no forward motion is "
                "safe; expected sensors that cover -90° to 90°"
            )
    sectors = _compute_sectors(robot, half_angle, robot.radius + margin)
    return Coverage(sectors, blind_sectors, range_factor, margin)


def _compute_sectors(robot: Robot, half_angle: float, min_distance: float) -> FloatArray:
    """Return `Coverage.sectors` for obstacles at least `min_distance` metres from the center."""
    # Each sensor's position as x + iy, in a frame whose x axis is the sensor's axis.
    origins = ((robot.positions @ [1, 1j]) * np.exp(-1j * robot.angles))[:, None]
    edges = np.exp(1j * half_angle * np.array([-1, 1]))
    projections = (origins / edges).real
    discriminants = np.maximum(projections**2 + min_distance**2 - np.abs(origins) ** 2, 0)
    lengths = (np.sqrt(discriminants) - projections) * (np.abs(origins) < min_distance)
    # Along a ray, the bearing changes monotonically toward the direction of the ray.
    bearings = np.angle(origins + lengths * edges)
    max_angles = np.minimum(np.abs(np.angle(origins[:, 0])) + half_angle, math.pi)
    distances = np.abs(origins[:, 0])
    return np.column_stack(
        [
            robot.angles + np.minimum(bearings.min(axis=1), -half_angle),
            robot.angles + np.maximum(bearings.max(axis=1), half_angle),
            distances * np.cos(max_angles),
            distances**2,
        ]
    )


def _find_overlap_margin(robot: Robot, faulty_sensors: int) -> float:
    """Return the clearance at which each point ahead is in more than `faulty_sensors` cones."""
    directions = np.exp(1j * np.linspace(-math.pi / 2, math.pi / 2, _BEARING_COUNT))[:, None]
    origins, axes = robot.positions @ [1, 1j], np.exp(1j * robot.angles)
    max_margin = MAX_FAULT_TOLERANT_MARGIN if faulty_sensors else MAX_MARGIN
    for margin in np.arange(LATERAL_MARGIN, max_margin, _MARGIN_STEP):
        offsets = np.angle(((robot.radius + margin) * directions - origins) / axes)
        cone_counts = (np.abs(offsets) <= math.radians(robot.cone_degrees) / 2).sum(axis=1)
        if cone_counts.min() > faulty_sensors:
            return float(margin)
    if faulty_sensors:
        raise InputError(
            f"shield_faulty_sensors is {faulty_sensors}; expected at most "
            f"{max(cone_counts.min() - 1, 0)}, because a point {max_margin:g} m from the body of "
            f"{robot.name} is in only {cone_counts.min()} of its cones"
        )
    return max_margin
