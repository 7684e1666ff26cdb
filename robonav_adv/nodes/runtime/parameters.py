"""Settings as ROS parameters."""

import sys
from collections.abc import Iterable
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node
from rclpy.parameter import Parameter

from robonav_adv import settings_text
from robonav_adv.errors import InputError
from robonav_adv.settings import Settings
from robonav_adv.settings_text import format_default, format_setting, format_type


def declare_parameters(
    node: Node,
    settings_type: type[Settings],
    dynamic_names: Iterable[str],
    defaults: dict[str, str],
) -> dict[str, str]:
    """Declare a parameter for each field of `settings_type`, and return the non-empty values.

    Only `dynamic_names` are writable. `defaults` overrides the defaults of the fields.
    """
    defaults = {name: defaults[name] for name in defaults if name in settings_type.model_fields}
    declarations = []
    for name, field in settings_type.model_fields.items():
        descriptor = ParameterDescriptor(
            description=field.description or "",
            additional_constraints=settings_text.format_constraints(field),
            read_only=name not in dynamic_names,
            # `epsilon:=1` arrives as an integer, and `epsilon:=0.1,0.2` as text.
            dynamic_typing=True,
        )
        default = field.default if isinstance(field.default, int | float) else format_default(field)
        declarations.append((name, defaults.get(name, default), descriptor))
    declared = node.declare_parameters("", declarations)
    for parameter in declared:
        if format_type(settings_type.model_fields[parameter.name]) in ("path", "text"):
            _require_text(parameter)
    return defaults | get_provided_values(declared)


def _require_text(parameter: Parameter) -> None:
    """Reject a name that ROS parsed as YAML, such as 456E5, 007 or off: its spelling is lost."""
    name, value = parameter.name, _to_builtin(parameter.value)
    if not isinstance(value, str) and f"{name}:={format_setting(value)}" not in sys.argv:
        raise InputError(
            f"{name}: ROS parsed the value as {type(value).__name__} {value!r}; expected a "
            f'string. Quote it, as in -p {name}:=\\"VALUE\\"'
        )


def get_provided_values(parameters: Iterable[Parameter]) -> dict[str, str]:
    """Return the values as text. An empty value selects the default, and is omitted."""
    return {p.name: text for p in parameters if (text := format_setting(_to_builtin(p.value)))}


def _to_builtin(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
