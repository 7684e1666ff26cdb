"""The schema of the campaign file."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, ValidationError, model_validator

from robonav_adv.attacks import format_attack
from robonav_adv.campaigns.job_types import JOB_TYPES, JobType
from robonav_adv.campaigns.metrics import FIRST_COLLISION
from robonav_adv.campaigns.thresholds import Threshold
from robonav_adv.errors import InputError
from robonav_adv.evaluation.config import AttackOptions, Epsilons, ParsedAttack
from robonav_adv.evaluation.factories import list_attack_settings
from robonav_adv.recordings import ReadOptions
from robonav_adv.robot.threat import ThreatConstraints
from robonav_adv.settings import (
    CaseInsensitive,
    CommaList,
    Settings,
    format_suggestion,
    get_field_bounds,
)

Names = Annotated[CommaList[str], Field(min_length=1)]
Seed = Annotated[int, Field(**get_field_bounds(AttackOptions.model_fields["seed"]))]

READ_OPTION_KEYS = ("unit", "label_codes")


class Experiment(Settings):
    """A grid of jobs. Any extra key is an option of `command`, such as `episodes`."""

    model_config = ConfigDict(extra="allow")

    command: CaseInsensitive[Literal["evaluate", "verify", "simulate", "replay"]] = Field(
        alias="kind", description="The command that each job is equivalent to."
    )
    recordings: Names | None = Field(None, description="Tables or bags.")
    rooms: Names | None = Field(None, description="For `simulate`: built-in rooms or room files.")
    attacks: CommaList[ParsedAttack] | None = Field(
        None, min_length=1, description="Default: the command's strongest attack."
    )
    epsilon: Epsilons = Field((0.1,), description="Perturbation budgets in metres.")
    threats: tuple[ThreatConstraints, ...] = Field(
        (ThreatConstraints(),), min_length=1, description="Threat constraints other than epsilon."
    )
    seeds: CommaList[Seed] = Field((0,), min_length=1, description="One job for each seed.")
    thresholds: tuple[Threshold, ...] = Field((), alias="marks", description="Pass/fail checks.")

    @property
    def job_type(self) -> JobType:
        return JOB_TYPES[self.command]

    @property
    def extra_options(self) -> dict[str, Any]:
        return self.model_extra or {}

    @property
    def read_options(self) -> dict[str, Any]:
        return {key: value for key, value in self.extra_options.items() if key in READ_OPTION_KEYS}

    @property
    def attack_labels(self) -> list[str]:
        labels = dict.fromkeys(map(format_attack, self.attacks or ()))
        return list(labels or self.job_type.default_attacks)

    def list_attack_settings(self) -> list[tuple[str, float | None]]:
        """Return each `(attack label, epsilon)` of the grid. A physical attack has no epsilon."""
        if "attacks" not in self.job_type.axes:
            return list(product(self.attack_labels, sorted(set(self.epsilon))))
        values = {"attack": self.attack_labels, "epsilon": self.epsilon}
        settings = list_attack_settings(AttackOptions.parse_values(values))
        return [(setting.label, setting.epsilon) for setting in settings]

    @model_validator(mode="after")
    def _validate_keys(self) -> "Experiment":
        for key in ("recordings", "rooms", "attacks"):
            with _locate_errors(key):
                if getattr(self, key) and key not in self.job_type.axes:
                    raise InputError(f"{self.command} takes no {key}")
        for key, value in self.extra_options.items():
            with _locate_errors(key):
                self._validate_option(key, value)
        for index, threshold in enumerate(self.thresholds):
            with _locate_errors("marks", index):
                self._validate_threshold(threshold)
        return self

    def _validate_option(self, key: str, value: Any) -> None:
        read_keys = READ_OPTION_KEYS if "recordings" in self.job_type.axes else ()
        allowed_keys = [*self.job_type.option_keys, *read_keys]
        if key not in allowed_keys:
            hint = format_suggestion(key, [*self.list_keys(), *allowed_keys])
            if key in ThreatConstraints.list_keys():
                hint = "; expected it under 'threats'"
            raise InputError(f"unknown setting of {self.command}{hint}")
        (ReadOptions if key in read_keys else self.job_type.options_type).parse_values({key: value})

    def _validate_threshold(self, threshold: Threshold) -> None:
        if threshold.metric not in self.job_type.metrics:
            expected = ", ".join(self.job_type.metrics)
            raise InputError(f"{self.command} has no {threshold.metric}; expected {expected}")
        threshold.validate_bound()
        epsilons = [epsilon for _, epsilon in self.list_attack_settings()]
        largest = max(epsilon or 0 for epsilon in epsilons)
        if threshold.metric == FIRST_COLLISION and not 0 < largest >= (threshold.at_least or 0):
            raise InputError(
                f"no attack searches beyond {largest:g} m; expected an attack that uses "
                f"'epsilon', and a value of it that covers '{threshold}'"
            )
        if threshold.max_epsilon not in (None, *epsilons):
            raise InputError(
                f"nothing is measured at {threshold.max_epsilon:g} m; expected a value of "
                "'epsilon', and an attack that uses it"
            )


class CampaignConfig(Settings):
    """A campaign, which runs every experiment on every model."""

    format: int = Field(1, ge=1, le=1, description="The version of this file format.")
    models: Names = Field(description="Values of the `model` option.")
    model_classes: CommaList[str] | None = Field(
        None, description="The order of the outputs, for a model without that metadata."
    )
    robot: str | None = Field(None, description="The robot file; default: as in the commands.")
    experiments: dict[str, Experiment] = Field(min_length=1, description="Experiments by name.")


@contextmanager
def _locate_errors(*location: str | int) -> Iterator[None]:
    """Convert an `InputError` to a pydantic error at `location`, which gives it a line number."""
    try:
        yield
    except InputError as error:
        reason = str(error).removeprefix(f"{location[0]}: ")
        details: Any = {"type": "value_error", "loc": location, "input": reason}
        details["ctx"] = {"error": reason}
        raise ValidationError.from_exception_data("campaign", [details]) from None
