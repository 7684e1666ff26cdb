"""The JavaScript of Vega, Vega-Lite and Vega-Embed, which each report embeds."""

import os
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from robonav_adv.errors import InputError
from robonav_adv.files import write_text_atomically


def list_cache_directories() -> list[Path]:
    """Return the package's bytecode directory, then the user's cache for a read-only package."""
    directories = [Path(__file__).parent / "__pycache__"]
    with suppress(RuntimeError):  # A container's user may have no home directory.
        user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        directories.append(Path(user_cache, "robonav_adv"))
    return directories


@cache
def load_vega_bundle() -> str:
    """Return the script. It is cached on disk, because vl-convert builds it in 3 CPU seconds."""
    name = f"vega-{version('vl-convert-python')}.js"
    paths = [directory / name for directory in list_cache_directories()]
    for path in paths:
        with suppress(OSError, UnicodeError):
            if script := path.read_text(encoding="utf-8"):
                return script
    import vl_convert

    script = vl_convert.javascript_bundle(None)  # type: ignore[arg-type]
    for path in paths:
        with suppress(InputError, OSError):
            write_text_atomically(path, script)
            break
    return script
