"""TFLite's integer arithmetic, on whole arrays. Values are 32-bit, held in int64."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

INT32_MIN, INT32_MAX = -(1 << 31), (1 << 31) - 1


class Multiplier(NamedTuple):
    """A real factor as mantissa * 2**(shift - 31): one for a tensor, or one for each channel."""

    mantissa: np.ndarray
    shift: np.ndarray

    @property
    def short_mantissa(self) -> np.ndarray:
        """Rounded to 16 bits, as kernels with 16-bit or 64-bit arithmetic use it."""
        return np.minimum((self.mantissa + (1 << 15)) >> 16, 0x7FFF)


def quantize_multiplier(real: ArrayLike) -> Multiplier:
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    mantissa = round_half_away(fraction * (1 << 31)).astype(np.int64)
    carried = mantissa == 1 << 31
    mantissa, shift = np.where(carried, 1 << 30, mantissa), exponent.astype(np.int64) + carried
    vanishes = shift < -31
    return Multiplier(np.where(vanishes, 0, mantissa), np.where(vanishes, 0, shift))


def multiply(x: ArrayLike, multiplier: Multiplier) -> np.ndarray:
    """A 32-bit value times the multiplier, rounded twice."""
    mantissa, shift = multiplier
    if np.any(shift > 0):
        x = wrap32(np.asarray(x, np.int64) << np.maximum(shift, 0))
    return rounding_shift(high_multiply(x, mantissa), np.maximum(-shift, 0))


def multiply_wide(x: ArrayLike, multiplier: Multiplier) -> np.ndarray:
    """A 64-bit accumulator times the multiplier, rounded once."""
    shift = 15 - multiplier.shift
    return wrap32((np.asarray(x, np.int64) * multiplier.short_mantissa + (1 << (shift - 1))) >> shift)


def high_multiply(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """a * b / 2**31, halves rounded up. The two must not both be INT32_MIN."""
    product = np.multiply(a, b, dtype=np.int64)
    product += 1 << 30
    product >>= 31
    return product


def rounding_shift(x: np.ndarray, shift: ArrayLike) -> np.ndarray:
    """x / 2**shift, halves rounded away from zero."""
    bits = np.minimum(np.asarray(shift, np.int64), 62)
    result = x + ((1 << bits) >> 1)
    result -= (x < 0) if np.all(bits > 0) else (x < 0) & (bits > 0)
    result >>= bits
    return result


def saturating_shift(x: np.ndarray, left: ArrayLike) -> np.ndarray:
    return np.clip(x << np.asarray(left, np.int64), INT32_MIN, INT32_MAX)


def divide_rounding(total: np.ndarray, count: ArrayLike) -> np.ndarray:
    """Halves are rounded away from zero."""
    return np.sign(total) * ((np.abs(total) + np.asarray(count) // 2) // count)


def divide_truncating(a: np.ndarray, b: ArrayLike) -> np.ndarray:
    return np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b))


def wrap32(x: np.ndarray) -> np.ndarray:
    return x.astype(np.int32).astype(np.int64)


def leading_zeros(x: ArrayLike) -> np.ndarray:
    """Of a 32-bit unsigned value."""
    return 32 - np.frexp(np.asarray(x, np.float64))[1].astype(np.int64)


def round_half_away(x: ArrayLike) -> np.ndarray:
    """C's round(), in the precision of `x`."""
    fraction, whole = np.modf(x)
    return whole + np.trunc(2 * fraction)


def saturate(x: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    return np.clip(x, *integer_range(dtype)).astype(dtype)


def integer_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def every_value(dtype: np.dtype[Any]) -> np.ndarray:
    """The 256 values of a one-byte type, in the order of their bit patterns."""
    return np.arange(256, dtype=np.uint8).view(dtype)
