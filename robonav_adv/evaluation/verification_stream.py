"""One model's unattacked decisions on a recording, which `verify` takes as the reference."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from robonav_adv.arrays import BoolArray, Frames, IndexArray
from robonav_adv.evaluation.metrics.outcomes import FrameOutcomes, Series, decode_outputs
from robonav_adv.evaluation.open_loop import AnnotatedRecording, validate_recording
from robonav_adv.models import Model
from robonav_adv.models.policy import create_policy
from robonav_adv.models.policy_files.policy import PolicyModel
from robonav_adv.recordings import Recording
from robonav_adv.robot import Robot, Threat
from robonav_adv.robot.filters import MedianFilter
from robonav_adv.robot.spaces import DiscreteActionSpace, select_classes
from robonav_adv.simulation.pipeline import PipelineStep
from robonav_adv.verification.graph.stream_bounds import CleanFrames


class CleanStream:
    """The filtered `ranges` of `recording`, and the `outputs` and `classes` of `model` on them."""

    def __init__(self, recording: Recording, robot: Robot, model: Model, filter_window: int):
        validate_recording(recording, robot, model)
        self.model, self._policy = model, create_policy(model, robot)
        self._dataset = dataset = AnnotatedRecording(recording, robot, model)
        # A median moves with its inputs, so the reachable set of a window is the threat's region
        # around the filtered frame.
        median_filter, pipeline = MedianFilter(filter_window), PipelineStep(self._policy)
        self.batches = list(dataset.iterate_frames())
        filtered = [median_filter.filter_frames(recording.ranges[rows]) for rows in self.batches]
        self.ranges = np.concatenate(filtered)
        self._observations = recording.observations._replace(ranges=self.ranges)
        observations = map(self._observations.select_rows, self.batches)
        self.outputs = np.concatenate([pipeline.run_policy(batch) for batch in observations])
        self.classes = select_classes(self.outputs)
        self.is_included = ~dataset.trained & ~dataset.without_goal
        """(frames,) the frames that get a verdict."""

    def iterate_clean_frames(self) -> Iterator[tuple[IndexArray, CleanFrames | None]]:
        """For each of `batches`, yield the included frames' indices and, if any, their inputs."""
        pipeline, is_start = PipelineStep(self._policy), self._find_episode_starts()
        for batch in self.batches:
            states = pipeline.record_policy_states(self._observations.select_rows(batch))
            is_included, model = self.is_included[batch], self.model
            if not len(frames := batch[is_included]):
                yield frames, None
                continue
            if isinstance(model, PolicyModel):
                state = {name: array[is_included] for name, array in states.items()}
                bound = model.policy.bind_observation(self._observations.select_rows(frames), state)
                model = bound.replace_metadata(model.metadata)
            arrays = self.ranges[frames], self.outputs[frames], is_start[frames]
            yield frames, CleanFrames(model, *arrays)

    def _find_episode_starts(self) -> BoolArray:
        """Return the (frames,) mask of each episode's first included frame."""
        is_start, starts = self.is_included.copy(), self._observations.episode_start
        episodes = np.zeros(len(is_start), np.intp) if starts is None else np.cumsum(starts)
        is_start[self.is_included] = np.diff(episodes[self.is_included], prepend=-1) > 0
        return is_start

    def build_outcomes(self, epsilon: float, threat: Threat, frames: IndexArray) -> FrameOutcomes:
        """Return the outcomes of `frames` with no perturbation, with the filtered readings."""
        series, outputs = Series(self.model.name, "exact", epsilon), self.outputs[frames]
        fields = decode_outputs(self._policy.action_space, outputs, outputs)
        fields |= {"threat": threat, "attacked": self.ranges[frames]}
        outcomes = self._dataset.build_outcomes(series, frames, **fields)
        return replace(outcomes, clean=outcomes.attacked)

    def add_counterexamples(
        self, outcomes: FrameOutcomes, model: Model, ranges: Frames
    ) -> FrameOutcomes:
        """Return `outcomes` with `ranges`, and the best other action of the aligned `model`.

        Rounding in a different batch can turn a counterexample into a tie.
        """
        scores, space = model.compute_scores(ranges), self._policy.action_space
        assert isinstance(space, DiscreteActionSpace)
        is_reference = self.classes[outcomes.frame, None] == np.arange(scores.shape[1])
        scores = np.where(is_reference & np.isfinite(scores), np.finfo(np.float32).min, scores)
        decision = space.select_actions(scores)
        command = np.where((decision < 0)[:, None], np.nan, space.to_velocity(scores))
        return replace(outcomes, attacked=ranges, decision=decision, command=command)
