"""Average and max pooling over windows, a word of channels at once where they fill words."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from math import gcd

import numpy as np

from .....convert.graph.fixed_point import divide_rounding, integer_range
from .....convert.graph.ir import UNSIGNED, Op
from .....convert.graph.requantization import activation_range
from ....int8_layers import Axis, map_axes
from ....layer import Layer, Sweep, Variant
from ....targets.target import Target
from ..asm.routine import Routine
from ..asm.statements import Variable
from .reduction import add_bytes, global_pool_variants, join_bytes, keep_greater
from .requantize import Clamp

SEPARATE_ROWS = 3  # a window of more rows is read through one pointer, so it cannot wrap in a ring
ROW_CYCLES = 25  # of the C around the routine
LOADS, STORES = {4: "ldr", 2: "ldrsh", 1: "ldrsb"}, {4: "str", 2: "strh", 1: "strb"}
STRAIGHT_WINDOW = 9  # values; a maximum over so few starts from the first
MOST_WINDOW_SHAPES = 100  # that the borders cut; each gets loops of its own
WIDE_GAIN = 3  # bits by which int16 values are scaled as they are added, so that even 1 has a reciprocal
LONGEST_WIDE_AVERAGE = 4096  # values, whose sum then fits 32 bits


def pooling_variants(op: Op, target: Target) -> list[Variant]:
    source = op.input()
    if (
        source.dtype.name not in ("int8", "int16")
        or source.shape[0] > 1
        or (op.kind == "AVERAGE_POOL_2D" and op.option(UNSIGNED))
    ):
        return []
    y, x = map_axes(op)
    is_global = y.outputs == x.outputs == 1 and _inside(x)[0][1] == x.inputs
    if is_global and source.dtype == np.int8 and _lanes(op) == 4:
        positions = _inside(y)[0][1] * x.inputs
        return global_pool_variants(
            op, target, positions, rows=positions if y.inputs == 1 else positions // x.inputs
        )
    heights, widths = ({size for _, size in _inside(axis)} for axis in (y, x))
    if len(heights) * len(widths) > MOST_WINDOW_SHAPES:
        return []
    counts = {rows * columns for rows in heights for columns in widths}
    reciprocal = _reciprocal if source.dtype == np.int8 else _wide_reciprocal
    if op.kind == "AVERAGE_POOL_2D" and not all(map(reciprocal, counts)):
        return []
    if y.inputs == 1 or x.inputs == 1:  # a sequence is faster as one row, but streams only as a column
        return [_variant(op, target, y, x), _variant(op, target, x, y)]
    return [_variant(op, target, y, x)]


def takes_pooling(op: Op) -> bool:
    """Of a maximum with fused padding: each window must reach the feature map."""
    heights, widths = ({size for _, size in _inside(axis)} for axis in map_axes(op))
    is_varied = len(heights) * len(widths) > MOST_WINDOW_SHAPES
    return op.input().shape[0] == 1 and min(*heights, *widths) > 0 and not is_varied


def _lanes(op: Op) -> int:
    """The bytes that are taken at once."""
    return gcd(_pixel_bytes(op), 4)


def _pixel_bytes(op: Op) -> int:
    return op.output.shape[3] * op.output.dtype.itemsize


def _variant(op: Op, target: Target, y: Axis, x: Axis) -> Variant:
    source = op.input()
    row_bytes, out_bytes = source.nbytes // y.inputs, op.output.nbytes // y.outputs
    if y.taps <= SEPARATE_ROWS:
        unit = row_bytes
    else:
        unit = y.taps * row_bytes if y.taps == y.stride and not y.pad else source.nbytes
    sweep = Sweep(y.taps * row_bytes, y.stride * row_bytes, -y.pad * row_bytes, unit)
    heights = Counter(rows for _, rows in _inside(y))
    each_row = {rows: _pool_row(op, x, rows, _pointers(y, rows)).cycles(target.core) for rows in heights}
    cycles = int(sum(count * (each_row[rows] + ROW_CYCLES) for rows, count in heights.items()))
    writes = {op.output: Sweep(out_bytes, out_bytes)}
    return Variant(op, lambda: _build(op, y, x), {source: sweep}, writes, cycles, y.outputs, rows=1)


def _pointers(y: Axis, rows: int) -> int:
    return rows if y.taps <= SEPARATE_ROWS else 1


def _inside(axis: Axis) -> list[tuple[int, int]]:
    """Each window's first input and its number of inputs."""
    starts = [output * axis.stride - axis.pad for output in range(axis.outputs)]
    return [(max(start, 0), min(start + axis.taps, axis.inputs) - max(start, 0)) for start in starts]


def _reciprocal(count: int) -> tuple[int, int] | None:
    """A 16-bit factor and a shift that divide every sum of `count` bytes as TFLite rounds it."""
    if count > 255:
        return None
    shift = 14 + (count - 1).bit_length()
    factor, totals = (1 << shift) // count + 1, np.arange(-128 * count, 127 * count + 1)
    exact = np.array_equal((totals * factor + (1 << shift - 1)) >> shift, divide_rounding(totals, count))
    return (factor, shift) if exact and factor < 1 << 15 else None


def _wide_reciprocal(count: int) -> tuple[int, int] | None:
    """Likewise for SMMLA and int16 values. Its excess moves only the halves, away from zero."""
    bits = (count - 1).bit_length()
    return ((1 << 30 + bits) // count + 1, bits + WIDE_GAIN - 2) if count <= LONGEST_WIDE_AVERAGE else None


def _build(op: Op, y: Axis, x: Axis) -> Layer:
    layer = Layer()
    source, ring = layer.read_ring(op.input())
    row_bytes = op.input().nbytes // y.inputs
    layer.add_code(f"""
        const int32_t start = (int32_t)band * {y.stride} - {y.pad}, first = start < 0 ? 0 : start;
        switch ((start + {y.taps} < {y.inputs} ? start + {y.taps} : {y.inputs}) - first) {{""")
    heights = [rows for _, rows in _inside(y)]
    for rows in sorted(set(heights)):
        pointers = _pointers(y, rows)
        sources = ", ".join(
            f"(const int8_t *){source} + (uint32_t)(first + {row}) * {row_bytes}u % {ring}"
            for row in range(pointers)
        )
        routine = layer.call(_pool_row(op, x, rows, pointers), heights.count(rows))
        layer.add_code(f"case {rows}: {routine}({sources}, {layer.write(op.output)}); break;")
    layer.add_code("}")
    return layer


def _pool_row(op: Op, x: Axis, rows: int, pointers: int) -> Routine:
    code, pixel_bytes, lanes = Routine("pool", unroll_budget=160), _pixel_bytes(op), _lanes(op)
    average = _Average if op.output.dtype == np.int8 else _WideAverage
    is_unclamped = activation_range(op)[0] == integer_range(op.output.dtype)[0]
    sources = [code.source(f"row{row}") for row in range(pointers)]
    out = code.target("out", cold=True)

    def advance(distance: int) -> None:
        for source in sources:
            code.advance(source, distance)

    firsts, widths = zip(*_inside(x), strict=True)
    steps = [*np.diff(firsts).tolist(), x.stride]
    for (columns, step), run in groupby(zip(widths, steps, strict=True)):
        pool = average(code, op, rows * columns) if op.kind == "AVERAGE_POOL_2D" else _Maximum(code, op)
        with code.repeat(len(list(run))):
            with code.repeat(pixel_bytes // lanes):
                totals = pool.start()
                if rows * columns <= STRAIGHT_WINDOW and pointers == rows:
                    offsets = range(0, columns * pixel_bytes, pixel_bytes)
                    words = (code.do(LOADS[lanes], source, n=at) for at in offsets for source in sources)
                    if op.kind == "MAX_POOL_2D" and is_unclamped:
                        totals = [next(words)]
                    for word in words:
                        pool.take(totals, word)
                    advance(x.inputs * pixel_bytes)
                else:
                    with code.repeat(rows // pointers):
                        with code.repeat(columns):
                            for source in sources:
                                pool.take(totals, code.do(LOADS[lanes], source))
                            advance(pixel_bytes)
                        advance((x.inputs - columns) * pixel_bytes)
                advance(lanes - rows // pointers * x.inputs * pixel_bytes)
                code.store(STORES[lanes], pool.result(totals, lanes), out)
                code.advance(out, lanes)
            advance((step - 1) * pixel_bytes)
    return code


class _Average:
    def __init__(self, code: Routine, op: Op, count: int) -> None:
        self.code, self.clamp = code, Clamp(*activation_range(op))
        factor, self.shift = _reciprocal(count) or (0, 0)
        self.factor = code.number(factor)
        self.rounding = code.number((1 << self.shift - 1) - (self.clamp.origin << self.shift))

    def start(self) -> list[Variable]:
        return [self.code.number(0), self.code.number(0)]

    def take(self, totals: Sequence[Variable], word: Variable) -> None:
        add_bytes(self.code, totals, word)

    def result(self, totals: Sequence[Variable], lanes: int) -> Variable:
        code = self.code
        scaled = [
            code.do(half, total, self.factor, self.rounding)
            for half in ("smlabb", "smlatb")
            for total in totals
        ]
        return join_bytes(code, [self.clamp.apply(code, value, self.shift) for value in scaled[:lanes]])


class _WideAverage:
    def __init__(self, code: Routine, op: Op, count: int) -> None:
        self.code, self.clamp = code, Clamp(*activation_range(op), bits=16)
        factor, self.shift = _wide_reciprocal(count) or (0, 0)
        self.gain, self.factor = code.number(1 << WIDE_GAIN), code.number(factor)
        self.rounding = code.number((1 << self.shift - 1) - (self.clamp.origin << self.shift))

    def start(self) -> list[Variable]:
        return [self.code.number(0), self.code.number(0)]

    def take(self, totals: Sequence[Variable], word: Variable) -> None:
        for total, opcode in zip(totals, ("smlabb", "smlatb"), strict=True):
            self.code.update(total, opcode, word, self.gain, total)

    def result(self, totals: Sequence[Variable], lanes: int) -> Variable:
        scaled = (self.code.do("smmla", total, self.factor, self.rounding) for total in totals)
        low, high = (self.clamp.apply(self.code, value, self.shift) for value in scaled)
        return self.code.do("pkhbt", low, high) if lanes == 4 else low


class _Maximum:
    def __init__(self, code: Routine, op: Op) -> None:
        self.code, dtype = code, op.output.dtype
        self.bits, (lowest, highest) = 8 * dtype.itemsize, activation_range(op)

        def in_every_lane(value: int) -> Variable:
            return code.number(int(np.full(4 // dtype.itemsize, value, dtype).view(np.uint32)[0]))

        self.floor = in_every_lane(lowest)
        self.ceiling = in_every_lane(highest) if highest < integer_range(dtype)[1] else None

    def start(self) -> list[Variable]:
        return [self.code.do("mov", self.floor)]

    def take(self, totals: Sequence[Variable], word: Variable) -> None:
        keep_greater(self.code, totals[0], word, self.bits)

    def result(self, totals: Sequence[Variable], lanes: int) -> Variable:
        code, (best,) = self.code, totals
        if self.ceiling:
            best = code.do("sel", self.ceiling, best, code.do(f"ssub{self.bits}", best, self.ceiling))
        return best
