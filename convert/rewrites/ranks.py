"""Restates operators that have more dimensions or operands than tflite-micro's kernels take."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..building import integers
from ..graph.ir import Op, Tensor
from ..graph.limits import exceeds_tflm_rank
from ..graph.operators import DEFINITIONS
from ..graph.operators.movement import fill_value, source_maps
from ..graph.reader import MAX_RANK
from .driver import Rewriter

_MAX_JOINED = 10  # the inputs of one CONCATENATION


def fewer_operands(built: Rewriter, op: Op) -> Tensor | None:
    if op.kind != "CONCATENATION" or len(op.inputs) <= _MAX_JOINED:
        return None
    parts, axis = list(filter(None, op.inputs)), op.option("axis")
    groups = [parts[start : start + _MAX_JOINED] for start in range(0, len(parts), _MAX_JOINED)]
    return built.concatenate(
        [built.concatenate(group, axis) if group[1:] else group[0] for group in groups], axis
    )


def fewer_dimensions(built: Rewriter, op: Op) -> Tensor | None:
    result = _RESTATED[op.kind](built, op) if exceeds_tflm_rank(op) else None
    return result and built.reshape(result, op.output.shape)


def _around(built: Rewriter, x: Tensor, axis: int) -> Tensor:
    """As [all before `axis`, `axis`, all after it]."""
    return built.reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], -1))


def _along(built: Rewriter, x: Tensor, axis: int, change: Callable[[Tensor], Tensor]) -> Tensor:
    """`change` works on the middle axis of three."""
    return built.reshape(change(_around(built, x, axis)), (*x.shape[:axis], -1, *x.shape[axis + 1 :]))


def _by_rows(built: Rewriter, op: Op) -> Tensor:
    rows, length = math.prod(op.output.shape[:-1]), op.output.shape[-1]
    flat = replace(op, inputs=[built.reshape(op.input(), (rows, -1)), *op.inputs[1:]])
    return built.copy(flat, (rows, length))


def _product(built: Rewriter, op: Op) -> Tensor:
    """Neighbouring batch axes merge where both operands broadcast alike."""
    *batch, rows, columns = op.output.shape
    operands = [op.input(0), op.input(1)]
    sizes = [(1,) * (len(batch) + 2 - len(x.shape)) + x.shape[:-2] for x in operands]
    merged: list[np.ndarray] = []
    for pair in (pair for pair in np.transpose(sizes) if pair.max() > 1):
        if merged and np.array_equal(merged[-1] == 1, pair == 1):
            merged[-1] *= pair
        else:
            merged.append(pair)
    if len(merged) + 2 > _most_dimensions(op):
        operands = [_broadcast(built, x, (*batch, *x.shape[-2:])) for x in operands]
        merged = [np.full(2, math.prod(batch))]
    inputs: list[Tensor | None] = [
        built.reshape(x, (*(pair[side] for pair in merged), *x.shape[-2:])) for side, x in enumerate(operands)
    ]
    return built.copy(replace(op, inputs=inputs), (*(int(pair.max()) for pair in merged), rows, columns))


def _broadcast(built: Rewriter, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    x = built.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    for axis, size in enumerate(shape):
        if x.shape[axis] != size:
            view = _around(built, x, axis)
            spread = (view.shape[0], size, view.shape[2])
            repeated = built.add("BROADCAST_TO", [view, integers(spread)], spread, x.dtype)
            x = built.reshape(repeated, (*x.shape[:axis], size, *x.shape[axis + 1 :]))
    return x


def _transpose(built: Rewriter, op: Op) -> Tensor:
    shape = op.input().shape
    order = [axis for axis in (op.input(1).values % len(shape)).tolist() if shape[axis] != 1]
    current = sorted(order)
    x = built.reshape(op.input(), [shape[axis] for axis in current])
    if len(order) <= _most_dimensions(op):
        return built.transpose(x, [current.index(axis) for axis in order])
    for axis in order:  # each in turn goes to the end
        x = built.transpose(_around(built, x, current.index(axis)), (0, 2, 1))
        current.append(current.pop(current.index(axis)))
        x = built.reshape(x, [shape[other] for other in current])
    return x


def _slice(built: Rewriter, op: Op) -> Tensor:
    x = op.input()
    for axis, read in enumerate(np.unravel_index(source_maps(op)[0].ravel(), x.shape)):
        first, last = int(read[0]), int(read[-1])
        step = (last - first) // max(len(np.unique(read)) - 1, 1) or 1
        picked = range(first, last + (1 if step > 0 else -1), step)
        x = _along(built, x, axis, lambda view, picked=picked: built.slice(view, 1, picked))
    return x


def _pad(built: Rewriter, op: Op) -> Tensor:
    x, fill = op.input(), float(fill_value(op))
    for axis, pair in enumerate(op.input(1).values.tolist()):
        x = _along(built, x, axis, lambda view, pair=pair: built.pad(view, [(0, 0), pair, (0, 0)], fill))
    return x


def _concatenation(built: Rewriter, op: Op) -> Tensor:
    axis = op.option("axis") % len(op.output.shape)
    return built.concatenate([_around(built, x, axis) for x in op.inputs if x and x.size], 1)


_RESTATED: dict[str, Callable[[Rewriter, Op], Tensor]] = {
    "FULLY_CONNECTED": _by_rows,
    "L2_NORMALIZATION": _by_rows,
    "BATCH_MATMUL": _product,
    "BROADCAST_TO": lambda built, op: _broadcast(built, op.input(), op.output.shape),
    "TRANSPOSE": _transpose,
    "SLICE": _slice,
    "STRIDED_SLICE": _slice,
    "PAD": _pad,
    "PADV2": _pad,
    "CONCATENATION": _concatenation,
}


def _most_dimensions(op: Op) -> int:
    return DEFINITIONS[op.kind].tflm_rank or MAX_RANK
