"""α-CROWN (Xu et al., 2021) for any elementwise operator: each objective has its own slopes."""

from collections.abc import Sequence

import numpy as np

from robonav_adv.arrays import FloatArray
from robonav_adv.verification.graph.linear import Substitution, compute_dot
from robonav_adv.verification.graph.nonlinear import ElementwiseRelaxation

_LEARNING_RATE, _LEARNING_RATE_DECAY = 0.5, 0.8
_FIRST_MOMENT_DECAY, _SECOND_MOMENT_DECAY = 0.5, 0.9


class SlopeOptimizer:
    """Projected Adam on the slopes of `relaxation`. Every iterate gives a sound bound.

    It optimizes only the units that are nonlinear in some frame, which are usually few.
    """

    def __init__(self, relaxation: ElementwiseRelaxation) -> None:
        self._relaxation, self._step_count = relaxation, 0
        self._units = relaxation.nonlinear_units
        self._shift = self._first_moment = self._second_moment = np.zeros(())

    def substitute_output(self, coefficients: FloatArray) -> Substitution:
        """As for the relaxation. The result's `forward` also takes one optimization step."""
        full, units = self._relaxation, self._units
        if not len(units):
            return full.substitute_output(coefficients)
        part, weights = full.nonlinear_part, coefficients[:, :, units]
        is_upper = weights < 0
        default, lowest, highest = (
            np.where(is_upper, sides[1, :, None], sides[0, :, None])
            for sides in (part.slopes[:, :, 0], *part.slope_limits)
        )
        width = highest - lowest
        slopes = np.minimum(np.maximum(default + self._shift * width, lowest), highest)
        contact, *others = part.find_contact_points(slopes)
        minimum = weights * (part.function.evaluate(contact) - slopes * contact)
        for point in others:
            value = weights * (part.function.evaluate(point) - slopes * point)
            # At a tie with an end of the interval, only the inner point gives an ascent direction.
            contact = np.where(value <= minimum + 1e-12, point, contact)
            minimum = np.minimum(minimum, value)
        linear = coefficients.copy()
        linear[:, :, units] = 0
        (terms,), offset, forward_linear = full.substitute_output(linear)
        terms[:, :, units] = weights * slopes
        offset += minimum.sum(axis=2) - compute_dot(np.abs(weights), part.line_error)

        def forward(inputs: Sequence[FloatArray]) -> FloatArray:
            assert forward_linear
            outputs, distance = forward_linear(inputs), inputs[0][:, :, units] - contact
            outputs[:, :, units] = part.function.evaluate(contact) + slopes * distance
            self._shift = np.where(width > 0, (slopes - default) / width, self._shift)
            self._update_shift(weights * distance * width)
            return outputs

        return Substitution([terms], offset, forward)

    def _update_shift(self, gradient: FloatArray) -> None:
        self._step_count += 1
        self._first_moment = gradient + _FIRST_MOMENT_DECAY * (self._first_moment - gradient)
        square = gradient * gradient
        self._second_moment = square + _SECOND_MOMENT_DECAY * (self._second_moment - square)
        mean = self._first_moment / (1 - _FIRST_MOMENT_DECAY**self._step_count)
        variance = self._second_moment / (1 - _SECOND_MOMENT_DECAY**self._step_count)
        rate = _LEARNING_RATE * _LEARNING_RATE_DECAY ** (self._step_count - 1)
        self._shift = self._shift + rate * mean / (np.sqrt(variance) + 1e-30)
