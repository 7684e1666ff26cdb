"""Aggregation of verdicts into result rows. A frame without a verdict is unknown, not robust."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from robonav_adv.evaluation.metrics.accumulator import compute_ratio
from robonav_adv.evaluation.metrics.deviation import DeviationHistogram
from robonav_adv.evaluation.metrics.outcomes import DEVIATION_COLUMNS, FrameOutcomes
from robonav_adv.evaluation.metrics.rows import CleanRow, VerificationRow
from robonav_adv.verification.verifier import BROKEN, PROVED, UNKNOWN

InitialRow = dict[str, Any]
"""The keys of a `VerificationRow` that are known before any verdict."""
ACCURACY, STABILITY, DEVIATION = "accuracy", "stability", "deviation"
_VERDICT_REASONS = {
    PROVED: ("bounds", "search"),
    BROKEN: ("clean", "attack", "search"),
    UNKNOWN: ("time", "rounding"),
}
_INITIAL_KEYS = (*CleanRow.__annotations__, "constant", "frames_without_goal", "verified_property")


def build_initial_row(clean_row: Mapping[str, Any], fallback: str = ACCURACY) -> InitialRow:
    """Convert the unattacked row of a series. An `InitialRow` is returned unchanged.

    `fallback` is the `verified_property` if no frame has ground truth.
    """
    row = {"constant": False, "frames_without_goal": 0, **clean_row, "row_type": "verification"}
    if fallback != ACCURACY and not row["frames"]:
        row |= {"verified_property": fallback, "frames": row["frames_without_truth"]}
    row.setdefault("verified_property", ACCURACY)
    return {key: row[key] for key in row if key in _INITIAL_KEYS}


class VerdictAccumulator:
    """Counts verdicts. `initial_rows` has one `build_initial_row` per model and epsilon."""

    def __init__(self, initial_rows: Sequence[InitialRow]) -> None:
        self.initial_rows = initial_rows
        # By model, epsilon and whether the frames have ground truth; then by verdict and reason.
        self._counts: dict[tuple[Any, ...], Counter[tuple[str, str]]] = defaultdict(Counter)
        self._histograms: dict[tuple[Any, ...], DeviationHistogram] = defaultdict(
            DeviationHistogram
        )
        self._changed_models: set[str] = set()

    @property
    def verdict_count(self) -> int:
        """The number of verdicts of a complete run."""
        return sum(
            row["frames_without_truth"]
            + (row["frames"] if row["verified_property"] == ACCURACY else 0)
            for row in self.initial_rows
        )

    def add_verdicts(self, outcomes: FrameOutcomes, verdict: str, reason: str) -> None:
        model, _, epsilon = outcomes.series
        for is_scored in (True, False):
            count = int(np.count_nonzero(outcomes.scored == is_scored))
            self._counts[model, epsilon, is_scored][verdict, reason] += count
        if verdict == BROKEN and reason != "clean":
            self._changed_models.add(model)
        if (deviations := outcomes.deviations) is not None:
            for name, values in zip(DEVIATION_COLUMNS, deviations.T, strict=True):
                self._histograms[model, epsilon, name].add_values(values[np.isfinite(values)])
            if (deviations[:, :2] > 0).any():
                self._changed_models.add(model)

    def build_rows(self) -> list[VerificationRow]:
        return [cast(VerificationRow, self._build_row(row)) for row in self.initial_rows]

    def _build_row(self, initial_row: InitialRow) -> dict[str, Any]:
        model, epsilon, total = initial_row["model"], initial_row["epsilon"], initial_row["frames"]
        is_scored = initial_row["verified_property"] == ACCURACY
        counts = self._counts[model, epsilon, is_scored]
        row = {**initial_row, **_count_verdicts(counts, total), "stability": None}
        row["constant"] = initial_row["constant"] and model not in self._changed_models
        upper_bound = total - row[BROKEN] + counts[BROKEN, "search"]
        scored_count = total if is_scored else 0
        row["robust_accuracy"] = compute_ratio(row[PROVED], scored_count)
        row["attacked_ceiling"] = compute_ratio(upper_bound, scored_count)
        row["settled_by"] = {
            verdict: dict.fromkeys(reasons, 0)
            | {key[1]: count for key, count in counts.items() if key[0] == verdict and count}
            for verdict, reasons in _VERDICT_REASONS.items()
        }
        if initial_row["verified_property"] == DEVIATION:
            for name in DEVIATION_COLUMNS:
                # The statistics of only the bounded frames would understate the bound.
                is_partial = name.endswith("bound") and row[UNKNOWN]
                histogram = self._histograms[model, epsilon, name]
                row[name] = None if is_partial else histogram.compute_statistics()
        elif frame_count := initial_row["frames_without_truth"]:
            stability = _count_verdicts(self._counts[model, epsilon, False], frame_count)
            row["stability"] = stability | {"proved_rate": stability[PROVED] / frame_count}
        return row


def _count_verdicts(counts: Mapping[tuple[str, str], int], frame_count: int) -> dict[str, Any]:
    proved, broken = (
        sum(count for key, count in counts.items() if key[0] == verdict)
        for verdict in (PROVED, BROKEN)
    )
    return {
        "frames": frame_count,
        PROVED: proved,
        BROKEN: broken,
        UNKNOWN: frame_count - proved - broken,
    }
