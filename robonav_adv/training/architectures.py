"""The initial network of a training run, as a torch module."""

from collections.abc import Sequence
from dataclasses import astuple
from functools import reduce
from itertools import pairwise

import numpy as np
from torch import Tensor, from_numpy, nn

from robonav_adv import limits
from robonav_adv.arrays import Frames
from robonav_adv.models.operators import Activation, Affine, Clip, Layer, Relu, fold_affine_layers
from robonav_adv.robot import Robot
from robonav_adv.training.config import TrainingConfig
from robonav_adv.training.dataset import Dataset
from robonav_adv.training.sectors import build_sector_layer

# The standard deviation of the sector units, which makes millimetres near a threshold significant.
SECTOR_STD = 10.0


class DenseModule(nn.Module):
    """A torch copy of `layers`, with dropout after every activation.

    The first `Affine` layer normalizes the input and is constant; the later ones are parameters.
    `rng` draws the dropout masks, so that training neither reads nor changes global random state.
    """

    def __init__(self, layers: Sequence[Layer], dropout: float, rng: np.random.Generator) -> None:
        super().__init__()
        self._dropout, self._rng = dropout, rng
        # `astuple` copies the arrays, so training does not modify `layers`.
        self._steps = [(layer, list(map(from_numpy, astuple(layer)))) for layer in layers]
        self.weights = nn.ParameterList()
        for _, tensors in [step for step in self._steps if isinstance(step[0], Affine)][1:]:
            tensors[:] = map(nn.Parameter, tensors)
            self.weights.extend(tensors)

    def forward(self, x: Tensor) -> Tensor:
        for layer, tensors in self._steps:
            x = layer.apply_torch(x, *tensors)
            if self.training and self._dropout and isinstance(layer, Activation):
                mask = self._rng.random(x.shape, np.float32) >= self._dropout
                x = x * from_numpy(mask / np.float32(1 - self._dropout))
        return x

    def export_layers(self) -> list[Layer]:
        """Return the folded layers. Their arrays may be views of the parameters."""
        return fold_affine_layers(
            type(layer)(*(t.detach().numpy() for t in tensors)) for layer, tensors in self._steps
        )


def initialize_layers(
    dataset: Dataset, robot: Robot, config: TrainingConfig, rng: np.random.Generator
) -> list[Layer]:
    """Return preprocessing layers fitted to `dataset`, followed by a random ReLU network."""
    layers: list[Layer] = []
    inputs = dataset.ranges
    if config.cap:
        upper = np.full(inputs.shape[1], config.cap, np.float32)
        layers.append(Clip(np.full_like(upper, -np.inf), upper))
        inputs = layers[-1].forward(inputs)
    if config.architecture == "sectors":
        layers.append(build_sector_layer(Dataset(inputs, dataset.labels), robot))
        # Without centering, every ReLU of the first layer initially switches at the thresholds.
        scaling = _build_normalization(inputs := layers[-1].forward(inputs))
        layers.append(Affine.from_arrays(scaling.weight * np.float32(SECTOR_STD)))
    else:
        layers.append(_build_normalization(inputs))
    shapes = list(pairwise((inputs.shape[1], *config.hidden, len(robot.actions))))
    byte_count = sum(4 * (input_count + 1) * output_count for input_count, output_count in shapes)
    limits.check_limit(byte_count, limits.MAX_MODEL_BYTES // 2, "bytes of weights for `hidden`")
    for shape in shapes:
        layers += [Affine.from_arrays(rng.uniform(-1, 1, shape) / np.sqrt(shape[0])), Relu()]
    return layers[:-1]


def insert_normalization(layers: Sequence[Layer], ranges: Frames) -> list[Layer]:
    """Return the same function with normalized inputs, so that one learning rate suits any model.

    The normalization is fitted to `ranges`, and precedes the first `Affine` of `layers`.
    """
    index, first = next((i, layer) for i, layer in enumerate(layers) if isinstance(layer, Affine))
    inputs = reduce(lambda x, layer: layer.forward(x), layers[:index], ranges)
    scaling = _build_normalization(inputs)
    weight = first.weight / scaling.weight[0, 0]
    compensated = Affine(weight, first.bias - scaling.bias @ weight)
    return [*layers[:index], scaling, compensated, *layers[index + 1 :]]


def _build_normalization(values: Frames) -> Affine:
    """Map `values` to mean 0 and standard deviation 1, with one scale, since all are in metres."""
    scale = 1 / max(float(values.std()), 1e-3)
    return Affine(np.eye(values.shape[1], dtype=np.float32) * scale, -scale * values.mean(axis=0))
