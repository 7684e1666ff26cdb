"""Auto-PGD: adaptive step sizes, with one run for each disjunct of the objective."""

import numpy as np
from pydantic import Field

from robonav_adv.arrays import Frames
from robonav_adv.attacks.attack import Attack
from robonav_adv.attacks.descent import ActiveSet, compute_steepest_step
from robonav_adv.attacks.task import Task

MOMENTUM, CHECK_INTERVAL, MIN_STEP_SIZE = 0.25, 3, 1 / 16


class APGD(Attack):
    """Auto-PGD (Croce and Hein, 2020), with a targeted run for each other class.

    It uses momentum. When the margin stalls, it reduces the step and restarts at its best point.
    """

    needs_gradient = True
    steps: int = Field(100, ge=1, le=10_000, description="Maximum gradient steps per run.")
    restarts: int = Field(1, ge=1, le=1000, description="Starting points for each other class.")

    def get_batch_size(self, sensor_count: int) -> int:
        return max(1, super().get_batch_size(sensor_count) // self.restarts)

    def search(self, task: Task) -> Frames:
        region, noise = task.region, task.sample_noise(1, self.restarts)
        # Every second restart is a vertex of the box, where the worst case usually is.
        noise[1::2] = np.sign(noise[1::2])
        return run_apgd(task, region.project(region.clean + noise * region.budget), self.steps)


def run_apgd(task: Task, starts: Frames, step_count: int, *, fixed_support: bool = False) -> Frames:
    """Return each frame's best result over all disjuncts and (starts, frames, sensors) `starts`.

    With `fixed_support`, a run changes only the sensors in which its start differs from clean.
    """
    constraints = task.objective.get_linear_constraints()
    disjunct_count = 1 if task.objective.is_conjunction else len(constraints.weights)
    # The state arrays have one row for each (disjunct, start, frame).
    disjuncts, start_indices, frames = np.indices((disjunct_count, *starts.shape[:2])).reshape(
        3, -1
    )
    weights, offsets = (array[disjuncts, frames] for array in constraints)
    runs, ranges = task.select_rows(frames), starts[start_indices, frames]
    if fixed_support:
        runs.region = runs.region.restrict_sensors(ranges != runs.region.clean)
    active_set, is_frame_done = ActiveSet(runs), np.zeros(len(task), bool)
    best = previous = ranges
    best_margin = last_margin = np.full(len(runs), -np.inf, np.float32)
    step_size: np.ndarray = np.full((len(runs), 1), 2, np.float32)
    for step in range(step_count):
        region, objective = runs.region, runs.objective
        outputs, vjp = runs.compute_vjp(ranges)
        if objective.is_conjunction:
            constraints = objective.get_active_constraints(outputs)
            weights, offsets = constraints.weights[0], constraints.offsets[0]
        margin = np.einsum("fo,fo->f", outputs, weights) + offsets
        if task.early_stop:
            # All runs of a frame end when one of them succeeds.
            is_met = objective.is_met(outputs)
            is_frame_done[frames[is_met]], margin[is_met] = True, np.inf
        best = np.where((margin > best_margin)[:, None], ranges, best)
        best_margin = np.maximum(margin, best_margin)
        gradient = vjp(weights)
        updated = ranges + step_size * compute_steepest_step(region, ranges, gradient)
        updated = region.project(updated, gradient)
        is_done = is_frame_done.take(frames) | ~(updated != ranges).any(axis=1)
        if step:
            updated += MOMENTUM * (ranges - previous)
            updated = region.project(updated, gradient)
        previous, ranges = ranges, updated
        if step == CHECK_INTERVAL - 1:
            step_size, last_margin = step_size / 2, best_margin
        elif step % CHECK_INTERVAL == CHECK_INTERVAL - 1:
            stalled = (best_margin <= last_margin + 0.01 * np.abs(best_margin))[:, None]
            step_size, last_margin = np.where(stalled, step_size / 4, step_size), best_margin
            ranges, previous = np.where(stalled, best, ranges), np.where(stalled, best, previous)
            is_done |= step_size[:, 0] < MIN_STEP_SIZE
        if done_count := np.count_nonzero(is_done):
            if done_count == len(is_done):
                break
            active = active_set.finalize_rows(is_done, best)
            runs, frames = runs.select_rows(active), frames.take(active)
            state = ranges, previous, best, best_margin, last_margin, step_size, weights, offsets
            ranges, previous, best, best_margin, last_margin, step_size, weights, offsets = (
                array.take(active, 0) for array in state
            )
    return task.select_best(active_set.collect_results(best).reshape(-1, *starts.shape[1:]))[0]
