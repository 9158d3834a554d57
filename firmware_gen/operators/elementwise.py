"""Functions of one or a few values. Most are a C expression in a table."""

from collections.abc import Callable

import numpy as np

from ...convert.graph.fixed_point import every_value, quantize_multiplier
from ...convert.graph.ir import Op
from ...convert.graph.operators import activations, arithmetic
from ...convert.graph.operators.conversions import quantize_requantization
from ...convert.graph.operators.definition import DEFINITIONS, is_quantized
from ...convert.graph.operators.fused import TABLE
from ...convert.graph.operators.weighted import reach
from ...convert.graph.requantization import addition, quantized_range
from ..emit import c_literal
from ..layer import Layer
from ..lowering import lowering
from .mapping import Source, full_inputs, map_values
from .scaling import (
    UNBOUNDED,
    activated,
    centred,
    clamped,
    clamped_float,
    int16_sigmoid,
    multiplied,
    offset_and_clamped,
    requantized,
)
from .tables import look_up, table_of

Expression = Callable[..., str]

# For any type. Quantized operands share their scale here, or have been brought to one.
_GENERIC = {
    "MAXIMUM": "{0} > {1} ? {0} : {1}",
    "MINIMUM": "{0} < {1} ? {0} : {1}",
    "EQUAL": "{0} == {1}",
    "NOT_EQUAL": "{0} != {1}",
    "LESS": "{0} < {1}",
    "LESS_EQUAL": "{0} <= {1}",
    "GREATER": "{0} > {1}",
    "GREATER_EQUAL": "{0} >= {1}",
    "LOGICAL_AND": "{0} && {1}",
    "LOGICAL_OR": "{0} || {1}",
    "LOGICAL_NOT": "!{0}",
    "SELECT": "{0} ? {1} : {2}",
    "SELECT_V2": "{0} ? {1} : {2}",
    "SIGN": "({0} > 0) - ({0} < 0)",
}
_FLOAT = {
    "DIV": "{0} / {1}",
    "SQUARED_DIFFERENCE": "({0} - {1}) * ({0} - {1})",
    "FLOOR_DIV": "floor_double((double){0} / {1})",
    "FLOOR_MOD": "{0} - floor_double((double){0} / {1}) * {1}",
    "POW": "power_float({0}, {1})",
    "PRELU": "{0} >= 0 ? {0} : {0} * {1}",
    "LEAKY_RELU": "{0} > 0 ? {0} : {0} * {alpha}",
    "ABS": "{0} < 0 ? -{0} : {0}",
    "NEG": "-{0}",
    "SQUARE": "{0} * {0}",
    "SQRT": "sqrt_float({0})",
    "RSQRT": "1 / sqrt_float({0})",
    "EXP": "exp_float({0})",
    "LOG": "log_double({0})",
    "SIN": "sine_float({0}, 0)",
    "COS": "sine_float({0}, 1)",
    "FLOOR": "floor_float({0})",
    "CEIL": "-floor_float(-{0})",
    "ROUND": "round_to_even({0})",
    "ELU": "{0} < 0 ? expm1_float({0}) : {0}",
    "GELU": "gelu_float({0})",
    "HARD_SWISH": "{0} * at_most(at_least({0} + 3, 0), 6) / 6",
    "LOGISTIC": "logistic_float({0})",
    "TANH": "tanh_float({0})",
}
_APPROXIMATE_GELU = "0.5f * {0} * (1 + tanh_float(0.7978846f * {0} * (1 + 0.044715f * {0} * {0})))"
_INT32 = {
    "ADD": "add_wrapping({0}, {1})",
    "SUB": "subtract_wrapping({0}, {1})",
    "MUL": "multiply_wrapping({0}, {1})",
    "DIV": "divide_int({0}, {1})",
    "SQUARED_DIFFERENCE": "multiply_wrapping(subtract_wrapping({0}, {1}), subtract_wrapping({0}, {1}))",
    "FLOOR_DIV": "floor_divide_int({0}, {1})",
    "FLOOR_MOD": "floor_mod_int({0}, {1})",
    "NEG": "subtract_wrapping(0, {0})",
}
_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE", "CAST")
_TABLE_PAYS_FROM = 64  # values: a kilobyte of flash against a few instructions for each


@lowering(
    TABLE,
    *(kind for kind, definition in DEFINITIONS.items() if definition.elementwise),
    by_rows=full_inputs,
)
def elementwise(op: Op, layer: Layer) -> None:
    # A cast to a wider type, or a float's product, costs no more than a look-up.
    is_long_requantization = op.kind == "QUANTIZE" and op.output.size >= _TABLE_PAYS_FROM
    widens = op.kind in _CONVERSIONS and op.output.dtype.itemsize > 1 and not is_long_requantization
    if not widens and (table := table_of(op)):
        return look_up(op, layer, *table)
    sources = [Source(tensor) for tensor in op.inputs if tensor]
    if op.kind in _CONVERSIONS:
        compute = _conversion(op, layer)
    elif op.kind in _GENERIC:
        compute = _GENERIC[op.kind].format
        if op.kind in arithmetic.COMPARISONS and op.input().dtype == np.int8:
            sources = [_comparable(op, layer, index) for index in (0, 1)]
    elif op.kind == "SQUARED_DIFFERENCE" and is_quantized(op.output):
        sources, compute = [_addend(op, layer, index) for index in (0, 1)], _squared_difference(op, layer)
    elif is_quantized(op.output):
        sources = [Source(s.tensor, lambda x, tensor=s.tensor: centred(x, tensor)) for s in sources]
        compute = _quantized(op, layer)
    else:
        compute = _unquantized(op)
    map_values(op, layer, sources, compute, cycles=8)


def _unquantized(op: Op) -> Expression:
    if op.kind == "ADD_N":
        return lambda *terms: " + ".join(terms)
    if op.kind in activations.RELU_BOUNDS:
        return lambda x: clamped_float(x, *activations.RELU_BOUNDS[op.kind])
    template = (_FLOAT if op.output.dtype == np.float32 else _INT32)[op.kind]
    template = _APPROXIMATE_GELU if op.option("approximate") else template
    return lambda *values: activated(op, template.format(*values, alpha=c_literal(float(op.option("alpha")))))


def _conversion(op: Op, layer: Layer) -> Expression:
    source, output = op.input(), op.output
    if op.kind == "DEQUANTIZE":
        return lambda x: f"(float){centred(x, source)} * {c_literal(source.scale)}"
    if op.kind == "CAST":
        truncates = source.dtype.kind == "f" and output.dtype.kind in "iu"
        return ("{} != 0" if output.dtype == np.bool_ else "truncate_float({})" if truncates else "{}").format
    if source.dtype == np.float32:
        bounds = quantized_range(output, -np.inf, np.inf)
        return lambda x: clamped(
            f"count_steps({x}, {c_literal(output.scale)}) + {output.zero_point}", *bounds
        )
    scale = quantize_requantization(op)
    if source.dtype == np.int32:
        return lambda x: requantized(layer, f"subtract_wrapping({x}, {source.zero_point})", scale, UNBOUNDED)
    return lambda x: requantized(layer, centred(x, source), scale, reach(source))


def _comparable(op: Op, layer: Layer, index: int) -> Source:
    tensor = op.input(index)
    multiplier = quantize_multiplier(tensor.scale)
    return Source(tensor, lambda x: multiplied(layer, f"{centred(x, tensor)} * 256", multiplier, 1 << 16))


def _addend(op: Op, layer: Layer, index: int) -> Source:
    plan, tensor = addition(op), op.input(index)
    multiplier, gain = plan.multipliers[index], 1 << plan.left_shift
    if (multiplier.mantissa, multiplier.shift) == (
        1 << 30,
        0,
    ) and gain > 1:  # the coarser input is only halved
        return Source(tensor, lambda x: f"{centred(x, tensor)} * {gain // 2}")
    if tensor.dtype == np.int8 and tensor.size >= _TABLE_PAYS_FROM:
        table = layer.constant(plan.scaled(index, every_value(tensor.dtype)).astype(np.int32))
        return Source(tensor, lambda x: f"{table}[(uint8_t){x}]")
    bound = reach(tensor) * gain
    return Source(tensor, lambda x: multiplied(layer, f"{centred(x, tensor)} * {gain}", multiplier, bound))


def _squared_difference(op: Op, layer: Layer) -> Expression:
    plan, a, b = addition(op), op.input(0), op.input(1)
    spread = (reach(a) * a.scale + reach(b) * b.scale) / (2 * max(a.scale, b.scale))
    bound = int(spread * (1 << plan.left_shift)) + 2
    return lambda x, y: requantized(layer, f"({x} - {y}) * ({x} - {y})", plan.output, bound**2)


def _quantized(op: Op, layer: Layer) -> Expression:
    """On values whose zero points have been taken off."""
    bound = reach(op.input())
    match op.kind:
        case "DIV":
            scale = arithmetic.quotient_requantization(op)
            factors = f"{scale.multiplier.mantissa}, {scale.multiplier.shift}"
            return lambda a, b: offset_and_clamped(f"divide_quantized({a}, {b}, {factors})", scale)
        case "PRELU":
            positive, negative = arithmetic.prelu_requantizations(op)
            return lambda x, slope: (
                f"{x} >= 0 ? {requantized(layer, x, positive, bound)} "
                f": {requantized(layer, f'{x} * {slope}', negative, bound * 255)}"
            )
        case "ADD_N":
            scale, gain = arithmetic.sum_requantization(op), 1 << arithmetic.SUM_SHIFT
            bound *= len(op.inputs) * gain
            return lambda *xs: requantized(
                layer, f"multiply_wrapping({' + '.join(xs)}, {gain})", scale, bound
            )
        case "LOGISTIC" | "TANH":
            return lambda x: int16_sigmoid(layer, op.kind, x, *activations.sigmoid_argument(op))
        case "ABS":
            return lambda x: requantized(layer, f"({x} < 0 ? -{x} : {x})", activations.rescaling(op), bound)
        case "LEAKY_RELU":
            positive, slope = activations.rescaling(op), op.option("alpha")
            leak = activations.rescaling(op, abs(slope)).multiplier
            sign = "subtract_wrapping" if slope < 0 else "add_wrapping"
            return lambda x: (
                f"{x} >= 0 ? {requantized(layer, x, positive, bound)} "
                f": saturate16({sign}(0, {multiplied(layer, x, leak, bound)}))"
            )
        case "RELU6" if activations.keeps_quantization(op):
            return lambda x: clamped(x, *quantized_range(op.input(), 0, 6))
        case _:
            return lambda x: requantized(layer, x, activations.relu_requantization(op), bound)
