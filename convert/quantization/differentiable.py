"""The planned operators in TensorFlow, for their gradients. Values have a leading axis of samples."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ..graph.geometry import windows
from ..graph.ir import Op
from ..graph.operators.activations import RELU_BOUNDS
from ..graph.operators.definition import data_operands
from ..graph.operators.movement import MOVES, RESHAPES, fill_value, source_maps
from ..graph.operators.reductions import reduced_axes
from ..weights import ACTIVATION, data_input
from .plan import TABLE
from .ranges import Range

_SAME_RANK: dict[str, Callable[..., Any]] = {
    "ADD": tf.add,
    "SUB": tf.subtract,
    "MUL": tf.multiply,
    "MAXIMUM": tf.maximum,
    "MINIMUM": tf.minimum,
    "SQUARED_DIFFERENCE": tf.math.squared_difference,
    "PRELU": lambda x, slope: tf.nn.relu(x) - slope * tf.nn.relu(-x),
    "ABS": tf.abs,
    "ELU": tf.nn.elu,
    "TANH": tf.tanh,
    "LOGISTIC": tf.sigmoid,
    "HARD_SWISH": lambda x: x * tf.nn.relu6(x + 3) / 6,
    "LOG_SOFTMAX": tf.nn.log_softmax,
    "L2_NORMALIZATION": lambda x: tf.math.l2_normalize(x, axis=-1, epsilon=1e-8),
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "MEAN": tf.reduce_mean,
    "SUM": tf.reduce_sum,
    "REDUCE_MAX": tf.reduce_max,
    "REDUCE_MIN": tf.reduce_min,
}
_UNCHANGED = (*RESHAPES, "QUANTIZE", "DEQUANTIZE")
_OTHERS = ("SOFTMAX", "LEAKY_RELU", "BATCH_MATMUL", "MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_BILINEAR")
DIFFERENTIABLE = {*_SAME_RANK, *_REDUCTIONS, *_UNCHANGED, *_OTHERS, *RELU_BOUNDS, *MOVES, TABLE}


def weighted_layer(op: Op, x: Any, weights: Any, bias: Any) -> Any:
    if op.kind == "FULLY_CONNECTED":
        sums = tf.matmul(tf.reshape(x, (-1, weights.shape[1])), weights, transpose_b=True)
        return _finished(op, sums + bias)
    images, (rows, columns) = tf.reshape(x, (-1, *data_input(op).shape[1:])), windows(op)
    strides, padding = (1, rows.stride, columns.stride, 1), op.option("padding")
    dilations = (rows.dilation, columns.dilation)
    if op.kind == "TRANSPOSE_CONV":
        shape = tf.stack([tf.shape(images)[0], *op.output.shape[1:]])
        sums = tf.nn.conv2d_transpose(images, tf.transpose(weights, (1, 2, 0, 3)), shape, strides, padding)
    elif op.kind == "DEPTHWISE_CONV_2D":
        filters = tf.reshape(weights, (rows.taps, columns.taps, images.shape[3], -1))
        if rows.stride == columns.stride:
            sums = tf.nn.depthwise_conv2d(images, filters, strides, padding, dilations=dilations)
        else:  # TensorFlow takes only equal strides
            padded = tf.pad(
                images, [(0, 0), (rows.before, rows.after), (columns.before, columns.after), (0, 0)]
            )
            sums = tf.nn.depthwise_conv2d(padded, filters, (1, 1, 1, 1), "VALID", dilations=dilations)
            sums = sums[:, :: rows.stride, :: columns.stride]
    else:
        groups = images.shape[3] // weights.shape[3]
        filters = tf.split(tf.transpose(weights, (1, 2, 3, 0)), groups, axis=3)
        pairs = zip(tf.split(images, groups, axis=3), filters, strict=True)
        sums = tf.concat(
            [tf.nn.conv2d(*pair, strides, padding, dilations=dilations) for pair in pairs], axis=3
        )
    return _finished(op, tf.nn.bias_add(sums, bias))


def other_layer(op: Op, operands: list[Any], input_range: Range) -> list[Any]:
    """`operands` are those that carry values."""
    if op.kind in MOVES:
        return _moved(op, operands)
    return [_finished(op, _computed(op, operands, input_range))]


def _computed(op: Op, operands: list[Any], input_range: Range) -> Any:
    x = operands[0]
    if op.kind in _SAME_RANK or op.kind == "BATCH_MATMUL":
        rank = len(op.output.shape) + 1
        operands = [tf.reshape(v, (-1, *[1] * (rank - len(v.shape)), *v.shape[1:])) for v in operands]
    if op.kind in _SAME_RANK:
        return _SAME_RANK[op.kind](*operands)
    if op.kind in _REDUCTIONS:
        return _REDUCTIONS[op.kind](x, [axis + 1 for axis in reduced_axes(op)])
    if op.kind in RELU_BOUNDS:
        return tf.clip_by_value(x, *RELU_BOUNDS[op.kind])
    match op.kind:
        case "SOFTMAX":
            return tf.nn.softmax(x * op.option("beta"))
        case "LEAKY_RELU":
            return tf.nn.leaky_relu(x, op.option("alpha"))
        case "BATCH_MATMUL":
            return tf.matmul(*operands, transpose_b=bool(op.option("adj_y")))
        case "MAX_POOL_2D" | "AVERAGE_POOL_2D":
            rows, columns = windows(op)
            pool = tf.nn.max_pool2d if op.kind == "MAX_POOL_2D" else tf.nn.avg_pool2d
            images = tf.reshape(x, (-1, *x.shape[2:]))
            return pool(
                images, (rows.taps, columns.taps), (rows.stride, columns.stride), op.option("padding")
            )
        case "RESIZE_BILINEAR":
            options = {name: bool(op.option(name)) for name in ("align_corners", "half_pixel_centers")}
            images = tf.reshape(x, (-1, *x.shape[2:]))
            return tf.compat.v1.image.resize_bilinear(images, op.output.shape[1:3], **options)
    return _interpolated(op, x, input_range) if op.kind == TABLE else x


def _interpolated(op: Op, x: Any, input_range: Range) -> Any:
    low, high = input_range
    step = (high - low) / 255
    arguments = low + step * np.arange(256)
    arguments[np.abs(arguments) < step / 2] = step / 4  # 1/x and log x have no value at zero
    table = np.nan_to_num(op.option("function")(arguments[:, None]).ravel(), posinf=0, neginf=0)
    slopes = np.gradient(table) / np.float32(step)
    indices = tf.cast(tf.clip_by_value(tf.round((x - low) / step), 0, 255), tf.int32)
    return tf.gather(table, indices) + tf.gather(slopes, indices) * (x - tf.stop_gradient(x))


def _moved(op: Op, operands: list[Any]) -> list[Any]:
    samples = tf.reduce_max([tf.shape(x)[0] for x in operands])
    sizes = [tensor.size for tensor in data_operands(op)]
    rows = [
        tf.broadcast_to(tf.reshape(x, (-1, n)), (samples, n)) for x, n in zip(operands, sizes, strict=True)
    ]
    values = tf.concat([*rows, tf.fill((samples, 1), fill_value(op))], axis=1)
    return [tf.gather(values, positions % (sum(sizes) + 1), axis=1) for positions in source_maps(op)]


def _finished(op: Op, result: Any) -> Any:
    result = tf.reshape(result, (-1, *op.output.shape))
    match op.option(ACTIVATION):
        case "NONE":
            return result
        case "RELU":
            return tf.nn.relu(result)
    return tf.clip_by_value(result, *RELU_BOUNDS[op.option(ACTIVATION)])
