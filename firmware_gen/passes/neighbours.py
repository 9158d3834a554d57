"""Fuse an ADD into the layer that makes one of its operands, and a QUANTIZE into the layer that reads it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from ...convert.graph.ir import Graph, Op, Tensor
from ...convert.graph.operators.fused import FROM_FLOAT, FUSED_PARTS, RESIDUAL
from ..int8_layers import KINDS
from ..layer import Variant
from .tracing import keeps_values

# Whether the first operator is to take the place of the others.
Judge = Callable[[Op, Sequence[Op]], bool]


def fuse_additions(graph: Graph, is_taken: Judge) -> Graph:
    """The layer must make the later of the two operands, so that the other is there when it runs."""
    producers, consumers = graph.producers(), graph.consumers()
    positions = {op: index for index, op in enumerate(graph.ops)}
    made_at = {tensor: positions[op] for tensor, op in producers.items()}
    replaced: dict[Op, Op | None] = {}
    for op in graph.ops:
        if op.kind not in ("ADD", "SUB") or not all(_is_plain_operand(op, op.input(at)) for at in (0, 1)):
            continue
        for own, other in permutations((op.input(0), op.input(1))):
            layer, *between = _feeders(graph, own, producers, consumers) or [op]
            # A layer has one way to walk over each tensor, so its own input cannot be the other operand.
            if _is_layer(layer) and other is not layer.input() and made_at.get(other, -1) < positions[layer]:
                inputs = [layer.input(), layer.input(1), layer.optional_input(2), other]
                if is_taken(fused := _chain(RESIDUAL, layer, [layer, *between, op], inputs), [layer, op]):
                    replaced |= {layer: fused, **dict.fromkeys([*between, op])}
    return _with(graph, replaced)


def fuse_quantization(graph: Graph, is_taken: Judge) -> Graph:
    """Only of the model's own float inputs, which are whole anyway."""
    producers, consumers = graph.producers(), graph.consumers()
    replaced: dict[Op, Op | None] = {}
    for layer in filter(_is_layer, graph.ops):
        first, *between = _feeders(graph, layer.input(), producers, consumers) or [layer]
        if _quantizes_floats(first) and first.input() in graph.inputs:
            fused = _chain(FROM_FLOAT, layer, [first, *between, layer], [first.input(), *layer.inputs[1:]])
            if is_taken(fused, [first, layer]):
                replaced |= {layer: fused, **dict.fromkeys([first, *between])}
    return _with(graph, replaced)


def _feeders(
    graph: Graph, tensor: Tensor, producers: Mapping[Tensor, Op], consumers: Mapping[Tensor, list[Op]]
) -> list[Op]:
    """The operator that computes `tensor` and any RESHAPE after it, or none if others see their results."""
    found: list[Op] = []
    while tensor in producers and len(consumers[tensor]) == 1 and tensor not in graph.outputs:
        found.insert(0, op := producers[tensor])
        if op.kind != "RESHAPE" or not keeps_values(op):
            return found
        tensor = op.input()
    return []


def is_faster(fused: Sequence[Variant], parts: Sequence[Sequence[Variant]]) -> bool:
    """From the variants of each. A layer that could stream must not lose that."""
    if not fused or max(each.bands for each in fused) < min(
        max(each.bands for each in part) for part in parts
    ):
        return False
    return min(each.cycles for each in fused) < sum(min(each.cycles for each in part) for part in parts)


def _is_plain_operand(op: Op, tensor: Tensor) -> bool:
    is_activation = not tensor.is_constant and not tensor.is_variable
    return is_activation and tensor.dtype == np.int8 and tensor.shape == op.output.shape


def _quantizes_floats(op: Op) -> bool:
    """To int8. A layer may also read uint8, but it stages floats as signed values."""
    return op.kind == "QUANTIZE" and op.input().dtype == np.float32 and op.output.dtype == np.int8


def _is_layer(op: Op) -> bool:
    has_weights = op.kind in KINDS and all(tensor.is_constant for tensor in op.inputs[1:] if tensor)
    return has_weights and op.output.dtype == np.int8


def _chain(form: str, layer: Op, parts: list[Op], inputs: list[Tensor | None]) -> Op:
    return Op(layer.kind, inputs, [parts[-1].output], {"form": form, FUSED_PARTS: parts}, layer.name)


def _with(graph: Graph, replaced: dict[Op, Op | None]) -> Graph:
    if not replaced:
        return graph
    return replace(graph, ops=[new for op in graph.ops if (new := replaced.get(op, op))])
