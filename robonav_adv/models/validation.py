"""Load-time checks of a model's classes and scores, on fixed probe frames."""

from collections.abc import Callable

import numpy as np

from robonav_adv.arrays import Frames, Scores
from robonav_adv.errors import InputError
from robonav_adv.models.classifier import Model
from robonav_adv.robot.config import normalize_name

DEPENDENT_ROWS_ERROR = (
    "the scores of a frame depend on the other frames in its batch; expected independent rows "
    "(no recurrence, batch statistics or softmax over axis 0)"
)
_RELATIVE_TOLERANCE = 1e-4
_PROBE_COUNT = 15


def build_probe_frames(sensor_count: int) -> Frames:
    """Return (frame_count, sensor_count) readings of 0.2 to 4.8 m, near and far from obstacles."""
    indices = np.arange(_PROBE_COUNT * sensor_count).reshape(_PROBE_COUNT, sensor_count)
    lower = np.resize([0.2, 1.2, 0.2, 0.6, 3.0], (_PROBE_COUNT, 1))
    upper = np.resize([4.8, 4.8, 1.5, 4.8, 4.8], (_PROBE_COUNT, 1))
    return (lower + (upper - lower) * (indices**2 * 0.618034 % 1) ** 2).astype(np.float32)


def validate_model(model: Model, *, check_rows: bool) -> None:
    """Raise `InputError` unless `model` has distinct classes and one valid score for each.

    `check_rows` also requires that a frame has the same scores in any batch, which attacks and
    nodes assume.
    """
    name, classes, sensor_count = model.name, list(model.classes), model.metadata.sensor_count
    keys = set(map(normalize_name, classes))
    if len(keys) < max(2, len(classes)) or "" in keys:
        raise InputError(f"{name}: the classes are {classes}; expected 2 or more distinct names")
    try:
        scores = model.compute_scores(np.ones((2, sensor_count), np.float32))
        if scores.shape != (2, len(classes)):
            expected = f"(2, {len(classes)}) for 2 frames and the classes {classes}"
            raise InputError(f"{name}: scores of shape {scores.shape}; expected {expected}")
        if np.isnan(scores).any():
            raise InputError(f"{name}: NaN scores for readings of 1 m; expected finite scores")
        frames, epsilon = build_probe_frames(sensor_count), getattr(model, "machine_epsilon", 0)
        if check_rows and not has_independent_rows(model.compute_scores, frames, name, epsilon):
            raise InputError(f"{name}: {DEPENDENT_ROWS_ERROR}")
    except InputError:
        raise
    except Exception as error:
        raise build_scoring_error(name, sensor_count, error) from None


def build_scoring_error(name: str, sensor_count: int, cause: Exception) -> InputError:
    """Return the error for a model that raised `cause` when it was called."""
    return InputError(
        f"{name} failed on (frame_count, {sensor_count}) readings: {cause}; expected "
        "independent rows of scores for any frame_count"
    )


def has_independent_rows(
    compute_scores: Callable[[Frames], Scores], frames: Frames, name: str, epsilon: float = 0
) -> bool:
    """Return whether `frames` get the same scores in one batch as in one call per frame.

    `epsilon` is the machine epsilon of the model `name`. Raise `InputError` if a repeated call
    gives different scores.
    """

    def is_close(actual: Scores, expected: Scores) -> bool:
        scale = np.abs(expected).max(axis=-1, keepdims=True, where=np.isfinite(expected), initial=0)
        tolerance = max(_RELATIVE_TOLERANCE, 4 * epsilon) * np.maximum(scale, np.median(scale))
        if actual.shape != expected.shape:
            return False
        # NumPy 1 rejects an array as `atol` if any value is not finite.
        is_equal = np.isclose(actual, expected, rtol=0, atol=0, equal_nan=True)
        with np.errstate(invalid="ignore"):
            return bool((is_equal | (np.abs(actual - expected) <= tolerance)).all())

    batch_scores = np.array(compute_scores(frames))
    frame_scores = np.concatenate([compute_scores(frame[None]) for frame in frames])
    if not is_close(compute_scores(frames), batch_scores):
        raise InputError(
            f"{name}: the same {len(frames)} frames got different scores in a second call; "
            "expected a deterministic model (no sampling, active dropout or stored hidden state)"
        )
    return is_close(batch_scores, frame_scores)
