"""`download`: fetch the UCI wall-following recording."""

import hashlib
import http.client
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from robonav_adv import limits
from robonav_adv.commands.result import Result
from robonav_adv.errors import InputError
from robonav_adv.files import write_atomically
from robonav_adv.recordings import read_recording
from robonav_adv.settings import Settings

DATASET_FILE = "sensor_readings_24.data"
DATASET_URL = f"https://archive.ics.uci.edu/ml/machine-learning-databases/00194/{DATASET_FILE}"
DATASET_HOMEPAGE = "https://archive.ics.uci.edu/dataset/194/wall+following+robot+navigation+data"
ATTRIBUTION = (
    "Wall-Following Robot Navigation Data by Ananda Freire, Marcus Veloso and Guilherme Barreto "
    "(2009), UCI Machine Learning Repository, doi:10.24432/C57C8W, CC BY 4.0"
)
CONTENT_SHA256 = "5a31326335facfec79a31c0a99a0eb5d061a66303660f454d0bbddc6c8eed6dd"
MAX_DOWNLOAD_BYTES = 8 * 1024**2
DOWNLOAD_TIMEOUT = 30
_MANUAL_HINT = f"download {DATASET_FILE} from {DATASET_HOMEPAGE}"


class DownloadOptions(Settings):
    """The settings of `download`."""

    out: Path = Field(Path(DATASET_FILE), description="Output file, or its directory.")
    url: str = Field(DATASET_URL, pattern=r"^https?://", description="URL of the recording.")
    overwrite: bool = Field(False, description="Replace the output file if its content differs.")


OPTIONS = DownloadOptions


def download(**options: Any) -> Result:
    """Fetch the recording, and store it only if its readings and labels have the known digest."""
    settings = DownloadOptions.parse_values(options)
    path = settings.out.expanduser()
    if path.is_dir() or not (path.suffix or path.exists()):
        path /= DATASET_FILE
    if fetched := not (path.is_file() and _has_expected_digest(path)):
        with write_atomically(path, overwrite=settings.overwrite) as temporary_path:
            temporary_path.write_bytes(_fetch_url(settings.url))
            if not _has_expected_digest(temporary_path):
                raise InputError(f"{settings.url} is not the published recording; {_MANUAL_HINT}")
    status = f"Wrote {path}" if fetched else f"{path} already contains the recording"
    summary = {"path": str(path), "fetched": fetched, "credit": ATTRIBUTION}
    return Result(summary, lines=[status, ATTRIBUTION])


def _has_expected_digest(path: Path) -> bool:
    """Hash the millimetres and the labels, because copies differ in their line endings."""
    try:
        recording = read_recording(path)
    except InputError:
        return False
    millimetres = np.round(recording.ranges * 1000).astype("<i4")
    labels = "" if recording.labels is None else ",".join(recording.labels)
    return hashlib.sha256(millimetres.tobytes() + labels.encode()).hexdigest() == CONTENT_SHA256


def _fetch_url(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=DOWNLOAD_TIMEOUT) as response:
            data: bytes = response.read(MAX_DOWNLOAD_BYTES + 1)
    except (OSError, http.client.HTTPException, ValueError) as error:
        reason = getattr(error, "reason", error)
        raise InputError(f"cannot fetch {url}: {reason}; {_MANUAL_HINT}") from None
    limits.check_limit(len(data), MAX_DOWNLOAD_BYTES, f"bytes from {url}")
    return data
