"""The pipeline's `observation` message: the inputs of a policy besides the frame's readings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import FloatArray, IndexArray
from robonav_adv.recordings.goal_tracker import NavigationState
from robonav_adv.recordings.serialization import decode_values, encode_values

_KEYS = ("episode", "goal_x", "goal_y", "linear", "angular")


class ObservationArrays(NamedTuple):
    """One row for each message. An unknown value is NaN."""

    episodes: IndexArray
    """A counter, not a flag, so that a dropped frame cannot hide the start of an episode."""
    goals: FloatArray
    """(frames, 2) metres ahead and left of the robot."""
    velocities: FloatArray
    """(frames, 2) m/s and rad/s."""


def encode_observation(stamp: int, episode: int, state: NavigationState, scan_stamp: int) -> bytes:
    """Serialize `state` for the frame with `stamp`, whose sensor message had `scan_stamp`."""
    values = dict(zip(_KEYS, (episode, *state.goal, *state.velocity), strict=True))
    return encode_values(stamp, "observation", **values, scan_stamp=scan_stamp)


def decode_observations(batch: Sequence[bytes]) -> ObservationArrays:
    """Deserialize `batch`. A missing key is NaN."""
    messages = (decode_values(data)[1] for data in batch)
    rows = np.array([[float(values.get(key, "nan")) for key in _KEYS] for values in messages])
    rows = rows.reshape(-1, len(_KEYS))
    return ObservationArrays(np.nan_to_num(rows[:, 0]).astype(np.intp), rows[:, 1:3], rows[:, 3:])


def decode_scan_stamp(data: bytes) -> int:
    """Return the driver's stamp in nanoseconds, which may be zero or repeat."""
    return int(decode_values(data)[1]["scan_stamp"])
