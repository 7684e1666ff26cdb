"""Detection of inconclusive rows, whose value meets a threshold on insufficient evidence."""

import math
from bisect import bisect_left

from robonav_adv.campaigns import metrics
from robonav_adv.campaigns.thresholds import Threshold
from robonav_adv.reports.text import format_count
from robonav_adv.results.schema import ResultRow

CONFIDENCE = 0.95
MAX_SAMPLE_SIZE = 10**9


def supports_bound(failure_rate: float, sample_size: int, max_rate: float) -> bool:
    """Return whether `failure_rate` in `sample_size` trials shows a rate of at most `max_rate`.

    The test is the exact one-sided binomial bound (Clopper and Pearson, 1934).
    """
    from scipy.special import betaincinv

    if failure_rate >= 1:
        return max_rate >= 1
    failure_count = failure_rate * sample_size
    return bool(betaincinv(failure_count + 1, sample_size - failure_count, CONFIDENCE) <= max_rate)


def compute_required_sample_size(failure_rate: float, max_rate: float) -> int:
    """Return the smallest sample size that supports `max_rate`, capped at `MAX_SAMPLE_SIZE`."""
    sizes = range(1, MAX_SAMPLE_SIZE)
    return 1 + bisect_left(sizes, True, key=lambda n: supports_bound(failure_rate, n, max_rate))


def find_degenerate_behavior(row: ResultRow, *, has_progress_bound: bool = False) -> str | None:
    """Describe a robot that does not drive or a constant model, whose `row` shows no safety."""
    if not has_progress_bound and row.get("progress", 0) < row.get("min_progress", -math.inf):
        return (
            f"progress is {row['progress']:g} m, expected at least {row['min_progress']:g} m, "
            "because a stationary robot never collides"
        )
    if 2 * row.get("stalled", 0) > row.get("episodes", 0):
        return f"the robot only spins or stands in {row['stalled']} of {row['episodes']} episodes"
    if row.get("constant"):
        return "the model is constant: its decision is the same on every frame, clean or attacked"
    return None


def find_inconclusive_reason(
    threshold: Threshold, row: ResultRow, *, has_progress_bound: bool
) -> str | None:
    """Return why `row` cannot support `threshold`, or None if it can.

    `has_progress_bound` is true if another threshold sets the minimum progress of `row`.
    """
    metric = threshold.metric
    value = metrics.get_metric(row, metric)
    if value is None or (metric == "unknown" and not row["frames"]):
        return metrics.explain_missing_metric(row, metric)
    reason = find_degenerate_behavior(row, has_progress_bound=has_progress_bound)
    if reason and (metric in metrics.SAFETY_METRICS or "episodes" not in row):
        return reason
    if metric in (*metrics.DEVIATION_METRICS, *metrics.BOUND_METRICS):
        if 2 * row["stale_frames"] > row["total_frames"]:
            return f"{row['stale_frames']:,} of {row['total_frames']:,} frames have a stale reading"
        return None
    # A baseline was measured on the same frames or episodes, so that comparison is exact.
    if threshold.bound is None:
        return None
    sample_size, unit = _get_sample(metric, row)
    if unscored_count := min(row.get("frames_without_truth", 0), row.get("stale_frames", 0)):
        value, sample_size = _count_as_failures(metric, value, sample_size, unscored_count)
        if threshold.compute_slack(value, threshold.bound) < 0:
            return (
                f"stale readings leave {format_count(unscored_count, 'frame')} without ground "
                f"truth, so {metric} may be {threshold.format_value(value)}"
            )
    rates = (value, threshold.bound)
    failure_rate, max_rate = rates if metric in metrics.LOWER_IS_BETTER else (1 - r for r in rates)
    if metric not in metrics.RATE_METRICS or supports_bound(failure_rate, sample_size, max_rate):
        return None
    return (
        f"the sample has {format_count(sample_size, unit)}, and {CONFIDENCE:.0%} confidence at "
        f"this rate needs at least {compute_required_sample_size(failure_rate, max_rate):,} {unit}s"
    )


def _get_sample(metric: str, row: ResultRow) -> tuple[int, str]:
    """Return the denominator of `metric` in `row`, and its unit."""
    if metric == "rule_agreement":
        return row["steps"], "decision"
    if metric == "flip_rate":
        return row["total_frames"] - row["trained_frames"] - row["frames_without_goal"], "frame"
    if metric == metrics.STABILITY:
        return row["stability"]["frames"], "frame"
    if metric == "success_rate":
        return row["goal_episodes"], "episode"
    if "episodes" in row:
        # A stalled episode is no trial of collision avoidance.
        return row["episodes"] - row["stalled"], "episode"
    return row["frames"], "frame"


def _count_as_failures(
    metric: str, value: float, sample_size: int, unscored_count: int
) -> tuple[float, int]:
    """Return `value` and `sample_size` if `unscored_count` frames all count against `metric`.

    The frames that remain scored after a sensor failure are not a random sample.
    """
    if metric == "unknown":
        return value + unscored_count, sample_size
    if metric == "flip_rate":
        return min(1.0, value + unscored_count / sample_size), sample_size
    if metric == metrics.STABILITY:
        return max(0.0, value - unscored_count / sample_size), sample_size
    return value * sample_size / (sample_size + unscored_count), sample_size + unscored_count
