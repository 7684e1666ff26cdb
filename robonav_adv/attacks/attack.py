"""The base class of attacks: input validation, batching, projection and the success check."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from robonav_adv.arrays import FloatArray, Frames, IndexArray, Scores
from robonav_adv.attacks.result import AttackResult
from robonav_adv.attacks.task import Task, has_finite_norm
from robonav_adv.batching import iterate_batches
from robonav_adv.errors import InputError
from robonav_adv.models import DifferentiableModel, Model
from robonav_adv.models.objectives import Misclassification, Objective, TargetAction
from robonav_adv.models.objectives_velocity import create_velocity_objective
from robonav_adv.models.policy_files.policy import PolicyModel, get_continuous_space
from robonav_adv.robot import Robot, Threat
from robonav_adv.robot.config import normalize_name
from robonav_adv.robot.filters import FrameHistory
from robonav_adv.settings import Settings

MAX_BATCH_READINGS = 2**19
"""The readings in one batch of an attack that keeps one candidate for each frame."""


class Attack(Settings):
    """An attack consists of its settings and a `search` method."""

    needs_gradient: ClassVar[bool] = False
    uses_model: ClassVar[bool] = True
    """False if the result does not depend on the model."""
    uses_epsilon: ClassVar[bool] = True
    """False for a physical attack, whose own settings determine its magnitude."""

    @abstractmethod
    def search(self, task: Task) -> Frames:
        """Return attacked (frames, sensors) readings, which the caller projects onto the region."""

    @property
    def stages(self) -> tuple["Attack", ...]:
        """The attacks that run in order: this one alone, unless it is a combination."""
        return (self,)

    @property
    def history_length(self) -> int:
        """The number of earlier frames required in `task.history`."""
        return 0

    def get_batch_size(self, sensor_count: int) -> int:
        """Return the maximum number of frames in one `Task`, which bounds the memory use."""
        return min(2048, MAX_BATCH_READINGS // sensor_count)

    def validate_compatibility(self, model: Model, threat: Threat, robot: Robot) -> None:
        """Raise `InputError` unless this attack can run on `model` under `threat`."""
        self(model, np.ones((1, model.metadata.sensor_count), np.float32), threat, robot=robot)

    def __call__(
        self,
        model: Model,
        ranges: Any,
        threat: Threat,
        *,
        seed: int = 0,
        frame_numbers: Any = None,
        early_stop: bool = True,
        reference_classes: IndexArray | None = None,
        reference_outputs: Scores | None = None,
        history: Frames | None = None,
        poses: FloatArray | None = None,
        robot: Robot | None = None,
    ) -> AttackResult:
        """Attack (frames, sensors) or (sensors,) `ranges` in metres, except non-finite frames.

        `seed` and the (frames,) `frame_numbers` determine every random choice. `early_stop=False`
        continues after the first success, for a result that will reach another model or a filter.
        The (frames,) `reference_classes` replace the model's clean decisions, for training.
        The (frames, outputs) `reference_outputs` replace its clean outputs, if an earlier attack
        changed `ranges` or the state. `poses` is the (frames, 3) `Observation.pose`.
        `history` is the result of `FrameHistory.add_frames`; by default the frames are consecutive.
        """
        ranges = np.asarray(ranges)
        clean = to_frames(model, ranges)
        if self.needs_gradient and not isinstance(model, DifferentiableModel):
            raise InputError(
                f"{type(self).__name__} needs gradients, which {model.name} does not have: "
                "use the attack blackbox or worst"
            )
        is_finite: Any = has_finite_norm(clean) or np.isfinite(clean).all(axis=1)
        if is_finite is not True:
            clean = np.where(is_finite[:, None], clean, np.float32(1))
        numbers = np.arange(len(clean)) if frame_numbers is None else frame_numbers
        numbers = np.asarray(numbers, np.int64)
        if history is None and self.history_length and len(clean):
            history = FrameHistory(self.history_length).add_frames(clean)
        threat = resolve_threat(threat, model, robot)
        threat = threat if self.uses_epsilon else threat.to_unbounded()
        space = target = None
        if isinstance(model, PolicyModel):
            model = replace(model, clip_margin=float(threat.get_budget(clean.shape[1]).max()))
            space = get_continuous_space(model)
        if threat.target is not None and not space:
            target = get_class_index(model, threat.target)

        def attack_batch(rows: slice, model: Model) -> tuple[Frames, Scores]:
            frames = clean[rows]
            vjp = model.compute_vjp(frames) if self.needs_gradient else None  # type: ignore[attr-defined]
            scores = vjp[0] if vjp else model.compute_scores(frames)
            references = scores if reference_outputs is None else reference_outputs[rows]
            objective: Objective
            if space:
                objective = create_velocity_objective(space, references, threat.target)
            else:
                classes = (
                    references.argmax(1) if reference_classes is None else reference_classes[rows]
                )
                objective = _create_objective(classes, target, scores.shape[1])
            region = threat.build_region(frames)
            task = Task(model, region, objective, numbers[rows], seed, early_stop and not space)
            task.history = None if history is None else history[rows]
            task.poses = None if poses is None else poses[rows]
            task.robot, task.clean_vjp = robot, vjp
            if not self.uses_model or has_finite_norm(scores):
                return region.project(self.search(task)), scores
            # A perturbation could only repair an output that is already non-finite.
            attacked, valid = frames.copy(), np.flatnonzero(np.isfinite(scores).all(axis=1))
            if len(valid):
                task = task.select_rows(valid)
                attacked[valid] = task.region.project(self.search(task))
            return attacked, scores

        if len(clean) > (batch_size := self.get_batch_size(clean.shape[1])):
            batches = (
                attack_batch(rows, model.select_rows(np.arange(rows.start, rows.stop)))
                for rows in iterate_batches(len(clean), batch_size)
            )
            attacked, scores = map(np.concatenate, zip(*batches, strict=True))
        elif len(clean):
            attacked, scores = attack_batch(slice(None), model)
        else:
            output_count = len(space.weights if space else model.classes)
            attacked, scores = clean, np.empty((0, output_count), np.float32)
        if is_finite is not True or ranges.dtype != np.float32 or ranges.ndim == 1:
            # Restore the caller's shape and dtype, and the exact value of each unchanged reading.
            is_changed = attacked != clean
            if is_finite is not True:
                is_changed[~is_finite] = False
                scores = np.where(is_finite[:, None], scores, np.float32("nan"))
            attacked = np.where(is_changed, attacked, ranges).reshape(ranges.shape)
        return AttackResult(attacked, scores, model, reference_classes, target, is_finite)


def resolve_threat(threat: Threat, model: Model, robot: Robot | None) -> Threat:
    """Fill the unset range limits of `threat` from `robot`, or else from the robot of `model`."""
    if threat.max_range is not None and threat.min_range is not None:
        return threat
    limits = (robot.min_range, robot.max_range) if robot else model.metadata.range_limits
    return threat.fill_range_limits(*limits) if limits else threat


def to_frames(model: Model, ranges: np.ndarray) -> Frames:
    """Convert (frames, sensors) or (sensors,) `ranges` to a contiguous float32 input of `model`."""
    if ranges.ndim not in (1, 2) or ranges.shape[-1] != model.metadata.sensor_count:
        expected = f"(frames, {model.metadata.sensor_count})"
        raise InputError(f"ranges has shape {ranges.shape}; {model.name} takes {expected}")
    return np.ascontiguousarray(ranges if ranges.ndim == 2 else ranges[None], np.float32)


def _create_objective(classes: IndexArray, target_class: int | None, class_count: int) -> Objective:
    if target_class is None:
        return Misclassification(classes, class_count)
    return TargetAction(np.full(len(classes), target_class), classes, class_count)


def get_class_index(model: Model, name: str) -> int:
    names = [normalize_name(class_name) for class_name in model.classes]
    if normalize_name(name) not in names:
        raise InputError(f"target: unknown '{name}'; expected one of {', '.join(model.classes)}")
    return names.index(normalize_name(name))
