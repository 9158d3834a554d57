"""A dense layer on one row: whole, or piece by piece as the layer before makes it."""

from itertools import chain, product

import numpy as np

from ....layer import ANYWHERE, Layer, Sweep, Variant, round_up
from ....lowering import band_heights, row_axis
from ....targets.target import Target
from ..asm.routine import Routine
from ..asm.statements import Variable
from . import staging
from .any_sums import Accumulation, has_long_sums
from .crossed_products import PAIRS, CrossedInputs, crossed_filters
from .geometry import Convolution
from .products import MAC_CYCLES, Filters, Sums, finish, multiply, start_sums, unroll_budget
from .quantize import float_converter, stage_floats

TURN_WEIGHT = 100  # a step is short here, so a loop's turn weighs more, and layers often share their code


def dense_variants(conv: Convolution, filters: Filters, target: Target) -> list[Variant]:
    source = conv.op.input()
    widenings = [True] if conv.quantize else [False, True] if conv.item == 1 else [False]
    # Halfwords after the last float are never written, and a sum with one of them could wrap.
    may_cross = filters.packed and not (conv.quantize and conv.channels % 4)
    variants = [
        _whole(conv, filters, target, *ways) for ways in product(widenings, sorted({False, may_cross}))
    ]
    if conv.quantize:
        return variants
    if (axis := row_axis(source)) is not None and not has_long_sums(filters.requantizer):
        rows = source.shape[axis]
        heights = band_heights(rows, [source.nbytes // rows])
        variants += [_in_pieces(conv, filters, target, height, rows // height) for height in heights]
    return variants


def _whole(
    dense: Convolution, filters: Filters, target: Target, widens_first: bool, is_crossed: bool
) -> Variant:
    """Widening the input once, in scratch memory, saves doing so for each block of filters."""
    op, size = dense.op, round_up(dense.layer.input().nbytes)  # bytes past the end meet zero weights
    item = 2 if dense.quantize else dense.item  # floats become halfwords in their own order
    read_bytes = round_up(2 * dense.channels) if dense.quantize else size << widens_first
    code = Routine("dense", _budget(dense.macs, target) * (2 if target.weights_in_tcm else 1))
    source, stream = code.source("in", cold=widens_first), code.source("weights")
    out, ending = dense.outputs.declare(code)
    if widens_first:
        wide = code.target("wide")
        if dense.quantize:
            stage_floats(code, float_converter(dense.quantize, code), source, wide, dense.channels)
            code.advance(wide, -2 * dense.channels)
        else:
            staging.widen_quads(code, source, wide, size // 4)
            code.advance(wide, -2 * size)
        code.fence()
        source = wide
    crossed = CrossedInputs(code, source, size, widens_first) if is_crossed else None
    is_wide = widens_first or dense.item == 2
    for count, block in filters.blocks(PAIRS):
        with code.repeat(count):
            sums = start_sums(code, stream, block, 1)
            code.advance(stream, 4 * len(sums))
            if crossed:
                sums, closing = crossed.accumulate(sums, stream), filters
            else:
                adding = _accumulate(code, sums, source, stream, filters, read_bytes, is_wide)
                closing = filters.closing(adding)
            finish(code, sums, closing, block, stream, out, 0, ending)
            code.advance(out, block * dense.item)

    def build() -> Layer:
        layer, taps = Layer(), word_taps(dense.weights, item)
        seeded = crossed_filters(filters, taps) if is_crossed else filters
        weights = layer.constant(seeded.stream(taps, PAIRS), "weights")
        arguments = f"{layer.read(op.input())}, {weights}, {dense.outputs.arguments(layer)}"
        layer.add_code(f"{layer.call(code)}({arguments}{', scratch' if widens_first else ''});")
        return layer

    variant = Variant(
        op,
        build,
        {op.input(): Sweep(op.input().nbytes)},
        {op.output: Sweep(op.output.nbytes)},
        int(code.cycles(target.core)),
        scratch_bytes=2 * size * widens_first,
        overlap_period=ANYWHERE if widens_first else None,
    )
    return dense.outputs.completed(variant)


def _in_pieces(dense: Convolution, filters: Filters, target: Target, height: int, bands: int) -> Variant:
    """The sums wait in scratch memory between the pieces."""
    op, size = dense.op, dense.op.input().nbytes // bands
    add, close = add_piece(filters, size, dense.macs, target), _close(filters)

    def build() -> Layer:
        layer = Layer()
        pieces = [
            filters.stream(taps, PAIRS, with_ends=False)
            for taps in np.split(word_taps(dense.weights, dense.item), bands, axis=1)
        ]
        weights = layer.constant(np.concatenate(pieces), "weights")
        seeds = layer.constant(filters.seeds(), "seeds")
        parameters = layer.constant(filters.parameters(), "scales")
        source = layer.read(op.input())
        layer.add_code(f"const void *const sums = band ? (const void *)scratch : (const void *){seeds};")
        layer.add_code(
            f"{layer.call(add, bands)}({source}, {weights} + band * {pieces[0].size}u, sums, scratch);"
        )
        layer.add_code(
            f"if (band == {bands - 1}) {layer.call(close)}(scratch, {parameters}, {layer.write(op.output)});"
        )
        return layer

    return Variant(
        op,
        build,
        {op.input(): Sweep(size, size)},
        {op.output: Sweep.at_last_band(op.output.nbytes, bands)},
        int(bands * (add.cycles(target.core) + staging.BAND_CYCLES) + close.cycles(target.core)),
        bands,
        height,
        scratch_bytes=8 * filters.pairs,
        keeps_scratch=True,
    )


def add_piece(filters: Filters, size: int, macs: int, target: Target) -> Routine:
    """(`size` bytes of values, weights, sums before, sums after), for a layer of `macs` in all."""
    code = Routine("dense_piece", _budget(macs, target))
    source, stream = code.source("in"), code.source("weights")
    before, after = code.source("before", cold=True), code.target("after", cold=True)
    for count, block in filters.blocks(PAIRS):
        with code.repeat(count):
            sums = start_sums(code, before, block, 1)
            _accumulate(code, sums, source, stream, filters, size, filters.requantizer.clamp.bits == 16)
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
            code.advance(out, filters.requantizer.clamp.bits // 4)
    return code


def _accumulate(
    code: Routine, sums: Sums, source: Variable, stream: Variable, filters: Filters, size: int, is_wide: bool
) -> Accumulation:
    """Over `size` bytes of halfwords, or else of bytes that are widened on the way."""
    offset = filters.load_offset(code)
    adding = Accumulation(code, chain(*sums), has_long_sums(filters.requantizer))

    def turn() -> None:
        word = code.do("ldr", source)
        if is_wide:
            multiply(code, sums, stream, filters.packed, lambda _: word, offset)
        else:
            multiply(code, sums, stream, filters.packed, lambda _: code.do("sxtb16", word), offset)
            multiply(code, sums, stream, filters.packed, lambda _: code.do("sxtb16_odd", word), offset)
        code.advance(source, 4)

    adding.repeat(size // 4, 2 if is_wide else 4, turn)
    code.advance(source, -size)
    return adding


def word_taps(weights: np.ndarray, item: int) -> np.ndarray:
    """[filter, tap], in the order in which whole words of values of `item` bytes are taken."""
    taps = np.pad(weights.reshape(len(weights), -1), ((0, 0), (0, -weights.shape[-1] % (4 // item))))
    return (
        taps if item == 2 else taps.reshape(len(taps), -1, 4)[:, :, staging.QUAD_ORDER].reshape(len(taps), -1)
    )


def _budget(macs: int, target: Target) -> int:
    return unroll_budget(TURN_WEIGHT * MAC_CYCLES * macs, target)
