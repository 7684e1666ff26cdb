"""Converters of reductions, softmax and normalization.

`groups` is a (group_count, group_size) array with the indices of the elements reduced together.
"""

from collections.abc import Callable, Iterable

import numpy as np

from robonav_adv.models import operators
from robonav_adv.models.graph.operator_graph import Value, require_support
from robonav_adv.models.onnx.conversion.elementwise import UNARY_FUNCTIONS, apply_power
from robonav_adv.models.onnx.conversion.node_view import Converter, NodeView


def reduce_sum(x: Value, groups: np.ndarray, factor: float = 1) -> Value:
    return x.select_units(groups).apply_affine(np.full((groups.shape[1], 1), factor))


def reduce_maximum(x: Value, groups: np.ndarray) -> Value:
    operator = operators.SegmentMax(groups.shape[1])
    return x.select_units(groups.T).apply_operator(operator, size=len(groups))


def _reduce_mean(x: Value, groups: np.ndarray) -> Value:
    return reduce_sum(x, groups, 1 / groups.shape[1])


def _reduce_minimum(x: Value, groups: np.ndarray) -> Value:
    return _match_sector_min(x, groups) or reduce_maximum(x.apply_scale(-1), groups).apply_scale(-1)


def _match_sector_min(x: Value, groups: np.ndarray) -> Value | None:
    """Return a `SectorMin` if each group of `x` is the same vector plus constant offsets."""
    scale = x.operator
    if not isinstance(scale, operators.Scale) or (scale.factor != 1).any():
        return None
    source, indices = x.inputs[0], groups
    if isinstance(gather := source.operator, operators.Gather) and len(groups) > 1:
        source, indices = source.inputs[0], gather.indices[groups]
    if groups.shape[1] != source.size or (indices != np.arange(source.size)).any():
        return None
    return source.apply_operator(operators.SectorMin(scale.offset[groups]), size=len(groups))


def _reduce_log_sum_exp(x: Value, groups: np.ndarray) -> Value:
    maximum = reduce_maximum(x, groups)
    terms = (x - _expand_groups(maximum, groups)).apply_operator(operators.Exp())
    return reduce_sum(terms, groups).apply_operator(operators.Log()) + maximum


def _reduce_l2(x: Value, groups: np.ndarray) -> Value:
    return apply_power(reduce_sum(x * x, groups), 0.5)


_REDUCTIONS: dict[str, Callable[[Value, np.ndarray], Value]] = {
    "GlobalAveragePool": _reduce_mean,
    "GlobalMaxPool": reduce_maximum,
    "ReduceL1": lambda x, groups: reduce_sum(UNARY_FUNCTIONS["Abs"](x), groups),
    "ReduceL2": _reduce_l2,
    "ReduceLogSumExp": _reduce_log_sum_exp,
    "ReduceMax": reduce_maximum,
    "ReduceMean": _reduce_mean,
    "ReduceMin": _reduce_minimum,
    "ReduceSum": reduce_sum,
    "ReduceSumSquare": lambda x, groups: reduce_sum(x * x, groups),
}


def _build_groups(node: NodeView, axes: Iterable[int]) -> np.ndarray:
    """Return the groups for a reduction of the first input over `axes`."""
    indices = node.build_indices()
    require_support(indices.ndim)
    axes = sorted({int(axis) % indices.ndim for axis in axes})
    group_size = int(np.prod([indices.shape[axis] for axis in axes]))
    return np.moveaxis(indices, axes, range(-len(axes), 0)).reshape(-1, group_size)


def _build_trailing_groups(node: NodeView, first_axis: int) -> np.ndarray:
    return _build_groups(node, range(node.inputs[0].ndim)[first_axis:])


def _expand_groups(reduced: Value, groups: np.ndarray) -> Value:
    """Return, for each element, the value in `reduced` of its group."""
    return reduced.select_units(np.argsort(groups.ravel()) // groups.shape[1])


def _convert_reduction(node: NodeView) -> Value:
    rank = node.inputs[0].ndim
    axes = list(np.ravel(node.attributes.get("axes", node.get_constant(1, []))))
    if not axes and not node.attributes.get("noop_with_empty_axes"):
        axes = list(range(2 if node.operator.startswith("Global") else 0, rank))
    return _REDUCTIONS[node.operator](node.get_value(0), _build_groups(node, axes))


def build_softmax_groups(node: NodeView) -> np.ndarray:
    if node.opset >= 13:
        return _build_groups(node, [node.attributes.get("axis", -1)])
    return _build_trailing_groups(node, node.attributes.get("axis", 1))


def _convert_softmax(node: NodeView) -> Value:
    x, groups = node.get_value(0), build_softmax_groups(node)
    shifted = x - _expand_groups(reduce_maximum(x, groups), groups)
    terms = shifted.apply_operator(operators.Exp())
    total = reduce_sum(terms, groups)
    if node.operator == "LogSoftmax":
        return shifted - _expand_groups(total.apply_operator(operators.Log()), groups)
    return terms * _expand_groups(apply_power(total, -1), groups)


def _expand_channels(node: NodeView, values: np.ndarray) -> np.ndarray:
    """Return the per-channel or per-group `values` for each element of the output."""
    return np.tile(values.repeat(node.output[0].size // values.size), len(node.output))


def _convert_batch_normalization(node: NodeView) -> Value:
    require_support(len(node.output_names) == 1 and not node.attributes.get("training_mode"))
    scale, bias, mean, variance = (
        _expand_channels(node, node.get_constant(index).astype(np.float64)) for index in range(1, 5)
    )
    factor = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    # Two operators, so that the rounding bound includes the mean where it cancels the bias.
    return node.get_value(0).apply_scale(1, -mean).apply_scale(factor, bias)


def _convert_normalization(node: NodeView) -> Value:
    """Convert layer, RMS, instance or group normalization."""
    x, parameters = node.get_value(0), (node.get_constant(1), node.get_constant(2, np.zeros(1)))
    if node.operator in ("LayerNormalization", "RMSNormalization"):
        groups = _build_trailing_groups(node, node.attributes.get("axis", -1))
        scale, bias = map(node.expand_to_output, parameters)
    else:
        group_count = int(node.attributes.get("num_groups") or node.output.shape[1])
        groups = node.build_indices().reshape(len(node.output) * group_count, -1)
        scale, bias = (_expand_channels(node, values) for values in parameters)
    if node.operator != "RMSNormalization":
        x = x - _expand_groups(_reduce_mean(x, groups), groups)
    variance = _reduce_mean(x * x, groups).apply_scale(1, node.attributes.get("epsilon", 1e-5))
    return (x * _expand_groups(apply_power(variance, -0.5), groups)).apply_scale(scale, bias)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_REDUCTIONS, _convert_reduction),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _convert_softmax),
    **{f"{k}Normalization": _convert_normalization for k in ("Layer", "RMS", "Instance", "Group")},
    "BatchNormalization": _convert_batch_normalization,
}
