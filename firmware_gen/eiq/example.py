"""What the application around the model, in NXP's examples, can handle."""

from collections.abc import Iterator

from ...convert.graph.ir import Graph
from ...tasks.task import Task

MAX_TENSOR_DIMS = 4
TENSOR_TYPES = {"float32": "kTensorType_FLOAT32", "uint8": "kTensorType_UINT8", "int8": "kTensorType_INT8"}


def fits_interface(graph: Graph) -> bool:
    edges = [*graph.inputs[:1], graph.outputs[0]]
    return len(edges) == 2 and all(
        tensor.dtype.name in TENSOR_TYPES and len(tensor.shape) <= MAX_TENSOR_DIMS for tensor in edges
    )


def example_problems(graph: Graph) -> Iterator[str]:
    if not fits_interface(graph):
        yield "The example handles only int8, uint8 and float32 tensors, of up to 4 dimensions."
    if len(graph.inputs) > 1 or len(graph.outputs) > 1:
        yield "The example uses only the first input and the first output."
    picture = Task.of(graph).picture
    if picture and picture.shape.channels_first:
        yield "The model takes its channels first; the example's camera code gives them last."
