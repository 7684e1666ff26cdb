"""Preparation of a trained model, and of the labels, for fine-tuning."""

import copy
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from robonav_adv.errors import InputError
from robonav_adv.models import Dense, Model, get_action_indices
from robonav_adv.models.backends.torch import TorchModule
from robonav_adv.models.onnx.reader import read_onnx
from robonav_adv.models.operators import Affine
from robonav_adv.robot import Robot
from robonav_adv.training.dataset import Dataset


def to_dense(model: Model) -> Dense:
    """Return `model` as layers, or raise `InputError` if it is not a fully connected network."""
    dense = _convert_via_onnx(model) if isinstance(model, TorchModule) else model
    if not isinstance(dense, Dense) or not any(isinstance(layer, Affine) for layer in dense.layers):
        raise InputError(
            f"{model.name} cannot be fine-tuned; expected a sequence of linear layers with ReLU, "
            "tanh or sigmoid, without convolution, recurrence, skip connections or trees. Omit "
            "`model` to train a new one"
        )
    return dense.replace_metadata(model.metadata)


def convert_labels(dataset: Dataset, model: Model, robot: Robot) -> Dataset:
    """Convert the labels of `dataset` from indices into `robot.actions` to `model.classes`."""
    actions = get_action_indices(model, robot)
    if len(missing := np.setdiff1d(dataset.labels, actions)):
        label = robot.action_names[missing[0]]
        raise InputError(f"{model.name} has no output for {label}; expected one for every label")
    return replace(dataset, labels=(dataset.labels[:, None] == actions).argmax(axis=1))


def _convert_via_onnx(model: TorchModule) -> Model | None:
    """The ONNX exporter traces any `forward` method, and `read_onnx` validates the scores."""
    example = torch.ones(1, model.metadata.sensor_count)
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings():
        # The tracing exporter is deprecated, but requires no additional package.
        warnings.simplefilter("ignore")
        path = Path(directory, "module.onnx")
        try:
            torch.onnx.export(copy.deepcopy(model.module).float(), (example,), path, dynamo=False)
            return read_onnx(path, model.name, model.metadata.sensor_count)
        except (RuntimeError, InputError):
            return None
