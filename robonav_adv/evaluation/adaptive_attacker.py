"""The `Perturbation` that adapts an attack to the median filter and to the policy's inputs."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from robonav_adv.arrays import BoolArray, Frames, IndexArray
from robonav_adv.attacks.combined import run_stages
from robonav_adv.attacks.streaming import StreamingAttacker
from robonav_adv.models import Model
from robonav_adv.models.policy_files.policy import PolicyModel
from robonav_adv.robot.filters import MedianFilter
from robonav_adv.robot.spaces import Observation
from robonav_adv.simulation.pipeline import AttackedFrames, Perturbation, PipelineStep


class AdaptiveAttacker:
    """Runs a model-based attack on the filtered clean frame, and adds its error to the raw frame.

    An error that is constant over the window moves the median by the same amount.

    A stateful policy is attacked one step at a time. The attacker runs its own model on the frames
    that it emitted, to know the policy's state, and on the clean frames, to know the reference.

    Args:
        attacker: May be replaced between calls by one with the same model. The filter's window
            and the policy's state extend across the change.
        filter_window: The window of the pipeline's median filter, in frames.
        lookahead: Plan each frame's window separately, so that the policy receives exactly the
            planned frame: the worst case for a recording. If False, the attacker is causal, as
            closed loop requires, and the filter mixes the errors of consecutive frames.
        overrides: Maps an index of `attack.stages` to a function that replaces that stage. The
            caller drops finished robots from it.
    """

    def __init__(
        self,
        attacker: StreamingAttacker,
        filter_window: int,
        *,
        lookahead: bool,
        overrides: Mapping[int, Perturbation] | None = None,
    ) -> None:
        self.attacker, self._lookahead, self._overrides = attacker, lookahead, overrides or {}
        self.mask: BoolArray | None = None
        """Indexed by frame number. With `lookahead`, a frame where it is False stays clean if no
        other frame's result depends on it."""
        self._has_filter = filter_window > 1
        self._stage_filters: dict[int, MedianFilter] = defaultdict(
            partial(MedianFilter, filter_window)
        )
        self._attacked_filter = MedianFilter(filter_window)
        self._policy = attacker.model.policy if isinstance(attacker.model, PolicyModel) else None
        self._streams: tuple[PipelineStep, PipelineStep] | None = None
        """The policy on the clean and on the attacked frames, if it has a state."""
        if self._policy and self._policy.create_state(1):
            self._streams = PipelineStep(self._policy), PipelineStep(self._policy)

    def __call__(
        self, observation: Observation, frame_numbers: IndexArray
    ) -> Frames | AttackedFrames:
        if not self._streams or len(observation.ranges) == 1:
            return self._attack_steps(observation, frame_numbers)
        steps = [
            self._attack_steps(observation.select_rows(slice(index, index + 1)), numbers)
            for index, numbers in enumerate(frame_numbers.reshape(len(observation.ranges), -1))
        ]
        if isinstance(steps[0], AttackedFrames):
            return AttackedFrames(*map(np.concatenate, zip(*steps, strict=True)))
        return np.concatenate(steps)

    def select_robots(self, mask: BoolArray) -> None:
        """Drop the state of the robots outside the (robots,) `mask`."""
        self.attacker.select_robots(mask)
        for median_filter in (self._attacked_filter, *self._stage_filters.values()):
            median_filter.select_robots(mask)
        for stream in self._streams or ():
            stream.select_robots(mask)

    def _attack_steps(
        self, observation: Observation, frame_numbers: IndexArray
    ) -> Frames | AttackedFrames:
        attacker, stages = self.attacker, self.attacker.attack.stages
        filtered_clean = self._stage_filters[0].filter_frames(observation.ranges)
        model, options = self._bind_model(observation._replace(ranges=filtered_clean))
        # Lookahead determines the filter's output only if nothing changes the frame afterwards.
        is_planned = self._lookahead and stages[-1].uses_model
        is_planned &= len(stages) == 1 or attacker.threat.max_sonars is None
        is_planned &= sum(stage.uses_epsilon for stage in stages) <= 1
        planned: Frames | None = None

        def run_stage(index: int, frames: Frames) -> Frames:
            nonlocal planned
            filtered = self._stage_filters[index].filter_frames(frames) if index else filtered_clean
            if override := self._overrides.get(index):
                result = override(observation._replace(ranges=frames), frame_numbers)
                assert not isinstance(result, AttackedFrames)
                return attacker.project_stage(index, frames, result)
            if not stages[index].uses_model:
                return attacker.run_stage(index, frames, frame_numbers, model, **options)
            options["early_stop"] = is_planned or not self._has_filter
            planned = self._plan_frames(index, filtered, frame_numbers, model, options)
            if not self._has_filter:
                return planned
            return attacker.project_stage(index, frames, frames + (planned - filtered))

        attacked = run_stages(stages, observation.ranges, attacker.threat, run_stage)
        planned = planned if is_planned and self._has_filter and not self._overrides else None
        if self._streams:
            received = self._attacked_filter.filter_frames(attacked)
            received = received if planned is None else planned
            self._streams[1].run_policy(observation._replace(ranges=received))
        return attacked if planned is None else AttackedFrames(attacked, planned)

    def _bind_model(self, clean: Observation) -> tuple[Model, dict[str, Any]]:
        """Return the model for the filtered `clean` frames, and the keywords of the attack."""
        model, rows = self.attacker.model, clean.flatten_rows()
        options: dict[str, Any] = {"poses": rows.pose}
        if self._policy:
            state = self._streams[1].get_policy_state(clean) if self._streams else {}
            model = self._policy.bind_observation(rows, state)
        if self._streams:
            options["reference_outputs"] = self._streams[0].run_policy(clean)
        elif len(self.attacker.attack.stages) > 1:
            options["reference_outputs"] = model.compute_scores(rows.ranges)
        return model, options

    def _plan_frames(
        self, index: int, frames: Frames, numbers: IndexArray, model: Model, options: dict[str, Any]
    ) -> Frames:
        """Run stage `index` on the filtered `frames`, except on those that `mask` excludes."""
        attack = self.attacker.attack
        is_independent = not (self._policy or attack.history_length or len(attack.stages) > 1)
        if self.mask is None or not self._lookahead or not is_independent:
            return self.attacker.run_stage(index, frames, numbers, model, **options)
        planned, rows = frames.copy(), self.mask[numbers]
        planned[rows] = self.attacker.run_stage(index, frames[rows], numbers[rows], model)
        return planned
