"""Any ONNX graph as a `Network` without gradients, executed by onnxruntime."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, helper

from robonav_adv import limits
from robonav_adv.errors import InputError
from robonav_adv.models.backends.onnxruntime import create_session
from robonav_adv.models.network import Network, Tensors
from robonav_adv.models.network_probes import build_probe_inputs, has_equal_outputs

_MAX_INPUT_SIZE = 2**20
_BATCH_PROBE_SIZE = 7


class _Input(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    """For a batch of one."""
    batch_axes: list[int]
    """The axes that can be the batch axis: the dynamic ones, or else those of size 1."""


class _Batching(NamedTuple):
    """A session that accepts any batch size, and the batch axis of each input and output."""

    session: Any
    axes: dict[str, int]


class OnnxRuntimeNetwork(Network):
    """Runs one row per call, which defines the result, until `enable_batching` succeeds."""

    def __init__(
        self,
        proto: ModelProto,
        name: str,
        size_hints: Mapping[str, int | None],
        output_names: Sequence[str],
    ) -> None:
        """`size_hints` resolve dynamic axes other than the batch axis. `name` is for errors."""
        self._arguments = (proto, name, dict(size_hints), tuple(output_names))
        self._proto, self._name, self._output_names = proto, name, list(output_names)
        self._batching: _Batching | None = None
        try:
            self._session = create_session(proto, ())
        except Exception as error:
            raise InputError(f"{name} is not a graph that onnxruntime can run: {error}") from None
        names = [entry.name for entry in self._session.get_inputs()]
        if not names:
            raise InputError(f"{name} has no inputs; expected at least 1")
        types = {entry.name: entry.type.tensor_type for entry in proto.graph.input}
        self._inputs = {
            key: self._read_input(key, types[key], size_hints.get(key)) for key in names
        }
        self.input_sizes = {key: prod(entry.shape) for key, entry in self._inputs.items()}
        samples = self._run_session(self._session, self.build_feed(self._build_probes(1), 0))
        for key, sample in samples.items():
            if not isinstance(sample, np.ndarray) or sample.dtype.kind not in "biuf":
                actual = getattr(sample, "dtype", type(sample).__name__)
                raise InputError(f"{name}: output {key} has the type {actual}; expected numbers")
        self.output_sizes = {key: sample.size for key, sample in samples.items()}
        self.integer_outputs = frozenset(key for key, x in samples.items() if x.dtype.kind != "f")

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_network, (self._arguments, self._batching is not None)

    def build_feed(self, inputs: Tensors, row: int) -> dict[str, np.ndarray]:
        """Return the session inputs for one `row` of `inputs`."""
        return {
            name: inputs[name][row].astype(dtype, copy=False).reshape(shape)
            for name, (dtype, shape, _) in self._inputs.items()
        }

    def compute_outputs(self, inputs: Tensors) -> Tensors:
        row_count = len(next(iter(inputs.values())))
        if self._batching and row_count > 1:
            return self._run_batch(self._batching, inputs)
        outputs = {
            key: np.empty((row_count, n), np.float32) for key, n in self.output_sizes.items()
        }
        for row in range(row_count):
            for name, x in self._run_session(self._session, self.build_feed(inputs, row)).items():
                if x.size != self.output_sizes[name]:
                    expected = f"expected {self.output_sizes[name]} for every input"
                    raise InputError(f"{self._name}: output {name} has {x.size} values; {expected}")
                outputs[name][row] = x.ravel()
        return outputs

    def enable_batching(self) -> None:
        """Run all rows in one call if that gives the same outputs, even for a fixed batch size."""
        if not all(entry.batch_axes for entry in self._inputs.values()):
            return
        probes = build_probe_inputs(self.input_sizes)
        expected = self.compute_outputs(probes)
        # A recurrent state is (layers, batch, size), and a scan can be (batch, 1, beams).
        choices = [{k: x.batch_axes[i] for k, x in self._inputs.items()} for i in (0, -1)]
        choices += [choices[0] | {name: axis} for name, axis in choices[1].items()]
        choices += [choices[1] | {name: axis} for name, axis in choices[0].items()]
        for axes in {tuple(axes.values()): axes for axes in choices}.values():
            # onnxruntime's exceptions have no common base class.
            with suppress(Exception):
                batching = self._create_batching(axes)
                if has_equal_outputs(self._run_batch(batching, probes), expected):
                    self._batching = batching
                    return

    def _read_input(self, name: str, tensor_type: Any, size_hint: int | None) -> _Input:
        dtype = tensor_type.elem_type and helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)
        if not isinstance(dtype, np.dtype) or dtype.kind not in "biuf":
            raise InputError(
                f"{self._name}: input {name} is not numeric; expected a numeric tensor"
            )
        sizes = [x.dim_value for x in tensor_type.shape.dim]
        sizes = sizes if tensor_type.HasField("shape") else [0, 0]
        shape = [max(size, 1) for size in sizes]
        dynamic_axes = [axis for axis, size in enumerate(sizes) if size <= 0]
        has_free_axis = len(dynamic_axes) > 1 or dynamic_axes not in ([], [0]) or sizes == [0]
        if has_free_axis and size_hint and size_hint % prod(shape) == 0 and size_hint > prod(shape):
            shape[dynamic_axes.pop()] = size_hint // prod(shape)
        limits.check_limit(prod(shape), _MAX_INPUT_SIZE, f"values in input {name} of {self._name}")
        unit_axes = [axis for axis, size in enumerate(shape) if size == 1]
        return _Input(dtype, tuple(shape), dynamic_axes or unit_axes)

    def _build_probes(self, row_count: int) -> Tensors:
        return {name: x[:row_count] for name, x in build_probe_inputs(self.input_sizes).items()}

    def _run_session(self, session: Any, feed: dict[str, np.ndarray]) -> dict[str, Any]:
        try:
            return dict(zip(self._output_names, session.run(self._output_names, feed), strict=True))
        except Exception as error:
            shapes = {name: x.shape for name, x in feed.items()}
            raise InputError(f"{self._name} failed on inputs of shape {shapes}: {error}") from None

    def _create_batching(self, input_axes: dict[str, int]) -> _Batching:
        """Make `input_axes` dynamic, and find the batch axis of each output."""
        proto = ModelProto()
        proto.CopyFrom(self._proto)
        proto.graph.ClearField("value_info")
        for entry in proto.graph.output:
            entry.ClearField("type")
        for entry in proto.graph.input:
            if entry.name in input_axes and entry.type.tensor_type.HasField("shape"):
                entry.type.tensor_type.shape.dim[input_axes[entry.name]].dim_param = "batch"
        session, probes = create_session(proto, ()), self._build_probes(_BATCH_PROBE_SIZE)
        single = self._run_session(session, self.build_feed(probes, 0))
        batch = self._run_session(session, self._build_batch_feed(input_axes, probes))
        axes = {k: int(np.not_equal(x.shape, single[k].shape).argmax()) for k, x in batch.items()}
        return _Batching(session, axes | input_axes)

    def _build_batch_feed(self, axes: dict[str, int], inputs: Tensors) -> dict[str, np.ndarray]:
        feed = {}
        for name, (dtype, shape, _) in self._inputs.items():
            rows = inputs[name].reshape(-1, *shape).swapaxes(0, axes[name] + 1)[0]
            feed[name] = np.ascontiguousarray(rows, dtype)
        return feed

    def _run_batch(self, batching: _Batching, inputs: Tensors) -> Tensors:
        session, axes = batching
        outputs = self._run_session(session, self._build_batch_feed(axes, inputs))
        return {
            name: np.moveaxis(x, axes[name], 0).reshape(-1, self.output_sizes[name]).astype("f")
            for name, x in outputs.items()
        }


def _restore_network(arguments: tuple[Any, ...], is_batched: bool) -> OnnxRuntimeNetwork:
    network = OnnxRuntimeNetwork(*arguments)
    if is_batched:
        network.enable_batching()
    return network
