"""Any `torch.nn.Module` as a model."""

import copy
from typing import Any

import numpy as np
import torch

from robonav_adv.arrays import Frames, Scores
from robonav_adv.batching import map_batches
from robonav_adv.errors import InputError
from robonav_adv.models.classifier import DifferentiableModel, VjpFunction
from robonav_adv.models.metadata import ModelMetadata
from robonav_adv.models.validation import build_scoring_error

FRAME_BATCH_SIZE = 4096
# A float32 softmax underflows to 0 for a logit this far below the largest.
_UNDERFLOW_GAP = 128.0


class TorchModule(DifferentiableModel):
    """Runs a copy of `module` on the CPU in evaluation mode; the original is not modified."""

    def __init__(self, module: torch.nn.Module, metadata: ModelMetadata) -> None:
        (self.module, self._dtype), self.metadata = freeze_module(module), metadata
        self.machine_epsilon = float(torch.finfo(self._dtype).eps)
        probe = torch.linspace(0.2, 4.8, 3 * metadata.sensor_count, dtype=self._dtype)
        try:
            output = self.module(probe.reshape(3, -1))
        except Exception as error:
            raise build_scoring_error(self.name, metadata.sensor_count, error) from None
        if not isinstance(output, torch.Tensor) or output.ndim != 2:
            actual = getattr(output, "shape", type(output).__name__)
            raise InputError(f"{self.name} returned {actual}; expected one 2-D tensor of scores")
        self._is_normalized = bool((output >= 0).all() and (output.sum(1) - 1).abs().max() < 1e-4)

    def _compute_logits(self, frames: torch.Tensor) -> torch.Tensor:
        # The module receives a copy, because it may scale its input in place.
        frames = frames.to(self._dtype, copy=True)
        if not self._is_normalized:
            return self.module(frames).float()
        # The gradient of a saturated softmax vanishes, so use its input.
        with _SoftmaxRecorder() as softmax:
            output = self.module(frames)
        if softmax.output is output:
            logits = softmax.logits.float()
            # A logit of -inf is a probability of 0, which is a finite output.
            top = logits.detach().amax(dim=1, keepdim=True)
            logits = torch.where(logits.isneginf(), top - top.abs() - _UNDERFLOW_GAP, logits)
        else:
            logits = output.clamp_min(torch.finfo(output.dtype).tiny).log().float()
        return torch.where(output.isfinite(), logits, torch.nan)

    def compute_scores(self, ranges: Frames) -> Scores:
        if not len(ranges):
            return np.empty((0, len(self.classes)), np.float32)
        if len(ranges) > FRAME_BATCH_SIZE:
            return map_batches(self.compute_scores, ranges, FRAME_BATCH_SIZE)
        return self._compute_logits(to_tensor(ranges)).detach().numpy()

    def compute_vjp(self, ranges: Frames) -> tuple[Scores, VjpFunction]:
        frames = to_tensor(ranges).requires_grad_()
        with torch.enable_grad():
            logits = self._compute_logits(frames)

        def compute_gradient(output_gradient: Scores) -> Frames:
            if output_gradient.ndim > 2:
                return np.stack(list(map(compute_gradient, output_gradient)))
            if not logits.requires_grad:
                return np.zeros_like(ranges)
            cotangent = to_tensor(output_gradient)
            (gradient,) = torch.autograd.grad(logits, frames, cotangent, retain_graph=True)
            return gradient.nan_to_num().numpy()

        return logits.detach().numpy(), compute_gradient


def freeze_module(module: torch.nn.Module) -> tuple[torch.nn.Module, torch.dtype]:
    """Return a CPU copy of `module` in evaluation mode with constant weights, and their type."""
    module = copy.deepcopy(module).cpu().eval()
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    tensors = [*module.parameters(), *module.buffers()]
    return module, next((t.dtype for t in tensors if t.is_floating_point()), torch.float32)


def to_tensor(values: Frames) -> torch.Tensor:
    return torch.from_numpy(np.require(values, np.float32, ("C", "W")))


class _SoftmaxRecorder(torch.overrides.TorchFunctionMode):
    """Records the input and output of the last softmax call."""

    logits: torch.Tensor
    output: torch.Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") == "softmax" and args:
            self.logits, self.output = args[0], result
        return result
