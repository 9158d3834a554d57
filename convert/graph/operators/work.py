"""What one run of an operator asks of the NumPy interpreter, beside its multiply-accumulates."""

import math
from typing import NamedTuple

from ..geometry import windows
from ..ir import Op

# In the time of a matrix product's multiply-accumulate:
ELEMENTWISE_COST = 16
NUMPY_CALL_COST = 1 << 15
RECURRENT_STEP_COST = 1 << 20


class Work(NamedTuple):
    time: int = 0
    values: int = 0  # held beside the operands, such as a convolution's windows


def convolution(op: Op) -> Work:
    rows, columns = windows(op)
    patches = rows.outputs * columns.outputs * rows.taps * columns.taps
    return Work(values=_padded_values(op, op.input().shape[3], patches))


def depthwise(op: Op) -> Work:
    taps = math.prod(op.input(1).shape[1:3])
    return Work(_passes(taps, op.output.size), _padded_values(op, op.output.shape[3]))


def transposed_convolution(op: Op) -> Work:
    source, (filters, height, width, _) = op.input(2), op.input(1).shape
    canvas = math.prod(axis.size + axis.stride + axis.taps for axis in windows(op))
    time = _passes(height * width, source.size // source.shape[3] * filters)
    return Work(time, op.output.shape[0] * canvas * filters)


def pooling(op: Op) -> Work:
    taps = sum(max(axis.taps, 0) for axis in windows(op))
    reached = op.output.size // op.output.shape[2] * op.input().shape[2]
    return Work(_passes(taps, max(reached, op.output.size)), _padded_values(op, op.output.shape[3]))


def _passes(count: int, values: int) -> int:
    return count * (NUMPY_CALL_COST + ELEMENTWISE_COST * values)


def _padded_values(op: Op, depth: int, patches: int = 0) -> int:
    padded = math.prod(axis.before + axis.size + axis.after for axis in windows(op))
    return op.input().shape[0] * depth * max(padded + patches, 0)
