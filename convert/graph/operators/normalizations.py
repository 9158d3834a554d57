"""SOFTMAX, LOG_SOFTMAX and L2_NORMALIZATION, each along the last axis."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from .. import fixed_functions as functions
from ..fixed_point import (
    INT32_MAX,
    INT32_MIN,
    Multiplier,
    high_multiply,
    integer_range,
    leading_zeros,
    multiply,
    quantize_multiplier,
    rounding_shift,
    saturate,
)
from ..ir import UNSIGNED, Op, Quantization
from . import shapes
from .definition import (
    INT8_FLOAT,
    OWN_RULE,
    Deviation,
    Evaluator,
    centred,
    is_quantized,
    limit,
    no_activation,
    operator,
    unless_quantized_as,
)

L2_EPSILON = 1e-6

limit("L2_NORMALIZATION")(no_activation)


@dataclass(frozen=True)
class Exponentials:
    """Of an int8 softmax, indexed by how far a value lies below the greatest of its row."""

    to_q5: Multiplier
    radius: int  # values further below count as nothing
    arguments: np.ndarray  # Q5
    values: np.ndarray  # Q0

    def sums(self, distances: np.ndarray) -> np.ndarray:
        """Q12. Where tflite-micro's sum would overflow, this one saturates."""
        return np.minimum(rounding_shift(self.values, 12)[distances].sum(axis=-1, keepdims=True), INT32_MAX)


def exponentials(op: Op) -> Exponentials:
    to_q5 = quantize_multiplier(min(op.option("beta") * op.input().scale * 2**26, INT32_MAX))
    radius = math.floor(31 * 2.0 ** (26 - int(to_q5.shift)))
    distances = np.arange(256)
    arguments = multiply(-np.minimum(distances, radius), to_q5)
    values = np.where(distances <= radius, functions.exp_of_negative(arguments, 5), 0)
    return Exponentials(to_q5, radius, arguments, values)


@cache
def int16_softmax_tables() -> tuple[np.ndarray, np.ndarray]:
    """exp(x) from -10 to 0, and 1 / (1 + x) from 0 to 1."""
    return (
        functions.interpolation_table(functions.in_double(np.exp), 10, 32767),
        functions.interpolation_table(lambda x: 1 / (1 + x), 1, -32768),
    )


def int16_softmax_multiplier(op: Op) -> Multiplier:
    return quantize_multiplier(op.input().scale * op.option("beta") / (10 / 65535))


def _below_maximum(x: np.ndarray) -> np.ndarray:
    x = x if x.dtype.kind == "f" else x.astype(np.int64)
    return x.max(axis=-1, keepdims=True) - x


def _crowded_row(op: Op) -> Deviation | None:
    if op.output.dtype == np.int8 and op.input().shape[-1] >= 512:
        return Deviation(
            "stops if 512 classes or more share the probability, which then is 0 for each", OWN_RULE
        )
    return None


@operator(
    "SOFTMAX",
    types={"int8": ("int8", "int16"), "int16": ("int16",), "float32": ("float32",)},
    shape=shapes.of_input,
    fixed_scale=Quantization.per_tensor(1 / 256, -128),
    gradient=lambda tf, op, x: tf.nn.softmax(x * op.option("beta")),
    deviation=_crowded_row,
)
def softmax(op: Op) -> Evaluator:
    def in_float(x: np.ndarray) -> np.ndarray:
        powers = np.exp(-_below_maximum(x) * np.float32(op.option("beta")))
        return powers / powers.sum(axis=-1, keepdims=True)

    def in_int16(x: np.ndarray) -> np.ndarray:
        exp_table, reciprocal_table = int16_softmax_tables()
        arguments = multiply(-_below_maximum(x), int16_softmax_multiplier(op))
        powers = functions.interpolate(arguments + 32767, exp_table)
        total = powers.sum(axis=-1, keepdims=True)
        zeros = leading_zeros(total)
        normal = ((total << (zeros - 1)) + (1 << 13)) >> 14
        inverse = functions.interpolate(normal - (3 << 15), reciprocal_table)
        return np.clip(rounding_shift(powers * inverse, 31 - zeros), 0, 32767)

    if op.input().dtype != np.int8:
        return in_int16 if is_quantized(op.output) else in_float
    table = exponentials(op)

    def in_int8(x: np.ndarray) -> np.ndarray:
        distances = _below_maximum(x)
        inverse, shift = functions.reciprocal(table.sums(distances), 12)
        shares = high_multiply(inverse, table.values[distances])
        steps = rounding_shift(shares, shift + 31 - 8 * op.output.dtype.itemsize)
        return saturate(steps + integer_range(op.output.dtype)[0], op.output.dtype)

    return in_int8


@limit("SOFTMAX")
def softmax_output(op: Op) -> str | None:
    """The output must span 0 to 1: scale 1/256 and zero point -128 in int8, scale 1/32768 in int16."""
    if op.input().dtype == np.int8:
        low = integer_range(op.output.dtype)[0] if is_quantized(op.output) else -128
        return unless_quantized_as(op.output, -0.5 / low, low)
    return unless_quantized_as(op.output, 1 / 32768, 0) if op.input().dtype == np.int16 else None


@limit("SOFTMAX", "LOG_SOFTMAX")
def softmax_input(op: Op) -> str | None:
    """Beta × the input's scale must be above 2⁻²⁶; in int16 also below 4, with rows under 65,536."""
    x = op.input()
    step = op.option("beta") * x.scale
    if is_quantized(x) and (not step > 2**-26 or (x.dtype == np.int16 and (step >= 4 or x.shape[-1] >> 16))):
        return f"it is {step:.3g}, with rows of {x.shape[-1]:,}"
    return None


def log_softmax_inverse(table: Exponentials) -> Multiplier:
    """From Q5 back to the input's steps."""
    return quantize_multiplier(2.0 ** (31 - int(table.to_q5.shift)) / table.to_q5.mantissa)


@operator(
    "LOG_SOFTMAX",
    types=INT8_FLOAT,
    shape=shapes.of_input,
    fixed_scale=Quantization.per_tensor(1 / 16, 127),
    gradient=lambda tf, op, x: tf.nn.log_softmax(x),
)
def log_softmax(op: Op) -> Evaluator:
    def in_float(x: np.ndarray) -> np.ndarray:
        arguments = -_below_maximum(x)
        return arguments - np.log(np.exp(arguments).sum(axis=-1, keepdims=True))

    if not is_quantized(op.output):
        return in_float
    table = exponentials(op)

    def in_int8(x: np.ndarray) -> np.ndarray:
        distances = _below_maximum(x)
        log_sum = functions.log_q12(table.sums(distances))
        cutoff = np.minimum(table.radius + 1, -multiply(log_sum + INT32_MIN, log_softmax_inverse(table)))
        steps = rounding_shift(table.arguments[distances] - log_sum, 22) + 127
        return saturate(np.where(distances < cutoff, steps, -128), op.output.dtype)

    return in_int8


@limit("LOG_SOFTMAX")
def log_softmax_output(op: Op) -> str | None:
    """An int8 output must have scale 1/16 and zero point 127."""
    return unless_quantized_as(op.output, 1 / 16, 127)


@operator(
    "L2_NORMALIZATION",
    types=INT8_FLOAT,
    shape=shapes.of_input,
    fixed_scale=Quantization.per_tensor(1 / 128),
    gradient=lambda tf, op, x: tf.math.l2_normalize(x, axis=-1, epsilon=1e-8),
    tflm_rank=4,
)
def l2_normalization(op: Op) -> Evaluator:
    if not is_quantized(op.output):
        return lambda x: x / np.maximum(np.sqrt(np.square(x).sum(axis=-1, keepdims=True)), L2_EPSILON)

    def run(x: np.ndarray) -> np.ndarray:
        x = centred(x, op.input())
        inverse = functions.inverse_sqrt(np.square(x).sum(axis=-1, keepdims=True))
        early = 7 if op.option(UNSIGNED) else 0
        return saturate(
            multiply(x << early, Multiplier(inverse.mantissa, inverse.shift + 7 - early)), op.output.dtype
        )

    return run


@limit("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION")
def has_rows(op: Op) -> str | None:
    """The input must have a dimension."""
    return None if op.input().shape else "it is a scalar"


@limit("L2_NORMALIZATION")
def short_rows(op: Op) -> str | None:
    """An int8 row may have up to 32,768 values."""
    depth = op.input().shape[-1]
    return f"it has {depth:,}" if is_quantized(op.output) and depth > 1 << 15 else None
