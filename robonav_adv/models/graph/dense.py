"""The NumPy executor, which starts and runs a small network much faster than torch does."""

from collections.abc import Callable, Sequence

from robonav_adv.arrays import Frames, Scores
from robonav_adv.batching import map_batches
from robonav_adv.models.classifier import DifferentiableModel, VjpFunction
from robonav_adv.models.graph.fusion import InPlaceRelu
from robonav_adv.models.metadata import ModelMetadata
from robonav_adv.models.operators import Affine, Layer, Relu

# Keeps a layer's output in the CPU cache.
FRAME_BATCH_SIZE = 2048


class Dense(DifferentiableModel):
    """Applies `layers` in order, from (frame_count, sensor_count) readings in metres to logits."""

    def __init__(self, layers: Sequence[Layer], metadata: ModelMetadata) -> None:
        self.layers, self.metadata = tuple(layers), metadata
        self._forward_steps: list[Callable[[Frames], Frames]] = [layer.forward for layer in layers]
        for index, layer in enumerate(layers[:-1]):
            if isinstance(layer, Affine) and isinstance(layers[index + 1], Relu):
                self._forward_steps[index + 1] = InPlaceRelu(len(layer.bias)).forward
        self._vjp_steps = [(index, layer.apply_vjp) for index, layer in enumerate(layers)][::-1]

    def compute_scores(self, ranges: Frames) -> Scores:
        if len(ranges) > FRAME_BATCH_SIZE:
            return map_batches(self.compute_scores, ranges, FRAME_BATCH_SIZE)
        values = ranges
        for forward in self._forward_steps:
            values = forward(values)
        return values

    def compute_vjp(self, ranges: Frames) -> tuple[Scores, VjpFunction]:
        values = [ranges]
        for forward in self._forward_steps:
            values.append(forward(values[-1]))

        def compute_gradient(output_gradient: Scores) -> Frames:
            gradient = output_gradient.copy()
            for index, apply_vjp in self._vjp_steps:
                gradient = apply_vjp(gradient, values[index], values[index + 1])
            return gradient

        return values[-1], compute_gradient
