"""An attack on a stream of frames, as run by a node or in closed loop."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from robonav_adv.arrays import BoolArray, Frames, IndexArray
from robonav_adv.attacks.attack import Attack
from robonav_adv.attacks.combined import run_stages
from robonav_adv.models import Model
from robonav_adv.robot import Robot, Threat
from robonav_adv.robot.filters import FrameHistory


@dataclass(eq=False)
class StreamingAttacker:
    """An attack with its model and threat, and the earlier frames that the attack requires."""

    attack: Attack
    model: Model
    threat: Threat
    robot: Robot
    seed: int = 0
    transfer: bool = False
    """True if another model receives the frames, which disables early stopping."""

    def __post_init__(self) -> None:
        self.threat = self.threat.fill_range_limits(self.robot.min_range, self.robot.max_range)
        self._histories = [FrameHistory(stage.history_length) for stage in self.attack.stages]

    def __call__(
        self,
        ranges: Frames,
        frame_numbers: IndexArray,
        model: Model | None = None,
        **options: Any,
    ) -> Frames:
        """Attack the next (steps, sensors) `ranges` of a robot, or (steps, robots, sensors).

        `frame_numbers` has one entry for each frame. `options` are passed to the attack.
        `model` replaces `self.model` by a policy that is bound to these frames.
        """
        stages, model = self.attack.stages, model or self.model
        if len(stages) > 1 and options.get("reference_outputs") is None:
            options["reference_outputs"] = model.compute_scores(
                ranges.reshape(-1, ranges.shape[-1])
            )

        def run_stage(index: int, frames: Frames) -> Frames:
            return self.run_stage(index, frames, frame_numbers, model, **options)

        return run_stages(stages, ranges, self.threat, run_stage)

    def run_stage(
        self,
        index: int,
        ranges: Frames,
        frame_numbers: IndexArray,
        model: Model,
        *,
        early_stop: bool = True,
        **options: Any,
    ) -> Frames:
        """Run only `attack.stages[index]`, with the other arguments of `__call__`."""
        stages, clean, history = self.attack.stages, ranges.reshape(-1, ranges.shape[-1]), None
        if depth := self._histories[index].depth:
            history = self._histories[index].add_frames(ranges).reshape(*clean.shape, depth + 1)
        return stages[index](
            model,
            clean,
            self.threat,
            seed=self.seed + index,
            frame_numbers=np.ravel(frame_numbers),
            early_stop=early_stop and not self.transfer and index == len(stages) - 1,
            history=history,
            robot=self.robot,
            **options,
        ).ranges.reshape(ranges.shape)

    def project_stage(self, index: int, clean: Frames, attacked: Frames) -> Frames:
        """Project `attacked` onto the region of `attack.stages[index]` around `clean`."""
        is_bounded = self.attack.stages[index].uses_epsilon
        threat = self.threat if is_bounded else self.threat.to_unbounded()
        return threat.project_frames(clean, attacked)

    def select_robots(self, mask: BoolArray) -> None:
        """Drop the earlier frames of the robots outside the (robots,) `mask`."""
        for history in self._histories:
            history.select_robots(mask)
