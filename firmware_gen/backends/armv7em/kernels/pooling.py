"""Average and max pooling over windows, a word of channels at once where they fill words."""

from collections import Counter
from collections.abc import Callable
from itertools import groupby, product
from math import prod

import numpy as np

from .....convert.graph.ir import Op
from ....int8_layers import Axis, map_axes
from ....layer import Layer, Sweep, Variant
from ....targets.target import Target
from ..asm.routine import Routine
from .pool_arithmetic import FLOATS_TOGETHER, lane_bytes, pixel_bytes, pool_for
from .reduction import global_pool_variants
from .staging import blocks_of

SEPARATE_ROWS = 3  # a window of more rows is read through one pointer, so it cannot wrap in a ring
ROW_CYCLES = 25  # of the C around the routine
STRAIGHT_WINDOW = 9  # values; a maximum over so few starts from the first
MOST_WINDOW_SHAPES = 100  # that the borders cut and that get loops of their own; more share one routine
FEW_WINDOW_SHAPES, UNROLL_BUDGET, LEAST_BUDGET = 9, 160, 40  # more shapes share the code of so many
OPEN_TOTALS = 4  # registers, in the shared routine


def pooling_variants(op: Op, target: Target) -> list[Variant]:
    source, (y, x) = op.input(), map_axes(op)
    is_global = y.outputs == x.outputs == source.shape[0] == 1 and _inside(x)[0][1] == x.inputs
    if is_global and source.dtype == np.int8 and lane_bytes(op) == 4:
        positions = _inside(y)[0][1] * x.inputs
        rows = positions if y.inputs == 1 else positions // x.inputs
        if variants := global_pool_variants(op, target, positions, rows):
            return variants
    variant = _by_rows if _shapes(y, x) <= MOST_WINDOW_SHAPES else _by_pixels
    if y.inputs == 1 or x.inputs == 1:  # a sequence is faster as one row, but streams only as a column
        return [variant(op, target, y, x), variant(op, target, x, y)]
    return [variant(op, target, y, x)]


def takes_pooling(op: Op) -> bool:
    """Of a maximum with fused padding: each window must reach the feature map."""
    return all(size > 0 for axis in map_axes(op) for _, size in _inside(axis))


def _inside(axis: Axis) -> list[tuple[int, int]]:
    """Each window's first input and its number of inputs."""
    starts = [output * axis.stride - axis.pad for output in range(axis.outputs)]
    return [(max(start, 0), min(start + axis.taps, axis.inputs) - max(start, 0)) for start in starts]


def _shapes(y: Axis, x: Axis) -> int:
    return prod(len({size for _, size in _inside(axis)}) for axis in (y, x))


def _bounds(name: str, index: str, axis: Axis) -> str:
    """`_inside` in C."""
    start = f"(int32_t)({index}) * {axis.stride} - {axis.pad}"
    reach = f"{name}_start + {axis.taps}"
    end = f"({reach} < {axis.inputs} ? {reach} : {axis.inputs})"
    return f"""
        const int32_t {name}_start = {start}, first_{name} = {name}_start < 0 ? 0 : {name}_start;
        const uint32_t {name}s = (uint32_t)({end} - first_{name});"""


# The C for one row of the output, from the address of each of its window's rows and from its own.
RowCode = Callable[[Layer, Callable[[int], str], str], str]


def _variant(op: Op, y: Axis, cycles: float, may_wrap: bool, row_code: RowCode) -> Variant:
    """`cycles` are for one image. A batch is one band."""
    source, batch = op.input(), op.input().shape[0]
    row_bytes, out_bytes = source.nbytes // batch // y.inputs, op.output.nbytes // batch // y.outputs

    def build() -> Layer:
        layer = Layer()
        start, ring = layer.read_ring(source)
        line, above, out = "band", "", layer.write(op.output)
        if batch > 1:
            line, above = f"line % {y.outputs}u", f" + line / {y.outputs}u * {y.inputs}u"
            out = f"{out} + line * {out_bytes // op.output.dtype.itemsize}u"

        def row(index: int) -> str:
            return f"(const int8_t *){start} + ((uint32_t)first_row + {index}{above}) * {row_bytes}u % {ring}"

        code = _bounds("row", line, y) + row_code(layer, row, out)
        loop = f"for (uint32_t line = 0; line < {batch * y.outputs}u; line++) {{{code}\n}}"
        layer.add_code(loop if batch > 1 else code)
        return layer

    if batch > 1:
        reads, writes = {source: Sweep(source.nbytes)}, {op.output: Sweep(op.output.nbytes)}
        return Variant(op, build, reads, writes, int(batch * cycles))
    unbroken = y.taps * row_bytes if y.taps == y.stride and not y.pad else source.nbytes
    sweep = Sweep(
        y.taps * row_bytes, y.stride * row_bytes, -y.pad * row_bytes, row_bytes if may_wrap else unbroken
    )
    writes = {op.output: Sweep(out_bytes, out_bytes)}
    return Variant(op, build, {source: sweep}, writes, int(cycles), y.outputs, rows=1)


def _by_rows(op: Op, target: Target, y: Axis, x: Axis) -> Variant:
    heights, are_separate = Counter(rows for _, rows in _inside(y)), y.taps <= SEPARATE_ROWS
    budget = max(UNROLL_BUDGET * FEW_WINDOW_SHAPES // max(_shapes(y, x), FEW_WINDOW_SHAPES), LEAST_BUDGET)
    routines = {rows: _pool_row(op, x, rows, rows if are_separate else 1, budget) for rows in sorted(heights)}

    def row_code(layer: Layer, row: Callable[[int], str], out: str) -> str:
        cases = []
        for rows, code in routines.items():
            sources = ", ".join(map(row, range(rows if are_separate else 1)))
            routine = layer.call(code, heights[rows] * op.output.shape[0])
            cases.append(f"        case {rows}: {routine}({sources}, {out}); break;")
        return "\n".join(["\n        switch (rows) {", *cases, "        }"])

    cycles = sum(heights[rows] * (code.cycles(target.core) + ROW_CYCLES) for rows, code in routines.items())
    return _variant(op, y, cycles, are_separate, row_code)


def _pool_row(op: Op, x: Axis, rows: int, pointers: int, unroll_budget: int) -> Routine:
    code, pitch, lanes = Routine("pool", unroll_budget), pixel_bytes(op), lane_bytes(op)
    sources = [code.source(f"row{row}") for row in range(pointers)]
    out = code.target("out", cold=True)

    def advance(distance: int) -> None:
        for source in sources:
            code.advance(source, distance)

    def window(columns: int, slots: int) -> None:
        totals = (
            {} if pool.starts_from_a_value and is_straight else {at: pool.start(at) for at in range(slots)}
        )

        def take(offset: int) -> None:
            for source, slot in product(sources, range(slots)):
                word = pool.load(source, offset + slot * lanes)
                if slot in totals:
                    pool.take(totals[slot], word)
                else:
                    totals[slot] = [word]

        if is_straight:
            for column in range(columns):
                take(column * pitch)
        else:
            with code.repeat(rows // pointers):
                with code.repeat(columns):
                    take(0)
                    advance(pitch)
                advance((x.inputs - columns) * pitch)
            advance(-(rows // pointers) * x.inputs * pitch)
        pool.store(list(totals.values()), out)
        advance(slots * lanes)
        code.advance(out, slots * lanes)

    firsts, widths = zip(*_inside(x), strict=True)
    steps = [*np.diff(firsts).tolist(), x.stride]
    for (columns, step), run in groupby(zip(widths, steps, strict=True)):
        pool, is_straight = (
            pool_for(code, op, rows * columns),
            rows * columns <= STRAIGHT_WINDOW and pointers == rows,
        )
        with code.repeat(len(list(run))):
            for turns, slots in blocks_of(pitch // lanes, FLOATS_TOGETHER if pool.item == 4 else 1):
                with code.repeat(turns):
                    window(columns, slots)
            advance((step - 1) * pitch)
    return code


def _by_pixels(op: Op, target: Target, y: Axis, x: Axis) -> Variant:
    code, pixels = _pool_pixel(op, x), y.outputs * x.outputs

    def row_code(layer: Layer, row: Callable[[int], str], out: str) -> str:
        source = f"{row(0)} + first_column * {pixel_bytes(op)}"
        routine = layer.call(code, pixels * op.output.shape[0])
        return f"""
        for (uint32_t column = 0; column < {x.outputs}; column++) {{{_bounds("column", "column", x)}
        {routine}({source}, {out} + column * {op.output.shape[3]}u, rows, columns);
        }}"""

    rows, columns = (round(np.mean([size for _, size in _inside(axis)])) for axis in (y, x))
    each = code.cycles(target.core, round((rows * columns) ** 0.5)) + ROW_CYCLES
    return _variant(op, y, pixels * each, False, row_code)


def _pool_pixel(op: Op, x: Axis) -> Routine:
    """(the window's first value, out, its rows, its columns)"""
    code, pitch, lanes = Routine("pool_pixel", unroll_budget=32), pixel_bytes(op), lane_bytes(op)
    source, out = code.source("in"), code.target("out", cold=True)
    rows, columns = code.count("rows"), code.count("columns")
    pool = pool_for(code, op, code.do("mul", rows, columns))
    for turns, slots in blocks_of(pitch // lanes, OPEN_TOTALS // pool.registers):
        with code.repeat(turns):
            totals = [pool.start(slot) for slot in range(slots)]
            with code.repeat(code.do("add_n", rows)):  # a loop uses up its count
                with code.repeat(code.do("add_n", columns)):
                    for slot, each in enumerate(totals):
                        pool.take(each, pool.load(source, slot * lanes))
                    code.advance(source, pitch)
                code.update(source, "sub", source, code.do("mul", columns, code.number(pitch)))
                code.advance(source, x.inputs * pitch)
            code.update(source, "sub", source, code.do("mul", rows, code.number(x.inputs * pitch)))
            pool.store(totals, out)
            code.advance(source, slots * lanes)
            code.advance(out, slots * lanes)
    return code
