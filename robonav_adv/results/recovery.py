"""Loading a run directory, including recovery of a killed run's summary from its CSV files."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from robonav_adv.errors import InputError
from robonav_adv.evaluation.episodes.results import EpisodeOutcomes
from robonav_adv.evaluation.metrics.accumulator import SeriesAccumulators
from robonav_adv.evaluation.metrics.outcomes import FrameOutcomes, Series
from robonav_adv.evaluation.verification_rows import VerdictAccumulator, build_initial_row
from robonav_adv.results.counterexamples import recover_entries
from robonav_adv.results.csv_files import read_episodes, read_frames
from robonav_adv.results.frame_sample import FrameSample
from robonav_adv.results.run_directory import (
    EPISODES_FILE,
    FRAMES_FILE,
    RUN_FILE,
    SUMMARY_FILE,
    write_summary,
)
from robonav_adv.results.schema import ResultRow, Run, read_summary

_FrameBatches = Iterator[tuple[FrameOutcomes, list[str]]]


def load_run(directory: Path) -> Run:
    """Read the run in `directory`. If it did not finish, first write its recovered summary."""
    summary_path, frames_path = directory / SUMMARY_FILE, directory / FRAMES_FILE
    summary = read_summary(summary_path) if summary_path.is_file() else None
    # A recovered summary may be outdated, because its run may have continued.
    is_finished = summary and not (summary.get("rebuilt") and frames_path.is_file())
    if not summary or not is_finished:
        summary = read_summary(directory / RUN_FILE)
    sample = FrameSample()

    def read_batches(summary: Mapping[str, Any]) -> _FrameBatches:
        for outcomes, verdict_cells in read_frames(frames_path, get_action_names(summary)):
            sample.add_outcomes(outcomes, *verdict_cells[:1])
            yield outcomes, verdict_cells

    batches = read_batches(summary) if frames_path.is_file() else iter(())
    if not is_finished:
        if not frames_path.is_file():
            hint = "; its completed jobs are cached" if summary["command"] == "campaign" else ""
            raise InputError(f"{directory}: the run wrote no {FRAMES_FILE}; run it again{hint}")
        results = _recover_results(directory, summary, batches)
        summary |= {"interrupted": True, "rebuilt": True, "results": results}
        if summary["command"] == "simulate":
            summary["counterexamples"] = recover_entries(directory)
        write_summary(directory, summary)
    # Sample the batches that recovery did not consume.
    deque(batches, maxlen=0)
    return Run(summary, directory, directory.resolve().name, sample)


def get_action_names(summary: Mapping[str, Any]) -> list[str]:
    return [action["name"] for action in summary["robot"]["actions"]]


def _recover_results(
    directory: Path, header: Mapping[str, Any], batches: _FrameBatches
) -> Sequence[ResultRow]:
    if header["command"] == "verify":
        verdicts = VerdictAccumulator([build_initial_row(row) for row in header["planned"]])
        for outcomes, (verdict, reason) in batches:
            verdicts.add_verdicts(outcomes, verdict, reason)
        return verdicts.build_rows()
    if header["command"] == "simulate":
        groups: dict[Series, list[EpisodeOutcomes]] = {}
        path = directory / EPISODES_FILE
        for episodes in read_episodes(path) if path.is_file() else ():
            groups.setdefault(episodes.series, []).append(episodes)
        return [EpisodeOutcomes.concatenate_batches(group).build_row() for group in groups.values()]
    accumulators = SeriesAccumulators(get_action_names(header))
    for outcomes, _ in batches:
        accumulators.add_outcomes(outcomes)
    return accumulators.build_rows()
