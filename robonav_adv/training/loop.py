"""The optimization loop over an `nn.Module`."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.optim.adamw import adamw

from robonav_adv.errors import InputError
from robonav_adv.training.config import TrainingConfig

_ADAMW_OPTIONS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}


@contextmanager
def configure_torch() -> Iterator[None]:
    """Enable gradients and use one thread, which is fastest and has a fixed summation order."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(thread_count)


def optimize_module(
    module: torch.nn.Module,
    iterate_losses: Callable[[int], Iterable[torch.Tensor]],
    config: TrainingConfig,
    learning_rate: float,
    report_progress: Callable[[float], None],
) -> None:
    """Train `module` in place with AdamW. Raise `InputError` if its parameters diverge.

    `iterate_losses(epoch)` yields one scalar loss per step. The step size decays from
    `learning_rate` to 0 on a cosine schedule. `report_progress` receives each epoch's fraction.
    """
    parameters = list(module.parameters())
    # The class `AdamW` computes the same, but imports torch's compiler, which takes 2 s.
    states = [(p, torch.zeros_like(p), torch.zeros_like(p), torch.zeros(())) for p in parameters]
    for epoch in range(config.epochs):
        decay = (1 + math.cos(math.pi * epoch / config.epochs)) / 2
        for loss in iterate_losses(epoch):
            for parameter in parameters:
                parameter.grad = None
            loss.backward()
            _apply_adamw_step(states, learning_rate * decay, config.weight_decay)
        if not all(parameter.isfinite().all() for parameter in parameters):
            raise InputError(
                f"training diverged in epoch {epoch + 1}; expected finite weights: decrease "
                f"learning_rate={learning_rate:g} or weight_decay={config.weight_decay:g}"
            )
        report_progress(1 / config.epochs)


@torch.no_grad()
def _apply_adamw_step(
    states: list[tuple[Any, ...]], learning_rate: float, weight_decay: float
) -> None:
    """Each of `states` is a parameter, its first and second moment, and its step count."""
    rows = [
        (parameter, parameter.grad, *rest)
        for parameter, *rest in states
        if parameter.grad is not None
    ]
    parameters, gradients, means, squares, steps = map(list, zip(*rows, strict=True))
    adamw(
        parameters,
        gradients,
        means,
        squares,
        [],
        steps,
        lr=learning_rate,
        weight_decay=weight_decay,
        **_ADAMW_OPTIONS,
    )
