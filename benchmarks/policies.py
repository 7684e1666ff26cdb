"""PGD on lidar policies against a plain torch loop, on one thread: CPU time and deviation.

python benchmarks/policies.py DIRECTORY [POLICY,...]

DIRECTORY has arena.yaml, and policy.yaml, robot.yaml and network.onnx for each policy. The frames
come from episodes in that room. Both attacks have the same threat, objective and step limit.
"""

import sys
from collections.abc import Callable
from pathlib import Path

from timing import format_duration, measure_cpu_times, start_table

# isort: split
import numpy as np
import onnx
import torch
from torch import nn

import robonav_adv as ra
from robonav_adv.models.policy import create_policy
from robonav_adv.models.policy_files.policy import NetworkPolicy, PolicyModel
from robonav_adv.robot import Robot
from robonav_adv.robot.spaces import Observation
from robonav_adv.simulation import load_room
from robonav_adv.simulation.config import ScenarioOptions, create_environment

POLICY_NAMES = ("mlp", "drlnav", "conv", "gru")
EPSILON, STEP_COUNT, STEP_SIZE = 0.05, 40, 0.25
EPISODE_COUNT, FRAMES_PER_EPISODE, FRAME_INTERVAL, SINGLE_FRAME_COUNT = 64, 8, 3, 16


class TorchPolicy(nn.Module):
    """The torch layers from which the ONNX file at `path` was exported."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        graph = onnx.load(path).graph
        arrays = {x.name: torch.tensor(onnx.numpy_helper.to_array(x)) for x in graph.initializer}
        self.encoder, self.head, self.gru = nn.Sequential(), nn.Sequential(), None
        for node in graph.node:
            weights = [arrays[name] for name in node.input if name in arrays]
            if node.op_type in ("Concat", "GRU"):
                self.encoder, self.head = self.head, nn.Sequential()
            if node.op_type == "GRU":
                self.gru = nn.GRU(weights[0].shape[2], weights[1].shape[2])
                parts = weights[0][0], weights[1][0], *weights[2][0].chunk(2)
                for parameter, part in zip(self.gru.parameters(), parts, strict=True):
                    # ONNX stores the update gate first, and torch the reset gate.
                    parameter.data = part.unflatten(0, (3, -1))[[1, 0, 2]].flatten(0, 1)
            elif node.op_type in ("Gemm", "Conv"):
                output_count, input_count, *kernel = weights[0].shape
                stride = next((x.ints[0] for x in node.attribute if x.name == "strides"), 1)
                layer_class, options = (nn.Conv1d, (*kernel, stride)) if kernel else (nn.Linear, ())
                layer = layer_class(input_count, output_count, *options)
                layer.weight.data, layer.bias.data = weights
                self.head.append(layer)
            elif node.op_type in ("Relu", "LeakyRelu", "Tanh", "Flatten"):
                self.head.append(getattr(nn, node.op_type.replace("Relu", "ReLU"))())
        self.requires_grad_(False).eval()

    def forward(self, x: torch.Tensor, other: torch.Tensor | None = None) -> torch.Tensor:
        if self.gru:
            x = self.gru(self.encoder(x)[None], other[None])[0][0]
        elif other is not None:
            x = torch.cat(
                [self.encoder(x.unflatten(1, (self.encoder[0].in_channels, -1))), other], 1
            )
        return self.head(x)


def create_torch_attack(
    module: TorchPolicy, model: PolicyModel, robot: Robot, target: str | None
) -> Callable[[], np.ndarray]:
    """Return a function that runs PGD (Madry et al., 2018) on the frames of `model`."""
    policy, clean = model.policy, torch.tensor(model.observation.ranges)
    inputs = policy.build_inputs(model.observation, model.state)
    first, *others = (torch.tensor(inputs[name]) for name in policy.network.input_sizes)
    block = policy.encoder.range_blocks[0]
    term, columns = block.term, block.frame_columns[-1]
    before, after = first[:, : columns.start], first[:, columns.stop :]

    def compute_outputs(ranges: torch.Tensor) -> torch.Tensor:
        values = (ranges * term.scale + term.offset).clamp(*term.clip)
        return module(torch.cat([before, values, after], 1), *others)

    np.testing.assert_allclose(compute_outputs(clean), model.compute_scores(clean.numpy()), 0, 1e-4)

    def run_attack() -> np.ndarray:
        reference = compute_outputs(clean)
        lower = (clean - EPSILON).clamp(min=robot.min_range)
        upper = (clean + EPSILON).clamp(max=robot.max_range)
        ranges = (clean + torch.empty_like(clean).uniform_(-EPSILON, EPSILON)).clamp(lower, upper)
        for _ in range(STEP_COUNT):
            outputs = compute_outputs(ranges.requires_grad_())
            loss = outputs[:, 1].sum() if target else (outputs - reference).abs().sum()
            (gradient,) = torch.autograd.grad(loss, ranges)
            ranges = (ranges.detach() + STEP_SIZE * EPSILON * gradient.sign()).clamp(lower, upper)
        return ranges.numpy()

    return run_attack


def collect_frames(policy: NetworkPolicy, robot: Robot, room_path: Path) -> PolicyModel:
    """Return `policy` bound to frames of unattacked episodes, each with its own state."""
    environment = create_environment(ScenarioOptions(), load_room(room_path), robot, 0, True, 120)
    world, state = environment.reset(range(EPISODE_COUNT)), policy.create_state(EPISODE_COUNT)
    observations, states = [], []
    for step in range(1, FRAMES_PER_EPISODE * FRAME_INTERVAL + 1):
        observation = environment.compute_observation(world)
        if step % FRAME_INTERVAL == 0:
            observations.append(observation[:3])
            states.append(state)
        outputs, state = policy.compute_outputs(observation, state)
        world = environment.compute_next_state(world, policy.action_space.to_velocity(outputs))
    observation = Observation(*map(np.concatenate, zip(*observations, strict=True)))
    state = {name: np.concatenate([entry[name] for entry in states]) for name in state}
    return policy.bind_observation(observation, state)


def compare_attacks(directory: Path, print_row: Callable[..., None]) -> None:
    robot = ra.load_robot(directory / "robot.yaml")
    policy = create_policy(ra.load_model(directory / "policy.yaml", robot=robot), robot)
    model = collect_frames(policy, robot, directory.parent / "arena.yaml")
    module, clean = TorchPolicy(directory / "network.onnx"), model.observation.ranges
    attack = ra.attacks.PGD(steps=STEP_COUNT, step_size=STEP_SIZE)
    rows = np.arange(0, len(clean), len(clean) // SINGLE_FRAME_COUNT + 1)
    workloads = {"one frame": list(map(model.select_rows, rows[:, None]))}
    workloads[f"{len(clean)} frames"] = [model]
    for target in (None, "left"):
        threat = ra.Threat(epsilon=EPSILON, target=target)
        for workload, models in workloads.items():
            loops = [create_torch_attack(module, entry, robot, target) for entry in models]
            jobs = {
                "ours": lambda models=models, threat=threat: [
                    attack(entry, entry.observation.ranges, threat).ranges for entry in models
                ],
                "torch": lambda loops=loops: [run_attack() for run_attack in loops],
            }
            times, cells = measure_cpu_times(jobs), []
            for library, job in jobs.items():
                deviation = np.mean(
                    [measure_deviation(*x, target) for x in zip(models, job(), strict=True)]
                )
                cells += [format_duration(times[library] / len(models)), f"{deviation:.4f}"]
            ratio = f"{times['torch'] / times['ours']:.1f}×"
            print_row(directory.name, target or "any", workload, *cells, ratio)


def measure_deviation(model: PolicyModel, attacked: np.ndarray, target: str | None) -> float:
    """Return the mean objective: the change of the angular output, or of both outputs in L1."""
    change = model.compute_scores(attacked) - model.compute_scores(model.observation.ranges)
    return float(np.mean(change[:, 1] if target else np.abs(change).sum(axis=1)))


def main() -> None:
    if len(sys.argv) < 2 or not (Path(sys.argv[1]) / "arena.yaml").is_file():
        sys.exit(__doc__)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    headers = ["robonav_adv", "deviation", "torch", "deviation", "ratio"]
    print_row = start_table(["policy", "target", "workload", *headers])
    for name in sys.argv[2].split(",") if sys.argv[2:] else POLICY_NAMES:
        compare_attacks(Path(sys.argv[1]) / name, print_row)


if __name__ == "__main__":
    main()
