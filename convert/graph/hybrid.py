"""Hybrid (dynamic-range) models, whose float layers have int8 weights."""

from dataclasses import replace

import numpy as np

from .folding import real_values
from .ir import Graph, Op, Tensor, map_subgraphs
from .operators.recurrent import LSTM
from .operators.weighted import WEIGHTED

_KINDS = (*WEIGHTED, "SVDF", LSTM, "BATCH_MATMUL", "EMBEDDING_LOOKUP")


def is_hybrid(op: Op) -> bool:
    if op.subgraphs:
        return any(is_hybrid(inner) for graph in op.subgraphs for inner in graph.ops)
    return (
        op.kind in _KINDS
        and [t.dtype for t in op.outputs] == [np.float32]
        and any(map(_is_weights, op.inputs))
    )


def with_float_weights(graph: Graph) -> Graph:
    """The same object unless it is hybrid."""
    if not any(map(is_hybrid, graph.ops)):
        return graph
    weights = {
        tensor: _in_float(tensor)
        for op in graph.ops
        for tensor in op.inputs
        if tensor and _is_weights(tensor)
    }
    ops = [
        replace(op, inputs=[t and weights.get(t, t) for t in op.inputs])
        if op.kind in _KINDS and is_hybrid(op)
        else op
        for op in graph.ops
    ]
    return map_subgraphs(replace(graph, ops=ops), with_float_weights)


def _is_weights(tensor: Tensor | None) -> bool:
    return bool(tensor and tensor.is_constant and tensor.quantization and tensor.dtype.itemsize == 1)


def _in_float(weights: Tensor) -> Tensor:
    if weights.dtype == np.uint8 and not weights.zero_point:  # TensorFlow 1 wrote signed weights as uint8
        weights = replace(weights, data=weights.values.view(np.int8))
    return Tensor(weights.name, weights.shape, np.dtype(np.float32), data=real_values(weights))
