"""What an attacker tries to achieve, as a condition on the model's outputs.

Attacks maximize an objective's margin, and the verifier proves that none of its linear constraints
can hold. An objective has one row for each frame. `outputs` has shape (..., frames, outputs) unless
a method states otherwise.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, IndexArray, Scores


class LinearConstraints(NamedTuple):
    """The conditions `weights · outputs + offsets > 0`."""

    weights: Scores
    """(constraints, frames, outputs)"""
    offsets: Scores
    """(constraints, frames)"""


class Objective(Protocol):
    """A set of adversarial outputs for each frame."""

    is_conjunction: ClassVar[bool]
    """True if all linear constraints must hold, False if any one is sufficient."""

    def select_rows(self, rows: IndexArray) -> "Objective":
        """Return the objective of the frames `rows`, which may repeat."""

    def is_met(self, outputs: Scores) -> BoolArray:
        """Return (..., frames) success flags. Unlike the margin, these also decide ties."""

    def compute_margin(self, outputs: Scores) -> FloatArray:
        """Return (..., frames) margins: positive if the objective is met, negative if not."""

    def compute_output_gradient(self, outputs: Scores) -> Scores:
        """Return the gradient of the attack loss at (frames, outputs), up to a positive factor."""

    def get_linear_constraints(self) -> LinearConstraints:
        """Return the constraints whose maximum, or minimum for a conjunction, is the margin."""

    def get_active_constraints(self, outputs: Scores) -> LinearConstraints:
        """Return all constraints, or for a conjunction the lowest one at (frames, outputs)."""

    def build_adversarial_outputs(self) -> Scores:
        """Return (frames, outputs) of unit size that meet the objective when scaled up."""


@dataclass(slots=True)
class Misclassification:
    """The argmax differs from the (frames,) `reference_classes`."""

    is_conjunction: ClassVar[bool] = False
    reference_classes: IndexArray
    class_count: int

    def select_rows(self, rows: IndexArray) -> "Misclassification":
        return Misclassification(self.reference_classes.take(rows), self.class_count)

    def is_met(self, outputs: Scores) -> BoolArray:
        return outputs.argmax(axis=-1) != self.reference_classes

    def compute_margin(self, outputs: Scores) -> FloatArray:
        classes = self.reference_classes
        others = outputs + _build_class_matrices(self.class_count)[1].take(classes, 0)
        return _compute_max_score(others) - outputs[..., np.arange(len(classes)), classes]

    def compute_output_gradient(self, outputs: Scores) -> Scores:
        """The loss is logsumexp(other scores) − reference score.

        Its gradient is parallel to that of the cross-entropy, but does not vanish when the model
        is confident.
        """
        identity, mask, ones = _build_class_matrices(self.class_count)
        gradient = outputs + mask.take(self.reference_classes, 0)
        gradient -= _compute_max_score(gradient)[:, None]
        np.exp(gradient, out=gradient)
        gradient -= identity.take(self.reference_classes, 0) * gradient.dot(ones)
        return gradient

    def get_linear_constraints(self) -> LinearConstraints:
        classes, count = self.reference_classes, self.class_count
        return _build_constraints((classes + np.arange(1, count)[:, None]) % count, classes, count)

    def get_active_constraints(self, outputs: Scores) -> LinearConstraints:
        return self.get_linear_constraints()

    def build_adversarial_outputs(self) -> Scores:
        return -_build_class_matrices(self.class_count)[0][self.reference_classes]


class TargetAction:
    """The argmax equals the (frames,) `targets`: the complement of misclassifying them.

    The (frames,) `references` are the decisions without an attack.
    """

    is_conjunction: ClassVar[bool] = True

    def __init__(self, targets: IndexArray, references: IndexArray, class_count: int) -> None:
        self.target_classes, self.reference_classes = targets, references
        self._complement = Misclassification(targets, class_count)

    def select_rows(self, rows: IndexArray) -> "TargetAction":
        targets, references = self.target_classes.take(rows), self.reference_classes.take(rows)
        return TargetAction(targets, references, self._complement.class_count)

    def is_met(self, outputs: Scores) -> BoolArray:
        return outputs.argmax(axis=-1) == self.target_classes

    def compute_margin(self, outputs: Scores) -> FloatArray:
        return -self._complement.compute_margin(outputs)

    def compute_output_gradient(self, outputs: Scores) -> Scores:
        return -self._complement.compute_output_gradient(outputs)

    def get_linear_constraints(self) -> LinearConstraints:
        weights, offsets = self._complement.get_linear_constraints()
        return LinearConstraints(-weights, offsets)

    def get_active_constraints(self, outputs: Scores) -> LinearConstraints:
        mask = _build_class_matrices(outputs.shape[1])[1].take(self.target_classes, 0)
        runner_up = (outputs + mask).argmax(axis=1)
        return _build_constraints(self.target_classes, runner_up[None], outputs.shape[1])

    def build_adversarial_outputs(self) -> Scores:
        return -self._complement.build_adversarial_outputs()


def _build_constraints(higher: IndexArray, lower: IndexArray, count: int) -> LinearConstraints:
    """Require the classes `higher` to score above `lower`, out of `count` classes."""
    identity = _build_class_matrices(count)[0]
    weights = identity.take(higher, 0) - identity.take(lower, 0)
    return LinearConstraints(weights, np.zeros(weights.shape[:2], np.float32))


def _compute_max_score(scores: Scores) -> FloatArray:
    # NumPy reduces a short last axis many times slower than a first one.
    return np.maximum.reduce(np.ascontiguousarray(scores.T)).T


@lru_cache
def _build_class_matrices(class_count: int) -> tuple[Scores, Scores, Scores]:
    """Return the identity, additive masks that exclude one class from a maximum, and all ones."""
    identity = np.eye(class_count, dtype=np.float32)
    return identity, identity * np.float32(-1e30), np.ones_like(identity)
