"""QUANTIZE to int8, from floats or from int16."""

from collections.abc import Callable, Sequence

import numpy as np

from .....convert.graph.fixed_point import round_half_away
from .....convert.graph.ir import Op
from .....convert.graph.operators.conversions import quantize_requantization
from ....layer import Layer, Sweep, Variant
from ....lowering import band_heights, row_axis
from ....staircase import Scaling
from ....targets.target import Target
from ..asm.routine import Routine
from ..asm.statements import Variable
from . import staging
from .products import join_bytes, store_items
from .requantize import find_requantizer

TOGETHER = 8  # values in flight, which hide the FPU's latencies
UNROLL_BUDGET = 192
NEIGHBOURS = 4  # floats on either side of a step; both ways of computing are within two of the truth
SMALLEST_REST = 2.0**-28  # of the leading part: a fused sum is then exact in double precision

Convert = Callable[[Variable, int], list[Variable]]  # so many values at a pointer
Prepare = Callable[[Routine], Convert]  # loads the constants
# The offset of each copy of some halfwords, and 1 if it starts in mid-word, or None if that varies.
Places = Sequence[tuple[int, int | None]]


def quantize_variants(op: Op, target: Target) -> list[Variant]:
    source, out = op.input(), op.output
    method = {"float32": _from_floats, "int16": _from_halfwords}.get(source.dtype.name)
    if out.dtype != np.int8 or method is None or (prepare := method(op)) is None:
        return []

    def variant(height: int) -> Variant:
        bands = rows // height
        code = _routine(prepare, out.size // bands, source.dtype.itemsize)

        def build() -> Layer:
            layer = Layer()
            layer.add_code(f"{layer.call(code, bands)}({layer.read(source)}, {layer.write(out)});")
            return layer

        reads, writes = ({t: Sweep(t.nbytes // bands, t.nbytes // bands)} for t in (source, out))
        cycles = int(bands * (code.cycles(target.core) + staging.BAND_CYCLES))
        return Variant(op, build, reads, writes, cycles, bands, height)

    rows = 1 if (axis := row_axis(out)) is None else out.shape[axis]
    return [variant(height) for height in (rows, *band_heights(rows, [out.size // rows]))]


def _routine(prepare: Prepare, size: int, item: int) -> Routine:
    code = Routine("quantize", UNROLL_BUDGET)
    source, out = code.source("in"), code.target("out")
    convert = prepare(code)
    for count, together in staging.blocks_of(size, TOGETHER):
        with code.repeat(count):
            values, whole = convert(source, together), together - together % 4
            for at in range(0, whole, 4):
                code.store("str", join_bytes(code, values[at : at + 4]), out, at)
            store_items(code, values[whole:], 1, out, whole, 1)
            code.advance(source, item * together)
            code.advance(out, together)
    return code


def float_converter(op: Op, code: Routine) -> Convert:
    """For a QUANTIZE of floats whose scale `split_reciprocal` takes."""
    prepare = _from_floats(op)
    assert prepare is not None
    return prepare(code)


def stage_floats(
    code: Routine,
    convert: Convert,
    source: Variable,
    target: Variable,
    count: int,
    places: Places = ((0, 0),),
) -> None:
    """Quantize so many floats to halfwords. Both pointers move on."""
    for blocks, together in staging.blocks_of(count, TOGETHER):
        with code.repeat(blocks):
            store_halfwords(code, convert(source, together), target, places)
            code.advance(source, 4 * together)
            code.advance(target, 2 * together)


def store_halfwords(code: Routine, values: list[Variable], target: Variable, places: Places) -> None:
    """Two at a time, where they are known to share a word."""
    for offset, parity in places:
        pairs = range(0) if parity is None else range(parity, len(values) - 1, 2)
        for at, value in enumerate(values):
            if at in pairs:
                code.store("str", code.do("pkhbt", value, values[at + 1]), target, offset + 2 * at)
            elif at - 1 not in pairs:
                code.store("strh", value, target, offset + 2 * at)


def _from_halfwords(op: Op) -> Prepare | None:
    scaling = Scaling.of_one(quantize_requantization(op), -op.input().zero_point, -(1 << 15), (1 << 15) - 1)
    if (requantizer := find_requantizer(scaling)) is None:
        return None

    def prepare(code: Routine) -> Convert:
        seed = code.number(int(requantizer.seeds[0]))
        parameters = [code.number(int(word)) for word in requantizer.parameters[0]]

        def one(source: Variable, index: int) -> Variable:
            total = code.do("add", code.do("ldrsh", source, n=2 * index), seed)
            return requantizer.apply_loaded(code, [total], parameters)[0]

        return lambda source, count: [one(source, index) for index in range(count)]

    return prepare


def _from_floats(op: Op) -> Prepare | None:
    """Twice the quotient, cut to a whole number n, rounds halves away from zero as (n + (n >= 0)) >> 1."""
    if (parts := split_reciprocal(op.output.scale)) is None:
        return None
    high, low = 2 * TOGETHER, 2 * TOGETHER + 1  # their registers, after the values' and the results'

    def prepare(code: Routine) -> Convert:
        code.set_float_pair(high, *(code.number(int(np.float32(2 * part).view(np.uint32))) for part in parts))

        def convert(source: Variable, count: int) -> list[Variable]:
            s, results = code.float_register, range(TOGETHER, TOGETHER + count)
            for index in range(count):
                code.set_float(index, "vldr", source, n=4 * index)
            for result in results:
                code.set_float(result, "vmul", s(result - TOGETHER), s(low))
            for result in results:
                code.set_float(result, "vfma", s(result - TOGETHER), s(high), s(result))
            for result in results:
                code.set_float(result, "vcvt", s(result))
            return [rounded(code.do("ssat_16", code.do("vmov", s(result)))) for result in results]

        def rounded(twice: Variable) -> Variable:
            raised = code.add_number(code.do("add_asr", twice, twice, n=31), 1 + 2 * op.output.zero_point)
            return code.do("ssat_8_asr", raised, n=1)

        return convert

    return prepare


def split_reciprocal(scale: float, most_steps: int = 256) -> tuple[float, float] | None:
    """(high, low) such that fma(x, high, x * low) rounds as x / scale does, up to so many steps.

    Both rise with x, so they agree everywhere if they agree around each step. Neither part is negative, so an
    infinity stays one.
    """
    divisor = np.float32(scale)
    if not 1e-20 < divisor < 1e20:
        return None
    high = np.float32(1 / float(divisor))
    while 1 / float(divisor) - float(high) < float(high) * SMALLEST_REST:
        high = np.nextafter(high, np.float32(0))
    low = np.float32(1 / float(divisor) - float(high))
    halves = ((np.arange(most_steps + 1) + 0.5) * float(divisor)).astype(np.float32)
    distances = np.arange(-NEIGHBOURS, NEIGHBOURS + 1, dtype=np.int32)
    x = (halves.view(np.int32)[:, None] + distances).view(np.float32)
    fused = (x.astype(np.float64) * float(high) + x * low).astype(np.float32)
    agrees = np.array_equal(round_half_away(fused), round_half_away(x / divisor))
    return (float(high), float(low)) if agrees else None
