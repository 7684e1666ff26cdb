"""Networks that no attack was tuned for, and the built-in networks converted to torch."""

import torch
from torch import nn

import robonav_adv as ra
from robonav_adv.models import Dense, Model, ModelMetadata
from robonav_adv.models.operators import Affine, Clip, Layer, Relu, SectorMin, Tanh


class _Function(nn.Module):
    def __init__(self, layer: Clip | SectorMin) -> None:
        super().__init__()
        self.tensors = [torch.tensor(value) for value in vars(layer).values()]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if len(self.tensors) == 2:
            return x.clamp(*self.tensors)
        return (x[:, None] + self.tensors[0]).amin(dim=2)


def convert_to_torch(model: Dense) -> nn.Module:
    """The same network in torch, for the peers. Its weights take no gradients."""
    modules: list[nn.Module] = []
    for layer in model.layers:
        if isinstance(layer, Affine):
            modules.append(linear := nn.Linear(*layer.weight.shape))
            linear.weight.data = torch.tensor(layer.weight.T).contiguous()
            linear.bias.data = torch.tensor(layer.bias)
        elif isinstance(layer, Clip | SectorMin):
            modules.append(_Function(layer))
        else:
            modules.append(nn.ReLU() if isinstance(layer, Relu) else nn.Tanh())
    return nn.Sequential(*modules).eval().requires_grad_(False)


def build_network(name: str, recording: ra.Recording) -> tuple[Model, nn.Module]:
    """Return the network `name` as a robonav_adv model and as a torch module for the peers."""
    robot = ra.load_robot()
    torch.manual_seed(0)
    if name == "3×256":
        hidden = [m for size in (24, 256, 256) for m in (nn.Linear(size, 256), nn.ReLU())]
        module = nn.Sequential(*hidden, nn.Linear(256, 4))
    elif name == "tanh":
        hidden = [m for size in (24, 64) for m in (nn.Linear(size, 64), nn.Tanh())]
        module = nn.Sequential(*hidden, nn.Linear(64, 4))
    elif name == "Conv1d":
        convolution = nn.Conv1d(1, 8, 5, padding=2, padding_mode="circular")
        module = nn.Sequential(
            nn.Unflatten(1, (1, 24)), convolution, nn.ReLU(), nn.Flatten(), nn.Linear(192, 4)
        )
    else:
        model = ra.load_model(name.removesuffix(" in torch"))
        module = convert_to_torch(model)
        return (ra.load_model(module, model.classes) if "torch" in name else model), module
    frames = torch.tensor(recording.ranges[:3819])
    labels = torch.tensor(robot.get_action_indices(recording.labels[:3819]))
    optimizer = torch.optim.Adam(module.parameters(), 3e-3)
    for _ in range(30):
        for batch in torch.randperm(len(frames)).split(128):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(frames[batch]), labels[batch]).backward()
            optimizer.step()
    module.eval().requires_grad_(False)
    if name == "Conv1d":
        return ra.load_model(module, robot.action_names), module
    layers: list[Layer] = [
        Affine(layer.weight.numpy().T.copy(), layer.bias.numpy())
        if isinstance(layer, nn.Linear)
        else (Relu() if isinstance(layer, nn.ReLU) else Tanh())
        for layer in module
    ]
    return Dense(layers, ModelMetadata(name, robot.action_names, 24)), module
