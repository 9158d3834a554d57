"""The planned operators in TensorFlow, for their gradients. Values have a leading axis of samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ..graph.evaluation import prepare
from ..graph.ir import Op, Tensor
from ..graph.loop import Loop
from ..graph.operators.activations import RELU_BOUNDS
from ..graph.operators.definition import data_operands, definition_of
from ..graph.operators.movement import fill_value, source_maps
from ..graph.operators.weighted import WEIGHTED
from ..quantization.plan import FUNCTION
from ..quantization.ranges import Range
from ..weights import ACTIVATION, bias_of, data_input, is_weighted


def weighted_layer(op: Op, x: Any, weights: Any, bias: Any) -> Any:
    return _computed(op, [tf.reshape(x, (-1, *data_input(op).shape)), weights, bias])


def other_layer(op: Op, values: Mapping[Tensor, Any], input_range: Range | None) -> list[Any]:
    """`input_range` is that of a FUNCTION's table."""
    if op.kind == FUNCTION:
        assert input_range is not None
        x = values[op.input()]
        return [_finished(op, tf.cast(_interpolated(op, tf.cast(x, tf.float32), input_range), x.dtype))]
    if op.option("steps"):
        return looped(Loop.of(op), values, {})
    definition = definition_of(op)
    operands = [
        values[tensor] for tensor in (op.inputs if op.kind == "PRELU" else data_operands(op)) if tensor
    ]
    if op.output.dtype.kind != "f" and not op.output.scale:
        return _frozen(op, values)
    if (moved := _quickly_moved(op, values)) is not None:
        return [_finished(op, moved)]
    if definition.move:
        return _moved(op, operands)
    if not definition.gradient or op.kind in WEIGHTED:
        return _frozen(op, values)
    return [_computed(op, _aligned(operands, op) if len(operands) > 1 else operands)]


def _aligned(operands: list[Any], op: Op) -> list[Any]:
    """They broadcast behind the axis of samples."""
    rank = len(op.output.shape) + 1
    return [tf.reshape(x, (-1, *[1] * (rank - len(x.shape)), *x.shape[1:])) for x in operands]


def looped(loop: Loop, outer: Mapping[Tensor, Any], learnt: Mapping[Op, tuple[Any, Any]]) -> list[Any]:
    """`learnt` has the weights and bias of the layers inside that are being trained."""
    samples = tf.reduce_max([tf.shape(outer[tensor])[0] for tensor, _ in loop.inputs])

    def each_sample(x: Any, *shape: int) -> Any:
        x = tf.cast(x, tf.float32) if x.dtype.is_floating else x
        return tf.broadcast_to(tf.reshape(x, (-1, *shape)), (samples, *shape))

    known = {x: tf.constant(x.values[None]) for x in loop.body().tensors() if x.is_constant}
    known |= {shared.inner: each_sample(outer[shared.outer], *shared.inner.shape) for shared in loop.shared}
    wholes = {rows: each_sample(outer[rows.whole], loop.steps, *rows.row.shape) for rows in loop.reads}

    def step(earlier: Any, index: Any) -> Any:
        values = known | {state.current: x for state, x in zip(loop.states, earlier[0], strict=True)}
        values |= {rows.row: x[:, -1 - index if rows.backwards else index] for rows, x in wholes.items()}
        for op in loop.ops:
            if is_weighted(op):
                weights, bias = learnt.get(op, (op.input(1).values, bias_of(op)))
                results = [weighted_layer(op, values[data_input(op)], weights, bias)]
            else:
                results = other_layer(op, values, None)
            values.update(zip(op.outputs, results, strict=True))
        states = [each_sample(values[state.following], *state.current.shape) for state in loop.states]
        return states, [each_sample(values[rows.row], *rows.row.shape) for rows in loop.stacks]

    firsts = [each_sample(outer[state.first], *state.current.shape) for state in loop.states]
    blanks = [tf.zeros((samples, *rows.row.shape), rows.row.dtype) for rows in loop.stacks]
    states, stacks = tf.scan(step, tf.range(loop.steps), (firsts, blanks))
    results = [x[-1] for x in states]
    for rows, x in zip(loop.stacks, stacks, strict=True):
        results.append(tf.experimental.numpy.swapaxes(x[::-1] if rows.backwards else x, 0, 1))
    return [tf.reshape(x, (-1, *tensor.shape)) for x, (tensor, _) in zip(results, loop.outputs, strict=True)]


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


def _quickly_moved(op: Op, values: Mapping[Tensor, Any]) -> Any:
    """The usual moves have operators of their own, many times faster than a gather of every value."""
    x, rank = values[op.input()], len(op.output.shape)
    settings = op.inputs[1].data if op.inputs[1:] and op.inputs[1] else None
    match op.kind:
        case "PAD" if not op.optional_input(2):
            return tf.pad(x, [(0, 0), *op.input(1).values])
        case "TRANSPOSE":
            return tf.transpose(x, [0, *(op.input(1).values % rank + 1)])
        case "SLICE":
            return tf.slice(x, [0, *op.input(1).values], [-1, *op.output.shape])
        case "CONCATENATION" if not any(tensor.is_constant for tensor in data_operands(op)):
            return tf.concat([values[tensor] for tensor in data_operands(op)], op.option("axis") % rank + 1)
        case "GATHER" if settings is not None and not op.option("batch_dims"):
            return tf.gather(x, settings, axis=op.option("axis") % len(op.input().shape) + 1)
        case "SELECT_V2":
            condition, chosen, other = _aligned([values[tensor] for tensor in op.inputs if tensor], op)
            return tf.where(condition, chosen, other)
    return None


def _frozen(op: Op, values: Mapping[Tensor, Any]) -> list[Any]:
    """Run by the interpreter. Nothing before it learns through it."""
    evaluator, tensors = prepare(op), [tensor for tensor in op.inputs if tensor]

    def run(*operands: np.ndarray) -> list[np.ndarray]:
        given = dict(zip(tensors, operands, strict=True))
        return evaluator([tensor and given[tensor] for tensor in op.inputs])

    operands = [tf.stop_gradient(tf.cast(values[tensor], tensor.dtype)) for tensor in tensors]
    results = tf.numpy_function(run, operands, [tensor.dtype for tensor in op.outputs], stateful=False)
    pairs = zip(tf.nest.flatten(results), op.outputs, strict=True)
    return [tf.reshape(x, (-1, *tensor.shape)) for x, tensor in pairs]


def _moved(op: Op, operands: list[Any]) -> list[Any]:
    samples = tf.reduce_max([tf.shape(x)[0] for x in operands])
    sizes = [tensor.size for tensor in data_operands(op)]
    rows = [
        tf.broadcast_to(tf.reshape(x, (-1, n)), (samples, n)) for x, n in zip(operands, sizes, strict=True)
    ]
    values = tf.concat([*rows, tf.fill((samples, 1), tf.cast(fill_value(op), rows[0].dtype))], axis=1)
    return [tf.gather(values, positions % (sum(sizes) + 1), axis=1) for positions in source_maps(op)]


def _finished(op: Op, result: Any) -> Any:
    result = tf.reshape(result, (-1, *op.output.shape))
    match op.option(ACTIVATION):
        case "NONE":
            return result
        case "RELU":
            return tf.nn.relu(result)
        case "RELU6":
            return tf.nn.relu6(result)
    return tf.clip_by_value(result, *RELU_BOUNDS[op.option(ACTIVATION)])
