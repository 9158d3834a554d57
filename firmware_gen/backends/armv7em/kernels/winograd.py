"""Exact Winograd convolution down the rows: m output rows from m + r - 1 products, in place of m * r.

The staged rows are transformed where they lie. Each is then convolved along its length with one transformed
row of weights, so the kernel's width, stride and dilation do not matter. A stride down the rows splits
the taps into phases, which count as further channels.

Transformed weights take four times the bytes. So they are made afresh for each pair of filters in each band,
unless they can lie in TCM or stay in the cache. Sums wrap on the way, and only the final ones must fit.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from ....layer import ANYWHERE, Layer, Sweep, Variant
from ....targets.target import Target
from ..asm.routine import Routine
from ..asm.statements import Variable
from . import staging
from .geometry import Convolution
from .outputs import Ending, unchanged
from .products import MAC_CYCLES, unroll_budget
from .requantize import Requantizer
from .staging import Bands
from .transforms import LOW_SIGN, Transforms, transform_halves, transform_products
from .wide_rows import WideRows

UNITS = 4  # pixels or tiles in a block, beside two filters
SUMS_BYTES = 8 * UNITS  # of a block, at one point
HELD_TAPS = 3  # with more, there are no registers to keep their words for the second filter
LONGEST_LOOP = 512  # instructions


@dataclass
class Winograd:
    """A pair of filters is a header (factors, then each filter's seed and parameters) and its weights.

    The members that are not private are those that differ where the columns are transformed too.
    """

    target: Target
    conv: Convolution
    matrices: Transforms
    requantizer: Requantizer
    lanes: np.ndarray  # the filter in each; an odd one out is repeated

    extra_code_bytes = 2500  # about, over a direct kernel's
    width = column_points = lines = 1  # the pixels and the points of a unit; rows of units in a band
    column_gain = centre = lead_bytes = 0  # `centre` is taken off the inputs; bytes before the sums
    staged_as_numbers = False

    def __post_init__(self) -> None:
        conv, y = self.conv, self.conv.y
        (self.row_points, self.height), self.taps = (
            self.matrices.outputs.shape,
            self.matrices.weights.shape[1],
        )
        self.points = self.row_points * self.column_points
        padded = replace(y, taps=self.taps * y.stride)
        self.bands = Bands(padded, self.lines * self.height, conv.row_bytes, mixes_rows=True)
        self.window = self.staged.window(y.stride, spacing=1)
        self.factors = self.matrices.distinct_factors
        self.header_bytes = 4 * len(self.factors) + 2 * (4 + self.requantizer.parameter_bytes)
        self.pair_bytes = self.header_bytes + 8 * self.points * self.window.steps
        self.stored_bytes = len(self.lanes) // 2 * self.pair_bytes
        self.sums_bytes = self.lead_bytes + SUMS_BYTES * self.points

    @cached_property
    def staged(self) -> WideRows:
        return WideRows(self.conv, self.row_points * self.conv.y.stride)

    @cached_property
    def _stored_cycles(self) -> float:
        conv, core, bands, size = self.conv, self.target.core, self.bands, self.staged.size
        calls = self.lines * self.row_points * conv.y.stride / bands.rows  # lines share some rows
        cycles = bands.cycles(core, self.staged.stage_routine(), size, calls)
        cycles += bands.count * self._transform_rows().cycles(core)
        cycles += bands.missed_cycles(self.target, size, passes=len(self.lanes) // 2)
        for count, filters in staging.blocks_of(len(conv.weights), 2):
            cycles += count * bands.compute_cycles(core, lambda rows, n=filters: self._compute(rows, n))
        return cycles

    def variant(self, is_stored: bool) -> Variant:
        conv, bands, pairs = self.conv, self.bands, len(self.lanes) // 2
        band_bytes = bands.height * conv.x.outputs * len(conv.weights)
        expanding = 0 if is_stored else bands.count * pairs * self._expand().cycles(self.target.core)
        variant = Variant(
            conv.op,
            lambda: self._build(is_stored),
            {conv.op.input(): bands.sweep},
            {conv.op.output: Sweep(band_bytes, band_bytes)},
            cycles=int(self._stored_cycles + expanding),
            bands=bands.count,
            rows=bands.height,
            scratch_bytes=self.staged.size + self.sums_bytes + (0 if is_stored else self.pair_bytes),
            weight_bytes=self.stored_bytes if is_stored else conv.weights.size + pairs * self.header_bytes,
            extra_flash_bytes=self.extra_code_bytes + (self.stored_bytes - conv.weights.size) * is_stored,
            spends_ram=self.width > 1,
            overlap_period=ANYWHERE,
        )
        return conv.outputs.completed(variant)

    def _build(self, is_stored: bool) -> Layer:
        layer, op, bands = Layer(), self.conv.op, self.bands
        stream = self._stream(is_stored)
        passes = bands.count * (-(-self.conv.x.outputs // (UNITS * self.width)) if is_stored else 1)
        weights = layer.constant(stream, "weights", bytes_read=stream.nbytes * passes)
        bands.write_start(layer, self.conv.zero_point - self.centre, self.staged.size)
        stage = layer.call(self.staged.stage_routine(), bands.count * self.lines)
        for line in range(self.lines):
            part = range(line * self.height, line * self.height + self.row_points * self.conv.y.stride)
            to = line * self.staged.pitch // (self.column_points * self.lines)
            layer.add_code(
                bands.stage_call(layer, stage, *layer.read_ring(op.input()), self.staged.pitch, part, to)
            )
        layer.add_code(f"{layer.call(self._transform_rows(), bands.count)}(scratch);")
        first, sums = 0, f"scratch + {self.staged.size}"
        for count, filters in staging.blocks_of(len(self.conv.weights), 2):
            pair, steps = f"{weights} + pair * {stream.shape[1]}u", []
            if not is_stored:
                expanded = f"{sums} + {self.sums_bytes}"
                steps.append(f"{layer.call(self._expand(), count * bands.count)}({pair}, {expanded});")
                pair = expanded
            arguments = f"scratch, {pair}, {sums}, {self.conv.outputs.arguments(layer, ' + 2 * pair')}"
            steps.append(
                bands.compute_call(layer, lambda rows, n=filters: self._compute(rows, n), arguments, count)
            )
            body = "".join(f"    {step}\n" for step in steps)
            layer.add_code(f"for (uint32_t pair = {first}; pair < {first + count}; pair++) {{\n{body}}}")
            first += count
        return layer

    def _stream(self, is_stored: bool) -> np.ndarray:
        """[pair, word]"""
        weights, pairs = self.conv.weights[self.lanes], len(self.lanes) // 2
        by_tap = np.stack([self.window.taps(part) for part in self.split_taps(weights)], axis=-1)
        taps = by_tap.reshape(pairs, 2, self.window.steps, 2, -1).astype(
            np.int64
        )  # [.., filter, step, half, tap]
        if is_stored:
            words = (taps @ self.weight_matrix().T).transpose(0, 2, 4, 1, 3).astype("<i2", "C")
        else:
            taps[:, :, :, 1] -= taps[:, :, :, 0] < 0  # so that SXTB16 gives low + 65536 * high as a number
            words = taps.transpose(0, 2, 4, 3, 1).astype(np.int8, "C")
        seeds = self.requantizer.seeds + (self.centre * weights.sum((1, 2, 3), np.int64) << self._gain)
        ends = np.column_stack([seeds, self.requantizer.parameters]).reshape(pairs, -1)
        header = np.hstack([np.tile(self.factors, (pairs, 1)), ends]).astype(np.uint32)
        return np.hstack([header, words.reshape(pairs, -1).view("<u4")])

    @property
    def _gain(self) -> int:
        return self.matrices.gain + self.column_gain

    def split_taps(self, weights: np.ndarray) -> list[np.ndarray]:
        """The parts of the filters that the transform mixes."""
        padded = np.pad(weights, [(0, 0), (0, -weights.shape[1] % self.conv.y.stride), (0, 0), (0, 0)])
        return np.split(padded, self.taps, axis=1)

    def weight_matrix(self) -> np.ndarray:
        return self.matrices.weights

    def _transform_rows(self) -> Routine:
        code = Routine("transform_rows", staging.STAGE_BUDGET)
        rows, spacing = code.target("rows"), self.conv.y.stride * self.staged.pitch
        with code.repeat(spacing // 4):
            values = [code.do("ldr", rows, n=point * spacing) for point in range(self.row_points)]
            if not self.staged_as_numbers:
                values = [code.do("eor_n", word, n=LOW_SIGN) for word in values]
            transform_halves(
                code,
                self.matrices.inputs,
                values,
                0 if self.staged_as_numbers else LOW_SIGN,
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
        taps = self.weight_matrix().shape[1]
        with code.repeat(self.window.steps):
            words: list[Variable] = []
            for widen in ("sxtb16", "sxtb16_odd"):
                if not words or taps > HELD_TAPS:
                    words = [code.do("ldr", source, n=4 * tap) for tap in range(taps)]
                values = [code.do(widen, word) for word in words]
                values[0] = code.add_number(values[0], LOW_SIGN)  # most points take the first tap once
                self.transform_taps(code, values, target)
                code.advance(target, 4)
            code.advance(source, 4 * taps)
            code.advance(target, 8 * self.points - 8)
        return code

    def transform_taps(self, code: Routine, values: list[Variable], target: Variable) -> None:
        """The first of the values has a bias."""
        biases = [LOW_SIGN] + [0] * (self.taps - 1)
        transform_halves(
            code, self.matrices.weights, values, biases, lambda at, x: code.store("str", x, target, 8 * at)
        )

    def _compute(self, rows: int, filters: int) -> Routine:
        conv = self.conv
        budget = min(unroll_budget(conv.macs * MAC_CYCLES), LONGEST_LOOP)
        code = Routine("winograd", budget * 5 // 4 if conv.residual else budget)  # so that as much unrolls
        staged, stream = code.source("staged"), code.source("weights")
        sums = code.target("sums", cold=True)
        out, ending = conv.outputs.declare(code)
        lines, pixel_bytes = -(-rows // self.height), len(conv.weights)
        for blocks, pixels in staging.blocks_of(conv.x.outputs, UNITS * self.width):
            across = -(-pixels // self.width)
            with code.repeat(blocks):
                code.advance(sums, self.lead_bytes)
                self._multiply(code, staged, stream, sums, lines * across, filters)
                code.advance(sums, -self.lead_bytes)
                code.fence()
                self.transform_columns(code, sums, lines * across, filters)
                for count, height in staging.blocks_of(rows, self.height):
                    with code.repeat(count):
                        with code.repeat(pixels):
                            self._finish(code, stream, sums, out, ending, filters, height)
                        code.advance(sums, 8 * (across * self.width - pixels))
                        code.advance(out, (height * conv.x.outputs - pixels) * pixel_bytes)
                code.advance(sums, -8 * lines * across * self.width)
                code.advance(out, (pixels - rows * conv.x.outputs) * pixel_bytes)
                code.advance(staged, 2 * across * self.staged.pixel_values)
        return code

    def _multiply(
        self, code: Routine, staged: Variable, stream: Variable, sums: Variable, units: int, filters: int
    ) -> None:
        """Each point's products, as sums [point, unit, filter]."""
        spacing, step_bytes = self.conv.y.stride * self.staged.pitch // self.column_points, 8 * self.points

        def step() -> None:
            weights = cache(lambda lane: code.do("ldr", stream, n=self.header_bytes + 4 * lane))
            for unit, by_filter in enumerate(totals):
                values = self.staged.load(code, staged, unit)
                for lane, total in enumerate(by_filter):
                    code.update(total, "smlad", values, weights(lane), total)
            code.advance(stream, step_bytes)

        with code.repeat(self.points):
            zero = code.number(0)
            totals = [[code.do("mov", zero) for _ in range(filters)] for _ in range(units)]
            self.window.walk(code, staged, step)
            for unit, by_filter in enumerate(totals):
                for lane, total in enumerate(by_filter):
                    code.store("str", total, sums, 8 * unit + 4 * lane)
            code.advance(staged, spacing)
            code.advance(stream, 8 - step_bytes * self.window.steps)
            code.advance(sums, SUMS_BYTES)
        code.advance(staged, -self.points * spacing)
        code.advance(stream, -step_bytes)
        code.advance(sums, -SUMS_BYTES * self.points)

    def transform_columns(self, code: Routine, sums: Variable, units: int, filters: int) -> None:
        """Leave sums [row point, pixel, filter], which those of single pixels are already."""

    def _finish(
        self,
        code: Routine,
        stream: Variable,
        sums: Variable,
        out: Variable,
        ending: Ending,
        filters: int,
        rows: int,
    ) -> None:
        """One column of outputs."""
        row_bytes = self.conv.x.outputs * len(self.conv.weights)
        # An ending has constants to load, so it takes both filters at once.
        for lanes in [[lane] for lane in range(filters)] if ending is unchanged else [range(filters)]:
            values = [value for lane in lanes for value in self._results(code, stream, sums, lane, rows)]
            offsets = [lane + row * row_bytes for lane in lanes for row in range(rows)]
            for value, offset in zip(ending(values, offsets), offsets, strict=True):
                code.store("strb", value, out, offset)
        code.advance(sums, 8)
        code.advance(out, len(self.conv.weights))

    def _results(
        self, code: Routine, stream: Variable, sums: Variable, lane: int, rows: int
    ) -> list[Variable]:
        own = 4 * len(self.factors) + lane * (4 + self.requantizer.parameter_bytes)
        totals = transform_products(
            code,
            self.matrices,
            lambda point: code.do("ldr", sums, n=SUMS_BYTES * self.column_points * point + 4 * lane),
            lambda index: code.do("ldr", stream, n=4 * index),
            rows,
            seed=lambda: code.do("ldr", stream, n=own),
        )
        parameters = self.requantizer.load(code, stream, own + 4)
        return [self.requantizer.apply_loaded(code, [total], parameters, self._gain)[0] for total in totals]
