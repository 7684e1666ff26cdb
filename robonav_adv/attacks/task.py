"""The input of an attack's search: the model, the threat region, the objective and the seed."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from robonav_adv.arrays import FloatArray, Frames, IndexArray, Scores
from robonav_adv.batching import map_batches
from robonav_adv.models import Model
from robonav_adv.models.classifier import VjpFunction
from robonav_adv.models.objectives import Objective
from robonav_adv.rng import sample_uniform
from robonav_adv.robot import Region, Robot

NON_FINITE_MARGIN = np.float32(1e20)
"""The margin of a frame whose model output is not finite. It exceeds that of any finite output."""


@dataclass(slots=True)
class Task:
    """A batch of frames to attack. It has no ground truth, which a live attacker would lack."""

    model: Model
    region: Region
    objective: Objective
    frame_numbers: IndexArray
    seed: int
    early_stop: bool
    """Stop at the first adversarial example of a frame instead of maximizing its margin."""
    history: Frames | None = None
    """(frames, sensors, depth): the recent clean readings of each frame, the current one last."""
    robot: Robot | None = None
    clean_vjp: tuple[Scores, VjpFunction] | None = None
    """The result of `model.compute_vjp(region.clean)`, if it is already computed."""
    poses: FloatArray | None = None
    """(frames, 3) x, y and heading of the robot in the room; None if unknown."""

    def __len__(self) -> int:
        return len(self.frame_numbers)

    def select_rows(self, rows: IndexArray) -> "Task":
        """Return the task of the frames `rows`, which may repeat."""
        return Task(
            self.model.select_rows(rows),
            self.region.select_rows(rows),
            self.objective.select_rows(rows),
            self.frame_numbers.take(rows),
            self.seed,
            self.early_stop,
            None if self.history is None else self.history[rows],
            self.robot,
            poses=None if self.poses is None else self.poses[rows],
        )

    def compute_vjp(self, ranges: Frames) -> tuple[Scores, VjpFunction]:
        """Return the outputs at (frames, sensors) `ranges`, and their vector-Jacobian product.

        A non-finite output is replaced by one that meets the objective, with a zero gradient.
        """
        if self.clean_vjp and ranges is self.region.clean:
            outputs, vjp = self.clean_vjp
        else:
            outputs, vjp = self.model.compute_vjp(ranges)  # type: ignore[attr-defined]
        if has_finite_norm(outputs):
            return outputs, vjp
        mask = np.isfinite(outputs).all(axis=1, keepdims=True)
        return self._replace_non_finite(outputs), lambda weights: np.where(mask, vjp(weights), 0)

    def compute_outputs(self, candidates: Frames) -> Scores:
        """Return the (..., frames, outputs) of (..., frames, sensors) `candidates`.

        A non-finite output is replaced by one that meets the objective.
        """
        outputs = self.model.compute_scores(candidates.reshape(-1, candidates.shape[-1]))
        outputs = outputs.reshape(*candidates.shape[:-1], -1)
        return outputs if has_finite_norm(outputs) else self._replace_non_finite(outputs)

    def compute_disjunct_margins(self, candidates: Frames) -> np.ndarray:
        """Return the (disjuncts, candidates, frames) margins of (candidates, frames, sensors).

        A disjunct is one way to meet the objective: one linear constraint, or a whole conjunction.
        """
        outputs = self.compute_outputs(candidates)
        if self.objective.is_conjunction:
            return self.objective.compute_margin(outputs)[None]
        weights, offsets = self.objective.get_linear_constraints()
        return np.einsum("cfo,dfo->dcf", outputs, weights) + offsets[:, None]

    def select_best(self, candidates: Frames) -> tuple[Frames, FloatArray]:
        """Return each frame's best of (candidates, frames, sensors), and its (frames,) margin.

        The margin is positive exactly if the objective is met, also on a tie.
        """
        outputs = self.compute_outputs(candidates)
        margins = self.objective.compute_margin(outputs)
        margins[(margins == 0) & self.objective.is_met(outputs)] = 1e-30
        best = margins.argmax(axis=0), np.arange(len(self))
        return candidates[best], margins[best]

    def sample_uniform(self, stream: int, width: int | None = None) -> Frames:
        """Return (frames, width) random values in (-1, 1), by default one for each sensor."""
        width = width or self.region.clean.shape[1]
        return sample_uniform(self.seed, self.frame_numbers, stream, width)

    def sample_noise(self, stream: int, count: int, width: int | None = None) -> Frames:
        """Return (count, frames, width) values as `sample_uniform` does."""
        noise = self.sample_uniform(stream, count * (width or self.region.clean.shape[1]))
        return noise.reshape(len(self), count, -1).swapaxes(0, 1)

    def run_batches(self, search: Callable[["Task"], Frames], batch_size: int) -> Frames:
        """Return the result of `search`, which receives at most `batch_size` frames at a time."""
        if len(self) <= batch_size:
            return search(self)
        rows = np.arange(len(self))
        return map_batches(lambda batch: search(self.select_rows(batch)), rows, batch_size)

    def _replace_non_finite(self, outputs: Scores) -> Scores:
        replacement = self.objective.build_adversarial_outputs() * NON_FINITE_MARGIN
        return np.where(np.isfinite(outputs).all(axis=-1, keepdims=True), outputs, replacement)


def has_finite_norm(values: FloatArray) -> bool:
    """Check for NaN and infinity in one fast call. Finite `values` above 1e19 also give False."""
    return math.isfinite(np.vdot(values, values))
