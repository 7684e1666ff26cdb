"""Frame assembly under the timing of real drivers. Each reading encodes its cycle number."""

import random
import struct
from itertools import pairwise, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from robonav_adv.recordings import synchronizer
from robonav_adv.recordings.synchronizer import FrameAssembler

from support.bags import RANGE, SECOND, create_range, create_sample_robot, to_cdr

SENSOR_COUNT, CYCLE_COUNT, PERIOD = 6, 40, 0.1
ROBOTS = {count: create_sample_robot(count, max_range=1000) for count in (2, SENSOR_COUNT)}
RANGE_TEMPLATE = to_cdr(create_range(0, 0.0, min_range=0.0, max_range=1e4))
STAGGERS = {"together": 0, "staggered": 0.002, "in turn": PERIOD / SENSOR_COUNT}
every_stagger = pytest.mark.parametrize("stagger", STAGGERS.values(), ids=STAGGERS)


def create_events(stagger=0.0, sensor_count=SENSOR_COUNT, cycles=CYCLE_COUNT, period=PERIOD):
    """Return events of (arrival, sensor, stamp, cycle), with times in seconds."""
    times = [
        (5 + c * period + s * stagger, s, c) for c in range(cycles) for s in range(sensor_count)
    ]
    return [(time, sensor, time, cycle) for time, sensor, cycle in times]


class AssemblerRun:
    """An assembler with a timer, as in the sonar node."""

    def __init__(self, events, sensor_count=SENSOR_COUNT):
        self.assembler = FrameAssembler(ROBOTS[sensor_count])
        handlers = [self.assembler.create_handler(topic, RANGE) for topic in self.assembler.topics]
        self.frames, self.emit_times = [], []
        self.now = min(event[0] for event in events)
        for arrival, sensor, stamp, cycle in sorted(events, key=lambda event: event[0]):
            self.advance_clock(arrival)
            data = bytearray(RANGE_TEMPLATE)
            struct.pack_into("<iI", data, 4, *divmod(round(stamp * SECOND), SECOND))
            struct.pack_into("<f", data, len(data) - 8, cycle + 1)
            self.store_frames(handlers[sensor](bytes(data), arrival), arrival)
        self.cycles = [[value - 1 for value in frame.ranges] for frame in self.frames]
        assert all(a.stamp < b.stamp for a, b in pairwise(self.frames))

    def advance_clock(self, time):
        while self.now + 0.05 <= time:
            self.now += 0.05
            self.store_frames(self.assembler.flush_expired_frames(self.now), self.now)

    def store_frames(self, frames, now):
        self.frames += frames
        self.emit_times += [now] * len(frames)

    def get_stale(self):
        return {n: frame.stale for n, frame in enumerate(self.frames) if frame.stale}


def create_frames(cycles=range(CYCLE_COUNT), sensor_count=SENSOR_COUNT):
    return [[cycle] * sensor_count for cycle in cycles]


STAMP_FUNCTIONS = {
    "true": lambda stamp, sensor: stamp,
    "zero": lambda stamp, sensor: 0,
    "constant": lambda stamp, sensor: 77,
    "coarse clock": lambda stamp, sensor: stamp // 0.37 * 0.37,
    "looping": lambda stamp, sensor: 5 + (stamp - 4.9999) % 1.3,
    "one unstamped": lambda stamp, sensor: 0 if sensor == 2 else stamp,
    "a clock each": lambda stamp, sensor: stamp + 150 * (sensor * 5 % 7),
    "clock set forward": lambda stamp, sensor: stamp + 1000 * (stamp > 6.9999),
}
every_stamp_mode = pytest.mark.parametrize(
    "map_stamp", STAMP_FUNCTIONS.values(), ids=STAMP_FUNCTIONS
)


def replace_stamps(events, map_stamp):
    return [
        (time, sensor, map_stamp(stamp, sensor), cycle) for time, sensor, stamp, cycle in events
    ]


@every_stagger
@every_stamp_mode
def test_cycle_becomes_one_frame_with_any_stamps(stagger, map_stamp):
    run = AssemblerRun(replace_stamps(create_events(stagger), map_stamp))
    assert run.cycles == create_frames()
    assert not run.get_stale()


@every_stagger
def test_frame_has_newest_stamp_and_no_delay(stagger):
    last = [time for time, sensor, _, _ in create_events(stagger) if sensor == SENSOR_COUNT - 1]
    run = AssemblerRun(create_events(stagger))
    assert [frame.stamp for frame in run.frames] == [round(time * SECOND) for time in last]
    assert run.emit_times[1:] == last[1:]


@every_stagger
@every_stamp_mode
@pytest.mark.parametrize("order", [1, -1])
def test_burst_loses_nothing_when_ordered_by_topic(stagger, map_stamp, order):
    events = replace_stamps(create_events(stagger), map_stamp)
    delayed = sorted((e for e in events if 10 <= e[3] < 30), key=lambda e: order * e[1])
    burst = [(7.99 + n * 5e-5, *event[1:]) for n, event in enumerate(delayed)]
    run = AssemblerRun([e for e in events if not 10 <= e[3] < 30] + burst)
    assert run.cycles == create_frames()
    assert not run.get_stale()


@every_stagger
@given(st.integers(0, 10**6))
def test_frames_are_independent_of_topic_interleaving(stagger, seed):
    queues = [
        [e for e in create_events(stagger) if e[1] == sensor] for sensor in range(SENSOR_COUNT)
    ]
    order = [sensor for sensor in range(SENSOR_COUNT) for _ in range(CYCLE_COUNT)]
    random.Random(seed).shuffle(order)
    events = [(n * 1e-4, *queues[sensor].pop(0)[1:]) for n, sensor in enumerate(order)]
    assert AssemblerRun(events).cycles == create_frames()


@every_stagger
@pytest.mark.parametrize("sensors", [[0], [1], [5], [0, 1, 2], [0, 1, 3, 4, 5]], ids=str)
@pytest.mark.parametrize("lost", [[10], [10, 11], [10, 11, 12], [10, 12]], ids=str)
def test_lost_message_affects_one_frame(stagger, sensors, lost):
    run = AssemblerRun(
        [e for e in create_events(stagger) if not (e[1] in sensors and e[3] in lost)]
    )
    assert run.get_stale() == dict.fromkeys(lost, tuple(sensors))
    complete = [cycle for cycle in range(CYCLE_COUNT) if cycle not in lost]
    assert [run.cycles[cycle] for cycle in complete] == create_frames(complete)
    assert run.cycles[10] == [9 if sensor in sensors else 10 for sensor in range(SENSOR_COUNT)]


def test_lost_message_affects_one_frame_with_two_sensors():
    run = AssemblerRun(
        [e for e in create_events(0.002, sensor_count=2) if e[1::2] != (1, 10)], sensor_count=2
    )
    assert run.cycles == [
        *create_frames(range(10), 2),
        [10, 9],
        *create_frames(range(11, CYCLE_COUNT), 2),
    ]


@every_stagger
@pytest.mark.parametrize(
    "stamp_mode", ["zero", "constant", "coarse clock", "one unstamped", "a clock each"]
)
@pytest.mark.parametrize("sensors", [[0], [2], [3], [5], [0, 1, 2], [0, 1, 3, 4, 5]], ids=str)
@pytest.mark.parametrize("lost", [[10], [13], [10, 11], [10, 12]], ids=str)
def test_lost_message_affects_one_frame_without_usable_stamps(stagger, stamp_mode, sensors, lost):
    events = [e for e in create_events(stagger) if not (e[1] in sensors and e[3] in lost)]
    run = AssemblerRun(replace_stamps(events, STAMP_FUNCTIONS[stamp_mode]))
    assert run.get_stale() == dict.fromkeys(lost, tuple(sensors))
    expected = create_frames()
    for cycle, sensor in product(lost, sensors):
        expected[cycle][sensor] = expected[cycle - 1][sensor]
    assert run.cycles == expected


@every_stagger
@pytest.mark.parametrize("delay", [0.08, 0.1, 0.15, 0.2, 0.3])
@pytest.mark.parametrize("first_delayed", [61, 63, 65])
def test_delayed_messages_are_not_lost_with_zero_stamps(stagger, delay, first_delayed):
    events = create_events(stagger)
    resume_time = events[first_delayed][0] + delay
    events[first_delayed:] = [(max(e[0], resume_time), *e[1:]) for e in events[first_delayed:]]
    run = AssemblerRun(replace_stamps(events, STAMP_FUNCTIONS["zero"]))
    assert (run.cycles, run.get_stale()) == (create_frames(), {})


@every_stagger
@pytest.mark.parametrize("sensors", [[0], [5], [3, 4, 5], [1, 2, 3, 4, 5]], ids=str)
@pytest.mark.parametrize("offset", [PERIOD, -PERIOD, 1000])
def test_displaced_stamp_corrupts_no_frame(stagger, sensors, offset):
    events = [
        (time, sensor, stamp + offset * (sensor in sensors and cycle % 5 == 2), cycle)
        for time, sensor, stamp, cycle in create_events(stagger)
    ]
    run = AssemblerRun(events)
    assert (run.cycles, run.get_stale()) == (create_frames(), {})


@every_stagger
@pytest.mark.parametrize("stamp_mode", ["true", "zero"])
@pytest.mark.parametrize("speed", [1.05, 1.5, 2, 3, 10])
@pytest.mark.parametrize("sensor_count", [2, SENSOR_COUNT])
def test_faster_sensor_causes_no_lag(stagger, stamp_mode, speed, sensor_count):
    times = [n * PERIOD / speed for n in range(round(CYCLE_COUNT * speed))]
    fast = [(5 + time, 0, 5 + time, time / PERIOD) for time in times]
    events = fast + [event for event in create_events(stagger, sensor_count) if event[1]]
    run = AssemblerRun(replace_stamps(events, STAMP_FUNCTIONS[stamp_mode]), sensor_count)
    assert [frame[1:] for frame in run.cycles[:38]] == create_frames(range(38), sensor_count - 1)
    assert not run.get_stale()
    lag = max(abs(frame[0] - frame[1]) for frame in run.cycles[3:])
    assert lag < (1.01 if stamp_mode == "true" else 1.6)


def test_slower_sensor_repeats_last_reading():
    run = AssemblerRun([event for event in create_events() if event[1] != 2 or event[3] % 2 == 0])
    assert run.cycles == [[c, c, c - c % 2, c, c, c] for c in range(CYCLE_COUNT - 1)]


@pytest.mark.parametrize("stagger", [0, 0.002])
@pytest.mark.parametrize("start", [1, 3, 5, 8, 20])
def test_first_frame_is_complete_when_starting_mid_cycle(stagger, start):
    first = -(-start // SENSOR_COUNT)
    assert AssemblerRun(create_events(stagger)[start:]).cycles == create_frames(
        range(first, CYCLE_COUNT)
    )


def test_first_frame_is_complete_with_late_topics():
    run = AssemblerRun([event for event in create_events(0.002) if event[3] >= event[1] % 4])
    assert run.cycles == create_frames(range(3, CYCLE_COUNT))


@pytest.mark.parametrize("period", [0.01, 0.03, 0.4, 2])
def test_frames_align_when_rate_differs_from_robot_file(period):
    run = AssemblerRun(create_events(period / SENSOR_COUNT, period=period))
    assert [set(frame) <= {c, c + 1} for c, frame in enumerate(run.cycles[-30:], 10)] == [True] * 30
    assert not any(frame.stale for frame in run.frames[-30:])


@given(st.integers(0, 10**6))
def test_frames_align_with_jitter(seed):
    jitter = random.Random(seed).uniform
    events = [
        (t + jitter(0, 0.03), s, t + jitter(0, 0.03), c) for t, s, _, c in create_events(0.002)
    ]
    assert AssemblerRun(events).cycles == create_frames()


@every_stagger
@pytest.mark.parametrize("stamp_mode", ["true", "zero"])
@pytest.mark.parametrize("failed", [0, 3, 5])
def test_frames_continue_when_sensor_never_publishes(stagger, stamp_mode, failed):
    run = AssemblerRun(
        replace_stamps(
            [e for e in create_events(stagger) if e[1] != failed], STAMP_FUNCTIONS[stamp_mode]
        )
    )
    assert run.cycles == [
        [999 if s == failed else c for s in range(SENSOR_COUNT)] for c in range(CYCLE_COUNT)
    ]
    assert run.get_stale() == dict.fromkeys(range(CYCLE_COUNT), (failed,))
    assert (
        run.assembler.get_unseen_sensors()
        == run.assembler.get_timed_out_sensors(run.now)
        == (failed,)
    )
    assert run.emit_times[0] < 5.7
    assert run.emit_times[7:] == [frame.arrival_time for frame in run.frames[7:]]


@pytest.mark.parametrize("stagger", [0, 0.002])
@pytest.mark.parametrize("stamp_mode", ["true", "zero"])
@pytest.mark.parametrize("failed", [0, 3, 5])
def test_sensor_rejoins_after_timeout(stagger, stamp_mode, failed):
    events = [e for e in create_events(stagger) if e[1] != failed or not 10 <= e[3] < 25]
    run = AssemblerRun(replace_stamps(events, STAMP_FUNCTIONS[stamp_mode]))
    assert [frame[failed] for frame in run.cycles[10:25]] == [9] * 15
    assert set(range(10, 25)) <= set(run.get_stale()) <= set(range(10, 26))
    assert len(run.frames) == CYCLE_COUNT
    assert run.cycles[28:] == create_frames(range(28, CYCLE_COUNT))
    assert run.assembler.get_timed_out_sensors(run.now) == run.assembler.get_unseen_sensors() == ()


@every_stagger
def test_frames_realign_after_late_delivery(stagger):
    delayed = [
        (7.5, *e[1:]) if e[1] == 2 and 10 <= e[3] < 25 else e for e in create_events(stagger)
    ]
    run = AssemblerRun(sorted(delayed, key=lambda event: event[3]))
    assert run.cycles[27:] == create_frames(range(27, CYCLE_COUNT))


def test_frames_realign_after_one_clock_jumps():
    for shift in (1000, -4):
        run = AssemblerRun(
            [(t, s, t + shift * (s == 2 and c >= 10), c) for t, s, _, c in create_events(0.002)]
        )
        assert run.cycles[-20:] == create_frames(range(20, CYCLE_COUNT))


@pytest.mark.parametrize("stagger", [0, 0.002])
def test_frames_realign_when_loop_restarts_mid_cycle(stagger):
    first_loop = create_events(stagger, cycles=21)[:-3]
    run = AssemblerRun(
        first_loop + [(time + 2.1, *rest) for time, *rest in create_events(stagger, cycles=20)]
    )
    assert run.cycles == create_frames(range(20)) * 2


def test_pause_of_all_sensors_yields_no_frames():
    run = AssemblerRun(
        [(time + 60 * (c >= 10), s, stamp, c) for time, s, stamp, c in create_events(0.002)]
    )
    assert run.cycles == create_frames()
    run.advance_clock(run.now + 5)
    assert len(run.frames) == CYCLE_COUNT
    assert run.assembler.get_timed_out_sensors(run.now) == tuple(range(SENSOR_COUNT))


def test_timeout_is_deferred_after_blocked_caller():
    run = AssemblerRun(create_events()[:-3])
    assert not run.assembler.flush_expired_frames(run.now + 3)
    assert [frame.stale for frame in run.assembler.flush_expired_frames(run.now + 3.05)] == [
        (3, 4, 5)
    ]


def test_queues_are_bounded_without_timer(monkeypatch):
    monkeypatch.setattr(synchronizer, "MAX_QUEUE_LENGTH", 10)
    run = AssemblerRun([(0, *event[1:]) for event in create_events() if event[1]])
    assert [frame[1:] for frame in run.cycles] == create_frames(sensor_count=SENSOR_COUNT - 1)


@given(st.integers(0, 10**6))
def test_frames_realign_after_random_messages(seed):
    rng = random.Random(seed)
    random_events = [
        (rng.uniform(2, 4.9), rng.randrange(SENSOR_COUNT), rng.choice([0, 3, 99]) * n / 50, 500)
        for n in range(rng.randrange(120))
    ]
    run = AssemblerRun(random_events + create_events(0.002))
    assert run.cycles[-25:] == create_frames(range(15, CYCLE_COUNT))
    assert run.assembler.flush_frames(run.now) == []
