"""`fill_gaps` on batches of scans, against a search from each invalid beam."""

import numpy as np
import pytest

from robonav_adv.recordings.beams import ScanGeometry, fill_gaps
from robonav_adv.robot.lidar import Lidar

BEAM_COUNT, MAX_RANGE, MAX_GAP_SIZE = 12, 4.0, 2


def compute_expected_reading(scan, index, is_full_circle):
    if not np.isnan(scan[index]):
        return scan[index]
    sides = [scan[:index][::-1], scan[index + 1 :]]
    if is_full_circle:
        others = np.roll(scan, -index)[1:]
        sides = [others[::-1], others]
    gap_size = 1 + sum(np.cumprod(np.isnan(side)).sum() for side in sides)
    echoes = [echo for side in sides for echo in side[side < MAX_RANGE][:1]]
    return min(echoes) if echoes and gap_size <= MAX_GAP_SIZE else np.nan


@pytest.mark.parametrize("step_degrees", [30, -30, 10])
def test_fill_gaps_matches_search_in_batch_and_single_scan(step_degrees):
    rng = np.random.default_rng(0)
    scans = np.minimum(rng.uniform(1, 6, (60, BEAM_COUNT)), MAX_RANGE).astype(np.float32)
    scans[rng.random(scans.shape) < rng.random((len(scans), 1))] = np.nan
    scans[3], scans[4, 0], scans[4, 1:] = np.nan, np.nan, MAX_RANGE
    lidar = Lidar(
        count=BEAM_COUNT,
        first_degrees=0,
        last_degrees=step_degrees * (BEAM_COUNT - 1),
        max_gap_degrees=MAX_GAP_SIZE * abs(step_degrees),
    )
    arguments = ScanGeometry.from_lidar(lidar), lidar, MAX_RANGE
    is_full_circle = abs(step_degrees) * BEAM_COUNT == 360
    expected = [
        [compute_expected_reading(scan, index, is_full_circle) for index in range(BEAM_COUNT)]
        for scan in scans
    ]
    np.testing.assert_array_equal(fill_gaps(scans, *arguments), expected)
    np.testing.assert_array_equal([fill_gaps(scan, *arguments) for scan in scans], expected)
