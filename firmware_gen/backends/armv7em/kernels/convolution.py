"""Convolutions and dense layers of any shape: stage a band of rows, then run blocks of products over it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .....convert.graph.ir import Op
from ....layer import ANYWHERE, Layer, Sweep, Variant, round_up
from ....targets.target import Target
from ..asm.routine import Routine
from ..asm.statements import Variable
from . import staging
from .dense import dense_variants
from .depthwise import depthwise_variants, takes_depthwise
from .geometry import Convolution, describe
from .products import Filters, Sums, block_cycles, finish, multiply, pair_filters, start_sums, unroll_budget
from .staging import Bands

BAND_CYCLES = 110  # calls, and the loops that they mispredict
MISS_CYCLES = 0.3  # a byte of staged rows; the arena is behind the cache only in some projects
BLOCKS = ((4, 1), (3, 1), (2, 2), (1, 4))  # pixels by pairs of filters; eight sums fill the registers


def takes_convolution(op: Op) -> bool:
    if (convolution := describe(op)) is None:
        return False
    if convolution.is_depthwise:
        return takes_depthwise(convolution)
    return pair_filters(convolution.weights, convolution.scaling, convolution.groups) is not None


def convolution_variants(op: Op, target: Target) -> list[Variant]:
    convolution = describe(op)
    if convolution is None:
        return []
    if convolution.is_depthwise:
        return depthwise_variants(convolution)
    filters = pair_filters(convolution.weights, convolution.scaling, convolution.groups)
    if filters is None:
        return []
    heights = staging.candidate_heights(convolution.y.outputs, is_column=convolution.x.outputs == 1)
    variants = [Banded(target, convolution, filters, height).variant() for height in heights]
    return [*variants, *dense_variants(convolution, filters)] if convolution.is_dense else variants


@dataclass
class Banded:
    """A staged row is its values as halfwords, with its padding.

    Where a window can start at an odd halfword, a second copy follows that starts one value later,
    so that every load is aligned.
    """

    target: Target
    layer: Convolution
    filters: Filters
    height: int
    seeds_in_scratch: bool = False  # after the staged rows, where the caller has computed them

    def __post_init__(self) -> None:
        layer, x, y = self.layer, self.layer.x, self.layer.y
        self.bands = Bands(y, self.height, x.inputs * layer.channels)
        self.in_quads = layer.group_channels % 4 == 0
        self.row_values = x.span(x.outputs) * layer.channels
        # In a column of single pixels the rows follow each other closely, and blocks run down them.
        self.is_column = x.inputs == x.span(x.outputs) == 1 and x.pad == 0
        self.is_flat = self.is_column or (
            y.kernel == x.kernel == y.stride == x.stride == 1 and layer.channels % 2 == 0
        )
        self.pixel_values = (y.stride if self.is_column else x.stride) * layer.channels
        self.copies = 1 + self.pixel_values % 2
        if self.is_column:
            self.pitch = 2 * self.row_values
            self.copy_offset = round_up(self.bands.rows * self.pitch + 2)
            self.scratch_bytes = self.copies * self.copy_offset
        else:
            self.copy_offset = round_up(2 * self.row_values)
            self.pitch = self.copies * self.copy_offset
            self.scratch_bytes = self.bands.rows * self.pitch
        self.loops, self.run = self._window()
        self.steps = -(-self.run // 2) * int(np.prod([count for count, _ in self.loops]))
        self.pixels, self.pairs = min(self._blocks(), key=lambda block: self._compute_cycles(*block))

    def variant(self) -> Variant:
        layer = self.layer
        band_bytes = self.height * layer.x.outputs * len(layer.weights)
        return Variant(
            layer.op,
            lambda: self.build(Layer()),
            {layer.op.input(): self.bands.sweep},
            {layer.op.output: Sweep(band_bytes, band_bytes)},
            cycles=self._cycles,
            bands=self.bands.count,
            rows=self.height,
            scratch_bytes=self.scratch_bytes,
            weight_bytes=layer.weights.size,
            overlap_period=ANYWHERE,
        )

    def _window(self) -> tuple[list[tuple[int, int]], int]:
        """The loops over a window as (count, bytes a turn), and the adjacent values read inside them."""
        layer = self.layer
        loops = [
            (layer.y.kernel, layer.y.dilation * self.pitch),
            (layer.x.kernel, 2 * layer.x.dilation * layer.channels),
        ]
        run = layer.group_channels
        while loops and (loops[-1][0] == 1 or loops[-1][1] == 2 * run):
            run *= loops.pop()[0]
        return loops, run

    def _blocks(self) -> list[tuple[int, int]]:
        width = self._width(self.height)
        return [
            (min(pixels, width), pairs)
            for pixels, pairs in BLOCKS
            if pixels * self.pixel_values % 2 == 0 or pixels >= width
        ]

    def _width(self, height: int) -> int:
        """The pixels that blocks run along."""
        return self.layer.x.outputs * (height if self.is_flat else 1)

    def _compute_cycles(self, pixels: int, pairs: int) -> float:
        full, rest = divmod(self._width(self.height), pixels)
        line = 0.0
        for count, filters in self.filters.blocks(pairs):
            costs = [
                block_cycles(self.filters, size, -(-filters // 2), self.steps) for size in (pixels, rest)
            ]
            line += count * (full * costs[0] + bool(rest) * 1.02 * costs[1] + 8)  # the rest costs code too
        return line * self.layer.groups * self.layer.y.outputs / (self.height if self.is_flat else 1)

    @cached_property
    def _cycles(self) -> int:
        value = 0.7 if self.in_quads else self.copies * (2 if self.is_column else 1.1)
        band = BAND_CYCLES + self.bands.rows * (self.row_values * value + 8)
        band += (
            self.filters.pairs
            / self.pairs
            * self.scratch_bytes
            * self.target.chip.data_cache.miss_rate(self.scratch_bytes)
            * MISS_CYCLES
        )
        code_penalty = 1.02 if self.bands.last_height < self.height else 1
        return int((self.bands.count * band + self._compute_cycles(self.pixels, self.pairs)) * code_penalty)

    @property
    def seeds(self) -> str:
        return f"scratch + {self.scratch_bytes}"

    def build(self, layer: Layer) -> Layer:
        op, bands = self.layer.op, self.bands
        stream = self.filters.stream(self._taps(), self.pairs)
        passes = self.layer.y.outputs * -(-self.layer.x.outputs // self.pixels)
        weights = layer.constant(stream, "weights", bytes_read=stream.nbytes * passes)
        bands.emit_start(layer, op.input().zero_point, self.scratch_bytes)
        stage = layer.call(self._stage(), bands.count)
        layer.emit(bands.stage_call(layer, stage, *layer.read_ring(op.input()), self.pitch))
        arguments = ["scratch", weights, layer.write(op.output), *[self.seeds] * self.seeds_in_scratch]
        layer.emit(bands.compute_call(layer, self._compute, ", ".join(arguments)))
        return layer

    def _taps(self) -> np.ndarray:
        """[filter, tap], in the order of the staged values, each run made even with a zero."""
        runs = self.layer.weights.reshape(len(self.layer.weights), -1, self.run)
        if self.in_quads:
            runs = runs.reshape(len(runs), -1, 4)[:, :, staging.QUAD_ORDER]
        return np.pad(runs, ((0, 0), (0, 0), (0, self.run % 2))).reshape(len(runs), -1)

    def _stage(self) -> Routine:
        code, source, target, rows = staging.stage_routine("widen")
        layer, row_bytes = self.layer, self.bands.row_bytes
        pad = min(layer.x.pad * layer.channels, self.row_values)
        present = min(row_bytes, self.row_values - pad)
        zero = (
            staging.zero_pair(code, layer.op.input().zero_point)
            if present < self.row_values or not self.in_quads
            else rows
        )
        with code.repeat(rows):
            if self.in_quads:
                for words, widened in (
                    (pad // 2, False),
                    (present // 2, True),
                    ((self.row_values - pad - present) // 2, False),
                ):
                    if widened:
                        staging.widen_quads(code, source, target, words // 2)
                        continue
                    with code.repeat(words):
                        code.store("str", zero, target)
                        code.advance(target, 4)
                code.advance(source, row_bytes - present)
            elif self.is_column and row_bytes % 2:
                self._stage_halfwords(code, source, target)
            else:
                self._stage_pairs(code, source, target, zero, pad, present)
        return code

    def _stage_halfwords(self, code: Routine, source: Variable, target: Variable) -> None:
        with code.repeat(self.bands.row_bytes):
            value = code.do("ldrsb", source)
            for copy in range(self.copies):
                code.store("strh", value, target, copy * (self.copy_offset - 2))
            code.advance(source, 1)
            code.advance(target, 2)

    def _stage_pairs(
        self, code: Routine, source: Variable, target: Variable, zero: Variable, pad: int, present: int
    ) -> None:
        def pack(low: int | None, high: int | None) -> None:
            code.store("str", staging.pack_bytes(code, source, zero, low, high), target)

        for copy in range(self.copies):
            runs = staging.pair_runs(-(-self.row_values // 2), pad - copy, present)
            staging.pack_pairs(code, source, target, runs, 1, pack)
            code.advance(target, self.pitch // self.copies)
        code.advance(source, self.bands.row_bytes)

    def _compute(self, height: int) -> Routine:
        """Filters are the outer loop, so that a band reads each weight from slow memory once."""
        layer, filters = self.layer, self.filters
        code = Routine("convolve", unroll_budget(self._cycles))
        staged, stream, out = code.source("staged"), code.source("weights"), code.target("out", cold=True)
        seeds = code.source("seeds", cold=True) if self.seeds_in_scratch else None
        width, lines = self._width(height), 1 if self.is_flat else height
        pixel_bytes, line_pitch = len(layer.weights), layer.y.stride * self.pitch
        with code.repeat(layer.groups):
            for count, block_filters in filters.blocks(self.pairs):
                with code.repeat(count):
                    with code.repeat(lines):
                        for blocks, pixels in ((width // self.pixels, self.pixels), (1, width % self.pixels)):
                            if pixels:
                                with code.repeat(blocks):
                                    sums = start_sums(code, seeds or stream, block_filters, pixels)
                                    self._block(code, staged, stream, out, sums, block_filters)
                        code.advance(staged, line_pitch - 2 * width * self.pixel_values)
                    code.advance(staged, -lines * line_pitch)
                    code.advance(out, block_filters - lines * width * pixel_bytes)
                    code.advance(stream, self._block_bytes(block_filters))
                    if seeds:
                        code.advance(seeds, 4 * round_up(block_filters, 2))
            code.advance(staged, 2 * layer.group_channels)
        return code

    def _block_bytes(self, filters: int) -> int:
        return -(-filters // 2) * (8 + 4 * self.steps + 2 * self.filters.requantizer.parameter_bytes)

    def _block(
        self, code: Routine, staged: Variable, stream: Variable, out: Variable, sums: Sums, filters: int
    ) -> None:
        def load(pixel: int) -> Variable:
            start = pixel * self.pixel_values
            return code.do("ldr", staged, n=start // 2 * 4 + start % 2 * self.copy_offset)

        def walk(loops: list[tuple[int, int]]) -> None:
            (count, distance), *inner = loops
            with code.repeat(count):
                if inner:
                    walk(inner)
                else:
                    multiply(code, sums, stream, self.filters.packed, load)
                code.advance(staged, distance)
            code.advance(staged, -count * distance)

        pixels = len(sums[0])
        code.advance(stream, 4 * len(sums))
        walk([*self.loops, (-(-self.run // 2), 4)])
        finish(code, sums, self.filters, filters, stream, out, len(self.layer.weights))
        code.advance(stream, -self._block_bytes(filters))
        code.advance(staged, 2 * pixels * self.pixel_values)
        code.advance(out, pixels * len(self.layer.weights))
