"""The labelling rule: the ground truth for frames without a label."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field, model_validator

from robonav_adv.arrays import BoolArray, Frames, Scores
from robonav_adv.robot.sensor_set import SensorSet
from robonav_adv.settings import Settings


class Clause(Settings):
    """One clause of the rule. The first clause that applies determines the action."""

    sonars: SensorSet | None = Field(None, description="Sensors; omitted in the last clause.")
    within: float | None = Field(None, gt=0, description="Applies if one reads below this, in m.")
    action: str = Field(description="Action name.")

    @model_validator(mode="after")
    def _validate_condition(self) -> "Clause":
        if (self.sonars is None) != (self.within is None):
            raise ValueError(f"expected both `sonars` and `within` or neither, got {self}")
        return self


def compute_rule_scores(rule: Sequence[Clause], actions: Sequence[str], ranges: Frames) -> Scores:
    """Return (frame_count, action_count) margins in metres, positive for the selected action."""
    max_margin = np.float32(1e3)
    scores = np.full((len(ranges), len(actions)), -max_margin, np.float32)
    fallthrough = np.full(len(ranges), max_margin, np.float32)
    for clause in rule:
        margin = np.full_like(fallthrough, max_margin)
        if clause.sonars and clause.within:
            margin = clause.within - ranges[:, [number - 1 for number in clause.sonars]].min(axis=1)
            # A reading exactly on the threshold is not below it, and must not tie two actions.
            margin[margin == 0] = -1e-9
        column = scores[:, actions.index(clause.action)]
        np.maximum(column, np.minimum(fallthrough, margin), out=column)
        fallthrough = np.minimum(fallthrough, -margin)
    return scores


def find_undetermined_frames(rule: Sequence[Clause], ranges: Frames, stale: BoolArray) -> BoolArray:
    """Return the mask of frames whose action could depend on a stale reading.

    `ranges` and `stale` are (frame_count, sensor_count). A stale reading may have any true value,
    so a clause that tests one may apply. It must apply only if a fresh reading is below `within`.
    """
    fresh_ranges = np.where(stale, np.float32(np.inf), ranges)
    is_reachable = np.ones(len(ranges), bool)
    is_possible = {clause.action: np.zeros(len(ranges), bool) for clause in rule}
    for clause in rule:
        must_apply = may_apply = np.ones(len(ranges), bool)
        if clause.sonars and clause.within:
            columns = [number - 1 for number in clause.sonars]
            must_apply = fresh_ranges[:, columns].min(axis=1) < clause.within
            may_apply = must_apply | np.asarray(stale[:, columns].any(axis=1))
        is_possible[clause.action] |= is_reachable & may_apply
        is_reachable &= ~must_apply
    return np.asarray(np.sum(list(is_possible.values()), axis=0) > 1)
