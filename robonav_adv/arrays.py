"""Array type aliases, and allocator configuration for NumPy's temporary arrays."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Frames = NDArray[np.float32]
"""Shape (frame_count, sensor_count): readings in metres, or one other value per reading."""
Scores = NDArray[np.float32]
"""Shape (frame_count, class_count). The predicted class has the highest score."""
FloatArray = NDArray[np.floating[Any]]
IndexArray = NDArray[np.intp]
BoolArray = NDArray[np.bool_]


@cache
def configure_allocator() -> None:
    """Raise glibc's dynamic mmap threshold by freeing one 16 MiB block, once per process.

    glibc retains freed memory up to twice the largest freed block. With the initial threshold,
    each step of a simulation or an attack page-faults its temporary arrays in again.
    """
    np.empty(2**24, np.uint8)
