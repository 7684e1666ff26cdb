"""A buffer of recent frames, and the median filter over it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from robonav_adv.arrays import BoolArray, Frames


class FrameHistory:
    """Stores the last `depth` frames of one robot, or of many robots that step together."""

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self._previous: Frames | None = None

    def add_frames(self, ranges: Frames) -> Frames:
        """Add (steps, ..., sensors) `ranges`. Return (steps, ..., sensors, depth + 1) histories.

        A history ends with the frame itself. The first frame is repeated as padding.
        """
        if self._previous is None:
            self._previous = np.repeat(ranges[:1], self.depth, axis=0)
        frames = np.concatenate([self._previous, ranges])
        self._previous = frames[len(ranges) :]
        return sliding_window_view(frames, self.depth + 1, axis=0)

    def reset_history(self) -> None:
        self._previous = None

    def select_robots(self, mask: BoolArray) -> None:
        """Drop the frames of the robots outside the (robots,) `mask`."""
        if self._previous is not None:
            self._previous = self._previous[:, mask]


def compute_median(history: Frames, window: int) -> Frames:
    """Return the median of the last `window` (odd) entries on the last axis of `history`."""
    return np.ascontiguousarray(np.sort(history[..., -window:], axis=-1)[..., window // 2])


class MedianFilter(FrameHistory):
    """Each sensor's median over `window` frames. It delays a ramp by (window - 1) / 2 frames."""

    def __init__(self, window: int) -> None:
        super().__init__(window - 1)

    def filter_frames(self, ranges: Frames) -> Frames:
        """Add (steps, ..., sensors) `ranges`, and return their medians in the same shape."""
        return compute_median(self.add_frames(ranges), self.depth + 1) if self.depth else ranges
