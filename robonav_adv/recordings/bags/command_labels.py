"""Ground truth from recorded velocity commands."""

import numpy as np
from numpy.typing import NDArray

from robonav_adv.arrays import FloatArray
from robonav_adv.robot.config import Robot


def derive_labels(
    commands: FloatArray, arrival_times: FloatArray, robot: Robot
) -> NDArray[np.str_] | None:
    """Label each frame with the command within half a cycle of it, else the latest earlier one.

    `commands` is (command_count, 3): seconds, m/s and rad/s. `arrival_times` is (frame_count,)
    seconds. A non-finite command yields no label. Return None if no frame has one.
    """
    times, linear, angular = commands.T
    period = np.median(np.diff(arrival_times)) if len(arrival_times) > 1 else 1 / robot.rate
    previous = np.searchsorted(times, arrival_times, side="right") - 1
    padded = np.concatenate([times, [np.inf, -np.inf]])
    delay = padded[previous + 1] - arrival_times
    selected = previous + ((delay <= period / 2) & (delay < arrival_times - padded[previous]))
    with np.errstate(all="ignore"):
        actions = robot.find_nearest_action(linear, angular)
    actions[~(np.isfinite(linear) & np.isfinite(angular))] = -1
    labels = np.array([*robot.action_names, ""])[np.append(actions, -1)[selected]]
    return labels if (labels != "").any() else None
