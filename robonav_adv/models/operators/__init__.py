"""One class per operator, with its forward pass and VJP; for a `Layer` also ONNX and torch."""

from robonav_adv.models.operators.activations import (
    Activation,
    Elu,
    Erf,
    LeakyRelu,
    Relu,
    Sigmoid,
    Softplus,
    Tanh,
)
from robonav_adv.models.operators.affine import Affine, fold_affine_layers
from robonav_adv.models.operators.functions import Exp, Log, Power, Step
from robonav_adv.models.operators.layer import (
    ElementwiseOperator,
    Layer,
    MergeOperator,
    Operator,
    UnaryOperator,
)
from robonav_adv.models.operators.linear import BlockAffine, Constant, Gather, Scale
from robonav_adv.models.operators.merge import Add, Concat, Multiply, Subtract, Where
from robonav_adv.models.operators.min_max import ArgMax, Clip, SectorMin, SegmentMax

__all__ = [
    "Activation",
    "Add",
    "Affine",
    "ArgMax",
    "BlockAffine",
    "Clip",
    "Concat",
    "Constant",
    "ElementwiseOperator",
    "Elu",
    "Erf",
    "Exp",
    "Gather",
    "Layer",
    "LeakyRelu",
    "Log",
    "MergeOperator",
    "Multiply",
    "Operator",
    "Power",
    "Relu",
    "Scale",
    "SectorMin",
    "SegmentMax",
    "Sigmoid",
    "Softplus",
    "Step",
    "Subtract",
    "Tanh",
    "UnaryOperator",
    "Where",
    "fold_affine_layers",
]
