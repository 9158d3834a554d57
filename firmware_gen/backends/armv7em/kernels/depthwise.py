"""Depthwise convolutions: a few channels at a time become planes, where two taps share an SMLAD."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from ....int8_layers import Axis
from ....layer import Layer, Sweep, Variant, round_up
from ..asm.routine import Routine
from ..asm.statements import Variable
from . import staging
from .geometry import Convolution
from .products import store_bytes, unroll_budget
from .requantize import Requantizer, find_requantizer
from .staging import Bands

CALLS_CYCLES = 85
FREE_REGISTERS = 10  # beside two pointers and two loads in flight
LONGEST_ROW = 256  # taps; a row of them is straight code, which must fit the instruction cache

Taps = tuple[int | None, int | None]  # of a kernel row: those that meet a word's low and high half


def takes_depthwise(layer: Convolution) -> bool:
    unpacked = np.zeros(len(layer.weights), bool)
    return bool(_block_pixels(layer.x)) and find_requantizer(layer.scaling, unpacked) is not None


def depthwise_variants(layer: Convolution) -> list[Variant]:
    requantizer = find_requantizer(layer.scaling, packed=np.zeros(len(layer.weights), bool))
    if requantizer is None:
        return []
    heights = staging.candidate_heights(layer.y.outputs, is_column=layer.x.outputs == 1)
    orientations = [(layer, height) for height in heights]
    if layer.x.inputs == layer.x.outputs == 1:  # a sequence is faster as one row, but cannot stream so
        orientations.append((layer.transposed(), 1))
    return [
        _Planar(oriented, requantizer, height, pixels).variant()
        for oriented, height in orientations
        if (pixels := _block_pixels(oriented.x))
    ]


class _Row:
    """Which products a block of pixels takes from one row of a plane, word by word."""

    def __init__(self, x: Axis, pixels: int) -> None:
        meets: dict[tuple[int, int], list[int | None]] = {}
        for pixel in range(pixels):
            for tap in range(x.kernel):
                word, half = divmod(pixel * x.stride + tap * x.dilation, 2)
                meets.setdefault((word, pixel), [None, None])[half] = tap
        self.products: list[tuple[int, int, Taps]] = [
            (*key, (low, high)) for key, (low, high) in sorted(meets.items())
        ]

    def weight_words(self) -> list[Taps]:
        """Every pair that is used together, then the taps that no pair holds."""
        pairs = list(dict.fromkeys(taps for _, _, taps in self.products if None not in taps))
        used = dict.fromkeys(tap for _, _, taps in self.products for tap in taps)
        alone = [tap for tap in used if tap is not None and not any(tap in pair for pair in pairs)]
        return pairs + list(zip(alone[0::2], [*alone[1::2], None], strict=False))

    def instructions(self, words: list[Taps]) -> list[tuple[str, int, int, int]]:
        """(opcode, pixel, word of the plane, word of weights)"""
        found = []
        for word, pixel, taps in self.products:
            if None not in taps:
                found.append(("smlad", pixel, word, words.index(taps)))
                continue
            half = int(taps[0] is None)
            index = next(index for index, pair in enumerate(words) if taps[half] in pair)
            found.append((f"smla{'bt'[half]}{'bt'[words[index].index(taps[half])]}", pixel, word, index))
        return found

    def weights_held(self) -> int:
        """The most words of weights that are in registers at once."""
        uses = [index for *_, index in self.instructions(self.weight_words())]
        spans = [[at for at, use in enumerate(uses) if use // 2 == index // 2] for index in set(uses)]
        return max(sum(span[0] <= at <= span[-1] for span in spans) for at in range(len(uses)))


@dataclass
class _Planar:
    layer: Convolution
    requantizer: Requantizer
    height: int
    pixels: int  # in a block

    def __post_init__(self) -> None:
        layer, x = self.layer, self.layer.x
        self.bands = Bands(layer.y, self.height, x.inputs * layer.channels)
        self.planes = next(count for count in (4, 3, 2, 1) if layer.channels % count == 0)
        self.pitch = round_up(2 * x.span(x.outputs))
        self.plane_bytes = self.bands.rows * self.pitch
        self.words = _Row(x, self.pixels).weight_words()
        self.row_bytes = round_up(2 * len(self.words))  # two words of weights are stored in one
        self.filter_bytes = 4 + layer.y.kernel * self.row_bytes + self.requantizer.parameter_bytes

    def variant(self) -> Variant:
        layer, filters = self.layer, len(self.layer.weights)
        band_bytes = self.height * layer.x.outputs * filters
        return Variant(
            layer.op,
            self._build,
            {layer.op.input(): self.bands.sweep},
            {layer.op.output: Sweep(band_bytes, band_bytes)},
            cycles=self._cycles,
            bands=self.bands.count,
            rows=self.height,
            scratch_bytes=self.planes * self.plane_bytes,
            weight_bytes=filters * self.filter_bytes,
            overlap_period=filters if filters == layer.channels else None,  # a channel overwrites only itself
        )

    @cached_property
    def _cycles(self) -> int:
        layer, x = self.layer, self.layer.x
        products = len(_Row(x, self.pixels).products) / self.pixels * layer.y.kernel
        loads = (x.span(self.pixels) / 2 + 1.5 * len(self.words)) / self.pixels * layer.y.kernel
        output = max(products + 2, (products + loads + 3) / 2) + 5 / self.pixels
        gather = self.bands.rows * (self.pitch / 2 * self.planes * 0.9 + 5)
        bands = self.bands.count * layer.channels / self.planes * (gather + CALLS_CYCLES)
        return int(
            (bands + output * layer.op.output.size) * (1.02 if self.bands.last_height < self.height else 1)
        )

    def _build(self) -> Layer:
        layer, op, bands = Layer(), self.layer.op, self.bands
        calls, multiplier = self.layer.channels // self.planes, len(self.layer.weights) // self.layer.channels
        stream = self._stream()
        passes = self.layer.y.outputs * -(-self.layer.x.outputs // self.pixels)
        weights = layer.constant(stream, "weights", bytes_read=stream.nbytes * passes)
        source, ring = layer.read_ring(op.input())
        gather = layer.call(self._gather(), calls * bands.count)
        arguments = (
            f"scratch, {weights} + channel * {multiplier * self.filter_bytes // 4}u, "
            f"{layer.write(op.output)} + channel * {multiplier}u"
        )
        bands.emit_start(layer, op.input().zero_point, self.planes * self.plane_bytes)
        layer.emit(f"""
            for (uint32_t channel = 0; channel < {self.layer.channels}; channel += {self.planes}) {{
                {bands.stage_call(layer, gather, f"{source} + channel", ring, self.pitch)}
                {bands.compute_call(layer, self._compute, arguments, calls)}
            }}""")
        return layer

    def _stream(self) -> np.ndarray:
        rows = np.pad(self.layer.weights[..., 0], ((0, 0), (0, 0), (0, 1)))
        taps = [-1 if tap is None else tap for pair in self.words for tap in pair]
        quads = np.reshape(taps + [-1] * (-len(taps) % 4), (-1, 4))[:, staging.QUAD_ORDER]
        words = np.ascontiguousarray(rows[:, :, quads.ravel()]).view("<u4").reshape(len(rows), -1)
        return np.column_stack([self.requantizer.seeds, words, self.requantizer.parameters]).astype(np.uint32)

    def _gather(self) -> Routine:
        code, source, target, rows = staging.stage_routine("gather")
        x, zero_point = self.layer.x, self.layer.op.input().zero_point
        runs = staging.pair_runs(self.pitch // 4, x.pad, x.inputs)
        zero = (
            code.number((zero_point & 0xFF) * 0x01010101)
            if self.planes == 4
            else staging.zero_pair(code, zero_point)
        )

        def pack(low: int | None, high: int | None) -> None:
            if self.planes == 4:
                left, right = (zero if at is None else code.do("ldr", source, n=at) for at in (low, high))
                halves = code.do("pkhbt", left, right), code.do("pkhtb", right, left)
                pairs = [code.do(widen, half) for half in halves for widen in ("sxtb16", "sxtb16_odd")]
            else:
                offsets = (
                    [None if at is None else at + plane for at in (low, high)] for plane in range(self.planes)
                )
                pairs = [staging.pack_bytes(code, source, zero, *pair) for pair in offsets]
            for plane, pair in enumerate(pairs):
                code.store("str", pair, target, plane * self.plane_bytes)

        with code.repeat(rows):
            staging.pack_pairs(code, source, target, runs, self.layer.channels, pack)
            code.advance(source, self.bands.row_bytes)
            code.advance(target, self.pitch)
        return code

    def _compute(self, height: int) -> Routine:
        layer, width, filters = self.layer, self.layer.x.outputs, len(self.layer.weights)
        code = Routine("depthwise", unroll_budget(self._cycles))
        plane, stream, out = code.source("plane"), code.source("weights"), code.target("out", cold=True)
        line_pitch = layer.y.stride * self.pitch
        with code.repeat(self.planes):
            with code.repeat(filters // layer.channels):
                with code.repeat(height):
                    for blocks, pixels in ((width // self.pixels, self.pixels), (1, width % self.pixels)):
                        if pixels:
                            with code.repeat(blocks):
                                self._block(code, plane, stream, out, pixels)
                    code.advance(plane, line_pitch - 2 * width * layer.x.stride)
                code.advance(plane, -height * line_pitch)
                code.advance(out, 1 - height * width * filters)
                code.advance(stream, self.filter_bytes)
            code.advance(plane, self.plane_bytes)
        return code

    def _block(self, code: Routine, plane: Variable, stream: Variable, out: Variable, pixels: int) -> None:
        x, y, filters = self.layer.x, self.layer.y, len(self.layer.weights)
        seed = code.do("ldr", stream)
        sums = [code.do("mov", seed) for _ in range(pixels)]
        code.advance(stream, 4)
        with code.repeat(y.kernel):
            self._multiply_row(code, plane, stream, sums)
            code.advance(plane, y.dilation * self.pitch)
            code.advance(stream, self.row_bytes)
        store_bytes(code, self.requantizer.apply(code, sums, stream, packed=False), out, 0, filters)
        code.advance(stream, -self.filter_bytes)
        code.advance(plane, 2 * pixels * x.stride - y.kernel * y.dilation * self.pitch)
        code.advance(out, pixels * filters)

    def _multiply_row(self, code: Routine, plane: Variable, stream: Variable, sums: list[Variable]) -> None:
        """Each word is loaded where it is first needed."""
        load = cache(lambda pointer, index: code.do("ldr", pointer, n=4 * index))
        widen = cache(lambda index: code.do(("sxtb16", "sxtb16_odd")[index % 2], load(stream, index // 2)))
        for opcode, pixel, values, weights in _Row(self.layer.x, len(sums)).instructions(self.words):
            load(stream, weights // 2)
            code.update(sums[pixel], opcode, load(plane, values), widen(weights), sums[pixel])


@cache
def _block_pixels(x: Axis) -> int | None:
    """The widest block that fits the registers and starts the next one on a word, best with no rest."""
    if x.kernel > LONGEST_ROW:
        return None
    widths = [
        pixels
        for pixels in range(1, min(x.outputs, 8) + 1)
        if (pixels * x.stride % 2 == 0 or pixels == x.outputs)
        and pixels + _Row(x, pixels).weights_held() <= FREE_REGISTERS
    ]
    return min(
        widths,
        key=lambda pixels: (-(-x.outputs // pixels) + 0.5 * bool(x.outputs % pixels), pixels),
        default=None,
    )
