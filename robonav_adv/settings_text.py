"""Text formatting of settings, for `--help`, ROS descriptors and the reference tables."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from robonav_adv.settings import get_field_bounds

_TYPE_NAMES = {
    bool: "switch",
    tuple: "list",
    int: "integer",
    float: "number",
    Path: "path",
    str: "text",
}


def format_setting(value: Any) -> str:
    """Return `value` in command-line syntax."""
    if isinstance(value, tuple | list):
        return ",".join(map(format_setting, value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)


def format_default(field: FieldInfo) -> str:
    """Return the default of `field` in command-line syntax, or "" if it has none."""
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    return format_setting(default)


def format_type(field: FieldInfo) -> str:
    """Return the choices of `field`, or a type name such as "number"."""
    for part in _walk_annotation(field.annotation):
        if get_origin(part) is Literal:
            return "|".join(map(str, get_args(part)))
        for python_type, name in _TYPE_NAMES.items():
            if python_type in (part, get_origin(part)):
                return name
    return "text"


def format_constraints(field: FieldInfo) -> str:
    """Return the type and the bounds of `field`, as in "number > 0, ≤ 2"."""
    signs = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
    # Omit bounds that only reflect an integer width, such as that of `seed`.
    bounds = {key: bound for key, bound in get_field_bounds(field).items() if bound < 2**32}
    texts = [f"{signs[key]} {bound:,.10g}" for key, bound in bounds.items()]
    return f"{format_type(field)} {', '.join(texts)}".strip()


def _walk_annotation(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _walk_annotation(argument)
