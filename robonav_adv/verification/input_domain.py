"""The input set of a verification problem: a box, optionally intersected with an L0 ball."""

from dataclasses import dataclass

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, IndexArray
from robonav_adv.robot import Region
from robonav_adv.robot.threat import compute_top_k_mask
from robonav_adv.verification.network import ReluNetwork, to_float32

# The reading, ε and their sum are each rounded to float32, with a relative error of at most 2⁻²⁴.
_RELATIVE_ROUNDING = 2.0**-22


@dataclass(slots=True)
class InputBox:
    """(rows, sensors) bounds on the clipped readings. At most `max_sensors` differ from `clean`."""

    clean: FloatArray
    lower: FloatArray
    upper: FloatArray
    is_selected: BoolArray
    """The sensors that count toward `max_sensors` even if they equal `clean`."""
    max_sensors: int | None

    @classmethod
    def from_region(cls, region: Region, network: ReluNetwork) -> "InputBox":
        """Enclose both the float32 box of `region` and the box that exact arithmetic would give."""
        clean: FloatArray = region.clean.astype(np.float64)
        slack = _RELATIVE_ROUNDING * (np.abs(clean) + region.budget) * (region.budget > 0)
        lower, upper = region.lower - slack, region.upper + slack
        arrays = [clean] * 3 if region.max_sensors == 0 else [clean, lower, upper]
        clean, lower, upper = network.clip_inputs(np.stack(arrays))
        return cls(clean, lower, upper, np.zeros(clean.shape, bool), region.max_sensors)

    def __len__(self) -> int:
        return len(self.clean)

    def select_rows(self, rows: IndexArray) -> "InputBox":
        arrays = self.clean.take(rows, 0), self.lower.take(rows, 0), self.upper.take(rows, 0)
        return InputBox(*arrays, self.is_selected.take(rows, 0), self.max_sensors)

    def to_float32(self) -> "InputBox":
        """Round to float32, for optimizing alpha and beta. The result is not an enclosure."""
        arrays = to_float32(self.clean), to_float32(self.lower), to_float32(self.upper)
        return InputBox(*arrays, self.is_selected, self.max_sensors)

    def find_undecided_sensors(self) -> BoolArray:
        """Return the (rows, sensors) mask of unselected sensors that compete for `max_sensors`."""
        is_free = (self.upper > self.lower) & ~self.is_selected
        if self.max_sensors is None:
            return np.zeros_like(is_free)
        return is_free & ((is_free | self.is_selected).sum(1, keepdims=True) > self.max_sensors)

    def find_minimizer(self, slopes: FloatArray) -> FloatArray:
        """Return the (rows, sensors) points that minimize `slopes · x` over each row's set."""
        vertex = np.where(slopes > 0, self.lower, self.upper)
        if self.max_sensors is None:
            return vertex
        gain = np.where(self.is_selected, np.inf, slopes * (self.clean - vertex))
        return np.where(compute_top_k_mask(gain, self.max_sensors), vertex, self.clean)
