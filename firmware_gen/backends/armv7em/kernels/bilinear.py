"""RESIZE_BILINEAR of int8 values, a row at a time: two rows are blended, and then neighbouring columns.

TFLite rounds only the whole sum, so the two steps give its bits.
"""

import numpy as np

from .....convert.graph.ir import UNSIGNED, Op
from .....convert.graph.operators.resizing import WEIGHT_BITS, bilinear_samples
from ....layer import Layer, Sweep, Variant
from ....targets.target import Target
from ..asm.routine import Routine
from .products import join_bytes, store_items
from .staging import BAND_CYCLES, blocks_of

UNIT = 1 << WEIGHT_BITS


def bilinear_variants(op: Op, target: Target) -> list[Variant]:
    source, (batch, rows, columns, channels) = op.input(), op.output.shape
    if source.dtype != np.int8 or op.option(UNSIGNED):
        return []
    row_bytes, bands = source.shape[2] * channels, batch * rows
    blend, spread = _blend_rows(row_bytes), _blend_columns(columns, channels)

    def build() -> Layer:
        layer, down, across = Layer(), bilinear_samples(op, 1), bilinear_samples(op, 2)
        by_row = [down.low * row_bytes, down.high * row_bytes, down.weight << 16 | UNIT - down.weight]
        by_column = [4 * channels * np.diff(across.low, prepend=0), UNIT - across.weight, across.weight]
        row_table = layer.constant(np.column_stack(by_row).astype(np.uint32), "rows")
        steps = np.column_stack(by_column).astype(np.uint32)
        column_table = layer.constant(steps, "columns", bytes_read=bands * steps.nbytes)
        layer.add_code(f"""
            const uint32_t *const row = {row_table} + band % {rows}u * 3;
            const int8_t *const image = {layer.read(source)} + band / {rows}u * {source.size // batch}u;
            {layer.call(blend, bands)}(image + row[0], image + row[1], scratch, row[2]);
            {layer.call(spread, bands)}(scratch, {column_table}, {layer.write(op.output)});""")
        return layer

    cycles = int(bands * (blend.cycles(target.core) + spread.cycles(target.core) + BAND_CYCLES))
    reads, writes = {source: Sweep(source.nbytes)}, {op.output: Sweep(columns * channels, columns * channels)}
    scratch_bytes = 4 * (row_bytes + channels)  # the last column's neighbour is read, and has no weight
    return [Variant(op, build, reads, writes, cycles, bands, 1, scratch_bytes)]


def _blend_rows(values: int) -> Routine:
    """(top, bottom, sums, the two rows' weights as halfwords)"""
    code = Routine("blend_rows", unroll_budget=96)
    top, bottom, sums = code.source("top"), code.source("bottom"), code.target("sums")
    weights, zero = code.count("weights"), code.number(0)
    with code.repeat(values):
        pair = code.do("pkhbt", code.do("ldrsb", top), code.do("ldrsb", bottom))
        code.store("str", code.do("smlad", pair, weights, zero), sums)
        for pointer, distance in ((top, 1), (bottom, 1), (sums, 4)):
            code.advance(pointer, distance)
    return code


def _blend_columns(columns: int, channels: int) -> Routine:
    """For each column, the table has the bytes from the last one's sums to its own, and two weights."""
    code = Routine("blend_columns", unroll_budget=192)
    sums, table, out = code.source("sums"), code.source("table"), code.target("out")
    half = code.number(UNIT * UNIT // 2)
    with code.repeat(columns):
        code.update(sums, "add", sums, code.do("ldr", table))
        left, right = (code.do("ldr", table, n=at) for at in (4, 8))
        for count, together in blocks_of(channels, 4):
            with code.repeat(count):
                values = []
                for at in range(together):
                    total = code.do("mul", code.do("ldr", sums, n=4 * at), left)
                    total = code.do("mla", code.do("ldr", sums, n=4 * (at + channels)), right, total)
                    rounded = code.do("add", total, code.do("add_asr", half, total, n=31))
                    values.append(code.do("asr_n", rounded, n=2 * WEIGHT_BITS))
                if channels % 4:
                    store_items(code, values, 1, out, 0, 1)
                else:
                    code.store("str", join_bytes(code, values), out)
                code.advance(sums, 4 * together)
                code.advance(out, together)
        code.advance(sums, -4 * channels)
        code.advance(table, 12)
    return code
