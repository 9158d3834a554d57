"""Exponentials, reciprocals and the like in fixed point, rounded at the steps where TFLite rounds.

Qm is a 32-bit value with m integer bits.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from .fixed_point import (
    INT32_MAX,
    Multiplier,
    divide_truncating,
    high_multiply,
    leading_zeros,
    round_half_away,
    rounding_shift,
    saturate,
    saturating_shift,
    wrap32,
)

INT16 = np.dtype(np.int16)

# TFLite's table is sigmoid(i / 24) in 16 bits, rounded down, then raised by these amounts.
_SIGMOID_RAISED = (
    "0110101011111111111111111111221112121111111211111111111111111111"
    "1011101011111111111110111100011001111101000110111011101100010011"
    "0101001100011010111110111100110010000001010001000110101001110000"
    "0111001101101010101001011011001100110001100001110000011111000001"
)


def fixed(real: float, integer_bits: int = 0) -> int:
    return round(real * 2 ** (31 - integer_bits))


def exp_of_negative(x: np.ndarray, integer_bits: int) -> np.ndarray:
    """Q0: a Taylor series around -1/8 for the last quarter, times one factor for each higher bit."""
    quarter = 1 << (29 - integer_bits)
    last_quarter = (x & (quarter - 1)) - quarter
    t = (last_quarter << integer_bits) + fixed(1 / 8)
    t2 = high_multiply(t, t)
    high_terms = rounding_shift(high_multiply(t2, t2), 2) + high_multiply(t2, t)
    series = t + rounding_shift(high_multiply(high_terms, fixed(1 / 3)) + t2, 1)
    result = fixed(math.exp(-1 / 8)) + high_multiply(fixed(math.exp(-1 / 8)), series)
    for power in range(-2, integer_bits):
        has_bit = (last_quarter - x) & (quarter << (power + 2))
        result = np.where(has_bit, high_multiply(result, fixed(math.exp(-(2.0**power)))), result)
    return np.where(x == 0, INT32_MAX, result)


def _two_over_one_plus(x: np.ndarray) -> np.ndarray:
    """Q0 to Q2, by three Newton steps."""
    half = _half_sum(x, INT32_MAX)
    estimate = fixed(48 / 17, 2) + high_multiply(half, fixed(-32 / 17, 2))
    for _ in range(3):
        error = wrap32(fixed(1, 2) - high_multiply(half, estimate))
        estimate = wrap32(estimate + saturating_shift(high_multiply(estimate, error), 2))
    return estimate


def _half_sum(a: np.ndarray, b: int) -> np.ndarray:
    return rounding_shift(a + b, 1)


def one_over_one_plus(x: np.ndarray) -> np.ndarray:
    return saturating_shift(_two_over_one_plus(x), 1)


def reciprocal(x: np.ndarray, integer_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """1 / x as a Q0 value and a right shift."""
    zeros = leading_zeros(x)
    return one_over_one_plus((x << zeros) - (1 << 31)), integer_bits - zeros


def logistic_q4(x: np.ndarray) -> np.ndarray:
    positive = one_over_one_plus(exp_of_negative(-np.abs(x), 4))
    return np.select([x > 0, x < 0], [positive, INT32_MAX - positive], 1 << 30)


def tanh_q4(x: np.ndarray) -> np.ndarray:
    return np.sign(x) * saturating_shift(_two_over_one_plus(exp_of_negative(-np.abs(x), 5)) - fixed(1, 2), 2)


def inverse_sqrt(x: np.ndarray) -> Multiplier:
    """1 / sqrt(x) of an integer, by five Newton steps. It takes 0 for 1."""
    pairs = (leading_zeros(x) - 1) // 2 - 1
    normal = np.where(pairs < 0, x >> 2, x << 2 * np.maximum(pairs, 0))
    half = rounding_shift(normal >> 1, 1)
    estimate = np.full_like(x, fixed(1, 3))
    for _ in range(5):
        cube = saturating_shift(high_multiply(high_multiply(estimate, estimate), estimate), 6)
        estimate = saturating_shift(high_multiply(fixed(1.5, 3), estimate) - high_multiply(half, cube), 3)
    shift = pairs - 11
    mantissa = high_multiply(estimate, fixed(math.sqrt(0.5))) << np.maximum(shift, 0)
    return Multiplier(np.where(x <= 1, INT32_MAX, mantissa), np.where(x <= 1, 0, np.minimum(shift, 0)))


def log_q12(x: np.ndarray) -> np.ndarray:
    """The logarithm of x >= 1, in Q5: whole quarter-octaves, plus a rational function of the rest."""
    root = 2**0.25
    zeros = leading_zeros(x)
    lowered_zeros = leading_zeros(high_multiply(x, fixed(math.sqrt(0.5)))) - 1
    first = saturating_shift(high_multiply(saturating_shift(x, zeros - 1), fixed(math.sqrt(0.5))), 1)
    rest = np.minimum(first, saturating_shift(x, lowered_zeros))
    octaves = np.maximum(4 * (12 - zeros) + 1, 4 * (12 - lowered_zeros) - 1) * fixed(0.25, 6)

    q = 2 * (rest - fixed(1 / root))
    q2 = high_multiply(q, q)
    numerator = high_multiply(q, rest) + high_multiply(high_multiply(q, q2), fixed(11 / 240 * root))
    factor = fixed(2 / root - root) + q + high_multiply(fixed(root / 20), q2)
    denominator = high_multiply(_half_sum(rest, fixed(1 / root)), factor) + high_multiply(fixed(root / 4), q)
    fraction = high_multiply(rounding_shift(numerator, 6), one_over_one_plus(denominator))
    return saturating_shift(high_multiply(octaves, fixed(math.log(2))) + fraction, 1)


def short_high_multiply(a: np.ndarray, b: np.ndarray, rounded: bool = True) -> np.ndarray:
    """a * b / 2**15, for 16-bit values."""
    return (a * b + (1 << 14)) >> 15 if rounded else divide_truncating(a * b, 1 << 15)


@cache
def sigmoid_table() -> np.ndarray:
    table = np.floor(65536 / (1 + np.exp(-np.arange(256) / 24))).astype(np.int64)
    return table + [int(digit) for digit in _SIGMOID_RAISED]


def _interpolate_sigmoid(x: np.ndarray, bits: int, ceiling: int) -> np.ndarray:
    index = np.minimum(np.abs(x) >> bits, 255)
    low, high = sigmoid_table()[index], sigmoid_table()[np.minimum(index + 1, 255)]
    return np.where(index == 255, ceiling, (low << bits) + (np.abs(x) & ((1 << bits) - 1)) * (high - low))


def logistic_int16(x: np.ndarray) -> np.ndarray:
    """From units of 1 / (3 * 4096) to units of 1 / 32768."""
    value = _interpolate_sigmoid(x, 9, 0x7FFF << 10)
    return (np.where(x >= 0, value, (1 << 25) - 1 - value) + (1 << 9)) >> 10


def tanh_int16(x: np.ndarray) -> np.ndarray:
    """In the units of `logistic_int16`."""
    value = _interpolate_sigmoid(x, 8, 0xFFFF << 8) - (1 << 23)
    return (np.where(x >= 0, value, -1 - value) + (1 << 7)) >> 8


def interpolation_table(function: Callable[[np.ndarray], np.ndarray], span: float, zero: int) -> np.ndarray:
    """513 samples in Q0.15 over all int16 inputs, each moved by half the error at the next midpoint."""
    single = np.float32
    input_scale, output_scale = single(span) / single(65535), single(2) / single(65535)
    start, stop = input_scale * single(-32768 - zero), input_scale * single(32767 - zero)
    step = (stop - start) / single(512)
    gain = single(65536) / (output_scale * single(32767) - output_scale * single(-32768))
    points = start + np.arange(513, dtype=single) * step
    exact = function(points) * gain
    samples = round_half_away(exact[:-1])
    error = round_half_away((exact[1:] + samples) / 2) - round_half_away(
        function(points[:-1] + step / 2) * gain
    )
    last = round_half_away(function(np.array([stop])) * gain)
    return saturate(np.concatenate([samples - round_half_away(error / 2), last]), INT16)


def interpolate(x: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Look up `x`, saturated to int16, in an `interpolation_table`."""
    x = np.clip(x, -32768, 32767)
    low, high = table[256 + (x >> 7)].astype(np.int64), table[257 + (x >> 7)]
    return low + (((high - low) * (x & 127) + 64) >> 7)


def in_double(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """The correctly rounded float32 function, the same on every machine."""
    return lambda x: function(x.astype(np.float64)).astype(np.float32)
