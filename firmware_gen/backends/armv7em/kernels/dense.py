"""A dense layer on one row, read where it lies: whole, or piece by piece as the layer before makes it."""

import numpy as np

from ....layer import Layer, Sweep, Variant, round_up
from ....lowering import CALL_CYCLES, band_heights, row_axis
from ..asm.routine import Routine
from ..asm.statements import Variable
from .geometry import Convolution
from .products import Filters, Sums, block_cycles, finish, multiply, start_sums, unroll_budget
from .staging import QUAD_ORDER

PAIRS = 3  # a fourth would leave no registers for widening the input on the way


def dense_variants(layer: Convolution, filters: Filters) -> list[Variant]:
    source = layer.op.input()
    variants = [_whole(layer, filters)]
    if (axis := row_axis(source)) is not None:
        rows = source.shape[axis]
        heights = band_heights(rows, [source.size // rows])
        variants += [_in_pieces(layer, filters, height, rows // height) for height in heights]
    return variants


def _whole(dense: Convolution, filters: Filters) -> Variant:
    op, length = dense.op, round_up(dense.channels)  # bytes past the end meet zero weights
    cycles = dense_cycles(filters, length)

    def build() -> Layer:
        code = Routine("dense", _budget(cycles))
        source, stream, out = code.source("in"), code.source("weights"), code.target("out", cold=True)
        for count, block in filters.blocks(PAIRS):
            with code.repeat(count):
                sums = start_sums(code, stream, block, 1)
                code.advance(stream, 4 * len(sums))
                _accumulate(code, sums, source, stream, filters, length)
                finish(code, sums, filters, block, stream, out, 0)
                code.advance(out, block)
        layer = Layer()
        weights = layer.constant(filters.stream(quad_taps(dense.weights), PAIRS), "weights")
        layer.emit(f"{layer.call(code)}({layer.read(op.input())}, {weights}, {layer.write(op.output)});")
        return layer

    return Variant(op, build, {op.input(): Sweep(dense.channels)}, {op.output: Sweep(op.output.size)}, cycles)


def _in_pieces(dense: Convolution, filters: Filters, height: int, bands: int) -> Variant:
    """The sums wait in scratch memory between the pieces."""
    op, length, lanes = dense.op, dense.channels // bands, 2 * filters.pairs
    cycles = bands * dense_cycles(filters, length)

    def build() -> Layer:
        layer = Layer()
        pieces = [
            filters.stream(taps, PAIRS, with_ends=False)
            for taps in np.split(quad_taps(dense.weights), bands, axis=1)
        ]
        weights = layer.constant(np.concatenate(pieces), "weights")
        seeds = layer.constant(filters.seeds(), "seeds")
        parameters = layer.constant(filters.parameters(), "scales")
        add = layer.call(add_piece(filters, length, cycles), bands)
        source = layer.read(op.input())
        layer.emit(f"const void *const sums = band ? (const void *)scratch : (const void *){seeds};")
        layer.emit(f"{add}({source}, {weights} + band * {pieces[0].size}u, sums, scratch);")
        close = f"{layer.call(_close(filters))}(scratch, {parameters}, {layer.write(op.output)});"
        layer.emit(f"if (band == {bands - 1}) {close}")
        return layer

    return Variant(
        op,
        build,
        {op.input(): Sweep(length, length)},
        {op.output: Sweep.at_last_band(op.output.size, bands)},
        cycles,
        bands,
        height,
        scratch_bytes=4 * lanes,
        keeps_scratch=True,
    )


def add_piece(filters: Filters, length: int, cycles: int) -> Routine:
    """(values, weights, sums before, sums after), for a layer that takes about `cycles` in all."""
    code = Routine("dense_piece", _budget(cycles))
    source, stream = code.source("in"), code.source("weights")
    before, after = code.source("before", cold=True), code.target("after", cold=True)
    for count, block in filters.blocks(PAIRS):
        with code.repeat(count):
            sums = start_sums(code, before, block, 1)
            _accumulate(code, sums, source, stream, filters, length)
            for lane, (total,) in enumerate(sums):
                code.store("str", total, after, 4 * lane)
            code.advance(before, 4 * len(sums))
            code.advance(after, 4 * len(sums))
    return code


def _close(filters: Filters) -> Routine:
    code = Routine("dense_close", unroll_budget=32)
    totals, stream, out = code.source("sums"), code.source("scales"), code.target("out")
    for count, block in filters.blocks(1):
        with code.repeat(count):
            finish(code, start_sums(code, totals, block, 1), filters, block, stream, out, 0)
            code.advance(totals, 8)
            code.advance(out, 2)
    return code


def _accumulate(
    code: Routine, sums: Sums, source: Variable, stream: Variable, filters: Filters, length: int
) -> None:
    with code.repeat(length // 4):
        word = code.do("ldr", source)
        multiply(code, sums, stream, filters.packed, lambda _: code.do("sxtb16", word))
        multiply(code, sums, stream, filters.packed, lambda _: code.do("sxtb16_odd", word))
        code.advance(source, 4)
    code.advance(source, -length)


def quad_taps(weights: np.ndarray) -> np.ndarray:
    taps = np.pad(weights.reshape(len(weights), -1), ((0, 0), (0, -weights.shape[-1] % 4)))
    return taps.reshape(len(taps), -1, 4)[:, :, QUAD_ORDER].reshape(len(taps), -1)


def _budget(cycles: int) -> int:
    return unroll_budget(4 * cycles)  # a step is short here, so a loop's turn weighs more


def dense_cycles(filters: Filters, length: int) -> int:
    blocks = filters.blocks(PAIRS)
    each = (count * block_cycles(filters, 1, -(-block // 2), length // 2, 1.5) for count, block in blocks)
    return int(sum(each)) + 2 * CALL_CYCLES
