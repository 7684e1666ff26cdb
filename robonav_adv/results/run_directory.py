"""The files of a run directory, and validation of its path."""

import json
import platform
import secrets
import shutil
from collections.abc import Mapping
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import Field

from robonav_adv.errors import InputError
from robonav_adv.files import validate_overwrite, write_text_atomically
from robonav_adv.results.directory_lock import LOCK_FILE, acquire_lock
from robonav_adv.settings import Settings
from robonav_adv.version import VERSION

FORMAT_VERSION = 1
RUN_FILE, SUMMARY_FILE, REPORT_FILE = "run.json", "summary.json", "report.html"
FRAMES_FILE, EPISODES_FILE = "frames.csv", "episodes.csv"
RESULT_FILES = (SUMMARY_FILE, FRAMES_FILE, REPORT_FILE)
RESERVED_BYTES = 4 * 1024**2


class OutputOptions(Settings):
    """The output directory of a run."""

    out: Path | None = Field(None, description="The run directory; default: a new one under runs/.")
    overwrite: bool = Field(False, description="Replace a previous run's files in that directory.")


def generate_run_path(parent: Path, prefix: str) -> Path:
    """Return a unique path under `parent` whose name is `prefix` and a sortable timestamp."""
    timestamp = f"{datetime.now():%Y%m%d-%H%M%S-%f}"[:-3]
    return parent / f"{prefix}-{timestamp}-{secrets.token_hex(3)}"


def validate_output_directory(directory: Path, *, overwrite: bool, required_bytes: int = 0) -> None:
    """Raise `InputError` unless a run of `required_bytes` can be written to `directory`."""
    if (directory / LOCK_FILE).exists():
        acquire_lock(directory).release()
    validate_overwrite((directory / n for n in (RUN_FILE, *RESULT_FILES)), overwrite=overwrite)
    nearest = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"cannot write the run to {directory}: {nearest} is a file")
    required_bytes += RESERVED_BYTES
    if (free_bytes := shutil.disk_usage(nearest).free) < required_bytes:
        raise InputError(
            f"cannot write the run to {directory}: it requires about "
            f"{required_bytes / 1e6:.0f} MB, and the disk has {free_bytes / 1e6:.0f} MB free"
        )


def build_run_header(header: Mapping[str, Any]) -> dict[str, Any]:
    """Return `header` after the format, the start time and the software versions."""
    import numpy as np

    python = platform.python_version()
    versions = {"robonav_adv": VERSION, "python": python, "numpy": np.__version__}
    started = datetime.now().astimezone().isoformat(timespec="seconds")
    return {"format": FORMAT_VERSION, "started": started, "versions": versions, **header}


def write_summary(directory: Path, summary: Mapping[str, Any]) -> None:
    chunks = json.JSONEncoder(indent=2).iterencode(summary)
    write_text_atomically(directory / SUMMARY_FILE, chain(chunks, "\n"))
