"""Warm-started maximization of a function of the model's outputs, with gradients or queries."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray, Scores
from robonav_adv.attacks.descent import compute_steepest_step
from robonav_adv.models import DifferentiableModel, Model
from robonav_adv.rng import sample_uniform
from robonav_adv.robot import Region

POPULATION_SIZE = 8
"""The number of queries in one generation of the search without gradients."""
FIRST_STEP_SIZE = 1.5
"""In multiples of epsilon."""
MAX_GAIN_RATIO = 1.5
"""A row ends if this multiple of its linearized gain would leave its margin negative."""
_SECTOR_STREAM = 2**32


class AscentObjective(Protocol):
    """The part of an `Objective` that the ascent uses."""

    def select_rows(self, rows: IndexArray) -> "AscentObjective": ...
    def compute_margin(self, outputs: Scores) -> FloatArray: ...
    def compute_output_gradient(self, outputs: Scores) -> Scores: ...


@dataclass(slots=True)
class Ascent:
    """Maximizes the margin of `objective` over `region`, separately for each row."""

    model: Model
    region: Region
    objective: AscentObjective
    random_keys: IndexArray
    """(rows,) integers that determine every random choice, together with `seed`."""
    seed: int

    def select_rows(self, rows: IndexArray) -> "Ascent":
        return Ascent(
            self.model.select_rows(rows),
            select_region_rows(self.region, rows),
            self.objective.select_rows(rows),
            self.random_keys[rows],
            self.seed,
        )

    def maximize_margin(
        self,
        start: Frames,
        steps: int,
        queries: int,
        is_finished: Callable[[FloatArray], BoolArray] | None = None,
    ) -> tuple[Frames, FloatArray]:
        """Return the best (rows, sensors) frames and their (rows,) margins.

        Args:
            start: Feasible (rows, sensors) frames.
            steps: The number of gradient steps, for a model with gradients.
            queries: The number of queries, for a model without gradients.
            is_finished: Maps the best margins to the mask of the rows that require no more search.
                With it, a row also ends when a positive margin is out of reach.
        """
        has_gradient = isinstance(self.model, DifferentiableModel)
        iteration_count = steps if has_gradient else -(-queries // POPULATION_SIZE)
        best, best_margins = start.copy(), np.full(len(start), -np.inf)
        ascent, rows, frames = self, np.arange(len(start)), start
        for iteration in range(iteration_count + 1):
            is_last = iteration == iteration_count
            if isinstance(ascent.model, DifferentiableModel) and not is_last:
                outputs, vjp = ascent.model.compute_vjp(frames)
            else:
                outputs = ascent.model.compute_scores(frames)
            margins = ascent.objective.compute_margin(outputs)
            # Accept ties, to cross the plateaus of a tree ensemble.
            is_better = margins >= best_margins[rows]
            best[rows[is_better]], best_margins[rows[is_better]] = (
                frames[is_better],
                margins[is_better],
            )
            is_active = (
                ~is_finished(best_margins)[rows] if is_finished else np.full(len(rows), True)
            )
            if is_last or not is_active.any():
                break
            if has_gradient:
                gradient = vjp(ascent.objective.compute_output_gradient(outputs))
                if is_finished:
                    gains = ascent._estimate_gains(frames, gradient)
                    is_active &= margins + MAX_GAIN_RATIO * gains > 0
            if not is_active.all():
                if not len(active := np.flatnonzero(is_active)):
                    break
                ascent, rows, frames = ascent.select_rows(active), rows[active], frames[active]
                gradient = gradient[active] if has_gradient else frames
            if has_gradient:
                frames = ascent._take_gradient_step(frames, gradient, iteration)
            else:
                count = min(POPULATION_SIZE, queries - iteration * POPULATION_SIZE)
                frames = ascent._mutate_sectors(best[rows], best_margins[rows], iteration, count)
        return best, best_margins

    def _estimate_gains(self, frames: Frames, gradient: Frames) -> FloatArray:
        """Return the largest increase of the linearized margin within the bounds of the region."""
        region = self.region
        gains = np.maximum(gradient * (region.upper - frames), gradient * (region.lower - frames))
        return gains.dot(np.ones(frames.shape[1], np.float32))

    def _take_gradient_step(self, frames: Frames, gradient: Frames, iteration: int) -> Frames:
        gradient = np.where(np.isfinite(gradient), gradient, 0)
        step = compute_steepest_step(self.region, frames, gradient)
        step *= np.float32(FIRST_STEP_SIZE / (1 + iteration))
        return self.region.project(frames + step, gradient)

    def _mutate_sectors(
        self, frames: Frames, margins: FloatArray, iteration: int, count: int
    ) -> Frames:
        """Return the best of `count` queries. Each but the last replaces the errors of a sector.

        The last query combines the replacements that improved on `margins`.
        """
        region, sensor_count = self.region, frames.shape[1]
        samples = sample_uniform(
            self.seed, self.random_keys, _SECTOR_STREAM + iteration, 3 * max(count - 1, 1)
        )
        first, width, position = (samples.T.reshape(3, -1, len(frames), 1) + 1) / 2
        indices = np.arange(sensor_count, dtype=np.float32) - np.floor(first * sensor_count)
        in_sector = (
            indices + (indices < 0) * np.float32(sensor_count) <= width**2 * sensor_count / 3
        )
        # Half of the replacements are at a bound of the region.
        position = np.clip(2 * position - 0.5, 0, 1)
        values = region.lower + position * (region.upper - region.lower)
        priority = np.sign(values - region.clean) * in_sector * 1e3 + np.sign(frames - region.clean)
        candidates = region.project(np.where(in_sector, values, frames), priority)
        outputs = self.model.compute_scores(candidates.reshape(-1, sensor_count))
        results = self.objective.compute_margin(outputs.reshape(*candidates.shape[:2], -1))
        results = np.where(np.isfinite(results), results, -np.inf)
        best = candidates[results.argmax(axis=0), np.arange(len(frames))]
        is_improved = (results > margins)[..., None]
        combined = frames + ((candidates - frames) * is_improved).sum(axis=0)
        return np.where(is_improved.sum(axis=0) > 1, region.project(combined), best)


def select_region_rows(region: Region, rows: IndexArray) -> Region:
    """Call `Region.select_rows` on a `region` whose `budget` may have one row for each frame."""
    selected = region.select_rows(rows)
    if len(region.budget) > 1:
        selected.budget = region.budget[rows]
    return selected
