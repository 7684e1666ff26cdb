"""The validated text fields of a robot file: topics, action names and `no_echo` values."""

import re
from typing import Annotated

from pydantic import AfterValidator

OMITTED_POINT = "omitted"
"""The `no_echo` value of a driver that omits such a point from its point cloud."""


def _normalize_topic(name: str) -> str:
    if not re.fullmatch(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", name, re.ASCII):
        raise ValueError(f"'{name}' is not a ROS topic name")
    return "/" + name.removeprefix("/")


def _validate_action_name(name: str) -> str:
    if not re.search(r"[^\W_]", name) or not name.isprintable():
        raise ValueError(f"expected one line with a letter or digit, got {name!r}")
    return name.strip()


def _normalize_no_echo(value: str) -> str:
    """Validate one `no_echo` entry. Entries are stored as text because JSON has no NaN."""
    text = re.sub(r"^\+?\.?(?=nan$|inf$)", "", value.strip().lower())
    if text in ("nan", "inf", OMITTED_POINT):
        return text
    if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", text) and abs(float(text)) < 3.403e38:
        return repr(float(text) + 0.0).removesuffix(".0")
    raise ValueError(f"expected a finite number, nan, inf or {OMITTED_POINT}, got {value[:60]!r}")


TopicName = Annotated[str, AfterValidator(_normalize_topic)]
ActionName = Annotated[str, AfterValidator(_validate_action_name)]
NoEchoValue = Annotated[str, AfterValidator(_normalize_no_echo)]
