"""Verification of a recording's frames, for each model and epsilon."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from robonav_adv.arrays import BoolArray, IndexArray
from robonav_adv.errors import InputError
from robonav_adv.evaluation import config
from robonav_adv.evaluation.factories import build_threat
from robonav_adv.evaluation.metrics.accumulator import MetricAccumulator
from robonav_adv.evaluation.metrics.outcomes import FrameOutcomes, Series
from robonav_adv.evaluation.verification_bounds import BoundScheduler, iterate_deviations
from robonav_adv.evaluation.verification_rows import (
    ACCURACY,
    DEVIATION,
    STABILITY,
    InitialRow,
    VerdictAccumulator,
    build_initial_row,
)
from robonav_adv.evaluation.verification_stream import CleanStream
from robonav_adv.models import Model
from robonav_adv.process_pool import LazyProcessPool
from robonav_adv.recordings import Recording
from robonav_adv.robot import load_robot
from robonav_adv.robot.spaces import NO_ACTION
from robonav_adv.seed import SeedField
from robonav_adv.verification.graph.model_graph import build_model_graph
from robonav_adv.verification.network import is_relu_network, validate_threat
from robonav_adv.verification.verifier import (
    BROKEN,
    PROVED,
    UNKNOWN,
    Specification,
    VerdictGroup,
    verify_specifications,
    verify_with_bounds,
)


class VerificationOptions(config.ThreatOptions, config.ModelOptions):
    """Models and the threats to verify them against."""

    epsilon: config.EpsilonField = (0.02, 0.05, 0.1)
    filter_window: config.FilterWindowField
    seed: SeedField
    time_limit: float = Field(60, ge=0, description="CPU seconds of search per frame, or 0.")
    workers: config.WorkersField

    @property
    def sorted_epsilons(self) -> list[float]:
        return sorted(set(self.epsilon))


def validate_verification(options: VerificationOptions, model: Model) -> None:
    """Raise `InputError` if the verifier does not support `model` or `options`."""
    threat = build_threat(options, max(options.epsilon), load_robot(options.robot))
    if not is_relu_network(model):
        build_model_graph(model)
    validate_threat(threat, model.metadata.sensor_count)
    if options.target is not None:
        raise InputError(
            f"target={options.target} is not supported; expected no target, because a proof that "
            "the decision does not change covers every target"
        )
    if options.filter_window > 1 and options.max_sonars is not None:
        raise InputError(
            f"filter_window={options.filter_window} with max_sonars={options.max_sonars} cannot be "
            "verified, because the attacked sensors may differ between frames; set `sonars` instead"
        )


@dataclass(frozen=True)
class VerifiedFrames:
    """Frames of one model and epsilon that have the same verdict for the same reason."""

    outcomes: FrameOutcomes
    """`attacked` has the counterexamples of falsified frames, and otherwise the clean frames."""
    verdict: str
    reason: str


class Verification:
    """Runs `verify` without file output."""

    def __init__(self, recording: Recording, models: Sequence[Model], options: VerificationOptions):
        for model in models:
            validate_verification(options, model)
        self._recording, self._options = recording, options
        self._robot, self._epsilons = load_robot(options.robot), options.sorted_epsilons
        self.threats = [build_threat(options, epsilon, self._robot) for epsilon in self._epsilons]
        window = options.filter_window
        self._streams = [CleanStream(recording, self._robot, model, window) for model in models]
        self._is_correct = {stream: self._find_correct_frames(stream) for stream in self._streams}
        self._relu_streams = [stream for stream in self._streams if is_relu_network(stream.model)]
        self.specifications = list(map(self._build_specification, self._relu_streams))
        """For each fully connected ReLU model, the frames whose clean decision is not wrong."""
        self.accumulator = VerdictAccumulator(list(self._iterate_initial_rows()))

    def verify_frames(self) -> Generator[VerifiedFrames, None, None]:
        """Yield verdicts, the cheapest first, after adding each to `accumulator`."""
        for stream in self._streams:
            frames = np.flatnonzero(stream.is_included & ~self._is_correct[stream])
            for index in range(len(self.threats)) if len(frames) and stream.model.classes else ():
                outcomes = self._build_outcomes(stream, index, frames)
                yield self._record_verdicts(outcomes, BROKEN, "clean")
        timeout, seed, workers = self._options.time_limit, self._options.seed, self._options.workers
        groups = verify_specifications(
            self.specifications, self.threats, timeout=timeout, seed=seed, worker_count=workers
        )
        with closing(groups):
            for index, group in groups:
                yield self._record_group(
                    self._relu_streams[index], self.specifications[index], group
                )
        with closing(LazyProcessPool(workers)) as pool:
            for stream in self._streams:
                scheduler = BoundScheduler(pool, self.threats, timeout)
                if not stream.model.classes:
                    yield from self._bound_deviations(stream, scheduler)
                elif stream not in self._relu_streams:
                    yield from self._verify_graph(stream, scheduler)

    def _verify_graph(
        self, stream: CleanStream, scheduler: BoundScheduler
    ) -> Iterator[VerifiedFrames]:
        for frames, clean in stream.iterate_clean_frames():
            if clean is None:
                continue
            rows = np.flatnonzero(self._is_correct[stream][frames])
            is_proved = scheduler.submit_frames(clean)()[:, rows, 0] < 0
            spec = Specification(clean.model, clean.ranges, stream.classes[frames], frames)
            spec = spec.select_rows(rows)
            for group in verify_with_bounds(spec, self.threats, self._options.seed, is_proved):
                yield self._record_group(stream, spec, group)

    def _bound_deviations(
        self, stream: CleanStream, scheduler: BoundScheduler
    ) -> Iterator[VerifiedFrames]:
        names = config.AttackOptions.model_fields
        values = {name: value for name, value in self._options if name in names}
        values |= {"attack": "pgd", "epsilon": self._epsilons}
        options = config.AttackOptions.parse_values(values)
        for outcomes in iterate_deviations(stream, self._recording, options, scheduler):
            assert outcomes.deviations is not None
            is_bounded = np.isfinite(outcomes.deviations[:, 2:4].sum(axis=1))
            for verdict, mask in ((PROVED, is_bounded), (UNKNOWN, ~is_bounded)):
                if mask.any():
                    yield self._record_verdicts(outcomes.select_rows(mask), verdict, "bounds")

    def _find_correct_frames(self, stream: CleanStream) -> BoolArray:
        """Return the included frames with a decision that equals the ground truth, if any."""
        masks = []
        for frames in stream.batches:
            outcomes = self._build_outcomes(stream, 0, frames)
            is_expected = (outcomes.truth == NO_ACTION) | (outcomes.truth == outcomes.decision)
            masks.append(is_expected & (outcomes.decision != NO_ACTION))
        return np.concatenate(masks) & stream.is_included

    def _build_specification(self, stream: CleanStream) -> Specification:
        frames = np.flatnonzero(self._is_correct[stream])
        return Specification(stream.model, stream.ranges[frames], stream.classes[frames], frames)

    def _record_group(
        self, stream: CleanStream, spec: Specification, group: VerdictGroup
    ) -> VerifiedFrames:
        outcomes = self._build_outcomes(stream, group.threat_index, spec.frame_numbers[group.rows])
        if group.verdict == BROKEN:
            model = spec.model.select_rows(group.rows)
            outcomes = stream.add_counterexamples(outcomes, model, group.ranges)
        return self._record_verdicts(outcomes, group.verdict, group.reason)

    def _record_verdicts(
        self, outcomes: FrameOutcomes, verdict: str, reason: str
    ) -> VerifiedFrames:
        self.accumulator.add_verdicts(outcomes, verdict, reason)
        return VerifiedFrames(outcomes, verdict, reason)

    def _iterate_initial_rows(self) -> Iterator[InitialRow]:
        fallback = ACCURACY if self._robot.rule else STABILITY
        for stream in self._streams:
            for index, epsilon in enumerate(self._epsilons):
                series = Series(stream.model.name, "exact", epsilon)
                metrics = MetricAccumulator(series, self._robot.action_names)
                for frames in stream.batches:
                    metrics.add_outcomes(self._build_outcomes(stream, index, frames))
                yield build_initial_row(
                    metrics.build_row(), fallback if stream.model.classes else DEVIATION
                )

    def _build_outcomes(
        self, stream: CleanStream, threat_index: int, frames: IndexArray
    ) -> FrameOutcomes:
        return stream.build_outcomes(
            self._epsilons[threat_index], self.threats[threat_index], frames
        )
