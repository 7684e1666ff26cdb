"""Bounds the latency of a live node by dropping its oldest pending frames."""

import time


class BacklogLimiter:
    """Estimates from the duration of the previous batch how many frames fit into `max_lag`."""

    def __init__(self, max_lag: float | None) -> None:
        """`max_lag` is in seconds. With None, no frame is dropped."""
        self._max_lag, self._batch_size = max_lag, 0
        self._frame_duration = self._start_time = 0.0

    def begin_batch(self, pending_count: int) -> int:
        """Return how many of the oldest frames to drop. Call `end_batch` after the others."""
        self._batch_size, self._start_time = pending_count, time.monotonic()
        if self._max_lag is not None and self._frame_duration * pending_count > self._max_lag:
            self._batch_size = max(1, int(self._max_lag / self._frame_duration))
        return pending_count - self._batch_size

    def end_batch(self) -> None:
        self._frame_duration = (time.monotonic() - self._start_time) / self._batch_size
