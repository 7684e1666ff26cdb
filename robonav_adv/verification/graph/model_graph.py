"""The operator graph of a classifier or a policy file, and its inputs under a threat."""

from typing import Any, NamedTuple

import numpy as np

from robonav_adv.arrays import FloatArray, Frames
from robonav_adv.errors import InputError
from robonav_adv.models import Dense, Model, operators
from robonav_adv.models.graph.executor import GraphNetwork
from robonav_adv.models.graph.operator_graph import OperatorGraph, Value
from robonav_adv.models.onnx.interpreted_graph import GraphClassifier, Head, InterpretedGraph
from robonav_adv.models.policy_files.inputs import HISTORY, PREVIOUS_ACTION
from robonav_adv.models.policy_files.policy import NetworkPolicy, PolicyModel
from robonav_adv.robot import Threat
from robonav_adv.robot.spaces import PolicyState
from robonav_adv.verification.graph.input_set import InputSet, SensorLimit
from robonav_adv.verification.graph.propagation import RELAXATIONS
from robonav_adv.verification.input_domain import InputBox
from robonav_adv.verification.network import Interval, ReluNetwork

SCORES, FEEDBACK = "scores", "feedback"
"""The outputs of a `ModelGraph`. `FEEDBACK` is the next `previous_action`, if a term reads it."""


class ModelGraph(NamedTuple):
    graph: OperatorGraph
    resolution: float = 0.0
    """The margin between two scores above which the model's output head keeps their order."""


def build_model_graph(model: Model) -> ModelGraph:
    """Return the graph of `model`, or raise `InputError` with the reason why it has no bounds."""
    head = getattr(model, "head", Head())
    if isinstance(model, PolicyModel):
        inputs, outputs = _trace_policy(model.policy, model.name)
    elif isinstance(model, GraphClassifier):
        inputs, values = _trace_graph(model.unfolded_graph)
        outputs = {SCORES: values[model.OUTPUT]}
    elif isinstance(model, Dense):
        inputs = {"ranges": (value := Value(model.metadata.sensor_count))}
        for layer in model.unfolded_layers if isinstance(model, InterpretedGraph) else model.layers:
            value = _expand_sector_min(value.apply_layer(layer))
        outputs = {SCORES: value}
    else:
        raise _build_opaque_error(model.name)
    if head.saturation_limit < np.inf:
        outputs[SCORES] = outputs[SCORES].apply_clip(-head.saturation_limit, head.saturation_limit)
    graph = OperatorGraph.from_values(inputs, outputs)
    for node in graph.nodes:
        if type(node.operator) not in RELAXATIONS:
            name = type(node.operator).__name__
            raise InputError(
                f"{model.name} cannot be proved: its {name} operator has no linear relaxation; "
                "expected affine layers, convolutions, pooling and activations. "
                "Measure it with evaluate"
            )
    return ModelGraph(graph, head.resolution)


def _build_opaque_error(name: str) -> InputError:
    return InputError(
        f"{name} cannot be proved: it is Python code, or has an ONNX operator that only "
        "onnxruntime runs; expected an ONNX network with gradients. Measure it with evaluate"
    )


def _trace_policy(policy: NetworkPolicy, name: str) -> tuple[dict[str, Value], dict[str, Value]]:
    if policy.config.state:
        raise InputError(
            f"{name} cannot be proved: it is recurrent, with `state` {list(policy.config.state)}; "
            "expected a feed-forward policy. Measure it with evaluate"
        )
    if not isinstance(policy.network, GraphNetwork):
        raise _build_opaque_error(name)
    if policy.outputs_action_index:
        raise InputError(
            f"{name} cannot be proved: its output '{policy.config.output}' is an action index "
            "without scores; expected an output with one score for each action"
        )
    inputs, values = _trace_graph(policy.network.graph)
    outputs = {SCORES: values[policy.score_output]}
    if PREVIOUS_ACTION in policy.create_state(1):
        outputs[FEEDBACK] = values[policy.config.output]
    return inputs, outputs


def _trace_graph(graph: OperatorGraph) -> tuple[dict[str, Value], dict[str, Value]]:
    inputs = {name: Value(size) for name, size in graph.input_sizes.items()}
    values = list(inputs.values())
    for operator, sources, size in graph.nodes:
        operands = tuple(values[index] for index in sources)
        values.append(_expand_sector_min(Value(size, operator, operands)))
    return inputs, {name: values[index] for name, index in graph.outputs.items()}


def _expand_sector_min(value: Value) -> Value:
    """Return `value`, as a negated `SegmentMax` if its operator is a `SectorMin`."""
    if not isinstance(value.operator, operators.SectorMin):
        return value
    (source,), size = value.inputs, value.size
    terms = source.select_units(np.arange(source.size).repeat(size))
    terms = terms.apply_scale(-1, -value.operator.offsets.T.ravel())
    return terms.apply_operator(operators.SegmentMax(source.size), size=size).apply_scale(-1)


def build_input_set(
    model: Model,
    ranges: Frames,
    threat: Threat,
    *,
    perturb_history: bool = True,
    previous_action: Interval | None = None,
) -> InputSet:
    """Return the graph inputs of `model` when `threat` applies to (frames, sensors) `ranges`.

    A `PolicyModel` is bound to the clean state of each frame, in which the bounds `previous_action`
    replace that entry. Each input is a monotonic function of one reading or action, also in
    float32, so the policy's own encoding of the bounds encloses it.
    """
    box, sensor_count = _build_box(ranges, threat), ranges.shape[1]
    if not isinstance(model, PolicyModel):
        arrays, readings = [box.clean, box.lower, box.upper], np.arange(sensor_count)
    else:
        lower_state, upper_state = dict(model.state), dict(model.state)
        if perturb_history and (history := model.state.get(HISTORY)) is not None:
            history_box = _build_box(history.reshape(-1, sensor_count), threat)
            lower_state[HISTORY] = history_box.lower.reshape(history.shape)
            upper_state[HISTORY] = history_box.upper.reshape(history.shape)
        if previous_action:
            lower_state[PREVIOUS_ACTION], upper_state[PREVIOUS_ACTION] = previous_action
        ends = [
            _encode_inputs(model, box.lower, lower_state),
            _encode_inputs(model, box.upper, upper_state),
        ]
        arrays = [_encode_inputs(model, ranges, model.state), np.min(ends, 0), np.max(ends, 0)]
        readings = _map_readings(model.policy, sensor_count)
    limit = SensorLimit(box.max_sensors, sensor_count, readings) if box.max_sensors else None
    return InputSet(arrays[0], arrays[1], arrays[2], limit)


def _build_box(ranges: Any, threat: Threat) -> InputBox:
    return InputBox.from_region(threat.build_region(ranges), ReluNetwork((), ()))


def _encode_inputs(model: PolicyModel, ranges: FloatArray, state: PolicyState) -> FloatArray:
    observation = model.observation._replace(ranges=ranges.astype(np.float32))
    tensors = model.policy.build_inputs(observation, state)
    return np.hstack([tensors[name] for name in model.policy.network.input_sizes]).astype(float)


def _map_readings(policy: NetworkPolicy, sensor_count: int) -> Any:
    """Return `SensorLimit.readings`."""
    readings = {name: np.full(size, -1) for name, size in policy.network.input_sizes.items()}
    for block in policy.encoder.range_blocks:
        for age, columns in enumerate(reversed(block.frame_columns)):
            readings[block.name][columns] = (
                age * sensor_count + np.arange(sensor_count)[block.beams]
            )
    return np.concatenate(list(readings.values()))
