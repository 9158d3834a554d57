"""Swish and hard swish as a product, so that equalisation can cross them.

They do not commute with a gain. But in x * gate(x), a 1×1 depthwise layer can take each channel's gain
off before the gate, and the product then carries the gain on.
"""

import numpy as np

from ..building import constant
from ..graph.interpreter import Interpreter
from ..graph.ir import Graph, Op, Tensor
from ..rewrites.driver import Rewriter, rewrite_once
from ..rewrites.fusion import is_linear
from ..samples import Batch
from ..weights import ACTIVATION, bias_of, is_weighted, with_weights

_UNEVEN = 4.0  # the widest channel over the median one, from which a gate is worth its cycles
_SIGMOID_IS_ZERO = -8.0


def with_gates(graph: Graph, batch: Batch) -> Graph:
    producers, readers = graph.producers(), graph.consumers()
    swishes = {op.output: x for op in graph.ops if (x := _swish_input(op, producers, readers))}
    layers = {
        output: layer
        for output, x in swishes.items()
        if (layer := producers.get(x)) and is_weighted(layer) and is_linear(layer) and x not in graph.outputs
    }
    values = Interpreter(graph).tensors(batch, list(layers))

    def rule(built: Rewriter, op: Op) -> Tensor | None:
        if op.output not in layers or len(op.output.shape) != 4 or not _is_uneven(values[op.output]):
            return None
        x, ones = swishes[op.output], np.ones(op.output.shape[3])
        if op.kind != "HARD_SWISH":
            return built.binary("MUL", x, built.unary("LOGISTIC", _scaled(built, x, ones, 0 * ones, "NONE")))
        layer = built.producer(x)
        assert layer is not None
        sixth = built.copy(with_weights(layer, layer.input(1).values / 6, bias_of(layer) / 6))
        return built.binary("MUL", sixth, _scaled(built, sixth, 6 * ones, 3 * ones, "RELU6"))

    return rewrite_once(graph, [rule])


def gate_floors(graph: Graph) -> dict[Tensor, np.ndarray]:
    """For each gated tensor, each channel's value below which its gate is shut and no range is needed."""
    readers, floors = graph.consumers(), {}
    for x, ops in readers.items():
        if [op.kind for op in ops] != ["DEPTHWISE_CONV_2D", "MUL"] or x in graph.outputs:
            continue
        layer, product = ops
        gate, shut = layer.output, 0.0
        if [op.kind for op in readers[gate]] == ["LOGISTIC"]:
            gate, shut = readers[gate][0].output, _SIGMOID_IS_ZERO
        elif layer.option(ACTIVATION) != "RELU6":
            continue
        gains = layer.input(1).values.ravel()
        if product.inputs == [x, gate] and gains.size == x.shape[-1] and (gains > 0).all():
            floors[x] = ((shut - bias_of(layer)) / gains).astype(np.float32)
    return floors


def _swish_input(op: Op, producers: dict[Tensor, Op], readers: dict[Tensor, list[Op]]) -> Tensor | None:
    if op.kind == "HARD_SWISH" and len(readers[op.input()]) == 1:
        return op.input()
    for x, gate in ((op.input(0), op.input(1)), (op.input(1), op.input(0))) if op.kind == "MUL" else ():
        sigmoid = producers.get(gate)
        if sigmoid and sigmoid.kind == "LOGISTIC" and readers[x] == [sigmoid, op] and is_linear(op):
            return x
    return None


def _is_uneven(values: np.ndarray) -> bool:
    peaks = np.abs(values).reshape(-1, values.shape[-1]).max(axis=0)
    return bool(peaks.max() > _UNEVEN * np.median(peaks))


def _scaled(built: Rewriter, x: Tensor, gains: np.ndarray, offsets: np.ndarray, activation: str) -> Tensor:
    operands = [x, constant(gains.reshape(1, 1, 1, -1)), constant(offsets)]
    return built.windowed(
        "DEPTHWISE_CONV_2D", operands, len(gains), padding="VALID", **{ACTIVATION: activation}
    )
