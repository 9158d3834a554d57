"""An SSD is quantized and judged without its post-processing, whose rows change places at the least error."""

from dataclasses import replace

from ..tasks.options import TaskOptions
from ..tasks.task import Task
from .building import FLOAT32
from .graph.folding import remove_unused
from .graph.ir import Graph, Op, Tensor
from .graph.operators.detection import KIND


def post_process_of(graph: Graph) -> Op | None:
    """The operator, if it alone makes the outputs."""
    return next((op for op in graph.ops if op.kind == KIND and set(op.outputs) == set(graph.outputs)), None)


def without_post_process(graph: Graph) -> Graph:
    """It gives the encodings of the boxes, and the scores. Any other graph is returned as it is."""
    if (op := post_process_of(graph)) is None:
        return graph
    picture = Task.of(graph).picture
    options = TaskOptions("raw", fit=picture and picture.fit)
    body = replace(graph, outputs=[op.input(0), op.input(1)], metadata=graph.metadata | options.to_metadata())
    return remove_unused(body)


def with_post_process(body: Graph, original: Graph) -> Graph:
    """`body` is `original` without it, quantized. tflite-micro has the operator in float alone."""
    if (op := post_process_of(original)) is None:
        return body
    real = [Tensor(f"{tensor.name} in float", tensor.shape, FLOAT32) for tensor in body.outputs]
    ops = [Op("DEQUANTIZE", [old], [new], name=op.name) for old, new in zip(body.outputs, real, strict=True)]
    last = replace(op, inputs=[*real, op.input(2)])
    return replace(body, ops=[*body.ops, *ops, last], outputs=original.outputs, metadata=original.metadata)
