"""A channel shuffle, which exporters spell as transposes and slices of whole tensors, as one step."""

from dataclasses import replace

import numpy as np

from ...convert.graph.folding import remove_unused
from ...convert.graph.ir import Graph, Op, integers
from ...convert.graph.operators.movement import RESHAPES
from .tracing import Origin, moved_from


def pick_channels(graph: Graph) -> Graph:
    """Several copies that only take channels at each position become one GATHER, which can stream."""
    producers = graph.producers()

    def direct(op: Op) -> Op:
        if len(op.outputs) != 1 or op.output.shape[:-1] in ((), (1,)):
            return op
        copier, copies = op, 0
        for origin in moved_from(op.output, producers):
            copies += copier is not None and copier.kind not in RESHAPES
            copier = origin.op
            if copies > 1 and (channels := _channels(origin, op)) is not None:
                axis = len(op.output.shape) - 1
                return Op("GATHER", [origin.tensor, integers(channels)], op.outputs, {"axis": axis}, op.name)
        return op

    return remove_unused(replace(graph, ops=[direct(op) for op in graph.ops]))


def _channels(origin: Origin, op: Op) -> np.ndarray | None:
    source, output = origin.tensor, op.output
    if source.shape[:-1] != output.shape[:-1] or source.is_constant:
        return None
    places = origin.places.reshape(-1, output.shape[-1])
    channels = places - np.arange(len(places))[:, None] * source.shape[-1]
    is_local = channels[0].min() >= 0 and channels[0].max() < source.shape[-1]
    return channels[0] if is_local and (channels == channels[0]).all() else None
