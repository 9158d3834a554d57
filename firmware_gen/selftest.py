"""The known answer that model_selftest() checks. Its input is computed, so it costs no flash."""

import numpy as np

from ..convert.graph.interpreter import Interpreter
from ..convert.graph.ir import Graph, Tensor
from .layer import Layer

_MULTIPLIER = 2654435761


def known_answer(graph: Graph, layer: Layer) -> dict[str, list[str]]:
    """A C expression for element `i` of each input, and the name of each expected output."""
    patterns = [_pattern(tensor) for tensor in graph.inputs]
    outputs = Interpreter(graph).run([values for _, values in patterns])
    return {
        "inputs": [expression for expression, _ in patterns],
        "outputs": [layer.constant(output, "answer", bytes_read=0) for output in outputs],
    }


def _pattern(tensor: Tensor) -> tuple[str, np.ndarray]:
    noise = f"(int32_t)((uint32_t)(i * {_MULTIPLIER}u) >> 24)"
    values = (np.arange(tensor.size, dtype=np.uint32) * np.uint32(_MULTIPLIER) >> 24).astype(np.int32)
    expression, values = {
        "uint8": (noise, values),
        "int8": (f"{noise} - 128", values - 128),
        "int16": (f"({noise} - 128) * 64", (values - 128) * 64),
        "float32": (f"(float)({noise} - 128) / 128.0f", (values - 128) / 128),
    }.get(tensor.dtype.name, ("0", values * 0))  # wider integers are indices or shapes
    return expression, values.astype(tensor.dtype).reshape(tensor.shape)
