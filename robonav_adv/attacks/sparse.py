"""Beam search over sensor subsets, for threats that limit the number of changed sensors."""

import numpy as np

from robonav_adv.arrays import Frames, IndexArray
from robonav_adv.attacks.apgd import run_apgd
from robonav_adv.attacks.attack import MAX_BATCH_READINGS
from robonav_adv.attacks.descent import ActiveSet
from robonav_adv.attacks.task import Task
from robonav_adv.models import DifferentiableModel

BEAM_WIDTH = 4
MAX_EXHAUSTIVE_SENSORS, SHORTLIST_SIZE, MAX_SHORTLIST_LEVELS = 32, 16, 8
"""With more sensors, the search tries a shortlist of them, and only for a few levels. Larger
subsets are left to the attacks that project onto `max_sensors`."""
# The positions tried in a sensor's interval. The worst case of a wide one can be in its interior.
RANGE_FRACTIONS = np.array([0, 0.12, 0.4, 1], np.float32)[:, None, None]


def search_subsets(task: Task) -> Frames:
    """Run a beam search for each disjunct, adding one sensor per level up to `max_sensors`."""
    sensor_count = task.region.clean.shape[1]
    if (
        sensor_count > MAX_EXHAUSTIVE_SENSORS
        and (task.region.max_sensors or 0) > MAX_SHORTLIST_LEVELS
    ):
        return task.region.clean
    disjunct_count = len(task.objective.get_linear_constraints().weights)
    candidate_count = (
        len(RANGE_FRACTIONS)
        * BEAM_WIDTH
        * disjunct_count
        * min(sensor_count, MAX_EXHAUSTIVE_SENSORS)
    )
    batch_size = max(1, 16 * MAX_BATCH_READINGS // (candidate_count * sensor_count))
    return task.run_batches(_run_beam_search, batch_size)


def _run_beam_search(task: Task) -> Frames:
    active_set, best, beam = ActiveSet(task), task.region.clean, task.region.clean[None]
    level_count, sensors = task.region.max_sensors or 0, np.indices(best.shape)[1]
    if best.shape[1] > MAX_EXHAUSTIVE_SENSORS:
        sensors = _shortlist_sensors(task)
    for _ in range(level_count):
        beam = _expand_beam(task, beam, sensors)
        best, margin = task.select_best(np.concatenate([beam, best[None]]))
        if task.early_stop and (is_done := margin > 0).any():
            if is_done.all():
                return active_set.collect_results(best)
            active = active_set.finalize_rows(is_done, best)
            task, best, beam = task.select_rows(active), best[active], beam[:, active]
            sensors = sensors[active]
    if isinstance(task.model, DifferentiableModel):
        best = task.select_best(np.stack([best, run_apgd(task, beam, 20, fixed_support=True)]))[0]
    return active_set.collect_results(best)


def _shortlist_sensors(task: Task) -> IndexArray:
    """Return the (frames, at most `SHORTLIST_SIZE`) sensors with the largest effect on the margin.

    Each round moves groups of adjacent sensors to both bounds, and retains the better half.
    """
    region, rows = task.region, np.arange(len(task))[:, None]
    sensors = np.tile(np.flatnonzero(region.budget[0]), (len(task), 1))
    bounds = np.stack([region.lower, region.upper])[:, None]
    while (count := sensors.shape[1]) > SHORTLIST_SIZE:
        group_count = min(count, 2 * SHORTLIST_SIZE)
        groups = np.arange(count) * group_count // count
        is_probed = np.zeros((group_count, *region.clean.shape), bool)
        is_probed[groups, rows, sensors] = True
        probes = np.where(is_probed, bounds, region.clean)
        margins = task.objective.compute_margin(task.compute_outputs(probes)).max(axis=0)
        order = np.argsort(-margins.T[:, groups], axis=1, kind="stable")
        sensors = np.sort(sensors[rows, order[:, : max(SHORTLIST_SIZE, count // 2)]], axis=1)
    return sensors


def _expand_beam(task: Task, beam: Frames, sensors: IndexArray) -> Frames:
    """Return the best extensions of the (members, frames, sensors) `beam` by one of `sensors`."""
    region, selected = task.region, []
    levels = region.lower + RANGE_FRACTIONS * (region.upper - region.lower)
    is_changed = sensors.T[:, None, None, :, None] == np.arange(beam.shape[-1])
    candidates = np.where(is_changed, levels[:, None], beam).reshape(-1, *region.clean.shape)
    if region.norm == "l2":
        candidates = region.project(candidates)
    margins = task.compute_disjunct_margins(candidates)
    for _ in range(BEAM_WIDTH):
        best = margins.argmax(axis=1)
        selected.append(candidates[best, np.arange(len(task))])
        # Remove duplicates: the same subset is reached in several orders.
        max_margin = np.take_along_axis(margins, best[:, None], axis=1)
        margins[margins >= max_margin - 1e-5 * np.abs(max_margin)] = -np.inf
    return np.concatenate(selected)
