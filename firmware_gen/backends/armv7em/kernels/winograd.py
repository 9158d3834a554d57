"""Exact Winograd convolution down the rows: m output rows from m + r - 1 products, in place of m * r.

The staged rows are transformed where they lie. Each is then convolved along its length with one transformed
row of weights, so the kernel's width, stride and dilation do not matter. A stride down the rows splits
the taps into phases, which count as further channels.

Transformed weights take four times the bytes. So they are made afresh for each pair of filters in each band,
unless they can lie in TCM or stay in the cache. Sums wrap on the way, and only the final ones must fit.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ....layer import ANYWHERE, Layer, Sweep, Variant
from ....targets.target import Target
from ..asm.routine import Routine
from ..asm.statements import Variable
from . import staging
from .geometry import Convolution
from .products import MAC_CYCLES, unroll_budget
from .requantize import Requantizer, find_requantizer
from .staging import Bands
from .transforms import LOW_SIGN, Transforms, combine, transform_halves, transforms
from .wide_rows import WideRows

PRODUCT_COUNTS = (4, 6, 8)
PIXELS = 4  # in a block, beside two filters
HELD_TAPS = 3  # with more, there are no registers to keep their words for the second filter
FEWEST_STEPS = 6  # in a product; with fewer, the transforms cost more than they save
LONGEST_LOOP = 512  # instructions
EXTRA_CODE_BYTES = 2500  # about, over a direct kernel's
FLASH_BYTE_CYCLES = 10  # of QSPI


def winograd_variants(conv: Convolution, target: Target, direct_cycles: int) -> list[Variant]:
    """Only those that beat `direct_cycles`, even if each band reads the weights again from flash."""
    y, taps = conv.y, -(-conv.y.taps // conv.y.stride)
    if conv.item > 1 or conv.groups > 1 or y.dilation > 1 or taps < 2 or conv.x.outputs < 2:
        return []
    if (
        conv.weights.min() < -127
        or conv.weights.max() > 127
        or y.stride * conv.weights[0, 0].size < 2 * FEWEST_STEPS
    ):
        return []
    lanes = np.minimum(np.arange(len(conv.weights) + len(conv.weights) % 2), len(conv.weights) - 1)
    requantizer_for = cache(lambda gain: find_requantizer(conv.scaling.select(lanes), gain))
    found = []
    for height in (count - taps + 1 for count in PRODUCT_COUNTS):
        if not 2 <= height <= y.outputs:
            continue
        matrices = transforms(height, taps)
        if _fits_halfwords(matrices, conv) and (requantizer := requantizer_for(matrices.gain)):
            kernel = _Winograd(target, conv, matrices, requantizer, lanes)
            found.append(kernel.variant(is_stored=False))
            # It shares the cache with its neighbours' weights.
            if target.weights_in_tcm or kernel.stored_bytes <= target.chip.data_cache.useful_bytes // 2:
                found.append(kernel.variant(is_stored=True))
    refetches = not target.weights_in_tcm and conv.weights.size > target.chip.data_cache.useful_bytes
    band_cycles = refetches * conv.weights.size * FLASH_BYTE_CYCLES
    return [each for each in found if each.cycles + (each.bands - 1) * band_cycles < direct_cycles]


def _fits_halfwords(matrices: Transforms, conv: Convolution) -> bool:
    largest = ((matrices.inputs, 255 if conv.op.input().dtype == np.uint8 else 128), (matrices.weights, 128))
    return all(value * abs(matrix).sum(1).max() < LOW_SIGN for matrix, value in largest)


@dataclass
class _Winograd:
    """A pair of filters is a header (factors, then each filter's seed and parameters) and its weights."""

    target: Target
    conv: Convolution
    matrices: Transforms
    requantizer: Requantizer
    lanes: np.ndarray  # the filter in each; an odd one out is repeated

    def __post_init__(self) -> None:
        conv, y = self.conv, self.conv.y
        (self.points, self.height), self.taps = self.matrices.outputs.shape, self.matrices.weights.shape[1]
        padded = replace(y, taps=self.taps * y.stride)
        self.bands = Bands(padded, self.height, conv.x.inputs * conv.channels, mixes_rows=True)
        self.staged = WideRows(conv, self.bands.rows)
        self.window = self.staged.window(y.stride, spacing=1)
        self.factors = [self.matrices.factors[point] for point in (0, 1, *range(2, self.points, 2))]
        self.header_bytes = 4 * len(self.factors) + 2 * (4 + self.requantizer.parameter_bytes)
        self.pair_bytes = self.header_bytes + 8 * self.points * self.window.steps
        self.stored_bytes = len(self.lanes) // 2 * self.pair_bytes
        self.sums_bytes = 8 * PIXELS * self.points

    def variant(self, is_stored: bool) -> Variant:
        conv, core, bands, pairs = self.conv, self.target.core, self.bands, len(self.lanes) // 2
        band_bytes = self.height * conv.x.outputs * len(conv.weights)
        each_band = self._transform_rows().cycles(core) + (
            0 if is_stored else pairs * self._expand().cycles(core)
        )
        cycles = bands.cycles(core, self.staged.stage_routine(), self.staged.size) + bands.count * each_band
        for count, filters in staging.blocks_of(len(conv.weights), 2):
            cycles += count * bands.compute_cycles(core, lambda rows, n=filters: self._compute(rows, n))
        return Variant(
            conv.op,
            lambda: self._build(is_stored),
            {conv.op.input(): bands.sweep},
            {conv.op.output: Sweep(band_bytes, band_bytes)},
            cycles=int(cycles),
            bands=bands.count,
            rows=self.height,
            scratch_bytes=self.staged.size + self.sums_bytes + (0 if is_stored else self.pair_bytes),
            weight_bytes=self.stored_bytes if is_stored else conv.weights.size + pairs * self.header_bytes,
            extra_flash_bytes=EXTRA_CODE_BYTES + (self.stored_bytes - conv.weights.size) * is_stored,
            overlap_period=ANYWHERE,
        )

    def _build(self, is_stored: bool) -> Layer:
        layer, op, bands = Layer(), self.conv.op, self.bands
        stream = self._stream(is_stored)
        passes = bands.count * (-(-self.conv.x.outputs // PIXELS) if is_stored else 1)
        weights = layer.constant(stream, "weights", bytes_read=stream.nbytes * passes)
        bands.write_start(layer, op.input().zero_point, self.staged.size)
        stage = layer.call(self.staged.stage_routine(), bands.count)
        layer.add_code(bands.stage_call(layer, stage, *layer.read_ring(op.input()), self.staged.pitch))
        layer.add_code(f"{layer.call(self._transform_rows(), bands.count)}(scratch);")
        first, sums = 0, f"scratch + {self.staged.size}"
        for count, filters in staging.blocks_of(len(self.conv.weights), 2):
            pair, steps = f"{weights} + pair * {stream.shape[1]}u", []
            if not is_stored:
                expanded = f"{sums} + {self.sums_bytes}"
                steps.append(f"{layer.call(self._expand(), count * bands.count)}({pair}, {expanded});")
                pair = expanded
            arguments = f"scratch, {pair}, {sums}, {layer.write(op.output)} + 2 * pair"
            steps.append(
                bands.compute_call(layer, lambda rows, n=filters: self._compute(rows, n), arguments, count)
            )
            body = "".join(f"    {step}\n" for step in steps)
            layer.add_code(f"for (uint32_t pair = {first}; pair < {first + count}; pair++) {{\n{body}}}")
            first += count
        return layer

    def _stream(self, is_stored: bool) -> np.ndarray:
        """[pair, word]"""
        weights, stride, pairs = self.conv.weights[self.lanes], self.conv.y.stride, len(self.lanes) // 2
        padded = np.pad(weights, [(0, 0), (0, -weights.shape[1] % stride), (0, 0), (0, 0)])
        by_tap = np.stack([self.window.taps(rows) for rows in np.split(padded, self.taps, axis=1)], axis=-1)
        taps = by_tap.reshape(pairs, 2, -1, 2, self.taps).astype(np.int64)  # [pair, filter, step, half, tap]
        if is_stored:
            words = (taps @ self.matrices.weights.T).transpose(0, 2, 4, 1, 3).astype("<i2", "C")
        else:
            taps[:, :, :, 1] -= taps[:, :, :, 0] < 0  # so that SXTB16 gives low + 65536 * high as a number
            words = taps.transpose(0, 2, 4, 3, 1).astype(np.int8, "C")
        ends = np.column_stack([self.requantizer.seeds, self.requantizer.parameters]).reshape(pairs, -1)
        header = np.hstack([np.tile(self.factors, (pairs, 1)), ends]).astype(np.uint32)
        return np.hstack([header, words.reshape(pairs, -1).view("<u4")])

    def _transform_rows(self) -> Routine:
        code = Routine("transform_rows", staging.STAGE_BUDGET)
        rows, spacing = code.target("rows"), self.conv.y.stride * self.staged.pitch
        with code.repeat(spacing // 4):
            words = [code.do("ldr", rows, n=point * spacing) for point in range(self.points)]
            values = [code.do("eor_n", word, n=LOW_SIGN) for word in words]
            transform_halves(
                code,
                self.matrices.inputs,
                values,
                LOW_SIGN,
                lambda at, x: code.store("str", x, rows, at * spacing),
            )
            code.advance(rows, 4)
        return code

    def _expand(self) -> Routine:
        """A pair of filters from bytes [step, tap, half, filter] to halfwords [step, point, filter, half]."""
        code = Routine("transform_weights", unroll_budget=256)
        source, target = code.source("from"), code.target("to")
        with code.repeat(self.header_bytes // 4):
            code.store("str", code.do("ldr", source), target)
            code.advance(source, 4)
            code.advance(target, 4)
        with code.repeat(self.window.steps):
            words: list[Variable] = []
            for widen in ("sxtb16", "sxtb16_odd"):
                if not words or self.taps > HELD_TAPS:
                    words = [code.do("ldr", source, n=4 * tap) for tap in range(self.taps)]
                values = [code.do(widen, word) for word in words]
                transform_halves(
                    code, self.matrices.weights, values, 0, lambda at, x: code.store("str", x, target, 8 * at)
                )
                code.advance(target, 4)
            code.advance(source, 4 * self.taps)
            code.advance(target, 8 * self.points - 8)
        return code

    def _compute(self, rows: int, filters: int) -> Routine:
        code = Routine("winograd", min(unroll_budget(self.conv.macs * MAC_CYCLES), LONGEST_LOOP))
        staged, stream = code.source("staged"), code.source("weights")
        sums, out = code.target("sums", cold=True), code.target("out", cold=True)
        for blocks, pixels in staging.blocks_of(self.conv.x.outputs, PIXELS):
            with code.repeat(blocks):
                self._multiply(code, staged, stream, sums, pixels, filters)
                code.fence()
                with code.repeat(pixels):
                    for lane in range(filters):
                        self._finish(code, stream, sums, out, lane, rows)
                    code.advance(sums, 8)
                    code.advance(out, len(self.conv.weights))
                code.advance(sums, -8 * pixels)
                code.advance(staged, 2 * pixels * self.staged.pixel_values)
        return code

    def _multiply(
        self, code: Routine, staged: Variable, stream: Variable, sums: Variable, pixels: int, filters: int
    ) -> None:
        """Each point's products, as sums [point, pixel, filter]."""
        spacing, step_bytes = self.conv.y.stride * self.staged.pitch, 8 * self.points

        def step() -> None:
            weights = cache(lambda lane: code.do("ldr", stream, n=self.header_bytes + 4 * lane))
            for pixel, by_filter in enumerate(totals):
                values = self.staged.load(code, staged, pixel)
                for lane, total in enumerate(by_filter):
                    code.update(total, "smlad", values, weights(lane), total)
            code.advance(stream, step_bytes)

        with code.repeat(self.points):
            zero = code.number(0)
            totals = [[code.do("mov", zero) for _ in range(filters)] for _ in range(pixels)]
            self.window.walk(code, staged, step)
            for pixel, by_filter in enumerate(totals):
                for lane, total in enumerate(by_filter):
                    code.store("str", total, sums, 8 * pixel + 4 * lane)
            code.advance(staged, spacing)
            code.advance(stream, 8 - step_bytes * self.window.steps)
            code.advance(sums, 8 * PIXELS)
        code.advance(staged, -self.points * spacing)
        code.advance(stream, -step_bytes)
        code.advance(sums, -self.sums_bytes)

    def _finish(
        self, code: Routine, stream: Variable, sums: Variable, out: Variable, lane: int, rows: int
    ) -> None:
        """One filter's outputs at one pixel. The points 1 and -1 reach each once, and carry the seed."""
        own = 4 * len(self.factors) + lane * (4 + self.requantizer.parameter_bytes)

        def product(point: int) -> Variable:
            return code.do("ldr", sums, n=8 * PIXELS * point + 4 * lane)

        def factor(point: int) -> Variable:
            return code.do("ldr", stream, n=4 * (point if point < 2 else 1 + point // 2))

        totals: list[Variable] = []
        for point in range(2, self.points, 2):
            plus, minus, scale = product(point), product(point + 1), factor(point)
            parts = [code.do("add", plus, minus), code.do("sub", plus, minus)]
            if not totals:
                seed = code.do("ldr", stream, n=own)
                parts = [code.do("mla", part, scale, seed) for part in parts]
                totals = [parts[row % 2] for row in range(rows)]
                continue
            parts = [code.do("mul", part, scale) for part in parts]
            weights = self.matrices.outputs[point].tolist()
            totals = [
                combine(code, [(1, totals[row]), (weights[row], parts[row % 2])]) for row in range(rows)
            ]
        for point, row in ((0, 0), (1, self.height - 1)):
            if row < rows:
                totals[row] = code.do("mla", product(point), factor(point), totals[row])
        parameters = self.requantizer.load(code, stream, own + 4)
        row_bytes = self.conv.x.outputs * len(self.conv.weights)
        for row, total in enumerate(totals):
            (value,) = self.requantizer.apply_loaded(code, [total], parameters, self.matrices.gain)
            code.store("strb", value, out, lane + row * row_bytes)
