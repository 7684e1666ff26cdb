"""Column roles and time repair in tables."""

import numpy as np
import pytest

import robonav_adv as ra

from support.bags import create_random_recording, create_sample_robot

RANGES = create_random_recording(12, 3).ranges
TIMES = np.arange(12) / 8
AMBIGUOUS_HEADERS = ["n", "N", "no", "id", "step", "frame", "#", "Unnamed: 1", "t", "ts", "sec"]


@pytest.fixture
def read_columns(tmp_path):
    def read_columns(columns, robot=None, **options):
        rows = [columns, *zip(*columns.values(), strict=True)]
        path = tmp_path / "table.csv"
        path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        return ra.read_recording(path, robot=robot or create_sample_robot(3), **options)

    return read_columns


def create_columns(headers=("left", "front", "right"), ranges=RANGES):
    return dict(zip(headers, ranges.T, strict=True))


@pytest.mark.parametrize("header", AMBIGUOUS_HEADERS)
@pytest.mark.parametrize("has_index_and_time", [False, True])
@pytest.mark.parametrize("unit", ["m", "mm"])
def test_reading_column_is_kept_despite_header(read_columns, header, has_index_and_time, unit):
    ranges = RANGES if unit == "m" else np.rint(RANGES * 1000).astype(int)
    columns = {"index": range(12), "time": TIMES} if has_index_and_time else {}
    recording = read_columns(columns | create_columns((header, "e", "w"), ranges), unit=unit)
    assert np.array_equal(recording.ranges, RANGES)
    assert recording.times == (pytest.approx(TIMES) if has_index_and_time else None)
    assert recording.notes == ()


@pytest.mark.parametrize("header", ["t", "time", "n", "target", "action"])
def test_robot_sensor_name_takes_precedence_over_other_roles(read_columns, header):
    names = (header, "e", "w")
    sensors = [{"degrees": 90 * index, "frame_id": name} for index, name in enumerate(names)]
    ranges = np.sort(RANGES, axis=0)
    columns = {"battery": [3.7] * 12} | create_columns(names, ranges)
    recording = read_columns(columns, create_sample_robot(3, sonars=sensors))
    assert np.array_equal(recording.ranges, ranges)
    assert (recording.times, recording.labels) == (None, None)


@pytest.mark.parametrize("header", ["n", "step", "t"])
def test_extra_column_never_replaces_reading_column(read_columns, header):
    with pytest.raises(ra.InputError, match="has 4 columns of readings"):
        read_columns(create_columns((header, "e", "w")) | {"battery": [3.7] * 12})


@pytest.mark.parametrize("column", [{"t": TIMES}, {"n": range(12)}, {"id": [1, 2] * 6}])
def test_index_or_time_never_replaces_absent_sensor(read_columns, column):
    with pytest.raises(ra.InputError, match="has 2 columns of readings"):
        read_columns(column | create_columns(("e", "w"), RANGES[:, :2]))


@pytest.mark.parametrize("cell", ["", "n/a", "nan", "inf", "#VALUE!", "ca. 3", "0", "1e12", "-5"])
@pytest.mark.parametrize("index", [0, 1, 5, 10, 11])
@pytest.mark.parametrize("header", ["time", "t"])
def test_invalid_time_cell_is_interpolated_with_note(read_columns, cell, index, header):
    cells = (1.7e9 + TIMES).tolist()
    cells[index] = cell
    recording = read_columns({header: cells} | create_columns())
    assert np.array_equal(recording.ranges, RANGES)
    assert recording.times == pytest.approx(TIMES)
    (note,) = recording.notes
    assert note.startswith(f"column 1 ({header}): interpolated")
    assert note.endswith(f"rows: {index + 2}")


@pytest.mark.parametrize(
    ("cells", "row_number"),
    [([*TIMES[:5], TIMES[4], *TIMES[6:]], 7), ([*TIMES[:6], *TIMES[:6]], 8)],
    ids=["repeated_time", "clock_reset"],
)
def test_non_increasing_time_is_repaired_with_note(read_columns, cells, row_number):
    recording = read_columns({"time": cells} | create_columns())
    assert recording.times == pytest.approx(TIMES)
    assert recording.notes[0].endswith(f"rows: {row_number}")


def test_pause_in_time_column_is_preserved(read_columns):
    times = TIMES + 600 * (TIMES > 0.5)
    recording = read_columns({"time": times} | create_columns())
    assert np.array_equal(recording.times, times)
    assert recording.notes == ()


def test_time_column_in_another_unit_is_reported_as_unused(read_columns):
    recording = read_columns({"time": TIMES * 1000} | create_columns())
    assert recording.times is None
    assert recording.notes[0].startswith("ignored column 1 (time), whose median step is 125")
