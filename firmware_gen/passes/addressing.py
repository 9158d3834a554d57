"""Operators that become the addressing of the layer after them."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from ...convert.graph.folding import remove_unused
from ...convert.graph.ir import Graph, Op, Tensor
from ...convert.graph.operators.fused import FROM_UINT8, FUSED_PADDING, PADDED, PADDED_POOL
from ...convert.graph.operators.movement import fill_value
from ...convert.graph.requantization import activation_range
from ..int8_layers import is_int8_layer, map_axes
from .tracing import keeps_values


def fuse_padding(graph: Graph, is_taken: Callable[[Op], bool]) -> Graph:
    """A border of zero points around a feature map is what a convolution pads with anyway.

    And a border that is nowhere above the map does not change a maximum.
    """
    producers = graph.producers()

    def fused(op: Op) -> Op:
        if op.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D"):
            return op
        pad = producers.get(op.input())
        if pad is None or pad.kind not in ("PAD", "PADV2") or not keeps_values(pad):
            return op
        batch, rows, columns, channels = pad.input(1).values.reshape(4, 2).tolist()
        is_pool = op.kind == "MAX_POOL_2D"
        is_neutral = _is_lowest(pad, producers) if is_pool else fill_value(pad) == op.input().zero_point
        if any(batch + channels) or not is_neutral:
            return op
        y, x = map_axes(op)
        options = op.options | {FUSED_PADDING: (y.pad + rows[0], x.pad + columns[0])}
        options["form"] = PADDED_POOL if is_pool else PADDED
        candidate = replace(op, inputs=[pad.input(), *op.inputs[1:]], options=options)
        return candidate if is_taken(candidate) else op  # only a back end knows the option

    return remove_unused(replace(graph, ops=[fused(op) for op in graph.ops]))


def _is_lowest(pad: Op, producers: Mapping[Tensor, Op]) -> bool:
    if pad.output.dtype != np.int8:
        return False
    source = producers.get(pad.input())
    lowest = activation_range(source)[0] if source and is_int8_layer(source) else -128
    return bool(fill_value(pad) <= lowest)


def read_unsigned(graph: Graph, is_taken: Callable[[Op], bool]) -> Graph:
    """A QUANTIZE that only takes 128 off a picture's values and their zero point changes no product."""
    producers, consumers = graph.producers(), graph.consumers()

    def direct(op: Op) -> Op:
        quantize = producers.get(op.input()) if op.kind == "CONV_2D" else None
        if quantize is None or quantize.kind != "QUANTIZE" or quantize.has_state:
            return op
        unsigned, signed = quantize.input(), op.input()
        is_moved = (unsigned.scale, unsigned.zero_point) == (signed.scale, signed.zero_point + 128)
        if unsigned.dtype != np.uint8 or not is_moved or consumers[signed] != [op] or signed in graph.outputs:
            return op
        options = op.options | {"form": FROM_UINT8, FUSED_PADDING: tuple(axis.pad for axis in map_axes(op))}
        candidate = replace(op, inputs=[unsigned, *op.inputs[1:]], options=options)
        return candidate if is_taken(candidate) else op

    return remove_unused(replace(graph, ops=[direct(op) for op in graph.ops]))


def skip_flattening(graph: Graph) -> Graph:
    """A dense layer flattens its input itself, and can stream it if it sees the rows."""
    producers = graph.producers()

    def direct(op: Op) -> Op:
        reshape = producers.get(op.input()) if op.kind == "FULLY_CONNECTED" else None
        if reshape is None or reshape.kind != "RESHAPE" or op.input().size != op.input(1).shape[-1]:
            return op
        return replace(op, inputs=[reshape.input(), *op.inputs[1:]]) if keeps_values(reshape) else op

    return remove_unused(replace(graph, ops=[direct(op) for op in graph.ops]))
