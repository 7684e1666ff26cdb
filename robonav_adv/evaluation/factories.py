"""Construction of models, threats and attackers from any settings that have the required fields."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from robonav_adv.attacks import Attack, format_attack
from robonav_adv.attacks.streaming import StreamingAttacker
from robonav_adv.errors import InputError
from robonav_adv.models import Model, load_model
from robonav_adv.models.policy import create_policy
from robonav_adv.robot import Robot, Threat, load_robot
from robonav_adv.robot.threat import ThreatConstraints


class ModelFields(Protocol):
    @property
    def robot(self) -> str | Path | Robot: ...
    @property
    def model(self) -> Any: ...
    @property
    def model_classes(self) -> tuple[str, ...] | None: ...


class ThreatFields(Protocol):
    """The settings must also have the fields of `ThreatConstraints`."""

    @property
    def epsilon(self) -> tuple[float, ...]: ...
    @property
    def epsilon_scale(self) -> tuple[float, ...] | None: ...


class SweepFields(ThreatFields, Protocol):
    @property
    def attack(self) -> tuple[Attack, ...]: ...


class AttackFields(SweepFields, ModelFields, Protocol):
    @property
    def attack_model(self) -> Any: ...
    @property
    def seed(self) -> int: ...


@dataclass(frozen=True)
class AttackSetting:
    """One attack at one epsilon."""

    attack: Attack
    epsilon: float | None
    """Metres; None for a physical attack."""

    @property
    def label(self) -> str:
        return format_attack(self.attack)


def load_compatible_model(source: Any, classes: tuple[str, ...] | None, robot: Robot) -> Model:
    """Call `load_model`. Raise `InputError` unless the model's sensors and classes fit `robot`."""
    model = load_model(source, classes, robot)
    create_policy(model, robot)
    return model


def load_models(settings: ModelFields) -> list[Model]:
    """Load each entry of `settings.model`. A repeated name gets its position as a suffix."""
    models: list[Model] = []
    for position, source in enumerate(settings.model, 1):
        model = load_compatible_model(source, settings.model_classes, load_robot(settings.robot))
        if any(model.name == previous.name for previous in models):
            metadata = replace(model.metadata, name=f"{model.name} ({position})")
            model = model.replace_metadata(metadata)
        models.append(model)
    return models


def resolve_attack_model(settings: AttackFields, model: Model) -> Model:
    """Return the model that the attacker uses: `settings.attack_model`, or else `model`."""
    source, robot = settings.attack_model, load_robot(settings.robot)
    return model if source is None else load_compatible_model(source, settings.model_classes, robot)


def build_threat(settings: ThreatFields, epsilon: float | None, robot: Robot) -> Threat:
    """Return the threat at `epsilon` metres (None is 0), with the range limits of `robot`."""
    budget: Any = epsilon or 0.0
    if (factors := settings.epsilon_scale) is not None:
        if len(factors) != robot.sensor_count:
            expected = f"{robot.sensor_count}, one for each sensor"
            raise InputError(f"epsilon_scale has {len(factors)} factors; expected {expected}")
        budget = tuple(factor * budget for factor in factors)
    fields = {name: getattr(settings, name) for name in ThreatConstraints.model_fields}
    return Threat(epsilon=budget, min_range=robot.min_range, max_range=robot.max_range, **fields)


def list_attack_settings(settings: SweepFields) -> list[AttackSetting]:
    """Return each attack at each epsilon that applies to it, in ascending order of epsilon."""
    attack_settings = []
    for attack in dict.fromkeys(settings.attack):
        epsilons = sorted(set(settings.epsilon)) if attack.uses_epsilon else (None,)
        for epsilon in (0.0,) if format_attack(attack) == "none" else epsilons:
            attack_settings.append(AttackSetting(attack, epsilon))
    return attack_settings


def create_attacker(
    settings: AttackFields, attack_setting: AttackSetting, model: Model, *, transfer: bool = False
) -> StreamingAttacker:
    """Return an attacker on `model`. `transfer`: another policy receives its frames."""
    robot = load_robot(settings.robot)
    threat = build_threat(settings, attack_setting.epsilon, robot)
    attack, transfer = attack_setting.attack, transfer or settings.attack_model is not None
    return StreamingAttacker(attack, model, threat, robot, seed=settings.seed, transfer=transfer)


def validate_attacks(settings: AttackFields, attack_model: Model) -> None:
    """Raise `InputError` if an entry of `settings.attack` cannot run on `attack_model`."""
    robot = load_robot(settings.robot)
    threat = build_threat(settings, settings.epsilon[0], robot)
    for attack in settings.attack:
        attack.validate_compatibility(attack_model, threat, robot)
