"""Overwrite checks, atomic writes and CSV formula escaping."""

import csv
import io
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from robonav_adv.errors import InputError

_BAG_SUFFIXES = (".mcap", ".db3", ".zstd")
_ESCAPED_PREFIXES = ("=", "+", "-", "@", "'")


def validate_overwrite(paths: Iterable[Path], *, overwrite: bool | None) -> None:
    """Raise `InputError` if one of `paths` exists, unless `overwrite` is true.

    Pass `overwrite=None` if the caller has no such option: the error then does not suggest it.
    """
    for path in () if overwrite else paths:
        if path.exists() or path.is_symlink():
            hint = "" if overwrite is None else ", or set `overwrite`"
            raise InputError(f"{path} already exists; choose another output path{hint}")


def validate_output_path(path: Path, *, overwrite: bool | None) -> None:
    """Apply `validate_overwrite` to `path`, and reject a directory that is not a ROS 2 bag."""
    validate_overwrite([path], overwrite=overwrite)
    for entry in path.iterdir() if path.is_dir() else ():
        if entry.name != "metadata.yaml" and entry.suffix not in _BAG_SUFFIXES:
            raise InputError(f"cannot overwrite {path}: {entry.name} is not a bag file")


@contextmanager
def write_atomically(path: Path, *, overwrite: bool | None) -> Iterator[Path]:
    """Yield a temporary path for a file or bag, and rename it to `path` if the block succeeds."""
    validate_output_path(path, overwrite=overwrite)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as directory:
            temporary_path = Path(directory, path.name)
            yield temporary_path
            validate_output_path(path, overwrite=overwrite)
            if path.exists() and (path.is_dir() or temporary_path.is_dir()):
                path.rename(f"{temporary_path}.replaced")
            temporary_path.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def write_text_atomically(path: Path, text: str | Iterable[str]) -> None:
    """Create or replace the UTF-8 file `path`. `text` is a string or a sequence of chunks."""
    with (
        write_atomically(path, overwrite=True) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines([text] if isinstance(text, str) else text)


def escape_csv_cell(text: str) -> str:
    """Format `text` as a CSV cell, with a leading `'` if a spreadsheet could evaluate it."""
    escaped = "'" + text if text.lstrip().startswith(_ESCAPED_PREFIXES) else text
    line = io.StringIO()
    csv.writer(line).writerow([escaped, ""])
    return line.getvalue().removesuffix(",\r\n")


def unescape_csv_cell(cell: str) -> str:
    """Invert `escape_csv_cell`. `cell` comes from a CSV parser, which has removed the quotes."""
    return cell.removeprefix("'") if cell[1:].lstrip().startswith(_ESCAPED_PREFIXES) else cell
