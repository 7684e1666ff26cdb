"""DeepFool: the shortest step across the nearest decision boundary."""

import numpy as np
from pydantic import Field

from robonav_adv.arrays import Frames, Scores
from robonav_adv.attacks.attack import Attack
from robonav_adv.attacks.descent import compute_steepest_step, run_descent
from robonav_adv.attacks.task import Task
from robonav_adv.models.classifier import VjpFunction
from robonav_adv.models.objectives_velocity import VelocityDeviation

# Metres added to each step, so that a frame exactly on a boundary crosses it.
MIN_STEP = 1e-4
# A boundary is skipped if it requires more than this multiple of the gain that the region allows.
MAX_DISTANCE_RATIO = 1.25


class DeepFool(Attack):
    """Steps just past the nearest linearized boundary (Moosavi-Dezfooli et al., 2016).

    It measures distance in the threat's norm, and stays within ε. A continuous policy has no
    boundary, so each step goes as far as ε allows, divided by the step number.
    """

    needs_gradient = True
    steps: int = Field(50, ge=1, le=10_000, description="Maximum steps per frame.")
    overshoot: float = Field(0.02, ge=0, description="Fraction by which each step is lengthened.")

    def search(self, task: Task) -> Frames:
        return run_descent(task, task.region.clean, self.steps, self._take_step, stop_on_stall=True)

    def _take_step(
        self, task: Task, ranges: Frames, outputs: Scores, vjp: VjpFunction, step: int
    ) -> Frames:
        region, (weights, offsets) = task.region, task.objective.get_active_constraints(outputs)
        gradients = vjp(weights)
        if isinstance(task.objective, VelocityDeviation):
            direction = compute_steepest_step(region, ranges, gradients[0])
            return region.project(ranges + direction * (2 / (step + 1)), gradients[0])
        required_gain = -np.einsum("dfo,fo->df", weights, outputs) - offsets
        slack = np.maximum(gradients * (region.upper - ranges), gradients * (region.lower - ranges))
        is_reachable = required_gain <= MAX_DISTANCE_RATIO * np.add.reduce(slack, -1)
        if not task.early_stop:
            is_reachable = np.ones_like(is_reachable)
        elif not np.count_nonzero(is_reachable):
            return ranges
        directions = compute_steepest_step(region, ranges, gradients)
        gains = np.add.reduce(gradients * directions * (slack > 0), -1)
        # (constraints, frames) distances to the boundaries, in multiples of ε.
        distances = np.where(is_reachable, required_gain / np.maximum(gains, 1e-20), np.inf)
        nearest = distances.argmin(axis=0), np.arange(len(ranges))
        min_size = MIN_STEP / (region.budget.max() + MIN_STEP)
        size = distances[nearest] * (1 + self.overshoot) + min_size
        # A frame does not move if its boundary is unreachable or already crossed.
        size = np.maximum(np.minimum(size, 2) * is_reachable[nearest], 0)[:, None]
        return region.project(ranges + size * directions[nearest], gradients[nearest])
