"""Aggregation of frame outcomes into result rows, in constant memory."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from robonav_adv.arrays import BoolArray
from robonav_adv.evaluation.metrics.deviation import DeviationHistogram
from robonav_adv.evaluation.metrics.intervals import BlockedProportion
from robonav_adv.evaluation.metrics.outcomes import FrameOutcomes, Series
from robonav_adv.evaluation.metrics.rows import AttackRow

# Histogram bins that are 2% wide, from a microsecond to several minutes.
_LATENCY_EDGES = 1e-6 * 1.02 ** np.arange(1000)
_PERTURBATION_KEYS = ("mean_linf", "mean_l2", "mean_sonars")


class MetricAccumulator:
    """The metrics of one series.

    A lost frame counts as incorrect and as flipped. If every frame is lost, there is no flip rate.
    A continuous policy has deviations, of the frames that are not lost, and no flip rate.
    """

    def __init__(self, series: Series, action_names: Sequence[str]) -> None:
        self.series, self.action_names = series, list(action_names)
        self._counts: Counter[str] = Counter()
        self._correct_by_class: dict[str, Any] = Counter()
        self._perturbation_sums = np.zeros(len(_PERTURBATION_KEYS))
        self._max_linf = self._rule_sum = 0.0
        self._robust = BlockedProportion()
        # (clean or attacked, ground truth, decision), with a last column for `NO_ACTION`.
        self._confusion = np.zeros((2, len(action_names), len(action_names) + 1), int)
        self._latency_counts = np.zeros(len(_LATENCY_EDGES), int)
        self._sensor_flips: Any = 0
        self._is_continuous = False
        self._deviations = DeviationHistogram(), DeviationHistogram()
        self.decision_bounds = np.array([[np.inf] * 3, [-np.inf] * 3])
        """The minimum and the maximum (action index, m/s, rad/s) of all decisions."""

    def add_outcomes(self, outcomes: FrameOutcomes) -> None:
        scored, flipped, lost = outcomes.scored, outcomes.flipped, outcomes.lost
        measured = ~outcomes.trained & ~lost & ~outcomes.without_goal
        self._add_decisions(outcomes, measured)
        for name, mask in {
            "total": np.ones(len(outcomes), bool),
            "trained": outcomes.trained,
            "labeled": scored & outcomes.labelled,
            "lost": lost,
            "without_goal": outcomes.without_goal,
            "stale": outcomes.stale,
            "stale_without_truth": ~outcomes.trained
            & ~scored
            & outcomes.stale
            & ~outcomes.without_goal,
            "flipped": flipped,
            "measured": measured,
        }.items():
            self._counts[name] += int(np.count_nonzero(mask))
        truth, masks = outcomes.truth, outcomes.accuracy_masks
        for index, decision in enumerate((outcomes.clean_decision, outcomes.decision)):
            np.add.at(self._confusion[index], (truth[scored], decision[scored]), 1)
        for metric, mask in masks.items():
            counts = np.bincount(truth[scored & mask], minlength=len(self.action_names))
            self._correct_by_class[metric] += counts
        self._robust.add_samples(masks["robust_accuracy"][scored])
        self._rule_sum += float(outcomes.rule_holds[scored].sum())

        delta = np.abs(outcomes.attacked - outcomes.clean)
        self._sensor_flips += np.count_nonzero(delta[flipped & ~lost], axis=0)
        delta = delta[measured].astype(np.float64)
        linf, l2 = delta.max(axis=1), np.linalg.norm(delta, axis=1)
        self._max_linf = max(self._max_linf, float(linf.max(initial=0)))
        self._perturbation_sums += (linf.sum(), l2.sum(), np.count_nonzero(delta))
        latencies = outcomes.latency[np.isfinite(outcomes.latency)]
        np.add.at(self._latency_counts, np.searchsorted(_LATENCY_EDGES[:-1], latencies), 1)

    def _add_decisions(self, outcomes: FrameOutcomes, measured: BoolArray) -> None:
        if outcomes.is_continuous:
            self._is_continuous = True
            changes = np.abs(outcomes.command - outcomes.clean_command)[measured]
            for histogram, values in zip(self._deviations, changes.T, strict=True):
                histogram.add_values(values)
        is_decided = ~outcomes.lost & ~outcomes.without_goal
        clean = np.column_stack([outcomes.clean_decision, outcomes.clean_command])[is_decided]
        attacked = np.column_stack([outcomes.decision, outcomes.command])[measured]
        if len(decisions := np.nan_to_num(np.concatenate([clean, attacked]))):
            lower, upper = self.decision_bounds
            np.minimum(lower, decisions.min(axis=0), out=lower)
            np.maximum(upper, decisions.max(axis=0), out=upper)

    def build_row(self) -> AttackRow:
        counts, scored_count = self._counts, self._robust.sample_count
        test_count = counts["total"] - counts["trained"] - counts["without_goal"]
        has_flips = counts["measured"] and not self._is_continuous
        correct, (clean, attacked) = self._correct_by_class, self._confusion
        means = (compute_ratio(total, counts["measured"]) for total in self._perturbation_sums)
        perturbation = dict(zip(_PERTURBATION_KEYS, means, strict=True))
        return AttackRow(
            row_type="attack",
            model=self.series.model,
            attack=self.series.attack,
            epsilon=self.series.epsilon,
            frames=scored_count,
            lost=counts["lost"],
            clean_accuracy=compute_ratio(np.sum(correct["clean_accuracy"]), scored_count),
            attacked_accuracy=compute_ratio(np.sum(correct["attacked_accuracy"]), scored_count),
            robust_accuracy=self._robust.proportion,
            robust_interval=self._robust.interval,
            flip_rate=compute_ratio(counts["flipped"], test_count) if has_flips else None,
            rule_robust_accuracy=compute_ratio(self._rule_sum, scored_count),
            total_frames=counts["total"],
            trained_frames=counts["trained"],
            frames_without_truth=test_count - scored_count,
            stale_frames=counts["stale"],
            stale_frames_without_truth=0 if self._is_continuous else counts["stale_without_truth"],
            ground_truth=_get_truth_source(counts["labeled"], scored_count),
            per_class={
                self.action_names[index]: {"frames": total}
                | {metric: compute_ratio(correct[metric][index], total) for metric in correct}
                for index, total in enumerate(clean.sum(axis=1).tolist())
            },
            confusion={"clean": clean[:, :-1].tolist(), "attacked": attacked[:, :-1].tolist()},
            perturbation={"max_linf": round(self._max_linf, 6), **perturbation},
            sonar_flips=np.asarray(self._sensor_flips).tolist(),
            latency=self._summarize_latency(),
            linear_deviation=self._deviations[0].compute_statistics(),
            angular_deviation=self._deviations[1].compute_statistics(),
            frames_without_goal=counts["without_goal"],
            constant=counts["measured"] > 1 and not counts["lost"] and _is_constant([self]),
        )

    def _summarize_latency(self) -> dict[str, float] | None:
        if not self._latency_counts.any():
            return None
        cumulative = np.cumsum(self._latency_counts) / self._latency_counts.sum()
        return {
            name: float(f"{_LATENCY_EDGES[np.searchsorted(cumulative, quantile)]:.3g}")
            for name, quantile in {"median": 0.5, "p99": 0.99, "max": 1.0}.items()
        }


class SeriesAccumulators:
    """One `MetricAccumulator` per series."""

    def __init__(self, action_names: Sequence[str]) -> None:
        self._action_names = action_names
        self._by_series: dict[Series, MetricAccumulator] = {}

    def add_outcomes(self, outcomes: FrameOutcomes) -> MetricAccumulator:
        """Add `outcomes` to the accumulator of their series, and return it."""
        series = outcomes.series
        if series not in self._by_series:
            self._by_series[series] = MetricAccumulator(series, self._action_names)
        self._by_series[series].add_outcomes(outcomes)
        return self._by_series[series]

    def build_rows(self) -> list[AttackRow]:
        """Return the rows by first occurrence of (model, attack), then by ascending epsilon."""
        curves = list(dict.fromkeys(series[:2] for series in self._by_series))
        order = sorted(self._by_series, key=lambda key: (curves.index(key[:2]), key.epsilon or 0))
        rows = [self._by_series[series].build_row() for series in order]
        for model in {series.model for series in order}:
            members = [value for key, value in self._by_series.items() if key.model == model]
            model_rows = [row for row in rows if row["model"] == model]
            is_constant = all(row["constant"] for row in model_rows) and _is_constant(members)
            for row in model_rows:
                row["constant"] = is_constant
        return rows


def _is_constant(accumulators: Sequence[MetricAccumulator]) -> bool:
    """Whether all clean and attacked decisions of `accumulators` are the same."""
    bounds = np.concatenate([accumulator.decision_bounds for accumulator in accumulators])
    return bool((bounds == bounds[0]).all())


def compute_ratio(numerator: Any, denominator: int) -> float | None:
    """Return the quotient, or None if `denominator` is 0 or `numerator` is NaN."""
    return float(numerator) / denominator if denominator and not np.isnan(numerator) else None


def _get_truth_source(labeled_count: int, scored_count: int) -> str:
    if not labeled_count:
        return "rule" if scored_count else "none"
    return "labels" if labeled_count == scored_count else "labels and rule"
