"""Bias correction: rounding shifts each channel's mean a little, and its bias can shift it back."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...common.preprocessing import dequantize, quantize
from ..building import FLOAT32
from ..graph.evaluation import evaluate, prepare
from ..graph.interpreter import Interpreter
from ..graph.ir import Graph, Op, Tensor
from ..samples import Batch
from ..weights import ACTIVATION, along_outputs, bias_of, data_input, is_weighted, with_weights
from .emission import Quantized
from .parameters import integer_bias


def float_levels(graph: Graph, batch: Batch) -> dict[Tensor, np.ndarray]:
    """The mean of each weighted layer's channels before its activation, by the layer's output."""
    layers = [op for op in graph.ops if is_weighted(op) and not data_input(op).is_constant]
    inputs = Interpreter(graph).tensors(batch, [data_input(op) for op in layers])
    return {op.output: _level(op, inputs[data_input(op)].mean(axis=0)) for op in layers}


def correct_biases(quantized: Quantized, levels: Mapping[Tensor, np.ndarray], batch: Batch) -> None:
    """In order, so that each layer also makes up for what is left of the errors before it."""
    graph = quantized.graph
    values = {tensor: quantize(x, tensor) for tensor, x in zip(graph.inputs, batch, strict=True)}
    last_readers = {tensor: op for op in graph.ops for tensor in op.inputs}
    for planned, ops in quantized.steps.items():
        for op in ops:
            if is_weighted(op) and planned.output in levels:
                x, weights = data_input(op), op.input(1)
                assert weights.quantization is not None
                rounded = weights.values * along_outputs(op, weights.quantization.scales)
                mean_input = dequantize(values[x].mean(axis=0), x)
                level = _level(with_weights(planned, rounded, bias_of(planned)), mean_input)
                op.inputs[-1] = integer_bias(
                    op, bias_of(planned) + levels[planned.output] - level, x, weights
                )
            operands = [t and (t.values[None] if t.is_constant else values[t]) for t in op.inputs]
            values.update(zip(op.outputs, prepare(op)(operands), strict=True))
            values = {tensor: x for tensor, x in values.items() if last_readers.get(tensor, op) is not op}


def _level(op: Op, mean_input: np.ndarray) -> np.ndarray:
    """The layer is linear, so its mean output is its output for the mean input."""
    linear = replace(op, options=op.options | {ACTIVATION: "NONE"})
    operands = [mean_input.astype(FLOAT32) if tensor is data_input(op) else None for tensor in op.inputs]
    (output,) = evaluate(linear, operands)
    return output.reshape(-1, output.shape[-1]).mean(axis=0, dtype=np.float64)
