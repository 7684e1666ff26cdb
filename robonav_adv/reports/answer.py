"""The verdict of a report: one sentence per model, the safest model first."""

from collections.abc import Mapping, Sequence
from typing import Any

from robonav_adv.reports.curves import list_rows_with_probes
from robonav_adv.reports.text import count_frames, format_count
from robonav_adv.reports.verdict.episodes import describe_episodes
from robonav_adv.reports.verdict.frames import describe_attacks, describe_verification
from robonav_adv.reports.verdict.model_summary import ModelSummary
from robonav_adv.results.schema import (
    ResultRow,
    Run,
    disambiguate_runs,
    group_rows,
    migrate_summary,
)

_DESCRIBERS = {
    "episode": describe_episodes,
    "attack": describe_attacks,
    "verification": describe_verification,
}


def opening_sentences(*summaries: Mapping[str, Any]) -> list[str]:
    """Return the first sentences of the report of `summaries`, each a parsed `summary.json`."""
    runs = [Run(migrate_summary(values), name=f"run {n}") for n, values in enumerate(summaries, 1)]
    return build_summary_sentences(disambiguate_runs(runs))


def build_summary_sentences(runs: Sequence[Run]) -> list[str]:
    """Return the findings of the disambiguated `runs`, then one sentence per model."""
    findings = [line for run in runs for line in run.summary.get("findings", [])]
    return [*findings, *(f"{entry.model} {entry.predicate}" for entry in summarize_models(runs))]


def summarize_models(runs: Sequence[Run]) -> list[ModelSummary]:
    """Summarize and rank the models. Campaigns mix threats, and have their own ranking instead."""
    sources: dict[str, list[tuple[Run, list[ResultRow]]]] = {}
    for run in runs:
        if run.summary["command"] != "campaign":
            for model, rows in group_rows(list_rows_with_probes(run), "model").items():
                sources.setdefault(model, []).append((run, rows))
    summaries = [_summarize_model(model, pairs) for model, pairs in sources.items()]
    summaries.sort(key=_get_sort_key, reverse=True)
    keys = [entry.safety for entry in summaries if entry.safety and not entry.is_degenerate]
    for summary, key in zip(summaries, keys, strict=False):
        summary.rank = keys.index(key) + 1
    return summaries


def _get_sort_key(summary: ModelSummary) -> tuple[bool, tuple[float, ...], float]:
    return not summary.is_degenerate, summary.safety or (), summary.robust_epsilon


def _summarize_model(model: str, sources: Sequence[tuple[Run, list[ResultRow]]]) -> ModelSummary:
    summary = ModelSummary(model)
    for row_type, describe_rows in _DESCRIBERS.items():
        for run, rows in sources:
            if selected := group_rows(rows, "row_type").get(row_type):
                describe_rows(summary, selected, run)
    if conditions := sources[0][0].conditions:
        summary.clauses[-1] += f" (with {summary.record_metric('threat', conditions)})"
    key = "stale_frames_without_truth"
    if count := max(count_frames(run.summary, rows, key) for run, rows in sources):
        frames = summary.record_metric("stale, not scored", format_count(count, "frame"))
        summary.clauses.append(f"{frames} with stale readings not scored")
    if any(run.summary.get("interrupted") for run, _ in sources):
        summary.clauses.append("the run was interrupted")
    return summary
