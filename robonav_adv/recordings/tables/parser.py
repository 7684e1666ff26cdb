"""Tokenization of a delimited text file, an ARFF file or a workbook into rows of text cells."""

import csv
import json
import re
import warnings
import zipfile
from collections.abc import Generator, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from robonav_adv import limits
from robonav_adv.errors import InputError

TableRow = tuple[int, list[str]]
"""The 1-based line number in the file, and the cells."""

SAMPLE_ROWS = 200
_NUMBER_PATTERN = re.compile(r"(?i)[+-]?((\d+(\.\d*|,\d+)?|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)")
_ATTRIBUTE_PATTERN = re.compile(r"(?i)\s*@attribute\s+('[^']*'|\"[^\"]*\"|[^\s{]+)")


def is_number(cell: str) -> bool:
    return bool(_NUMBER_PATTERN.fullmatch(cell.strip()))


def parse_number(cell: str) -> float:
    """Parse `cell`, which has a decimal point or a decimal comma, or raise `ValueError`."""
    return float(cell.replace(",", "."))


def format_row_numbers(row_numbers: list[int]) -> str:
    """Join the first ten `row_numbers` for a note."""
    return ", ".join(map(str, row_numbers[:10])) + (", …" if row_numbers[10:] else "")


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def open_text(path: Path) -> TextIO:
    """Open `path` as UTF-8, UTF-16 or UTF-32."""
    with path.open("rb") as file:
        # A title or comment in another encoding must not prevent parsing the numbers.
        return path.open(encoding=json.detect_encoding(file.read(4)), errors="replace")


def detect_format(file: TextIO) -> tuple[str | None, int]:
    """Return the separator of `file`, or None for ARFF, and rewind `file`.

    Also return the line count, excluding trailing empty lines.
    """
    sample = list(islice(filter(str.strip, file), SAMPLE_ROWS))
    if "\0" in "".join(sample[:2]):
        raise InputError(f"{file.name} is not a text table, an .xlsx workbook or a bag")
    file.seek(0)
    line_count = max((n for n, line in enumerate(file, 1) if not line.isspace()), default=0)
    file.seek(0)
    if line_count > limits.MAX_FRAMES + SAMPLE_ROWS:
        limits.check_limit(line_count, limits.MAX_FRAMES, f"rows in {file.name}")
    if any(map(_ATTRIBUTE_PATTERN.match, sample)):
        return None, line_count

    # `csv.Sniffer` selects "," for a semicolon-separated file with decimal commas.
    def count_numeric_cells(separator: str) -> int:
        cells = separator.join(sample[-20:]).split(separator)
        return sum(is_number(cell.strip().strip('"')) for cell in cells)

    return max(",;\t| ", key=count_numeric_cells), line_count


def read_table_rows(path: Path, labels: Iterable[str]) -> Generator[TableRow, None, None]:
    """Yield every row, including empty ones. A space inside one of `labels` is not a separator."""
    limits.check_limit(path.stat().st_size, limits.MAX_TABLE_BYTES, f"bytes in {path}")
    if is_workbook(path):
        yield from _read_workbook_rows(path)
        return
    with open_text(path) as file:
        if separator := detect_format(file)[0]:
            lines = _normalize_whitespace(file, labels) if separator == " " else file
            yield from _split_lines(path, lines, separator)
        else:
            yield from _read_arff_rows(path, file)


def _normalize_whitespace(lines: Iterable[str], labels: Iterable[str]) -> Iterator[str]:
    words = (re.split(r"[\s_-]+", label) for label in sorted(labels, key=len, reverse=True))
    pattern = re.compile("|".join(" ".join(map(re.escape, w)) for w in words) or "$", re.IGNORECASE)
    for line in lines:
        yield pattern.sub(lambda match: match[0].replace(" ", "_"), line.replace("\t", " ").strip())


def _split_lines(
    path: Path, lines: Iterable[str], sep: str, quote: str = '"', line_offset: int = 0
) -> Iterator[TableRow]:
    rows = csv.reader(lines, delimiter=sep, quotechar=quote, skipinitialspace=True, strict=True)
    row_number = line_offset + 1
    try:
        for cells in rows:
            yield row_number, cells
            row_number = line_offset + rows.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {row_number}: cannot split into cells ({error})") from None


def _read_arff_rows(path: Path, lines: Iterator[str]) -> Iterator[TableRow]:
    names = []
    for row_number, line in enumerate(lines, 1):
        if attribute := _ATTRIBUTE_PATTERN.match(line):
            names.append(attribute[1].strip("'\""))
        elif line.strip().lower().startswith("@data"):
            yield row_number, names
            data = ("" if text.lstrip().startswith("%") else text for text in lines)
            yield from _split_lines(path, data, ",", "'", row_number)


def _read_workbook_rows(path: Path) -> Iterator[TableRow]:
    """Yield the rows of the only sheet that contains a numeric table."""
    import openpyxl

    try:
        with path.open("rb") as file:
            size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            limits.check_limit(size, limits.MAX_TABLE_BYTES, f"uncompressed bytes in {path}")
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            counts = {}
            for sheet in workbook.worksheets:
                # Some programs declare wrong dimensions, which would truncate the sheet.
                sheet.reset_dimensions()
                sample = chain.from_iterable(islice(sheet.values, SAMPLE_ROWS))
                counts[sheet.title] = sum(is_number(str(cell)) for cell in sample)
            titles = [title for title, count in counts.items() if 4 * count > max(counts.values())]
            if len(titles) > 1:
                raise InputError(f"{path} has tables on sheets {', '.join(titles)}; expected one")
            width = 0
            for row_number, values in enumerate(workbook[titles[0]].values if titles else (), 1):
                width = max(width, len(values))
                cells = ["" if value is None else str(value) for value in values]
                yield row_number, cells + [""] * (width - len(cells))
    except InputError:
        raise
    except Exception as error:  # openpyxl propagates any error of its ZIP and XML parsers.
        raise InputError(f"{path} is not a readable .xlsx workbook: {error}") from None
