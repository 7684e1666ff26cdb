"""A `torch.nn.Module` with several inputs and outputs as a `DifferentiableNetwork`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from robonav_adv.arrays import Scores
from robonav_adv.models.backends.function_network import FunctionNetwork
from robonav_adv.models.backends.torch import freeze_module, to_tensor
from robonav_adv.models.network import DifferentiableNetwork, Tensors


class TorchNetwork(FunctionNetwork, DifferentiableNetwork):
    """Runs a copy of `module` on the CPU in evaluation mode; the original is not modified."""

    def __init__(
        self, module: Any, name: str, input_sizes: Mapping[str, int], output_names: Sequence[str]
    ) -> None:
        module, self._dtype = freeze_module(module)
        super().__init__(module, name, input_sizes, output_names)

    def compute_vjp(
        self, inputs: Tensors, output_name: str, input_names: tuple[str, ...] | None = None
    ) -> tuple[Scores, Callable[[Scores], Tensors]]:
        names = tuple(self.input_sizes) if input_names is None else input_names
        tensors = {key: to_tensor(x).requires_grad_(key in names) for key, x in inputs.items()}
        with torch.enable_grad():
            output = self._call_module(tensors)[output_name]
            output = output.float().reshape(-1, self.output_sizes[output_name])

        def compute_gradients(output_gradient: Scores) -> Tensors:
            if output_gradient.ndim > 2:
                parts = list(map(compute_gradients, output_gradient))
                return {name: np.stack([part[name] for part in parts]) for name in names}
            if not output.requires_grad:
                return {name: np.zeros_like(inputs[name]) for name in names}
            sources, cotangent = [tensors[name] for name in names], to_tensor(output_gradient)
            gradients = torch.autograd.grad(
                output, sources, cotangent, retain_graph=True, materialize_grads=True
            )
            return {name: x.nan_to_num().numpy() for name, x in zip(names, gradients, strict=True)}

        return output.detach().numpy(), compute_gradients

    def _run_function(self, inputs: Tensors) -> dict[str, Any]:
        return self._call_module({name: to_tensor(x) for name, x in inputs.items()})

    def _call_module(self, tensors: Mapping[str, torch.Tensor]) -> dict[str, Any]:
        copies = {name: tensors[name].to(self._dtype, copy=True) for name in self.input_sizes}
        return self._call_function(copies)
