"""Float convolutions and dense layers, in blocks of pixels by filters.

Each sum takes its products in tflite-micro's order and rounds each before adding it, to get the same bits.
"""

from dataclasses import dataclass

import numpy as np

from ....layer import ANYWHERE, Layer, Sweep, Variant
from ....targets.target import Target
from ..asm.routine import Routine
from ..asm.statements import Variable
from . import staging
from .float_products import clear_sums, multiply_floats, store_activated
from .geometry import Convolution
from .products import unroll_budget
from .staging import Bands

BLOCKS = ((4, 6), (6, 4), (4, 4), (2, 10), (1, 16))  # pixels by filters
DEPTHWISE_BLOCKS = ((8, 2), (7, 2), (4, 4), (1, 8))
WIDE_RUN, BLOCK_PERIOD = 48, 12  # pixels; wider runs that leave the same rest suit the same block
MAC_CYCLES = 1.3  # a first guess, from which the layer's budget of code follows
TAP_INSTRUCTIONS = 32  # about, in a block
MOST_STRAIGHT_TAPS = 16


def float_variants(conv: Convolution, target: Target) -> list[Variant]:
    heights = staging.candidate_heights(conv.y.outputs, is_column=conv.x.outputs == 1)
    best_blocks: dict[int, tuple[int, int]] = {}
    return [_Blocked(target, conv, height, best_blocks).variant() for height in heights]


@dataclass
class _Blocked:
    """Rows are staged with their padding."""

    target: Target
    conv: Convolution
    height: int
    best_blocks: dict[int, tuple[int, int]]  # by width; the heights of a layer share the search

    def __post_init__(self) -> None:
        conv, x, y = self.conv, self.conv.x, self.conv.y
        self.bands = Bands(y, self.height, 4 * x.inputs * conv.channels)
        self.pixel_bytes = 4 * conv.channels
        self.pitch = x.span(x.outputs) * self.pixel_bytes
        self.is_column = x.span(x.outputs) == 1
        self.is_flat = self.is_column or y.taps == x.taps == y.stride == x.stride == 1
        self.pixel_step = (y if self.is_column else x).stride * self.pixel_bytes
        # A plain depthwise layer is one group, in which each filter reads a channel of its own.
        self.by_channel = conv.is_depthwise and len(conv.weights) == conv.channels
        self.groups = 1 if self.by_channel else conv.groups
        self.per_group = len(conv.weights) // self.groups
        width = self._width(self.height)
        like_width = min(width, WIDE_RUN + width % BLOCK_PERIOD)
        if like_width not in self.best_blocks:
            self.best_blocks[like_width] = self._best_block(width)
        self.block = self.best_blocks[like_width]

    def _best_block(self, width: int) -> tuple[int, int]:
        blocks = {
            (min(pixels, width), min(filters, self.per_group)): None
            for pixels, filters in (DEPTHWISE_BLOCKS if self.by_channel else BLOCKS)
        }
        return min(blocks, key=lambda block: self._compute(self.height, block).cycles(self.target.core))

    def _width(self, height: int) -> int:
        return self.conv.x.outputs * (height if self.is_flat else 1)

    def variant(self) -> Variant:
        conv, core, bands = self.conv, self.target.core, self.bands
        band_bytes, size = 4 * self.height * conv.x.outputs * len(conv.weights), bands.rows * self.pitch
        return Variant(
            conv.op,
            self._build,
            {conv.op.input(): bands.sweep},
            {conv.op.output: Sweep(band_bytes, band_bytes)},
            cycles=int(bands.cycles(core, self._stage(), size) + bands.compute_cycles(core, self._compute)),
            bands=bands.count,
            rows=self.height,
            scratch_bytes=size,
            weight_bytes=conv.weights.nbytes,
            overlap_period=ANYWHERE,
        )

    def _build(self) -> Layer:
        layer, op, bands, stream = Layer(), self.conv.op, self.bands, self._stream()
        passes = self.conv.y.outputs * -(-self.conv.x.outputs // self.block[0])
        weights = layer.constant(stream, "weights", bytes_read=stream.nbytes * passes)
        bands.write_start(layer, 0, bands.rows * self.pitch)
        stage = layer.call(self._stage(), bands.count)
        layer.add_code(bands.stage_call(layer, stage, *layer.read_ring(op.input()), self.pitch))
        layer.add_code(
            bands.compute_call(layer, self._compute, f"scratch, {weights}, {layer.write(op.output)}")
        )
        return layer

    def _stream(self) -> np.ndarray:
        """Each block's weights as [row, column, channel, filter], then its biases."""
        weights, bias = self.conv.weights, self.conv.op.optional_input(2)
        biases = bias.values.ravel() if bias else np.zeros(len(weights), np.float32)
        pieces = []
        for group in np.arange(len(weights)).reshape(self.groups, -1):
            for filters in np.split(group, range(self.block[1], len(group), self.block[1])):
                pieces += [weights[filters].transpose(1, 2, 3, 0).ravel(), biases[filters]]
        return np.concatenate(pieces).astype(np.float32)

    def _stage(self) -> Routine:
        code, source, target, rows = staging.stage_routine("copy_rows")
        x, channels, zero = self.conv.x, self.conv.channels, code.number(0)
        before = min(x.pad, x.span(x.outputs))
        present = min(x.inputs, x.span(x.outputs) - before)
        with code.repeat(rows):
            for pixels, step in ((before, 0), (present, 4), (x.span(x.outputs) - before - present, 0)):
                with code.repeat(pixels * channels):
                    code.store("str", code.do("ldr", source) if step else zero, target)
                    code.advance(source, step)
                    code.advance(target, 4)
            code.advance(source, 4 * (x.inputs - present) * channels)
        return code

    def _compute(self, height: int, block: tuple[int, int] | None = None) -> Routine:
        conv, (most_pixels, most_filters) = self.conv, block or self.block
        code = Routine("float_convolve", unroll_budget(conv.macs * MAC_CYCLES, self.target))
        staged, stream, out = code.source("staged"), code.source("weights"), code.target("out")
        width, lines = self._width(height), 1 if self.is_flat else height
        line_pitch = conv.y.stride * self.pitch
        with code.repeat(self.groups):
            for count, filters in staging.blocks_of(self.per_group, most_filters):
                with code.repeat(count):
                    with code.repeat(lines):
                        for blocks, pixels in staging.blocks_of(width, most_pixels):
                            with code.repeat(blocks):
                                self._block(code, staged, stream, out, pixels, filters)
                        code.advance(staged, line_pitch - width * self.pixel_step)
                    code.advance(staged, 4 * filters * self.by_channel - lines * line_pitch)
                    code.advance(out, 4 * (filters - lines * width * len(conv.weights)))
                    code.advance(stream, 4 * filters * (1 + conv.weights[0].size))
            code.advance(staged, 4 * conv.group_channels)
        return code

    def _block(
        self, code: Routine, staged: Variable, stream: Variable, out: Variable, pixels: int, filters: int
    ) -> None:
        conv, x, y, depth = self.conv, self.conv.x, self.conv.y, self.conv.group_channels
        places = [(pixel, lane) for pixel in range(pixels) for lane in range(filters)]
        # Two pixels by two filters take one pair of each. The side with fewer pairs stays in registers.
        outer = int(filters > pixels)
        order = sorted(places, key=lambda place: (place[outer] // 2, place[1 - outer] // 2))

        def multiply(offsets: list[int]) -> None:
            """Of the taps at these distances in the staged rows."""
            steps = [(tap, pixel, lane) for tap in range(len(offsets)) for pixel, lane in order]
            products = [
                (
                    pixel * filters + lane,
                    (staged, offsets[tap] + pixel * self.pixel_step + 4 * lane * self.by_channel),
                    (stream, 4 * (tap * filters + lane)),
                )
                for tap, pixel, lane in steps
            ]
            multiply_floats(code, products, len(places), in_pairs=self.target.core.issue_width > 1)
            code.advance(stream, 4 * len(offsets) * filters)

        straight = min(
            max(unroll_budget(conv.macs * MAC_CYCLES) // TAP_INSTRUCTIONS, x.taps), MOST_STRAIGHT_TAPS
        )
        together = x.taps if x.taps * depth <= straight else 1  # columns of the window
        column_bytes = x.dilation * self.pixel_bytes
        clear_sums(code, len(places))
        with code.repeat(y.taps):
            with code.repeat(x.taps // together):
                for count, channels in staging.blocks_of(depth, straight):
                    with code.repeat(count):
                        multiply([k * column_bytes + 4 * c for k in range(together) for c in range(channels)])
                        code.advance(staged, 4 * channels)
                code.advance(staged, together * column_bytes - 4 * depth)
            code.advance(staged, y.dilation * self.pitch - x.taps * column_bytes)
        for lane in range(filters):
            bias = len(places) + lane % 2
            code.set_float(bias, "vldr", stream, n=4 * lane)
            for total in range(lane, len(places), filters):
                code.set_float(total, "vadd", code.float_register(total), code.float_register(bias))
        results = [
            (code.float_register(at), (out, 4 * (pixel * len(conv.weights) + lane)))
            for at, (pixel, lane) in enumerate(places)
        ]
        store_activated(code, conv.op.option("fused_activation_function"), results)
        code.advance(stream, -4 * filters * conv.weights[0].size)
        code.advance(staged, pixels * self.pixel_step - y.taps * y.dilation * self.pitch)
        code.advance(out, 4 * pixels * len(conv.weights))
