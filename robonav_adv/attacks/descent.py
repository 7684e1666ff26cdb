"""The iteration loop of the white-box attacks, which computes no gradient for a finished frame."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray, Scores
from robonav_adv.attacks.task import Task
from robonav_adv.models.classifier import VjpFunction
from robonav_adv.models.objectives_velocity import VelocityDeviation
from robonav_adv.robot import Region

FIRST_CHECK_STEP, CHECK_INTERVAL = 4, 2
PRUNING_RATIO = 0.5
MIN_RELATIVE_GAIN = 0.005
"""A search for a velocity deviation has stalled if it gains less than this fraction."""

StepFunction = Callable[[Task, Frames, Scores, VjpFunction, int], Frames]
"""Maps (task, current frames, their outputs, their VJP, step index) to the next frames."""


class ActiveSet:
    """Tracks the rows of a task that are still searched, and the results of the finalized ones."""

    def __init__(self, task: Task) -> None:
        self._rows: IndexArray | None = None
        self._results = task.region.clean

    def finalize_rows(self, is_done: BoolArray, ranges: Frames) -> IndexArray:
        """Store `ranges` for the active rows in `is_done`, and return the indices of the others."""
        active = (~is_done).nonzero()[0]
        self._results = self.collect_results(ranges)
        self._rows = active if self._rows is None else self._rows.take(active)
        return active

    def collect_results(self, ranges: Frames) -> Frames:
        """Return the results of all rows, with `ranges` for the active ones."""
        if self._rows is None:
            return ranges.copy()
        self._results[self._rows] = ranges
        return self._results


def run_descent(
    task: Task,
    start: Frames,
    step_count: int,
    take_step: StepFunction,
    *,
    stop_on_stall: bool = False,
) -> Frames:
    """Take `step_count` steps from `start`, until a frame succeeds or cycles with period 1 or 2.

    With `stop_on_stall`, a frame also stops if its margin, extrapolated linearly over the remaining
    steps, would stay negative.
    """
    if isinstance(task.objective, VelocityDeviation):
        return _run_velocity_descent(task, start, step_count, take_step, stop_on_stall)
    active_set, ranges, step = ActiveSet(task), start, 0
    hash_weights = _build_hash_weights(start.shape[1])
    last_hash = older_hash = (
        start.view(np.uint32).dot(hash_weights) if step_count > 1 else np.empty(0)
    )
    last_margin: FloatArray | None = None
    while step < step_count:
        outputs, vjp = task.compute_vjp(ranges)
        is_done = task.objective.is_met(outputs)
        success_count = np.count_nonzero(is_done) if task.early_stop else 0
        if success_count == len(ranges):
            break
        # If most frames succeeded, a second forward pass on the rest is cheaper than all gradients.
        if success_count < len(ranges) / 2 + 32:
            updated = take_step(task, ranges, outputs, vjp, step)
            if success_count:
                updated[is_done] = ranges[is_done]
            ranges, step = updated, step + 1
            if step == step_count:
                break
            new_hash = ranges.view(np.uint32).dot(hash_weights)
            is_done = (new_hash == last_hash) | (new_hash == older_hash)
            last_hash, older_hash = new_hash, last_hash
            if stop_on_stall and step >= FIRST_CHECK_STEP and step % CHECK_INTERVAL == 0:
                margin = task.objective.compute_margin(outputs)
                if last_margin is not None:
                    expected_gain = (margin - last_margin) * ((step_count - step) / CHECK_INTERVAL)
                    is_done |= expected_gain <= (-margin if task.early_stop else 0)
                last_margin = margin
        if done_count := np.count_nonzero(is_done):
            if done_count == len(ranges):
                break
            active = active_set.finalize_rows(is_done, ranges)
            task, ranges = task.select_rows(active), ranges.take(active, 0)
            if step_count > 1:
                last_hash, older_hash = last_hash.take(active), older_hash.take(active)
            last_margin = None if last_margin is None else last_margin.take(active)
    return active_set.collect_results(ranges)


def _run_velocity_descent(
    task: Task, start: Frames, step_count: int, take_step: StepFunction, stop_on_stall: bool
) -> Frames:
    """Return the best iterate of one run for each direction: none is preferred at the clean frame.

    A run ends at a fixed point. With `stop_on_stall`, it also ends if its best margin stalls, or
    is less than `PRUNING_RATIO` times that of the frame's best run.
    """
    assert isinstance(task.objective, VelocityDeviation)
    frames, objective = task.objective.split_directions()
    runs, rows, ranges = task.select_rows(frames), np.arange(len(frames)), start[frames]
    runs.objective, best = objective, ranges.copy()
    best_margins, last_margins = np.full((2, len(rows)), -np.inf)
    for step in range(step_count + 1):
        outputs, vjp = runs.compute_vjp(ranges)
        margins = runs.objective.compute_margin(outputs)
        improved = (margins >= best_margins.take(rows)).nonzero()[0]
        targets = rows.take(improved)
        best[targets], best_margins[targets] = ranges.take(improved, 0), margins.take(improved)
        if step == step_count:
            break
        is_promising: BoolArray | None = None
        if stop_on_stall and step >= FIRST_CHECK_STEP - 1 and step % CHECK_INTERVAL:
            frame_margins = best_margins.reshape(-1, len(task)).max(axis=0).take(frames)
            is_promising = best_margins - last_margins > MIN_RELATIVE_GAIN * np.abs(best_margins)
            is_promising &= best_margins >= np.minimum(PRUNING_RATIO * frame_margins, frame_margins)
            is_promising, last_margins = is_promising.take(rows), best_margins.copy()
            if not np.count_nonzero(is_promising):
                break
        previous, ranges = ranges, take_step(runs, ranges, outputs, vjp, step)
        is_active = (ranges != previous).any(axis=1)
        if is_promising is not None:
            is_active &= is_promising
        if not len(active := is_active.nonzero()[0]):
            break
        if len(active) < len(rows):
            runs, rows, ranges = runs.select_rows(active), rows.take(active), ranges.take(active, 0)
    best_runs = best_margins.reshape(-1, len(task)).argmax(axis=0)
    return best.reshape(-1, *start.shape)[best_runs, np.arange(len(task))]


@lru_cache
def _build_hash_weights(sensor_count: int) -> np.ndarray:
    """Return the uint32 weights of a polynomial hash, which compares frames in one fast call."""
    return np.cumprod(np.full(sensor_count, 0x9E3779B1, np.uint32), dtype=np.uint32)


def compute_steepest_step(region: Region, ranges: Frames, gradient: Frames) -> Frames:
    """Return the steepest ascent step of length ε, in the norm of `region`, from `ranges`.

    `gradient` is (..., frames, sensors). An L2 step omits the sensors that are blocked by a bound.
    """
    if region.norm == "linf":
        return np.sign(gradient) * region.budget
    can_move = np.where(gradient > 0, ranges < region.upper, ranges > region.lower)
    scaled = gradient * can_move * region.budget
    scaled /= np.maximum(np.abs(scaled).max(axis=-1, keepdims=True), 1e-37)
    return scaled * region.budget / np.maximum(np.linalg.norm(scaled, axis=-1, keepdims=True), 1)
