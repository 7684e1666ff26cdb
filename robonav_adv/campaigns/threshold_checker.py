"""Checks each result row against its thresholds, and builds a verdict per threshold and model."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from robonav_adv.campaigns.baseline import Baseline
from robonav_adv.campaigns.evidence import find_inconclusive_reason
from robonav_adv.campaigns.failures import IndexRange, to_index_ranges
from robonav_adv.campaigns.job import JobRow, PlannedJob
from robonav_adv.campaigns.metrics import FIRST_COLLISION, get_metric
from robonav_adv.campaigns.plan import CampaignPlan
from robonav_adv.campaigns.thresholds import Threshold
from robonav_adv.reports.text import format_attack_setting, format_count

MAX_REPORTED_RANGES = 6


class Verdict(BaseModel):
    """The status of one threshold for one model, from its worst row. Aliases are stored keys."""

    experiment: str
    model: str
    threshold: str = Field(serialization_alias="mark")
    passed: bool
    inconclusive: bool
    value: Any
    bound: float
    row_count: int = Field(serialization_alias="rows")
    failure_count: int = Field(serialization_alias="rows_missed")
    message: str
    command: str

    def list_details(self) -> list[str]:
        """Return the message and, after a failure, the command that reproduces the worst row."""
        return [self.message] if self.passed else [self.message, f"To reproduce: {self.command}"]


@dataclass(frozen=True)
class RowCheck:
    """The comparison of one row with one threshold."""

    threshold: Threshold
    planned: PlannedJob
    row: JobRow
    bound: float
    slack: float
    inconclusive_reason: str | None

    @property
    def value(self) -> float | None:
        return get_metric(self.row, self.threshold.metric)

    @property
    def severity(self) -> tuple[int, float]:
        """0 if the row passed, 1 if it is inconclusive, 2 if it failed; then the excess."""
        excess = -self.slack
        if self.threshold.metric == FIRST_COLLISION:
            # All rows of a job have the same value, so select the first row with a collision.
            excess += bool(self.row["collisions"]) * 1e-6
        return 1 if self.inconclusive_reason else 2 * (self.slack < 0), excess

    def find_failures(self) -> tuple[str, list[IndexRange]]:
        """Return "frame" or "episode", and the indices of those that count against the metric."""
        metric = "lost" if self.row.get("lost") else self.threshold.metric
        if "failed_frames" in self.row:
            return "frame", self.row["failed_frames"].get(metric, [])
        failed = self.row["episode_metrics"][metric]
        if not isinstance(failed[0], bool):
            failed = [self.threshold.compute_slack(value, self.bound) < 0 for value in failed]
        return "episode", to_index_ranges([index for index, flag in enumerate(failed) if flag])


class ThresholdChecker:
    """Accumulates the status of every threshold of a plan."""

    def __init__(self, plan: CampaignPlan) -> None:
        """Read the baselines, and raise `InputError` if one lacks a row that `plan` needs."""
        self._plan, self._get_baseline = plan, cache(self._read_baseline)
        self._worst_checks: dict[tuple[str, int, str], RowCheck] = {}
        self._row_counts: Counter[tuple[str, int, str]] = Counter()
        self._failure_counts: Counter[tuple[str, int, str]] = Counter()
        for name, experiment in plan.config.experiments.items():
            if any(threshold.baseline for threshold in experiment.thresholds):
                with plan.prefix_errors(f"experiments.{name}.marks"):
                    for planned in plan.iterate_jobs(name):
                        for threshold in self._select_thresholds(planned).values():
                            self._get_bound(threshold, planned)

    def check_row(self, planned: PlannedJob, row: JobRow) -> Iterator[RowCheck]:
        """Record `row`, the result of `planned`, and yield the checks whose bound it violates."""
        thresholds = self._select_thresholds(planned)
        has_bound = any(t.metric == "progress" and t.at_least for t in thresholds.values())
        for index, threshold in thresholds.items():
            bound, reason = self._get_bound(threshold, planned), None
            # A metric omits a lost frame that has no ground truth, so any loss is a failure.
            value = None if row.get("lost") else get_metric(row, threshold.metric)
            slack = threshold.compute_slack(value, bound)
            if slack >= 0 or (value is None and not row.get("lost")):
                reason = find_inconclusive_reason(threshold, row, has_progress_bound=has_bound)
            check = RowCheck(threshold, planned, row, bound, slack, reason)
            key = row["experiment"], index, row["model"]
            self._row_counts[key] += 1
            self._failure_counts[key] += check.severity[0] > 0
            if check.severity > self._worst_checks.setdefault(key, check).severity:
                self._worst_checks[key] = check
            if slack < 0:
                yield check

    def build_verdicts(self) -> list[Verdict]:
        """Return a verdict for each threshold and model, from the rows recorded so far."""
        return [
            Verdict(
                experiment=check.row["experiment"],
                model=check.row["model"],
                threshold=str(check.threshold),
                passed=not self._failure_counts[key],
                inconclusive=check.inconclusive_reason is not None,
                value=None if check.value == math.inf else check.value,
                bound=check.bound,
                row_count=self._row_counts[key],
                failure_count=self._failure_counts[key],
                message=_format_message(check, self._row_counts[key], self._failure_counts[key]),
                command=check.planned.format_command(),
            )
            for key, check in self._worst_checks.items()
        ]

    def _select_thresholds(self, planned: PlannedJob) -> dict[int, Threshold]:
        """Return the thresholds that cover `planned`, by their index in its experiment."""
        thresholds = self._plan.config.experiments[planned.labels["experiment"]].thresholds
        epsilon = planned.labels["epsilon"]
        return {index: t for index, t in enumerate(thresholds) if t.matches_epsilon(epsilon)}

    def _read_baseline(self, path: Path) -> Baseline:
        return Baseline(self._plan.base_directory / path.expanduser(), self._plan.inputs)

    def _get_bound(self, threshold: Threshold, planned: PlannedJob) -> float:
        if threshold.bound is not None:
            return threshold.bound
        value = self._get_baseline(threshold.baseline).get_metric(planned, threshold.metric)
        return value - threshold.sign * threshold.tolerance


def _format_message(check: RowCheck, row_count: int, failure_count: int) -> str:
    threshold, row = check.threshold, check.row
    if row.get("lost"):
        text = f"{format_count(row['lost'], 'decision' if 'episodes' in row else 'frame')} lost"
    elif check.value is None:
        text = f"{threshold.metric} is not measured"
    else:
        text = f"{threshold.metric} is {threshold.format_value(check.value)}"
    conditions = filter(None, (row["source"], row["threat"], f"seed {row['seed']}"))
    text += f" under {format_attack_setting(row)} ({', '.join(conditions)})"
    if threshold.baseline:
        text += f", against a bound of {threshold.format_value(check.bound)}"
    if row.get("unknown"):
        text += f", with {format_count(row['unknown'], 'unknown verdict')} counted as wrong"
    if not failure_count:
        return f"{text}; that is the worst of {row_count} rows." if row_count > 1 else f"{text}."
    unit, ranges = check.find_failures()
    if check.inconclusive_reason:
        text += f"; inconclusive: {check.inconclusive_reason}"
    elif ranges:
        listed = ", ".join(f"{a}-{b}" if a < b else str(a) for a, b in ranges[:MAX_REPORTED_RANGES])
        text += f": {unit}s {listed}{' and more' if len(ranges) > MAX_REPORTED_RANGES else ''}"
    return f"{text}; {failure_count} of {format_count(row_count, 'row')} failed."
