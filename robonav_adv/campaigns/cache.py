"""The SQLite cache of completed jobs, keyed by a digest of their inputs."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from robonav_adv.campaigns.job import JobRow
from robonav_adv.errors import InputError

CACHE_FILE = "jobs.sqlite3"
_SCHEMA = """PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS jobs (key TEXT PRIMARY KEY, expired INTEGER, result TEXT)"""


class JobCache:
    """Each write is one transaction, so a killed process leaves no partial entry."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute

    def __contains__(self, key: str) -> bool:
        cursor = self._execute("SELECT 1 FROM jobs WHERE key = ? AND NOT expired", [key])
        return cursor.fetchone() is not None

    def __setitem__(self, key: str, row: JobRow) -> None:
        self._execute("REPLACE INTO jobs VALUES (?, 0, ?)", [key, json.dumps(row)])

    def consume_row(self, key: str) -> JobRow:
        """Return the result of the job `key`, even if it has expired.

        Lost frames and unknown verdicts depend on the machine's load, so a result with either
        expires here, and the next campaign runs its job again.
        """
        [text] = self._execute("SELECT result FROM jobs WHERE key = ?", [key]).fetchone()
        row: JobRow = json.loads(text)
        parts = [row, row.get("stability") or {}, *row.get("rows", ())]
        if any(part.get("lost") or part.get("unknown") for part in parts):
            self._execute("UPDATE jobs SET expired = 1 WHERE key = ?", [key])
        return row


@contextmanager
def open_job_cache(directory: Path) -> Iterator[JobCache]:
    """Open or create the cache in `directory`. SQLite errors are raised as `InputError`."""
    directory = directory.expanduser()
    path = directory / CACHE_FILE
    try:
        if not directory.is_dir():
            directory.mkdir(parents=True, exist_ok=True)
            (directory / ".gitignore").write_text("*\n", encoding="utf-8")
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
            connection.executescript(_SCHEMA)
            yield JobCache(connection)
    except sqlite3.Error as error:
        raise InputError(f"cannot use {path}: {error}; set `cache` to another directory") from None
