"""Training of a goal-seeking policy by backpropagation through the motion model in random rooms."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from robonav_adv.models.network import Network, Tensors
from robonav_adv.models.policy_files.inputs import InputEncoder
from robonav_adv.models.policy_files.policy import NetworkPolicy
from robonav_adv.models.policy_files.schema import PolicyFile
from robonav_adv.robot import Robot
from robonav_adv.robot.spaces import ContinuousActionSpace
from robonav_adv.simulation.environment import Environment, EnvironmentState
from robonav_adv.training.config import TrainingConfig
from robonav_adv.training.cost_map import CostMap
from robonav_adv.training.differentiable_rollout import attach_gradients, record_window
from robonav_adv.training.loop import configure_torch, optimize_module
from robonav_adv.training.random_rooms import generate_room

OUTPUT_SIZE = 2
WINDOW_STEPS, ROOMS_PER_UPDATE, ROBOTS_PER_ROOM = 12, 3, 64
MAX_EPISODE_SECONDS = 60.0
LOOKAHEAD_DISTANCE = 0.1
"""The path cost is taken this many metres ahead, so that a robot at rest learns to turn."""
SAFE_CLEARANCE, CLEARANCE_WEIGHT, SATURATION_WEIGHT = 0.2, 100.0, 0.002


class _ModuleNetwork(Network):
    """The current weights of `module`, followed by tanh, as the network of `config`."""

    def __init__(self, module: torch.nn.Module, config: PolicyFile, robot: Robot) -> None:
        self._module, self._output_name = module, config.output
        self.input_sizes = InputEncoder(config, robot.sensor_count, OUTPUT_SIZE).input_sizes
        self.output_sizes = {config.output: OUTPUT_SIZE}

    def compute_logits(self, inputs: Tensors) -> torch.Tensor:
        arguments = [torch.from_numpy(inputs[name]) for name in self.input_sizes]
        logits: torch.Tensor = self._module(*arguments)
        return logits

    @torch.no_grad()
    def compute_outputs(self, inputs: Tensors) -> Tensors:
        return {self._output_name: self.compute_logits(inputs).tanh().numpy()}


class _TrainingRoom:
    """A random room with `ROBOTS_PER_ROOM` robots, whose episodes span several windows."""

    def __init__(self, robot: Robot, rng: np.random.Generator) -> None:
        room = generate_room(rng)
        self._cost_map = CostMap(room, robot.radius, rng)
        seed = int(rng.integers(2**31))
        self._environment = Environment(room, robot, seed, scenarios=self._cost_map)
        self._state = self._environment.reset(np.arange(ROBOTS_PER_ROOM))
        self._episode_count = ROBOTS_PER_ROOM

    def compute_loss(self, policy: NetworkPolicy, network: _ModuleNetwork) -> torch.Tensor:
        """Advance the robots by one window. Return its mean path cost and clearance penalty."""
        episodes, rate = self._state.episodes, self._environment.robot.rate
        window = record_window(self._environment, self._state, policy, WINDOW_STEPS)
        self._replace_ended_robots(window.final_state)
        logits = network.compute_logits(policy.build_inputs(window.observations.flatten_rows(), {}))
        space = policy.action_space
        assert isinstance(space, ContinuousActionSpace)
        weights, offsets = logits.new_tensor(space.weights), logits.new_tensor(space.offsets)
        commands = logits.tanh() @ weights + offsets
        poses = attach_gradients(window, commands.view(WINDOW_STEPS, -1, 2), 1 / rate)
        directions = torch.stack([poses[..., 2].cos(), poses[..., 2].sin()], -1)
        points = poses[..., :2] + LOOKAHEAD_DISTANCE * directions
        clearances = self._cost_map.interpolate_values(poses[..., :2], episodes)[0]
        path_costs = self._cost_map.interpolate_values(points, episodes)[1]
        costs = path_costs + CLEARANCE_WEIGHT * (SAFE_CLEARANCE - clearances).relu() ** 2
        # A saturated tanh has no gradient.
        penalty = SATURATION_WEIGHT * logits.square().mean()
        return (costs * torch.from_numpy(window.is_active)).mean() + penalty

    def _replace_ended_robots(self, state: EnvironmentState) -> None:
        seconds = state.steps / self._environment.robot.rate
        self._state = state = state.select_robots(seconds < MAX_EPISODE_SECONDS)
        if count := ROBOTS_PER_ROOM - len(state.poses):
            new_state = self._environment.reset(self._episode_count + np.arange(count))
            self._episode_count += count
            pairs = zip(state, new_state, strict=True)
            self._state = EnvironmentState._make(map(np.concatenate, pairs))


@configure_torch()
def train_policy(
    module: torch.nn.Module,
    policy_file: PolicyFile,
    robot: Robot,
    config: TrainingConfig,
    room_count: int,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> None:
    """Train `module` in place. An epoch is one window in each of `room_count` random rooms.

    `policy_file` must be stateless, with unclipped `linear` and `angular` terms.
    Its output is the tanh of that of `module`.
    """
    rng, network = np.random.default_rng(config.seed), _ModuleNetwork(module, policy_file, robot)
    policy = NetworkPolicy(policy_file, network, robot, "policy", Path())
    rooms = [_TrainingRoom(robot, rng) for _ in range(room_count)]

    def iterate_losses(epoch: int) -> Iterator[torch.Tensor]:
        for indices in np.array_split(rng.permutation(room_count), room_count // ROOMS_PER_UPDATE):
            yield torch.stack([rooms[i].compute_loss(policy, network) for i in indices]).mean()

    assert config.learning_rate
    optimize_module(module, iterate_losses, config, config.learning_rate, report_progress)
