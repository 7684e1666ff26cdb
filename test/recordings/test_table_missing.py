"""Missing measurements in tables and through `convert`."""

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.recordings import write_table

from support.bags import create_random_recording, create_sample_robot


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, no_echo=(), **options):
        (tmp_path / "table.csv").write_text(text)
        return ra.read_recording(
            tmp_path / "table.csv", robot=create_sample_robot(2, no_echo=no_echo), **options
        )

    return read_text


@pytest.mark.parametrize("cell", ["nan", "NaN", "0", "0.000", "-1", "-999.0"])
def test_missing_cell_is_stale_and_holds_previous_reading(read_text, cell):
    recording = read_text(f"left,right\n{cell},1.5\n2.5,{cell}\n{cell},{cell}\n3.5,0.5\n")
    assert recording.ranges.tolist() == [[5, 1.5], [2.5, 1.5], [2.5, 1.5], [3.5, 0.5]]
    assert recording.stale.tolist() == [[1, 0], [0, 1], [1, 1], [0, 0]]
    assert "marked stale: 4, the first in row 2, column 1 (left)" in recording.notes[0]


@pytest.mark.parametrize(
    ("cell", "no_echo"), [("nan", "nan"), ("0", "0"), ("-1", "-1"), ("255", "2.55")]
)
def test_declared_no_echo_value_is_max_range(read_text, cell, no_echo):
    recording = read_text(f"left,right\n150,150\n{cell},-7\n", no_echo, unit="cm")
    assert recording.ranges.tolist() == [[1.5, 1.5], [5, 1.5]]
    assert recording.stale.tolist() == [[0, 0], [0, 1]]


def test_unit_is_suggested_despite_missing_cells(read_text):
    with pytest.raises(ra.InputError, match="suggest `unit` cm"):
        read_text("left,right\n150,nan\n250,nan\n-1,0\n")


def test_zero_is_too_close_in_table_from_released_convert(read_text):
    recording = read_text("US1,US2\n0.25,1.5\n0.0,1.5\n0.0,1.5\n0.125,0.0\n")
    assert recording.ranges.tolist() == [[0.25, 1.5], [0, 1.5], [0, 1.5], [0.125, 0]]
    assert recording.stale is None


@pytest.mark.parametrize(
    ("rows", "stale_count"),
    [("0.25,1.5\n" + "0.0,1.5\n" * 11, 11), ("0.0,1.5\n" * 3, 3), ("0.25,1.50\n0.0,1.5\n", 1)],
    ids=["failure_during_run", "failure_throughout", "other_number_format"],
)
def test_zero_is_missing_despite_header_of_convert(read_text, rows, stale_count):
    assert read_text("US1,US2\n" + rows).stale.sum() == stale_count


def create_stale_recording(robot):
    """Return frames with stale readings, one failed sensor and a long "too close" run."""
    ranges = np.minimum(create_random_recording(40, 4).ranges, robot.max_range)
    ranges[20:35, 2] = 0
    stale = np.random.default_rng(0).random(ranges.shape) < 0.1
    stale[:, 1] = stale[10] = stale[-1, 0] = stale[0, 3] = True
    for index, is_stale in enumerate(stale):
        ranges[index, is_stale] = ranges[index - 1, is_stale] if index else robot.max_range
    return ra.Recording(ranges, stale=stale)


@pytest.mark.parametrize("no_echo", ["", "0", "nan", "nan,0,-1"])
@pytest.mark.parametrize("message", ["range", "scan", "cloud"])
def test_convert_preserves_stale_readings_in_both_directions(tmp_path, message, no_echo):
    topic = None if message == "range" else "/sensors"
    robot = create_sample_robot(4, message=message, topic=topic, no_echo=no_echo or ())
    source = expected = create_stale_recording(robot)
    for name in ("first.csv", "bag", "second.csv"):
        ra.convert(source, tmp_path / name, robot=robot)
        source = tmp_path / name
        actual = ra.read_recording(source, robot=robot)
        assert np.array_equal(actual.stale, expected.stale)
        assert np.array_equal(actual.ranges, expected.ranges)


def test_write_table_writes_stale_as_nan_and_zero_as_negative_infinity(tmp_path):
    recording = ra.Recording([[5.0, 0.0]], stale=np.array([[True, False]]))
    write_table(tmp_path / "table.csv", recording, create_sample_robot(2))
    assert (tmp_path / "table.csv").read_text() == "US1,US2\nnan,-inf\n"
