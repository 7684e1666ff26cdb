"""The unverified subproblems of branch and bound: one margin of one frame, on part of its input."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, IndexArray
from robonav_adv.verification.crown import Margins, build_relaxation, create_infinite_bounds
from robonav_adv.verification.input_domain import InputBox
from robonav_adv.verification.network import ReluNetwork, to_float32


@dataclass(slots=True)
class Domains:
    """A batch with one row per domain. The arrays from `lower` on are (rows, hidden units)."""

    frame_indices: IndexArray
    margin_weights: FloatArray
    margin_offsets: FloatArray
    """With the two fields above, the `Margins` to prove positive."""
    box: InputBox
    is_box_changed: BoolArray
    """(rows,): the box has shrunk since `lower` and `upper` were computed."""
    lower: FloatArray
    upper: FloatArray
    """Pre-activation bounds."""
    split_signs: FloatArray
    """1 for a ReLU that is constrained to be active, -1 for inactive, 0 if it is not split."""
    alpha: FloatArray
    """The best lower slope found for each unstable ReLU."""
    beta: FloatArray
    """The best Lagrange multiplier found for each split constraint; non-negative."""

    @classmethod
    def create_roots(cls, network: ReluNetwork, box: InputBox, margins: Margins) -> "Domains":
        """Return one domain for each row of `margins`, covering the whole box of its frame."""
        rows, bounds = margins.frame_indices, create_infinite_bounds(network, len(box))
        build_relaxation(network, box, bounds)
        box, lower, upper = box.select_rows(rows), bounds[0][rows], bounds[1][rows]
        alpha, (signs, beta) = to_float32(upper > -lower), np.zeros((2, *lower.shape), np.float32)
        return cls(*margins, box, np.zeros(len(rows), bool), lower, upper, signs, alpha, beta)

    def __len__(self) -> int:
        return len(self.frame_indices)

    def select_rows(self, rows: IndexArray) -> "Domains":
        """Return a copy of `rows`, which may repeat."""
        values: list[Any] = [getattr(self, field.name) for field in fields(self)]
        values = [x.select_rows(rows) if x is self.box else x.take(rows, 0) for x in values]
        return Domains(*values)


class DomainStack:
    """Pending domains. Last in, first out, which bounds the memory by the depth of the search."""

    def __init__(self, roots: Domains) -> None:
        self._batches: list[Domains] = []
        self.push_domains(roots)

    def __bool__(self) -> bool:
        return bool(self._batches)

    def push_domains(self, domains: Domains) -> None:
        if len(domains):
            self._batches.append(domains)

    def pop_domains(self, count: int) -> Domains:
        """Remove and return up to `count` domains. The stack must not be empty."""
        batches = []
        while self._batches and count:
            top = self._batches.pop()
            if len(top) > count:
                self._batches.append(top.select_rows(np.arange(len(top) - count)))
                top = top.select_rows(np.arange(len(top) - count, len(top)))
            batches.append(top)
            count -= len(top)
        return _concatenate_rows(batches[::-1])

    def filter_frames(self, frame_mask: BoolArray) -> None:
        """Keep only the domains of the frames in the (frames,) `frame_mask`."""
        batches, self._batches = self._batches, []
        for batch in batches:
            mask = frame_mask[batch.frame_indices]
            self.push_domains(batch if mask.all() else batch.select_rows(np.flatnonzero(mask)))


def _concatenate_rows(batches: Sequence[Any]) -> Any:
    first = batches[0]
    if isinstance(first, np.ndarray):
        return np.concatenate(batches)
    if len(batches) == 1 or not isinstance(first, InputBox | Domains):
        return first
    columns = ([getattr(batch, field.name) for batch in batches] for field in fields(first))
    return type(first)(*map(_concatenate_rows, columns))
