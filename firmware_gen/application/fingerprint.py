"""How a host knows that a board holds its model."""

import hashlib
import json

from ...convert.graph.ir import Graph


def fingerprint(graph: Graph) -> str:
    """Equal for graphs that compute the same thing in the same way, whatever their names and metadata."""
    digest = hashlib.sha256()
    numbers = {tensor: number for number, tensor in enumerate(graph.tensors())}
    for tensor in numbers:
        digest.update(f"{tensor.dtype}{tensor.shape}{tensor.is_variable}".encode())
        if tensor.quantization:
            digest.update(tensor.quantization.scales.astype("<f4").tobytes())
            digest.update(tensor.quantization.zero_points.astype("<i8").tobytes())
        if tensor.data is not None:
            digest.update(tensor.data.tobytes())
    wiring = [
        [op.kind, op.options, [numbers[tensor] if tensor else -1 for tensor in (*op.inputs, *op.outputs)]]
        for op in graph.ops
    ]
    edges = [numbers[tensor] for tensor in (*graph.inputs, *graph.outputs)]
    digest.update(json.dumps([wiring, edges], sort_keys=True, default=str).encode())
    return digest.hexdigest()[:16]
