"""Layers of so few products to an output that staging would slow them down. They run a filter at a time.

Such are depthwise layers of one tap (a batch norm) or of a few taps down a sequence, and pointwise layers
of a few channels.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from math import gcd

import numpy as np

from ....int8_layers import Axis
from ....layer import SAME_ADDRESS, Layer, Sweep, Variant, round_up
from ....lowering import band_heights, row_axis
from ....targets.target import Target
from ..asm.routine import Routine
from ..asm.statements import Variable
from . import staging
from .geometry import Convolution
from .products import store_items
from .requantize import Requantizer, find_requantizer

PIXELS = 8  # in a block
IN_FLIGHT = 2  # pixels whose products alternate, to hide latencies
HELD_TAPS = 4  # so many stay in registers while a filter's outputs are made
MOST_EDGE_PIXELS = 4
UNROLL_BUDGET = 192


def thin_variants(conv: Convolution, target: Target) -> list[Variant]:
    is_pointwise = conv.y.is_plain and conv.x.is_plain and conv.groups == 1
    if not is_pointwise or conv.channels > HELD_TAPS or not (kernel := _Unstaged.of(conv)):
        return []
    # The channels of a pixel are the taps of a window on a sequence of single values.
    depth = conv.channels
    return kernel.by_rows(lambda pixels: Axis(pixels * depth, pixels, depth, depth), target, None)


def unstaged_variants(conv: Convolution, target: Target) -> list[Variant]:
    axis = _as_sequence(conv)
    if axis is None or len(conv.weights) != conv.channels or not (kernel := _Unstaged.of(conv)):
        return []
    if axis.is_plain:
        return kernel.by_rows(lambda pixels: Axis(pixels, pixels), target, SAME_ADDRESS)
    return [kernel.variant(axis, 1, target)]


def _as_sequence(conv: Convolution) -> Axis | None:
    """The layer along one axis of pixels, if it can be seen so and suits these kernels."""
    y, x = conv.y, conv.x
    if y.is_plain and x.is_plain:
        return Axis(y.inputs * x.inputs, y.inputs * x.inputs)
    if x != Axis(1, 1):
        return None
    padding = y.span(y.outputs) - y.inputs  # the outputs that reach it are straight code
    is_short = y.taps <= HELD_TAPS and max(y.span(1), y.pad, padding) <= MOST_EDGE_PIXELS * y.stride
    return y if is_short else None


@dataclass
class _Unstaged:
    """A filter's stream is its seed, its parameters and its weights as halfwords."""

    conv: Convolution
    requantizer: Requantizer
    gain: int

    @staticmethod
    def of(conv: Convolution) -> "_Unstaged | None":
        gain = int(conv.item == 1)  # doubled weights save TFLite's rounding a shift
        requantizer = find_requantizer(conv.scaling, gain)
        return requantizer and _Unstaged(conv, requantizer, gain)

    @property
    def _spacing(self) -> int:
        """The bytes from one value of the sequence to the next."""
        return self.conv.groups * self.conv.item

    def by_rows(self, axis_of: Callable[[int], Axis], target: Target, overlap: int | None) -> list[Variant]:
        """For a layer whose pixels do not meet, and which can therefore stream."""
        op, pixels = self.conv.op, self.conv.y.outputs * self.conv.x.outputs
        rows = 1 if (at := row_axis(op.output)) is None else op.output.shape[at]
        rows = gcd(rows, pixels)
        heights = (rows, *band_heights(rows, [op.input().nbytes // rows, op.output.nbytes // rows]))
        variants = (
            self.variant(axis_of(pixels * height // rows), rows // height, target) for height in heights
        )
        return [replace(variant, rows=rows // variant.bands, overlap_period=overlap) for variant in variants]

    def variant(self, axis: Axis, bands: int, target: Target) -> Variant:
        op, code = self.conv.op, self._routine(axis)

        def build() -> Layer:
            layer, stream = Layer(), self._stream()
            weights = layer.constant(stream, "weights", bytes_read=stream.nbytes * bands)
            layer.add_code(
                f"{layer.call(code, bands)}({layer.read(op.input())}, {weights}, {layer.write(op.output)});"
            )
            return layer

        read, written = op.input().nbytes // bands, op.output.nbytes // bands
        cycles = int(bands * (code.cycles(target.core) + staging.BAND_CYCLES))
        return Variant(
            op, build, {op.input(): Sweep(read, read)}, {op.output: Sweep(written, written)}, cycles, bands
        )

    def _stream(self) -> np.ndarray:
        taps = self.conv.weights.reshape(len(self.conv.weights), -1)
        words = (
            np.pad(taps.astype("<i2") << self.gain, ((0, 0), (0, taps.shape[1] % 2))).copy("C").view("<u4")
        )
        return np.column_stack([self.requantizer.seeds, self.requantizer.parameters, words]).astype(np.uint32)

    def _routine(self, axis: Axis) -> Routine:
        code, conv = Routine("unstaged", UNROLL_BUDGET), self.conv
        source, stream, out = (
            code.source("in"),
            code.source("weights", cold=True),
            code.target("out"),
        )
        with code.repeat(len(conv.weights)):
            self._filter(code, source, stream, out, axis)
            code.advance(source, conv.item * conv.is_depthwise)
            code.advance(out, conv.item)
            code.advance(stream, 4 + self.requantizer.parameter_bytes + round_up(2 * axis.taps))
        return code

    def _value(self, code: Routine, source: Variable, position: int) -> Variable:
        return code.do(self.conv.load, source, n=position * self._spacing)

    def _filter(self, code: Routine, source: Variable, stream: Variable, out: Variable, axis: Axis) -> None:
        conv, first_weight = self.conv, 4 + self.requantizer.parameter_bytes
        seed, parameters = code.do("ldr", stream), self.requantizer.load(code, stream, 4)
        weights = [code.do("ldr", stream, n=first_weight + 2 * tap) for tap in range(0, axis.taps, 2)]
        pixel_bytes = len(conv.weights) * conv.item

        def block(first: int, pixels: int) -> None:
            @cache
            def value(position: int) -> Variable:
                if 0 <= first * axis.stride + position < axis.inputs:
                    return self._value(code, source, position)
                return code.number(conv.op.input().zero_point & 0xFFFF)

            for start in range(0, pixels, IN_FLIGHT):
                sums = dict.fromkeys(range(start, min(start + IN_FLIGHT, pixels)), seed)
                for tap, pixel in product(range(axis.taps), sums):
                    factor = value(pixel * axis.stride + tap * axis.dilation - axis.pad)
                    sums[pixel] = code.do(f"smlab{'bt'[tap % 2]}", factor, weights[tap // 2], sums[pixel])
                results = self.requantizer.apply_loaded(code, list(sums.values()), parameters, self.gain)
                store_items(code, results, conv.item, out, start * pixel_bytes, pixel_bytes)
            code.advance(source, pixels * axis.stride * self._spacing)
            code.advance(out, pixels * pixel_bytes)

        # The outputs whose windows reach the padding are straight code, at either end.
        head = min(-(-axis.pad // axis.stride), axis.outputs)
        inside = max((axis.inputs + axis.pad - axis.span(1)) // axis.stride + 1, 0)
        blocks = max(min(inside, axis.outputs) - head, 0) // PIXELS
        block(0, head)
        with code.repeat(blocks):
            block(head, PIXELS)
        block(head + blocks * PIXELS, axis.outputs - head - blocks * PIXELS)
        code.advance(source, -axis.outputs * axis.stride * self._spacing)
        code.advance(out, -axis.outputs * pixel_bytes)
