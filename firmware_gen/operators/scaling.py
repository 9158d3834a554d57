"""C expressions that scale, offset and clamp, in the shortest form that a value's known bound allows."""

import math
from collections.abc import Callable

import numpy as np

from ...convert.graph.fixed_functions import sigmoid_table
from ...convert.graph.fixed_point import INT32_MAX, INT32_MIN, Multiplier
from ...convert.graph.ir import Op, Tensor
from ...convert.graph.requantization import (
    ACTIVATION_BOUNDS,
    Requantization,
    activation_range,
    weighted_requantization,
)
from ..emit import c_literal
from ..layer import Layer, c_type
from .c_code import plus

UNBOUNDED = 1 << 63


def scaled(
    layer: Layer, value: str, multiplier: Multiplier, bound: int, offset: int = 0, channel: str = ""
) -> str | None:
    """`value`, at most `bound` in size, times the multiplier, plus `offset`. None if 32 bits might not do."""
    mantissa, shift = multiplier
    is_halving = np.all(mantissa == 1 << 30) and -29 < shift.min() == shift.max() < 0
    if is_halving and bound == 1 << 30:  # a product of int16 values, at scales that are powers of two
        return plus(f"scale_by_shift({value}, {-int(shift.max())})", offset)
    if bound << max(int(shift.max()), 0) >= 1 << 30:
        return None
    if np.all(mantissa == 1 << 30) and np.all(shift == 1):
        return plus(f"({value})", offset)
    factors = f"{_by_channel(layer, mantissa, channel)}, {_by_channel(layer, shift, channel)}"
    if abs(offset) << max(-int(shift.min()), 0) < 1 << 29:
        return f"scale_small({value}, {factors}, {offset})"
    return plus(f"scale_small({value}, {factors}, 0)", offset)


def multiplied(layer: Layer, value: str, multiplier: Multiplier, bound: int, channel: str = "") -> str:
    return scaled(layer, value, multiplier, bound, 0, channel) or (
        f"scale_any({value}, {', '.join(_by_channel(layer, part, channel) for part in multiplier)})"
    )


def requantized(layer: Layer, value: str, scale: Requantization, bound: int, channel: str = "") -> str:
    """An accumulator as an output. `channel` is the C expression that picks among several multipliers."""
    if scale.in_double is not None:
        result = f"scale_in_double({value}, {scale.in_double!r})"
    elif scale.wide:
        result = _scaled_once(layer, value, scale.multiplier, bound, channel)
    elif short := scaled(layer, value, scale.multiplier, bound, scale.zero_point, channel):
        return clamped(short, scale.low, scale.high)
    else:
        result = multiplied(layer, value, scale.multiplier, bound, channel)
    return offset_and_clamped(result, scale)


def offset_and_clamped(value: str, scale: Requantization) -> str:
    """Clamped first, so that adding the zero point cannot overflow."""
    return plus(clamped(value, scale.low - scale.zero_point, scale.high - scale.zero_point), scale.zero_point)


def _scaled_once(layer: Layer, value: str, multiplier: Multiplier, bound: int, channel: str) -> str:
    mantissa, right = multiplier.short_mantissa, 15 - multiplier.shift
    name = "scale_wide"
    if bound <= INT32_MAX and np.all((right > 16) | (mantissa == 0)):
        name, mantissa, right = "scale_once", mantissa << 16, np.maximum(right - 16, 1)
    return f"{name}({value}, {_by_channel(layer, mantissa, channel)}, {_by_channel(layer, right, channel)})"


def _by_channel(layer: Layer, values: np.ndarray, channel: str) -> str:
    if values.min() == values.max():
        return str(int(values.max()))
    dtype = np.int8 if np.abs(values).max() < 128 else np.int32
    return f"{layer.constant(values.astype(dtype), 'scales')}[{channel}]"


def clamped(value: str, low: int, high: int) -> str:
    if low <= INT32_MIN and high >= INT32_MAX:
        return value
    if name := {(-128, 127): "saturate8", (-32768, 32767): "saturate16"}.get((low, high)):
        return f"{name}({value})"
    return f"clamp_int({value}, {c_literal(max(low, INT32_MIN))}, {c_literal(min(high, INT32_MAX))})"


def clamped_float(value: str, low: float, high: float) -> str:
    value = f"at_least({value}, {c_literal(low)})" if math.isfinite(low) else value
    return f"at_most({value}, {c_literal(high)})" if math.isfinite(high) else value


def activated(op: Op, value: str) -> str:
    """The fused activation, on a value that is already in the output's units."""
    name = op.option("fused_activation_function")
    if name == "NONE":
        return value
    if op.output.dtype == np.float32:
        return clamped_float(value, *ACTIVATION_BOUNDS[name])
    return clamped(value, *activation_range(op))


def centred(value: str, tensor: Tensor) -> str:
    return f"({plus(value, -tensor.zero_point)})" if tensor.zero_point else value


def int16_sigmoid(layer: Layer, kind: str, value: str, factor: int, right: int) -> str:
    """LOGISTIC or TANH of `value * factor >> right`."""
    table = sigmoid_table()
    steps = layer.constant((table << 16 | np.diff(table, append=table[-1])).astype(np.uint32), "sigmoid")
    while right and factor % 2 == 0:
        factor, right = factor // 2, right - 1
    argument = f"({value} * {factor} + {1 << right >> 1}) >> {right}" if right else f"{value} * {factor}"
    return f"{kind.lower()}16({argument}, {steps})"


def finisher(op: Op, layer: Layer, bound: int) -> Callable[[str, str], str]:
    """From the C of a sum with its bias, and of its channel, to that of an output."""
    if op.output.dtype == np.float32:
        return lambda total, _: activated(op, total)
    scale, element = weighted_requantization(op), c_type(op.output.dtype)
    narrowed = "(int32_t)" if not scale.wide and op.output.dtype == np.int16 else ""
    return lambda total, channel: (
        f"({element})({requantized(layer, narrowed + total, scale, bound, channel)})"
    )
