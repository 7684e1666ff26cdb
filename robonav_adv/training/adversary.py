"""The attacker that a model is trained against."""

from collections.abc import Sequence
from functools import partial

from robonav_adv.arrays import Frames, IndexArray
from robonav_adv.attacks import Attack
from robonav_adv.models import Model
from robonav_adv.robot import Robot, Threat
from robonav_adv.robot.filters import FrameHistory
from robonav_adv.training.dataset import Dataset

TrainingAttacks = Sequence[tuple[Attack, Threat]]
"""The attacks to defend against, each with its threat."""


class Adversary:
    """One attack under one threat on rows of `dataset`. Unlike a live attacker, it has labels."""

    def __init__(
        self, attack: Attack, threat: Threat, dataset: Dataset, robot: Robot, seed: int
    ) -> None:
        self._attack = partial(attack, threat=threat, seed=seed, robot=robot, early_stop=False)
        self._labels, self._history = dataset.labels, None
        if attack.history_length:
            self._history = FrameHistory(attack.history_length).add_frames(dataset.ranges)

    def perturb_frames(
        self, model: Model, ranges: Frames, rows: IndexArray, frame_numbers: IndexArray
    ) -> Frames:
        """Attack the (frame_count, sensor_count) `ranges`, which are the `rows` of the dataset.

        `frame_numbers` select the attack's random numbers, and must be unique in a training run.
        """
        labels, history = self._labels[rows], None if self._history is None else self._history[rows]
        return self._attack(
            model, ranges, frame_numbers=frame_numbers, reference_classes=labels, history=history
        ).ranges
