"""Loading of a policy file and of its network."""

from pathlib import Path

import numpy as np

from robonav_adv.errors import InputError
from robonav_adv.models.export_hints import reject_framework_file
from robonav_adv.models.network import Network
from robonav_adv.models.policy_files.inputs import InputEncoder
from robonav_adv.models.policy_files.policy import NetworkPolicy, PolicyModel
from robonav_adv.models.policy_files.schema import PolicyFile
from robonav_adv.models.policy_files.validation import validate_policy
from robonav_adv.models.python_import import import_object
from robonav_adv.robot import Robot
from robonav_adv.robot.spaces import Observation
from robonav_adv.yaml_file import read_yaml


def is_policy_file(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and path.is_file()


def resolve_network_path(path: Path, config: PolicyFile) -> Path | None:
    """Return the network file of the policy file at `path`; None for a Python network."""
    if config.has_python_network:
        return None
    # A policy file that was written on Windows has backslashes.
    return path.parent / Path(config.network.replace("\\", "/")).expanduser()


def read_policy(path: Path, name: str, robot: Robot) -> PolicyModel:
    """Return the policy of the file at `path` at the start of an episode, with a goal 1 m ahead.

    This imports a Python `network`, so `path` must be a file that the user passed as the model.
    """
    config = read_yaml(path, PolicyFile)
    try:
        network = _open_network(path, config, robot)
        validate_policy(config, network, robot)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    policy = NetworkPolicy(config, network, robot, name, path)
    ranges = np.ones((1, robot.sensor_count), np.float32)
    observation = Observation(ranges, np.array([[1.0, 0.0]]), np.zeros((1, 2)))
    model = policy.bind_observation(observation, policy.create_state(1))
    if not np.isfinite(model.compute_scores(ranges)).all():
        output = network.compute_outputs(policy.build_inputs(observation, model.state))
        expected = f"0 to {len(model.classes) - 1}" if policy.outputs_action_index else "finite"
        raise InputError(
            f"{path}: output: '{config.output}' is {output[config.output][0, :8].tolist()} for "
            f"readings of 1 m; expected {expected} values"
        )
    return model


def _open_network(path: Path, config: PolicyFile, robot: Robot) -> Network:
    encoder = InputEncoder(config, robot.sensor_count, _infer_output_size(config, robot))
    input_sizes = encoder.input_sizes | {
        name: config.state_sizes.get(name) for name in config.state
    }
    output_names = list(dict.fromkeys([config.output, *config.state.values()]))
    if (network_path := resolve_network_path(path, config)) is None:
        from robonav_adv.models.backends.callable_network import wrap_network

        return wrap_network(import_object(config.network, path.parent), input_sizes, output_names)
    if not network_path.is_file():
        raise InputError(
            f"network: {network_path} is not a file; expected an ONNX file, relative to the policy "
            "file, or package.module:function"
        )
    from robonav_adv.models.onnx.network import read_network

    reject_framework_file(network_path, input_sizes, output_names)
    return read_network(network_path, input_sizes, output_names)


def _infer_output_size(config: PolicyFile, robot: Robot) -> int:
    """Return the size of `output` that `action` implies, for use before the network is known."""
    if config.action is None:
        return len(robot.actions)
    return 1 + max(term.index or 0 for term in config.action.terms.values())
