"""Checks that a policy file, its network and the robot agree. Errors name the file's key."""

from collections.abc import Mapping

from robonav_adv.errors import InputError
from robonav_adv.models.network import Network
from robonav_adv.models.policy_files.inputs import get_term_size
from robonav_adv.models.policy_files.schema import PolicyFile
from robonav_adv.robot import Robot
from robonav_adv.settings import format_suggestion


def validate_policy(config: PolicyFile, network: Network, robot: Robot) -> None:
    """Raise `InputError` unless `config` feeds every input of `network` and can drive `robot`."""
    _validate_names(config, network)
    _validate_state(config, network)
    output_size = network.output_sizes[config.output]
    _validate_terms(config, network.input_sizes, output_size, robot)
    if config.action is None:
        _validate_discrete_action(config, network, robot)
        return
    if config.output in network.integer_outputs and output_size == 1:
        raise InputError(
            f"action has terms, but the output '{config.output}' is one integer; expected "
            "`action: discrete`"
        )
    for key, term in config.action.terms.items():
        _validate_index(f"action.{key}", term.index, output_size, f"'{config.output}'")
    if config.action.steering and robot.wheelbase is None:
        raise InputError(
            f"action.steering is set, but the robot {robot.name} has no `wheelbase`; expected a "
            "robot file with `wheelbase`, or action.angular"
        )


def get_score_output(config: PolicyFile, network: Network) -> str:
    """Return `config.output`, or for a discrete action the output with its logits, if any."""
    is_discrete = config.action is None
    return network.score_outputs.get(config.output, config.output) if is_discrete else config.output


def _validate_names(config: PolicyFile, network: Network) -> None:
    for key, names, role, sizes in (
        ("inputs", config.inputs, "input", network.input_sizes),
        ("state", config.state, "input", network.input_sizes),
        ("state", config.state.values(), "output", network.output_sizes),
        ("output", [config.output], "output", network.output_sizes),
    ):
        for name in names:
            if name not in sizes:
                raise InputError(
                    f"{key}: '{name}' is not an {role} of {config.network}"
                    f"{format_suggestion(name, sizes)}; expected one of {list(sizes)}"
                )
    for name, size in network.input_sizes.items():
        if name not in config.inputs and name not in config.state:
            raise InputError(
                f"inputs: the input '{name}' of {config.network} ({size} values) is missing; "
                "expected it in `inputs` or in `state`"
            )


def _validate_state(config: PolicyFile, network: Network) -> None:
    for name, output in config.state.items():
        expected = network.input_sizes[name]
        if (size := network.output_sizes[output]) != expected:
            raise InputError(
                f"state.{name}: the output '{output}' has {size} values; expected {expected}, the "
                f"size of the input '{name}'"
            )
        if (size := config.state_sizes.get(name, expected)) != expected:
            raise InputError(f"state_sizes.{name} is {size}; expected {expected}")


def _validate_terms(
    config: PolicyFile, input_sizes: Mapping[str, int], output_size: int, robot: Robot
) -> None:
    sensor_count = robot.sensor_count
    for name, terms in config.inputs.items():
        for term in terms:
            if term.beams and max(term.beams) > sensor_count:
                raise InputError(
                    f"inputs.{name}.beams has {max(term.beams)}; expected 1 to {sensor_count}, "
                    f"because `robot` is {robot.name}"
                )
            size = 2 if term.source == "velocity" else output_size
            _validate_index(f"inputs.{name}", term.index, size, term.source)
        sizes = [get_term_size(term, sensor_count, output_size) for term in terms]
        if sum(sizes) != input_sizes[name]:
            parts = " + ".join(f"{n} {term.source}" for n, term in zip(sizes, terms, strict=True))
            raise InputError(
                f"inputs.{name} has {sum(sizes)} values ({parts}); expected {input_sizes[name]}, "
                f"the size of that input of {config.network}. `robot` is {robot.name}, with "
                f"{sensor_count} sensors"
            )


def _validate_discrete_action(config: PolicyFile, network: Network, robot: Robot) -> None:
    output = get_score_output(config, network)
    action_count, size = len(robot.actions), network.output_sizes[output]
    if action_count < 2:
        raise InputError(
            f"action is discrete, but the robot {robot.name} has {action_count} `actions`; "
            f"expected {size if size > 1 else '2 or more'} in its robot file"
        )
    if size != action_count and not (size == 1 and output in network.integer_outputs):
        raise InputError(
            f"action is discrete, but the output '{config.output}' has {size} scores; expected one "
            f"integer, or {action_count} scores for the actions {list(robot.action_names)}"
        )


def _validate_index(key: str, index: int | None, size: int, array_name: str) -> None:
    if index is not None and index >= size:
        raise InputError(
            f"{key}.index is {index}; expected 0 to {size - 1}, as {array_name} has {size} values"
        )
