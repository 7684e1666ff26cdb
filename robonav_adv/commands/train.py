"""`train`: train a model on a recording."""

import shlex
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, field_validator, model_validator

from robonav_adv.commands.result import Result
from robonav_adv.errors import InputError
from robonav_adv.evaluation.config import (
    AttackField,
    ModelClassesField,
    ThreatOptions,
    serialize_settings,
)
from robonav_adv.evaluation.factories import (
    build_threat,
    list_attack_settings,
    load_compatible_model,
)
from robonav_adv.files import write_atomically
from robonav_adv.models import Model
from robonav_adv.models.load import find_builtin_file
from robonav_adv.models.policy_files.policy import PolicyModel
from robonav_adv.models.policy_files.reader import is_policy_file
from robonav_adv.progress import show_progress
from robonav_adv.recordings import ReadOptions, Recording
from robonav_adv.reports.text import format_percent
from robonav_adv.results.run_directory import build_run_header
from robonav_adv.robot import Robot, load_robot
from robonav_adv.settings import CaseInsensitive
from robonav_adv.settings_text import format_setting
from robonav_adv.training.adversary import TrainingAttacks
from robonav_adv.training.config import Fraction, TrainingConfig
from robonav_adv.training.dataset import Dataset, SplitMethod, split_dataset

_DEFENSES_BY_OPTION = {
    **dict.fromkeys(["attack", *ThreatOptions.model_fields], ("adversarial", "augment")),
    **dict.fromkeys(["variance", "in_place"], ("gaussian",)),
    "clean_weight": ("adversarial",),
    "augmentation_rate": ("augment", "gaussian"),
}


class TrainOptions(ThreatOptions, TrainingConfig, ReadOptions):
    attack: AttackField = Field("pgd:steps=7", validate_default=True)
    model: Any = Field(
        None, description="Fine-tune a built-in model, FILE.onnx or module:function."
    )
    model_classes: ModelClassesField
    holdout: Fraction = Field(0.3, description="The fraction of frames held out for testing.")
    split: CaseInsensitive[SplitMethod] = Field(
        "time", description="Hold out the last frames, or random ones, which overstates accuracy."
    )
    out: Path = Field(description="The model file to write: FILE.onnx.")
    overwrite: bool = Field(False, description="Replace that file if it exists.")

    @field_validator("out")
    @classmethod
    def _validate_output_path(cls, path: Path) -> Path:
        if path.suffix.lower() != ".onnx" or path.expanduser().is_dir():
            raise ValueError(f"got '{path}'; expected a file name that ends in .onnx")
        return path.expanduser()

    @model_validator(mode="after")
    def _reject_unused_options(self) -> "TrainOptions":
        for name in self.list_provided_options():
            if self.defence not in (defenses := _DEFENSES_BY_OPTION.get(name, [self.defence])):
                expected = " or ".join(defenses)
                raise ValueError(f"`{name}` requires `defence` {expected}, not {self.defence}")
            if self.model is not None and name in ("architecture", "hidden", "cap"):
                raise ValueError(f"`{name}` applies only to a new model; omit it or `model`")
        if self.in_place and (rate := self.augmentation_rate) > 1:
            raise ValueError(f"augmentation_rate={rate:g}; expected at most 1 with `in_place`")
        return self

    def list_provided_options(self) -> list[str]:
        """Return the names of the options that the user set, except to None or False."""
        names = [name for name, value in self if value is not None and value is not False]
        return [name for name in names if name in self.model_fields_set]

    def list_attacks(self, robot: Robot) -> TrainingAttacks:
        """Return each attack with its threat at each epsilon, if the defense uses attacks."""
        if self.defence not in _DEFENSES_BY_OPTION["attack"]:
            return []
        return [
            (s.attack, build_threat(self, s.epsilon, robot)) for s in list_attack_settings(self)
        ]


OPTIONS = TrainOptions


def train(recording: Any, **options: Any) -> Result:
    """Train a model on the labels of `recording`, or on the rule's where it has none."""
    settings = OPTIONS.parse_values(options)
    robot = load_robot(settings.robot)
    _validate_classifier_training(settings.model, robot)
    frames = settings.load_recording(recording)
    datasets = [*split_dataset(frames, robot, settings.holdout, settings.split, settings.seed)]
    with write_atomically(settings.out, overwrite=settings.overwrite) as temporary_path:
        from robonav_adv.models.onnx.writer import to_onnx
        from robonav_adv.training.pretrained import convert_labels, to_dense
        from robonav_adv.training.trainer import train_model

        initial_model, provenance = None, _describe_command(settings, frames)
        if settings.model is not None:
            source, classes = settings.model, settings.model_classes
            initial_model = to_dense(load_compatible_model(source, classes, robot))
            datasets = [convert_labels(dataset, initial_model, robot) for dataset in datasets]
            provenance["started_from"] = dict(initial_model.metadata.training_config)
        training_set, test_set = datasets
        attacks, start_time = settings.list_attacks(robot), time.perf_counter()
        with show_progress("Training", 1) as advance:
            model = train_model(training_set, robot, settings, attacks, initial_model, advance)
        seconds = time.perf_counter() - start_time
        model.metadata = replace(model.metadata, name=str(settings.out), training_config=provenance)
        temporary_path.write_bytes(to_onnx(model).SerializeToString())
    lines = [*_iterate_notes(frames, robot, model, training_set, test_set)]
    lines.append(f"Trained in {seconds:.1f} s. To attack it: evaluate --model {model.name}")
    test_set = test_set[~model.metadata.match_training_frames(test_set.ranges)]
    row: dict[str, Any] = {"model": model.name, "seconds": seconds}
    table = []
    for name, dataset, count_key, accuracy_key in (
        ("training", training_set, "trained_frames", "training_accuracy"),
        ("held out", test_set, "frames", "clean_accuracy"),
    ):
        is_correct = model.predict_classes(dataset.ranges) == dataset.labels
        accuracy = float(is_correct.mean()) if len(dataset) else None
        row |= {count_key: len(dataset), accuracy_key: accuracy}
        table.append(
            {"frames": name, "count": str(len(dataset)), "clean": format_percent(accuracy)}
        )
    run = {"command": "train", "recording": frames.name, "settings": serialize_settings(settings)}
    return Result(build_run_header(run) | {"results": [row]}, table, lines)


def _validate_classifier_training(source: Any, robot: Robot) -> None:
    is_name = isinstance(source, str | Path)
    path = (find_builtin_file(str(source)) or Path(source).expanduser()) if is_name else None
    if isinstance(source, PolicyModel) or (path and is_policy_file(path)):
        raise InputError(
            f"model {source if is_name else source.name} is a policy; expected a classifier of "
            "single frames, because `train` fits the labels of a recording"
        )
    if len(robot.actions) < 2:
        raise InputError(
            f"robot {robot.name} has {len(robot.actions)} `actions`; expected 2 or more, because "
            "`train` fits a classifier of single frames"
        )


def _iterate_notes(
    recording: Recording, robot: Robot, model: Model, training_set: Dataset, test_set: Dataset
) -> Iterator[str]:
    excluded_count = len(recording) - len(training_set) - len(test_set)
    unlabeled_count = len(recording) if recording.labels is None else np.sum(recording.labels == "")
    if unlabeled_count > excluded_count:
        yield f"{unlabeled_count - excluded_count} frames have no label: the rule labeled them."
    if excluded_count:
        cause = ", and the rule depends on a missing reading" if robot.rule else ""
        yield f"{excluded_count} frames have no label{cause}: they were excluded."
    for class_index in np.setdiff1d(np.arange(len(model.classes)), training_set.labels):
        yield f"No training frame has the label {model.classes[class_index]}."
    if not model.metadata.is_overlap_known(recording.ranges):
        yield "The held-out frames may have trained the initial model."


def _describe_command(settings: TrainOptions, recording: Recording) -> dict[str, Any]:
    """Return the command and settings for the model file, without local directory names."""
    values = serialize_settings(settings)
    del values["out"], values["overwrite"]
    values |= {name: values[name] and Path(values[name]).name for name in ("robot", "model")}
    arguments = ["robonav-adv", "train", Path(recording.name).name, "--out", settings.out.name]
    for name in filter(values.__contains__, settings.list_provided_options()):
        flag = "--" + name.replace("_", "-")
        arguments += [flag] if values[name] is True else [flag, format_setting(values[name])]
    return {"command": shlex.join(arguments), "settings": values}
