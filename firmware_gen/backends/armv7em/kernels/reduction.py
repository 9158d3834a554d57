"""One sum or maximum for each channel over all positions. Totals wait in scratch memory between bands."""

from collections.abc import Callable

import numpy as np

from .....convert.graph.ir import UNSIGNED, Op
from .....convert.graph.operators.definition import reduced_axes
from .....convert.graph.operators.reductions import total_requantization
from .....convert.graph.requantization import activation_range
from ....layer import Layer, Sweep, Variant
from ....lowering import CALL_CYCLES, band_heights, row_axis
from ....staircase import Scaling
from ....targets.target import Target
from ..asm.routine import Routine
from .any_sums import general_requantizer
from .pool_arithmetic import DividedAverage, add_bytes, keep_greater
from .products import join_bytes
from .requantize import find_requantizer
from .staging import fill_routine

CHANNEL_CYCLES = 6  # to clear a total, and to turn it into an output
HALFWORD_SUM = 256  # so many bytes can be added up in 16 bits
LONGEST_AVERAGE = 2800  # up to here, a 31-bit reciprocal rounds as TFLite's division does


def reduction_variants(op: Op, target: Target) -> list[Variant]:
    source = op.input()
    if source.dtype != np.int8 or (axis := row_axis(source)) is None or source.shape[-1] % 4:
        return []
    if op.output.size != source.shape[-1] or len(source.shape) - 1 in reduced_axes(op):
        return []
    if op.kind == "REDUCE_MAX":
        return _variants(op, target, source.shape[axis], source.size, None)
    scale, count = total_requantization(op), source.size // op.output.size
    return _sums(
        op, target, source.shape[axis], count, -source.zero_point * count, *scale.multiplier, scale.zero_point
    )


def global_pool_variants(op: Op, target: Target, count: int, rows: int) -> list[Variant]:
    """For a pooling whose one window covers the first `count` positions, which make up `rows` rows."""
    if op.kind == "MAX_POOL_2D":
        is_unclamped = activation_range(op) == (-128, 127)
        return _variants(op, target, rows, count * op.output.size, None) if is_unclamped else []
    if 1 < count <= LONGEST_AVERAGE and not op.option(UNSIGNED):
        return _sums(op, target, rows, count, 0, (1 << 31) // count + 1, 0, 0)

    def close(layer: Layer) -> str:
        code = Routine("divide_totals", unroll_budget=32)
        totals, out, average = code.source("totals"), code.target("out"), DividedAverage(code, op, count)
        with code.repeat(op.output.size // 4):
            average.store([[code.do("ldr", totals, n=4 * index) for index in range(4)]], out)
            code.advance(totals, 16)
            code.advance(out, 4)
        return f"{layer.call(code)}(scratch, {layer.write(op.output)});"

    return _variants(op, target, rows, count * op.output.size, close)


def _sums(
    op: Op,
    target: Target,
    rows: int,
    count: int,
    bias: int,
    multiplier: np.ndarray | int,
    shift: np.ndarray | int,
    zero_point: int,
) -> list[Variant]:
    columns = np.array([bias, multiplier, shift, -128 * count, 127 * count], np.int64)[:, None]
    scaling = Scaling(*columns, zero_point, *activation_range(op))  # pyright: ignore[reportCallIssue]
    if (requantizer := find_requantizer(scaling) or general_requantizer(scaling)) is None:
        return []

    def close(layer: Layer) -> str:
        code = Routine("scale_totals", unroll_budget=32)
        totals, stream, out = code.source("totals"), code.source("scale"), code.target("out")
        seed = code.number(int(requantizer.seeds[0]))
        with code.repeat(op.output.size // 4):
            sums = [code.do("add", code.do("ldr", totals, n=4 * index), seed) for index in range(4)]
            code.store("str", join_bytes(code, requantizer.apply(code, sums, stream)), out)
            code.advance(stream, -requantizer.parameter_bytes)
            code.advance(totals, 16)
            code.advance(out, 4)
        scale = layer.constant(requantizer.parameters.astype(np.uint32), "scale")
        return f"{layer.call(code)}(scratch, {scale}, {layer.write(op.output)});"

    return _variants(op, target, rows, count * op.output.size, close)


def _variants(
    op: Op, target: Target, rows: int, size: int, close: Callable[[Layer], str] | None
) -> list[Variant]:
    """`close` gives the statement that turns sums into outputs. Without it, the totals are maxima."""
    channels = op.output.size
    scratch_bytes = 4 * channels if close else channels

    def variant(height: int) -> Variant:
        bands = rows // height
        taking = (_add_up if close else _find_maxima)(size // bands // channels, channels)

        def build() -> Layer:
            layer = Layer()
            reset = layer.call(fill_routine(0 if close else 0x8080, scratch_bytes // 4))
            take = layer.call(taking, bands)
            copy = f"for (int i = 0; i < {channels}; i++) {layer.write(op.output)}[i] = (int8_t)scratch[i];"
            layer.add_code(f"""
                if (band == 0) {reset}(scratch);
                {take}({layer.read(op.input())}, scratch);
                if (band == {bands - 1}) {close(layer) if close else copy}""")
            return layer

        cycles = int(bands * (taking.cycles(target.core) + CALL_CYCLES)) + CHANNEL_CYCLES * channels
        reads = {op.input(): Sweep(size // bands, size // bands)}
        writes = {op.output: Sweep.at_last_band(channels, bands)}
        return Variant(op, build, reads, writes, cycles, bands, height, scratch_bytes, keeps_scratch=True)

    return [variant(height) for height in (rows, *band_heights(rows, []))]


def _add_up(positions: int, channels: int) -> Routine:
    code = Routine("add_up", unroll_budget=96)
    source, totals, one = code.source("in"), code.target("totals"), code.number(1)
    with code.repeat(channels // 4):
        for turns, count in ((positions // HALFWORD_SUM, HALFWORD_SUM), (1, positions % HALFWORD_SUM)):
            with code.repeat(turns if count else 0):
                halves = [code.number(0), code.number(0)]
                with code.repeat(count):
                    add_bytes(code, halves, code.do("ldr", source))
                    code.advance(source, channels)
                before = [code.do("ldr", totals, n=4 * index) for index in range(4)]
                for index, total in enumerate(before):
                    opcode = "smlabb" if index < 2 else "smlatb"
                    code.store("str", code.do(opcode, halves[index % 2], one, total), totals, 4 * index)
        code.advance(source, 4 - positions * channels)
        code.advance(totals, 16)
    return code


def _find_maxima(positions: int, channels: int) -> Routine:
    code = Routine("find_maxima", unroll_budget=96)
    source, maxima = code.source("in"), code.target("maxima")
    with code.repeat(channels // 4):
        best = code.do("ldr", maxima)
        with code.repeat(positions):
            keep_greater(code, best, code.do("ldr", source))
            code.advance(source, channels)
        code.store("str", best, maxima)
        code.advance(source, 4 - positions * channels)
        code.advance(maxima, 4)
    return code
