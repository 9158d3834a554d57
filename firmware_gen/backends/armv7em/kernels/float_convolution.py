"""Float convolutions and dense layers: blocks of sums that stay in the FPU's registers.

A multiply-accumulate issues beside no load, and loads pair only from the fourth in a row. So each block
uses a value for as many sums as it can, and loads its values in long runs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ....layer import ANYWHERE, Layer, Sweep, Variant
from ....targets.target import Target
from ..asm.routine import FLOAT_REGISTERS, Routine
from ..asm.statements import Variable
from . import staging
from .geometry import Convolution
from .products import unroll_budget
from .staging import Bands

BLOCKS = ((8, 2), (4, 6), (4, 4), (7, 3), (6, 3), (5, 4), (2, 8), (1, 16))  # pixels by filters
DEPTHWISE_BLOCKS = ((8, 2), (7, 2), (4, 4), (1, 8))
LONGEST_ROW = 12  # taps, which are straight code
MAC_CYCLES = 1.3  # a first guess, from which the layer's budget of code follows
LONGEST_LOOP = 512  # instructions
SIX = 0x40C00000

Factor = tuple[Variable, int]  # a pointer and an offset
Product = tuple[int, Factor, Factor]  # with the register of its sum


def takes_float(layer: Convolution) -> bool:
    is_clamp_cheap = layer.op.option("fused_activation_function") in ("NONE", "RELU", "RELU6")
    return is_clamp_cheap and layer.x.kernel <= LONGEST_ROW


def float_variants(layer: Convolution, target: Target) -> list[Variant]:
    if not takes_float(layer):
        return []
    heights = staging.candidate_heights(layer.y.outputs, is_column=layer.x.outputs == 1)
    return [_Blocked(target, layer, height).variant() for height in heights]


@dataclass
class _Blocked:
    """Rows are staged with their padding. Pixels lie an odd number of words apart, and so in both banks."""

    target: Target
    layer: Convolution
    height: int

    def __post_init__(self) -> None:
        layer, x, y = self.layer, self.layer.x, self.layer.y
        self.bands = Bands(y, self.height, 4 * x.inputs * layer.channels)
        self.pixel_bytes = 4 * (layer.channels | 1)
        self.pitch = x.span(x.outputs) * self.pixel_bytes
        self.is_column = x.span(x.outputs) == 1
        self.is_flat = self.is_column or y.kernel == x.kernel == y.stride == x.stride == 1
        self.pixel_step = (y if self.is_column else x).stride * self.pixel_bytes
        # A plain depthwise layer is one group, in which each filter reads a channel of its own.
        self.by_channel = layer.is_depthwise and len(layer.weights) == layer.channels
        self.groups = 1 if self.by_channel else layer.groups
        self.per_group = len(layer.weights) // self.groups
        blocks = {
            (min(pixels, self._width(self.height)), min(filters, self.per_group)): None
            for pixels, filters in (DEPTHWISE_BLOCKS if self.by_channel else BLOCKS)
        }
        self.block = min(blocks, key=lambda block: self._compute(self.height, block).cycles(self.target.core))

    def _width(self, height: int) -> int:
        return self.layer.x.outputs * (height if self.is_flat else 1)

    def variant(self) -> Variant:
        layer, core, bands = self.layer, self.target.core, self.bands
        band_bytes, size = 4 * self.height * layer.x.outputs * len(layer.weights), bands.rows * self.pitch
        return Variant(
            layer.op,
            self._build,
            {layer.op.input(): bands.sweep},
            {layer.op.output: Sweep(band_bytes, band_bytes)},
            cycles=int(bands.cycles(core, self._stage(), size) + bands.compute_cycles(core, self._compute)),
            bands=bands.count,
            rows=self.height,
            scratch_bytes=size,
            weight_bytes=layer.weights.nbytes,
            overlap_period=ANYWHERE,
        )

    def _build(self) -> Layer:
        layer, op, bands, stream = Layer(), self.layer.op, self.bands, self._stream()
        passes = self.layer.y.outputs * -(-self.layer.x.outputs // self.block[0])
        weights = layer.constant(stream, "weights", bytes_read=stream.nbytes * passes)
        bands.write_start(layer, 0, bands.rows * self.pitch)
        stage = layer.call(self._stage(), bands.count)
        layer.emit(bands.stage_call(layer, stage, *layer.read_ring(op.input()), self.pitch))
        layer.emit(bands.compute_call(layer, self._compute, f"scratch, {weights}, {layer.write(op.output)}"))
        return layer

    def _stream(self) -> np.ndarray:
        """Each block's biases, then its weights as [row, channel, column, filter]."""
        weights, bias = self.layer.weights, self.layer.op.optional_input(2)
        biases = bias.values.ravel() if bias else np.zeros(len(weights), np.float32)
        pieces = []
        for group in np.arange(len(weights)).reshape(self.groups, -1):
            for filters in np.split(group, range(self.block[1], len(group), self.block[1])):
                pieces += [biases[filters], weights[filters].transpose(1, 3, 2, 0).ravel()]
        return np.concatenate(pieces).astype(np.float32)

    def _stage(self) -> Routine:
        code, source, target, rows = staging.stage_routine("copy_rows")
        x, channels, zero = self.layer.x, self.layer.channels, code.number(0)
        before = min(x.pad, x.span(x.outputs))
        present = min(x.inputs, x.span(x.outputs) - before)
        with code.repeat(rows):
            for pixels, is_padding in (
                (before, True),
                (present, False),
                (x.span(x.outputs) - before - present, True),
            ):
                with code.repeat(pixels):
                    with code.repeat(channels):
                        code.store("str", zero if is_padding else code.do("ldr", source), target)
                        code.advance(source, 0 if is_padding else 4)
                        code.advance(target, 4)
                    code.advance(target, self.pixel_bytes - 4 * channels)
            code.advance(source, 4 * (x.inputs - present) * channels)
        return code

    def _compute(self, height: int, block: tuple[int, int] | None = None) -> Routine:
        layer, (most_pixels, most_filters) = self.layer, block or self.block
        code = Routine("float_convolve", min(unroll_budget(layer.macs * MAC_CYCLES), LONGEST_LOOP))
        staged, stream, out = code.source("staged"), code.source("weights"), code.target("out")
        width, lines = self._width(height), 1 if self.is_flat else height
        line_pitch = layer.y.stride * self.pitch
        with code.repeat(self.groups):
            for count, filters in staging.blocks_of(self.per_group, most_filters):
                with code.repeat(count):
                    with code.repeat(lines):
                        for blocks, pixels in staging.blocks_of(width, most_pixels):
                            with code.repeat(blocks):
                                self._block(code, staged, stream, out, pixels, filters)
                        code.advance(staged, line_pitch - width * self.pixel_step)
                    code.advance(staged, 4 * filters * self.by_channel - lines * line_pitch)
                    code.advance(out, 4 * (filters - lines * width * len(layer.weights)))
                    code.advance(stream, 4 * filters * (1 + layer.weights[0].size))
            code.advance(staged, 4 * layer.group_channels)
        return code

    def _block(
        self, code: Routine, staged: Variable, stream: Variable, out: Variable, pixels: int, filters: int
    ) -> None:
        layer, x, y = self.layer, self.layer.x, self.layer.y
        places = [(pixel, lane) for pixel in range(pixels) for lane in range(filters)]
        for index, (_, lane) in enumerate(places):
            code.set_float(index, "vldr", stream, n=4 * lane)
        code.advance(stream, 4 * filters)

        def value(pixel: int, lane: int, tap: int) -> Factor:
            return (
                staged,
                pixel * self.pixel_step + tap * x.dilation * self.pixel_bytes + 4 * lane * self.by_channel,
            )

        in_order = list(enumerate(places))
        if filters > pixels:  # the fewer factors are held, and the others pass by them
            in_order.sort(key=lambda place: place[1][1])
        products = [
            (index, value(pixel, lane, tap), (stream, 4 * (tap * filters + lane)))
            for tap in range(x.kernel)
            for index, (pixel, lane) in in_order
        ]
        if self.by_channel:  # a channel's values serve all its taps, and then no more
            products.sort(key=lambda product: places[product[0]][1])
        with code.repeat(y.kernel):
            with code.repeat(layer.group_channels):
                _multiply(code, products, first_free=len(places))
                code.advance(staged, 4)
                code.advance(stream, 4 * x.kernel * filters)
            code.advance(staged, y.dilation * self.pitch - 4 * layer.group_channels)
        store = _activation(code, layer.op.option("fused_activation_function"))
        for index, (pixel, lane) in enumerate(places):
            store(code.float_register(index), out, 4 * (pixel * len(layer.weights) + lane))
        code.advance(stream, -4 * filters * (1 + layer.weights[0].size))
        code.advance(staged, pixels * self.pixel_step - y.kernel * y.dilation * self.pitch)
        code.advance(out, 4 * pixels * len(layer.weights))


def _multiply(code: Routine, products: Sequence[Product], first_free: int) -> None:
    """When a factor is missing, all free registers are loaded with the next ones."""
    last_use = {factor: at for at, (_, *factors) in enumerate(products) for factor in factors}
    held: dict[Factor, int] = {}
    free = list(range(first_free, FLOAT_REGISTERS))
    for at, (total, *factors) in enumerate(products):
        if missing := [factor for factor in factors if factor not in held]:
            coming = list(dict.fromkeys(factor for _, *later in products[at:] for factor in later))
            while len(free) < len(missing):  # the value that is needed last makes room, and is loaded again
                free.append(held.pop(next(factor for factor in reversed(coming) if factor in held)))
            wanted = [factor for factor in coming if factor not in held][: len(free)]
            for pointer, offset in sorted(wanted, key=lambda factor: (factor[0].name, factor[1])):
                held[pointer, offset] = free.pop()
                code.set_float(held[pointer, offset], "vldr", pointer, n=offset)
        sources = [code.float_register(index) for index in (*(held[factor] for factor in factors), total)]
        code.set_float(total, "vfma", *sources)
        free += [held.pop(factor) for factor in factors if last_use[factor] == at]


def _activation(code: Routine, name: str) -> Callable[[Variable, Variable, int], None]:
    """Floats that are not negative compare as their bits do, and the M4 has no VMAXNM."""
    six = cache(lambda: code.number(SIX))

    def store(total: Variable, out: Variable, offset: int) -> None:
        if name == "NONE":
            return code.store("vstr", total, out, offset)
        bits = code.do("vmov", total)
        bits = code.do("bic_asr", bits, bits, n=31)
        if name == "RELU6":
            excess = code.do("sub", bits, six())
            bits = code.do("sub", bits, code.do("bic_asr", excess, excess, n=31))
        code.store("str", bits, out, offset)

    return store
