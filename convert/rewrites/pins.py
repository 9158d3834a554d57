"""A partly quantized graph as a float one, in which each quantized tensor leaves its scale as a pin."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from ..building import FLOAT32, INT16, Builder, constant
from ..graph.fixed_point import integer_range
from ..graph.folding import real_values, remove_unused
from ..graph.ir import UNSIGNED, Graph, Op, Quantization, Tensor, integers, map_subgraphs, substitute
from .driver import Rewriter


def has_pins(graph: Graph) -> bool:
    return any(op.kind == "QUANTIZE" for op in graph.ops)


def float_layers(graph: Graph) -> list[Op]:
    """The operators that compute in float. Conversions at the edges are not among them."""
    return [
        op
        for op in graph.ops
        if op.kind not in ("DEQUANTIZE", "DETECTION_POSTPROCESS")
        and any(tensor.dtype == FLOAT32 for tensor in op.outputs)
    ]


def signed(scale: float, zero_point: int, dtype: np.dtype) -> Quantization:
    """The int8 quantization with the same real values as an 8-bit one of either sign."""
    return Quantization.per_tensor(scale, zero_point - 128 * (dtype == np.uint8))


def same_levels(a: Quantization, b: Quantization) -> bool:
    return bool(a.scales[0] == b.scales[0] and a.zero_points[0] == b.zero_points[0])


def drop_repeated_pin(built: Rewriter, op: Op) -> Tensor | None:
    """Values that were only moved since they were rounded need no rounding again."""
    pin = built.producer(op.input(), "QUANTIZE") if op.kind == "DEQUANTIZE" else None
    if not pin or pin.input().dtype != FLOAT32:
        return None
    x = pin.input()
    while move := built.producer(x, "RESHAPE", "TRANSPOSE", "SLICE", "PAD", "MAX_POOL_2D"):
        x = move.input()
    earlier = built.producer(x, "DEQUANTIZE")
    levels, wanted = earlier and earlier.input().quantization, pin.output.quantization
    return pin.input() if levels and wanted and same_levels(levels, wanted) else None


def pin_as_clipping(built: Rewriter, op: Op) -> Tensor | None:
    """Keeps a pin's range, and drops its rounding."""
    pin = built.producer(op.input(), "QUANTIZE") if op.kind == "DEQUANTIZE" else None
    if not pin:
        return None
    low, high = (
        (level - pin.output.zero_point) * pin.output.scale for level in integer_range(pin.output.dtype)
    )
    return built.binary("MINIMUM", built.binary("MAXIMUM", pin.input(), low), high)


def is_partly_quantized(graph: Graph) -> bool:
    inner = (each for op in graph.ops for each in op.subgraphs)
    return any(tensor.quantization for tensor in graph.tensors()) or any(map(is_partly_quantized, inner))


def unquantized(tensor: Tensor) -> Tensor:
    if tensor.quantization is None:
        return tensor
    if tensor.data is None:
        return replace(tensor, dtype=FLOAT32, quantization=None)
    values = real_values(tensor).reshape(tensor.shape)
    return replace(constant(values, name=tensor.name), is_variable=tensor.is_variable)


def float_inside(graph: Graph, twin: Callable[[Tensor], Tensor] | None = None) -> Graph:
    """Its loops and branches in float, without pins: they are quantized anew."""
    twin = twin or cache(unquantized)  # a loop's condition and body share their inputs

    def in_float(inner: Graph) -> Graph:
        inner = substitute(inner, {tensor: twin(tensor) for tensor in inner.tensors()})
        ops = [
            Op("RESHAPE", [op.input(), integers(op.output.shape)], op.outputs, name=op.name)
            if op.kind.endswith("QUANTIZE") and op.input().dtype == FLOAT32
            else op
            for op in inner.ops
        ]
        return float_inside(replace(inner, ops=ops), twin)

    return map_subgraphs(graph, in_float)


def as_float_graph(graph: Graph) -> Graph:
    if not is_partly_quantized(graph):
        return graph
    graph, built, real = float_inside(graph), Builder(), dict[Tensor, Tensor]()

    def pinned(value: Tensor, original: Tensor) -> Tensor:
        if original.quantization and original.dtype == INT16 and not original.zero_point:
            return built.pin(value, original.quantization, INT16)
        if original.quantization is None or original.dtype.itemsize != 1:
            return value
        return built.pin(value, signed(original.scale, original.zero_point, original.dtype))

    inputs = [unquantized(tensor) for tensor in graph.inputs]
    real |= {old: pinned(new, old) for old, new in zip(graph.inputs, inputs, strict=True)}
    for op in graph.ops:
        built.layer = op.name
        real |= {tensor: unquantized(tensor) for tensor in op.inputs if tensor and tensor not in real}
        operands = [tensor and real[tensor] for tensor in op.inputs]
        if op.kind.endswith("QUANTIZE") and real[op.input()].dtype == FLOAT32:
            results = [real[op.input()]]
        else:
            results = [unquantized(tensor) for tensor in op.outputs]
            built.append(
                replace(op, inputs=operands, outputs=results, options=op.options | {UNSIGNED: False})
            )
        real |= {old: pinned(new, old) for old, new in zip(op.outputs, results, strict=True)}
    outputs = [real.get(tensor, tensor) for tensor in graph.outputs]
    return remove_unused(replace(graph, ops=built.ops, inputs=inputs, outputs=outputs))
