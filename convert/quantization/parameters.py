"""Weights as int8, and biases as int32, or as int64 beside int16 values."""

from dataclasses import replace

import numpy as np

from ..building import INT8, INT16
from ..graph.ir import Op, Quantization, Tensor
from ..graph.operators.recurrent import Lstm
from ..weights import along_outputs, bias_of, by_output, output_axis, with_operands

_MAX_BIAS = 2**30  # leaves the other half of int32 to the products
_CELL = Quantization.per_tensor(2.0**-11)  # an LSTM's cell state spans ±16, far past where its tanh is flat


def weight_scales(op: Op, input_scale: float, keep_grid: bool) -> np.ndarray:
    """One for each output channel of a convolution, and one for a whole dense layer."""
    rows = by_output(op, op.input(1).values)
    needed = np.abs(bias_of(op)) / (input_scale * _MAX_BIAS)
    if op.kind == "FULLY_CONNECTED":
        rows, needed = rows.reshape(1, -1), needed.max(keepdims=True)
    scales = existing_steps(rows)[0] if keep_grid else np.abs(rows).max(axis=1) / 127
    return np.maximum(np.maximum(scales, needed), 1e-6 * scales.max() or 1e-12).astype(np.float32)


def existing_steps(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's step, and whether it was rounded to that step before. Rounding twice adds error."""
    peaks = np.abs(rows).max(axis=1)
    steps, found = peaks / 127, peaks == 0
    for levels in range(127, 0, -1):
        open_rows = np.flatnonzero(~found)
        for columns in (slice(16), slice(None)):  # a glance rules out nearly every candidate
            counts = rows[open_rows, columns] * (levels / peaks[open_rows, None])
            open_rows = open_rows[np.abs(counts - counts.round()).max(axis=1, initial=0) < 2e-3]
        steps[open_rows], found[open_rows] = peaks[open_rows] / levels, True
    return steps, found


def quantize_weighted(op: Op, x: Tensor, keep_grid: bool) -> Op:
    scales = weight_scales(op, x.scale * (2**16 if x.dtype == INT16 else 1), keep_grid)
    weights = symmetric(op.input(1), along_outputs(op, scales), output_axis(op))
    return with_operands(
        op, x, replace(weights, name=f"{op.name}/weights"), integer_bias(op, bias_of(op), x, weights)
    )


def symmetric(weights: Tensor, scales: np.ndarray | None = None, axis: int = 0) -> Tensor:
    if scales is None:
        scales = np.array(np.abs(weights.values).max() / 127 or 1e-12, np.float32)
    steps = np.clip(np.rint(weights.values / scales), -127, 127).astype(np.int8)
    quantization = Quantization(
        scales.ravel(), np.zeros(scales.size, np.int64), axis if scales.size > 1 else 0
    )
    return Tensor(weights.name, weights.shape, INT8, quantization, steps)


def integer_bias(op: Op, values: np.ndarray, x: Tensor, weights: Tensor) -> Tensor:
    assert weights.quantization is not None
    scales = (x.scale * weights.quantization.scales.astype(np.float64)).astype(np.float32)
    most, dtype = (_MAX_BIAS << 16, np.int64) if x.dtype == INT16 else (_MAX_BIAS, np.int32)
    steps = np.clip(np.rint(values / scales.astype(np.float64)), -most, most).astype(dtype)
    quantization = Quantization(scales, np.zeros(scales.size, np.int64))
    return Tensor(f"{op.name}/bias", steps.shape, steps.dtype, quantization, steps)


def quantize_lstm(op: Op, x: Tensor, output: Tensor) -> Op:
    lstm = Lstm(op)
    twins = {op.input(): x}
    twins |= {weights: symmetric(weights) for weights in (*lstm.input_weights, *lstm.recurrent_weights)}
    twins[lstm.hidden] = replace(lstm.hidden, dtype=INT8, quantization=output.quantization, data=None)
    twins[lstm.cell] = replace(lstm.cell, dtype=INT16, quantization=_CELL, data=None)
    operands = [tensor and twins.get(tensor, tensor) for tensor in op.inputs]
    for gate, weights in enumerate(lstm.input_weights):  # gates may share one float bias, but not its scale
        operands[12 + gate] = integer_bias(op, lstm.biases[gate].values, x, twins[weights])
    return replace(op, inputs=operands)
