"""Several attacks in sequence, written as `delay+pgd`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
from pydantic import Field, field_validator

from robonav_adv.arrays import Frames
from robonav_adv.attacks.attack import Attack, resolve_threat, to_frames
from robonav_adv.attacks.baselines import NoAttack
from robonav_adv.attacks.result import AttackResult
from robonav_adv.attacks.task import Task
from robonav_adv.models import Model
from robonav_adv.robot import Threat


class Combined(Attack):
    """Applies `attacks` in order. Each receives the readings that the one before it produced."""

    attacks: tuple[Attack, ...] = Field(min_length=2, max_length=16, description="The stages.")

    @field_validator("attacks")
    @classmethod
    def _validate_order(cls, attacks: tuple[Attack, ...]) -> tuple[Attack, ...]:
        stages = tuple(stage for attack in attacks for stage in attack.stages)
        if sum(key for key, _ in groupby(stage.uses_epsilon for stage in stages)) > 1:
            raise ValueError(
                "a physical attack is between two attacks that epsilon bounds; expected those two "
                "to be adjacent, because they share one budget"
            )
        return stages

    @property
    def stages(self) -> tuple[Attack, ...]:
        return self.attacks

    @property
    def needs_gradient(self) -> bool:  # type: ignore[override]
        return any(stage.needs_gradient for stage in self.attacks)

    @property
    def uses_model(self) -> bool:  # type: ignore[override]
        return any(stage.uses_model for stage in self.attacks)

    @property
    def uses_epsilon(self) -> bool:  # type: ignore[override]
        return any(stage.uses_epsilon for stage in self.attacks)

    @property
    def history_length(self) -> int:
        return max(stage.history_length for stage in self.attacks)

    def search(self, task: Task) -> Frames:
        raise TypeError("the stages have different regions; call the attack instead of `search`")

    def __call__(self, model: Model, ranges: Any, threat: Threat, **options: Any) -> AttackResult:
        """See `Attack.__call__`. A given `history` is used for every stage."""
        seed, threat = options.pop("seed", 0), resolve_threat(threat, model, options.get("robot"))
        result = NoAttack()(model, ranges, threat, **options)
        if options.get("reference_outputs") is None:
            options["reference_outputs"] = result.clean_outputs
        clean = to_frames(model, result.ranges)

        def run_stage(index: int, frames: Frames) -> Frames:
            return self.attacks[index](model, frames, threat, seed=seed + index, **options).ranges

        attacked = run_stages(self.attacks, clean, threat, run_stage)
        is_changed = (attacked != clean) & np.isfinite(clean).all(axis=1, keepdims=True)
        attacked = np.where(is_changed, attacked, result.ranges).reshape(result.ranges.shape)
        return replace(result, ranges=attacked)


def run_stages(
    stages: Sequence[Attack],
    clean: Frames,
    threat: Threat,
    run_stage: Callable[[int, Frames], Frames],
) -> Frames:
    """Pass (..., sensors) `clean` through `run_stage(index, frames)` for each of `stages`.

    Epsilon bounds the sum of the bounded stages, around the input of the first of them.
    `threat.max_sonars` bounds the sensors that all stages together change.
    """
    frames, center = clean, None
    for index, stage in enumerate(stages):
        attacked = run_stage(index, frames)
        if stage.uses_epsilon and center is None:
            center = frames
        elif stage.uses_epsilon and center is not None:
            attacked = threat.project_frames(center, attacked)
        frames = attacked
    if len(stages) > 1 and threat.max_sonars is not None:
        unconstrained = threat.to_unbounded().model_copy(update={"direction": "both"})
        frames = unconstrained.project_frames(clean, frames)
    return frames
