"""The result of an attack."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray, Scores
from robonav_adv.errors import InputError
from robonav_adv.models import Model
from robonav_adv.models.policy_files.policy import get_continuous_space
from robonav_adv.robot.spaces import NO_ACTION, select_classes


@dataclass(eq=False)
class AttackResult:
    """The attacked frames. The model runs on them only when another attribute is read."""

    ranges: Frames
    clean_outputs: Scores
    """(frames, outputs) of the model for the clean frames; NaN for a non-finite reading."""
    _model: Model
    _reference_classes: IndexArray | None
    _target_class: int | None
    _is_finite: BoolArray | bool
    """(frames,) mask of the frames whose readings are all finite, or True if all are."""

    @cached_property
    def outputs(self) -> Scores:
        """(frames, outputs) of the model for the attacked frames."""
        outputs = self.clean_outputs.copy()
        if len(rows := np.flatnonzero(np.full(len(outputs), self._is_finite))):
            frames = np.atleast_2d(self.ranges)[rows].astype(np.float32, copy=False)
            outputs[rows] = self._model.select_rows(rows).compute_decision_scores(frames)
        return outputs

    @cached_property
    def clean_decisions(self) -> IndexArray:
        """(frames,) class indices; `NO_ACTION` for a non-finite reading or output."""
        return self._select_classes(self.clean_outputs)

    @cached_property
    def decisions(self) -> IndexArray:
        """(frames,) class indices for the attacked frames."""
        return self._select_classes(self.outputs)

    @cached_property
    def flipped(self) -> BoolArray:
        """(frames,): the output is not finite, or the decision changed (to the target, if any)."""
        references = self._reference_classes
        flipped = self.decisions != (self.clean_decisions if references is None else references)
        if self._target_class is not None:
            flipped &= self.decisions == self._target_class
        flipped |= (self.decisions == NO_ACTION) | (self.clean_decisions == NO_ACTION)
        return flipped & self._is_finite

    @cached_property
    def deviation(self) -> FloatArray:
        """(frames, 2) attacked minus clean m/s and rad/s of a continuous policy; NaN if lost."""
        if (space := get_continuous_space(self._model)) is None:
            raise InputError(f"{self._model.name} has discrete actions; use `flipped`")
        is_finite = np.isfinite(self.outputs + self.clean_outputs).all(axis=1, keepdims=True)
        change = space.to_velocity(self.outputs) - space.to_velocity(self.clean_outputs)
        return np.where(is_finite, change, np.nan)

    def _select_classes(self, outputs: Scores) -> IndexArray:
        if get_continuous_space(self._model):
            raise InputError(f"{self._model.name} has continuous actions; use `deviation`")
        return select_classes(outputs)
