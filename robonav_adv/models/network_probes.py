"""Load-time comparison of networks on fixed probe inputs."""

from collections.abc import Mapping

import numpy as np

from robonav_adv.errors import InputError
from robonav_adv.models.network import Network, Tensors

_RELATIVE_TOLERANCE = 1e-4
# The lower and upper bound of each probe row: normalized values, signed values and metres.
_PROBE_BOUNDS = np.array([(0, 1), (-1, 1), (-0.1, 0.1), (0.2, 3)] * 4)


def build_probe_inputs(input_sizes: Mapping[str, int]) -> Tensors:
    """Return the same pseudorandom rows on every call."""
    rng, (lower, upper) = np.random.default_rng(0), _PROBE_BOUNDS.T[:, :, None]
    return {
        name: rng.uniform(lower, upper, (len(lower), size)).astype(np.float32)
        for name, size in input_sizes.items()
    }


def is_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether the arrays differ only by rounding, relative to the largest `expected`."""
    tolerance = _RELATIVE_TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return actual.shape == expected.shape and np.allclose(actual, expected, 0, tolerance, True)


def has_equal_outputs(actual: Tensors, expected: Tensors) -> bool:
    """Return whether `actual` has every output in `expected`, up to rounding."""
    return all(is_close(actual[name], values) for name, values in expected.items())


def build_randomness_error(name: str, cause: str) -> InputError:
    return InputError(
        f"{name}: {cause}; expected a deterministic network. Use the mean or the argmax in place "
        "of a sampled action (deterministic=True in Stable-Baselines3), call eval() to disable "
        "dropout, and pass a recurrent state as an input"
    )


def compute_probe_outputs(network: Network, name: str) -> Tensors:
    """Return the outputs for the probe inputs. Raise `InputError` if a second call differs."""
    probes = build_probe_inputs(network.input_sizes)
    outputs = network.compute_outputs(probes)
    if not has_equal_outputs(network.compute_outputs(probes), outputs):
        raise build_randomness_error(
            name, "the same inputs gave different outputs in a second call"
        )
    return outputs
