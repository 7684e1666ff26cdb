"""The interface of a navigation policy, and its implementation for a classifier."""

from typing import Protocol

from robonav_adv.arrays import Scores
from robonav_adv.models import Model, get_action_indices
from robonav_adv.models.policy_files.policy import PolicyModel
from robonav_adv.robot import Robot
from robonav_adv.robot.spaces import (
    ActionSpace,
    DiscreteActionSpace,
    Observation,
    ObservationSpace,
    PolicyState,
)


class Policy(Protocol):
    """Maps (batch, ...) observations to outputs. The caller stores the state."""

    observation_space: ObservationSpace

    @property
    def action_space(self) -> ActionSpace: ...

    def create_state(self, batch_size: int) -> PolicyState:
        """Return the state of `batch_size` robots at the start of an episode."""

    def compute_outputs(
        self, observation: Observation, state: PolicyState
    ) -> tuple[Scores, PolicyState]:
        """Return the (batch, output_count) outputs and the next state, without changing `state`."""

    def bind_observation(self, observation: Observation, state: PolicyState) -> Model:
        """Return the outputs as a function of `observation.ranges` alone, which attacks search."""


class ClassifierPolicy:
    """The stateless, discrete `Policy` whose outputs are the scores of `model`."""

    def __init__(self, model: Model, robot: Robot) -> None:
        self.model = model
        self.observation_space = ObservationSpace(robot.sensor_count)
        self.action_space = DiscreteActionSpace(robot.velocities, get_action_indices(model, robot))

    def create_state(self, batch_size: int) -> PolicyState:
        return {}

    def compute_outputs(
        self, observation: Observation, state: PolicyState
    ) -> tuple[Scores, PolicyState]:
        return self.model.compute_decision_scores(observation.ranges), state

    def bind_observation(self, observation: Observation, state: PolicyState) -> Model:
        return self.model


def create_policy(model: Model, robot: Robot) -> Policy:
    """Return the policy of a result of `load_model`."""
    return model.policy if isinstance(model, PolicyModel) else ClassifierPolicy(model, robot)
