"""One sensor's queue of readings."""

import math
from collections import deque
from itertools import pairwise
from statistics import median_low

Reading = tuple[int, float, float]
"""The stamp in nanoseconds, the arrival in seconds, and metres (NaN if invalid)."""
STAMP, ARRIVAL = 0, 1


class SensorQueue:
    """The `pending` readings of the sensor `index`, and its `recent` ones for period estimates."""

    __slots__ = ("index", "last_arrival", "last_stamp", "pending", "recent")

    def __init__(self, index: int) -> None:
        self.index = index
        self.pending: deque[Reading] = deque()
        self.recent: deque[Reading] = deque(maxlen=6)
        self.last_stamp: float = 0
        """Its stamp in the last frame, extrapolated if that message was lost; 0 if unknown."""
        self.last_arrival = math.nan
        """The corresponding arrival time; NaN if unknown."""

    def compute_intervals(self, clock: int) -> list[float]:
        return [after[clock] - before[clock] for before, after in pairwise(self.recent)]

    def estimate_period(self, clock: int) -> float:
        """Return the median step on `clock` (`STAMP` or `ARRIVAL`), or 0 if none is known."""
        return median_low([step for step in self.compute_intervals(clock) if step > 0] or [0])

    def estimate_arrival_period(self, nominal_period: float) -> float:
        """Return the median seconds between arrivals, ignoring messages received in a burst."""
        steps = [step for step in self.compute_intervals(ARRIVAL) if step > nominal_period / 16]
        return median_low(steps) if len(steps) > 2 else nominal_period

    def get_arrival_step(self) -> float:
        """Return the seconds from `last_arrival` to the oldest queued reading; NaN if unknown."""
        return self.pending[0][ARRIVAL] - self.last_arrival

    def drop_oldest_reading(self) -> None:
        stamp, self.last_arrival, _ = self.pending.popleft()
        self.last_stamp = self.last_stamp and stamp


Queues = list[SensorQueue]
