"""Converters of matrix products, convolutions and pooling."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from robonav_adv.models.graph.operator_graph import MAX_VALUE_SIZE, Value, require_support
from robonav_adv.models.onnx.conversion.movement import select_padded
from robonav_adv.models.onnx.conversion.node_view import Converter, NodeView
from robonav_adv.models.onnx.conversion.reduction import reduce_maximum, reduce_sum

_PADDING, _OVERHANG = -1, -2
"""Window indices in the declared padding, and beyond it because of `ceil_mode`."""


def _convert_gemm(node: NodeView) -> Value:
    attributes, indices = node.attributes, node.build_indices()
    x = node.get_value(0).select_units(indices.T if attributes.get("transA") else indices)
    weight = node.get_constant(1).T if attributes.get("transB") else node.get_constant(1)
    weight, beta = attributes.get("alpha", 1) * weight, attributes.get("beta", 1)
    if 2 in node.variable_indices:
        return x.apply_affine(weight) + node.expand_value(2).apply_scale(beta)
    bias = beta * node.expand_to_output(node.get_constant(2, 0))
    if len(node.output) == 1:
        return x.apply_affine(weight, bias)
    return x.apply_affine(weight).apply_scale(1, bias)


def _convert_matmul(node: NodeView) -> Value:
    weight = node.inputs[1]
    if node.variable_indices == [0] and weight.ndim <= 2:
        return node.get_value(0).apply_affine(weight[:, None] if weight.ndim == 1 else weight)
    left, right = np.atleast_2d(node.build_indices(0)), node.build_indices(1)
    right = right[:, None] if right.ndim == 1 else right
    require_support(node.output.size * left.shape[-1] <= MAX_VALUE_SIZE)
    left, right = np.broadcast_arrays(left[..., None, :], right.swapaxes(-1, -2)[..., None, :, :])
    products = node.get_value(0).select_units(left) * node.get_value(1).select_units(right)
    return products.apply_affine(np.ones((left.shape[-1], 1)))


def _build_windows(node: NodeView, kernel_shape: Sequence[int]) -> np.ndarray:
    """Return the (batch, channels, positions, kernel_size) input indices of a sliding window."""
    attributes, indices, rank = node.attributes, node.build_indices(), len(kernel_shape)
    strides, dilations = (np.array(attributes.get(k, [1] * rank)) for k in ("strides", "dilations"))
    spans, counts = (np.array(kernel_shape) - 1) * dilations + 1, np.array(node.output.shape[2:])
    required = np.maximum((counts - 1) * strides + spans - indices.shape[2:], 0)
    pads = np.reshape(attributes.get("pads", [0] * 2 * rank), (2, rank))
    if (mode := attributes.get("auto_pad", b"")).startswith(b"SAME"):
        before = (required + (mode == b"SAME_LOWER")) // 2
        pads = np.array([before, required - before])
    require_support((pads >= 0).all())
    overhangs = [(0, size) for size in np.maximum(required - pads.sum(axis=0), 0)]
    indices = np.pad(indices, [(0, 0), (0, 0), *pads.T], constant_values=_PADDING)
    indices = np.pad(indices, [(0, 0), (0, 0), *overhangs], constant_values=_OVERHANG)
    windows = sliding_window_view(indices, tuple(spans), tuple(range(2, 2 + rank)))
    positions = [slice(0, n * stride, stride) for n, stride in zip(counts, strides, strict=True)]
    taps = [slice(None, None, step) for step in dilations]
    windows = windows[tuple([slice(None)] * 2 + positions + taps)]
    require_support(windows.size <= MAX_VALUE_SIZE)
    return windows.reshape(*indices.shape[:2], counts.prod(), -1)


def _convert_convolution(node: NodeView) -> Value:
    kernel, group_count = node.get_constant(1), node.attributes.get("group", 1)
    windows = _build_windows(node, kernel.shape[2:])
    batch_size, channel_count, position_count, kernel_size = windows.shape
    weight = np.zeros((kernel_size, channel_count, len(kernel)), np.float32)
    input_count, output_count = kernel.shape[1], len(kernel) // group_count
    for group, block in enumerate(kernel.reshape(group_count, output_count, input_count, -1)):
        inputs = slice(group * input_count, (group + 1) * input_count)
        weight[:, inputs, group * output_count : (group + 1) * output_count] = block.T
    patches = select_padded(node.get_value(0), windows.transpose(0, 2, 3, 1))
    y = patches.apply_affine(weight.reshape(-1, len(kernel)), node.get_constant(2, 0))
    return y.select_units(np.arange(y.size).reshape(batch_size, position_count, -1).swapaxes(1, 2))


def _convert_pool(node: NodeView) -> Value:
    windows, x = _build_windows(node, node.attributes["kernel_shape"]), node.get_value(0)
    # Channels-last order, which a preceding convolution has and a following one reads.
    order = np.arange(node.output.size).reshape(windows.shape[:3]).swapaxes(1, 2).ravel()
    windows = windows.reshape(len(order), -1)[order]
    if node.operator == "MaxPool":
        y = reduce_maximum(x, np.where(windows < 0, windows.max(axis=1, keepdims=True), windows))
    else:
        is_counted = windows >= (_PADDING if node.attributes.get("count_include_pad") else 0)
        padded = select_padded(x, windows)
        y = reduce_sum(padded, np.arange(padded.size).reshape(windows.shape))
        y = y.apply_scale(1 / is_counted.sum(axis=1))
    return y.select_units(np.argsort(order))


CONVERTERS: dict[str, Converter] = {
    "AveragePool": _convert_pool,
    "Conv": _convert_convolution,
    "Gemm": _convert_gemm,
    "MatMul": _convert_matmul,
    "MaxPool": _convert_pool,
}
