"""A Python function or a torch module as a `Network`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from robonav_adv.errors import InputError
from robonav_adv.models.backends.function_network import FunctionNetwork
from robonav_adv.models.network import Network
from robonav_adv.models.network_probes import (
    build_probe_inputs,
    compute_probe_outputs,
    has_equal_outputs,
)
from robonav_adv.models.python_import import is_torch_module


def wrap_network(
    source: Any, input_sizes: Mapping[str, int | None], output_names: Sequence[str]
) -> Network:
    """Return a checked network: with gradients for a torch module, and without for a function."""
    name = f"network {getattr(source, '__name__', type(source).__name__)}"
    if not callable(source):
        raise InputError(f"{name} is not callable; expected a torch module or a function")
    sizes = {key: size for key, size in input_sizes.items() if size is not None}
    if missing := [key for key in input_sizes if key not in sizes]:
        raise InputError(f"{name}: the size of {missing[0]} is unknown; expected it in state_sizes")
    network_class: type[FunctionNetwork] = FunctionNetwork
    if is_torch_module(source):
        from robonav_adv.models.backends.torch_network import TorchNetwork

        network_class = TorchNetwork
    network = network_class(source, name, sizes, tuple(dict.fromkeys(output_names)))
    expected, probes = compute_probe_outputs(network, name), build_probe_inputs(sizes)
    rows = [
        network.compute_outputs(dict(zip(probes, row, strict=True)))
        for row in zip(*(x[:, None] for x in probes.values()), strict=True)
    ]
    actual = {key: np.concatenate([row[key] for row in rows]) for key in expected}
    if not has_equal_outputs(actual, expected):
        raise InputError(
            f"{name}: the outputs of a row depend on the other rows in its batch; expected "
            "independent rows, with the batch as the first axis of every input and output"
        )
    return network
