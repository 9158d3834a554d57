"""Sizes that the converter could not know while the batch was open. It stores each of them as 1."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from .geometry import windows
from .ir import Op, Tensor
from .limits import MALFORMED, MAX_ELEMENTS
from .operators import DEFINITIONS
from .operators.movement import MOVES, source_maps
from .operators.reductions import reduced_axes

Shape = Sequence[int] | np.ndarray


def settled_outputs(op: Op, inputs_changed: bool) -> list[Tensor]:
    """The outputs of `op`, as new tensors where its operands show that a size of 1 stands for more."""
    if op.kind not in DEFINITIONS or not (inputs_changed or op.kind in _SIZED_BY_CONSTANTS):
        return op.outputs
    try:
        shapes = [tuple(map(int, shape)) for shape in _shapes(op)]
        return [_settled(tensor, shape) for tensor, shape in zip(op.outputs, shapes, strict=True)]
    except MALFORMED:
        return op.outputs  # the limits will say what is wrong


def _settled(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    fills_in = all(stored in (1, size) and size > 0 for stored, size in zip(tensor.shape, shape, strict=True))
    return replace(tensor, shape=shape) if fills_in and shape != tensor.shape else tensor


def _shapes(op: Op) -> list[Shape]:
    if rule := _SIZED_BY_CONSTANTS.get(op.kind) or _SIZED_BY_INPUTS.get(op.kind):
        return [rule(op)]
    operands = [tensor for tensor in op.inputs if tensor]
    if DEFINITIONS[op.kind].elementwise:
        return [np.broadcast_shapes(*(tensor.shape for tensor in operands))]
    if op.kind in MOVES and sum(tensor.size for tensor in operands) <= MAX_ELEMENTS:
        return [positions.shape for positions in source_maps(op)]
    return [tensor.shape for tensor in op.outputs]


def _stated(index: int) -> Callable[[Op], Shape]:
    return lambda op: op.input(index).values.tolist()


def _reshaped(op: Op) -> Shape:
    shape = op.input(1).values.tolist() if op.optional_input(1) else op.option("new_shape")
    return np.broadcast_to(False, op.input().size).reshape(shape).shape


def _padded(op: Op) -> Shape:
    return op.input(1).values.sum(axis=1) + op.input().shape


def _resized(op: Op) -> Shape:
    return op.input().shape[0], *op.input(1).values, op.input().shape[3]


def _blocked(op: Op) -> Shape:
    (batch, *sizes), block, margins = op.input().shape, op.input(1).values, op.input(2).values.sum(axis=1)
    space, rest, count = np.array(sizes[: len(block)]), sizes[len(block) :], int(block.prod())
    if op.kind == "BATCH_TO_SPACE_ND":
        return batch // count, *(space * block - margins), *rest
    return batch * count, *(int(a) // int(b) for a, b in zip(space + margins, block, strict=True)), *rest


def _windowed(op: Op) -> Shape:
    return op.input().shape[0], *(axis.outputs for axis in windows(op)), op.output.shape[3]


def _dense(op: Op) -> Shape:
    units, depth = op.input(1).shape
    return (
        (*op.input().shape[:-1], units) if op.option("keep_num_dims") else (op.input().size // depth, units)
    )


def _product(op: Op) -> Shape:
    left, right = op.input(0).shape, op.input(1).shape
    rows, columns = left[-1 if op.option("adj_x") else -2], right[-2 if op.option("adj_y") else -1]
    return *np.broadcast_shapes(left[:-2], right[:-2]), rows, columns


def _reduced(op: Op) -> Shape:
    axes, sizes = reduced_axes(op), enumerate(op.input().shape)
    return [1 if axis in axes else size for axis, size in sizes if axis not in axes or op.option("keep_dims")]


def _squeezed(op: Op) -> Shape:
    shape = op.input().shape
    return np.broadcast_to(False, shape).squeeze(tuple(op.option("squeeze_dims") or ()) or None).shape


def _expanded(op: Op) -> Shape:
    return np.expand_dims(np.broadcast_to(False, op.input().shape), op.input(1).values.item()).shape


def _cut(op: Op) -> Shape:
    return np.shape(MOVES[op.kind](op, np.broadcast_to(False, op.input().shape)))


_SIZED_BY_CONSTANTS: dict[str, Callable[[Op], Shape]] = {
    "RESHAPE": _reshaped,
    "BROADCAST_TO": _stated(1),
    "FILL": _stated(0),
    "TRANSPOSE_CONV": _stated(0),
    "TILE": lambda op: op.input(1).values * op.input().shape,
    **dict.fromkeys(("SLICE", "STRIDED_SLICE"), _cut),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _padded),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resized),
    **dict.fromkeys(("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"), _blocked),
}
_SIZED_BY_INPUTS: dict[str, Callable[[Op], Shape]] = {
    "FULLY_CONNECTED": _dense,
    "BATCH_MATMUL": _product,
    "SQUEEZE": _squeezed,
    "EXPAND_DIMS": _expanded,
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MAX_POOL_2D"), _windowed),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "ARG_MAX", "ARG_MIN"), _reduced),
    **dict.fromkeys(("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "CUMSUM"), lambda op: op.input().shape),
}
