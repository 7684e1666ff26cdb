"""Execution of any ONNX graph on a batch of frames in onnxruntime."""

from typing import Any

import numpy as np
from onnx import ModelProto

from robonav_adv import limits
from robonav_adv.arrays import Frames, Scores
from robonav_adv.errors import InputError
from robonav_adv.models import validation
from robonav_adv.models.backends.function import set_argmax
from robonav_adv.models.backends.onnxruntime import create_session
from robonav_adv.models.onnx.output_selection import GraphIndex

_INPUT_DTYPES = {"tensor(float)": "f4", "tensor(double)": "f8", "tensor(float16)": "f2"}


class GraphRunner:
    """Runs a graph on (frame_count, sensor_count) readings, whatever its batch size and outputs."""

    def __init__(self, proto: ModelProto, name: str, sensor_count: int, class_count: int) -> None:
        """`sensor_count` and `class_count` (0 if unknown) apply where the graph states none."""
        self.proto, self._name, self._default_counts = proto, name, (sensor_count, class_count)
        index = GraphIndex(proto.graph)
        self.labels = index.read_labels()
        names = index.output_names
        sources = [*map(index.find_decision_input, names), *map(index.find_hidden_scores, names)]
        tensor_names = list(dict.fromkeys(filter(None, [*names, *sources])))
        try:
            self._session = create_session(proto, tensor_names)
            inputs = [(entry.name, entry.type, entry.shape) for entry in self._session.get_inputs()]
        except Exception as error:
            raise InputError(f"{name} is not a graph that onnxruntime can run: {error}") from None
        if len(inputs) != 1 or inputs[0][1] not in _INPUT_DTYPES:
            actual = [entry[:2] for entry in inputs]
            raise InputError(
                f"{name}: unsupported inputs {actual}; expected 1 floating-point tensor"
            )
        self.input_name, input_type, shape = inputs[0]
        self._dtype = _INPUT_DTYPES[input_type]
        sizes = [size if isinstance(size, int) and size > 0 else -1 for size in shape] or [-1, -1]
        self._has_batch_axis = len(sizes) > 1
        self._frame_shape = sizes[self._has_batch_axis :]
        self._min_batch_size = max(sizes[0], 1) if self._has_batch_axis else 1
        self._batch_size = None if self._has_batch_axis and sizes[0] < 0 else self._min_batch_size
        is_static = -1 not in self._frame_shape
        self.sensor_count = int(np.prod(self._frame_shape)) if is_static else sensor_count
        limits.check_limit(self.sensor_count, limits.MAX_SENSORS, f"inputs in {name}")
        limits.check_limit(self._min_batch_size, limits.MAX_EPISODES, f"frames per batch in {name}")
        frames = validation.build_probe_frames(self.sensor_count)
        try:
            tensors = self._run_batches(frames[:1], self._min_batch_size, tensor_names)
            samples = {key: tensor[0] for key, tensor in tensors.items()}
            self.outputs = index.select_outputs(samples, self.labels, class_count)
        except Exception as error:
            raise validation.build_scoring_error(self._name, self.sensor_count, error) from None
        self._hidden_name = index.find_hidden_scores(self.outputs.primary_name)
        if self.outputs.class_count:
            self._select_batch_size(frames)

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphRunner, (self.proto, self._name, *self._default_counts)

    def get_class_values(self) -> np.ndarray:
        """Return the value of the decision output for each class."""
        return np.array(self.labels or range(self.outputs.class_count))

    def build_input(self, ranges: Frames) -> dict[str, np.ndarray]:
        """Return the session input for one batch of `ranges`."""
        batch_shape = [len(ranges)] if self._has_batch_axis else []
        tensor = ranges.astype(self._dtype).reshape(*batch_shape, *self._frame_shape)
        return {self.input_name: tensor}

    def compute_scores(self, ranges: Frames, *, per_frame: bool = False) -> Scores:
        """Return (frame_count, class_count) scores. `per_frame` uses the smallest batch size."""
        decision_name, scores_name, class_count = self.outputs
        if not len(ranges):
            return np.empty((0, class_count), np.float32)
        batch_size = self._min_batch_size if per_frame else self._batch_size or len(ranges)
        names = list(dict.fromkeys(filter(None, (decision_name, scores_name, self._hidden_name))))
        try:
            tensors = self._run_batches(ranges, batch_size, names)
        except Exception as error:
            raise validation.build_scoring_error(self._name, self.sensor_count, error) from None
        if decision_name:
            is_selected = tensors[decision_name] == self.get_class_values()
            scores = set_argmax(is_selected, tensors.get(scores_name or ""))
        else:
            scores = tensors[names[0]].astype(np.float32)
            scores = np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores
        if self._hidden_name:
            scores[~np.isfinite(tensors[self._hidden_name]).all(axis=1)] = np.nan
        return scores

    def compute_tensor(self, name: str, ranges: Frames) -> np.ndarray:
        """Return the (frame_count, size) tensor `name` of `outputs`, at the smallest batch size."""
        return np.asarray(self._run_batches(ranges, self._min_batch_size, [name])[name])

    def _select_batch_size(self, frames: Frames) -> None:
        """Run one frame per call, as a robot does, unless batches give the same scores."""
        try:
            self.compute_scores(frames)
        except InputError:
            # An export with a dynamic batch axis can still have the batch size 1 in a Reshape.
            self._batch_size = self._min_batch_size
        if not validation.has_independent_rows(self.compute_scores, frames, self._name):
            if self._min_batch_size > 1:
                raise InputError(f"{self._name}: {validation.DEPENDENT_ROWS_ERROR}")
            self._batch_size = 1

    def _run_batches(self, ranges: Frames, batch_size: int, names: list[str]) -> dict[str, Any]:
        """Return the tensors in `names`, each with the shape (frame_count, size)."""
        padded = np.resize(ranges, (-(-len(ranges) // batch_size), batch_size, ranges.shape[1]))
        results = [self._session.run(names, self.build_input(batch)) for batch in padded]
        # A tensor without a batch axis, such as a constant, is accepted only for a batch size of 1.
        return {
            name: np.array(batches).reshape(len(padded) * batch_size, -1)[: len(ranges)]
            for name, batches in zip(names, zip(*results, strict=True), strict=True)
        }
