"""Pass/fail thresholds on the metrics of a result row."""

import math
from pathlib import Path

from pydantic import Field, field_validator

from robonav_adv.campaigns.metrics import (
    DISTRIBUTION_KEYS,
    FIRST_COLLISION,
    LOWER_IS_BETTER,
    RATE_METRICS,
)
from robonav_adv.errors import InputError
from robonav_adv.evaluation.config import Meters
from robonav_adv.reports.text import format_length
from robonav_adv.settings import CaseInsensitive, Settings

ROUNDING_TOLERANCE = 1e-9


class Threshold(Settings):
    """A bound on one metric, which every row that it covers must meet."""

    metric: CaseInsensitive[str] = Field(alias="figure", description="A key of a result row.")
    at_least: float | None = Field(None, description="Lower bound, if higher is better.")
    at_most: float | None = Field(None, ge=0, description="Upper bound, if lower is better.")
    baseline: Path | None = Field(None, description="An earlier run that provides the bound.")
    tolerance: float = Field(0, ge=0, description="The allowed regression from `baseline`.")
    epsilon: Meters | None = Field(None, description="Cover only this epsilon.")
    up_to: Meters | None = Field(None, description="Cover this epsilon and all smaller ones.")

    @field_validator("metric")
    @classmethod
    def _add_default_statistic(cls, metric: str) -> str:
        return f"{metric}.max" if metric in DISTRIBUTION_KEYS else metric

    def validate_bound(self) -> None:
        """Raise `InputError` unless the fields are consistent with each other and with `metric`."""
        expected = "at_most" if self.metric in LOWER_IS_BETTER else "at_least"
        provided = [k for k in ("at_least", "at_most", "baseline") if getattr(self, k) is not None]
        if provided not in ([expected], ["baseline"]):
            actual = " and ".join(provided) or "no bound"
            raise InputError(f"{self.metric} has {actual}; expected '{expected}' or 'baseline'")
        if self.tolerance and not self.baseline:
            raise InputError(f"'tolerance: {self.tolerance:g}' requires 'baseline'")
        if self.epsilon is not None and self.up_to is not None:
            raise InputError("both 'epsilon' and 'up_to' are set; expected at most one")
        if self.metric == FIRST_COLLISION and self.max_epsilon is not None:
            raise InputError(f"{self.metric} covers all epsilons; expected no 'epsilon' or 'up_to'")
        if self.metric not in RATE_METRICS:
            return
        if (value := max(self.bound or 0, self.tolerance)) > 1 or self.tolerance == 1:
            raise InputError(f"{value:g} is not a fraction of {self.metric}; write 0.8 for 80%")
        if self.at_most == 0 or self.at_least == 1:
            example = "at_most: 0.01" if self.at_most == 0 else "at_least: 0.99"
            if self.metric == "collision_rate":
                example += ", or the count {figure: collisions, at_most: 0}"
            elif self.metric == "success_rate":
                example += ", or a bound on the count goals_reached"
            raise InputError(
                f"no finite sample supports '{expected}: {self.bound:g}' on the rate "
                f"{self.metric}; expected a bound such as {example}"
            )

    @property
    def bound(self) -> float | None:
        """The fixed bound, or None if `baseline` provides it."""
        return self.at_most if self.at_least is None else self.at_least

    @property
    def max_epsilon(self) -> float | None:
        return self.epsilon if self.up_to is None else self.up_to

    @property
    def sign(self) -> int:
        """1 if higher values of `metric` are better, otherwise -1."""
        return -1 if self.metric in LOWER_IS_BETTER else 1

    def matches_epsilon(self, epsilon: float | None) -> bool:
        """Return whether this threshold covers `epsilon`, which is None for a physical attack."""
        if self.metric == FIRST_COLLISION:
            return epsilon is not None
        if self.up_to is not None:
            return epsilon is not None and epsilon <= self.up_to
        return self.epsilon in (None, epsilon)

    def compute_slack(self, value: float | None, bound: float) -> float:
        """Return the margin by which `value` meets `bound`: negative if it fails or is missing."""
        if value is None or math.isnan(value):
            return -math.inf
        return ROUNDING_TOLERANCE + self.sign * (value - bound)

    def format_value(self, value: float) -> str:
        if self.metric == FIRST_COLLISION:
            return format_length(value) if math.isfinite(value) else "beyond every epsilon"
        return f"{100 * value:.4g}%" if self.metric in RATE_METRICS else f"{value:.4g}"

    def __str__(self) -> str:
        if self.bound is not None:
            relation = "at most" if self.at_least is None else "at least"
            text = f"{self.metric} {relation} {self.format_value(self.bound)}"
        else:
            tolerance = f" by more than {self.tolerance:g}" if self.tolerance else ""
            text = f"{self.metric} no worse than {self.baseline}{tolerance}"
        if self.max_epsilon is not None:
            text += f" {'at' if self.up_to is None else 'up to'} {format_length(self.max_epsilon)}"
        return text
