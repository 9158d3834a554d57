"""Plain integers in the types that tflite-micro has. TensorFlow's indices are int64, and pixels uint8."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from ..building import FLOAT32, INT32
from ..graph.ir import Graph, Op, Tensor, integers, map_subgraphs, substitute
from ..graph.limits import runs_in_tflm
from ..graph.operators.definition import Scale, data_operands, scale_rule
from .driver import Rewriter, rewrite
from .layout import plain_reshape

_LIMITS = np.iinfo(INT32)


def with_int32(graph: Graph) -> Graph:
    """Indices and classes become int32, unless tflite-micro takes them as they are."""
    readers = graph.consumers()
    casts = [op.output for op in graph.ops if op.kind == "CAST" and op.input().dtype != FLOAT32]
    classes = {x: replace(x, dtype=INT32) for x in casts if x.dtype == np.uint8 and not readers.get(x)}
    graph = substitute(graph, classes) if classes else graph
    wide = (op for op in graph.all_ops() if any(x and x.dtype == np.int64 for x in (*op.inputs, *op.outputs)))
    return graph if all(map(runs_in_tflm, wide)) else _narrowed(graph, cache(_in_int32))


def _in_int32(tensor: Tensor) -> Tensor:
    data = None if tensor.data is None else tensor.data.clip(_LIMITS.min, _LIMITS.max)  # "no bound"
    return replace(tensor, dtype=INT32, data=None if data is None else np.asarray(data, INT32))


def _narrowed(graph: Graph, twin: Callable[[Tensor], Tensor]) -> Graph:
    """A loop's condition and body share their inputs, so `twin` must give both the same ones."""
    graph = map_subgraphs(graph, lambda inner: _narrowed(inner, twin))
    twins = {tensor: twin(tensor) for tensor in graph.tensors() if tensor.dtype == np.int64}
    return rewrite(substitute(graph, twins), [plain_reshape])


def with_index_inputs(graph: Graph) -> Graph:
    """A float input that is only cast to int32, as Keras's Embedding does, holds indices and no measures.

    A masking one also compares it with zero.
    """
    readers = graph.consumers()

    def holds_indices(x: Tensor) -> bool:
        uses = {(op.kind, y.dtype) for op in readers[x] if not _marks_an_index(op) for y in op.outputs}
        return x.dtype == FLOAT32 and uses == {("CAST", INT32)}

    indices = {x: replace(x, dtype=INT32) for x in graph.inputs if holds_indices(x)}
    return rewrite(substitute(graph, indices), [plain_reshape, _compare_integers]) if indices else graph


def _marks_an_index(op: Op) -> bool:
    if op.kind not in ("EQUAL", "NOT_EQUAL") or not op.input(1).is_constant:
        return False
    return op.input(1).dtype == FLOAT32 and bool((op.input(1).values % 1 == 0).all())


def _compare_integers(built: Rewriter, op: Op) -> Tensor | None:
    if not _marks_an_index(op) or op.input().dtype != INT32:
        return None
    return built.copy(replace(op, inputs=[op.input(), integers(op.input(1).values)]))


def without_input_casts(graph: Graph) -> Graph:
    """An input of pixels that is only moved about and cast to float is quantized like a float one."""
    for tensor in graph.inputs:
        pixels, ends = {tensor}, set[tuple[str, str]]()
        for op in (op for op in graph.ops if pixels.intersection(op.inputs)):
            if _only_moves(op):
                pixels.update(op.outputs)
            else:
                ends.update((op.kind, x.dtype.name) for x in op.outputs)
        if tensor.dtype.itemsize == 1 and ends == {("CAST", "float32")}:
            real = {x: replace(x, dtype=FLOAT32, quantization=None) for x in pixels}
            graph = rewrite(substitute(graph, real), [plain_reshape])
    return graph


def _only_moves(op: Op) -> bool:
    if scale_rule(op) is not Scale.KEPT:
        return False
    return [x.dtype for x in data_operands(op)] == [op.outputs[0].dtype]
