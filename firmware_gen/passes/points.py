"""Rewrites for networks that treat many points alike and join them through a global feature."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...convert.graph.folding import remove_unused
from ...convert.graph.ir import Graph, Op, Tensor
from ...convert.graph.operators.definition import definition_of
from ...convert.graph.operators.fused import SHARED_VECTOR
from ..int8_layers import is_int8_layer, map_axes

WORTH_REPEATING = 4  # a tensor is made again only from one that is so many times smaller


def share_global_features(graph: Graph, is_taken: Callable[[Op], bool]) -> Graph:
    """A layer that reads [each point's features, one vector repeated] takes the vector once instead."""
    producers = graph.producers()

    def maker(tensor: Tensor) -> Op | None:
        op = producers.get(tensor)
        while op and op.kind == "RESHAPE":
            op = producers.get(op.input())
        return op

    def repeated_vector(tensor: Tensor) -> Tensor | None:
        op = maker(tensor)
        if op is None or op.kind not in ("BROADCAST_TO", "TILE") or op.has_state:
            return None
        vector = op.input()
        return vector if vector.shape[-1:] == (vector.size,) == tensor.shape[-1:] else None

    def rewritten(op: Op) -> list[Op]:
        join = maker(op.input()) if _is_pointwise(op) else None
        if join is None or join.kind != "CONCATENATION" or len(join.inputs) != 2 or join.has_state:
            return [op]
        width = op.input(1).shape[-1]
        if join.output.shape[-1] != width or join.input(0).shape[-1] == width:
            return [op]
        for own, other in ((0, 1), (1, 0)):
            source, vector = join.input(own), repeated_vector(join.input(other))
            if vector is None or vector.is_constant or source.is_constant:
                continue
            features = replace(op.input(), shape=(source.size // source.shape[-1], source.shape[-1]))
            values = np.roll(op.input(1).values.reshape(op.input(1).shape), -vector.size * own, axis=-1)
            shared = replace(
                op,
                inputs=[features, replace(op.input(1), data=values), op.optional_input(2), vector],
                options=op.options | {"form": SHARED_VECTOR},
            )
            if is_taken(shared):
                return [Op("RESHAPE", [source], [features], name=op.name), shared]
        return [op]

    return remove_unused(replace(graph, ops=[new for op in graph.ops for new in rewritten(op)]))


def repeat_point_layers(graph: Graph) -> Graph | None:
    """Make per-point features again after a reduction over the points, in place of keeping them all.

    That costs cycles, so the planner weighs the result against `graph`. None if nothing would change.
    """
    producers, ops = graph.producers(), []
    stale: set[Tensor] = set()  # made before the latest reduction
    remade: dict[Tensor, Tensor] = {}

    def chain(tensor: Tensor) -> list[Op]:
        """The per-point layers that lead to `tensor` from the smallest tensor that they can start from."""
        found, best = [], 0
        smallest = tensor.nbytes // WORTH_REPEATING
        while (op := producers.get(tensor)) and _treats_points_alike(op):
            found.append(op)
            if (tensor := op.input()).nbytes <= smallest:
                best, smallest = len(found), tensor.nbytes
        return found[:best][::-1]

    def fresh(tensor: Tensor | None) -> Tensor | None:
        if tensor is None or tensor not in stale:
            return tensor
        for op in chain(tensor):
            if op.output not in remade:
                remade[op.output] = replace(op.output, name=f"{op.output.name} again")
                inputs = [remade.get(op.input(), op.input()), *op.inputs[1:]]
                ops.append(replace(op, inputs=inputs, outputs=[remade[op.output]], name=f"{op.name} (again)"))
        return remade.get(tensor, tensor)

    for op in graph.ops:
        inputs = [fresh(tensor) for tensor in op.inputs]
        ops.append(op if inputs == op.inputs else replace(op, inputs=inputs))
        if op.kind in ("REDUCE_MAX", "MEAN", "MAX_POOL_2D") and op.output.size == op.input().shape[-1]:
            made = (tensor for earlier in ops for tensor in earlier.outputs)
            stale = {tensor for tensor in made if _points(tensor) == _points(op.input()) > 1}
            remade.clear()
    return remove_unused(replace(graph, ops=ops)) if len(ops) > len(graph.ops) else None


def _points(tensor: Tensor) -> int:
    return math.prod(tensor.shape[:-1])


def _is_pointwise(op: Op) -> bool:
    if (
        not is_int8_layer(op)
        or op.kind == "DEPTHWISE_CONV_2D"
        or op.input().shape[-1] != op.input(1).shape[-1]
    ):
        return False
    return op.kind == "FULLY_CONNECTED" or all(axis.is_plain for axis in map_axes(op))


def _treats_points_alike(op: Op) -> bool:
    if op.has_state or len(op.outputs) != 1 or not op.inputs or _points(op.input()) != _points(op.output):
        return False
    one_input = all(tensor.is_constant for tensor in op.inputs[1:] if tensor)
    definition = definition_of(op)
    return definition.keeps_points or (one_input and definition.elementwise) or _is_pointwise(op)
