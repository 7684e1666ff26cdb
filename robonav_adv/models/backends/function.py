"""Models without gradients: the labeling rule, Python functions and scikit-learn estimators."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames, Scores
from robonav_adv.errors import InputError
from robonav_adv.models.classifier import Model
from robonav_adv.models.metadata import ModelMetadata
from robonav_adv.robot.config import Robot, normalize_name
from robonav_adv.robot.rule import compute_rule_scores


class RuleModel(Model):
    """The labeling rule of `robot`. Its scores are margins in metres."""

    def __init__(self, robot: Robot) -> None:
        if not robot.rule:
            raise InputError(f"model is 'rule', but the robot file of {robot.name} has no `rule`")
        self._rule = robot.rule
        self.metadata = ModelMetadata(
            "rule", robot.action_names, robot.sensor_count, training_hashes=np.empty(0, np.uint64)
        )

    def compute_scores(self, ranges: Frames) -> Scores:
        return compute_rule_scores(self._rule, self.classes, ranges)


class FunctionModel(Model):
    """A function from (frame_count, sensor_count) readings to scores, class indices or names."""

    def __init__(self, function: Callable[[Frames], Any], metadata: ModelMetadata) -> None:
        self._function, self.metadata = function, metadata

    def compute_scores(self, ranges: Frames) -> Scores:
        if not len(ranges):
            return np.empty((0, len(self.classes)), np.float32)
        output = np.asarray(self._function(ranges.copy()))
        if len(ranges) == 1 and output.ndim < 2:
            # Restore the batch axis of a single frame, which `squeeze` removes.
            output = output.reshape(1) if output.size == 1 else output[None]
        if output.ndim == 1 and output.dtype.kind == "f":
            is_finite = np.isfinite(output)
            indices = np.where(is_finite, output, 0)
            if np.array_equal(indices, indices.round()):
                scores = _encode_one_hot(indices.astype(np.int64), self.classes)
                return np.where(is_finite[:, None], scores, np.float32(np.nan))
        if output.ndim == 1:
            return _encode_one_hot(output, self.classes)
        return output.astype(np.float32)


class EstimatorModel(FunctionModel):
    """A fitted scikit-learn classifier. `sensor_count` applies if it states no input size."""

    def __init__(self, estimator: Any, name: str, sensor_count: int) -> None:
        classes = tuple(label for label in estimator.classes_.tolist() if isinstance(label, str))
        metadata = ModelMetadata(name, classes, getattr(estimator, "n_features_in_", sensor_count))
        super().__init__(partial(_compute_estimator_scores, estimator), metadata)


def _compute_estimator_scores(estimator: Any, ranges: Frames) -> Scores:
    is_selected = estimator.predict(ranges)[:, None] == estimator.classes_
    if hasattr(estimator, "predict_proba"):
        return set_argmax(is_selected, estimator.predict_proba(ranges))
    scores = set_argmax(is_selected, None)
    if hasattr(estimator, "decision_function"):
        margins = estimator.decision_function(ranges).reshape(len(ranges), -1)
        scores[~np.isfinite(margins).all(axis=1)] = np.nan
    return scores


def set_argmax(is_selected: BoolArray, scores: FloatArray | None) -> Scores:
    """Return `scores` with each row's selected class raised to the maximum.

    A model's label can differ from the argmax of its scores, as an SVM's does. `is_selected` is
    (frame_count, class_count); the result is one-hot unless `scores` has the same shape. A row is
    NaN if it selects no class, or if one of its `scores` is not finite.
    """
    is_valid = is_selected.any(axis=1, keepdims=True)
    result = is_selected.astype(np.float32)
    if scores is not None:
        is_valid = is_valid & np.isfinite(scores).all(axis=1, keepdims=True)
        if scores.shape == is_selected.shape:
            scores = scores.astype(np.float32)
            maximum = np.nextafter(scores.max(axis=1, keepdims=True), np.float32(np.inf))
            result = np.where(is_selected, maximum, scores)
    return np.where(is_valid, result, np.float32(np.nan))


def _encode_one_hot(predictions: np.ndarray, classes: Sequence[str]) -> Scores:
    """Return scores for (frame_count,) `predictions`, which are class names or indices."""
    distinct, inverse = np.unique(predictions, return_inverse=True)
    is_index = distinct.dtype.kind in "iu"
    keys: list[Any] = list(range(len(classes)) if is_index else map(normalize_name, classes))
    indices = []
    for value in distinct.tolist():
        if (key := value if is_index else normalize_name(str(value))) not in keys:
            expected = f"one of {', '.join(classes)}, or its index"
            raise InputError(f"the model returned {value!r}; expected {expected}")
        indices.append(keys.index(key))
    return np.eye(len(classes), dtype=np.float32)[indices][inverse]
