import numpy as np
import pytest

from robonav_adv.rng import sample_uniform


def test_values_are_uniform_and_uncorrelated_across_frames_seeds_and_streams():
    frame_numbers = np.arange(20_000)
    values = sample_uniform(0, frame_numbers, 0, 6)
    assert np.histogram(values, 10, (-1, 1))[0] == pytest.approx([12_000] * 10, rel=0.04)
    others = [
        sample_uniform(1, frame_numbers, 0, 6),
        sample_uniform(0, frame_numbers, 1, 6),
        sample_uniform(0, frame_numbers + 1, 0, 6),
    ]
    correlations = np.corrcoef(np.hstack([values, *others]).T) - np.eye(24)
    assert np.abs(correlations).max() < 0.03
