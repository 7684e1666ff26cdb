"""The inputs of the collision search that all episodes share."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray
from robonav_adv.attacks.combined import run_stages
from robonav_adv.attacks.crash.online import Crash
from robonav_adv.attacks.streaming import StreamingAttacker
from robonav_adv.models import Model
from robonav_adv.models.policy import Policy
from robonav_adv.robot import Region, Threat
from robonav_adv.simulation.environment import FRAMES_PER_EPISODE, Environment
from robonav_adv.simulation.shield import Shield

MAX_STORED_STEPS = 10_000
"""The steps that the search stores for each episode, at an `effort` of 1."""
MAX_BATCH_SIZE, MAX_STORED_READINGS = 100, 2**26
"""Limits on the episodes and the readings of one search, which bound its memory."""


@dataclass(frozen=True)
class CollisionProblem:
    """A closed loop, and an attacker that can change its readings within `threat`."""

    environment: Environment
    policy: Policy
    attack_model: Model
    """The model on which the errors are computed. `policy` drives the robot."""
    threat: Threat
    max_steps: int
    filter_window: int = 1
    earlier_stage: StreamingAttacker | None = None
    """An attack that runs first. `threat` applies to its output."""
    seed: int = 0
    attack: Crash = field(default_factory=Crash)
    shield: Shield | None = None

    @property
    def batch_size(self) -> int:
        """The number of episodes to pass to one call of `find_collisions`."""
        step_count = MAX_STORED_STEPS * self.attack.effort + 2 * self.max_steps
        reading_count = step_count * self.environment.robot.sensor_count
        return int(np.clip(MAX_STORED_READINGS // reading_count, 1, MAX_BATCH_SIZE))

    @property
    def uses_plan(self) -> bool:
        """Whether the episodes share a value function. With a goal, their actions would differ."""
        return bool(self.attack_model.classes) and not self.policy.observation_space.uses_goal

    @property
    def history_length(self) -> int:
        """The number of earlier clean frames that `apply_earlier_stage` requires."""
        stages = self.earlier_stage.attack.stages if self.earlier_stage else ()
        return sum(stage.history_length for stage in stages)

    def apply_earlier_stage(self, history: Frames, frame_numbers: IndexArray) -> Frames:
        """Map (rows, sensors, `history_length` + 1) clean readings to the stage's newest frames.

        Attacks that epsilon bounds are omitted: they share the budget of the search, which replaces
        their errors.
        """
        clean = history[..., -1]
        if (attacker := self.earlier_stage) is None:
            return clean
        stages = [stage for stage in attacker.attack.stages if not stage.uses_epsilon]

        def run_stage(index: int, _: Frames) -> Frames:
            # The output for the older frames is the history of the next stage.
            nonlocal history
            windows = sliding_window_view(history, stages[index].history_length + 1, axis=-1)
            row_count, sensor_count, step_count, depth = windows.shape
            windows = windows.swapaxes(1, 2).reshape(-1, sensor_count, depth)
            steps = frame_numbers[:, None] % FRAMES_PER_EPISODE
            ages = np.minimum(np.arange(step_count)[::-1], steps)
            ranges = stages[index](
                attacker.model,
                windows[..., -1],
                attacker.threat,
                seed=attacker.seed + index,
                frame_numbers=(frame_numbers[:, None] - ages).ravel(),
                history=windows,
                robot=attacker.robot,
            ).ranges
            history = ranges.reshape(row_count, step_count, sensor_count).swapaxes(1, 2)
            return history[..., -1]

        return run_stages(stages, clean, attacker.threat, run_stage)

    def build_region(
        self, center: Frames, is_staged: BoolArray, scales: FloatArray | None = None
    ) -> Region:
        """Return the feasible set around (rows, sensors) `center`.

        `is_staged` marks the readings that the earlier stage changed, which count toward
        `max_sonars`. `scales` has each row's fraction of epsilon, at most 1.
        """
        region = self._filled_threat.build_region(center)
        if self.earlier_stage and region.max_sensors is not None:
            region = region.restrict_sensors(is_staged | ~is_staged.any(axis=1, keepdims=True))
        if scales is None:
            return region
        budget = region.budget * scales[:, None].astype(np.float32)
        lower = np.maximum(region.lower, center - budget)
        upper = np.minimum(region.upper, center + budget)
        return Region(center, lower, upper, budget, region.norm, region.max_sensors)

    @cached_property
    def _filled_threat(self) -> Threat:
        robot = self.environment.robot
        return self.threat.fill_range_limits(robot.min_range, robot.max_range)
