"""From an operator's scales to the integers that turn its accumulators into outputs."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from .fixed_point import (
    Multiplier,
    integer_range,
    multiply,
    multiply_wide,
    quantize_multiplier,
    round_half_away,
)
from .ir import UNSIGNED, Op, Tensor

ACTIVATION_BOUNDS = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
}


@dataclass(frozen=True)
class Requantization:
    """output = clamp(multiplier * accumulator + zero_point, low, high)."""

    multiplier: Multiplier
    zero_point: int
    low: int
    high: int
    wide: bool = False  # the accumulator has 64 bits, and is rounded once
    in_double: float | None = None  # the real multiplier, which takes the place of the other

    def __call__(self, accumulator: np.ndarray) -> np.ndarray:
        if self.in_double is not None:
            result = round_half_away(accumulator.astype(np.int32) * self.in_double).astype(np.int64)
        elif self.wide:
            result = multiply_wide(accumulator, self.multiplier)
        else:
            result = multiply(accumulator.astype(np.int32, copy=False), self.multiplier)
        result = np.asarray(result)
        result += self.zero_point
        return result.clip(np.int64(self.low), np.int64(self.high), out=result)


def requantization(
    real: ArrayLike, output: Tensor, activation: str = "NONE", wide: bool = False
) -> Requantization:
    low, high = quantized_range(output, *ACTIVATION_BOUNDS[activation])
    return Requantization(quantize_multiplier(real), output.zero_point, low, high, wide)


def quantized_range(tensor: Tensor, low: float, high: float) -> tuple[int, int]:
    """The integers of `tensor` that stand for two real bounds."""
    bounds = round_half_away(np.array([low, high], np.float32) / np.float32(tensor.scale or 1))
    first, last = np.clip(bounds.astype(np.float64) + tensor.zero_point, *integer_range(tensor.dtype))
    return int(first), int(last)


def activation_range(op: Op) -> tuple[int, int]:
    """What the fused activation leaves of an integer output's range."""
    return quantized_range(op.output, *ACTIVATION_BOUNDS[op.option("fused_activation_function")])


def activate(op: Op, x: np.ndarray) -> np.ndarray:
    """The fused activation, on values that are already in the output's units."""
    name = op.option("fused_activation_function")
    if name == "NONE":
        return x
    return np.clip(x, *(ACTIVATION_BOUNDS[name] if op.output.dtype.kind == "f" else activation_range(op)))


def weighted_operands(op: Op) -> tuple[Tensor, Tensor, Tensor | None]:
    """The input, weights and bias of a convolution, a dense layer or a matrix product."""
    if op.kind == "TRANSPOSE_CONV":
        return op.input(2), op.input(1), op.optional_input(3)
    return op.input(0), op.input(1), op.optional_input(2)


def weights_zero_point(op: Op) -> int:
    """Only products with one scale for all weights heed it."""
    weights = op.input(1)
    per_tensor = weights.quantization is not None and weights.quantization.scales.size == 1
    return weights.zero_point if per_tensor and op.kind in ("FULLY_CONNECTED", "BATCH_MATMUL") else 0


def weighted_requantization(op: Op) -> Requantization:
    """For the operators of `weighted_operands`, with one multiplier for each output channel."""
    x, weights, bias = weighted_operands(op)
    assert weights.quantization is not None
    product = x.scale * weights.quantization.scales.astype(np.float64)
    real = np.broadcast_to(product / op.output.scale, op.output.shape[-1:])
    narrow = bias.dtype == np.int32 if bias else op.option("quantized_bias_type") == "INT32"
    wide = x.dtype == np.int16 and not (narrow and op.kind in ("CONV_2D", "FULLY_CONNECTED"))
    scale = requantization(real, op.output, op.option("fused_activation_function"), wide)
    return (
        replace(scale, in_double=float(real[0]))
        if op.kind == "FULLY_CONNECTED" and op.option(UNSIGNED)
        else scale
    )


@dataclass(frozen=True)
class Addition:
    """Two inputs brought to one finer scale: multiply((x - zero_point) << left_shift, multipliers[i])."""

    left_shift: int
    zero_points: tuple[int, int]
    multipliers: tuple[Multiplier, Multiplier]
    output: Requantization

    def scaled(self, index: int, x: np.ndarray) -> np.ndarray:
        return multiply(
            (x.astype(np.int64) - self.zero_points[index]) << self.left_shift, self.multipliers[index]
        )


def adds_plainly(op: Op) -> bool:
    """With one scale throughout, an int16 ADD or SUB rounds nothing: it only saturates."""
    scales = {tensor.scale for tensor in (op.input(0), op.input(1), op.output)}
    return op.kind in ("ADD", "SUB") and op.output.dtype == np.int16 and len(scales) == 1


def addition(op: Op) -> Addition:
    """For ADD, SUB and SQUARED_DIFFERENCE."""
    a, b, output = op.input(0), op.input(1), op.output
    common = 2 * max(a.scale, b.scale)
    if op.kind == "SQUARED_DIFFERENCE":
        left_shift = 7 if output.dtype == np.int8 else 0
        real = common * common / (output.scale * 4**left_shift)
    else:
        left_shift = 20 if output.dtype == np.int8 else 15
        real = common / (output.scale * 2**left_shift)
    return Addition(
        left_shift,
        (a.zero_point, b.zero_point),
        (quantize_multiplier(a.scale / common), quantize_multiplier(b.scale / common)),
        requantization(real, output, op.option("fused_activation_function")),
    )
