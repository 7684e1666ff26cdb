"""The metrics that a threshold may bound. A dotted name is a path into a result row."""

import math
from collections.abc import Mapping
from typing import Any

from robonav_adv.reports.text import is_continuous_row

ACCURACY_METRICS = ("clean_accuracy", "robust_accuracy")
GOAL_METRICS = ("success_rate", "goals_reached", "timeouts", "time_to_goal")
STABILITY, FIRST_COLLISION = "stability.proved_rate", "first_collision"
DEVIATION_KEYS = ("linear_deviation", "angular_deviation")
_BOUND_KEYS = [f"{prefix}{key}_bound" for prefix in ("", "one_step_") for key in DEVIATION_KEYS]
DISTRIBUTION_KEYS = (*DEVIATION_KEYS, *_BOUND_KEYS)
DEVIATION_METRICS, BOUND_METRICS = (
    tuple(f"{key}.{statistic}" for key in keys for statistic in ("median", "p99", "max"))
    for keys in (DEVIATION_KEYS, _BOUND_KEYS)
)
RATE_METRICS = (
    *(*ACCURACY_METRICS, "flip_rate", STABILITY),
    *("collision_rate", "rule_agreement", "success_rate", "intervention_rate"),
)
LOWER_IS_BETTER = (
    *("flip_rate", "unknown", *DEVIATION_METRICS, *BOUND_METRICS),
    *("collisions", "collision_rate", "timeouts", "time_to_goal", "stalled", "intervention_rate"),
)
SAFETY_METRICS = ("collisions", "collision_rate", "least_clearance", FIRST_COLLISION)
"""A stationary robot has the best value of each."""


def get_metric(row: Mapping[str, Any], metric: str) -> float | None:
    """Return `metric` of `row`, or None if it was not measured.

    A deviation is the larger of the attacked stream's and that of the attacks on its own axis.
    `first_collision` is infinite if no epsilon has a collision.
    """
    key, _, statistic = metric.partition(".")
    if metric == FIRST_COLLISION and row.get(key, 0) is None:
        return math.inf
    if not statistic or row.get(key) is None:
        return row.get(key)
    probed = (row.get("single_axis") or {}).get(key) or row[key]
    return float(max(row[key][statistic], probed[statistic]))


def explain_missing_metric(row: Mapping[str, Any], metric: str) -> str:
    """Return why `get_metric` is None for `row`."""
    if metric in GOAL_METRICS:
        has_goal = row["goals_reached"] is not None
        return "no episode reached its goal" if has_goal else "no episode has a goal"
    if metric == "rule_agreement":
        return "it requires a discrete policy and a robot with a `rule`"
    if not row["total_frames"] - row["trained_frames"] - row.get("frames_without_goal", 0):
        return f"each of the {row['total_frames']:,} frames trained the model or has no goal"
    is_continuous = is_continuous_row(row)
    if is_continuous != (metric in (*DEVIATION_METRICS, *BOUND_METRICS)):
        types = ("continuous", "discrete") if is_continuous else ("discrete", "continuous")
        return f"the policy is {types[0]}; this metric requires a {types[1]} one"
    if metric in BOUND_METRICS:
        if row["unknown"]:
            return f"{row['unknown']:,} of {row['frames']:,} frames have no finite bound"
        return f"the policy has no state; use {metric.removeprefix('one_step_')}"
    if metric == STABILITY:
        return "every frame has ground truth; use robust_accuracy"
    return (
        f"0 of {row['total_frames']:,} frames scored ({row['trained_frames']:,} trained the "
        f"model, {row['frames_without_truth']:,} have no ground truth)"
    )
