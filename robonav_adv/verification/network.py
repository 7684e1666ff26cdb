"""Converts a piecewise-linear model to affine layers and ReLUs, which the verifier can bound."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise, takewhile
from typing import Any

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray
from robonav_adv.errors import InputError
from robonav_adv.models import Dense, Model
from robonav_adv.models.onnx.interpreted_graph import Head, InterpretedGraph
from robonav_adv.models.operators import Affine, Clip, Layer, Relu, SectorMin
from robonav_adv.robot import Region, Threat

# A runtime can also round a weight: in a reciprocal, a batch normalization or a fused scaling.
GRAPH_EXTRA_ROUNDINGS = 16
_RELU_LAYERS = (Affine, Relu, Clip, SectorMin)

Interval = tuple[FloatArray, FloatArray]
"""Elementwise lower and upper bounds."""


def validate_verifiable(model: Model, threat: Threat) -> None:
    """Raise `InputError` unless `model` has a certified radius and an export under `threat`."""
    _get_verifiable_layers(model)
    validate_threat(threat, model.metadata.sensor_count)


def validate_threat(threat: Threat, sensor_count: int) -> None:
    if threat.norm != "linf":
        raise InputError(f"norm: verification requires linf, not {threat.norm}")
    threat.get_budget(sensor_count)


def is_relu_network(model: Model) -> bool:
    """Whether `to_relu_network` accepts `model`, so that its verification is complete."""
    return isinstance(model, Dense) and all(isinstance(x, _RELU_LAYERS) for x in model.layers)


def _get_verifiable_layers(model: Model) -> tuple[Layer, ...]:
    layers = (
        model.unfolded_layers
        if isinstance(model, InterpretedGraph)
        else getattr(model, "layers", ())
    )
    if not is_relu_network(model):
        names = [type(layer).__name__ for layer in layers if not isinstance(layer, _RELU_LAYERS)]
        cause = f"its {names[0]} layer is not piecewise linear; " if names else ""
        raise InputError(
            f"{model.name} cannot be proved with a certified radius or a VNN-LIB export: {cause}"
            "expected a fully connected ReLU classifier, as an ONNX file or a built-in model"
        )
    return layers


@dataclass(frozen=True, eq=False)
class AffineLayer:
    """The pre-activations `x @ weight + bias`, followed by a ReLU on the units in `relu_mask`."""

    weight: FloatArray
    """(inputs, units)"""
    bias: FloatArray
    relu_mask: BoolArray
    """(units,), like `bias`."""
    extra_roundings: int = 0
    """How often each unit's terms can be rounded besides their own product and addition."""

    @cached_property
    def weight_transposed(self) -> FloatArray:
        return np.ascontiguousarray(self.weight.T)

    @cached_property
    def sign_split_weight(self) -> FloatArray:
        """(2 inputs, 2 units): maps [a, b] to [a W⁺ + b W⁻, a W⁻ + b W⁺], where W = W⁺ − W⁻."""
        positive, negative = np.maximum(self.weight, 0), np.maximum(-self.weight, 0)
        return np.block([[positive, negative], [negative, positive]])

    @cached_property
    def rounding_counts(self) -> FloatArray:
        """(inputs, units): the number of roundings that each term adds to the error bound."""
        is_nonzero = self.weight != 0
        return is_nonzero * (1 + self.extra_roundings / is_nonzero.sum(axis=0).clip(min=1))

    @cached_property
    def l1_norms(self) -> FloatArray:
        """(units,): the L1 norm of each unit's weights."""
        return np.abs(self.weight).sum(axis=0)

    def propagate_interval(self, lower: FloatArray, upper: FloatArray) -> Interval:
        """IBP in exact arithmetic, from (..., inputs) to (..., units) pre-activation bounds."""
        sums = np.concatenate([upper, -lower], axis=-1) @ self.sign_split_weight
        return self.bias - sums[..., len(self.bias) :], self.bias + sums[..., : len(self.bias)]

    def apply_relu(self, values: FloatArray) -> FloatArray:
        return np.where(self.relu_mask, np.maximum(values, 0), values)


@dataclass(frozen=True, eq=False)
class ReluNetwork:
    """Input clipping followed by affine layers. The last layer has no ReLU."""

    input_clips: tuple[Clip, ...]
    """These map a box to a box, so they need no relaxation."""
    layers: tuple[AffineLayer, ...]

    @cached_property
    def float32_layers(self) -> list[AffineLayer]:
        """`layers` in float32, for optimizing alpha and beta. Their bounds are not sound."""
        return [
            AffineLayer(to_float32(layer.weight), to_float32(layer.bias), layer.relu_mask)
            for layer in self.layers
        ]

    @cached_property
    def layer_slices(self) -> list[slice]:
        """The position of each hidden layer on the `hidden units` axis."""
        ends = accumulate((len(layer.bias) for layer in self.layers[:-1]), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    def compute_outputs(self, values: FloatArray) -> FloatArray:
        """Map (rows, sensors) clipped readings to (rows, outputs)."""
        for layer in self.layers:
            values = layer.apply_relu(values @ layer.weight + layer.bias)
        return values

    def clip_inputs(self, ranges: FloatArray) -> FloatArray:
        for clip in self.input_clips:
            ranges = np.minimum(np.maximum(ranges, clip.lower), clip.upper)
        return ranges


def to_float32(values: FloatArray | BoolArray) -> FloatArray:
    return values.astype(np.float32)


def to_relu_network(model: Model, region: Region, *, for_export: bool = False) -> ReluNetwork:
    """Return a network that equals `model` on a neighborhood of `region`.

    With `for_export`, input clipping becomes ReLU layers too, and the output resolution is ignored.
    """
    # Rounding to whole metres lets consecutive frames share one cached network.
    lower, upper = region.lower.min(initial=0), region.upper.max(initial=0)
    limits = math.floor(1.001 * lower - 0.01), math.ceil(1.001 * upper + 0.01)
    head = model.head if isinstance(model, InterpretedGraph) else None
    if head and for_export:
        # An exported network is verified in exact arithmetic, where only the saturation matters.
        head = head._replace(resolution=0.0)
    layers = _get_verifiable_layers(model)
    return _convert_layers(layers, model.metadata.sensor_count, limits, not for_export, head)


@lru_cache(maxsize=8)
def _convert_layers(
    source: tuple[Layer, ...],
    sensor_count: int,
    limits: tuple[int, int],
    keep_clips: bool,
    head: Head | None,
) -> ReluNetwork:
    clips: Any = tuple(takewhile(lambda layer: keep_clips and isinstance(layer, Clip), source))
    input_bounds = ReluNetwork(clips, ()).clip_inputs(np.outer(limits, np.ones(sensor_count)))
    layers: list[AffineLayer] = []
    width = sensor_count
    for layer in source[len(clips) :]:
        if isinstance(layer, Affine):
            layers.append(_build_affine_layer(layer.weight, layer.bias))
        elif isinstance(layer, Clip):
            layers += _convert_clip(layer, width)
        elif isinstance(layer, SectorMin):
            layers += _convert_sector_min(layer, *_compute_loose_bounds(layers, *input_bounds))
        else:
            last = layers.pop() if layers else _build_affine_layer(np.eye(width), np.zeros(width))
            layers.append(replace(last, relu_mask=np.ones(width, bool)))
        width = len(layers[-1].bias) if layers else width
    if not layers or layers[-1].relu_mask.any():
        layers.append(_build_affine_layer(np.eye(width), np.zeros(width)))
    if head:
        # Append layers after which a verified margin implies that `head` preserves the argmax.
        layers = [replace(layer, extra_roundings=GRAPH_EXTRA_ROUNDINGS) for layer in layers]
        limit = np.full(width, head.saturation_limit, np.float32)
        layers += _convert_clip(Clip(-limit, limit), width)
        if head.resolution:
            # A common offset cancels in every margin. Its rounding bound, at least 2⁻²⁴ of it for
            # each of the two logits, makes a proof require a margin above the resolution.
            offset = np.full(width, head.resolution * 2.0**23)
            layers.append(_build_affine_layer(np.eye(width), offset))
    return ReluNetwork(clips, tuple(layers))


def _build_affine_layer(weight: FloatArray, bias: FloatArray) -> AffineLayer:
    return AffineLayer(weight.astype(float), bias.astype(float), np.zeros(len(bias), bool))


def _compute_loose_bounds(
    layers: Sequence[AffineLayer], lower: FloatArray, upper: FloatArray
) -> Interval:
    """Bound the outputs of `layers`, with a slack that far exceeds any rounding error."""
    for layer in layers:
        slack = 1e-2 * (np.maximum(-lower, upper) @ np.abs(layer.weight) + np.abs(layer.bias))
        lower, upper = layer.propagate_interval(lower, upper)
        lower, upper = layer.apply_relu(lower - slack), layer.apply_relu(upper + slack)
    return lower, upper


def _convert_clip(clip: Clip, width: int) -> Iterator[AffineLayer]:
    """Use max(x, lower) = lower + relu(x − lower) and min(x, upper) = upper − relu(upper − x)."""
    for bound, sign in ((clip.lower, 1.0), (clip.upper, -1.0)):
        relu_mask = np.broadcast_to(np.isfinite(bound), width)
        if relu_mask.any():
            offset = np.where(relu_mask, bound, 0).astype(np.float64)
            yield AffineLayer(sign * np.eye(width), -sign * offset, relu_mask)
            yield _build_affine_layer(sign * np.eye(width), offset)


def _convert_sector_min(
    layer: SectorMin, lower: FloatArray, upper: FloatArray
) -> Iterator[AffineLayer]:
    """Build a binary tree of min(a, b) = a − relu(a − b) over the inputs that can be minimal."""
    offsets, identity = layer.offsets.astype(np.float64), np.eye(len(lower))
    can_be_min = lower + offsets <= (upper + offsets).min(axis=1, keepdims=True)
    # Each sector is a (terms, inputs + 1) matrix: weights on the previous layer, then a constant.
    sectors = [np.column_stack([identity, row])[can_be_min[i]] for i, row in enumerate(offsets)]
    while any(len(terms) > 1 for terms in sectors):
        firsts = np.concatenate([terms[::2] for terms in sectors])
        differences = np.concatenate([terms[:-1:2] - terms[1::2] for terms in sectors])
        units = np.concatenate([firsts, differences])
        relu_mask = np.arange(len(units)) >= len(firsts)
        yield AffineLayer(units[:, :-1].T.copy(), units[:, -1], relu_mask)
        paired = np.concatenate([np.arange(1, len(terms) + 1, 2) < len(terms) for terms in sectors])
        minima = np.eye(len(firsts), len(units) + 1)
        minima[paired, np.flatnonzero(relu_mask)] = -1
        sectors = np.split(minima, np.cumsum([len(terms[::2]) for terms in sectors])[:-1])
    minima = np.concatenate(sectors)
    yield _build_affine_layer(minima[:, :-1].T, minima[:, -1])
