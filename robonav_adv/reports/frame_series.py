"""The series that the report shows frame by frame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from robonav_adv.arrays import FloatArray
from robonav_adv.evaluation.metrics.outcomes import Series
from robonav_adv.reports.curves import select_key_rows
from robonav_adv.reports.limits import interleave_groups
from robonav_adv.reports.text import format_attack_setting
from robonav_adv.results.frame_sample import FrameRecords
from robonav_adv.results.schema import Run, group_rows


@dataclass(frozen=True)
class SelectedSeries:
    """The sampled frames of one series, or of a model if the attack changed during the run."""

    run: Run
    model: str
    label: str
    keys: Sequence[Series]
    records: FrameRecords


def select_series(runs: Sequence[Run]) -> list[SelectedSeries]:
    """Return the key series in `runs` that have sampled frames, alternating between the models."""
    all_series = (series for run in runs for series in _iterate_series(run))
    return interleave_groups(all_series, lambda series: (series.run.name, series.model))


def _iterate_series(run: Run) -> Iterator[SelectedSeries]:
    for model, rows in group_rows(run.summary["results"] if run.rows else (), "model").items():
        for group in [[row] for row in select_key_rows(rows)] if run.same_frames else [rows]:
            label = format_attack_setting(group[0]) if run.same_frames else "entire run"
            if (episode := group[0].get("sample_episode")) is not None:
                label += f", episode {episode}"
            keys = [Series(model, row["attack"], row["epsilon"]) for row in group]
            if (records := run.sample.select_records(keys)) is not None:
                yield SelectedSeries(
                    run, model, f"{run.get_model_label(model)}: {label}", keys, records
                )


def compute_deviations(records: FrameRecords) -> FloatArray | None:
    """Return the (frames, 2) changes of a continuous command, or None for discrete decisions."""
    if (records["clean_decision"] >= 0).any():
        return None
    deviations: FloatArray = np.abs(records["command"] - records["clean_command"]).round(4)
    return deviations if np.isfinite(deviations).any() else None
