"""Reading and writing of tables."""

import csv
import io
import re
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import robonav_adv as ra
from robonav_adv import limits
from robonav_adv.recordings import Recording, write_table
from robonav_adv.recordings.tables import batches

from support.bags import ACTIONS, create_random_recording, create_sample_robot

EXPECTED = create_random_recording(12)
HEADER = [f"US{number}" for number in range(1, 25)] + ["Class"]
ROWS = [
    [*(f"{value:.3f}" for value in ranges), str(label)]
    for ranges, label in zip(EXPECTED.ranges, EXPECTED.labels, strict=True)
]
CODES = dict(enumerate(ACTIONS, 1))
CODED_ROWS = [[*row[:-1], str(ACTIONS.index(row[-1]) + 1)] for row in ROWS]


@pytest.fixture(scope="module")
def read_table(tmp_path_factory):
    """Return a reader that asserts equal results from pandas and from the row parser."""
    directory = tmp_path_factory.mktemp("tables")

    def read_with_pandas(path, **options):
        with patch.multiple(batches, MIN_PANDAS_BYTES=0, PANDAS_BATCH_CELLS=200):
            return ra.read_recording(path, **options)

    def read_table(rows, name="t.csv", encoding="utf-8", **options):
        path = directory / name
        path.write_bytes((rows if isinstance(rows, str) else format_csv(rows)).encode(encoding))
        try:
            recording = ra.read_recording(path, **options)
        except ra.InputError as error:
            with pytest.raises(ra.InputError, match=re.escape(str(error))):
                read_with_pandas(path, **options)
            raise
        np.testing.assert_equal(vars(read_with_pandas(path, **options)), vars(recording))
        return recording

    return read_table


@pytest.mark.parametrize(("cell", "expected"), [(",059", 0.059), ("3,", 3.0)])
def test_reader_parses_decimal_comma_without_adjacent_digit(read_table, cell, expected):
    rows = [[value.replace(".", ",") for value in row] for row in ROWS]
    rows[6][0] = cell
    assert read_table(format_csv(rows, delimiter=";")).ranges[6, 0] == np.float32(expected)


def format_csv(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


def assert_expected_frames(recording, has_labels=True):
    assert np.array_equal(recording.ranges, EXPECTED.ranges)
    if has_labels:
        assert np.array_equal(recording.labels, EXPECTED.labels)
    else:
        assert recording.labels is None


def replace_cell(rows, row, column, cell):
    rows = [list(cells) for cells in rows]
    rows[row][column] = cell
    return rows


@st.composite
def generate_tables(draw):
    """Return `EXPECTED` as text in a random dialect, and whether the text has labels."""
    separator = draw(st.sampled_from(",;\t| "))
    has_header, has_labels = draw(st.booleans()), draw(st.booleans())
    template = draw(st.sampled_from(["US{}", "V{}", "sonar_{:02}", "r{}(m)"]))
    start = draw(st.integers(0, 1))
    decimal = draw(st.sampled_from(".,"))
    columns = [
        [template.format(n + start), *(row[n].replace(".", decimal) for row in ROWS)]
        for n in range(24)
    ]
    if has_labels:
        transform = draw(
            st.sampled_from([str, str.upper, lambda name: name.replace("-", "_").lower()])
        )
        label_header = draw(st.sampled_from(["Class", "label", "Bewegung"]))
        columns.insert(
            draw(st.sampled_from([0, 24])), [label_header, *(transform(r[-1]) for r in ROWS)]
        )
    if draw(st.booleans()):
        columns.insert(0, ["time", *(f"{n / 9:.3f}".replace(".", decimal) for n in range(12))])
    if draw(st.booleans()):
        columns.insert(0, ["index", *map(str, range(12))])
    if has_header and draw(st.booleans()):
        columns += [["prediction", *ACTIONS * 3], ["battery", *["2.5"] * 12]]
        columns = draw(st.permutations(columns))
    rows = [list(row) for row in zip(*columns, strict=True)][not has_header :]
    for _ in range(draw(st.integers(0, 2))):
        empty = draw(st.sampled_from([[], [""] * len(columns) * (separator != " ")]))
        rows.insert(draw(st.integers(0, len(rows))), empty)
    title = draw(st.sampled_from([[], [["Lab run"], []], [["Exported", "2024"]]]))
    ending = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    text = format_csv(title + rows, delimiter=separator, lineterminator=ending, quoting=quoting)
    return text, has_labels


@settings(max_examples=150)
@given(generate_tables(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_reader_returns_same_frames_for_any_dialect(read_table, table, encoding):
    assert_expected_frames(read_table(table[0], encoding=encoding), table[1])


@settings(max_examples=150)
@given(generate_tables(), st.floats(0, 1), st.integers(0, 3), st.text(',;\t\n "#x-', max_size=2))
def test_reader_raises_or_reports_skipped_rows_for_corrupt_table(
    read_table, table, fraction, delete_count, insertion
):
    offset = int(fraction * len(table[0]))
    try:
        recording = read_table(table[0][:offset] + insertion + table[0][offset + delete_count :])
    except ra.InputError as error:
        assert "t.csv" in str(error)
        assert "\n" not in str(error)
        return
    if len(recording) == len(EXPECTED):
        assert (recording.ranges != EXPECTED.ranges).sum() <= 2
    else:
        assert "skipped" in recording.notes[0]


PANDAS = [["", *map(str, range(25))]] + [[str(n), *row] for n, row in enumerate(ROWS)]
DEGREES = [180, *range(-165, 180, 15)]
EXPORT_VARIANTS = {
    "pandas' numbers as header": PANDAS,
    "R's row names": [HEADER] + [[str(7 * n % 13), *row] for n, row in enumerate(ROWS)],
    "NumPy's commented header": "# " + format_csv([HEADER, *ROWS], delimiter=" "),
    "units below the header": [HEADER, ["m"] * 24 + [""], *ROWS],
    "concatenated files": [HEADER, *ROWS[:5], HEADER, *ROWS[5:]],
    "a trailing separator": [[*row, ""] for row in ROWS],
    "dates": [[f"2024-05-01 10:00:{n:02}", *row] for n, row in enumerate(ROWS)],
    "aligned with spaces": "".join("   ".join(row) + "\n" for row in ROWS).replace("-", " "),
    "SciPy's bytes": [[*row[:-1], f"b'{row[-1]}'"] for row in ROWS],
    "angles as header": [row[::-1] for row in ([*(f"{d}°" for d in DEGREES), "y"], *ROWS)],
    "a footer row of means": [*PANDAS, ["Mean", *["2.5"] * 24, ""]],
    "no header for the label": [HEADER[:-1], *ROWS],
}


@pytest.mark.parametrize("variant", EXPORT_VARIANTS)
def test_reader_returns_same_frames_for_export_variants(read_table, variant):
    assert_expected_frames(read_table(EXPORT_VARIANTS[variant]))


@pytest.mark.parametrize(
    ("separator", "decimal"), [(",", "."), (";", ","), ("\t", "."), (" ", ".")]
)
def test_large_regular_table_needs_no_second_pass(tmp_path, monkeypatch, separator, decimal):
    rows = [["Lab"], [], ["time", *HEADER], *([f"{n / 8}", *row] for n, row in enumerate(ROWS)), []]
    text = format_csv(replace_cell(rows, 14, 1, "nan"), delimiter=separator)
    (tmp_path / "t.csv").write_text(text.replace(".", decimal))
    monkeypatch.setattr(batches, "MIN_PANDAS_BYTES", 0)
    monkeypatch.setattr(batches, "PANDAS_BATCH_CELLS", 150)
    monkeypatch.delattr(batches, "_parse_rows")
    recording = ra.read_recording(tmp_path / "t.csv")
    assert np.array_equal(recording.ranges[:11], EXPECTED.ranges[:11])
    assert np.array_equal(recording.labels, EXPECTED.labels)
    assert np.array_equal(recording.times, np.arange(12) / 8)
    assert "stale: 1, the first in row 15, column 2 (US1)" in recording.notes[0]


def test_notes_list_skipped_rows_and_ignored_columns(read_table):
    rows = [[*row, "x"] for row in ROWS]
    recording = read_table(
        [["Lab"], [*HEADER, "who"], *rows[:2], ["# lap 2"], *rows[2:], ["The end"]]
    )
    assert_expected_frames(recording)
    assert recording.notes == ("skipped title or comment rows: 1, 5, 16", "ignored column 26 (who)")


def test_reader_parses_arff_with_comments_and_quotes(read_table):
    header = "% UCI\n@RELATION walls\n" + "".join(f"@ATTRIBUTE '{name}' real\n" for name in HEADER)
    rows = "".join(f"{','.join(row[:-1])},'{row[-1].replace('-', ' ')}'\n%\n" for row in ROWS)
    assert_expected_frames(read_table(f"{header}@DATA\n{rows}", name="t.arff"))


def test_reader_selects_only_numeric_sheet_of_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Recorded in", 2009])
    sheet = workbook.create_sheet("Data")
    for row in [["Lab"], [], HEADER, *([*map(float, row[:-1]), row[-1]] for row in ROWS)]:
        sheet.append(row)
    workbook.save(tmp_path / "t.xlsx")
    assert_expected_frames(ra.read_recording(tmp_path / "t.xlsx"))
    workbook.copy_worksheet(sheet)
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(ra.InputError, match="sheets Data, Data Copy"):
        ra.read_recording(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    "rows",
    [
        CODED_ROWS,
        [HEADER, *CODED_ROWS],
        [[f"V{n}" for n in range(1, 26)], *CODED_ROWS],
        [[row[-1] + ".0", *row[:-1]] for row in CODED_ROWS],
    ],
    ids=["bare", "named", "numbered", "first, as floats"],
)
def test_numeric_labels_require_label_codes(read_table, rows):
    with pytest.raises(ra.InputError, match="`label_codes` to 1=NAME,2=NAME,3=NAME,4=NAME"):
        read_table(rows)
    assert_expected_frames(read_table(rows, label_codes=CODES))


@pytest.mark.parametrize(("unit", "factor"), [("cm", 100), ("mm", 1000)])
def test_readings_in_other_unit_require_unit_option(read_table, unit, factor):
    rows = [[*(f"{float(cell) * factor:g}" for cell in row[:-1]), row[-1]] for row in ROWS]
    with pytest.raises(ra.InputError, match=f"suggest `unit` {unit}"):
        read_table(rows)
    assert_expected_frames(read_table(rows, unit=unit.upper()))
    with pytest.raises(ra.InputError, match="omit `unit`"):
        read_table(ROWS, unit=unit)


def test_reader_rejects_thousands_separators(read_table):
    rows = [[f"{round(float(cell) * 1000):,}" for cell in row[:-1]] for row in ROWS]
    with pytest.raises(ra.InputError, match="thousands separators"):
        read_table(rows, unit="mm")


@pytest.mark.parametrize("cell", ["", "abc", "-0.5", "999", "#N/A", "1.2.3"])
@pytest.mark.parametrize(("row", "column"), [(0, 0), (0, 23), (7, 4), (11, 0)])
def test_error_names_row_and_column_of_invalid_cell(read_table, cell, row, column):
    rows = replace_cell(ROWS, row, column, cell)
    with pytest.raises(ra.InputError, match=f"row {row + 1}, column {column + 1}: "):
        read_table(rows)
    with pytest.raises(ra.InputError, match=rf"row {row + 2}, column .* \(US{column + 1}\): "):
        read_table([HEADER, *rows])


INVALID_TABLES = {
    "23 columns of readings": [row[1:] for row in ROWS],
    "has 23 columns": [row[1:] for row in CODED_ROWS],
    "23 columns of": [[str(n), *row[1:]] for n, row in enumerate(ROWS)],
    "25 columns of readings": [[row[3], *row] for row in ROWS],
    r"row 1: 5 columns; expected 25": [ROWS[0][-5:], *ROWS],
    "row 1, column 1: 'n/a'": [["n/a"] * 24 + [ACTIONS[0]], *ROWS],
    r"row 13: 24 columns; expected 25": [*ROWS, ROWS[0][:-1]],
    r"row 3: 26 columns; expected 25": [*ROWS[:2], ["1", *ROWS[2]], *ROWS[3:]],
    r"row 3: text between frames": [*ROWS[:2], ["sensor reset"], *ROWS[2:]],
    r"row 4, column 25: 'Reverse' is not an action": replace_cell(ROWS, 3, 24, "Reverse"),
    r"repeat a number at column 8 \(US7\)": replace_cell([HEADER, *ROWS], 0, 7, "US7"),
    "the header has 25 columns, the rows 24": [HEADER, *(row[1:] for row in CODED_ROWS)],
    "labels could be in": [[*HEADER, "label"], *([*row, ACTIONS[0]] for row in ROWS)],
    "row 2: cannot split": format_csv(ROWS).replace("\n", '\n"', 1),
    "no rows of readings": [HEADER],
    "contains no rows": "",
    "t.csv contains no": [["mean", *row] for row in ROWS],
    "not a text table": "\x1f\x8b\x08\0\0\0\0\0",
}


@pytest.mark.parametrize("message", INVALID_TABLES)
def test_error_names_cause_for_invalid_table(read_table, message):
    with pytest.raises(ra.InputError, match=message):
        read_table(INVALID_TABLES[message])


def test_reader_maps_infinity_to_range_limits_and_missing_label_to_empty(read_table):
    recording = read_table(
        [["inf", "-inf", "3.4e38", "?"], ["1", "1", "1", "go"]], robot=create_sample_robot(3)
    )
    assert recording.ranges.tolist() == [[5, 0, 5], [1, 1, 1]]
    assert recording.labels.tolist() == ["", "go"]


def test_reader_matches_header_to_sensor_topics(read_table):
    sensors = [{"degrees": 90, "topic": "/s/left"}, {"degrees": -90, "topic": "/s/right"}]
    recording = read_table(
        [["Right", "speed", "Left"], [1, 0.3, 2]], robot=create_sample_robot(2, sonars=sensors)
    )
    assert recording.ranges.tolist() == [[2, 1]]


@pytest.mark.parametrize("times", [None, np.arange(12) ** 1.1 / 9])
def test_write_table_round_trips_exactly(tmp_path, robot, times):
    expected = replace(EXPECTED, ranges=EXPECTED.ranges / 3, times=times)
    write_table(tmp_path / "t.csv", expected, robot)
    recording = ra.read_recording(tmp_path / "t.csv")
    assert np.array_equal(recording.ranges, expected.ranges)
    assert np.array_equal(recording.labels, expected.labels)
    assert recording.times == (None if times is None else pytest.approx(times))


@pytest.mark.parametrize(
    ("name", "cell"), [("=A1", "'=A1"), ("'a'", "''a'"), ("-a'", "'-a'"), ("+a,b", '"\'+a,b"')]
)
@pytest.mark.parametrize("has_actions", [True, False])
def test_write_table_escapes_formula_in_label(tmp_path, name, cell, has_actions):
    actions = [{"name": name, "linear": 0, "angular": 0}] if has_actions else []
    robot = create_sample_robot(1, actions=actions)
    write_table(tmp_path / "t.csv", Recording([[1.5]], np.array([name])), robot)
    assert (tmp_path / "t.csv").read_text() == f"US1,label\n1.5,{cell}\n"
    assert ra.read_recording(tmp_path / "t.csv", robot=robot).labels.tolist() == [name]


def test_reader_accepts_label_escaped_by_released_convert(read_table):
    robot = create_sample_robot(1, actions=[{"name": "=A1", "linear": 0, "angular": 0}])
    assert read_table("US1,label\n1.5,'=A1'\n", robot=robot).labels.tolist() == ["=A1"]


def test_read_recording_validates_recording_against_robot():
    assert ra.read_recording(EXPECTED) is EXPECTED
    assert_expected_frames(
        ra.read_recording(replace(EXPECTED, labels=np.char.upper(EXPECTED.labels)))
    )
    with pytest.raises(ra.InputError, match="has 24 sensors, expected 3 for robot"):
        ra.read_recording(EXPECTED, robot=create_sample_robot(3))


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        ("1", "pairs such as"),
        ("1=Fly", "'Fly' is not an action"),
        ("1=a,1.0=b", "1 maps to both a and b"),
    ],
)
def test_reader_rejects_invalid_label_codes(read_table, codes, message):
    with pytest.raises(ra.InputError, match=message):
        read_table(CODED_ROWS, label_codes=codes)


@pytest.mark.parametrize("copy_count", [1, 30])
def test_reader_rejects_frame_count_above_limit(read_table, monkeypatch, copy_count):
    monkeypatch.setattr(limits, "MAX_FRAMES", 11)
    with pytest.raises(ra.InputError, match=f"{12 * copy_count}, and the limit is 11"):
        read_table(ROWS * copy_count)
