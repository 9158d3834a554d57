"""Shape rules: the shape of an operator's output, from its operands and options."""

from collections.abc import Callable

import numpy as np

from ..geometry import windows
from ..ir import Op
from .definition import Shape, reduced_axes


def of_input(op: Op) -> Shape:
    return op.input().shape


def stated(index: int) -> Callable[[Op], Shape]:
    return lambda op: op.input(index).values.tolist()


def reshaped(op: Op) -> Shape:
    shape = op.input(1).values.tolist() if op.optional_input(1) else op.option("new_shape")
    return np.broadcast_to(False, op.input().size).reshape(shape).shape


def squeezed(op: Op) -> Shape:
    shape = op.input().shape
    return np.broadcast_to(False, shape).squeeze(tuple(op.option("squeeze_dims") or ()) or None).shape


def expanded(op: Op) -> Shape:
    return np.expand_dims(np.broadcast_to(False, op.input().shape), op.input(1).values.item()).shape


def padded(op: Op) -> Shape:
    return op.input(1).values.sum(axis=1) + op.input().shape


def tiled(op: Op) -> Shape:
    return op.input(1).values * op.input().shape


def resized(op: Op) -> Shape:
    return op.input().shape[0], *op.input(1).values, op.input().shape[3]


def blocked(op: Op) -> Shape:
    (batch, *sizes), block, margins = op.input().shape, op.input(1).values, op.input(2).values.sum(axis=1)
    space, rest, count = np.array(sizes[: len(block)]), sizes[len(block) :], int(block.prod())
    if op.kind == "BATCH_TO_SPACE_ND":
        return batch // count, *(space * block - margins), *rest
    return batch * count, *(int(a) // int(b) for a, b in zip(space + margins, block, strict=True)), *rest


def windowed(op: Op) -> Shape:
    return op.input().shape[0], *(axis.outputs for axis in windows(op)), op.output.shape[3]


def dense(op: Op) -> Shape:
    units, depth = op.input(1).shape
    if op.option("keep_num_dims"):
        return *op.input().shape[:-1], units
    return op.input().size // depth, units


def product(op: Op) -> Shape:
    left, right = op.input(0).shape, op.input(1).shape
    rows, columns = left[-1 if op.option("adj_x") else -2], right[-2 if op.option("adj_y") else -1]
    return *np.broadcast_shapes(left[:-2], right[:-2]), rows, columns


def reduced(op: Op) -> Shape:
    axes, sizes = reduced_axes(op), enumerate(op.input().shape)
    return [1 if axis in axes else size for axis, size in sizes if axis not in axes or op.option("keep_dims")]
