"""The planned operators in TensorFlow, for their gradients. Values have a leading axis of samples."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..graph.ir import Op
from ..graph.operators.activations import RELU_BOUNDS
from ..graph.operators.definition import data_operands, definition_of
from ..graph.operators.movement import fill_value, source_maps
from ..graph.operators.weighted import WEIGHTED
from ..weights import ACTIVATION, data_input, is_weighted
from .plan import FUNCTION
from .ranges import Range


def is_differentiable(op: Op) -> bool:
    if op.kind == FUNCTION:
        return True
    if op.kind in WEIGHTED:
        return is_weighted(op)
    return bool(definition_of(op).gradient or definition_of(op).move)


def weighted_layer(op: Op, x: Any, weights: Any, bias: Any) -> Any:
    return _computed(op, [tf.reshape(x, (-1, *data_input(op).shape)), weights, bias])


def other_layer(op: Op, operands: list[Any], input_range: Range) -> list[Any]:
    """`operands` are those that carry values."""
    if op.kind == FUNCTION:
        return [_finished(op, _interpolated(op, operands[0], input_range))]
    if definition_of(op).move:
        return _moved(op, operands)
    if len(operands) > 1:  # they broadcast behind the axis of samples
        rank = len(op.output.shape) + 1
        operands = [tf.reshape(v, (-1, *[1] * (rank - len(v.shape)), *v.shape[1:])) for v in operands]
    return [_computed(op, operands)]


def _computed(op: Op, operands: list[Any]) -> Any:
    gradient = definition_of(op).gradient
    assert gradient is not None
    return _finished(op, gradient(tf, op, *operands))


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
