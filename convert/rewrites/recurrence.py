"""Rules for recurrent layers: their sequences, their masks, and the layers in their cells."""

from dataclasses import replace

import numpy as np

from ..building import BOOL, constant
from ..graph.folding import remove_unused
from ..graph.ir import Graph, Op, Tensor, integers
from ..graph.loop import Loop, Rows
from ..graph.operators.movement import source_maps
from ..weights import ACTIVATION, bias_of, is_weighted, with_weights
from .driver import Rewriter
from .fusion import as_affine, is_linear

_MOST_IMBALANCE = 3.0  # between weights that come to share a scale


def reverse_in_loops(graph: Graph) -> Graph:
    """A loop can read and stack its rows from the end, which saves turning the sequence round."""
    producers, readers = graph.producers(), graph.consumers()
    changed: dict[Op, Op] = {}

    def read_backwards(rows: Rows, steps: int) -> Rows:
        op = producers.get(rows.whole)
        while op and op.kind == "RESHAPE":
            op = producers.get(op.input())
        return Rows(op.input(), rows.row, not rows.backwards) if op and _reverses(op, steps) else rows

    def stack_backwards(rows: Rows, steps: int) -> Rows:
        tensor = rows.whole
        while len(readers[tensor]) == 1 and tensor not in graph.outputs:
            (op,) = readers[tensor]
            if _reverses(op, steps):
                changed[op] = Op("RESHAPE", [tensor, integers(op.output.shape)], op.outputs, name=op.name)
                producers[op.output] = changed[op]
                return replace(rows, backwards=not rows.backwards)
            if op.kind != "RESHAPE":
                break
            tensor = op.output
        return rows

    for op in (op for op in graph.ops if op.option("steps")):
        loop = Loop.of(op)
        reads = [read_backwards(rows, loop.steps) for rows in loop.reads]
        stacks = [stack_backwards(rows, loop.steps) for rows in loop.stacks]
        changed[op] = replace(loop, reads=reads, stacks=stacks).as_operator(op.name)
    return remove_unused(replace(graph, ops=[changed.get(op, op) for op in graph.ops])) if changed else graph


def _reverses(op: Op, steps: int) -> bool:
    if op.kind not in ("REVERSE_V2", "STRIDED_SLICE") or op.has_state or op.input().size != op.output.size:
        return False
    return np.array_equal(
        source_maps(op)[0].reshape(steps, -1), np.arange(op.output.size).reshape(steps, -1)[::-1]
    )


def bias_into_term(built: Rewriter, op: Op) -> Tensor | None:
    """A cell adds its bias to the sum of two dense layers, either of which can hold it."""
    affine = as_affine(op)
    total = built.sole_producer(affine.x, "ADD") if affine and (affine.gain == 1).all() else None
    if not (affine and total and is_linear(total)):
        return None
    for own, other in ((0, 1), (1, 0)):
        layer = built.sole_producer(total.input(own))
        if layer and is_weighted(layer) and is_linear(layer) and layer.output.shape == op.output.shape:
            biased = built.copy(with_weights(layer, layer.input(1).values, bias_of(layer) + affine.offset))
            return built.copy(replace(op, kind="ADD", inputs=[biased, total.input(other)]))
    return None


def sum_as_one_layer(built: Rewriter, op: Op) -> Tensor | None:
    """A cell's two dense layers, of its input and of its state, as one that rescales once."""
    terms = [built.sole_producer(x, "FULLY_CONNECTED") for x in op.inputs if x] if op.kind == "ADD" else []
    layers = [x for x in terms if x and is_weighted(x) and is_linear(x) and x.output.shape == op.output.shape]
    if len(layers) != 2:
        return None
    peaks = [float(np.median(np.abs(layer.input(1).values).max(axis=1))) for layer in layers]
    if not max(peaks) <= _MOST_IMBALANCE * min(peaks):
        return None
    layers.sort(key=lambda layer: layer.input(1).shape[1] % 2)  # so that both are copied by words
    x = built.concatenate([built.reshape(x.input(), (-1, x.input(1).shape[1])) for x in layers], axis=1)
    weights, bias = np.hstack([layer.input(1).values for layer in layers]), sum(map(bias_of, layers))
    joined = with_weights(layers[0], weights, np.asarray(bias), x)
    joined = built.copy(joined, (x.shape[0], len(weights)), fused_activation_function=op.option(ACTIVATION))
    return built.reshape(joined, op.output.shape)


def any_as_maximum(built: Rewriter, op: Op) -> Tensor | None:
    """tflite-micro has no REDUCE_ANY, with which Keras finds the steps to mask."""
    if op.kind != "REDUCE_ANY":
        return None
    ones = built.add("SELECT_V2", [op.input(), constant(1), constant(0)], op.input().shape)
    most = built.add("REDUCE_MAX", [ones, op.input(1)], op.output.shape, **op.options)
    return built.add("GREATER", [most, constant(0.5)], most.shape, BOOL)
