"""Schedules the graph bounds of a recording's batches, and pairs them with attacks."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

import numpy as np

from robonav_adv.arrays import FloatArray
from robonav_adv.batching import iterate_batches
from robonav_adv.evaluation.config import AttackOptions
from robonav_adv.evaluation.metrics.outcomes import FrameOutcomes
from robonav_adv.evaluation.open_loop import run_sweep
from robonav_adv.evaluation.verification_stream import CleanStream
from robonav_adv.models.policy_files.inputs import PREVIOUS_ACTION
from robonav_adv.models.policy_files.policy import PolicyModel
from robonav_adv.process_pool import LazyProcessPool
from robonav_adv.recordings import Recording
from robonav_adv.robot import Threat
from robonav_adv.verification.graph.stream_bounds import (
    CleanFrames,
    DecisionBounds,
    compute_decision_bounds,
)
from robonav_adv.verification.network import Interval

_TASK_FRAME_COUNT = 64


class BoundScheduler:
    """Bounds consecutive batches of one stream under `threats`, each containing the previous."""

    def __init__(self, pool: LazyProcessPool, threats: Sequence[Threat], timeout: float) -> None:
        self._pool, self._threats, self._timeout = pool, threats, timeout
        self._feedback: list[Interval | None] = [None] * len(threats)

    def submit_frames(self, clean: CleanFrames, one_step: bool = False) -> Callable[[], FloatArray]:
        """Start the bounds. The result waits for each threat's `DecisionBounds.values`."""
        is_sequential = PREVIOUS_ACTION in getattr(clean.model, "state", ()) and not one_step
        size = len(clean.ranges) if is_sequential else _TASK_FRAME_COUNT
        parts = [clean.select_rows(rows) for rows in iterate_batches(len(clean.ranges), size)]
        futures: list[list[Future[DecisionBounds]]] = []
        for threat, feedback in zip(self._threats, self._feedback, strict=True):
            task = partial(compute_decision_bounds, threat=threat, timeout=self._timeout)
            task = partial(task, one_step=one_step, feedback=feedback if is_sequential else None)
            futures.append([self._pool.submit_task(partial(task, part)) for part in parts])

        def collect_bounds() -> FloatArray:
            if is_sequential:
                self._feedback = [group[-1].result().feedback for group in futures]
            values = [np.concatenate([x.result().values for x in group]) for group in futures]
            # A bound also holds for every weaker threat.
            return np.fmin.accumulate(values[::-1])[::-1]

        return collect_bounds


def iterate_deviations(
    stream: CleanStream, recording: Recording, options: AttackOptions, scheduler: BoundScheduler
) -> Iterator[FrameOutcomes]:
    """Yield a continuous policy's outcomes under `options.attack`, with their `deviations`."""
    assert isinstance(stream.model, PolicyModel)
    probes, has_state = list[FloatArray](), bool(stream.model.state)
    sweep = run_sweep(recording, stream.model, options, on_probes=lambda _, x: probes.append(x))
    for frames, clean in stream.iterate_clean_frames():
        collectors = [] if clean is None else [scheduler.submit_frames(clean)]
        if clean and has_state:
            collectors.append(scheduler.submit_frames(clean, one_step=True))
        attacks = [(next(sweep), probes.pop()) for _ in options.epsilon]
        bounds = [collect_bounds() for collect_bounds in collectors]
        for index, (outcomes, probed) in enumerate(attacks if clean else ()):
            is_included = stream.is_included[outcomes.frame]
            attacked = np.fmax(np.abs(outcomes.command - outcomes.clean_command), probed)
            bound = bounds[0][index]
            one_step = np.fmin(bounds[1][index], bound) if has_state else bound * np.nan
            deviations = np.hstack([attacked[is_included], bound, one_step])
            selected = outcomes.select_rows(is_included)
            series = outcomes.series._replace(attack="exact")
            assert np.array_equal(selected.frame, frames)
            yield replace(selected, series=series, deviations=deviations)
