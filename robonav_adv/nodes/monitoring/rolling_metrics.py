"""The monitor's running metrics, for the log and the diagnostics."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from robonav_adv.evaluation.metrics.accumulator import MetricAccumulator
from robonav_adv.evaluation.metrics.outcomes import FrameOutcomes, Series
from robonav_adv.reports.text import count_measured_frames, format_percent, is_continuous_row
from robonav_adv.robot.spaces import NO_ACTION

_COUNT_KEYS = (
    "frames",
    "lost",
    "trained_frames",
    "stale_frames_without_truth",
    "frames_without_goal",
)
_DEVIATION_KEYS = ("linear_deviation", "angular_deviation")
_METRIC_KEYS = ("clean_accuracy", "attacked_accuracy", "robust_accuracy")


def format_deviations(metrics: Mapping[str, Any]) -> str:
    linear, angular = (metrics[key] for key in _DEVIATION_KEYS)
    return "deviation " + ", ".join(
        f"{name} {linear[name]:.3f} m/s and {angular[name]:.3f} rad/s" for name in ("median", "max")
    )


class RollingMetrics:
    """The metrics of the current series: over all frames, and over the last `window_size`."""

    def __init__(self, window_size: int) -> None:
        self.series: Series | None = None
        self._row: Mapping[str, Any] = {}
        self._accumulator: MetricAccumulator | None = None
        # Per frame: the mask of each of `_METRIC_KEYS`, is a training frame, has ground truth.
        self._recent: deque[list[bool]] = deque(maxlen=window_size)

    def add_outcomes(self, outcomes: FrameOutcomes, accumulator: MetricAccumulator) -> None:
        """`accumulator` is that of the series, and includes `outcomes`."""
        if outcomes.series != self.series:
            self._recent.clear()
        self.series, self._accumulator = outcomes.series, accumulator
        masks = map(outcomes.accuracy_masks.__getitem__, _METRIC_KEYS)
        columns = [*masks, outcomes.trained, outcomes.truth != NO_ACTION]
        self._recent.extend(np.stack(columns, axis=1).tolist())

    def compute_metrics(self) -> dict[str, Any]:
        """The `recent_*` metrics exclude training frames, unless the window has no others."""
        if self._accumulator:
            # The quantiles of a long run are too slow to compute for every batch.
            self._row, self._accumulator = self._accumulator.build_row(), None
        recent = np.array(self._recent, bool).reshape(-1, 5)
        recent = recent[recent[:, 4]]
        only_trained = bool(len(recent) and recent[:, 3].all())
        scored = recent[recent[:, 3] == only_trained, :3]
        means = scored.mean(axis=0).tolist() if len(scored) else [None] * 3
        keys = [*Series._fields, *_COUNT_KEYS, "ground_truth", *_METRIC_KEYS]
        if is_continuous_row(self._row):
            keys += _DEVIATION_KEYS
        return {
            **{key: self._row[key] for key in keys},
            "recent_frames": len(scored),
            "recent_frames_trained_the_model": only_trained,
            **{f"recent_{key}": mean for key, mean in zip(_METRIC_KEYS, means, strict=True)},
        }

    @property
    def flip_rate(self) -> float | None:
        """The fraction of decisions that the attack changed, at the last `compute_metrics`."""
        return self._row.get("flip_rate")

    def format_log_line(self) -> str:
        metrics, parts = self.compute_metrics(), []

        def format_accuracies(prefix: str) -> str:
            pairs = ((key.split("_")[0], metrics[prefix + key]) for key in _METRIC_KEYS)
            return ", ".join(f"{name} {format_percent(value)}" for name, value in pairs)

        if is_continuous_row(self._row):
            parts.append(f"{count_measured_frames(self._row)} frames: {format_deviations(metrics)}")
        if metrics["frames"]:
            truth = metrics["ground_truth"].replace("rule", "the rule")
            parts.append(f"{metrics['frames']} frames against {truth}: {format_accuracies('')}")
        if metrics["recent_frames"]:
            note = " (training frames)" if metrics["recent_frames_trained_the_model"] else ""
            parts.append(f"last {metrics['recent_frames']}{note}: {format_accuracies('recent_')}")
        unscored_count = metrics["stale_frames_without_truth"]
        if unscored_count and not is_continuous_row(self._row):
            parts.append(f"{unscored_count} not scored: stale readings and no label")
        if idle_count := metrics["frames_without_goal"]:
            parts.append(f"{idle_count} without a goal")
        if metrics["lost"]:
            parts.append(f"{metrics['lost']} lost")
        epsilon = "" if metrics["epsilon"] is None else f" at {metrics['epsilon']:g} m"
        return f"{metrics['attack']}{epsilon} | {' | '.join(parts) or 'no ground truth'}"
