"""The description of an experiment's inputs, which starts its summary."""

from collections.abc import Sequence
from typing import Any

from robonav_adv.evaluation.config import serialize_settings
from robonav_adv.evaluation.metrics.influence import describe_model
from robonav_adv.models import Model
from robonav_adv.recordings import Recording
from robonav_adv.robot import Robot
from robonav_adv.settings import Settings


def describe_experiment(
    command: str,
    settings: Settings,
    robot: Robot,
    models: Sequence[Model],
    recording: Recording | None = None,
) -> dict[str, Any]:
    """Return the `RunWriter` header of `command`. `recording` is None without recorded frames."""
    ranges = recording.ranges if recording else None
    return {
        "command": command,
        **({"recording": recording.name} if recording else {}),
        "settings": serialize_settings(settings),
        "robot": robot.model_dump(mode="json"),
        "models": {model.name: describe_model(model, ranges) for model in models},
    }
