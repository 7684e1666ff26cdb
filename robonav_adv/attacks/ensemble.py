"""The strongest attack: an ensemble of the others, in order of increasing cost."""

from collections.abc import Callable

import numpy as np

from robonav_adv.arrays import BoolArray, Frames
from robonav_adv.attacks.apgd import APGD
from robonav_adv.attacks.attack import MAX_BATCH_READINGS, Attack
from robonav_adv.attacks.blackbox import BlackBox
from robonav_adv.attacks.gradient import PGD
from robonav_adv.attacks.sparse import search_subsets
from robonav_adv.attacks.task import Task
from robonav_adv.models import DifferentiableModel
from robonav_adv.models.objectives_velocity import VelocityDeviation

_PGD, _APGD, _MULTI_START_APGD = PGD(), APGD(restarts=8, steps=40), APGD(restarts=64, steps=40)
_SHORT_SEARCH, _SCORE_SEARCH = BlackBox(queries=160), BlackBox(queries=1200)
_DECISION_SEARCH = BlackBox(sees="decisions", queries=960)
_SHORT_APGD = APGD(restarts=4, steps=15)
MAX_DISAGREEMENT = 0.02
"""If two PGD runs on a continuous policy differ by this fraction, `_SHORT_APGD` runs too."""
RESTART_MARGIN_RATIO = 0.1
"""A frame with less than this fraction of its clean margin left gets `_MULTI_START_APGD`."""


class Worst(Attack):
    """The worst case per frame over PGD, APGD, a sensor subset search and the black-box attacks.

    The long black-box searches run only where gradients are missing or masked: they are all zero,
    or a short black-box search outperforms them. A continuous policy has no early stop, so it
    gets PGD from two starts, and APGD only where their results differ.
    """

    def get_batch_size(self, sensor_count: int) -> int:
        return 4 * _SCORE_SEARCH.get_batch_size(sensor_count)

    def search(self, task: Task) -> Frames:
        if isinstance(task.objective, VelocityDeviation):
            return _search_deviation(task)
        best, margin = task.select_best(task.region.clean[None])
        clean_margin, is_masked = margin.copy(), np.ones(len(task), bool)

        def run_search(search: Callable[[Task], Frames], selected: BoolArray | bool = True) -> None:
            """Update `best` and `margin` for the `selected` frames that are not finished."""
            if len(rows := np.flatnonzero(selected & ((margin <= 0) | (not task.early_stop)))):
                batch = task.select_rows(rows)
                candidates = np.stack([batch.region.project(search(batch)), best[rows]])
                best[rows], margin[rows] = batch.select_best(candidates)

        if has_gradient := isinstance(task.model, DifferentiableModel):
            run_search(_PGD.search)
            run_search(_APGD.search)
            is_close = (RESTART_MARGIN_RATIO * clean_margin < margin) & (margin <= 0)
            size = max(1, 2 * MAX_BATCH_READINGS // (_MULTI_START_APGD.restarts * best.shape[1]))
            run_search(lambda batch: batch.run_batches(_MULTI_START_APGD.search, size), is_close)
            outputs, vjp = task.compute_vjp(task.region.clean)
            gradient = vjp(task.objective.compute_output_gradient(outputs))
            is_masked = np.count_nonzero(gradient, axis=1) == 0
        if task.region.max_sensors:
            run_search(search_subsets)
        if has_gradient:
            white_box_margin = margin.copy()
            run_search(_SHORT_SEARCH.search)
            is_masked |= margin > white_box_margin + 0.02 * np.abs(white_box_margin)
        run_search(_SCORE_SEARCH.search, is_masked)
        # Constant scores carry no more information than the decision.
        run_search(_DECISION_SEARCH.search, is_masked & (margin <= clean_margin))
        return best


def _search_deviation(task: Task) -> Frames:
    region, objective = task.region, task.objective
    assert isinstance(objective, VelocityDeviation)
    candidates = list(region.project(np.stack([region.clean, region.lower, region.upper])))
    searches: list[tuple[Callable[[Task], Frames], BoolArray]]
    searches = [(_SCORE_SEARCH.search, np.ones(len(task), bool))]
    if isinstance(task.model, DifferentiableModel):
        starts = np.concatenate([_PGD.sample_start(task), region.clean])
        results = _PGD.run_from(task.select_rows(np.tile(np.arange(len(task)), 2)), starts)
        candidates += [results[: len(task)], results[len(task) :]]
        margins = objective.compute_margin(task.compute_outputs(np.stack(candidates)))
        lowest, highest = np.sort(margins[3:], axis=0)
        # Informative gradients are at least as good as a uniform change of all readings.
        is_masked = (highest < margins[:3].max(axis=0)) | (highest <= 0)
        has_local_optima = lowest < (1 - MAX_DISAGREEMENT) * highest
        if not (region.max_sensors or is_masked.any() or has_local_optima.any()):
            return np.stack(candidates)[margins.argmax(axis=0), np.arange(len(task))]
        searches = [(_SCORE_SEARCH.search, is_masked), (_SHORT_APGD.search, has_local_optima)]
    if region.max_sensors:
        candidates.append(search_subsets(task))
    for search, is_selected in searches:
        if len(rows := np.flatnonzero(is_selected)):
            candidates.append(region.clean.copy())
            candidates[-1][rows] = search(task.select_rows(rows))
    return task.select_best(region.project(np.stack(candidates)))[0]
