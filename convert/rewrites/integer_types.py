"""Plain integers in the types that tflite-micro has. TensorFlow's indices are int64, and pixels uint8."""

from dataclasses import replace

import numpy as np

from ..building import FLOAT32, INT32
from ..graph.ir import Graph, Op, Tensor, map_subgraphs, substitute
from ..graph.limits import runs_in_tflm
from ..graph.operators.definition import Scale, data_operands, scale_rule
from .driver import rewrite
from .layout import plain_reshape

_LIMITS = np.iinfo(INT32)


def with_int32(graph: Graph) -> Graph:
    """Indices and classes become int32, unless tflite-micro takes them as they are."""
    readers = graph.consumers()
    casts = [op.output for op in graph.ops if op.kind == "CAST" and op.input().dtype != FLOAT32]
    classes = {x: replace(x, dtype=INT32) for x in casts if x.dtype == np.uint8 and not readers.get(x)}
    graph = substitute(graph, classes) if classes else graph
    wide = (op for op in graph.all_ops() if any(x and x.dtype == np.int64 for x in (*op.inputs, *op.outputs)))
    return graph if all(map(runs_in_tflm, wide)) else _narrowed(graph)


def _narrowed(graph: Graph) -> Graph:
    def twin(tensor: Tensor) -> Tensor:
        data = None if tensor.data is None else tensor.data.clip(_LIMITS.min, _LIMITS.max)  # "no bound"
        return replace(tensor, dtype=INT32, data=None if data is None else np.asarray(data, INT32))

    graph = map_subgraphs(graph, _narrowed)
    twins = {tensor: twin(tensor) for tensor in graph.tensors() if tensor.dtype == np.int64}
    return rewrite(substitute(graph, twins), [plain_reshape])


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
