"""Functions of one value."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import fixed_functions as functions
from ..fixed_functions import INT16, in_double, short_high_multiply
from ..fixed_point import Multiplier, multiply, quantize_multiplier, round_half_away, rounding_shift, saturate
from ..ir import UNSIGNED, Op, Quantization
from ..requantization import ACTIVATION_BOUNDS, Requantization, quantized_range, requantization
from . import gradients
from .definition import (
    FLOAT,
    INT8_FLOAT,
    NUMBERS,
    OWN_RULE,
    Deviation,
    Evaluator,
    Scale,
    centred,
    is_quantized,
    limit,
    operator,
    tabulated,
    unless_quantized_as,
)

RELU_BOUNDS = {**ACTIVATION_BOUNDS, "RELU_0_TO_1": (0.0, 1.0)}
_exp = in_double(np.exp)
_PLAIN = {
    "SIN": in_double(np.sin),
    "COS": in_double(np.cos),
    "SQRT": np.sqrt,
    "SQUARE": np.square,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "ROUND": np.rint,
    "NEG": np.negative,
    "SIGN": np.sign,
    "LOGICAL_NOT": np.logical_not,
}

unary = functools.partial(operator, elementwise=True)
activation = functools.partial(unary, sound_in_int8=True)


@unary("SIN", "COS", "SQRT", "SQUARE", "FLOOR", "CEIL", "ROUND", types=FLOAT)
@unary("NEG", types=("int32", "float32"), beyond_tflm=("int32",))
@unary("SIGN", types=("int32", "float32"), beyond_tflm=("int32", "float32"))
@unary("LOGICAL_NOT", types=("bool",))
def plain(op: Op) -> Evaluator:
    return _PLAIN[op.kind]


def _through_float(op: Op, function: Callable[[np.ndarray], np.ndarray]) -> Evaluator:
    if not is_quantized(op.output):
        return function

    def run(x: np.ndarray) -> np.ndarray:
        real = function(np.float32(op.input().scale) * centred(x, op.input()).astype(np.float32))
        steps = round_half_away(np.nan_to_num(real, nan=-np.inf) * (1 / np.float32(op.output.scale)))
        return saturate(steps + op.output.zero_point, op.output.dtype)

    return tabulated(op, run)


@unary("EXP", "LOG", types=INT8_FLOAT, beyond_tflm=("int8",))
def exp_or_log(op: Op) -> Evaluator:
    return _through_float(op, _exp if op.kind == "EXP" else in_double(np.log))


@activation("ELU", types=INT8_FLOAT, gradient=lambda tf, op, x: tf.nn.elu(x))
def elu(op: Op) -> Evaluator:
    below_zero = (lambda x: _exp(x) - 1) if is_quantized(op.output) else in_double(np.expm1)
    return _through_float(op, lambda x: np.where(x < 0, below_zero(x), x))


@unary("GELU", types=INT8_FLOAT, beyond_tflm=INT8_FLOAT)
def gelu(op: Op) -> Evaluator:
    def function(x: np.ndarray) -> np.ndarray:
        if op.option("approximate"):
            return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        return 0.5 * x * np.vectorize(math.erfc, [np.float64])(-x / math.sqrt(2))

    return _through_float(op, in_double(function))


def rescaling(op: Op, gain: float = 1.0) -> Requantization:
    return requantization(op.input().scale * float(np.float32(gain)) / op.output.scale, op.output)


def relu_requantization(op: Op) -> Requantization:
    low, high = quantized_range(op.output, *RELU_BOUNDS[op.kind])
    return Requantization(rescaling(op).multiplier, op.output.zero_point, low, high)


def _clipped(tf: Any, op: Op, x: Any) -> Any:
    return tf.clip_by_value(x, *RELU_BOUNDS[op.kind])


def _unscaled_relu6(op: Op) -> str | None:
    is_wrong = is_quantized(op.output) and not keeps_quantization(op)
    return "does not rescale where the input and output scales differ" if is_wrong else None


@activation("RELU", types=NUMBERS, gradient=_clipped)
@activation("RELU6", types=NUMBERS, scale=Scale.KEPT, gradient=_clipped, tflm_fault=_unscaled_relu6)
@unary("RELU_N1_TO_1", "RELU_0_TO_1", types=NUMBERS, gradient=_clipped, beyond_tflm=NUMBERS)
def relu(op: Op) -> Evaluator:
    if not is_quantized(op.output):
        return lambda x: np.clip(x, *RELU_BOUNDS[op.kind])
    if op.kind == "RELU6" and keeps_quantization(op):
        return lambda x: np.clip(x, *quantized_range(op.input(), 0, 6))
    scale = relu_requantization(op)
    return tabulated(op, lambda x: scale(centred(x, op.input())))


def keeps_quantization(op: Op) -> bool:
    """Otherwise tflite-micro's RELU6, which only clamps, gives wrong values, and LiteRT's is followed."""
    return not unless_quantized_as(op.output, op.input().scale, op.input().zero_point)


@activation("LEAKY_RELU", types=NUMBERS, gradient=lambda tf, op, x: tf.nn.leaky_relu(x, op.option("alpha")))
def leaky_relu(op: Op) -> Evaluator:
    alpha = op.option("alpha")
    if not is_quantized(op.output):
        return lambda x: np.where(x > 0, x, x * np.float32(alpha))
    positive, negative = rescaling(op), rescaling(op, abs(alpha)).multiplier

    def run(x: np.ndarray) -> np.ndarray:
        x = centred(x, op.input())
        leaked = multiply(x, negative) * (-1 if alpha < 0 else 1) + op.output.zero_point
        return np.where(x >= 0, positive(x), saturate(leaked, op.output.dtype))

    return tabulated(op, run)


@activation("ABS", types=NUMBERS, gradient=gradients.named("abs"))
def absolute(op: Op) -> Evaluator:
    if not is_quantized(op.output):
        return np.abs
    scale = rescaling(op)
    return tabulated(op, lambda x: scale(np.abs(centred(x, op.input()))))


def _negative_root(op: Op) -> Deviation | None:
    if op.input().dtype == np.int8 and op.input().zero_point > -128:
        return Deviation("stops at a negative value, which gives the highest one here", OWN_RULE)
    return None


@unary("RSQRT", types=INT8_FLOAT, deviation=_negative_root)
def rsqrt(op: Op) -> Evaluator:
    if not is_quantized(op.output):
        return lambda x: 1 / np.sqrt(x)
    mantissa, shift = quantize_multiplier(1 / (math.sqrt(op.input().scale) * op.output.scale))

    def run(x: np.ndarray) -> np.ndarray:
        x = np.maximum(centred(x, op.input()), 0)  # tflite-micro stops at a negative value
        inverse = functions.inverse_sqrt(x)
        in_q11 = multiply(1, Multiplier(inverse.mantissa, inverse.shift + 20))
        result = multiply(in_q11, Multiplier(mantissa, shift - 20)) + op.output.zero_point
        return saturate(np.where(x == 0, 127, result), op.output.dtype)

    return tabulated(op, run)


@activation("HARD_SWISH", types=INT8_FLOAT, gradient=lambda tf, op, x: x * tf.nn.relu6(x + 3) / 6)
def hard_swish(op: Op) -> Evaluator:
    if not is_quantized(op.output):
        return lambda x: x * np.clip(x + 3, 0, 6) / 6
    fine_scale = op.input().scale / 128
    to_output = quantize_multiplier(fine_scale / op.output.scale)
    to_gate = quantize_multiplier(fine_scale / (3 / 32768))

    def run(x: np.ndarray) -> np.ndarray:
        fine, shift = centred(x, op.input()) << 7, int(to_gate.shift)
        gate = np.clip(fine << max(shift - 1, 0), -32768, 32767)
        gate = short_high_multiply(gate, to_gate.short_mantissa)
        gate = saturate(gate << 1, INT16).astype(np.int64) if shift > 0 else rounding_shift(gate, -shift)
        value = short_high_multiply(fine, to_output.short_mantissa)
        product = short_high_multiply((gate + (1 << 15)) >> 1, value, rounded=False)
        return saturate(rounding_shift(product, -to_output.shift) + op.output.zero_point, op.output.dtype)

    return tabulated(op, run)


@limit("HARD_SWISH")
def hard_swish_scales(op: Op) -> str | None:
    """The input's scale must be less than 128 times the output's."""
    if is_quantized(op.output) and op.input().scale >= 128 * op.output.scale:
        return f"they are {op.input().scale:.3g} and {op.output.scale:.3g}"
    return None


def sigmoid_argument(op: Op) -> tuple[int, int]:
    """The factor and right shift that bring an int16 input to the sigmoid table's units."""
    power = math.log2(op.input().scale) + 12
    if abs(power - round(power)) < 1e-3 and round(power) in ((0, 1) if op.kind == "TANH" else (0,)):
        return 3 << round(power), 0
    factor, shift = op.input().scale * 4096 * 3, 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = 2 * factor, shift + 1
    return int(factor), shift


def float_logistic(x: np.ndarray) -> np.ndarray:
    return np.where(x < -9, _exp(x), 1 / (1 + _exp(-x)))


float_tanh = in_double(np.tanh)


@functools.lru_cache(16)
def _int16_sigmoid(is_tanh: bool, factor: int, shift: int) -> np.ndarray:
    """By the input's bit pattern."""
    x = np.arange(1 << 16).astype(np.int16).astype(np.int64)
    function = functions.tanh_int16 if is_tanh else functions.logistic_int16
    return function((x * factor + (1 << shift >> 1)) >> shift).astype(np.int16)


@activation(
    "LOGISTIC",
    types=NUMBERS,
    fixed_scale=Quantization.per_tensor(1 / 256, -128),
    gradient=gradients.named("sigmoid"),
)
@activation(
    "TANH", types=NUMBERS, fixed_scale=Quantization.per_tensor(1 / 128), gradient=gradients.named("tanh")
)
def sigmoid(op: Op) -> Evaluator:
    is_tanh = op.kind == "TANH"
    if not is_quantized(op.output):
        return float_tanh if is_tanh else float_logistic
    if op.option(UNSIGNED):
        return _through_float(op, float_tanh if is_tanh else lambda x: 1 / (1 + _exp(-x)))
    if op.output.dtype == np.int16:
        table = _int16_sigmoid(is_tanh, *sigmoid_argument(op))
        return lambda x: table.take(x.view(np.uint16))
    to_q4 = quantize_multiplier(op.input().scale * 2**27)
    radius = math.floor(15 * 2.0 ** (27 - int(to_q4.shift)))

    def run(x: np.ndarray) -> np.ndarray:
        x = centred(x, op.input())
        if is_tanh:
            result = rounding_shift(functions.tanh_q4(multiply(x, to_q4)), 24)
        else:
            result = rounding_shift(functions.logistic_q4(multiply(x, to_q4)), 23) - 128
        return saturate(np.select([x <= -radius, x >= radius], [-128, 127], result), op.output.dtype)

    return tabulated(op, run)


@limit("LOGISTIC")
def logistic_output(op: Op) -> str | None:
    """The output must have scale 1/256 and zero point -128 in int8, and scale 1/32768 in int16."""
    expected = (1 / 256, -128) if op.output.dtype == np.int8 else (1 / 32768, 0)
    return unless_quantized_as(op.output, *expected)


@limit("TANH", "L2_NORMALIZATION")
def unit_output(op: Op) -> str | None:
    """The output must have zero point 0, and scale 1/128 in int8 or 1/32768 in int16."""
    return unless_quantized_as(op.output, 1 / 128 if op.output.dtype == np.int8 else 1 / 32768, 0)


@limit("LOGISTIC", "TANH")
def sigmoid_input(op: Op) -> str | None:
    """An int16 input's scale must be below 5."""
    return f"it is {op.input().scale:.3g}" if op.input().dtype == np.int16 and op.input().scale >= 5 else None
