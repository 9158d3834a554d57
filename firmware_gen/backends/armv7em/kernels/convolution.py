"""Convolutions and dense layers of any shape: stage a band of rows, then run blocks of products over it."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from .....convert.graph.ir import Op
from ....int8_layers import Axis
from ....layer import ANYWHERE, Layer, Sweep, Variant, round_up
from ....targets.target import Target
from ..asm.routine import Routine
from ..asm.statements import Variable
from . import staging
from .any_sums import Accumulation, has_long_sums
from .dense import dense_variants
from .depthwise import depthwise_variants, takes_depthwise
from .float_convolution import float_variants
from .geometry import POINT, Convolution, describe
from .outputs import Ending
from .products import (
    MAC_CYCLES,
    Filters,
    Sums,
    finish,
    multiply,
    pair_filters,
    start_sums,
    unroll_budget,
    wide_filters,
)
from .requantize import Form
from .staging import Bands
from .unstaged import thin_variants
from .wide_rows import WideRows, stages_floats
from .wide_weights import pays_to_widen
from .winograd_forms import winograd_variants

BLOCKS = ((4, 1), (3, 1), (2, 2), (1, 3))  # pixels by pairs of filters; eight sums fill the registers
SMALL_BLOCKS = ((3, 1), (2, 1), (1, 3))
PIXEL_BANDS = (12, 24)  # for pointwise layers whose rows are no whole number of blocks


def takes_convolution(op: Op) -> bool:
    if (convolution := describe(op)) is None:
        return False
    if op.output.dtype.kind == "f":
        return True
    if op.input().dtype == np.uint8 and not _is_staged_by_bytes(convolution):
        return False
    if convolution.is_depthwise:
        return takes_depthwise(convolution)
    return pair_filters(convolution.weights, convolution.scaling, convolution.groups) is not None


def _is_staged_by_bytes(conv: Convolution) -> bool:
    """As grey and RGB pictures are, whose bytes can therefore be unsigned at no cost."""
    return conv.groups == 1 and conv.channels % 4 != 0 and not conv.is_dense


def convolution_variants(op: Op, target: Target) -> list[Variant]:
    if (conv := describe(op)) is None:
        return []
    if conv.quantize and not stages_floats(conv):
        return []
    # A kernel that knows nothing of a residual does not read it.
    return [each for each in _variants(conv, target) if not conv.residual or each.read_in_step]


def _variants(conv: Convolution, target: Target) -> list[Variant]:
    if conv.op.output.dtype.kind == "f":
        return float_variants(conv, target)
    if conv.is_depthwise:
        return depthwise_variants(conv, target)
    if (filters := pair_filters(conv.weights, conv.scaling, conv.groups)) is None:
        return []
    if conv.is_dense:
        return dense_variants(conv, filters, target)
    if pays_to_widen(conv, is_line=filters.packed and filters.requantizer.form is Form.LINE):
        filters = wide_filters(conv.weights, conv.scaling, filters) or filters
    heights = staging.candidate_heights(conv.y.outputs, is_column=conv.x.outputs == 1)
    variants = [Banded(target, conv, filters, height).variant() for height in heights]
    if conv.y.is_plain and conv.x.is_plain and conv.x != POINT and conv.x.outputs % 4:
        pixels = conv.y.outputs * conv.x.outputs
        column = replace(conv, y=Axis(pixels, pixels), x=POINT)
        by_pixels = (
            Banded(target, column, filters, count).variant() for count in PIXEL_BANDS if count < pixels
        )
        variants += [replace(variant, rows=Variant.rows) for variant in by_pixels]
    variants += [] if conv.quantize else thin_variants(conv, target)
    return [*variants, *winograd_variants(conv, target, min(variant.cycles for variant in variants))]


@dataclass
class Banded:
    target: Target
    conv: Convolution
    filters: Filters
    height: int
    seeds_in_scratch: bool = False  # after the staged rows, where the caller has computed them

    def __post_init__(self) -> None:
        conv, x, y = self.conv, self.conv.x, self.conv.y
        self.bands = Bands(y, self.height, conv.row_bytes)
        self.staged = WideRows(conv, self.bands.rows)
        self.window = self.staged.window(y.taps, y.dilation)
        is_pointwise = y.taps == x.taps == y.stride == x.stride == 1 and self.staged.copies == 1
        self.is_flat = self.staged.is_column or is_pointwise  # blocks run on from one row into the next
        width = self._width(self.height)
        blocks = [
            (min(pixels, width), pairs)
            for pixels, pairs in (SMALL_BLOCKS if self.filters.needs_registers else BLOCKS)
            if pixels * self.staged.pixel_values % 2 == 0 or pixels >= width
        ]
        self.block = min(blocks, key=lambda block: self._compute(self.height, block).cycles(self.target.core))

    def variant(self) -> Variant:
        layer = self.conv
        band_bytes = self.height * layer.x.outputs * len(layer.weights) * layer.item
        variant = Variant(
            layer.op,
            lambda: self.build(Layer()),
            {layer.op.input(): self.bands.sweep},
            {layer.op.output: Sweep(band_bytes, band_bytes)},
            cycles=self._cycles(),
            bands=self.bands.count,
            rows=self.height,
            scratch_bytes=self.staged.size,
            weight_bytes=layer.groups * self.filters.block_bytes(2, self.window.steps) * self.filters.pairs,
            overlap_period=ANYWHERE,
        )
        return layer.outputs.completed(variant)

    def _width(self, height: int) -> int:
        """The pixels that blocks run along."""
        return self.conv.x.outputs * (height if self.is_flat else 1)

    def _cycles(self) -> int:
        core, size, passes = self.target.core, self.staged.size, self.filters.pairs / self.block[1]
        cycles = self.bands.cycles(core, self.staged.stage_routine(), size)
        cycles += self.bands.missed_cycles(self.target, size, passes)
        return int(cycles + self.bands.compute_cycles(core, self._compute))

    @property
    def seeds(self) -> str:
        return f"scratch + {self.staged.size}"

    def build(self, layer: Layer) -> Layer:
        op, bands, (pixels, pairs) = self.conv.op, self.bands, self.block
        stream = self.filters.stream(self.window.taps(self.conv.weights), pairs)
        passes = self.conv.y.outputs * -(-self.conv.x.outputs // pixels)
        weights = layer.constant(stream, "weights", bytes_read=stream.nbytes * passes)
        bands.write_start(layer, self.conv.zero_point, self.staged.size)
        stage = layer.call(self.staged.stage_routine(), bands.count)
        layer.add_code(bands.stage_call(layer, stage, *layer.read_ring(op.input()), self.staged.pitch))
        arguments = ["scratch", weights, self.conv.outputs.arguments(layer)]
        if self.seeds_in_scratch:
            arguments.append(self.seeds)
        layer.add_code(bands.compute_call(layer, self._compute, ", ".join(arguments)))
        return layer

    def _compute(self, height: int, block: tuple[int, int] | None = None) -> Routine:
        """Filters are the outer loop, so that a band reads each weight from slow memory once."""
        conv, filters, (most, pairs) = self.conv, self.filters, block or self.block
        code = Routine("convolve", unroll_budget(conv.macs * MAC_CYCLES, self.target))
        staged, stream = code.source("staged"), code.source("weights")
        out, ending = conv.outputs.declare(code)
        seeds = code.source("seeds", cold=True) if self.seeds_in_scratch else None
        width, lines = self._width(height), 1 if self.is_flat else height
        line_pitch = conv.y.stride * self.staged.pitch
        with code.repeat(conv.groups):
            for count, block_filters in filters.blocks(pairs):
                with code.repeat(count):
                    with code.repeat(lines):
                        for blocks, pixels in self._blocks(width, most):
                            with code.repeat(blocks):
                                sums = start_sums(code, seeds or stream, block_filters, pixels)
                                self._block(code, staged, stream, out, ending, sums, block_filters)
                        code.advance(staged, line_pitch - 2 * width * self.staged.pixel_values)
                    code.advance(staged, -lines * line_pitch)
                    code.advance(out, (block_filters - lines * width * len(conv.weights)) * conv.item)
                    code.advance(stream, filters.block_bytes(block_filters, self.window.steps))
                    if seeds:
                        code.advance(seeds, 4 * round_up(block_filters, 2))
            code.advance(staged, 2 * self.staged.depth)
        return code

    def _blocks(self, width: int, most: int) -> list[tuple[int, int]]:
        """A block of one pixel leaves the multiplier idle, so it takes another from its neighbour."""
        if most == 4 and width % most == 1 and width > most and self.staged.copies == 1:
            return [*staging.blocks_of(width - 5, most), (1, 3), (1, 2)]
        return staging.blocks_of(width, most)

    def _block(
        self,
        code: Routine,
        staged: Variable,
        stream: Variable,
        out: Variable,
        ending: Ending,
        sums: Sums,
        filters: int,
    ) -> None:
        offset = self.filters.load_offset(code)

        def step() -> None:
            inputs, is_wide = partial(self.staged.load, code, staged), self.filters.factors is not None
            multiply(code, sums, stream, self.filters.packed, inputs, offset, is_wide)

        pixels, pixel_bytes = len(sums[0]), len(self.conv.weights) * self.conv.item
        code.advance(stream, 4 * len(sums))
        adding = Accumulation(code, chain(*sums), has_long_sums(self.filters.requantizer))
        self.window.walk(code, staged, step, adding)
        finish(code, sums, self.filters.closing(adding), filters, stream, out, pixel_bytes, ending)
        code.advance(stream, -self.filters.block_bytes(filters, self.window.steps))
        code.advance(staged, 2 * pixels * self.staged.pixel_values)
        code.advance(out, pixels * pixel_bytes)
