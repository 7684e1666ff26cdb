"""Closed-loop training, and the built-in policy that it produced."""

import numpy as np
import pytest
import torch
from torch import nn

import robonav_adv as ra
from robonav_adv.models.load import find_builtin_file
from robonav_adv.models.policy_files.schema import PolicyFile
from robonav_adv.robot.kinematics import integrate_poses
from robonav_adv.simulation import load_room
from robonav_adv.simulation.config import ScenarioOptions, create_environment
from robonav_adv.simulation.rollout import run_rollout
from robonav_adv.training.config import TrainingConfig
from robonav_adv.training.cost_map import CostMap
from robonav_adv.training.differentiable_rollout import attach_gradients, record_window
from robonav_adv.training.policy_trainer import train_policy
from robonav_adv.yaml_file import read_yaml

ROBOT = ra.load_robot("turtlebot3_burger")


def create_goal_environment(room):
    return create_environment(ScenarioOptions(), load_room(room), ROBOT, needs_goal=True)


@pytest.mark.slow
@pytest.mark.parametrize("room", ["corridor", "furnished", "arena"])
def test_navigator_reaches_90_of_100_goals_without_collision(room, shared):
    environment = create_goal_environment(
        shared / "policies/arena.yaml" if room == "arena" else room
    )
    policy, goal_count = ra.load_model("navigator").policy, 0
    for step in run_rollout(environment, environment.reset(range(100)), policy, 600):
        assert not step.next_state.collided.any()
        goal_count += step.next_state.reached_goal.sum()
    assert goal_count >= 90


def test_simulate_uses_robot_of_navigator_by_default():
    result = ra.simulate(
        model="navigator", room="rectangle", attack="none", episodes=2, duration=30
    )
    assert result.summary["results"][0]["goals_reached"] == 2


def test_navigator_error_names_its_robot_for_other_sensors():
    with pytest.raises(ra.InputError, match=r"24 sensors.*expected turtlebot3_burger"):
        ra.load_model("navigator", robot="scitos_g5")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"model": "navigator"}, "navigator is a policy"), ({}, "has 0 `actions`; expected 2")],
)
def test_train_rejects_policy_and_robot_without_actions(options, message, uci_path, tmp_path):
    with pytest.raises(ra.InputError, match=message):
        ra.train(uci_path, robot=ROBOT, out=tmp_path / "model.onnx", **options)


def test_pose_gradient_matches_finite_differences():
    environment, policy = create_goal_environment("rectangle"), ra.load_model("navigator").policy
    state = environment.reset(range(3))
    window = record_window(environment, state, policy, 6)
    outputs = policy.compute_outputs(window.observations.flatten_rows(), {})[0]
    commands = policy.action_space.to_velocity(outputs).reshape(6, 3, 2)
    direction = np.random.default_rng(0).normal(size=commands.shape)

    def integrate_commands(step_size):
        poses = state.poses
        for command in commands + step_size * direction:
            poses = integrate_poses(poses, *command.T, 0.2)
        return poses

    tensor = torch.tensor(commands, requires_grad=True)
    final_poses = attach_gradients(window, tensor, 0.2)[-1]
    assert final_poses.detach().numpy() == pytest.approx(integrate_commands(0), abs=1e-4)
    final_poses.sum().backward()
    expected = (integrate_commands(1e-6) - integrate_commands(0)).sum() / 1e-6
    assert (tensor.grad.numpy() * direction).sum() == pytest.approx(expected, abs=0.01)


def test_cost_map_equals_distances_in_open_floor():
    cost_map = CostMap(load_room("rectangle"), 0.1, np.random.default_rng(0))
    episodes = np.arange(8)
    points = torch.tensor([2.0, 1.5]).expand(1, 8, 2)
    clearances, costs = cost_map.interpolate_values(points, episodes)
    distances = np.hypot(*(cost_map.get_scenarios(episodes)[:, 3:] - [2, 1.5]).T)
    assert clearances[0].numpy() == pytest.approx(1.4, abs=1e-3)
    assert costs[0].numpy() == pytest.approx(distances, rel=0.03, abs=0.08)


@pytest.mark.slow
def test_train_policy_learns_to_turn_toward_goal():
    torch.manual_seed(0)
    module, policy_file = nn.Linear(147, 2), read_yaml(find_builtin_file("navigator"), PolicyFile)
    nn.init.zeros_(module.weight)
    config = TrainingConfig(epochs=8, learning_rate=0.01, seed=0)
    train_policy(module, policy_file, ROBOT, config, 3)
    # The last input is goal_angle_sin, and the second output is the turn rate.
    assert module.weight[1, -1] > 0.03
