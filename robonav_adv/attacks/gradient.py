"""Projected gradient ascent on the objective's loss: FGSM, BIM and PGD."""

from pydantic import Field

from robonav_adv.arrays import Frames, Scores
from robonav_adv.attacks.attack import Attack
from robonav_adv.attacks.descent import StepFunction, compute_steepest_step, run_descent
from robonav_adv.attacks.task import Task
from robonav_adv.models.classifier import VjpFunction


def _build_step(*step_sizes: float) -> StepFunction:
    """`step_sizes` are fractions of ε. The last one applies to all further steps."""

    def take_step(
        task: Task, ranges: Frames, outputs: Scores, vjp: VjpFunction, step: int
    ) -> Frames:
        gradient = vjp(task.objective.compute_output_gradient(outputs))
        updated = compute_steepest_step(task.region, ranges, gradient)
        updated *= step_sizes[step] if step < len(step_sizes) else step_sizes[-1]
        updated += ranges
        return task.region.project(updated, gradient)

    return take_step


class FGSM(Attack):
    """One step of length ε along the sign of the gradient (Goodfellow et al., 2015)."""

    needs_gradient = True

    def search(self, task: Task) -> Frames:
        return run_descent(task, task.region.clean, 1, _build_step(1.0))


class BIM(Attack):
    """Iterated FGSM with small steps, from the clean frame (Kurakin et al., 2017)."""

    needs_gradient = True
    steps: int = Field(40, ge=1, le=10_000, description="Maximum gradient steps per frame.")
    step_size: float = Field(0.25, gt=0, description="Step length, as a fraction of ε.")

    def search(self, task: Task) -> Frames:
        return run_descent(task, task.region.clean, self.steps, _build_step(self.step_size))


class PGD(Attack):
    """Projected gradient descent from a random start (Madry et al., 2018), with decaying steps."""

    needs_gradient = True
    steps: int = Field(40, ge=1, le=10_000, description="Maximum gradient steps per frame.")
    step_size: float = Field(0.25, gt=0, description="Final step length, as a fraction of ε.")

    def search(self, task: Task) -> Frames:
        return self.run_from(task, self.sample_start(task))

    def sample_start(self, task: Task) -> Frames:
        return task.region.project(task.region.clean + task.sample_uniform(0) * task.region.budget)

    def run_from(self, task: Task, start: Frames) -> Frames:
        # The worst case is usually a vertex of the box, which one step of 2ε reaches.
        take_step = _build_step(2.0, 2.0, 1.0, 0.5, self.step_size)
        return run_descent(task, start, self.steps, take_step, stop_on_stall=True)
