"""Overwrite checks, atomic writes and CSV formula escaping."""

import csv

import pytest

from robonav_adv import files
from robonav_adv.errors import InputError


@pytest.mark.parametrize(("overwrite", "ending"), [(False, "`overwrite`$"), (None, "output path$")])
def test_validate_overwrite_rejects_dangling_symlink(tmp_path, overwrite, ending):
    (tmp_path / "link").symlink_to(tmp_path / "missing")
    paths = [tmp_path / "new", tmp_path / "link"]
    with pytest.raises(InputError, match=f"link already exists.*{ending}"):
        files.validate_overwrite(paths, overwrite=overwrite)
    files.validate_overwrite(paths, overwrite=True)


def test_atomic_write_keeps_previous_content_on_failure(tmp_path):
    def generate_chunks():
        yield "new"
        raise OSError(28, "No space left on device")

    path = tmp_path / "summary.json"
    files.write_text_atomically(path, "old")
    with pytest.raises(InputError, match=r"cannot write .*summary.json: No space left"):
        files.write_text_atomically(path, generate_chunks())
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("text", ["=1", " +1", "-1", "@a", "'a", "''", "'", "a", "", 'a,"b"\n'])
def test_csv_escape_round_trips_without_formula_prefix(text):
    cell, _ = next(csv.reader([files.escape_csv_cell(text) + ",x"]))
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert files.unescape_csv_cell(cell) == text
