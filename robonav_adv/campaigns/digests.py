"""Content digests, which identify the inputs of a job."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np


def compute_digest(*parts: Any) -> str:
    """Return the SHA-256 hex digest of `parts`, which are bytes, arrays or JSON values."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            part = f"{part.dtype}{part.shape}".encode() + part.tobytes()
        elif not isinstance(part, bytes):
            part = json.dumps(part, sort_keys=True).encode()
        digest.update(hashlib.sha256(part).digest())
    return digest.hexdigest()


@cache
def compute_code_digest() -> str:
    """Return the digest of this package's source, so that a code change invalidates the cache."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return compute_digest(*(file.read_bytes() for file in files))
