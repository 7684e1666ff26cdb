"""Can a few centimetres of range-sensor error crash a neural-network-steered robot?

Public names are imported lazily, to keep the start-up of nodes and of `--help` fast.
"""

from importlib import import_module
from typing import Any

from robonav_adv.commands import COMMANDS
from robonav_adv.version import VERSION

__version__ = VERSION

_EXPORT_MODULES = {
    "InputError": "errors",
    "Threat": "robot",
    "load_robot": "robot",
    "Recording": "recordings",
    "read_recording": "recordings",
    "load_model": "models",
    **{command: f"commands.{command}" for command in COMMANDS},
}
__all__ = ["attacks"]
__all__ += list(_EXPORT_MODULES)


def __getattr__(name: str) -> Any:
    if name == "attacks":
        return import_module(f"{__name__}.attacks")
    if name in _EXPORT_MODULES:
        return getattr(import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
