"""Settings: pydantic fields that define CLI options, ROS parameters, YAML keys and their docs.

To share a field, declare `Seed = Annotated[int, Field(ge=0, description=...)]` and use it as
`seed: Seed = 0`. Put `| None` inside `Annotated`: pydantic reads only the outermost `Field`.
"""

import difflib
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from robonav_adv.errors import InputError

T = TypeVar("T")
S = TypeVar("S", bound="Settings")


class Settings(BaseModel):
    """Frozen, validated values. An unknown key is an error."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        arbitrary_types_allowed=True,
        protected_namespaces=(),
        defer_build=True,
    )

    @classmethod
    def list_keys(cls) -> list[str]:
        """Return the key of each field as a user writes it: its alias, or else its name."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def parse_values(cls: type[S], values: Mapping[str, Any]) -> S:
        """Validate `values`, and raise `InputError` for the first validation error."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            details = select_validation_error(error)
            raise InputError(format_validation_error(details, cls.list_keys())) from None


def get_field_bounds(field: FieldInfo) -> dict[str, Any]:
    """Return the numeric bounds of `field` as keyword arguments of `Field`."""
    pairs = product(("gt", "ge", "lt", "le"), field.metadata)
    return {key: getattr(constraint, key) for key, constraint in pairs if hasattr(constraint, key)}


def select_validation_error(error: ValidationError) -> ErrorDetails:
    """Return the error to report. An unknown key is first, as a typo also causes a missing key."""
    return min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")


def format_validation_error(details: ErrorDetails, known_keys: Iterable[str] = ()) -> str:
    """Return a one-line message. `known_keys` are the candidates to suggest for an unknown key."""
    key = ".".join(part for part in details["loc"] if isinstance(part, str))
    if details["type"] == "extra_forbidden":
        return f"unknown setting '{key}'{format_suggestion(key, known_keys)}"
    if details["type"] == "missing":
        return f"{key} is required"
    if details["type"] == "value_error":
        reason = str(details["ctx"]["error"])
    else:
        reason = details["msg"].removeprefix("Input ")
        if isinstance(details["input"], str | int | float):
            reason += f", not {str(details['input'])[:60]!r}"
    return f"{key}: {reason}" if key else reason


def format_suggestion(word: str, candidates: Iterable[str]) -> str:
    """Return a "did you mean" clause, or "" if none of `candidates` is similar to `word`."""
    matches = difflib.get_close_matches(word.lower(), list(candidates), n=1)
    return f" (did you mean '{matches[0]}'?)" if matches else ""


def split_commas(value: Any) -> Any:
    """Convert a comma-separated string, a scalar or an array to a sequence."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    if hasattr(value, "tolist"):
        value = value.tolist()
    return value if isinstance(value, list | tuple | range) else [value]


def fold_case(value: Any) -> Any:
    """Strip and lowercase `value` if it is a string."""
    return value.strip().lower() if isinstance(value, str) else value


CommaList = Annotated[tuple[T, ...], BeforeValidator(split_commas)]
CaseInsensitive = Annotated[T, BeforeValidator(fold_case)]
