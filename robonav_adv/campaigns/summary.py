"""A campaign's summary and model ranking, from its cached jobs."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import fmean
from sys import intern
from typing import Any, TextIO

from robonav_adv.campaigns.cache import JobCache
from robonav_adv.campaigns.counterexample_files import CounterexampleExporter
from robonav_adv.campaigns.evidence import find_degenerate_behavior
from robonav_adv.campaigns.job import JobRow, PlannedJob
from robonav_adv.campaigns.metrics import DEVIATION_KEYS, FIRST_COLLISION, STABILITY, get_metric
from robonav_adv.campaigns.plan import CampaignPlan
from robonav_adv.campaigns.threshold_checker import ThresholdChecker, Verdict
from robonav_adv.files import escape_csv_cell
from robonav_adv.reports.curves import compute_failure_rate, select_measured_rows
from robonav_adv.reports.text import format_count
from robonav_adv.results.schema import ResultRow, group_rows

_LABEL_COLUMNS = ("experiment", "model", "source", "threat", "seed", "attack", "epsilon")
_DETAIL_KEYS = ("failed_frames", "episode_metrics")


def check_results(
    plan: CampaignPlan,
    cache: JobCache,
    checker: ThresholdChecker,
    failures_file: TextIO,
    counterexamples: CounterexampleExporter,
) -> list[ResultRow]:
    """Pass each job's row to `checker`, and return the rows in the order of the campaign file.

    The index ranges of the failed frames and episodes are written to `failures_file` as CSV.
    """
    rows: list[ResultRow] = []
    failures_file.write(",".join([*_LABEL_COLUMNS, "mark", "unit", "first", "last"]) + "\n")
    for name in plan.config.experiments:
        for planned, row in _read_rows(plan.iterate_jobs(name), cache, counterexamples):
            for check in checker.check_row(planned, row):
                labels = ["" if row[key] is None else str(row[key]) for key in _LABEL_COLUMNS]
                unit, ranges = check.find_failures()
                prefix = ",".join(map(escape_csv_cell, [*labels, str(check.threshold), unit]))
                failures_file.writelines(f"{prefix},{first},{last}\n" for first, last in ranges)
            # Interning lets thousands of rows share one copy of each key.
            rows.append({intern(key): row[key] for key in row if key not in _DETAIL_KEYS})
    return rows


def _read_rows(
    jobs: Iterator[PlannedJob], cache: JobCache, counterexamples: CounterexampleExporter
) -> Iterator[tuple[PlannedJob, JobRow]]:
    """Yield each of `jobs` with its row. As in a command, `constant` covers all attacks."""
    for _, group in groupby(jobs, lambda p: [p.labels[k] for k in ("setting", "model", "seed")]):
        planned_rows, rows = list(group), list[JobRow]()
        for planned in planned_rows[:: planned_rows[0].row_count]:
            result = cache.consume_row(planned.key)
            counterexamples.write_files(planned, result.get("counterexamples", ()))
            rows += result.get("rows", [result])
        is_constant = all(row.get("constant") for row in rows)
        for planned, row in zip(planned_rows, rows, strict=True):
            yield planned, {**planned.labels, **row, "constant": is_constant}


def build_summary(rows: Sequence[ResultRow], verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """Return the body of `summary.json`. `rows` has one entry per point of the grid."""
    ranking = rank_models(rows, verdicts)
    return {
        "passed": all(verdict.passed for verdict in verdicts),
        "findings": _format_findings(verdicts, ranking),
        "cells": len(rows),
        "marks": [verdict.model_dump(by_alias=True) for verdict in verdicts],
        "ranking": ranking,
        "results": rows,
    }


def rank_models(rows: Sequence[ResultRow], verdicts: Sequence[Verdict]) -> list[dict[str, Any]]:
    """Rank by failed thresholds, then closed-loop, then open-loop metrics. Ties share a rank."""
    entries = []
    for model, model_rows in group_rows(rows, "model").items():
        open_loop = [row for row in model_rows if row["row_type"] != "episode"]
        closed_loop = [row for row in model_rows if row["row_type"] == "episode"]
        clean = [row["clean_accuracy"] for row in select_measured_rows(open_loop)]
        failure_count = sum(v.model == model and not v.passed for v in verdicts)
        first_collision = min(_list_values(closed_loop, FIRST_COLLISION), default=math.inf)
        success_rates = _list_values(closed_loop, "success_rate")
        collision_rate = _compute_worst_rate(closed_loop) if closed_loop else None
        frame_rate = _compute_worst_rate(open_loop) if open_loop else None
        entry = {
            "model": model,
            "marks_missed": failure_count if verdicts else None,
            "collision_rate": collision_rate,
            "success_rate": fmean(success_rates) if success_rates else None,
            "robust_accuracy": 1 - frame_rate if frame_rate is not None and clean else None,
            "clean_accuracy": fmean(clean) if clean else None,
        }
        is_degenerate = any(map(find_degenerate_behavior, _select_weakest_rows(model_rows)))
        closed_loop_key = collision_rate or 0, -first_collision, -(entry["success_rate"] or 0)
        open_loop_key = frame_rate or 0, _compute_mean_deviation(open_loop)
        entries.append(((is_degenerate, failure_count, closed_loop_key, open_loop_key), entry))
    entries.sort(key=lambda pair: pair[0])
    keys = [key for key, _ in entries]
    return [{"rank": keys.index(key) + 1, **entry} for key, entry in entries]


def _list_values(rows: Sequence[ResultRow], metric: str) -> list[float]:
    return [value for row in rows if (value := get_metric(row, metric)) is not None]


def _select_weakest_rows(rows: Sequence[ResultRow]) -> list[ResultRow]:
    """Return the rows whose behavior no attack explains: in closed loop, the unattacked ones."""
    return [row for row in rows if row["row_type"] != "episode" or row["epsilon"] == 0]


def _compute_mean_deviation(rows: Sequence[ResultRow]) -> float:
    """Return the sum, over both axes, of the mean of the largest deviation of each of `rows`."""
    return sum(fmean(_list_values(rows, f"{key}.max") or [0]) for key in DEVIATION_KEYS)


def _compute_worst_rate(rows: Sequence[ResultRow]) -> float:
    """Return the failure rate of the worst attack and seed, averaged over settings and epsilons."""
    worst: dict[tuple[str, float | None], float] = {}
    for row in rows:
        key = row["setting"], row["epsilon"]
        worst[key] = max(worst.get(key, 0), _get_failure_rate(row))
    return fmean(worst.values())


def _get_failure_rate(row: ResultRow) -> float:
    # A model must not gain from having no measured frame, or from not moving.
    if find_degenerate_behavior(row):
        return 1
    if select_measured_rows([row]):
        return compute_failure_rate(row)
    if (stability := get_metric(row, STABILITY)) is not None:
        return 1 - stability
    flip_rate = row.get("flip_rate")
    return float(not row.get("linear_deviation")) if flip_rate is None else float(flip_rate)


def _format_findings(verdicts: Sequence[Verdict], ranking: Sequence[ResultRow]) -> list[str]:
    total = format_count(len(verdicts), "threshold")
    findings = []
    if failed := [verdict.model for verdict in verdicts if not verdict.passed]:
        findings.append(f"Failed: {len(failed)} of {total}, by {', '.join(dict.fromkeys(failed))}.")
    elif verdicts:
        findings.append(f"Passed: {len(verdicts)} of {total}.")
    if len(ranking) > 1:
        best = [entry["model"] for entry in ranking if entry["rank"] == 1]
        verb = "ranks" if len(best) == 1 else "rank"
        findings.append(f"{' and '.join(best)} {verb} first of {len(ranking)} models.")
    return findings if verdicts else [*findings, "The campaign has no thresholds."]
