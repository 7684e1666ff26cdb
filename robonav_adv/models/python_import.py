"""Import and identification of the Python object that the user passes as a model."""

import inspect
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from robonav_adv.errors import InputError


def import_object(name: str, *directories: Path) -> Any:
    """Import `name`. A callable without required arguments is a factory, and is called.

    The search order is the Python path, `directories`, and the working directory.
    """
    search_paths = [str(path.resolve()) for path in (*directories, Path.cwd())]
    sys.path += search_paths
    try:
        target = resolve_name(name)
        if not (inspect.isroutine(target) or inspect.isclass(target)):
            return target
        parameters = inspect.signature(target).parameters.values()
        required = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
        return target if required else target()
    except Exception as error:
        raise InputError(f"cannot load {name}: {type(error).__name__}: {error}") from None
    finally:
        del sys.path[-len(search_paths) :]


def is_torch_module(source: Any) -> bool:
    """Return whether `source` is a `torch.nn.Module`, without importing torch."""
    return "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module)
