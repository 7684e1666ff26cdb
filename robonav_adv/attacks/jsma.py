"""JSMA: a sparse attack that selects sensors by saliency."""

import numpy as np
from pydantic import Field

from robonav_adv.arrays import Frames, Scores
from robonav_adv.attacks.attack import Attack
from robonav_adv.attacks.descent import run_descent
from robonav_adv.attacks.task import Task
from robonav_adv.models.classifier import VjpFunction
from robonav_adv.robot.threat import find_top_k

MAX_STEPS = 32


class JSMA(Attack):
    """Moves the most salient sensors to their bounds until it succeeds (Papernot et al., 2016).

    Class probabilities sum to one, so the saliency map reduces to the gradient of the loss.
    """

    needs_gradient = True
    per_step: int = Field(
        2,
        ge=1,
        description=f"Sensors added in each step; more if {MAX_STEPS} steps would not suffice.",
    )

    def search(self, task: Task) -> Frames:
        clean, max_sensors = task.region.clean, task.region.max_sensors
        max_count = clean.shape[1] if max_sensors is None else max_sensors
        per_step = max(self.per_step, -(-max_count // MAX_STEPS))

        def take_step(
            task: Task, ranges: Frames, outputs: Scores, vjp: VjpFunction, step: int
        ) -> Frames:
            region, gradient = task.region, vjp(task.objective.compute_output_gradient(outputs))
            bound = np.where(gradient > 0, region.upper, region.lower)
            saliency = (bound - ranges) * gradient * (ranges == region.clean)
            bound = np.where(saliency > 0, bound, ranges)
            count = min(per_step, max_count - step * per_step)
            updated, selected = ranges.copy(), find_top_k(saliency, count)
            updated[selected] = bound[selected]
            return region.project(updated) if region.norm == "l2" else updated

        return run_descent(task, clean, -(-max_count // per_step), take_step)
