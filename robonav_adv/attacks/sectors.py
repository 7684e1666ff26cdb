"""Groups of adjacent sensors, which keep the cost of a search independent of the beam count."""

import numpy as np

from robonav_adv.arrays import IndexArray
from robonav_adv.robot import Region


def assign_sectors(region: Region, max_count: int, shift: float = 0.0) -> tuple[IndexArray, int]:
    """Return each sensor's sector index, and the number of sectors.

    With at most `max_count` sensors, each is its own sector. Otherwise the sensors that have a
    budget are divided evenly. `shift` moves the boundaries by this fraction of a sector.
    """
    is_allowed = region.budget[0] > 0
    if len(is_allowed) <= max_count:
        return np.arange(len(is_allowed)), len(is_allowed)
    allowed_count = max(1, int(np.count_nonzero(is_allowed)))
    sector_count = min(max_count, allowed_count)
    positions = (np.cumsum(is_allowed) - 1) * sector_count / allowed_count + shift
    return positions.astype(np.intp) % sector_count, sector_count
