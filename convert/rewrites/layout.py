"""Rules that remove operators which only rearrange values."""

from dataclasses import replace

import numpy as np

from ..building import FLOAT32, integers
from ..graph.geometry import windows
from ..graph.ir import Op, Tensor
from ..graph.operators import DEFINITIONS
from ..graph.operators.definition import data_operands
from ..graph.operators.movement import RESHAPES, source_maps
from ..weights import bias_of, is_weighted, with_weights
from .driver import Rewriter, Rule

_MAY_KEEP_ORDER = ("TRANSPOSE", "SLICE", "STRIDED_SLICE", "PACK", "UNPACK", "CONCATENATION", "TILE", "PAD")
_BROADCASTING = ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")


def plain_reshape(built: Rewriter, op: Op) -> Tensor | None:
    """Whatever keeps the order of its values is a reshape, and two of those are one."""
    if op.kind in RESHAPES:
        earlier, stated = built.producer(op.input(), "RESHAPE"), op.optional_input(1)
        is_plain = (
            op.kind == "RESHAPE" and stated and stated.is_constant and op.input().shape != op.output.shape
        )
        if earlier or not is_plain:
            return built.reshape(earlier.input() if earlier else op.input(), op.output.shape)
    elif op.kind in _MAY_KEEP_ORDER and op.input().size == op.output.size and len(data_operands(op)) == 1:
        known = all(tensor.is_constant for tensor in op.inputs[1:] if tensor)
        if known and np.array_equal(source_maps(op)[0].ravel(), np.arange(op.output.size)):
            return built.reshape(op.input(), op.output.shape)
    elif op.kind == "GATHER" and op.input(1).is_constant and op.input().size == op.output.size:
        if np.array_equal(op.input(1).values.ravel(), np.arange(op.input(1).size)) and not op.option(
            "batch_dims"
        ):
            return built.reshape(op.input(), op.output.shape)
    elif op.kind == "CAST" and op.input().dtype == op.output.dtype:
        return op.input()
    return None


def merge_transposes(built: Rewriter, op: Op) -> Tensor | None:
    if op.kind == "TRANSPOSE" and (earlier := built.producer(op.input(), "TRANSPOSE")):
        order = earlier.input(1).values[op.input(1).values] % len(op.output.shape)
        return built.transpose(earlier.input(), order.tolist())
    return None


def compute_before_reshape(built: Rewriter, op: Op) -> Tensor | None:
    """Brings a 1-D layer's bias and activation next to it, where they can be fused."""
    if op.kind not in DEFINITIONS or not DEFINITIONS[op.kind].elementwise or op.output.dtype != FLOAT32:
        return None
    computed = [tensor for tensor in op.inputs if tensor and not tensor.is_constant]
    reshape = built.sole_producer(computed[0], "RESHAPE") if len(computed) == 1 else None
    if not reshape or computed[0].shape != op.output.shape or not built.sole_producer(reshape.input()):
        return None
    x, operands = reshape.input(), []
    for tensor in filter(None, op.inputs):
        if not tensor.is_constant:
            operands.append(x)
        elif tensor.size == 1 or (tensor.size,) == tensor.shape[-1:] == x.shape[-1:]:
            operands.append(built.reshape(tensor, [-1] if x.shape else []))
        else:
            return None
    return built.reshape(built.copy(replace(op, inputs=operands), x.shape), op.output.shape)


def transpose_into_next_dense(built: Rewriter, op: Op) -> Tensor | None:
    """A dense layer that reads a whole flattened map can take it in any order."""
    if op.kind != "FULLY_CONNECTED" or not is_weighted(op) or op.input().size != op.input(1).shape[1]:
        return None
    reshape = built.producer(op.input(), "RESHAPE")
    transpose = built.producer(reshape.input() if reshape else op.input(), "TRANSPOSE")
    if not transpose:
        return None
    weights = op.input(1).values[:, np.argsort(source_maps(transpose)[0].ravel())]
    return built.copy(
        with_weights(op, weights, bias_of(op), built.reshape(transpose.input(), op.input().shape))
    )


def transpose_into_last_dense(built: Rewriter, op: Op) -> Tensor | None:
    """A dense layer that writes a whole map can write it in any order."""
    reshape = built.sole_producer(op.input(), "RESHAPE") if op.kind == "TRANSPOSE" else None
    dense = reshape and built.sole_producer(reshape.input(), "FULLY_CONNECTED")
    if not dense or not is_weighted(dense) or dense.output.size != dense.output.shape[-1]:
        return None
    order = source_maps(op)[0].ravel()
    reordered = with_weights(dense, dense.input(1).values[order], bias_of(dense)[order])
    return built.reshape(built.copy(reordered), op.output.shape)


def pad_into_convolution(built: Rewriter, op: Op) -> Tensor | None:
    if op.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D") or op.option("padding") != "VALID":
        return None
    if not (pad := built.producer(op.input(), "PAD")):
        return None
    same = replace(op, inputs=[pad.input(), *op.inputs[1:]], options=op.options | {"padding": "SAME"})
    margins = pad.input(1).values
    fits = not margins[[0, 3]].any() and all(
        (window.before, window.outputs) == (before, size)
        for window, before, size in zip(windows(same), margins[1:3, 0], op.output.shape[1:3], strict=True)
    )
    return built.copy(same) if fits else None


def tile_as_broadcast(built: Rewriter, op: Op) -> Tensor | None:
    """tflite-micro has no TILE."""
    if op.kind != "TILE" or not op.input(1).is_constant:
        return None
    x = op.input()
    for axis, repeats in enumerate(op.input(1).values.tolist()):
        shape = (*x.shape[:axis], x.shape[axis] * repeats, *x.shape[axis + 1 :])
        if repeats > 1 and x.shape[axis] == 1:
            x = built.add("BROADCAST_TO", [x, integers(shape)], shape, x.dtype)
        elif repeats > 1:
            spread = (int(np.prod(x.shape[:axis])), repeats, int(np.prod(x.shape[axis:])))
            operands = [built.reshape(x, (spread[0], 1, spread[2])), integers(spread)]
            x = built.reshape(built.add("BROADCAST_TO", operands, spread, x.dtype), shape)
    return x


def implicit_broadcast(built: Rewriter, op: Op) -> Tensor | None:
    for index in (0, 1) if op.kind in _BROADCASTING else ():
        broadcast = built.producer(op.input(index), "BROADCAST_TO")
        if broadcast and op.input(1 - index).shape == op.output.shape:
            operands = list(op.inputs)
            operands[index] = broadcast.input()
            return built.copy(replace(op, inputs=operands))
    return None


RULES: list[Rule] = [
    plain_reshape,
    merge_transposes,
    compute_before_reshape,
    transpose_into_next_dense,
    transpose_into_last_dense,
    pad_into_convolution,
    tile_as_broadcast,
    implicit_broadcast,
]
