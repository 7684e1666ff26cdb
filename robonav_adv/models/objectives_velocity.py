"""The objective of an attack on a continuous policy: to move its velocity command."""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import ClassVar

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, IndexArray, Scores
from robonav_adv.errors import InputError
from robonav_adv.models.objectives import LinearConstraints
from robonav_adv.robot.spaces import ContinuousActionSpace

TARGET_DIRECTIONS = {"faster": (1, 0), "slower": (-1, 0), "left": (0, 1), "right": (0, -1)}
"""The signs of the (linear, angular) change for each value of a threat's `target`."""
LOST_OUTPUT = np.float32(1e19)
"""An output of at least this magnitude stands for a non-finite one."""


@dataclass(slots=True)
class VelocityDeviation:
    """Maximize `direction · (command − reference command)` over the `directions`.

    There is no threshold, so only a non-finite output meets this objective.
    """

    is_conjunction: ClassVar[bool] = False
    action_space: ContinuousActionSpace
    reference_outputs: Scores
    """(frames, outputs): the policy's outputs without an attack."""
    directions: FloatArray
    """(directions, frames, 2) weights of the linear and the angular change."""
    _reference_commands: FloatArray | None = field(default=None, init=False, repr=False)
    _output_weights: Scores | None = field(default=None, init=False, repr=False)
    """These two are computed on first use, because every step of a search reads them."""

    def select_rows(self, rows: IndexArray) -> "VelocityDeviation":
        outputs, directions = self.reference_outputs.take(rows, 0), self.directions.take(rows, 1)
        result = VelocityDeviation(self.action_space, outputs, directions)
        if self._reference_commands is not None:
            result._reference_commands = self._reference_commands.take(rows, 0)
        return result

    def split_directions(self) -> tuple[IndexArray, "VelocityDeviation"]:
        """Return the frame of each (direction, frame), and an objective with a row for each."""
        rows = np.arange(self.directions[..., 0].size) % len(self.reference_outputs)
        outputs, directions = self.reference_outputs.take(rows, 0), self.directions
        return rows, VelocityDeviation(self.action_space, outputs, directions.reshape(1, -1, 2))

    def is_met(self, outputs: Scores) -> BoolArray:
        return outputs[..., 0] >= LOST_OUTPUT

    def compute_margin(self, outputs: Scores) -> FloatArray:
        margins = self._compute_direction_margins(outputs)
        margin: FloatArray = margins[0] if len(margins) == 1 else margins.max(axis=0)
        margin[self.is_met(outputs)] = LOST_OUTPUT
        return margin

    def select_best_direction(self, outputs: Scores) -> "VelocityDeviation":
        """Return the objective of each frame's best direction at (frames, outputs)."""
        best = self._compute_direction_margins(outputs).argmax(axis=0)
        return replace(self, directions=self.directions[None, best, np.arange(len(best))])

    def _compute_direction_margins(self, outputs: Scores) -> FloatArray:
        if self._reference_commands is None:
            self._reference_commands = self.action_space.to_velocity(self.reference_outputs)
        change = self.action_space.to_velocity(outputs) - self._reference_commands
        products = change * self.directions.reshape(
            -1, *(1,) * (change.ndim - 2), *change.shape[-2:]
        )
        return products[..., 0] + products[..., 1]

    def compute_output_gradient(self, outputs: Scores) -> Scores:
        if len(self.directions) > 1:
            return self.select_best_direction(outputs).compute_output_gradient(outputs)
        if self._output_weights is None:
            self._output_weights = (self.directions[0] @ self.action_space.weights.T).astype("f")
        return self._output_weights

    def get_linear_constraints(self) -> LinearConstraints:
        """These ignore the clipping of the command, which would give a zero gradient."""
        weights = (self.directions @ self.action_space.weights.T).astype(np.float32)
        return LinearConstraints(weights, -np.einsum("dfo,fo->df", weights, self.reference_outputs))

    def get_active_constraints(self, outputs: Scores) -> LinearConstraints:
        return self.get_linear_constraints()

    def build_adversarial_outputs(self) -> Scores:
        return np.ones_like(self.reference_outputs)


def create_velocity_objective(
    action_space: ContinuousActionSpace, reference_outputs: Scores, target: str | None
) -> VelocityDeviation:
    """Return the objective for a key of `TARGET_DIRECTIONS`, or for a change in any direction.

    Without a `target`, it is the sum of the absolute linear and angular change, each divided by
    its scale in the policy file.
    """
    scales = np.linalg.norm(action_space.weights, axis=0)
    if target is None:
        signs = list(product(*((1, -1) if scale else (0,) for scale in scales)))
    elif (name := target.strip().lower()) in TARGET_DIRECTIONS:
        signs = [TARGET_DIRECTIONS[name]]
    else:
        raise InputError(
            f"target: unknown '{target}'; expected one of {', '.join(TARGET_DIRECTIONS)} "
            "for a continuous policy"
        )
    directions = np.divide(signs, np.where(scales > 0, scales, 1))[:, None]
    references = np.where(np.isfinite(reference_outputs), reference_outputs, np.float32(0))
    return VelocityDeviation(action_space, references, directions.repeat(len(references), 1))
