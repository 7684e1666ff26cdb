"""The return type of every command."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Result:
    """A command's summary and its terminal output."""

    summary: dict[str, Any]
    """The content of `summary.json`, which `--json` prints."""
    table: Sequence[dict[str, str]] = ()
    """Rows that map each column heading to its text."""
    lines: Sequence[str] = ()
    """Sentences to print below the table."""
    output_directory: Path | None = None
    """The run directory, if one was written."""
    passed: bool = True
    """False if a campaign threshold failed, or a counterexample did not reproduce."""

    @property
    def results(self) -> list[dict[str, Any]]:
        """One row per model, attack and epsilon."""
        return list(self.summary["results"])

    def __getitem__(self, key: str) -> Any:
        return self.summary[key]
