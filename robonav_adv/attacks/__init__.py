"""The attacks, and the registry that imports them by name on first use."""

import re
from importlib import import_module
from typing import Any

from robonav_adv.attacks.attack import Attack
from robonav_adv.attacks.combined import Combined
from robonav_adv.attacks.result import AttackResult
from robonav_adv.errors import InputError
from robonav_adv.settings import format_suggestion

REGISTRY = {
    "none": "baselines.NoAttack",
    "noise": "baselines.Noise",
    "fgsm": "gradient.FGSM",
    "bim": "gradient.BIM",
    "pgd": "gradient.PGD",
    "deepfool": "deepfool.DeepFool",
    "jsma": "jsma.JSMA",
    "apgd": "apgd.APGD",
    "blackbox": "blackbox.BlackBox",
    "worst": "ensemble.Worst",
    "spoof": "physical.Spoof",
    "jam": "physical.Jam",
    "absorb": "physical.Absorb",
    "crosstalk": "physical.Crosstalk",
    "freeze": "physical.Freeze",
    "delay": "physical.Delay",
    "crash": "crash.Crash",
}
__all__ = ["REGISTRY", "Attack", "AttackResult", "Combined", "format_attack", "parse_attack"]


def get_attack_class(name: str) -> type[Attack]:
    """Import and return the class that `REGISTRY` lists under `name`."""
    if name not in REGISTRY:
        hint = f"{format_suggestion(name, REGISTRY)}; expected one of {', '.join(REGISTRY)}"
        raise InputError(f"unknown attack '{name}'{hint}")
    module, class_name = REGISTRY[name].split(".")
    return getattr(import_module(f"{__name__}.{module}"), class_name)


def parse_attack(text: Any) -> Attack:
    """Create an attack from its name and settings, as in "pgd" or "jam:share=0.2+pgd"."""
    if isinstance(text, Attack):
        return text
    # A plus sign before a digit belongs to a number, as in 1e+3.
    if len(parts := re.split(r"\+(?![\d.])", str(text))) > 1:
        stages = [stage for stage in map(parse_attack, parts) if format_attack(stage) != "none"]
        if len(stages) > 1:
            return Combined.parse_values({"attacks": stages})
        return stages[0] if stages else parse_attack("none")
    name, *pairs = (part.strip() for part in str(text).lower().split(":"))
    # A launch file passes `attack:=off` as False.
    name = "none" if name in ("off", "false") else name
    attack_class = get_attack_class(name)
    if any("=" not in pair for pair in pairs):
        raise InputError(f"invalid attack '{text}'; expected NAME:KEY=VALUE, as in pgd:steps=10")
    try:
        return attack_class.parse_values(dict(pair.split("=", 1) for pair in pairs))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def format_attack(attack: Attack) -> str:
    """Return the text from which `parse_attack` creates `attack`."""
    if len(attack.stages) > 1:
        return "+".join(map(format_attack, attack.stages))
    name = _find_attack_name(type(attack).__name__) or type(attack).__name__
    settings = attack.model_dump(exclude_defaults=True)
    return ":".join([name, *(f"{key}={value}".lower() for key, value in settings.items())])


def _find_attack_name(class_name: str) -> str | None:
    return next((name for name, path in REGISTRY.items() if path.endswith(f".{class_name}")), None)


def __getattr__(class_name: str) -> type[Attack]:
    if name := _find_attack_name(class_name):
        return get_attack_class(name)
    raise AttributeError(f"module '{__name__}' has no attribute '{class_name}'")
