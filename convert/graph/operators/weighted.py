"""Convolutions, dense layers and matrix products. Integer sums go through BLAS, in floats that hold them."""

import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..fixed_point import Multiplier, integer_range
from ..geometry import Window, windows
from ..ir import UNSIGNED, Op, Tensor
from ..requantization import (
    activate,
    weighted_operands,
    weighted_requantization,
    weights_zero_point,
)
from . import gradients, shapes, work
from .definition import (
    LITERT,
    NUMBERS,
    Deviation,
    Evaluator,
    Role,
    always,
    is_quantized,
    limit,
    operator,
    with_rank,
)

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
WEIGHTED = (*CONVOLUTIONS, "FULLY_CONNECTED")
_ROLES = (Role.DATA, Role.CONSTANT, Role.OPTIONAL)


def _filter_macs(op: Op) -> int:
    return op.output.size * math.prod(op.input(1).shape[1:])


@operator(
    "CONV_2D",
    types=NUMBERS,
    roles=_ROLES,
    shape=shapes.windowed,
    gradient=gradients.convolution,
    macs=_filter_macs,
    work=work.convolution,
)
def conv_2d(op: Op) -> Evaluator:
    rows, columns = windows(op)
    filters, _, _, depth = op.input(1).shape
    groups = op.input().shape[3] // depth
    number = exact_float(op.input(), op.input(1))
    finish = _finisher(op, number)
    weights = op.input(1).values.reshape(groups, filters // groups, -1).transpose(0, 2, 1).astype(number, "C")

    def run(x: np.ndarray, *_: np.ndarray) -> np.ndarray:
        feature_map = padded_maps(as_float(x, op.input(), number), rows, columns)
        if rows.taps == columns.taps == groups == 1:
            pixels = feature_map[:, :: rows.stride, :: columns.stride].reshape(-1, depth)
            return finish((pixels @ weights[0]).reshape(len(x), -1, rows.outputs, columns.outputs, filters))
        patches = sliding_window_view(feature_map, (rows.span, columns.span), axis=(1, 2))
        patches = patches[:, :: rows.stride, :: columns.stride, :, :: rows.dilation, :: columns.dilation]
        patches = patches.reshape(*patches.shape[:3], groups, depth, rows.taps, columns.taps)
        matrix = patches.transpose(3, 0, 1, 2, 5, 6, 4).reshape(groups, -1, weights.shape[1])
        sums = (matrix @ weights).transpose(1, 0, 2)
        return finish(sums.reshape(len(x), -1, rows.outputs, columns.outputs, filters))

    return run


@operator(
    "DEPTHWISE_CONV_2D",
    types=NUMBERS,
    roles=_ROLES,
    shape=shapes.windowed,
    gradient=gradients.depthwise,
    macs=lambda op: op.output.size * math.prod(op.input(1).shape[1:3]),
    work=work.depthwise,
    keeps_channels=always,
)
def depthwise_conv_2d(op: Op) -> Evaluator:
    rows, columns = windows(op)
    channels = op.input(1).shape[3]
    number = exact_float(op.input(), op.input(1), rows.taps * columns.taps)
    finish = _finisher(op, number)
    # Repeated along a row, which lengthens NumPy's inner loop.
    weights = np.repeat(op.input(1).values[0, :, :, None].astype(number), columns.outputs, axis=2)

    def run(x: np.ndarray, *_: np.ndarray) -> np.ndarray:
        feature_map = padded_maps(as_float(x, op.input(), number), rows, columns)
        if channels != feature_map.shape[3]:
            feature_map = np.repeat(feature_map, channels // feature_map.shape[3], axis=3)
        sums = np.zeros((len(feature_map), rows.outputs, columns.outputs, channels), number)
        term = np.empty_like(sums)
        for row, column in np.ndindex(rows.taps, columns.taps):
            sums += np.multiply(
                feature_map[:, rows.tap(row), columns.tap(column)], weights[row, column], out=term
            )
        return finish(sums.reshape(len(x), -1, *sums.shape[1:]))

    return run


@operator(
    "TRANSPOSE_CONV",
    types=NUMBERS,
    roles=(Role.UNUSED, Role.CONSTANT, Role.DATA, Role.OPTIONAL),
    shape=shapes.stated(0),
    sized_by_constants=True,
    gradient=gradients.transposed_convolution,
    macs=lambda op: op.input(2).size * math.prod(op.input(1).shape[:3]),
    work=work.transposed_convolution,
)
def transpose_conv(op: Op) -> Evaluator:
    rows, columns = windows(op)
    source = op.input(2)
    number = exact_float(source, op.input(1))
    finish = _finisher(op, number)
    weights = op.input(1).values.astype(number)

    def run(_shape: np.ndarray, _weights: np.ndarray, x: np.ndarray, *_: np.ndarray) -> np.ndarray:
        feature_map = as_float(x, source, number)
        height, width = source.shape[1] * rows.stride, source.shape[2] * columns.stride
        canvas = (max(height, rows.size) + rows.taps, max(width, columns.size) + columns.taps)
        sums = np.zeros((*x.shape[:2], *canvas, len(weights)), number)
        for row, column in np.ndindex(rows.taps, columns.taps):
            reached = sums[:, :, row : row + height : rows.stride, column : column + width : columns.stride]
            reached += feature_map @ weights[:, row, column].T
        return finish(sums[:, :, rows.before :, columns.before :][:, :, : rows.size, : columns.size])

    return run


@operator(
    "FULLY_CONNECTED",
    types=NUMBERS,
    roles=(Role.DATA, Role.OTHER, Role.OPTIONAL),
    shape=shapes.dense,
    gradient=gradients.dense,
    macs=_filter_macs,
    tflm_rank=4,
)
def fully_connected(op: Op) -> Evaluator:
    source, weights, _ = weighted_operands(op)
    _, depth = weights.shape
    number = exact_float(source, weights)
    finish = _finisher(op, number)
    zero = number(weights_zero_point(op))
    matrix = (weights.values.astype(number) - zero).T if weights.is_constant else None

    def run(x: np.ndarray, w: np.ndarray, *_: np.ndarray) -> np.ndarray:
        vectors = as_float(x, source, number).reshape(len(x), -1, depth)
        if matrix is None:
            sums = vectors @ (w.astype(number) - zero).swapaxes(1, 2)
        else:
            sums = vectors.reshape(-1, depth) @ matrix
        return finish(sums.reshape(-1, *op.output.shape))

    return run


def _transposed_left(op: Op) -> Deviation | None:
    return Deviation("has had wrong results with adj_x", LITERT) if op.option("adj_x") else None


@operator(
    "BATCH_MATMUL",
    types=NUMBERS,
    roles=(Role.DATA, Role.DATA),
    shape=shapes.product,
    gradient=gradients.product,
    macs=lambda op: op.output.size * op.input().shape[-2 if op.option("adj_x") else -1],
    keeps_points=True,
    tflm_rank=4,
    deviation=_transposed_left,
)
def batch_matmul(op: Op) -> Evaluator:
    left, right = op.input(0), op.input(1)
    number = exact_float(left, right, left.shape[-2 if op.option("adj_x") else -1])
    finish, rank = _finisher(op, number), len(op.output.shape)

    def run(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = with_rank(as_float(a, left, number), rank), with_rank(as_float(b, right, number), rank)
        return finish((a.mT if op.option("adj_x") else a) @ (b.mT if op.option("adj_y") else b))

    return run


def exact_float(x: Tensor, weights: Tensor, terms: int | None = None) -> type[np.floating]:
    """The narrower float in which every partial sum of products is a whole number held exactly."""
    if not is_quantized(x):
        return np.float32
    if terms is None and weights.is_constant:
        rows = weights.values.reshape(weights.shape[0], -1).astype(np.int16)
        gain = int(np.abs(rows).sum(axis=1).max()) + abs(weights.zero_point) * rows.shape[1]
    else:
        largest = (
            int(np.abs(weights.values.astype(int)).max()) + abs(weights.zero_point)
            if weights.is_constant
            else reach(weights)
        )
        gain = (terms or weights.shape[-1]) * largest
    return np.float32 if gain * reach(x) < 1 << 24 else np.float64


def reach(tensor: Tensor) -> int:
    """The greatest distance of a value from the zero point."""
    return max(abs(bound - tensor.zero_point) for bound in integer_range(tensor.dtype))


def as_float(x: np.ndarray, tensor: Tensor, number: type[np.floating]) -> np.ndarray:
    return x if x.dtype == number else np.subtract(x, tensor.zero_point, dtype=number)


def padded_maps(x: np.ndarray, rows: Window, columns: Window, fill: float = 0) -> np.ndarray:
    """[samples, batch, H, W, C] as [samples * batch, H + padding, W + padding, C]."""
    feature_maps = x.reshape(-1, *x.shape[2:])
    if not (rows.after or columns.after):
        return feature_maps
    height, width = (axis.before + axis.size + axis.after for axis in (rows, columns))
    padded = np.full((len(feature_maps), height, width, feature_maps.shape[3]), fill, x.dtype)
    padded[:, rows.before : rows.before + rows.size, columns.before : columns.before + columns.size] = (
        feature_maps
    )
    return padded


def _finisher(op: Op, number: type[np.floating]) -> Evaluator:
    """From sums of products to outputs: bias, scale and activation."""
    _, _, bias = weighted_operands(op)
    offsets = bias.values.ravel() if bias else 0
    if not is_quantized(op.output):
        return lambda sums: activate(op, sums + offsets)
    # Per-channel values are repeated along the next axis, which lengthens NumPy's inner loop.
    row = op.output.shape[-2:]
    scale = weighted_requantization(op)
    scale = replace(scale, multiplier=Multiplier(*(np.broadcast_to(v, row).copy() for v in scale.multiplier)))
    offsets = np.broadcast_to(offsets, row).astype(
        np.int32 if number is np.float32 and not scale.wide else np.int64
    )
    return lambda sums: scale(np.add(sums, offsets, dtype=offsets.dtype, casting="unsafe"))


@limit(*WEIGHTED)
def weights_type(op: Op) -> str | None:
    """Weights must be int8 in an int8 or int16 layer, and otherwise of the layer's type."""
    x, weights, _ = weighted_operands(op)
    expected = (
        "int16" if op.option(UNSIGNED) and weights.is_constant else "int8" if is_quantized(x) else "float32"
    )
    return None if weights.dtype == expected else f"they are {weights.dtype} with {x.dtype} inputs"


@limit(*WEIGHTED)
def weights_scales(op: Op) -> str | None:
    """Quantized weights must have one scale, or one for each output channel."""
    x, weights, _ = weighted_operands(op)
    if not is_quantized(x):
        return None
    if weights.quantization is None:
        return "they have none"
    axis, scales = weights.quantization.axis, weights.quantization.scales
    if scales.size > 1 and axis != (3 if op.kind == "DEPTHWISE_CONV_2D" else 0):
        return f"they have one for each index of axis {axis}"
    return None if np.all(np.isfinite(scales) & (scales >= 0)) else "one is negative or not a number"


@limit(*CONVOLUTIONS)
def symmetric_weights(op: Op) -> str | None:
    """The weights' zero point must be 0."""
    quantization = op.input(1).quantization
    if op.input(1).dtype == np.int8 and quantization and quantization.zero_points.any():
        return f"it is {quantization.zero_points[quantization.zero_points != 0][0]}"
    return None


@limit(*WEIGHTED)
def bias_type(op: Op) -> str | None:
    """A bias must have one value for each output channel: int32 for int8 inputs, int32 or int64 for int16."""
    x, _, bias = weighted_operands(op)
    allowed = {"int8": ["int32"], "int16": ["int16", "int32", "int64"], "float32": ["float32"]}
    if bias is None or x.dtype.name not in allowed:
        return None
    fits = bias.dtype.name in allowed[x.dtype.name] and bias.size == op.output.shape[-1]
    return None if fits else f"it is {bias.dtype}{list(bias.shape)}"


@limit(*WEIGHTED, "BATCH_MATMUL")
def moderate_gain(op: Op) -> str | None:
    """Input scale × weight scale / output scale must be below 128 for int16, and 2³⁰ for int8."""
    x, weights, _ = weighted_operands(op)
    if not (is_quantized(x) and weights.quantization and op.output.scale):
        return None
    gain = x.scale * float(weights.quantization.scales.max()) / op.output.scale
    return None if gain < (128 if x.dtype == np.int16 else 1 << 30) else f"it is {gain:.3g}"


@limit("FULLY_CONNECTED")
def plain_weights(op: Op) -> str | None:
    """Weights must be stored in the default order."""
    return None if op.option("weights_format") == "DEFAULT" else f"they are {op.option('weights_format')}"


@limit(*CONVOLUTIONS)
def matching_filters(op: Op) -> str | None:
    """Input, filters and output must have four dimensions, and channels that agree."""
    x, weights, _ = weighted_operands(op)
    if len(x.shape) == len(weights.shape) == len(op.output.shape) == 4:
        depth, channels = x.shape[3], op.output.shape[3]
        if op.kind == "DEPTHWISE_CONV_2D":
            agree = weights.shape[0] == 1 and weights.shape[3] == channels and channels % depth == 0
        else:
            groups = depth // weights.shape[3] if op.kind == "CONV_2D" else 1
            agree = (
                weights.shape[0] == channels and groups * weights.shape[3] == depth and channels % groups == 0
            )
        if agree:
            return None
    return f"they are {list(x.shape)}, {list(weights.shape)} and {list(op.output.shape)}"


@limit("TRANSPOSE_CONV")
def reversed_convolution(op: Op) -> str | None:
    """The input must have the size that a convolution with these options gives from the output."""
    expected = tuple(axis.outputs for axis in windows(op))
    return None if op.input(2).shape[1:3] == expected else f"it is {list(op.input(2).shape)}"


@limit("TRANSPOSE_CONV")
def short_strides(op: Op) -> str | None:
    """Strides may be up to 64."""
    stride = max(axis.stride for axis in windows(op))
    return f"one is {stride}" if stride > 64 else None


MAX_WINDOW_STEP = 4096


@limit(*CONVOLUTIONS, "AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def sound_windows(op: Op) -> str | None:
    """Strides and dilations must be from 1 to 4096, padding at most 4096, and a window must fit."""
    for axis in windows(op):
        if not (
            0 < axis.stride <= MAX_WINDOW_STEP and 0 < axis.dilation <= MAX_WINDOW_STEP and axis.taps > 0
        ):
            return f"the stride is {axis.stride}, the dilation {axis.dilation} and the window {axis.taps}"
        if axis.after > MAX_WINDOW_STEP:
            return f"the padding is {axis.after}"
        if axis.outputs < 1:
            return f"it spans {axis.span}, and the input {axis.size}"
    return None
