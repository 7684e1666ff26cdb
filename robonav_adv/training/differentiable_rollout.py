"""Rollouts in the simulator whose poses have gradients with respect to the commands.

The values are the simulator's. The gradient is that of the unicycle model: none passes through the
sensor, the actuator limits or the policy's later inputs.
"""

from typing import NamedTuple

import numpy as np
import torch

from robonav_adv.arrays import BoolArray, FloatArray, Frames
from robonav_adv.models.policy import Policy
from robonav_adv.robot.kinematics import to_robot_frame
from robonav_adv.robot.spaces import Observation
from robonav_adv.simulation.environment import Environment, EnvironmentState
from robonav_adv.simulation.rollout import run_rollout


class RolloutWindow(NamedTuple):
    """Consecutive steps of a batch of robots. The leading axes are (steps, robots)."""

    observations: Observation
    """What the policy received, with the pose before each step."""
    next_poses: FloatArray
    is_active: BoolArray
    """False after a robot's episode has ended. Such entries are arbitrary finite values."""
    final_state: EnvironmentState
    """The robots that are still active after the last step."""


def record_window(
    environment: Environment, state: EnvironmentState, policy: Policy, step_count: int
) -> RolloutWindow:
    """Drive the stateless `policy` from `state` for `step_count` steps."""
    shape = (step_count, len(state.poses))
    ranges: Frames = np.zeros((*shape, environment.robot.sensor_count), np.float32)
    poses = np.repeat(state.poses[None], step_count + 1, axis=0)
    velocities = np.repeat(state.velocities[None], step_count + 1, axis=0)
    is_active, rows, final_state = np.zeros(shape, bool), np.arange(shape[1]), state
    for index, step in enumerate(run_rollout(environment, state, policy, step_count)):
        final_state = step.next_state
        ranges[index, rows], is_active[index, rows] = step.attacked, True
        poses[index + 1 :, rows] = final_state.poses
        velocities[index + 1, rows] = final_state.velocities
        rows = rows[~final_state.ended]
    goals = to_robot_frame(poses[:-1], state.goals)
    observations = Observation(ranges, goals, velocities[:-1], pose=poses[:-1])
    final_state = final_state.select_robots(~final_state.ended)
    return RolloutWindow(observations, poses[1:], is_active, final_state)


def attach_gradients(window: RolloutWindow, commands: torch.Tensor, period: float) -> torch.Tensor:
    """Return `window.next_poses` as a function of the (steps, robots, 2) `commands`.

    `commands` are the m/s and rad/s that the window executed, each for `period` seconds.
    """
    poses = torch.tensor(window.next_poses, dtype=torch.float32)
    distances, turns = (commands * period * torch.from_numpy(window.is_active)[..., None]).unbind(
        -1
    )
    headings = _replace_values(turns.cumsum(0), poses[..., 2])
    bearings = headings - turns / 2
    displacements = distances[..., None] * torch.stack([bearings.cos(), bearings.sin()], -1)
    positions = _replace_values(displacements.cumsum(0), poses[..., :2])
    return torch.cat([positions, headings[..., None]], -1)


def _replace_values(tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Return `values` with the gradient of `tensor`."""
    return values + (tensor - tensor.detach())
