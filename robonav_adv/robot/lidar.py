"""The `lidar` block of a robot file."""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, model_validator

from robonav_adv import limits
from robonav_adv.arrays import FloatArray
from robonav_adv.settings import CaseInsensitive, Settings

Offset = Annotated[float, Field(ge=-10, le=10)]


class Lidar(Settings):
    """A planar lidar whose beams are evenly spaced and include both ends, in either direction."""

    count: int = Field(ge=2, le=limits.MAX_SENSORS, description="The number of beams.")
    first_degrees: float = Field(
        ge=-720, le=720, description="Direction of the first beam: 0 is ahead, 90 is left."
    )
    last_degrees: float = Field(ge=-720, le=720, description="Direction of the last beam.")
    position: tuple[Offset, Offset] = Field(
        (0.0, 0.0), description="Metres ahead and left of the center."
    )
    noise: float = Field(0.0, ge=0, le=10, description="A reading's standard deviation in metres.")
    dropout: float = Field(
        0.0, ge=0, le=1, description="Probability that a simulated beam has no return."
    )
    resample: CaseInsensitive[Literal["min", "nearest"]] = Field(
        "min",
        description="For a scan with other beams: the minimum of each beam's sector, or the "
        "scan's beam at the nearest angle.",
    )
    max_gap_degrees: float = Field(
        10.0,
        ge=0,
        le=180,
        description="Widest run of invalid beams that the adjacent echoes replace. A wider run "
        "is stale.",
    )

    @property
    def degrees(self) -> FloatArray:
        """(count,) beam directions."""
        return np.linspace(self.first_degrees, self.last_degrees, self.count)

    @property
    def angle_min(self) -> float:
        """Radians of the first beam, as in a `LaserScan`."""
        return math.radians(self.first_degrees)

    @property
    def angle_increment(self) -> float:
        """Radians from one beam to the next; negative if the beams run clockwise."""
        return math.radians(self.last_degrees - self.first_degrees) / (self.count - 1)

    @model_validator(mode="after")
    def _validate_field_of_view(self) -> "Lidar":
        first, last = self.first_degrees, self.last_degrees
        actual = f"first_degrees is {first:g} and last_degrees is {last:g}"
        if not 0 < abs(last - first) <= 361:
            raise ValueError(f"{actual}; expected different angles at most one turn apart")
        is_radian_range = max(abs(first), abs(last)) < 6.3 and abs(last - first) > 1.5
        if is_radian_range and self.count >= 10 and (first % 0.5 or last % 0.5):
            raise ValueError(
                f"{actual}, which are evidently radians; expected degrees, such as "
                f"{math.degrees(first):.5g} and {math.degrees(last):.5g}"
            )
        return self
