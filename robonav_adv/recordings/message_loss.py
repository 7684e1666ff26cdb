"""Detects the sensors that lost their message of the current cycle.

Such a sensor's oldest queued reading belongs to the next cycle. Each function returns those
sensors, or None if the decision requires a message that has not arrived yet.
"""

from statistics import median_high

from robonav_adv.recordings.sensor_queue import ARRIVAL, STAMP, Queues, SensorQueue
from robonav_adv.recordings.serialization import NS_PER_SECOND

MIN_EXCESS_STEP = 0.7
"""Periods by which a sensor's step must exceed that of the others to count as a lost message."""
BURST_WINDOW = 0.35
"""Periods within which a delayed message is followed by its successor."""

Losses = tuple[set[SensorQueue], float] | None


def find_losses_by_stamp(queues: Queues, period: float, timeout: float, *, force: bool) -> Losses:
    """Return the sensors whose stamp skips a cycle, and the others' step in nanoseconds.

    A stamp that skips a cycle although no message was lost is corrected in place. `period` is in
    nanoseconds and `timeout` in seconds. With `force`, the result is never None.
    """
    steps = {q: q.pending[0][STAMP] - q.last_stamp for q in queues if q.last_stamp}
    regular = [queue for queue in steps if queue.estimate_period(STAMP) > 0.8 * period]
    if not regular or max(steps.values()) < (1 + MIN_EXCESS_STEP) * min(steps.values()):
        return set(), 0
    reference = min(regular, key=steps.__getitem__)
    step = max(steps[reference], round(period))
    reference_stamp, reference_arrival, _ = reference.pending[0]
    # The timeout readmits a sensor whose clock was set forward.
    skipping = {
        queue
        for queue in steps
        if steps[queue] > step + MIN_EXCESS_STEP * period
        and queue.pending[0][STAMP] > reference_stamp
        and queue.pending[0][ARRIVAL] > reference_arrival - timeout
    }
    if not skipping:
        return skipping, step
    first_arrival = min(queue.pending[0][ARRIVAL] for queue in queues)
    is_early = {q: _has_premature_stamp(q, first_arrival, period / NS_PER_SECOND) for q in skipping}
    if None in is_early.values() and not force:
        return None
    newest_stamp = max(queue.pending[0][STAMP] for queue in queues if queue not in skipping)
    for queue in filter(is_early.get, skipping):
        queue.pending[0] = (int(newest_stamp), *queue.pending[0][1:])
    return {queue for queue in skipping if not is_early[queue]}, step


def _has_premature_stamp(queue: SensorQueue, first_arrival: float, period: float) -> bool | None:
    """Return whether `queue`'s oldest reading is of this cycle despite its stamp; None if unknown.

    `first_arrival` is that of the cycle's first reading, and `period` is in seconds.
    """
    stamp, arrival, _ = queue.pending[0]
    if len(queue.pending) > 1:
        stamp_step = (queue.pending[1][STAMP] - stamp) / NS_PER_SECOND
        if 0 <= stamp_step < period / 2:
            return True
    elif queue.get_arrival_step() < period / 2:  # A burst: the arrival time is no evidence.
        return None
    return abs(queue.get_arrival_step() - period) < period / 2 and arrival < first_arrival + period


def find_losses_by_arrival(queues: Queues, nominal: float, now: float, *, force: bool) -> Losses:
    """Return the sensors whose arrival skips a cycle, and the others' step in seconds.

    The `nominal` period and `now` are in seconds. With `force`, the result is never None.
    """
    steps = {queue: step for queue in queues if (step := queue.get_arrival_step()) >= 0}
    if not steps or max(steps.values()) <= (1 + MIN_EXCESS_STEP) * min(steps.values()):
        return set(), 0
    periods = {queue: queue.estimate_arrival_period(nominal) for queue in steps}
    period = median_high(periods.values())
    step = max(period, min(steps[queue] for queue in steps if periods[queue] > 0.8 * period))
    first_arrival = min(queue.pending[0][ARRIVAL] for queue in queues)
    max_step, burst_window, lost = step + MIN_EXCESS_STEP * period, BURST_WINDOW * period, set()
    for queue in steps:
        arrival = queue.pending[0][ARRIVAL]
        if steps[queue] <= max_step or arrival < first_arrival + burst_window:
            continue
        if len(queue.pending) > 1:
            if queue.pending[1][ARRIVAL] > arrival + burst_window:
                lost.add(queue)
        elif force or now > arrival + burst_window:
            lost.add(queue)
        else:
            return None
    return lost, step
