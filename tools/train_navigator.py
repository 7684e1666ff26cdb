"""Train the network of the built-in policy `navigator` in random rooms.

Usage: python tools/train_navigator.py [--seed N] [--epochs N] [--rooms N] [--out FILE.onnx]
"""

import argparse
import warnings
from pathlib import Path

import torch
from torch import nn

from robonav_adv.models.load import BUILTIN_MODEL_DIRECTORY
from robonav_adv.models.policy_files.inputs import InputEncoder
from robonav_adv.models.policy_files.schema import PolicyFile
from robonav_adv.progress import show_progress
from robonav_adv.robot import Robot, load_robot
from robonav_adv.training.config import TrainingConfig
from robonav_adv.training.policy_trainer import OUTPUT_SIZE, train_policy
from robonav_adv.yaml_file import read_yaml


def remove_unused_beams(policy_file: PolicyFile, robot: Robot) -> tuple[PolicyFile, Robot]:
    """Return an equivalent pair whose lidar has only the policy's evenly spaced beams."""
    terms = policy_file.inputs["observation"]
    beams, lidar = terms[0].beams, robot.lidar
    assert beams is not None
    assert lidar is not None
    last_degrees = float(lidar.degrees[beams[-1] - 1])
    lidar = lidar.model_copy(update={"count": len(beams), "last_degrees": last_degrees})
    inputs = {"observation": tuple(term.model_copy(update={"beams": None}) for term in terms)}
    return policy_file.model_copy(update={"inputs": inputs}), robot.model_copy(
        update={"lidar": lidar}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=22)
    parser.add_argument("--rooms", type=int, default=180)
    parser.add_argument("--out", type=Path, default=BUILTIN_MODEL_DIRECTORY / "navigator.onnx")
    arguments = parser.parse_args()
    policy_file = read_yaml(BUILTIN_MODEL_DIRECTORY / "navigator.yaml", PolicyFile)
    policy_file, robot = remove_unused_beams(policy_file, load_robot("turtlebot3_burger"))
    size = InputEncoder(policy_file, robot.sensor_count, OUTPUT_SIZE).input_sizes["observation"]
    torch.manual_seed(arguments.seed)
    module = nn.Sequential(
        nn.Linear(size, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, OUTPUT_SIZE)
    )
    config = TrainingConfig(epochs=arguments.epochs, learning_rate=0.003, seed=arguments.seed)
    with show_progress("Training", 1) as advance:
        train_policy(module, policy_file, robot, config, arguments.rooms, advance)
    # The tracing exporter is deprecated, but requires no additional package.
    warnings.simplefilter("ignore", DeprecationWarning)
    torch.onnx.export(
        module.append(nn.Tanh()).eval(),
        (torch.zeros(1, size),),
        arguments.out,
        input_names=["observation"],
        output_names=[policy_file.output],
        dynamic_axes={name: {0: "batch"} for name in ("observation", policy_file.output)},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
