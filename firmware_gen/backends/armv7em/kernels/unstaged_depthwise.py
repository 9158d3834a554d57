"""Depthwise layers that staging would slow down: those of a few taps down a sequence, or of one output.

They read their input where it lies, a channel at a time. A batch norm is such a layer, of one tap.
"""

from dataclasses import dataclass, replace
from functools import cache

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

PIXELS = 4  # in a block
HELD_TAPS = 4  # so many stay in registers while a channel's outputs are made
GAIN = 1  # weights are stored doubled, which saves TFLite's rounding a shift
UNROLL_BUDGET = 192


def unstaged_variants(layer: Convolution, target: Target) -> list[Variant]:
    op, axis = layer.op, _as_sequence(layer)
    if axis is None or len(layer.weights) != layer.channels or (axis.kernel > HELD_TAPS and axis.outputs > 1):
        return []
    gain = GAIN if layer.item == 1 else 0
    if (requantizer := find_requantizer(layer.scaling, gain)) is None:
        return []
    kernel = _Unstaged(layer, requantizer, gain)
    if not axis.is_plain:
        return [kernel.variant(axis, 1, target)]
    rows = 1 if (at := row_axis(op.output)) is None else op.output.shape[at]
    heights = (rows, *band_heights(rows, [op.output.nbytes // rows]))
    variants = []
    for height in heights:
        pixels = axis.outputs * height // rows
        variant = kernel.variant(Axis(pixels, pixels), rows // height, target)
        variants.append(replace(variant, rows=height, overlap_period=SAME_ADDRESS))
    return variants


def _as_sequence(layer: Convolution) -> Axis | None:
    """The layer along one axis of pixels, if it can be seen so and meets no padding."""
    y, x = layer.y, layer.x
    if y.is_plain and x.is_plain:
        return Axis(y.inputs * x.inputs, y.inputs * x.inputs)
    if y.is_one_window and x.is_one_window:
        return Axis(y.inputs * x.inputs, 1, y.inputs * x.inputs)
    return y if x == Axis(1, 1) and not y.pad and y.span(y.outputs) <= y.inputs else None


@dataclass
class _Unstaged:
    """A channel's stream is its seed, its parameters and its weights as halfwords."""

    layer: Convolution
    requantizer: Requantizer
    gain: int

    def variant(self, axis: Axis, bands: int, target: Target) -> Variant:
        op, code = self.layer.op, self._routine(axis)

        def build() -> Layer:
            layer, taps = (
                Layer(),
                self.layer.weights.reshape(self.layer.channels, -1).astype("<i2") << self.gain,
            )
            words = np.ascontiguousarray(np.pad(taps, ((0, 0), (0, axis.kernel % 2)))).view("<u4")
            stream = np.column_stack([self.requantizer.seeds, self.requantizer.parameters, words])
            weights = layer.constant(stream.astype(np.uint32), "weights", bytes_read=4 * stream.size * bands)
            layer.emit(
                f"{layer.call(code, bands)}({layer.read(op.input())}, {weights}, {layer.write(op.output)});"
            )
            return layer

        read, written = op.input().nbytes // bands, op.output.nbytes // bands
        cycles = int(bands * (code.cycles(target.core) + staging.BAND_CYCLES))
        return Variant(
            op, build, {op.input(): Sweep(read, read)}, {op.output: Sweep(written, written)}, cycles, bands
        )

    def _routine(self, axis: Axis) -> Routine:
        code, layer = Routine("unstaged_depthwise", UNROLL_BUDGET), self.layer
        source, stream, out = (
            code.source("in"),
            code.source("weights", cold=axis.outputs > 1),
            code.target("out"),
        )
        with code.repeat(layer.channels):
            if axis.outputs > 1:
                self._many_outputs(code, source, stream, out, axis)
            else:
                self._one_output(code, source, stream, out, axis)
            code.advance(source, layer.item)
            code.advance(out, layer.item)
            code.advance(stream, 4 + self.requantizer.parameter_bytes + round_up(2 * axis.kernel))
        return code

    def _value(self, code: Routine, source: Variable, pixel: int) -> Variable:
        item = self.layer.item
        return code.do("ldrsb" if item == 1 else "ldrsh", source, n=pixel * self.layer.channels * item)

    def _many_outputs(
        self, code: Routine, source: Variable, stream: Variable, out: Variable, axis: Axis
    ) -> None:
        item, first_weight = self.layer.item, 4 + self.requantizer.parameter_bytes
        seed, parameters = code.do("ldr", stream), self.requantizer.load(code, stream, 4)
        weights = [code.do("ldr", stream, n=first_weight + 2 * tap) for tap in range(0, axis.kernel, 2)]
        pixel_bytes = self.layer.channels * item
        for blocks, pixels in staging.blocks_of(axis.outputs, PIXELS - (len(parameters) + len(weights)) // 5):
            with code.repeat(blocks):
                sums = [seed] * pixels
                meetings = [
                    (p * axis.stride + t * axis.dilation, p, t)
                    for p in range(pixels)
                    for t in range(axis.kernel)
                ]
                value = cache(lambda position: self._value(code, source, position))
                for position, pixel, tap in sorted(meetings):
                    sums[pixel] = code.do(
                        f"smlab{'bt'[tap % 2]}", value(position), weights[tap // 2], sums[pixel]
                    )
                results = self.requantizer.apply_loaded(code, sums, parameters, self.gain)
                store_items(code, results, item, out, 0, pixel_bytes)
                code.advance(source, pixels * axis.stride * pixel_bytes)
                code.advance(out, pixels * pixel_bytes)
        code.advance(source, -axis.outputs * axis.stride * pixel_bytes)
        code.advance(out, -axis.outputs * pixel_bytes)

    def _one_output(
        self, code: Routine, source: Variable, stream: Variable, out: Variable, axis: Axis
    ) -> None:
        total, first_weight = code.do("ldr", stream), 4 + self.requantizer.parameter_bytes
        step = axis.dilation * self.layer.channels * self.layer.item
        for count, taps in staging.blocks_of(axis.kernel, 2):
            with code.repeat(count):
                weights = code.do("ldr", stream, n=first_weight)
                for half in "bt"[:taps]:
                    code.update(total, f"smlab{half}", self._value(code, source, 0), weights, total)
                    code.advance(source, step)
                code.advance(stream, 4)
        code.advance(source, -axis.kernel * step)
        code.advance(stream, -round_up(2 * axis.kernel))
        results = self.requantizer.apply_loaded(
            code, [total], self.requantizer.load(code, stream, 4), self.gain
        )
        store_items(code, results, self.layer.item, out, 0, 0)
