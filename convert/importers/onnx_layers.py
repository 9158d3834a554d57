"""ONNX operators with weights or windows. Maps are channels last, and a 1-D one is a single row."""

from typing import Any

import numpy as np

from ..building import constant, integers
from ..graph.geometry import Window
from ..graph.ir import Tensor
from .onnx_file import check_size
from .onnx_values import Node, UnsupportedError, Value, channels_last, imports, plain
from .source import require_finite

Margins = list[tuple[int, int]]
_LOWEST = float(np.finfo(np.float32).min)


def _feature_map(node: Node) -> Tensor:
    x = node.value()
    if x.rank not in (3, 4):
        raise UnsupportedError(f"in {x.rank - 2} dimensions")
    tensor = node.stored(x, channels_last(x.rank))
    return node.reshape(tensor, (tensor.shape[0], -1, *tensor.shape[-2:]))


def _from_feature_map(node: Node, feature_map: Tensor) -> Value:
    if node.value().rank == 3:
        feature_map = node.reshape(feature_map, (feature_map.shape[0], *feature_map.shape[2:]))
    return Value(feature_map, channels_last(len(feature_map.shape)))


def _pair(node: Node, name: str, default: int) -> list[int]:
    return [default, default, *node.setting(name, default=[])][-2:]


def _stated_margins(node: Node) -> Margins:
    pads = node.setting("pads", default=[])
    return [(0, 0), (0, 0), *zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True)][-2:]


def _geometry(node: Node, feature_map: Tensor, taps: Any) -> tuple[list[Window], Margins, dict[str, Any]]:
    """The windows that TFLite's SAME would give, the margins that the node asks for, and TFLite's options."""
    strides, dilations = _pair(node, "strides", 1), _pair(node, "dilations", 1)
    same = [
        Window(*axis, same=True)
        for axis in zip(feature_map.shape[1:3], taps, strides, dilations, strict=True)
    ]
    margins = {
        "SAME_UPPER": [(window.before, window.after) for window in same],
        "SAME_LOWER": [(window.after, window.before) for window in same],
    }.get(node.setting("auto_pad"), _stated_margins(node))
    options = {"stride_h": strides[0], "stride_w": strides[1], "padding": "VALID"}
    return same, margins, options | {"dilation_h_factor": dilations[0], "dilation_w_factor": dilations[1]}


def _padded(node: Node, feature_map: Tensor, margins: Margins, value: float = 0.0) -> Tensor:
    amounts = np.array([(0, 0), *margins, (0, 0)])
    check_size(amounts.sum(axis=1) + feature_map.shape)
    return node.pad(feature_map, amounts, value)


def _filters(node: Node) -> np.ndarray:
    weights = node.array(1)
    require_finite(node.layer, weights)
    return weights if weights.ndim == 4 else weights[:, :, None, :]


@imports("Conv", ignoring=("kernel_shape",))
def convolution(node: Node) -> Value:
    feature_map, weights = _feature_map(node), _filters(node)
    _, margins, options = _geometry(node, feature_map, weights.shape[2:])
    return _from_feature_map(node, _convolved(node, _padded(node, feature_map, margins), weights, options))


def _convolved(node: Node, feature_map: Tensor, weights: np.ndarray, options: dict[str, Any]) -> Tensor:
    bias = constant(node.array(2, np.zeros(len(weights))))
    if node.setting("group", default=1) == feature_map.shape[3] > 1:
        kind, filters = "DEPTHWISE_CONV_2D", weights.transpose(1, 2, 3, 0)
    else:
        kind, filters = "CONV_2D", weights.transpose(0, 2, 3, 1)
    return node.windowed(kind, [feature_map, constant(filters), bias], len(weights), **options)


@imports("ConvTranspose", ignoring=("kernel_shape",))
def transposed_convolution(node: Node) -> Value:
    feature_map, weights = _feature_map(node), _filters(node)
    dilations = _pair(node, "dilations", 1)
    reaches = (np.array(weights.shape[2:]) - 1) * dilations
    strides, extra, margins = (
        _pair(node, "strides", 1),
        _pair(node, "output_padding", 0),
        _stated_margins(node),
    )
    sizes = np.array(feature_map.shape[1:3])
    full = (sizes - 1) * strides + reaches + 1 + extra
    if node.setting("auto_pad", default="").startswith("SAME") or node.setting("output_shape"):
        wanted = _pair(node, "output_shape", 1) if node.setting("output_shape") else sizes * strides
        full = np.maximum(full, wanted)  # what no tap reaches holds the bias
        halves = [(int(cut) // 2, int(cut) - int(cut) // 2) for cut in full - wanted]
        margins = halves if node.setting("auto_pad") == "SAME_UPPER" else [half[::-1] for half in halves]
    kept = [range(before, size - after) for size, (before, after) in zip(full.tolist(), margins, strict=True)]
    if node.setting("group", default=1) != 1 or dilations != [1, 1] or strides == [1, 1]:
        return _from_feature_map(
            node, _as_convolution(node, _spread(node, feature_map, strides), weights, kept)
        )
    is_same = all(
        (span.start, len(span)) == (max(taps - stride, 0) // 2, size * stride)
        for span, taps, stride, size in zip(kept, weights.shape[2:], strides, sizes, strict=True)
    )
    shape = (feature_map.shape[0], *(sizes * strides if is_same else full), weights.shape[1])
    bias = constant(node.array(2, np.zeros(shape[3])))
    operands = [integers(shape), constant(weights.transpose(1, 2, 3, 0)), feature_map, bias]
    options = {"stride_h": strides[0], "stride_w": strides[1], "padding": "SAME" if is_same else "VALID"}
    result = node.add("TRANSPOSE_CONV", operands, shape, **options)
    for axis, span in () if is_same else enumerate(kept, 1):
        result = node.slice(result, axis, span)
    return _from_feature_map(node, result)


def _spread(node: Node, feature_map: Tensor, strides: list[int]) -> Tensor:
    """With zeros after each row and column, so that they lie `strides` apart."""
    for axis, stride in enumerate(strides, 1):
        shape = list(feature_map.shape)
        shape[axis] *= stride
        check_size(shape)
        pieces = node.reshape(feature_map, (int(np.prod(feature_map.shape[: axis + 1])), 1, -1))
        feature_map = node.reshape(node.pad(pieces, [(0, 0), (0, stride - 1), (0, 0)]), shape)
    return feature_map


def _as_convolution(node: Node, feature_map: Tensor, weights: np.ndarray, kept: list[range]) -> Tensor:
    """The positions `kept` of a transposed convolution of stride 1. TFLite's has no groups or dilation."""
    groups, dilations, margins = node.setting("group", default=1), _pair(node, "dilations", 1), []
    for axis, (span, taps, dilation) in enumerate(zip(kept, weights.shape[2:], dilations, strict=True), 1):
        first, size = span.start - (taps - 1) * dilation, feature_map.shape[axis]
        margins.append((max(-first, 0), max(span.stop - size, 0)))
        feature_map = node.slice(feature_map, axis, range(max(first, 0), min(span.stop, size)))
    by_group = weights[:, :, ::-1, ::-1].reshape(groups, -1, *weights.shape[1:])
    turned = by_group.swapaxes(1, 2).reshape(-1, len(weights) // groups, *weights.shape[2:])
    options = {"padding": "VALID", "dilation_h_factor": dilations[0], "dilation_w_factor": dilations[1]}
    return _convolved(node, _padded(node, feature_map, margins), turned, options)


@imports("MaxPool", "AveragePool", ignoring=("storage_order",))
def pool(node: Node) -> Value:
    feature_map, taps = _feature_map(node), _pair(node, "kernel_shape", 1)
    if _pair(node, "dilations", 1) != [1, 1]:
        raise UnsupportedError("with dilation")
    same, stated, options = _geometry(node, feature_map, taps)
    options |= {"filter_height": taps[0], "filter_width": taps[1]}
    margins = [_pool_margins(node, *axis) for axis in zip(same, stated, strict=True)]
    kind = "MAX_POOL_2D" if node.kind == "MaxPool" else "AVERAGE_POOL_2D"
    counts_padding = node.setting("count_include_pad") and np.any(stated)
    if margins == [(window.before, window.after) for window in same] and not counts_padding:
        return _from_feature_map(
            node, node.windowed(kind, [feature_map], feature_map.shape[3], **options | {"padding": "SAME"})
        )
    padded = _padded(node, feature_map, margins, _LOWEST if node.kind == "MaxPool" else 0.0)
    result = node.windowed(kind, [padded], feature_map.shape[3], **options)
    if node.kind == "AveragePool":  # the padding was counted: undo that where the node does not count it
        counted = stated if counts_padding else [(0, 0), (0, 0)]
        shares = [
            _counted_shares(*axis) for axis in zip(same, margins, counted, result.shape[1:3], strict=True)
        ]
        if (gains := 1 / np.outer(*shares)).max() > 1:
            result = node.binary("MUL", result, gains[None, :, :, None])
    return _from_feature_map(node, result)


def _pool_margins(node: Node, window: Window, stated: tuple[int, int]) -> tuple[int, int]:
    """What the windows really reach."""
    before, after = stated
    steps, rest = divmod(window.size + before + after - window.taps, window.stride)
    if node.setting("ceil_mode") and rest and (steps + 1) * window.stride < window.size + before:
        steps += 1
    return before, max(steps * window.stride + window.taps - window.size - before, 0)


def _counted_shares(
    window: Window, margins: tuple[int, int], counted: tuple[int, int], count: int
) -> np.ndarray:
    starts = np.arange(count) * window.stride - margins[0]
    return (
        np.minimum(starts + window.taps, window.size + counted[1]) - np.maximum(starts, -counted[0])
    ) / window.taps


@imports("DepthToSpace", "SpaceToDepth")
def rearrange_blocks(node: Node) -> Value:
    feature_map, block = _feature_map(node), node.setting("blocksize")
    batch, height, width, depth = feature_map.shape

    def regrouped(x: Tensor, groups: int) -> Tensor:
        """TFLite keeps the channels of one position together; CRD keeps the positions of one channel."""
        if node.setting("mode") != "CRD":
            return x
        turned = node.transpose(node.reshape(x, (-1, groups, x.shape[3] // groups)), (0, 2, 1))
        return node.reshape(turned, x.shape)

    if node.kind == "SpaceToDepth":
        shape = (batch, height // block, width // block, depth * block**2)
        feature_map = node.add("SPACE_TO_DEPTH", [feature_map], shape, block_size=block)
        return _from_feature_map(node, regrouped(feature_map, block**2))
    feature_map = regrouped(feature_map, depth // block**2)
    shape = (batch, height * block, width * block, depth // block**2)
    return _from_feature_map(node, node.add("DEPTH_TO_SPACE", [feature_map], shape, block_size=block))


@imports("Gemm", "MatMul")
def product(node: Node) -> Value:
    a, b = node.value(0), node.value(1)
    left = node.stored(a, (1, 0) if node.setting("transA") else plain(a.rank))
    right = node.stored(b, (1, 0) if node.setting("transB") else plain(b.rank))
    require_finite(node.layer, right.data)
    left = node.reshape(left, (1, -1)) if a.rank == 1 else left
    result = node.matmul(left, node.reshape(right, (-1, 1)) if b.rank == 1 else right)
    *batch, rows, columns = result.shape
    kept = [size for size, operand in ((rows, a), (columns, b)) if operand.rank > 1]  # a vector adds no axis
    result = node.reshape(result, [*batch, *kept])
    result = node.binary("MUL", result, node.setting("alpha", default=1.0))
    beta = node.setting("beta", default=1.0)
    if node.given(2):
        addend = node.stored(node.value(2), plain(node.value(2).rank))
        result = node.binary("ADD", result, node.binary("MUL", addend, beta))
    return Value.of(result)


def _scale_channels(node: Node, x: Value, gain: np.ndarray, offset: np.ndarray) -> Value:
    require_finite(node.layer, [gain, offset])
    shape = [-1 if axis == 1 else 1 for axis in x.order]
    return x.holding(
        node.binary("ADD", node.binary("MUL", x.tensor, gain.reshape(shape)), offset.reshape(shape))
    )


@imports("BatchNormalization", ignoring=("momentum",))
def batch_normalization(node: Node) -> Value:
    if node.setting("training_mode") or node.outputs > 1:
        raise UnsupportedError("in training mode")
    if not node.setting("spatial", default=1) and node.array(1).size != node.value().shape[1]:
        raise UnsupportedError("with statistics for each position")
    scale, offset, mean, variance = (node.array(index).astype(np.float64) for index in range(1, 5))
    gain = scale / np.sqrt(variance + node.setting("epsilon", default=1e-5))
    return _scale_channels(node, node.value(), gain, offset - mean * gain)


@imports("InstanceNormalization", "GroupNormalization", ignoring=("stash_type",))
def group_normalization(node: Node) -> Value:
    x = node.value()
    groups = node.setting("num_groups", default=x.shape[1])
    grouped = node.reshaped(x, (x.shape[0], groups, -1, *x.shape[2:]) if groups < x.shape[1] else x.shape)
    axes = [grouped.axis(axis) for axis in range(2, grouped.rank)]
    standard = grouped.holding(node.standardize(grouped.tensor, axes, node.setting("epsilon", default=1e-5)))
    gain, offset = (np.repeat(node.array(index), x.shape[1] // node.array(index).size) for index in (1, 2))
    return _scale_channels(node, node.reshaped(standard, x.shape), gain, offset)


@imports("LayerNormalization", ignoring=("stash_type",))
def layer_normalization(node: Node) -> Value:
    x = node.value()
    axes = [x.axis(axis) for axis in range(node.setting("axis", default=-1) % x.rank, x.rank)]
    result = node.standardize(x.tensor, axes, node.setting("epsilon", default=1e-5))
    result = node.binary("MUL", result, node.stored(node.value(1), x.order))
    return x.holding(
        node.binary("ADD", result, node.stored(node.value(2), x.order)) if node.given(2) else result
    )
