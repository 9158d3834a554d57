"""Operators that combine values position by position, with broadcasting."""

import functools
from collections.abc import Callable

import numpy as np

from ..fixed_functions import reciprocal
from ..fixed_point import (
    Multiplier,
    divide_truncating,
    every_value,
    high_multiply,
    leading_zeros,
    multiply,
    quantize_multiplier,
)
from ..ir import Op
from ..requantization import (
    Requantization,
    activate,
    activation_range,
    addition,
    adds_plainly,
    requantization,
)
from . import gradients
from .definition import (
    ANY,
    FLOAT,
    INT8_FLOAT,
    LITERT,
    NUMBERS,
    OWN_RULE,
    Deviation,
    Evaluator,
    Role,
    Scale,
    always,
    centred,
    data_operands,
    is_quantized,
    limit,
    operator,
    unless_quantized_as,
    with_rank,
)

COMPARISONS = {
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
}
_ALL_NUMBERS = ("int8", "int16", "int32", "float32")
_TABLE_PAYS_FROM = 1 << 15  # values in one call

binary = functools.partial(operator, roles=(Role.DATA, Role.DATA), elementwise=True)


def _broadcasting(op: Op, function: Callable[..., np.ndarray]) -> Evaluator:
    of_bytes = [tensor and tensor.dtype.name for tensor in op.inputs] == ["int8", "int8"]

    @functools.cache
    def table() -> np.ndarray:
        values = every_value(np.dtype(np.int8))
        return function(values[:, None], values[None, :]).astype(op.output.dtype)

    def run(*operands: np.ndarray) -> np.ndarray:
        a, b, *others = (with_rank(x, len(op.output.shape)) for x in operands)
        if of_bytes and max(a.size, b.size) >= _TABLE_PAYS_FROM:
            return table().take((a.view(np.uint8).astype(np.uint16) << 8) | b.view(np.uint8))
        return function(a, b, *others)

    return run


def _ignored_activation(op: Op) -> Deviation | None:
    is_ignored = op.output.dtype == np.int32 and op.option("fused_activation_function") != "NONE"
    return Deviation("ignores the activation of an int32 sum", LITERT) if is_ignored else None


@binary(
    "ADD",
    types=_ALL_NUMBERS,
    sound_in_int8=True,
    gradient=gradients.named("add"),
    keeps_channels=always,
    deviation=_ignored_activation,
)
@binary("SUB", types=_ALL_NUMBERS, sound_in_int8=True, gradient=gradients.named("subtract"))
@binary("SQUARED_DIFFERENCE", types=_ALL_NUMBERS, gradient=gradients.named("squared_difference"))
def add(op: Op) -> Evaluator:
    combine = {"ADD": np.add, "SUB": np.subtract, "SQUARED_DIFFERENCE": lambda a, b: np.square(a - b)}[
        op.kind
    ]
    if not is_quantized(op.output):
        return _broadcasting(op, lambda a, b: activate(op, combine(a, b)))
    if adds_plainly(op):
        bounds = activation_range(op)
        return _broadcasting(op, lambda a, b: combine(a.astype(np.int32), b).clip(*bounds))
    plan = addition(op)
    return _broadcasting(op, lambda a, b: plan.output(combine(plan.scaled(0, a), plan.scaled(1, b))))


def product_requantization(op: Op) -> Requantization:
    real = op.input(0).scale * op.input(1).scale / op.output.scale
    return requantization(real, op.output, op.option("fused_activation_function"))


@binary("MUL", types=_ALL_NUMBERS, sound_in_int8=True, gradient=gradients.named("multiply"))
def mul(op: Op) -> Evaluator:
    if not is_quantized(op.output):
        return _broadcasting(op, lambda a, b: activate(op, a * b))
    scale = product_requantization(op)
    return _broadcasting(op, lambda a, b: scale(centred(a, op.input(0)) * centred(b, op.input(1))))


def quotient_requantization(op: Op) -> Requantization:
    real = op.input(0).scale / (op.input(1).scale * op.output.scale)
    return requantization(real, op.output, op.option("fused_activation_function"))


def _vanishing_quotient(op: Op) -> Deviation | None:
    if op.output.dtype != np.int8:
        return None
    # The shift is longest for a dividend of one step, with its 30 bits of headroom, over the largest divisor.
    divisor = max(127 - op.input(1).zero_point, 128 + op.input(1).zero_point)
    longest = divisor.bit_length() - 1 + 30 - int(quotient_requantization(op).multiplier.shift)
    reason = "saturates a quotient that is far below one step, which is 0 here"
    return Deviation(reason, OWN_RULE) if longest > 31 else None


@binary("DIV", types=("int8", "int32", "float32"), deviation=_vanishing_quotient)
def div(op: Op) -> Evaluator:
    if op.output.dtype == np.float32:
        return _broadcasting(op, lambda a, b: activate(op, a / b))
    if op.output.dtype == np.int32:
        return _broadcasting(op, lambda a, b: activate(op, divide_truncating(a.astype(np.int64), b)))
    scale = quotient_requantization(op)

    def divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = centred(a, op.input(0)), centred(b, op.input(1))
        a = np.where(b < 0, -a, a)
        inverse, inverse_shift = reciprocal(np.abs(b), 31)
        headroom = leading_zeros(np.where(a < 0, ~a, a)) - 1
        right_shift = np.maximum(inverse_shift + headroom - scale.multiplier.shift, 0)
        result = multiply(
            high_multiply(a << headroom, inverse), Multiplier(scale.multiplier.mantissa, -right_shift)
        )
        return np.clip(result + scale.zero_point, scale.low, scale.high)

    return _broadcasting(op, divide)


@limit("DIV")
def moderate_quotient(op: Op) -> str | None:
    """In int8, the dividend's scale over the product of the other two must be below 2²²."""
    if op.output.dtype == np.int8 and (shift := quotient_requantization(op).multiplier.shift) > 22:
        return f"it is about 2^{shift}"
    return None


def prelu_requantizations(op: Op) -> tuple[Requantization, Requantization]:
    """For inputs from zero up, and for the products of the others with their slopes."""
    return requantization(op.input().scale / op.output.scale, op.output), product_requantization(op)


@operator(
    "PRELU",
    types=NUMBERS,
    roles=(Role.DATA, Role.OTHER),
    elementwise=True,
    sound_in_int8=True,
    gradient=lambda tf, op, x, slope: tf.nn.relu(x) - slope * tf.nn.relu(-x),
)
def prelu(op: Op) -> Evaluator:
    if not is_quantized(op.output):
        return _broadcasting(op, lambda x, slope: np.where(x >= 0, x, x * slope))
    positive, negative = prelu_requantizations(op)

    def run(x: np.ndarray, slope: np.ndarray) -> np.ndarray:
        x = centred(x, op.input())
        return np.where(x >= 0, positive(x), negative(x * centred(slope, op.input(1))))

    return _broadcasting(op, run)


@limit("PRELU")
def slope_type(op: Op) -> str | None:
    """Slopes must be int8 with one scale in a quantized layer, and float32 in a float one."""
    slopes = op.input(1)
    if is_quantized(op.input()):
        fits = slopes.dtype == np.int8 and slopes.quantization and slopes.quantization.scales.size == 1
    else:
        fits = slopes.dtype == np.float32
    return None if fits else f"they are {slopes.dtype}"


@binary(
    "MAXIMUM",
    "MINIMUM",
    types=("int8", "int16", "int32", "int64", "float32"),
    quantized=False,
    scale=Scale.JOINED,
    sound_in_int8=True,
    gradient=lambda tf, op, a, b: tf.maximum(a, b) if op.kind == "MAXIMUM" else tf.minimum(a, b),
)
def extreme(op: Op) -> Evaluator:
    return _broadcasting(op, np.maximum if op.kind == "MAXIMUM" else np.minimum)


@binary("FLOOR_DIV", types=("int32", "float32"), beyond_tflm=("int32",))
def floor_div(op: Op) -> Evaluator:
    if op.output.dtype == np.int32:
        return _broadcasting(op, np.floor_divide)
    return _broadcasting(op, lambda a, b: np.floor(np.divide(a, b, dtype=np.float64)))


@binary("FLOOR_MOD", types=("int32", "float32"), beyond_tflm=("int32",))
def floor_mod(op: Op) -> Evaluator:
    return _broadcasting(op, np.mod)


@binary("POW", types=FLOAT, beyond_tflm=FLOAT)
def power(op: Op) -> Evaluator:
    return _broadcasting(op, lambda a, b: np.power(a, b, dtype=np.float64))


@binary("LOGICAL_AND", "LOGICAL_OR", types=("bool",))
def logical(op: Op) -> Evaluator:
    return _broadcasting(op, np.logical_and if op.kind == "LOGICAL_AND" else np.logical_or)


def comparable(op: Op, index: int, x: np.ndarray) -> np.ndarray:
    """What a comparison sees of an operand: int8 values become real ones, in 256ths."""
    tensor = op.input(index)
    if tensor.dtype != np.int8:
        return x
    return multiply(centred(x, tensor) << 8, quantize_multiplier(tensor.scale))


def _coarse_comparison(op: Op) -> str | None:
    return "stops at a scale of 1 or more" if any(x.scale >= 1 for x in data_operands(op)) else None


@binary(
    *COMPARISONS,
    types=dict.fromkeys(("int8", "int32", "int64", "float32", "bool"), ("bool",)),
    tflm_fault=_coarse_comparison,
)
def compare(op: Op) -> Evaluator:
    return _broadcasting(op, lambda a, b: COMPARISONS[op.kind](comparable(op, 0, a), comparable(op, 1, b)))


selection = functools.partial(
    operator,
    types=ANY,
    roles=(Role.OTHER, Role.DATA, Role.DATA),
    elementwise=True,
    quantized=False,
    scale=Scale.JOINED,
)


@selection("SELECT", beyond_tflm=ANY)
@selection("SELECT_V2", beyond_tflm=("int32",))
def select(op: Op) -> Evaluator:
    return _broadcasting(op, np.where)


@limit("SELECT", "SELECT_V2")
def boolean_condition(op: Op) -> str | None:
    """The condition must be bool; for SELECT, of the output's shape or a single value."""
    condition = op.input()
    shaped = op.kind == "SELECT_V2" or condition.size == 1 or condition.shape == op.output.shape
    return (
        None if condition.dtype == np.bool_ and shaped else f"it is {condition.dtype}{list(condition.shape)}"
    )


SUM_SHIFT = 19  # how far ADD_N and CUMSUM raise int8 terms


def sum_requantization(op: Op) -> Requantization:
    return requantization(op.input().scale / (op.output.scale * 2**SUM_SHIFT), op.output)


@limit("ADD_N", "CUMSUM")
def centred_terms(op: Op) -> str | None:
    """An int8 input must have zero point 0, because tflite-micro gives wrong sums with any other."""
    return f"it is {op.input().zero_point}" if op.input().zero_point else None


@operator("ADD_N", types=INT8_FLOAT, variadic=True, elementwise=True)
def add_n(op: Op) -> Evaluator:
    if not is_quantized(op.output):
        return lambda *terms: sum(terms)
    scale = sum_requantization(op)
    return lambda *terms: scale(np.array(np.broadcast_arrays(*terms), np.int64).sum(axis=0) << SUM_SHIFT)


@limit("ADD_N")
def alike_terms(op: Op) -> str | None:
    """Inputs must share one shape, scale and zero point."""
    first = op.input()
    for term in filter(None, op.inputs):
        if term.shape != first.shape or (
            first.scale and unless_quantized_as(term, first.scale, first.zero_point)
        ):
            return f"{term.name!r} differs from {first.name!r}"
    return None
