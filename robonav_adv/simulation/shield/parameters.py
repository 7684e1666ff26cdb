"""The constants that `Shield` passes to its kernels."""

from typing import NamedTuple

DIRECTION_COUNT = 64
"""The edges of the free polygon, a power of two. Their normals are fixed in the odometry frame."""
GENERATION_COUNT = 3
"""The polygons in memory. Echoes enter the first, and expire with the last."""


class ShieldParameters(NamedTuple):
    """Lengths are in metres, and durations in seconds."""

    max_error: float
    """The largest amount by which a reading exceeds the true range."""
    min_range: float
    range_factor: float
    radius: float
    safe_distance: float
    """From the center to an obstacle: the radius plus the margin."""
    max_overshoot: float
    """A robot that is farther outside a remembered polygon only rotates until it expires."""
    generation_travel: float
    generation_duration: float
    period: float
    first_duration: float
    """The part of a period in which the oldest queued command applies."""
    linear_acceleration: float
    """In m/s²; infinite if unlimited."""
    angular_acceleration: float
    """In rad/s²; infinite if unlimited."""
    min_turn_radius: float
    reaction_time: float
    """With `deceleration` in m/s², the reserve for a base that is slower than its robot file."""
    deceleration: float
