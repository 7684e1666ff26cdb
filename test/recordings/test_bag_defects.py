"""Bags with late topics, wrong record lengths and single malformed messages."""

import re
import struct
from contextlib import closing

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.recordings import BagWriter
from robonav_adv.recordings.bags import reader

from support.bags import (
    NOETIC,
    SECOND,
    create_point_cloud,
    create_random_recording,
    create_range,
    create_sample_robot,
    create_scan,
    create_string,
    create_twist,
    generate_bag_messages,
    save_bag,
    to_cdr,
)

EXPECTED = create_random_recording(40)
PERIOD = SECOND // 10


def write_records(path, records):
    """Write (time, topic, message, optional replacement bytes) `records` as a bag."""
    with closing(BagWriter(path)) as writer:
        for time, topic, message, *replacement in sorted(records, key=lambda record: record[0]):
            writer.add_topic(topic, message.__msgtype__)
            writer.write_message(topic, replacement[0] if replacement else to_cdr(message), time)
    return path


def write_late_topics(path, start_cycles, has_stamps=True):
    records = []
    for (cycle, index), value in np.ndenumerate(EXPECTED.ranges):
        time = SECOND + cycle * PERIOD + index * 10**5
        if cycle >= start_cycles[index]:
            records.append(
                (time, f"/sonar/us{index + 1}", create_range(time if has_stamps else 0, value))
            )
    return write_records(path, records)


@pytest.mark.parametrize("has_stamps", [True, False])
@pytest.mark.parametrize("start_cycles", [[0] * 12 + [18] * 12, [18] + [0] * 23, range(24)])
def test_bag_starts_at_first_complete_cycle(tmp_path, start_cycles, has_stamps):
    recording = ra.read_recording(write_late_topics(tmp_path / "bag", start_cycles, has_stamps))
    assert np.array_equal(recording.ranges, EXPECTED.ranges[max(start_cycles) :])
    assert recording.stale is None
    assert "incomplete cycles before it were skipped" in recording.notes[0]


def test_topic_is_stale_until_it_starts_after_startup_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "STARTUP_TIMEOUT", 1.0)
    recording = ra.read_recording(write_late_topics(tmp_path / "bag", [30] + [0] * 23))
    assert np.argwhere(recording.stale).tolist() == [[cycle, 0] for cycle in range(30)]
    assert np.array_equal(recording.ranges[~recording.stale], EXPECTED.ranges[~recording.stale])


@pytest.mark.parametrize("field", ["data_len", "header_len"])
def test_ros1_bag_yields_all_chunks_with_corrupt_index_record(tmp_path, field):
    path = save_bag(tmp_path / "run.bag", generate_bag_messages(EXPECTED, NOETIC), store=NOETIC)
    data = bytearray(path.read_bytes())
    matches = list(re.finditer(rb"\x04\0\0\0op=\x04", data))
    assert len(matches) > 50
    for match in matches:
        (header_length,) = struct.unpack_from("<I", data, match.start() - 4)
        offset = match.start() + (header_length if field == "data_len" else -4)
        struct.pack_into("<I", data, offset, struct.unpack_from("<I", data, offset)[0] // 12 * 20)
    path.write_bytes(data)
    recording = ra.read_recording(path)
    assert np.array_equal(recording.ranges, EXPECTED.ranges)
    assert bool(recording.notes) == (field == "header_len")


def test_ros1_bag_yields_all_chunks_when_header_declares_too_few(tmp_path):
    path = save_bag(tmp_path / "run.bag", generate_bag_messages(EXPECTED, NOETIC), store=NOETIC)
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"chunk_count=") + len(b"chunk_count="), 2)
    path.write_bytes(data)
    recording = ra.read_recording(path)
    assert np.array_equal(recording.ranges, EXPECTED.ranges)
    assert "corrupt" in recording.notes[0]


SCAN = create_scan(1, [1, 2], 0, np.pi)
CLOUD = create_point_cloud(1, [(1, 0), (-2, 0)])
LABEL, COMMAND = create_string("go"), create_twist(1, 0)


@pytest.mark.parametrize(
    ("message", "topic", "malformed"),
    [
        (create_range(1, 1), "/sonar", (create_range(1, 1), b"")),
        (create_range(1, 1), "/sonar", (create_range(1, 1, "corrupt"),)),
        (create_range(1, 1), "/sonar", (create_range(1, 1, max_range=900),)),
        (SCAN, "/sonar", (SCAN, to_cdr(SCAN)[:30])),
        (SCAN, "/sonar", (create_scan(1, []),)),
        (SCAN, "/another_sonar", (create_range(1, 1), b"")),
        (CLOUD, "/sonar", (CLOUD, to_cdr(CLOUD)[:30])),
        (CLOUD, "/sonar", (create_point_cloud(1, [(1, 1)] * 7),)),
        (SCAN, "/label", (LABEL, b"")),
        (SCAN, "/label", (LABEL, to_cdr(LABEL).replace(b"go", b"\xff\x01"))),
        (SCAN, "/truth", (LABEL, b"")),
        (SCAN, "/base/cmd", (COMMAND, b"")),
        (SCAN, "/cmd_vel", (COMMAND, b"")),
    ],
)
def test_robot_template_ignores_one_malformed_message(tmp_path, message, topic, malformed):
    topics = {"/sonar": message, "/label": LABEL, "/base/cmd": COMMAND}
    records = [(n * PERIOD, *item) for n in range(1, 9) for item in topics.items()]
    expected = ra.inspect(write_records(tmp_path / "a/bag", records))["robot_file"]
    path = write_records(tmp_path / "b/bag", [(0, topic, *malformed), *records])
    assert "name: go" in expected
    ra.inspect(path, draft=tmp_path / "actual.yaml")
    (tmp_path / "expected.yaml").write_text(expected)
    assert ra.load_robot(tmp_path / "actual.yaml") == ra.load_robot(tmp_path / "expected.yaml")


@pytest.mark.parametrize(
    ("topic", "message", "malformed_data"),
    [
        ("/ground_truth", LABEL, b""),
        ("/ground_truth", LABEL, to_cdr(LABEL).replace(b"go", b"\xff\xfe")),
        ("/cmd_vel", COMMAND, b""),
    ],
)
def test_malformed_ground_truth_unlabels_one_frame(tmp_path, topic, message, malformed_data):
    records = [(n * PERIOD + 1, "/sonar/us1", create_range(n * PERIOD + 1, 1)) for n in range(3)]
    records += [(0, topic, message), (PERIOD, topic, message, malformed_data)]
    records += [(2 * PERIOD, topic, message)]
    if topic == "/cmd_vel":
        records.append((0, "/ground_truth", LABEL, b""))
    robot = create_sample_robot(1, actions=[{"name": "go", "linear": 1, "angular": 0}])
    recording = ra.read_recording(write_records(tmp_path / "bag", records), robot=robot)
    assert recording.labels.tolist() == ["go", "", "go"]


def test_recorded_run_is_read_despite_malformed_messages(tmp_path):
    frames = [[1], [1, 2], [np.nan, 3]]
    records = [
        (n, "/robonav_adv/live/frame", create_scan(n, row)) for n, row in enumerate(frames, 1)
    ]
    records.append((0, "/sonar/us1", create_range(1, 1), b""))
    recording = ra.read_recording(
        write_records(tmp_path / "bag", records), robot=create_sample_robot(2)
    )
    assert recording.ranges.tolist() == [[1, 2], [1, 3]]
    assert np.argwhere(recording.stale).tolist() == [[1, 0]]
