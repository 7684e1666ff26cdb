"""Baselines that do not use the model."""

from robonav_adv.arrays import Frames
from robonav_adv.attacks.attack import Attack
from robonav_adv.attacks.task import Task


class NoAttack(Attack):
    """Returns the frames unchanged."""

    uses_model = False

    def search(self, task: Task) -> Frames:
        return task.region.clean


class Noise(Attack):
    """Uniform random error within ε."""

    uses_model = False

    def search(self, task: Task) -> Frames:
        region, fraction = task.region, task.sample_uniform(0) * 0.5 + 0.5
        return region.project(region.lower + fraction * (region.upper - region.lower))
