"""Attacks on a recording, without ROS."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np

from robonav_adv.arrays import FloatArray, Frames, IndexArray, Scores
from robonav_adv.attacks.streaming import StreamingAttacker
from robonav_adv.batching import iterate_batches
from robonav_adv.errors import InputError
from robonav_adv.evaluation import factories
from robonav_adv.evaluation.adaptive_attacker import AdaptiveAttacker
from robonav_adv.evaluation.config import AttackOptions
from robonav_adv.evaluation.metrics import outcomes
from robonav_adv.evaluation.metrics.outcomes import (
    FrameOutcomes,
    Series,
    decode_outputs,
    get_labels,
)
from robonav_adv.evaluation.single_axis import ProbeCallback, SingleAxisProber
from robonav_adv.models import Model
from robonav_adv.models.policy import create_policy
from robonav_adv.models.policy_files.policy import PolicyModel
from robonav_adv.process_pool import LazyProcessPool
from robonav_adv.recordings import Recording
from robonav_adv.robot import Robot, load_robot
from robonav_adv.robot.spaces import Observation
from robonav_adv.simulation.pipeline import PipelineStep, find_missing_inputs

FRAME_BATCH_SIZE, MAX_BATCH_READINGS = 2048, 2**20
POOL_START_DELAY = 3.0
"""Seconds of attacks in this process before the workers start."""
POLICY_BATCH_SIZE = 256
"""Frames of a policy file, whose attacks are slow enough to need frequent progress updates."""


class AnnotatedRecording:
    """A recording with its labels as action indices, and the mask of `model`'s training frames."""

    def __init__(self, recording: Recording, robot: Robot, model: Model) -> None:
        self._recording, self._robot, self.labels = recording, robot, get_labels(robot, recording)
        self.trained = model.metadata.match_training_frames(recording.ranges)
        size = POLICY_BATCH_SIZE if isinstance(model, PolicyModel) else FRAME_BATCH_SIZE
        self._batch_size = min(size, MAX_BATCH_READINGS // robot.sensor_count)
        space = create_policy(model, robot).observation_space
        self.without_goal = find_missing_inputs(space, recording.observations)

    def iterate_frames(self) -> Iterator[IndexArray]:
        """Yield the frame indices in consecutive batches."""
        for batch in iterate_batches(len(self._recording), self._batch_size):
            yield np.arange(batch.start, batch.stop)

    def build_outcomes(self, series: Series, frames: IndexArray, **fields: Any) -> FrameOutcomes:
        """Call `outcomes.build_outcomes` for the indices `frames`, with the other `fields`."""
        arrays: dict[str, Any] = {"clean": self._recording.ranges, "time": self._recording.times}
        arrays |= {"stale": self._recording.stale, "labels": self.labels, "trained": self.trained}
        arrays["without_goal"] = self.without_goal
        fields |= {name: array[frames] for name, array in arrays.items() if array is not None}
        return outcomes.build_outcomes(series, self._robot, frame=frames, **fields)


def validate_recording(recording: Recording, robot: Robot, model: Model) -> None:
    """Raise `InputError` if `recording` lacks the scans, goal or velocity that `model` reads."""
    if robot.lidar and recording.stale is not None and recording.stale.all():
        raise InputError(
            f"{recording.name} has 0 valid readings in {len(recording):,} frames; expected at "
            "least one measured beam"
        )
    space = create_policy(model, robot).observation_space
    if space.uses_goal and (recording.goals is None or np.isnan(recording.goals).all()):
        if cause := recording.goal_error:
            raise InputError(f"{model.name} needs a goal, and in {recording.name} {cause}")
        raise InputError(
            f"{model.name} needs a goal, and {recording.name} has none; expected a bag with "
            f"`goal_topic` {robot.goal_topic} and `odometry_topic` {robot.odometry_topic}, or a "
            "table with the columns goal_x and goal_y"
        )
    if space.uses_velocity and (
        recording.velocities is None or np.isnan(recording.velocities).all()
    ):
        raise InputError(
            f"{model.name} needs the velocity, and {recording.name} has none; expected a bag with "
            f"`odometry_topic` {robot.odometry_topic}, or a table with the columns "
            "linear_velocity and angular_velocity"
        )


class _AttackedStream:
    """The pipeline of one series. It is pickled between batches if it runs in a worker."""

    def __init__(self, attacker: StreamingAttacker, pipeline: PipelineStep, series: Series) -> None:
        self.attacker, self._pipeline, self.series = attacker, pipeline, series

    def run_batch(
        self, clean: Observation, frames: IndexArray, prober: SingleAxisProber | None
    ) -> tuple["_AttackedStream", Frames, Scores, FloatArray | None]:
        """Return the advanced stream, the attacked frames, their outputs, and any probes."""
        attack, probes = self.attacker.attack, None
        if prober and attack.uses_model and not attack.history_length:
            probes = prober.probe_frames(self.attacker)
        return (self, *self._pipeline.process_frames(clean, frames), probes)


def run_sweep(
    recording: Recording,
    model: Model,
    options: AttackOptions,
    *,
    skip_trained: bool = False,
    on_probes: ProbeCallback | None = None,
    worker_count: int | None = 1,
) -> Iterator[FrameOutcomes]:
    """Yield the outcomes of `model` for each batch of frames, attack and epsilon.

    `skip_trained` leaves the model's training frames unattacked. Metrics exclude those frames, so
    a caller that stores no per-frame rows gets the same results in less time. `on_probes`
    receives the probes of each untargeted, model-based attack on a continuous policy. The series
    of an ONNX policy file run on `worker_count` processes; None is one per core.
    """
    robot, attack_model = load_robot(options.robot), factories.resolve_attack_model(options, model)
    policy, window = create_policy(model, robot), options.filter_window
    validate_recording(recording, robot, model)
    validate_recording(recording, robot, attack_model)
    dataset = AnnotatedRecording(recording, robot, model)
    clean_pipeline, streams, prober = PipelineStep(policy, window), [], None
    for setting in factories.list_attack_settings(options):
        attacker = factories.create_attacker(options, setting, attack_model)
        perturbation = AdaptiveAttacker(attacker, window, lookahead=True)
        perturbation.mask = ~dataset.trained if skip_trained else None
        series = Series(model.name, setting.label, setting.epsilon)
        streams.append(
            _AttackedStream(attacker, PipelineStep(policy, window, perturbation), series)
        )
    if on_probes and options.target is None:
        prober = SingleAxisProber.create_prober(model, attack_model, window)
    is_parallel = len(streams) > 1 and all(map(_is_onnx_policy, (model, attack_model)))
    with _open_task_runner(worker_count if is_parallel else 1) as run_tasks:
        for frames in dataset.iterate_frames():
            clean = recording.observations.select_rows(frames)
            clean_outputs = clean_pipeline.process_frames(clean, frames)[1]
            if prober:
                prober.add_frames(clean, frames)
            tasks = [partial(stream.run_batch, clean, frames, prober) for stream in streams]
            for index, (stream, attacked, outputs, probes) in enumerate(run_tasks(tasks)):
                streams[index], series = stream, stream.series
                fields = decode_outputs(policy.action_space, clean_outputs, outputs)
                fields["threat"] = None if series.epsilon is None else stream.attacker.threat
                batch = dataset.build_outcomes(series, frames, attacked=attacked, **fields)
                if on_probes and probes is not None:
                    on_probes(batch, probes)
                yield batch


def _is_onnx_policy(model: Model) -> bool:
    return isinstance(model, PolicyModel) and not model.policy.config.has_python_network


@contextmanager
def _open_task_runner(worker_count: int | None) -> Iterator[Callable[[list[Any]], Iterator[Any]]]:
    """Yield a function that runs a list of tasks, and yields their results in the same order."""
    if worker_count == 1:
        yield lambda tasks: (task() for task in tasks)
        return
    with closing(LazyProcessPool(worker_count, start_delay=POOL_START_DELAY)) as pool:
        yield lambda tasks: (future.result() for future in list(map(pool.submit_task, tasks)))
