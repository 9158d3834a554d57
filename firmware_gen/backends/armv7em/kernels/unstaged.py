"""Layers of so few products to an output that staging would slow them down. They run a filter at a time.

Such are depthwise layers of one tap (a batch norm) or of a few taps down a sequence, and pointwise layers
of a few channels.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import gcd

import numpy as np

from ....int8_layers import Axis
from ....layer import SAME_ADDRESS, Layer, Sweep, Variant
from ....lowering import band_heights, row_axis
from ....targets.target import Target
from ..asm.routine import Routine
from ..asm.statements import Variable
from . import staging
from .geometry import Convolution
from .products import store_items
from .sequence import PERIOD, Windows
from .wide_weights import WideWeights, widen_weights

FEWEST_PIXELS, PIXELS_A_TAP = 8, 21  # in a turn of the loop
LEAST_RUNS = 32  # of the code for a pixel, in a longer turn
HELD_TAPS = 5  # so many stay in registers while a filter's outputs are made
THIN_CHANNELS, THIN_FILTERS = 8, 3  # more channels suit too, where few filters would share the staging
MOST_EDGE_PIXELS = 5


def thin_variants(conv: Convolution, target: Target) -> list[Variant]:
    is_pointwise = conv.y.is_plain and conv.x.is_plain and conv.groups == 1
    most = THIN_CHANNELS if len(conv.weights) <= THIN_FILTERS else HELD_TAPS
    if not is_pointwise or conv.channels > most or not (kernel := _Unstaged.of(conv)):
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
    wide: WideWeights

    @staticmethod
    def of(conv: Convolution) -> "_Unstaged | None":
        wide = widen_weights(conv.scaling, conv.weights)
        return wide and _Unstaged(conv, wide)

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
        op, windows = self.conv.op, Windows(self.conv, axis)
        code = self._routine(windows)

        def build() -> Layer:
            layer, stream = Layer(), self._stream(windows)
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

    def _stream(self, windows: Windows) -> np.ndarray:
        requantizer, factors, _ = self.wide
        taps = self.conv.weights.reshape(len(factors), -1) * factors[:, None]
        order = [-1 if tap is None else tap for pair in windows.weight_words for tap in pair]
        words = np.pad(taps, ((0, 0), (0, 1)))[:, order].astype("<i2", "C").view("<u4")  # tap -1 is zero
        return np.column_stack([requantizer.seeds, requantizer.parameters, words]).astype(np.uint32)

    def _routine(self, windows: Windows) -> Routine:
        code, conv = Routine("unstaged", unroll_budget=0), self.conv
        source, stream, out = code.source("in"), code.source("weights", cold=True), code.target("out")
        with code.repeat(len(conv.weights)):
            self._filter(code, source, stream, out, windows)
            code.advance(source, conv.item * conv.is_depthwise)
            code.advance(out, conv.item)
        return code

    def _filter(
        self, code: Routine, source: Variable, stream: Variable, out: Variable, windows: Windows
    ) -> None:
        conv, axis, pixel_bytes = self.conv, windows.axis, len(self.conv.weights) * self.conv.item
        requantizer, _, gain = self.wide
        seed, parameters = code.do("ldr", stream), requantizer.load(code, stream, 4)
        code.advance(stream, 4 + requantizer.parameter_bytes)
        weights = [code.do("ldr", stream, n=4 * index) for index in range(len(windows.weight_words))]
        code.advance(stream, 4 * len(weights))

        def advance(pixels: int) -> None:
            code.advance(source, pixels * axis.stride * windows.spacing)
            code.advance(out, pixels * pixel_bytes)

        first = 0
        for count, pixels in self._blocks(windows):
            with code.repeat(count):
                for at, total in enumerate(
                    windows.sums(code, source, range(first, first + pixels), seed, weights)
                ):
                    result = requantizer.apply_loaded(code, [total], parameters, gain)
                    store_items(code, result, conv.item, out, at * pixel_bytes, pixel_bytes)
                advance(pixels)
            first += count * pixels
        advance(-first)

    def _blocks(self, windows: Windows) -> list[tuple[int, int]]:
        """(count, pixels). The outputs whose windows reach the padding are straight code, at either end.

        Each turn of the loop drains the pipeline, so turns are as long as the layer's work is worth.
        """
        axis, step = windows.axis, PERIOD if windows.in_words else 1
        worth = min(self.conv.op.output.size // LEAST_RUNS, PIXELS_A_TAP * min(axis.taps, 3))
        if axis.outputs <= max(worth, FEWEST_PIXELS):
            return [(1, axis.outputs)]
        head = min(-(-axis.pad // axis.stride), axis.outputs)
        inside = (axis.inputs + axis.pad - axis.span(1)) // axis.stride + 1
        length = max(min(inside, axis.outputs) - head, 0)
        fitting = [size for size in range(step, worth + 1, step) if size + length % size <= worth]
        pixels = max([FEWEST_PIXELS, *fitting])
        return [(1, head), (length // pixels, pixels), (1, axis.outputs - head - length // pixels * pixels)]
