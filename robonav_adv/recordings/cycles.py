"""Selection of the queued readings that belong to one cycle of the sensor array.

Each sensor's readings arrive in order, but the sensors are interleaved arbitrarily. A frame takes
the oldest reading of every sensor's queue, after two checks have aligned the queues:

- A sensor whose reading is one cycle ahead of the others lost a message. The reading stays queued
  for the next frame, and the sensor is stale in this one.
- A reading whose successor is closer to the others is surplus, because its sensor is faster or
  started earlier. It is dropped.

Both use stamps, or arrival times where stamps are zero, repeat or come from different clocks. CPU
load distorts arrival times, so the second check must then fail twice in a row.
"""

from operator import sub
from statistics import median_high

from robonav_adv.recordings.message_loss import find_losses_by_arrival, find_losses_by_stamp
from robonav_adv.recordings.sensor_queue import ARRIVAL, STAMP, Queues, SensorQueue
from robonav_adv.recordings.serialization import NS_PER_SECOND

MIN_SENSOR_TIMEOUT = 0.5
SENSOR_TIMEOUT_CYCLES = 4
COARSE_CLOCK_FRAMES = 8
"""Frames that are aligned by arrival after a majority of the sensors repeated their stamps."""


class CycleSynchronizer:
    """Owns and aligns the queues of `sensor_count` sensors with a nominal `rate` in Hz."""

    def __init__(self, sensor_count: int, rate: float) -> None:
        self.queues = [SensorQueue(index) for index in range(sensor_count)]
        self.is_deferred = False
        """The last `align_queues` selected nothing because a message may be lost or delayed."""
        self._period = 1 / rate
        self._period_ns = self._period * NS_PER_SECOND
        self._suspects_surplus = self._has_frame = False
        self._arrival_frame_count = 0

    def get_sensor_timeout(self) -> float:
        """Return the seconds without a message after which a sensor has timed out."""
        period = max(self._period, self._estimate_period(ARRIVAL))
        return max(MIN_SENSOR_TIMEOUT, SENSOR_TIMEOUT_CYCLES * period)

    def align_queues(self, queues: Queues, now: float, *, force: bool) -> Queues:
        """Return the `queues` whose oldest readings form the next frame; [] if undecided.

        No queue may be empty. `now` is in seconds. `force` decides without further messages.
        """
        self.is_deferred = False
        if members := self._select_members(queues, now, force):
            self._has_frame = True
            self._arrival_frame_count -= 1
        return members

    def _select_members(self, queues: Queues, now: float, force: bool) -> Queues:
        stamps = [queue.pending[0][STAMP] for queue in queues]
        steps = list(map(sub, stamps, [queue.last_stamp for queue in queues]))
        min_step, span = min(steps), max(stamps) - min(stamps)
        if min_step < -self._period_ns and not _handle_timestamp_reset(queues, force):
            return []
        if min_step == 0 and 2 * steps.count(0) > len(steps):
            self._arrival_frame_count = COARSE_CLOCK_FRAMES
        if min_step <= 0 or self._arrival_frame_count > 0:
            return self._align_without_stamps(queues, now, force)
        if not span:
            return queues
        has_history = all([queue.last_stamp for queue in queues])  # noqa: C419
        if has_history and 4 * (max(steps) - min_step) < min_step:
            if 3 * span < min(min_step, self._period_ns):
                return queues
            return self._align_by_stamp(queues, now, force)
        period = self._estimate_period(STAMP)
        losses = find_losses_by_stamp(queues, period, self.get_sensor_timeout(), force=force)
        if losses is None:
            return []
        lost, step = losses
        members = self._align_by_stamp([queue for queue in queues if queue not in lost], now, force)
        for queue in lost if members else ():
            queue.last_stamp += step
            queue.last_arrival += step / NS_PER_SECOND
        return members

    def _align_without_stamps(self, queues: Queues, now: float, force: bool) -> Queues:
        losses = find_losses_by_arrival(queues, self._period, now, force=force)
        if losses is None:
            self.is_deferred = True
            return []
        lost, step = losses
        members = self._align_by_arrival([queue for queue in queues if queue not in lost])
        if lost and members:
            stamp_step = median_high([q.pending[0][STAMP] - q.last_stamp for q in members])
            for queue in lost:
                queue.last_arrival += step
                if queue.last_stamp:
                    queue.last_stamp = min(queue.last_stamp + stamp_step, queue.pending[0][STAMP])
        return members

    def _estimate_period(self, clock: int) -> float:
        """Return the median of the sensors' periods on `clock`, or 0 if none is known."""
        return median_high([step for q in self.queues if (step := q.estimate_period(clock))] or [0])

    def _align_by_stamp(self, queues: Queues, now: float, force: bool) -> Queues:
        while True:
            first, newest, gap = _measure_spread(queues, STAMP)
            oldest = first.pending[0][STAMP]
            if oldest == newest:
                return queues
            period, lag = first.estimate_period(STAMP), newest - first.pending[-1][STAMP]
            if lag > 0.3 * NS_PER_SECOND and lag > 2.5 * max(period, self._period_ns):
                # This sensor has a different clock.
                return self._align_without_stamps(queues, now, force)
            if not period:
                return queues if force or 2 * (newest - oldest) < self._period_ns else []
            successor = first.pending[1][STAMP] if len(first.pending) > 1 else oldest + period
            if successor <= oldest or not _is_surplus(successor - newest, gap, period):
                return queues
            first.drop_oldest_reading()
            if not first.pending:
                return []

    def _align_by_arrival(self, queues: Queues) -> Queues:
        # Before the first frame the queues start in different cycles, so one failure suffices.
        may_drop, self._suspects_surplus = self._suspects_surplus or not self._has_frame, False
        while True:
            first, newest, gap = _measure_spread(queues, ARRIVAL)
            period = first.estimate_arrival_period(self._period)
            if not _is_surplus(first.pending[0][ARRIVAL] + period - newest, gap, period):
                if may_drop:  # A faster sensor has surplus readings in the next cycle too.
                    periods = [queue.estimate_arrival_period(self._period) for queue in queues]
                    self._suspects_surplus |= median_high(periods) > 1.2 * min(periods)
                return queues
            self._suspects_surplus = True
            if not may_drop:
                return queues
            first.drop_oldest_reading()
            if not first.pending:
                return []


def _handle_timestamp_reset(queues: Queues, force: bool) -> bool:
    """Drop the incomplete cycle from `queues` after a timestamp decreases.

    Return False if more messages are required.
    """
    not_reset = [queue for queue in queues if 0 < queue.last_stamp < queue.pending[0][STAMP]]
    if not force and any(len(queue.pending) < 2 for queue in not_reset):
        return False
    for queue in not_reset:
        if len(queue.pending) > 1 and queue.pending[1][STAMP] < queue.last_stamp:
            queue.pending.popleft()
    return True


def _measure_spread(queues: Queues, clock: int) -> tuple[SensorQueue, float, float]:
    """Return the earliest queue, the latest time and the widest gap among the oldest readings."""
    times = [queue.pending[0][clock] for queue in queues]
    ordered = sorted(times)
    gap = max(map(sub, ordered[1:], ordered), default=0)
    return queues[times.index(ordered[0])], ordered[-1], gap


def _is_surplus(successor_gap: float, widest_gap: float, period: float) -> bool:
    """The widest gap separates two cycles. The margin preserves evenly staggered sensors."""
    return successor_gap <= 0 or successor_gap + period / 4 < widest_gap
