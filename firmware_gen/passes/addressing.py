"""Operators that become the addressing of the layer after them."""

from collections.abc import Callable
from dataclasses import replace

from ...convert.graph.folding import remove_unused
from ...convert.graph.ir import Graph, Op
from ...convert.graph.operators.fused import FUSED_PADDING, PADDED
from ...convert.graph.operators.movement import fill_value
from ..int8_layers import image_axes
from .tracing import keeps_values


def fuse_padding(graph: Graph, is_taken: Callable[[Op], bool]) -> Graph:
    """A border of zero points around an image is what a convolution pads with anyway."""
    producers = graph.producers()

    def fused(op: Op) -> Op:
        if op.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            return op
        pad = producers.get(op.input())
        if pad is None or pad.kind not in ("PAD", "PADV2") or not keeps_values(pad):
            return op
        batch, rows, columns, channels = pad.input(1).values.reshape(4, 2).tolist()
        if any(batch + channels) or fill_value(pad) != op.input().zero_point:
            return op
        y, x = image_axes(op)
        options = op.options | {"form": PADDED, FUSED_PADDING: (y.pad + rows[0], x.pad + columns[0])}
        candidate = replace(op, inputs=[pad.input(), *op.inputs[1:]], options=options)
        return candidate if is_taken(candidate) else op  # only a back end knows the option

    return remove_unused(replace(graph, ops=[fused(op) for op in graph.ops]))


def skip_flattening(graph: Graph) -> Graph:
    """A dense layer flattens its input itself, and can stream it if it sees the rows."""
    producers = graph.producers()

    def direct(op: Op) -> Op:
        reshape = producers.get(op.input()) if op.kind == "FULLY_CONNECTED" else None
        if reshape is None or reshape.kind != "RESHAPE" or op.input().size != op.input(1).shape[-1]:
            return op
        return replace(op, inputs=[reshape.input(), *op.inputs[1:]]) if keeps_values(reshape) else op

    return remove_unused(replace(graph, ops=[direct(op) for op in graph.ops]))
