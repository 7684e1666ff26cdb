"""A stored reference to a model's files, which can be resolved after either has been moved."""

import hashlib
import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from robonav_adv.errors import InputError
from robonav_adv.models.load import is_builtin_model, list_model_files
from robonav_adv.models.policy_files.reader import is_policy_file
from robonav_adv.models.policy_files.schema import PolicyFile
from robonav_adv.yaml_file import read_yaml


class ModelReference(BaseModel):
    """A result of `create_model_reference`."""

    name: str | None
    """The setting as it was provided; None for a Python object."""
    paths: list[str] = []
    """The model's file, relative to the referring file and absolute."""
    sha256: str | None = None


def create_model_reference(source: Any, directory: Path) -> dict[str, Any]:
    """Describe the `model` setting `source`, for a file in `directory`."""
    if not isinstance(source, str | Path):
        return {"name": None}
    if is_builtin_model(str(source)) or not (path := Path(source).expanduser()).is_file():
        return {"name": str(source)}
    path = path.absolute()
    paths = [os.path.relpath(path, directory.resolve()), str(path)]
    return {"name": str(source), "paths": paths, "sha256": _compute_digest(path)}


def resolve_model_reference(reference: ModelReference, directory: Path) -> str:
    """Return the built-in name or the unchanged file of `reference`, or raise `InputError`.

    The result never imports Python code when it is loaded.
    """
    name = reference.name
    if name and not reference.paths and is_builtin_model(name):
        return name
    python_error = InputError(
        f"the model {name or 'of this run'} is Python code, which a file may not select; "
        "expected it in `model`"
    )
    if not reference.paths:
        raise python_error
    candidates = [directory / path for path in reference.paths] + [Path(name or "")]
    candidates += [
        parent / Path(name or "").name for parent in (directory.resolve().parent, Path())
    ]
    existing = [path.absolute() for path in candidates if path.is_file()]
    for path in existing:
        if is_policy_file(path) and read_yaml(path, PolicyFile).has_python_network:
            raise python_error
        if _compute_digest(path) == reference.sha256:
            return str(path)
    problem = f"{existing[0]} has changed" if existing else f"{reference.paths[-1]} is missing"
    raise InputError(f"the model {problem}; expected the file of the run, or another in `model`")


def _compute_digest(path: Path) -> str:
    digest = hashlib.sha256()
    for file in list_model_files(path):
        digest.update(file.read_bytes() if file.is_file() else b"")
    return digest.hexdigest()
