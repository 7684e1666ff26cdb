"""The entries of a robot file's `sonars` and `actions`."""

from functools import lru_cache

import numpy as np
from pydantic import Field

from robonav_adv.robot.fields import ActionName, TopicName
from robonav_adv.robot.lidar import Lidar, Offset
from robonav_adv.settings import Settings


class Sensor(Settings):
    """One range sensor of the array."""

    degrees: float = Field(ge=-360, le=360, description="Direction: 0 is ahead, 90 is left.")
    position: tuple[Offset, Offset] | None = Field(
        None,
        description="Metres ahead and left of the center; default: on the body's perimeter, or "
        "the center for a lidar's beam.",
    )
    topic: TopicName | None = Field(None, description="This sensor's `Range` topic.")
    frame_id: str | None = Field(None, description="Identifies the sensor on a shared topic.")


class Action(Settings):
    """One output class of the model, and its velocity command."""

    name: ActionName = Field(max_length=100, description="Label in recordings and models.")
    linear: float = Field(ge=-100, le=100, description="Forward velocity in m/s.")
    angular: float = Field(ge=-100, le=100, description="Turn rate in rad/s; positive is left.")


@lru_cache(maxsize=8)
def list_beams(lidar: Lidar) -> tuple[Sensor, ...]:
    """Return a `Sensor` for each beam of `lidar`."""
    directions = np.fmod(lidar.degrees, 360).tolist()
    return tuple(Sensor(degrees=degrees, position=lidar.position) for degrees in directions)
