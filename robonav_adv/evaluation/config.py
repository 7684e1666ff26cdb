"""The settings that commands, campaigns and nodes share.

Each `*Field` type declares the default, bounds and description of one setting. A settings class
uses it as `epsilon: EpsilonField`, or as `epsilon: EpsilonField = (0.2,)` for another default.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, model_validator

from robonav_adv.attacks import Attack, format_attack, parse_attack
from robonav_adv.models.load import get_default_robot
from robonav_adv.robot import Robot
from robonav_adv.robot.config import DEFAULT_ROBOT
from robonav_adv.robot.threat import ThreatConstraints
from robonav_adv.seed import SeedField
from robonav_adv.settings import CommaList, Settings
from robonav_adv.simulation import DEFAULT_ROOM, Room

DEFAULT_RECORDING_ATTACK = "worst"
"""The default attack of `evaluate` and `replay`."""


def _validate_filter_window(window: int) -> int:
    if window % 2 == 0:
        raise ValueError(f"expected an odd number of frames, got {window}")
    return window


Meters = Annotated[float, Field(ge=0, le=1000)]
Epsilons = Annotated[CommaList[Meters], Field(min_length=1, max_length=1000)]
ParsedAttack = Annotated[Attack, BeforeValidator(parse_attack)]
Attacks = Annotated[CommaList[ParsedAttack], Field(min_length=1, validate_default=True)]

RobotField = Annotated[
    str | Path | Robot, Field(DEFAULT_ROBOT, description="A built-in robot or a robot file.")
]
RoomField = Annotated[
    str | Path | Room, Field(DEFAULT_ROOM, description="A built-in room, room file or Nav2 map.")
]
ModelField = Annotated[
    CommaList[Any],
    Field(("standard",), min_length=1),
    Field(
        description="standard, robust, accurate, rule, navigator, FILE.onnx, POLICY.yaml or "
        "package.module:function."
    ),
]
ModelClassesField = Annotated[
    CommaList[str] | None, Field(None, description="The output order, if the model has none.")
]
EpsilonField = Annotated[Epsilons, Field((0.1,), description="The perturbation budget in metres.")]
EpsilonScaleField = Annotated[
    CommaList[NonNegativeFloat] | None, Field(None, description="Each sensor's factor on epsilon.")
]
FilterWindowField = Annotated[
    int,
    Field(1, ge=1, le=99, description="The median filter's window in frames; 1 disables it."),
    AfterValidator(_validate_filter_window),
]
AttackField = Annotated[
    Attacks, Field("pgd", description="Attacks, such as fgsm,jam+pgd:steps=10.")
]
WorkersField = Annotated[
    int | None, Field(None, ge=1, le=256, description="Processes; default: one per core.")
]
AttackModelField = Annotated[Any, Field(None, description="Transfer attacks from this model.")]


class RobotOptions(Settings):
    robot: RobotField


class ModelOptions(RobotOptions):
    model: ModelField
    model_classes: ModelClassesField

    @model_validator(mode="before")
    @classmethod
    def _set_default_robot(cls, values: Any) -> Any:
        if not isinstance(values, Mapping) or "robot" in values:
            return values
        robot = get_default_robot(values.get("model"))
        return values if robot == DEFAULT_ROBOT else {"robot": robot, **values}


class ThreatOptions(ThreatConstraints):
    """One threat for each value of `epsilon`."""

    epsilon: EpsilonField
    epsilon_scale: EpsilonScaleField


class AttackOptions(ThreatOptions, ModelOptions):
    """Models and the attacks to run on them."""

    filter_window: FilterWindowField
    attack: AttackField
    attack_model: AttackModelField
    seed: SeedField


def serialize_settings(settings: Settings) -> dict[str, Any]:
    """Return `settings` as JSON values that reproduce the run."""
    return {name: _to_json_value(value) for name, value in settings}


def _to_json_value(value: Any) -> Any:
    if isinstance(value, Attack):
        return format_attack(value)
    if isinstance(value, tuple | list):
        return [_to_json_value(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Path):
        return str(value)
    return getattr(value, "name", None) or getattr(value, "__name__", type(value).__name__)
