"""A Python function of NumPy arrays as a `Network` without gradients."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from robonav_adv.errors import InputError
from robonav_adv.models.network import Network, Tensors
from robonav_adv.models.network_probes import build_probe_inputs


class FunctionNetwork(Network):
    """Calls `function` with one (batch, size) float32 array for each input.

    Inputs are passed by keyword if `function` has parameters of their names, and otherwise in
    order. It returns an array, a tuple in the order of `output_names`, or a dictionary.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        input_sizes: Mapping[str, int],
        output_names: Sequence[str],
    ) -> None:
        self._function, self._name, self._output_names = function, name, tuple(output_names)
        self.input_sizes, self._uses_keywords = dict(input_sizes), False
        with suppress(TypeError, ValueError):
            parameters = inspect.signature(getattr(function, "forward", function)).parameters
            self._uses_keywords = set(input_sizes) <= set(parameters)
        samples = self._compute_arrays(build_probe_inputs(input_sizes))
        self.output_sizes = {key: x.shape[1] for key, x in samples.items()}
        self.integer_outputs = frozenset(key for key, x in samples.items() if x.dtype.kind != "f")

    def compute_outputs(self, inputs: Tensors) -> Tensors:
        if not len(next(iter(inputs.values()))):
            return {name: np.empty((0, n), np.float32) for name, n in self.output_sizes.items()}
        return {name: x.astype(np.float32) for name, x in self._compute_arrays(inputs).items()}

    def _run_function(self, inputs: Tensors) -> dict[str, Any]:
        # The function receives copies, because it may scale its inputs in place.
        return self._call_function({name: inputs[name].copy() for name in self.input_sizes})

    def _compute_arrays(self, inputs: Tensors) -> dict[str, np.ndarray]:
        row_count, arrays = len(next(iter(inputs.values()))), {}
        for name, output in self._run_function(inputs).items():
            array = np.asarray(output.detach() if hasattr(output, "detach") else output)
            if array.dtype.kind not in "biuf" or array.shape[:1] != (row_count,) or not array.size:
                raise InputError(
                    f"{self._name}: output {name} has the shape {array.shape} and the type "
                    f"{array.dtype}; expected ({row_count}, size) numbers for {row_count} rows"
                )
            arrays[name] = array.reshape(row_count, -1)
        return arrays

    def _call_function(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the outputs by name, as the function returned them."""
        function, names = self._function, self._output_names
        try:
            result = function(**arguments) if self._uses_keywords else function(*arguments.values())
        except Exception as error:
            shapes = {name: tuple(x.shape) for name, x in arguments.items()}
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"{self._name} failed on inputs of shape {shapes}: {cause}") from None
        if isinstance(result, Mapping):
            if not set(names) <= set(result):
                raise InputError(f"{self._name} returned {list(result)}; expected {list(names)}")
            return {name: result[name] for name in names}
        results = result if isinstance(result, tuple) else (result,)
        if len(results) < len(names):
            actual = f"{len(results)} of {len(names)} outputs"
            raise InputError(f"{self._name} returned {actual}; expected a tuple of {list(names)}")
        return dict(zip(names, results, strict=False))
