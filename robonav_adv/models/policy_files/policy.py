"""The `Policy` that a policy file defines, and its view as a function of the newest frame."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from robonav_adv.arrays import FloatArray, Frames, IndexArray, Scores
from robonav_adv.errors import InputError
from robonav_adv.models.classifier import DifferentiableModel, Model, VjpFunction
from robonav_adv.models.metadata import ModelMetadata
from robonav_adv.models.network import DifferentiableNetwork, Network, Tensors
from robonav_adv.models.policy_files.inputs import (
    GOAL_SOURCES,
    HISTORY,
    PREVIOUS_ACTION,
    FixedInputs,
    InputEncoder,
)
from robonav_adv.models.policy_files.schema import ContinuousAction, PolicyFile
from robonav_adv.models.policy_files.validation import get_score_output
from robonav_adv.robot import Robot
from robonav_adv.robot.spaces import (
    ActionSpace,
    ContinuousActionSpace,
    DiscreteActionSpace,
    Observation,
    ObservationSpace,
    PolicyState,
)


class NetworkPolicy:
    """Runs `network` on the inputs that `config` describes. `validate_policy` accepts all three."""

    def __init__(
        self, config: PolicyFile, network: Network, robot: Robot, name: str, path: Path
    ) -> None:
        self.config, self.network, self.path = config, network, path
        output_size = network.output_sizes[config.output]
        self.encoder = InputEncoder(config, robot.sensor_count, output_size)
        self._sources = {term.source for term in config.terms}
        self._history_length = max(term.history for term in config.terms)
        self.observation_space = ObservationSpace(
            robot.sensor_count, bool(self._sources & {*GOAL_SOURCES}), "velocity" in self._sources
        )
        self.action_space: ActionSpace
        if config.action is None:
            self.action_space = DiscreteActionSpace(robot.velocities, np.arange(len(robot.actions)))
        else:
            self.action_space = _build_action_space(config.action, output_size, robot)
        classes = robot.action_names if config.action is None else ()
        range_limits = (robot.min_range, robot.max_range)
        self.metadata = ModelMetadata(name, classes, robot.sensor_count, range_limits=range_limits)
        self.score_output = get_score_output(config, network)
        """The network's output that the policy returns: `output`, or its logits."""
        self.outputs_action_index = bool(classes) and network.output_sizes[self.score_output] == 1
        """The network has only an action index, and the policy's outputs are one-hot."""
        is_integer = self.score_output in network.integer_outputs
        self._has_gradients = isinstance(network, DifferentiableNetwork) and not is_integer

    def create_state(self, batch_size: int) -> PolicyState:
        sizes = {name: self.network.input_sizes[name] for name in self.config.state}
        if "previous_action" in self._sources:
            sizes[PREVIOUS_ACTION] = self.network.output_sizes[self.config.output]
        state = {name: np.zeros((batch_size, size), np.float32) for name, size in sizes.items()}
        if self._history_length > 1:
            # NaN stands for the first frame, which is not known yet.
            shape = (batch_size, self._history_length - 1, self.metadata.sensor_count)
            state[HISTORY] = np.full(shape, np.nan, np.float32)
        return state

    def compute_outputs(
        self, observation: Observation, state: PolicyState
    ) -> tuple[Scores, PolicyState]:
        outputs = self.network.compute_outputs(self.build_inputs(observation, state))
        next_state = {name: outputs[source] for name, source in self.config.state.items()}
        if PREVIOUS_ACTION in state:
            next_state[PREVIOUS_ACTION] = outputs[self.config.output]
        if HISTORY in state:
            newest, older = observation.ranges[:, None], state[HISTORY][:, 1:]
            frames = [np.where(np.isnan(older), newest, older), newest]
            next_state[HISTORY] = np.concatenate(frames, axis=1, dtype=np.float32)
        return self.select_scores(outputs), next_state

    def bind_observation(self, observation: Observation, state: PolicyState) -> "PolicyModel":
        model_class = DifferentiablePolicyModel if self._has_gradients else PolicyModel
        fixed_inputs = self.encoder.build_fixed_inputs(observation, state)
        return model_class(self, observation, state, self.metadata, fixed_inputs)

    def build_inputs(self, observation: Observation, state: PolicyState) -> Tensors:
        """Return the network's inputs for a batch of observations."""
        fixed_inputs = self.encoder.build_fixed_inputs(observation, state)
        return self.encoder.insert_ranges(fixed_inputs, observation.ranges)

    def select_scores(self, outputs: Tensors) -> Scores:
        """Return the policy's outputs for the network's. An invalid action index gives NaN."""
        output = outputs[self.score_output]
        if not self.outputs_action_index:
            return output
        is_selected = output == np.arange(len(self.metadata.classes))
        is_valid = is_selected.any(axis=1, keepdims=True)
        return np.where(is_valid, is_selected, np.nan).astype(np.float32)


def _build_action_space(
    action: ContinuousAction, output_size: int, robot: Robot
) -> ContinuousActionSpace:
    terms = list(action.terms.values())
    weights = np.zeros((output_size, 2))
    for column, term in enumerate(terms):
        if term.index is not None:
            weights[term.index, column] = term.scale
    bounds = np.transpose([term.clip or (-np.inf, np.inf) for term in terms])
    return ContinuousActionSpace(
        weights,
        np.array([term.offset for term in terms]),
        bounds if np.isfinite(bounds).any() else None,
        robot.wheelbase if action.steering else None,
    )


@dataclass(eq=False)
class PolicyModel(Model):
    """`policy` as a function of the newest frame. Its other inputs are fixed for each row.

    It accepts any multiple of the rows of `observation`, which then repeat in the same order.
    """

    policy: NetworkPolicy
    observation: Observation
    state: PolicyState
    metadata: ModelMetadata
    fixed_inputs: FixedInputs = field(repr=False)
    clip_margin: float = 0.0
    """Metres beyond a `clip` bound within which a reading gets the gradient at that bound.

    An attack sets it to its epsilon, because such a reading can be moved into the unclipped range.
    """

    def bind_goal(self, goal: ArrayLike, velocity: ArrayLike = (0.0, 0.0)) -> "PolicyModel":
        """Return the model of frames that each start an episode with `goal` and `velocity`.

        Args:
            goal: (2,) or (frame_count, 2) metres ahead and left of the robot.
            velocity: (2,) or (frame_count, 2) m/s and rad/s.
        """
        goals, velocities = _to_pairs("goal", goal), _to_pairs("velocity", velocity)
        if 1 != len(goals) != len(velocities) != 1:
            raise InputError(f"velocity has {len(velocities)} rows; expected 1 or {len(goals)}")
        goals, velocities = np.broadcast_arrays(goals, velocities)
        ranges = np.ones((len(goals), self.metadata.sensor_count), np.float32)
        state = self.policy.create_state(len(goals))
        model = self.policy.bind_observation(Observation(ranges, goals, velocities), state)
        return model.replace_metadata(self.metadata)

    def select_rows(self, rows: IndexArray) -> "PolicyModel":
        if len(self.observation.ranges) == 1:
            return self
        rows = rows % len(self.observation.ranges)
        return replace(
            self,
            observation=self.observation.select_rows(rows),
            state={name: array[rows] for name, array in self.state.items()},
            fixed_inputs=self.fixed_inputs.select_rows(rows),
        )

    def compute_scores(self, ranges: Frames) -> Scores:
        inputs = self.policy.encoder.insert_ranges(self._repeat_inputs(len(ranges)), ranges)
        return self.policy.select_scores(self.policy.network.compute_outputs(inputs))

    def _repeat_inputs(self, frame_count: int) -> FixedInputs:
        row_count = len(self.observation.ranges)
        if frame_count == row_count:
            return self.fixed_inputs
        if frame_count % row_count:
            expected = f"a multiple of {row_count}, the number of goals"
            raise InputError(f"ranges has {frame_count} frames; expected {expected}")
        return self.fixed_inputs.select_rows(np.arange(frame_count) % row_count)


class DifferentiablePolicyModel(PolicyModel, DifferentiableModel):
    """A `PolicyModel` whose network has gradients."""

    def compute_vjp(self, ranges: Frames) -> tuple[Scores, VjpFunction]:
        policy, fixed_inputs = self.policy, self._repeat_inputs(len(ranges))
        network: DifferentiableNetwork = policy.network  # type: ignore[assignment]
        inputs = policy.encoder.insert_ranges(fixed_inputs, ranges)
        outputs, vjp = network.compute_vjp(inputs, policy.score_output, policy.encoder.range_inputs)
        encoder = policy.encoder
        slopes = [block.compute_slopes(ranges, self.clip_margin) for block in encoder.range_blocks]

        def compute_gradient(output_gradient: Scores) -> Frames:
            return encoder.compute_range_gradient(fixed_inputs, slopes, vjp(output_gradient))

        return outputs, compute_gradient


def get_continuous_space(model: Model) -> ContinuousActionSpace | None:
    """Return the action space of a continuous policy, or None for a discrete one."""
    space = model.policy.action_space if isinstance(model, PolicyModel) else None
    return space if isinstance(space, ContinuousActionSpace) else None


def _to_pairs(name: str, values: ArrayLike) -> FloatArray:
    expected = "finite values of shape (2,) or (frame_count, 2)"
    try:
        pairs = np.array(values, float, ndmin=2)
    except (TypeError, ValueError):
        pairs = np.empty(0)
    if pairs.shape[1:] != (2,) or not pairs.size or not np.isfinite(pairs).all():
        raise InputError(f"{name} is {str(values)[:60]}; expected {expected}")
    return pairs
