"""The job types. Each calls the driver of its command, and so returns the same metrics."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from robonav_adv.campaigns import metrics
from robonav_adv.campaigns.failures import FailedFrames
from robonav_adv.campaigns.job import JobRow, LoadedJob
from robonav_adv.campaigns.simulate_job import run_simulate_job
from robonav_adv.errors import InputError
from robonav_adv.evaluation.closed_loop import EpisodeOptions, Simulation
from robonav_adv.evaluation.config import AttackOptions
from robonav_adv.evaluation.factories import resolve_attack_model, validate_attacks
from robonav_adv.evaluation.metrics.accumulator import SeriesAccumulators
from robonav_adv.evaluation.metrics.outcomes import FrameOutcomes
from robonav_adv.evaluation.open_loop import run_sweep, validate_recording
from robonav_adv.evaluation.single_axis import SingleAxisDeviations
from robonav_adv.evaluation.verification import (
    Verification,
    VerificationOptions,
    validate_verification,
)
from robonav_adv.models import Model
from robonav_adv.nodes.runtime.options import ReplayOptions
from robonav_adv.nodes.runtime.parent import MISSING_ROS_MESSAGE
from robonav_adv.nodes.runtime.supervisor import run_replay
from robonav_adv.recordings import write_table
from robonav_adv.results.csv_files import read_outcomes
from robonav_adv.results.run_directory import FRAMES_FILE
from robonav_adv.robot import load_robot
from robonav_adv.settings import Settings
from robonav_adv.simulation.shield import ShieldOptions
from robonav_adv.verification.verifier import PROVED, UNKNOWN


@dataclass(frozen=True)
class JobType:
    """How to validate and run the jobs of one command."""

    options_type: type[Settings]
    run_job: Callable[[LoadedJob], JobRow]
    validate_inputs: Callable[[Any, Model, Sequence[Any]], None]
    """Raises `InputError` for settings, a model or sources that a job would fail on."""
    axes: tuple[str, ...]
    """The supported subset of `recordings`, `rooms` and `attacks`."""
    default_attacks: tuple[str, ...]
    option_keys: tuple[str, ...]
    """The options of the command that an experiment may set."""
    metrics: tuple[str, ...]
    """The metrics that a threshold may bound."""


def _select_metrics(row: Mapping[str, Any]) -> JobRow:
    """Drop the model name, and the matrices, which would dominate a large campaign's summary."""
    return {
        key: value
        for key, value in row.items()
        if key.endswith("_interval")
        or key in (*metrics.DISTRIBUTION_KEYS, "stability")
        or not (key == "model" or isinstance(value, dict | list))
    }


def _score_outcomes(loaded: LoadedJob, batches: Iterable[FrameOutcomes]) -> JobRow:
    """Return the row of the one series in `batches`, or an empty row if there is no batch."""
    accumulators, failures = SeriesAccumulators(loaded.inputs.robot.action_names), FailedFrames()
    for outcomes in batches:
        accumulators.add_outcomes(outcomes)
        failures.add_outcomes(outcomes)
    [row] = [*map(_select_metrics, accumulators.build_rows())] or [{}]
    return row | {"failed_frames": failures.build_index_ranges()}


def _run_evaluate_job(loaded: LoadedJob) -> JobRow:
    probes = SingleAxisDeviations()
    arguments = loaded.source, loaded.model, loaded.options
    batches = run_sweep(*arguments, skip_trained=True, on_probes=probes.add_probes)
    row = _score_outcomes(loaded, batches)
    for entry in probes.build_summary().get("single_axis", ()):
        row["single_axis"] = {key: entry[key] for key in metrics.DEVIATION_KEYS}
    return row


def _run_replay_job(loaded: LoadedJob) -> JobRow:
    job, robot, models = loaded.job, loaded.inputs.robot, loaded.inputs.models
    with TemporaryDirectory() as name:
        directory = Path(name)
        write_table(directory / "recording.csv", loaded.source, robot)
        robot_json = robot.model_dump_json(exclude_none=True, by_alias=True)
        (directory / "robot.yaml").write_text(robot_json, "utf-8")
        files = {
            "robot": directory / "robot.yaml",
            "model": [models[job.model].write_source(directory)],
            "model_classes": models[job.model].classes,
            "attack_model": job.attack_model and models[job.attack_model].write_source(directory),
            "out": directory / "run",
        }
        settings = ReplayOptions.parse_values({**job.options, **files})
        summary = run_replay(directory / "recording.csv", settings)
        batches = read_outcomes(directory / "run" / FRAMES_FILE, robot.action_names)
        row = _score_outcomes(loaded, batches)
    frame_count = row.get("total_frames", 0)
    if summary.get("interrupted") or frame_count != len(loaded.source):
        raise InputError(f"the replay stopped after {frame_count} of {len(loaded.source)} frames")
    # The nodes attack both axes at once, which is not the worst case of either.
    if not loaded.model.classes and (probes := _run_evaluate_job(loaded).get("single_axis")):
        row["single_axis"] = probes
    return row


def _run_verify_job(loaded: LoadedJob) -> JobRow:
    options = loaded.options.model_copy(update={"workers": 1})
    verification, failures = Verification(loaded.source, [loaded.model], options), FailedFrames()
    for batch in verification.verify_frames():
        masks = {
            "clean_accuracy": batch.reason == "clean",
            "robust_accuracy": (batch.verdict != PROVED) & batch.outcomes.scored,
            metrics.STABILITY: (batch.verdict != PROVED) & ~batch.outcomes.scored,
            "unknown": batch.verdict == UNKNOWN,
        }
        failures.add_masks(batch.outcomes, masks)
    [row] = verification.accumulator.build_rows()
    return _select_metrics(row) | {"failed_frames": failures.build_index_ranges()}


def _validate_rooms(options: EpisodeOptions, model: Model, rooms: Sequence[Any]) -> None:
    for room in rooms:
        Simulation(options.model_copy(update={"room": room, "model": (model,)}))


def _validate_attacks(options: AttackOptions, model: Model, sources: Sequence[Any]) -> None:
    validate_attacks(options, attack_model := resolve_attack_model(options, model))
    for recording, reader in product(sources, (model, attack_model)):
        validate_recording(recording, load_robot(options.robot), reader)


def _validate_proofs(options: VerificationOptions, model: Model, sources: Sequence[Any]) -> None:
    validate_verification(options, model)
    for recording in sources:
        validate_recording(recording, load_robot(options.robot), model)


def _validate_replay(options: AttackOptions, model: Model, sources: Sequence[Any]) -> None:
    if find_spec("rclpy") is None:
        raise InputError(MISSING_ROS_MESSAGE)
    _validate_attacks(options, model, sources)


_ATTACK_OPTION_KEYS = ("epsilon_scale", "filter_window", "attack_model")
_EPISODE_OPTION_KEYS = ("episodes", "duration", "scenarios", "goal_radius", "max_counterexamples")
_EVALUATE_TYPE = JobType(
    AttackOptions,
    _run_evaluate_job,
    _validate_attacks,
    axes=("recordings", "attacks"),
    default_attacks=("worst",),
    option_keys=_ATTACK_OPTION_KEYS,
    metrics=(*metrics.ACCURACY_METRICS, "flip_rate", *metrics.DEVIATION_METRICS),
)

# In descending order of cost, which is the order of execution.
JOB_TYPES = {
    "verify": JobType(
        VerificationOptions,
        _run_verify_job,
        _validate_proofs,
        axes=("recordings",),
        default_attacks=("exact",),
        option_keys=("epsilon_scale", "filter_window", "time_limit"),
        metrics=(*metrics.ACCURACY_METRICS, "unknown", metrics.STABILITY, *metrics.BOUND_METRICS),
    ),
    "simulate": JobType(
        EpisodeOptions,
        run_simulate_job,
        _validate_rooms,
        axes=("rooms", "attacks"),
        default_attacks=("none", "crash"),
        option_keys=(*_ATTACK_OPTION_KEYS, *_EPISODE_OPTION_KEYS, *ShieldOptions.model_fields),
        metrics=(
            *metrics.SAFETY_METRICS,
            "progress",
            "rule_agreement",
            "stalled",
            "intervention_rate",
            *metrics.GOAL_METRICS,
        ),
    ),
    "replay": replace(_EVALUATE_TYPE, run_job=_run_replay_job, validate_inputs=_validate_replay),
    "evaluate": _EVALUATE_TYPE,
}
