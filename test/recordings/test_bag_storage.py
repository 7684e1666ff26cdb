"""Intact, truncated and corrupt bags in every storage format."""

import re
import shutil
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.writer import CompressionType, IndexType, Writer

import robonav_adv as ra
from robonav_adv import limits
from robonav_adv.recordings.bags.storage import ZSTD_MAGIC

from support.bags import (
    HUMBLE,
    JAZZY,
    NOETIC,
    SECOND,
    assert_frames_equal,
    create_random_recording,
    create_sample_robot,
    create_scan,
    generate_bag_messages,
    save_bag,
    to_cdr,
)

EXPECTED = create_random_recording(40)
FORMATS = {
    "mcap": ("MCAP", None, JAZZY),
    "mcap, zstd chunks": ("MCAP", "STORAGE", JAZZY),
    "mcap, zstd file": ("MCAP", "FILE", JAZZY),
    "humble sqlite3": ("SQLITE3", None, HUMBLE),
    "sqlite3, zstd file": ("SQLITE3", "FILE", HUMBLE),
    "sqlite3, zstd messages": ("SQLITE3", "MESSAGE", JAZZY),
    "ros1": (None, None, NOETIC),
    "ros1, bz2": (None, "BZ2", NOETIC),
    "ros1, lz4": (None, "LZ4", NOETIC),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The storage file of each format."""
    paths = {}
    for name, (storage, compression, store) in FORMATS.items():
        path = tmp_path_factory.mktemp("bag") / ("run #1?" if storage == "MCAP" else "run")
        path = path if storage else path.with_suffix(".bag")
        save_bag(path, generate_bag_messages(EXPECTED, store), storage, compression, store)
        paths[name] = next(path.glob("run*")) if storage else path
    return paths


@pytest.mark.parametrize("bag_format", FORMATS)
def test_bag_is_read_as_directory_and_as_file(files, bag_format):
    for path in (files[bag_format], files[bag_format].parent):
        recording = ra.read_recording(path)
        assert_frames_equal(recording, EXPECTED)
        assert recording.times == pytest.approx(np.arange(40) / 10)
        assert (recording.notes, recording.stale) == ((), None)


@pytest.mark.parametrize(
    "bag_format", [bag_format for bag_format in FORMATS if "zstd" not in bag_format]
)
@pytest.mark.parametrize("zeros", [False, True], ids=["shorter", "ends in zeros"])
@pytest.mark.parametrize("fraction", [0.55, 0.6, 0.71])
def test_truncated_file_yields_intact_frames_with_note(
    files, tmp_path, bag_format, fraction, zeros
):
    data = files[bag_format].read_bytes()
    path = tmp_path / files[bag_format].name
    path.write_bytes(data[: int(len(data) * fraction)].ljust(len(data) if zeros else 0, b"\0"))
    recording = ra.read_recording(path)
    assert len(recording) >= 12
    assert_frames_equal(recording, EXPECTED, slice(len(recording)))
    assert "truncated" in recording.notes[0]


@pytest.mark.parametrize("bag_format", FORMATS)
@given(st.floats(0, 1), st.binary(min_size=1, max_size=40), st.booleans())
def test_corrupt_file_yields_frames_or_input_error(files, bag_format, fraction, garbage, in_header):
    data = files[bag_format].read_bytes()
    offset = int(fraction * (300 if in_header else len(data)))
    path = files[bag_format].parent.parent / f"corrupt{files[bag_format].suffix}.active"
    path.write_bytes(data[:offset] + garbage + data[offset + len(garbage) :])
    try:
        recording = ra.read_recording(path)
        assert len(recording) <= len(EXPECTED) or recording.stale.any()
    except ra.InputError as error:
        assert "bag" in str(error) or path.name in str(error)
    finally:
        path.unlink()


def test_sqlite_rows_are_recovered_without_interior_pages(tmp_path):
    robot, beams = create_sample_robot(4, message="scan", topic="scan"), np.full(2000, 2.0)
    scans = [create_scan(n + 1, beams + n / 64, 0, np.pi / 1000) for n in range(30)]
    bag = save_bag(tmp_path / "b", [(n, "/scan", m) for n, m in enumerate(scans)], "SQLITE3")
    with closing(sqlite3.connect(bag / "b.db3")) as db:
        (root,) = db.execute(
            "SELECT rootpage FROM sqlite_master WHERE name = 'messages'"
        ).fetchone()
    with (bag / "b.db3").open("r+b") as file:
        file.seek((root - 1) * 4096)
        file.write(bytes(4096))
    recording = ra.read_recording(bag, robot=robot)
    assert recording.ranges.tolist() == [[2 + n / 64] * 4 for n in range(30)]
    assert "corrupt" in recording.notes[0]


def test_split_bag_is_merged_and_checked_against_metadata(tmp_path):
    messages, bag = list(generate_bag_messages(EXPECTED)), tmp_path / "bag"
    bag.mkdir()
    for part in range(11):
        source = save_bag(tmp_path / f"p_{part}", messages[part * 91 : part * 91 + 91])
        shutil.move(source / f"p_{part}.mcap", bag)
    assert_frames_equal(ra.read_recording(bag), EXPECTED)
    names = [f"p_{part}.mcap" for part in range(11)]
    metadata = f"rosbag2_bagfile_information: {{message_count: 1000, relative_file_paths: {names}}}"
    (bag / "metadata.yaml").write_text(metadata)
    assert ra.read_recording(bag / "metadata.yaml").notes == ()
    (bag / "p_10.mcap").unlink()
    recording = ra.read_recording(bag)
    assert_frames_equal(recording, EXPECTED, slice(36))
    assert "p_10.mcap is missing" in recording.notes
    assert "metadata.yaml declares 1,000 messages; found 910" in recording.notes


@pytest.mark.parametrize("bag_format", ["mcap", "humble sqlite3", "ros1"])
def test_bag_is_sorted_when_written_topic_by_topic(tmp_path, bag_format):
    messages = sorted(
        generate_bag_messages(EXPECTED, FORMATS[bag_format][2]), key=lambda message: message[1]
    )
    assert_frames_equal(
        ra.read_recording(save_bag(tmp_path / "run.bag", messages, *FORMATS[bag_format])), EXPECTED
    )


def test_sqlite_rows_are_read_from_write_ahead_log(files, tmp_path):
    database = sqlite3.connect(shutil.copy(files["humble sqlite3"], tmp_path / "live.db3"))
    rows = database.execute("SELECT * FROM messages WHERE id > 500").fetchall()
    database.executescript("DELETE FROM messages WHERE id > 500; PRAGMA journal_mode = WAL")
    database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
    database.commit()
    assert_frames_equal(ra.read_recording(tmp_path / "live.db3"), EXPECTED)
    database.close()


def test_sqlite_file_is_read_with_uri_characters_in_path(files, tmp_path):
    recording = ra.read_recording(shutil.copy(files["humble sqlite3"], tmp_path / "a #1?%20.db3"))
    assert_frames_equal(recording, EXPECTED)
    assert recording.notes == ()


def write_mcap(path, messages, profile="ros2", **options):
    """Write `messages` in chunks of 4 kB. `options` are those of mcap's `Writer`."""
    with path.open("wb") as file:
        writer, channels = Writer(file, chunk_size=4000, **options), {}
        writer.start(profile)
        for time, topic, message in messages:
            if topic not in channels:
                schema = writer.register_schema(message.__msgtype__, "ros2msg", b"")
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            writer.add_message(channels[topic], time, to_cdr(message), time)
        writer.finish()
    return path


@pytest.mark.parametrize(
    "options",
    [
        {"compression": CompressionType.LZ4},
        {"use_chunking": False},
        {"index_types": IndexType.CHUNK},
        {"index_types": IndexType.NONE, "use_statistics": False},
        {"profile": ""},
    ],
    ids=str,
)
def test_intact_mcap_is_read_without_notes_in_any_layout(tmp_path, options):
    messages = sorted(generate_bag_messages(EXPECTED), key=lambda message: message[1])
    recording = ra.read_recording(write_mcap(tmp_path / "run.mcap", messages, **options))
    assert_frames_equal(recording, EXPECTED)
    assert recording.notes == ()


def test_mcap_is_read_past_corrupt_chunk(tmp_path):
    path = write_mcap(tmp_path / "run.mcap", generate_bag_messages(EXPECTED))
    data = bytearray(path.read_bytes())
    offsets = [match.start() for match in re.finditer(re.escape(ZSTD_MAGIC), data)]
    data[offsets[len(offsets) // 2] + 40] ^= 0xFF
    path.write_bytes(data)
    recording = ra.read_recording(path)
    assert np.array_equal(recording.ranges[:15], EXPECTED.ranges[:15])
    assert np.array_equal(recording.ranges[-10:], EXPECTED.ranges[-10:])
    assert "corrupt" in recording.notes[0]
    assert "of 1,000 declared messages were read" in recording.notes[1]


def test_short_read_is_reported_when_no_reader_fails(files, tmp_path):
    data = bytearray(files["mcap"].read_bytes())
    time = SECOND + 2 * SECOND + 5 * 10**6
    # A message record's channel ID precedes its sequence number and two times.
    data[data.index(struct.pack("<2Q", time, time)) - 6] = 200
    chunk_offset = data.index(b"\x06", 17 + struct.unpack_from("<Q", data, 9)[0])
    data[chunk_offset + 33 : chunk_offset + 37] = bytes(4)  # Disable the checksum.
    (tmp_path / "run.mcap").write_bytes(data)
    recording = ra.read_recording(tmp_path / "run.mcap")
    assert recording.notes[0] == "999 of 1,000 declared messages were read"
    assert np.argwhere(recording.stale).tolist() == [[20, 5]]


def test_bag_is_rejected_above_frame_limit(files, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FRAMES", 39)
    with pytest.raises(ra.InputError, match=r"too many frames .*40, and the limit is 39"):
        ra.read_recording(files["mcap"])
