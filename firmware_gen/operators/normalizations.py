"""SOFTMAX, LOG_SOFTMAX and L2_NORMALIZATION. In int8, every exponential comes from a table."""

from collections.abc import Callable, Iterator

import numpy as np

from ...convert.graph.fixed_point import INT32_MAX, integer_range
from ...convert.graph.ir import UNSIGNED, Op
from ...convert.graph.operators import normalizations as meaning
from ..emit import c_literal
from ..layer import Layer, c_type
from ..lowering import lowering
from .c_code import UNROLL, add_statements, lines, loop, unrolled
from .scaling import centred, multiplied

_SHORT_ROW = 32  # below this, a shorter table matters more than two instructions a value
_UNROLLED_ROW, _MANY_ROWS = 12, 128
_SAFE_ROW = 4095  # exponentials in Q12 whose sum always fits 31 bits


def _each_row(op: Op, layer: Layer, *statements: str, cycles: int) -> None:
    depth = op.input().shape[-1]
    pointers = [
        f"const {c_type(op.input().dtype)} *const x = {layer.read(op.input())} + n * {depth};",
        f"{c_type(op.output.dtype)} *const y = {layer.write(op.output)} + n * {depth};",
    ]
    add_statements(layer, loop("n", op.output.size // depth, *pointers, *statements))
    layer.cycles = op.output.size // depth * (cycles * depth + 100)
    layer.in_place = op.input().dtype == op.output.dtype


def _each_value(op: Op, statement: Callable[[str, str], str], of: str = "x") -> str:
    """`statement` gets the name of a loaded value, and its index."""
    held_as = "float" if op.input().dtype == np.float32 else "int32_t"

    def turns(indices: list[str]) -> Iterator[str]:
        yield from (f"const {held_as} v{turn} = {of}[{index}];" for turn, index in enumerate(indices))
        yield from (statement(f"v{turn}", index) for turn, index in enumerate(indices))

    return unrolled("i", op.input().shape[-1], turns, unroll_width(op))


def unroll_width(op: Op) -> int:
    """Many short rows are unrolled whole, since the end of each loop would be mispredicted."""
    depth = op.input().shape[-1]
    if op.input().dtype == np.float32:
        return 1
    return depth if depth <= _UNROLLED_ROW and op.input().size >= _MANY_ROWS * depth else UNROLL


def _greatest(op: Op) -> str:
    held_as = "float" if op.input().dtype == np.float32 else "int32_t"
    return lines([f"{held_as} top = x[0];", _each_value(op, lambda v, _: f"top = {v} > top ? {v} : top;")])


def _by_distance(op: Op, layer: Layer, values: np.ndarray, radius: int) -> Callable[[str], str]:
    """Look a value up by how far it lies below `top`. All past the radius are alike."""
    if op.output.size < _SHORT_ROW and radius < 200:
        table = layer.constant(values[: radius + 2].astype(np.int32), "exponentials")
        return lambda v: f"{table}[top - {v} > {radius} ? {radius + 1} : top - {v}]"
    table = layer.constant(values.astype(np.int32), "exponentials", bytes_read=8 * op.output.size)
    return lambda v: f"{table}[top - {v}]"


def _sum_of_powers(op: Op, power: Callable[[str], str]) -> str:
    """`sum`, in Q12."""
    long = op.input().shape[-1] > _SAFE_ROW
    add = _each_value(op, lambda v, _: f"terms += ((uint32_t){power(v)} + 2048) >> 12;")
    total = f"terms > {INT32_MAX} ? {INT32_MAX}u : (uint32_t)terms" if long else "terms"
    return lines([f"uint{64 if long else 32}_t terms = 0;", add, f"const uint32_t sum = {total};"])


@lowering("SOFTMAX", by_rows=lambda op, axis: [0])
def softmax(op: Op, layer: Layer) -> None:
    steps = {"int8": int8_softmax, "int16": _int16_softmax, "float32": _float_softmax}[op.input().dtype.name]
    _each_row(op, layer, *steps(op, layer), cycles=10)


def int8_softmax(op: Op, layer: Layer, store: Callable[[str, str], str] | None = None) -> Iterator[str]:
    """Of the row `x`, into `y`; or `store` gets each index, and the unclamped result above the lowest."""
    table, element = meaning.exponentials(op), c_type(op.output.dtype)
    power, bits = _by_distance(op, layer, table.values, table.radius), 8 * op.output.dtype.itemsize
    lowest = integer_range(op.output.dtype)[0]
    yield _greatest(op)
    yield _sum_of_powers(op, power)
    # Both roundings are of positive values, so they make one addend and one shift.
    yield f"""
        const int32_t inverse = reciprocal(sum);
        const int excess = {43 - bits} - leading_zeros(sum), right = excess < 32 ? excess : 32;
        const int64_t halves = ((int64_t)1 << (30 + right)) + (1 << 30);
    """

    def share(v: str, index: str) -> str:
        steps = f"(int32_t)(((int64_t)inverse * {power(v)} + halves) >> 32) >> (right - 1)"
        if store:
            return store(index, steps)
        return f"y[{index}] = ({element})saturate{bits}(({steps}) - {-lowest});"

    yield _each_value(op, share)


def _int16_softmax(op: Op, layer: Layer) -> Iterator[str]:
    powers, inverses = (layer.constant(table) for table in meaning.int16_softmax_tables())

    def power(v: str, index: str) -> str:
        argument = multiplied(layer, f"{v} - top", meaning.int16_softmax_multiplier(op), 65535)
        return f"sum += y[{index}] = (int16_t)interpolate(saturate16({argument} + 32767), {powers});"

    yield _greatest(op)
    yield "int32_t sum = 0;"
    yield _each_value(op, power)
    yield f"""
        const int zeros = leading_zeros((uint32_t)sum);
        const int32_t normal = (int32_t)((((uint32_t)sum << (zeros - 1)) + (1 << 13)) >> 14);
        const int32_t inverse = interpolate(saturate16(normal - (3 << 15)), {inverses});
    """
    share = "y[{1}] = (int16_t)saturate16(({0} * inverse + (1 << (30 - zeros))) >> (31 - zeros));"
    yield _each_value(op, share.format, of="y")


def _float_softmax(op: Op, _: Layer) -> Iterator[str]:
    beta = c_literal(float(op.option("beta")))
    yield _greatest(op)
    yield "float sum = 0;"
    yield _each_value(op, lambda v, index: f"sum += y[{index}] = exp_float(({v} - top) * {beta});")
    yield _each_value(op, "y[{1}] = {0} / sum;".format, of="y")


@lowering("LOG_SOFTMAX", by_rows=lambda op, axis: [0])
def log_softmax(op: Op, layer: Layer) -> None:
    if op.output.dtype == np.float32:
        steps = [
            "float sum = 0;",
            _each_value(op, "sum += exp_float({0} - top);".format),
            "const float log_sum = (float)log_double(sum);",
            _each_value(op, "y[{1}] = {0} - top - log_sum;".format),
        ]
        return _each_row(op, layer, _greatest(op), *steps, cycles=60)
    table = meaning.exponentials(op)
    power, argument = (_by_distance(op, layer, v, table.radius) for v in (table.values, table.arguments))
    mantissa, shift = meaning.log_softmax_inverse(table)

    def result(v: str, index: str) -> str:
        steps = f"saturate8(rounding_shift({argument(v)} - log_sum, 22) + 127)"
        return f"y[{index}] = (int8_t)(top - {v} < cutoff ? {steps} : -128);"

    steps = [
        _sum_of_powers(op, power),
        "const int32_t log_sum = log_q12((int32_t)sum);",
        f"const int32_t lowest = scale_any(add_wrapping(log_sum, INT32_MIN), {mantissa}, {shift});",
        f"const int32_t cutoff = lowest < {-table.radius} ? {table.radius + 1} : -lowest;",
        _each_value(op, result),
    ]
    _each_row(op, layer, _greatest(op), *steps, cycles=16)


@lowering("L2_NORMALIZATION", by_rows=lambda op, axis: [0])
def l2_normalization(op: Op, layer: Layer) -> None:
    source = op.input()
    if source.dtype == np.float32:
        steps = [
            "float sum = 0;",
            _each_value(op, "sum = add_product(sum, {0}, {0});".format),
            f"const float length = at_least(sqrt_float(sum), {c_literal(meaning.L2_EPSILON)});",
            _each_value(op, "y[{1}] = {0} / length;".format),
        ]
    else:
        factors = " * 128, inverse, shift" if op.option(UNSIGNED) else ", inverse, shift + 7"
        steps = [
            "int32_t sum = 0;",
            "int shift;",
            _each_value(op, lambda v, _: f"sum += {centred(v, source)} * {centred(v, source)};"),
            "const int32_t inverse = inverse_sqrt(sum, &shift);",
            _each_value(
                op,
                lambda v, i: f"y[{i}] = (int8_t)saturate8(scale_small({centred(v, source)}{factors}, 0));",
            ),
        ]
    _each_row(op, layer, *steps, cycles=8)
