"""Parsing of sets of 1-based sensor numbers, such as "11-15,19"."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from robonav_adv import limits
from robonav_adv.settings import split_commas

_RANGE_PATTERN = re.compile(r"(?:us)?(\d+)(?:\s*[-\N{EN DASH}]\s*(?:us)?(\d+))?", re.IGNORECASE)


def _parse_sensor_set(value: Any) -> list[int]:
    numbers: set[int] = set()
    for part in split_commas(value):
        if not (match := _RANGE_PATTERN.fullmatch(str(part).strip())):
            raise ValueError(f"expected a sensor number or a range such as 11-15, got '{part}'")
        first, last = int(match[1]), int(match[2] or match[1])
        if not 1 <= first <= last <= limits.MAX_SENSORS:
            raise ValueError(f"expected 1 <= first <= last <= {limits.MAX_SENSORS}, got '{part}'")
        numbers.update(range(first, last + 1))
    if not numbers:
        raise ValueError(f"expected at least one sensor, got {value!r}")
    return sorted(numbers)


SensorSet = Annotated[tuple[int, ...], BeforeValidator(_parse_sensor_set)]
