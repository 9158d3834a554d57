"""Depthwise convolutions: a few channels at a time become planes, where two taps share an SMLAD."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ....layer import Layer, Sweep, Variant, round_up
from ....targets.target import Target
from ..asm.routine import Routine
from ..asm.statements import Variable
from . import staging
from .any_sums import Accumulation, general_requantizer, has_long_sums
from .geometry import Convolution
from .one_window import one_window_variants
from .outputs import Ending
from .plane_rows import SEGMENT_TAPS, Row, block_pixels, padded_row, whole_row
from .products import store_items, unroll_budget
from .requantize import Form, Requantizer, find_requantizer
from .staging import Bands
from .unstaged import unstaged_variants
from .wide_weights import WideWeights, pays_to_widen, widen_weights

MAC_CYCLES = 1.1  # a first guess, from which the layer's budget of code follows
SMALL_PLANES_BYTES = 768


def takes_depthwise(conv: Convolution) -> bool:
    return _requantizer(conv) is not None


def _requantizer(conv: Convolution) -> Requantizer | None:
    return find_requantizer(conv.scaling) or general_requantizer(conv.scaling)


def depthwise_variants(conv: Convolution, target: Target) -> list[Variant]:
    if (requantizer := _requantizer(conv)) is None:
        return []
    heights = staging.candidate_heights(conv.y.outputs, is_column=conv.x.outputs == 1)
    orientations = [(conv, height) for height in heights]
    if conv.x.inputs == conv.x.outputs == 1:  # a sequence is faster as one row, but cannot stream so
        orientations.append((conv.transposed(), 1))
    is_worth_widening = requantizer.form is not Form.LINE and pays_to_widen(conv, is_line=False)
    wide = widen_weights(conv.scaling, conv.weights) if is_worth_widening else None
    kernels = [
        _Planar(target, oriented, wide.requantizer if wide else requantizer, height, wide)
        for oriented, height in orientations
    ]
    if kernels[0].planes > kernels[0].together:  # slower, for the least RAM
        kernels.append(replace(kernels[0], small_planes_bytes=0))
    planar = [kernel.variant() for kernel in kernels]
    return [*planar, *unstaged_variants(conv, target), *one_window_variants(conv, requantizer, target)]


@dataclass
class _Planar:
    """A filter's stream is its seed, its weights row by row, and its parameters."""

    target: Target
    conv: Convolution
    requantizer: Requantizer
    height: int
    wide: WideWeights | None
    small_planes_bytes: int = SMALL_PLANES_BYTES

    def __post_init__(self) -> None:
        conv, x = self.conv, self.conv.x
        self.bands = Bands(conv.y, self.height, x.inputs * conv.channels * conv.item)
        self.together = next(count for count in (4 // conv.item, 3, 2, 1) if conv.channels % count == 0)
        self.segments = -(-x.taps // SEGMENT_TAPS)
        self.segment = replace(x, taps=x.taps if self.segments == 1 else SEGMENT_TAPS)
        # Padding can be skipped if it is zero. SXTAB16 takes the zero point off whole words for nothing.
        zero_point = conv.op.input().zero_point
        can_skip_padding = self.segments == 1 and (self.together == 4 or not zero_point)
        self.whole_row = whole_row(x) if can_skip_padding else None
        self.centre = zero_point if self.whole_row else 0
        self.pixels = x.outputs if self.whole_row else block_pixels(self.segment)
        reach = replace(x, taps=self.segments * self.segment.taps).span(x.outputs)
        self.pitch = 4 * len(self.whole_row.words) if self.whole_row else round_up(2 * reach)
        self.plane_bytes = self.bands.rows * self.pitch
        # Calls cost much where the planes are small, so each call then takes several sets of them.
        most = max(self.small_planes_bytes // self.plane_bytes, self.together)
        self.planes = max(n for n in range(self.together, most + 1, self.together) if conv.channels % n == 0)
        self.words = self._row(self.pixels).weight_words()
        # Halfwords save the SXTB16.
        self.has_wide_weights = bool(self.wide) or conv.weights.dtype != np.int8 or self.target.weights_in_tcm
        self.segment_bytes = round_up(len(self.words) * (4 if self.has_wide_weights else 2))
        weight_bytes = conv.y.taps * self.segments * self.segment_bytes
        self.filter_bytes = 4 + weight_bytes + self.requantizer.parameter_bytes

    @property
    def _unroll_budget(self) -> int:
        return unroll_budget(self.conv.macs * MAC_CYCLES, self.target)

    def _row(self, pixels: int) -> Row:
        return self.whole_row or padded_row(self.segment, pixels)

    def variant(self) -> Variant:
        conv, core, filters = self.conv, self.target.core, len(self.conv.weights)
        pixel_bytes, calls = filters * conv.item, conv.channels // self.planes
        band_bytes, scratch_bytes = (
            self.height * conv.x.outputs * pixel_bytes,
            self.planes * self.plane_bytes,
        )
        cycles = self.bands.cycles(core, self._gather(), scratch_bytes, calls)
        variant = Variant(
            conv.op,
            self._build,
            {conv.op.input(): self.bands.sweep},
            {conv.op.output: Sweep(band_bytes, band_bytes)},
            cycles=int(cycles + calls * self.bands.compute_cycles(core, self._compute)),
            bands=self.bands.count,
            rows=self.height,
            scratch_bytes=scratch_bytes,
            weight_bytes=filters * self.filter_bytes,
            overlap_period=pixel_bytes
            if filters == conv.channels
            else None,  # a channel overwrites only itself
        )
        return conv.outputs.completed(variant)

    def _build(self) -> Layer:
        layer, op, bands = Layer(), self.conv.op, self.bands
        calls, multiplier = self.conv.channels // self.planes, len(self.conv.weights) // self.conv.channels
        stream = self._stream()
        passes = self.conv.y.outputs * -(-self.conv.x.outputs // self.pixels)
        weights = layer.constant(stream, "weights", bytes_read=stream.nbytes * passes)
        source, ring = layer.read_ring(op.input())
        gather = layer.call(self._gather(), calls * bands.count)
        arguments = (
            f"scratch, {weights} + channel * {multiplier * self.filter_bytes // 4}u, "
            + self.conv.outputs.arguments(layer, f" + channel * {multiplier}u")
        )
        bands.write_start(layer, op.input().zero_point - self.centre, self.planes * self.plane_bytes)
        layer.add_code(f"""
            for (uint32_t channel = 0; channel < {self.conv.channels}; channel += {self.planes}) {{
                {bands.stage_call(layer, gather, f"{source} + channel", ring, self.pitch)}
                {bands.compute_call(layer, self._compute, arguments, calls)}
            }}""")
        return layer

    def _stream(self) -> np.ndarray:
        weights, taps = self.conv.weights[..., 0], self.segment.taps
        if self.wide:
            weights = weights * self.wide.factors[:, None, None]
        padded = np.pad(weights, ((0, 0), (0, 0), (0, self.segments * taps - weights.shape[2])))
        segments = np.pad(padded.reshape(len(weights), -1, taps), ((0, 0), (0, 0), (0, 1)))  # tap -1 is zero
        order = [-1 if tap is None else tap for pair in self.words for tap in pair]
        if self.has_wide_weights:
            stored = segments[:, :, order].astype("<i2", "C")
        else:
            quads = np.reshape(order + [-1] * (-len(order) % 4), (-1, 4))[:, staging.QUAD_ORDER]
            stored = np.ascontiguousarray(segments[:, :, quads.ravel()])
        seeds = self.requantizer.seeds + self.centre * weights.sum((1, 2), np.int64)
        words = stored.view("<u4").reshape(len(weights), -1)
        return np.column_stack([seeds, words, self.requantizer.parameters]).astype(np.uint32)

    def _gather(self) -> Routine:
        code, source, target, rows = staging.stage_routine("gather", self._unroll_budget)
        conv, x, item = self.conv, self.conv.x, self.conv.item
        takes_words, zero_point = self.together * item == 4, conv.op.input().zero_point
        zero = (
            code.number((zero_point & 0xFF) * 0x01010101)
            if takes_words
            else staging.zero_pair(code, zero_point)
        )

        centre = staging.zero_pair(code, -self.centre)

        def pack(low: int | None, high: int | None) -> None:
            if takes_words:
                left, right = (zero if at is None else code.do("ldr", source, n=at) for at in (low, high))
                pairs = [code.do("pkhbt", left, right), code.do("pkhtb", right, left)]
                if self.centre:
                    pairs = [
                        code.do(add, centre, pair) for pair in pairs for add in ("sxtab16", "sxtab16_odd")
                    ]
                elif item == 1:
                    pairs = [code.do(widen, pair) for pair in pairs for widen in ("sxtb16", "sxtb16_odd")]
            else:
                offsets = (
                    [None if at is None else at + plane * item for at in (low, high)]
                    for plane in range(self.together)
                )
                pairs = [staging.pack_items(code, source, conv.load, zero, *pair) for pair in offsets]
            for plane, pair in enumerate(pairs):
                code.store("str", pair, target, plane * self.plane_bytes)

        pixel_bytes, sets = conv.channels * item, self.planes // self.together
        with code.repeat(rows):
            with code.repeat(sets):
                if self.whole_row:
                    for columns in self.whole_row.words:
                        pack(*(None if column is None else column * pixel_bytes for column in columns))
                        code.advance(target, 4)
                    code.advance(target, -self.pitch)
                else:
                    runs = staging.pair_runs(self.pitch // 4, x.pad, x.inputs)
                    staging.pack_pairs(code, source, target, runs, pixel_bytes, pack)
                code.advance(source, self.together * item)
                code.advance(target, self.together * self.plane_bytes)
            code.advance(source, self.bands.row_bytes - self.planes * item)
            code.advance(target, self.pitch - self.planes * self.plane_bytes)
        return code

    def _compute(self, height: int) -> Routine:
        conv, width, filters = self.conv, self.conv.x.outputs, len(self.conv.weights)
        code = Routine("depthwise", self._unroll_budget)
        plane, stream = code.source("plane"), code.source("weights")
        out, ending = conv.outputs.declare(code)
        line_pitch = conv.y.stride * self.pitch
        with code.repeat(self.planes):
            with code.repeat(filters // conv.channels):
                with code.repeat(height):
                    for blocks, pixels in staging.blocks_of(width, self.pixels):
                        with code.repeat(blocks):
                            self._block(code, plane, stream, out, ending, self._row(pixels))
                    code.advance(plane, line_pitch - 2 * width * conv.x.stride)
                code.advance(plane, -height * line_pitch)
                code.advance(out, (1 - height * width * filters) * conv.item)
                code.advance(stream, self.filter_bytes)
            code.advance(plane, self.plane_bytes)
        return code

    def _block(
        self, code: Routine, plane: Variable, stream: Variable, out: Variable, ending: Ending, row: Row
    ) -> None:
        conv, x, y = self.conv, self.conv.x, self.conv.y
        seed = code.do("ldr", stream)
        sums = [code.do("mov", seed) for _ in range(row.pixels)]
        segment_pitch, pixel_bytes = 2 * self.segment.taps * x.dilation, len(conv.weights) * conv.item
        code.advance(stream, 4)
        adding = Accumulation(code, sums, has_long_sums(self.requantizer))

        def add_segment() -> None:
            self._multiply_row(code, plane, stream, sums, row)
            code.advance(plane, segment_pitch)
            code.advance(stream, self.segment_bytes)

        def add_row() -> None:
            adding.repeat(self.segments, self.segment.taps, add_segment)
            code.advance(plane, y.dilation * self.pitch - self.segments * segment_pitch)

        adding.repeat(y.taps, self.segments * self.segment.taps, add_row)
        gain = self.wide.gain if self.wide else 0
        results = adding.closed_by(self.requantizer).apply(code, sums, stream, gain)
        results = ending(results, range(0, len(sums) * pixel_bytes, pixel_bytes))
        store_items(code, results, conv.item, out, 0, pixel_bytes)
        code.advance(stream, -self.filter_bytes)
        code.advance(plane, 2 * len(sums) * x.stride - y.taps * y.dilation * self.pitch)
        code.advance(out, len(sums) * pixel_bytes)

    def _multiply_row(
        self, code: Routine, plane: Variable, stream: Variable, sums: list[Variable], row: Row
    ) -> None:
        """Each word is loaded where it is first needed."""
        load = cache(lambda pointer, index: code.do("ldr", pointer, n=4 * index))

        @cache
        def weights(index: int) -> Variable:
            if self.has_wide_weights:
                return load(stream, index)
            return code.do(("sxtb16", "sxtb16_odd")[index % 2], load(stream, index // 2))

        for opcode, pixel, word, index in row.instructions(self.words):
            factors = weights(index)
            code.update(sums[pixel], opcode, load(plane, word), factors, sums[pixel])
