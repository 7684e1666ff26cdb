"""Finds the feasible readings that move a policy's command furthest in a given direction."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray, Scores
from robonav_adv.attacks.crash.ascent import Ascent, select_region_rows
from robonav_adv.models import Model
from robonav_adv.models.objectives import TargetAction
from robonav_adv.robot import Region
from robonav_adv.robot.spaces import ActionSpace, ContinuousActionSpace

MIN_RELATIVE_MARGIN = 1e-4
"""The margin of a forced action, as a fraction of the largest score. Rounding cannot reverse it."""
Target = int | FloatArray | None


class ForcedFrames(NamedTuple):
    frames: Frames
    """(rows, sensors) feasible readings."""
    warm_starts: Frames
    """(rows, objectives, sensors) errors in metres, from which to search the next frames."""


@dataclass(slots=True)
class CommandProjection:
    """The margin is the dot product of the command with (rows, 2) `directions`."""

    action_space: ContinuousActionSpace
    directions: FloatArray

    def select_rows(self, rows: IndexArray) -> "CommandProjection":
        return CommandProjection(self.action_space, self.directions[rows])

    def compute_margin(self, outputs: Scores) -> FloatArray:
        return (self.action_space.to_velocity(outputs) * self.directions).sum(axis=-1)

    def compute_output_gradient(self, outputs: Scores) -> Scores:
        return (self.directions @ self.action_space.weights.T).astype(np.float32)


@dataclass(frozen=True)
class CommandForcer:
    """The settings of `force_commands`."""

    action_space: ActionSpace
    class_count: int
    """0 for a continuous policy."""
    steps: int
    queries: int
    seed: int
    target: Target = None
    """The only class that may be forced, or the only (2,) direction in which a command may move."""
    early_stop: bool = True
    """If False, maximize the action's margin, for frames that reach a filter or another model."""

    def create_warm_starts(self, region: Region) -> Frames:
        """Return the first `warm_starts`, which lengthen all readings.

        A model that uses a sector's minimum has a gradient for one sensor only, so gradient steps
        from the clean frame hide a wall slowly.
        """
        budget = np.broadcast_to(region.budget, region.clean.shape)
        return np.repeat(budget[:, None], max(self.class_count, 1), axis=1)

    @cached_property
    def velocities(self) -> FloatArray:
        """(classes, 2) m/s and rad/s of a discrete policy."""
        return self.action_space.to_velocity(np.eye(self.class_count, dtype=np.float32))

    def to_preferences(self, directions: FloatArray) -> FloatArray:
        """Convert (rows, 2) `directions` in the space of commands to `preferences`."""
        return directions @ self.velocities.T if self.class_count else directions

    def force_commands(
        self,
        model: Model,
        region: Region,
        preferences: FloatArray,
        warm_starts: Frames,
        random_keys: IndexArray,
    ) -> ForcedFrames:
        """Return the frames in `region` with the most preferred command.

        `preferences` has (rows, classes) utilities for a discrete policy. For a continuous one it
        has (rows, 2) directions, whose dot product with the command is the utility.
        """
        if isinstance(self.action_space, ContinuousActionSpace):
            if self.target is not None:
                is_useful = np.dot(preferences, self.target)[:, None] > 0
                region, preferences = region.restrict_sensors(is_useful), is_useful * self.target
            objective = CommandProjection(self.action_space, preferences)
            ascent = Ascent(model, region, objective, random_keys, self.seed)
            start = region.project(region.clean + warm_starts[:, 0])
            frames, _ = ascent.maximize_margin(start, self.steps, self.queries)
            return ForcedFrames(frames, (frames - region.clean)[:, None])
        is_reached, frames, warm_starts = self.force_actions(
            model, region, preferences, warm_starts, random_keys
        )
        best = np.where(is_reached, preferences, -np.inf).argmax(axis=1)
        return ForcedFrames(frames[np.arange(len(best)), best], warm_starts)

    def force_actions(
        self,
        model: Model,
        region: Region,
        utilities: FloatArray | None,
        warm_starts: Frames,
        random_keys: IndexArray,
    ) -> tuple[BoolArray, Frames, Frames]:
        """Search each action of a discrete policy, unless one with a larger utility is reached.

        Return the (rows, classes) mask of the reached actions, their (rows, classes, sensors)
        frames, and the next `warm_starts`. Without (rows, classes) `utilities`, search all actions.
        """
        count, classes = len(region.clean), np.arange(self.class_count)
        # A model that uses a sector's minimum has a gradient for one sensor only. Hiding a wall
        # from it requires all readings to increase together.
        probes = np.stack([region.clean, *region.project(np.stack([region.upper, region.lower]))])
        scores = model.compute_scores(probes.reshape(3 * count, -1))
        decisions = scores.argmax(axis=1)
        min_margins = MIN_RELATIVE_MARGIN * np.abs(scores[np.arange(count), decisions[:count]])
        probe_margins = TargetAction(decisions, decisions, self.class_count).compute_margin(scores)
        decisions, is_decisive = (
            decisions.reshape(3, count),
            probe_margins.reshape(3, count) > min_margins,
        )
        is_allowed = np.full(len(classes), True) if self.target is None else classes == self.target
        is_decisive &= is_allowed[decisions]
        is_decisive[0] = True
        is_reached = np.zeros((count, self.class_count), bool)
        frames = np.repeat(region.clean[:, None], self.class_count, axis=1)
        warm_starts = warm_starts.copy()
        for probe in (2, 1, 0):
            rows = np.flatnonzero(is_decisive[probe])
            index = rows, decisions[probe, rows]
            is_reached[index], frames[index] = True, probes[probe, rows]
            if probe:
                warm_starts[index] = probes[probe, rows] - region.clean[rows]
        is_candidate = ~is_reached
        if utilities is not None:
            best = np.where(is_reached, utilities, -np.inf).T.copy().max(axis=0)[:, None]
            is_candidate = utilities > best if self.early_stop else utilities >= best
        rows, targets = (is_candidate & is_allowed).nonzero()
        if not len(rows):
            return is_reached, frames, warm_starts
        min_margins = min_margins[rows]

        def is_finished(margins: FloatArray) -> BoolArray:
            is_met = margins > min_margins
            if utilities is None:
                return is_met
            best, run_utilities = np.full(count, -np.inf), utilities[rows, targets]
            np.maximum.at(best, rows[is_met], run_utilities[is_met])
            return (best[rows] > run_utilities) | (is_met & self.early_stop)

        objective = TargetAction(targets, decisions[0, rows], self.class_count)
        runs = select_region_rows(region, rows)
        ascent = Ascent(model.select_rows(rows), runs, objective, random_keys[rows], self.seed)
        start = runs.project(runs.clean + (errors := warm_starts[rows, targets]))
        results, margins = ascent.maximize_margin(start, self.steps, self.queries, is_finished)
        # A reading that is at a range limit now may have room for its error in the next frame.
        warm_starts[rows, targets] = np.where(results == start, errors, results - runs.clean)
        met = np.flatnonzero(margins > min_margins)
        is_reached[rows[met], targets[met]], frames[rows[met], targets[met]] = True, results[met]
        return is_reached, frames, warm_starts


def compute_directions(bearings: FloatArray, lookaheads: FloatArray | float) -> FloatArray:
    """Return the (rows, 2) `directions` that move a point ahead of the robot along `bearings`.

    The point is `lookaheads` metres ahead, so its velocity is (linear, angular * lookahead).
    """
    return np.stack([np.cos(bearings), lookaheads * np.sin(bearings)], axis=-1)
