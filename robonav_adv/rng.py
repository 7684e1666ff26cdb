"""Counter-based random numbers, which depend on the seed and frame number but not the batch."""

from functools import lru_cache

import numpy as np

from robonav_adv.arrays import Frames, IndexArray

# SplitMix64 (Steele, Lea and Flood, 2014): a hash function applied to a counter.
_GOLDEN_GAMMA, _MULTIPLIER_1, _MULTIPLIER_2, _SHIFT_30, _SHIFT_27, _SHIFT_31 = (
    np.array(constant, np.uint64)
    for constant in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 30, 27, 31)
)
_HALF, _SCALE = np.array(0.5, np.float32), np.array(2.0**-15, np.float32)


def sample_uniform(seed: int, frame_numbers: IndexArray, stream: int, width: int) -> Frames:
    """Return (frames, width) values in (-1, 1), with 16-bit resolution.

    `frame_numbers` is (frames,) int64. Different values of `stream` give independent results.
    """
    keys = _derive_keys(seed, stream, width)
    state = frame_numbers.view(np.uint64)[:, None] * _GOLDEN_GAMMA + keys
    state ^= state >> _SHIFT_30
    state *= _MULTIPLIER_1
    state ^= state >> _SHIFT_27
    state *= _MULTIPLIER_2
    state ^= state >> _SHIFT_31
    values = state.view(np.int16)[:, :width].astype(np.float32)
    values += _HALF
    values *= _SCALE
    return values


@lru_cache(maxsize=1024)
def _derive_keys(seed: int, stream: int, width: int) -> np.ndarray:
    """Return a row of uint64 keys, one for every four values."""
    return np.random.SeedSequence([seed, stream]).generate_state(-(-width // 4), np.uint64)[None]
