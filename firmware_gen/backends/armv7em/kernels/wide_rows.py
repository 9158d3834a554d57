"""The rows of a convolution's input as halfwords in scratch memory, and how a window walks over them."""

from collections.abc import Callable
from math import prod

import numpy as np

from ....layer import round_up
from ..asm.routine import Routine
from ..asm.statements import Variable
from . import staging
from .any_sums import Accumulation
from .geometry import Convolution
from .quantize import Convert, Places, float_converter, split_reciprocal, stage_floats, store_halfwords


def stages_floats(conv: Convolution) -> bool:
    """Whether the QUANTIZE that is fused into the layer can be done as its rows are staged."""
    is_gapless = conv.groups == 1 and WideRows(conv, 1).depth == conv.channels
    return is_gapless and split_reciprocal(conv.layer.input().scale) is not None


class WideRows:
    """A staged row is its values with its padding.

    Every load must be aligned. Where a window can start at an odd halfword, a second copy follows that starts
    one value later. Where a window would have gaps of odd length, each group of channels is made even.
    """

    def __init__(self, conv: Convolution, rows: int) -> None:
        x, y = conv.x, conv.y
        self.conv = conv
        # In a column of single pixels the rows follow each other closely, and blocks run down them.
        self.is_column = x.inputs == x.span(x.outputs) == 1 and x.pad == 0
        has_gaps = conv.groups > 1 or (y if self.is_column else x).dilation > 1
        self.depth = round_up(conv.group_channels, 2 if has_gaps else 1)  # staged values of a group
        self.channels = conv.groups * self.depth
        self.in_quads = conv.item == 1 and conv.group_channels % 4 == 0 and not conv.quantize
        self.row_values = x.span(x.outputs) * self.channels
        self.pixel_values = (y if self.is_column else x).stride * self.channels
        self.copies = 1 + self.pixel_values % 2
        if self.is_column:
            self.pitch = 2 * self.row_values
            self.copy_offset = round_up(rows * self.pitch + 2)
            self.size = self.copies * self.copy_offset
        else:
            self.copy_offset = round_up(2 * self.row_values)
            self.pitch = self.copies * self.copy_offset
            self.size = rows * self.pitch

    def window(self, rows: int, spacing: int) -> "Window":
        """Over so many staged rows, `spacing` rows apart."""
        x = self.conv.x
        loops, run = [(rows, spacing * self.pitch), (x.taps, 2 * x.dilation * self.channels)], self.depth
        while loops and (loops[-1][0] == 1 or loops[-1][1] == 2 * run):
            run *= loops.pop()[0]
        return Window(self, loops, run)

    def load(self, code: Routine, staged: Variable, pixel: int) -> Variable:
        """Two values of a block's pixel, where `staged` points to those of its first."""
        start = pixel * self.pixel_values
        return code.do("ldr", staged, n=start // 2 * 4 + start % 2 * self.copy_offset)

    def stage_routine(self) -> Routine:
        code, source, target, rows = staging.stage_routine("widen")
        conv, x = self.conv, self.conv.x
        before = min(x.pad, x.span(x.outputs))
        present = min(x.inputs, x.span(x.outputs) - before)
        zero = staging.zero_pair(code, conv.zero_point)
        convert = conv.quantize and float_converter(conv.quantize, code)
        with code.repeat(rows):
            if convert:
                self._stage_floats(code, convert, source, target, zero, before, present)
            elif self.channels % 2 == 0:
                self._stage_pixels(code, source, target, zero, before, present)
            elif self.is_column:
                self._stage_halfwords(code, source, target)
            else:
                self._stage_pairs(code, source, target, zero, before * self.channels, present * self.channels)
        return code

    def _stage_pixels(
        self, code: Routine, source: Variable, target: Variable, zero: Variable, before: int, present: int
    ) -> None:
        conv, item = self.conv, self.conv.item

        def pad(pixels: int) -> None:
            with code.repeat(pixels * self.channels // 2):
                code.store("str", zero, target)
                code.advance(target, 4)

        pad(before)
        if self.in_quads:
            staging.widen_quads(code, source, target, present * conv.channels // 4)
        else:
            is_even = self.depth == conv.group_channels
            runs, length = (
                (1, present * conv.channels) if is_even else (present * conv.groups, self.depth - 1)
            )
            with code.repeat(runs):
                with code.repeat(length // 2):
                    is_a_word = item == 2 and is_even
                    pair = (
                        code.do("ldr", source)
                        if is_a_word
                        else staging.pack_items(code, source, conv.load, zero, 0, item)
                    )
                    code.store("str", pair, target)
                    code.advance(source, 2 * item)
                    code.advance(target, 4)
                if not is_even:  # the upper half meets a zero weight
                    code.store("str", code.do(conv.load, source), target)
                    code.advance(source, item)
                    code.advance(target, 4)
        pad(conv.x.span(conv.x.outputs) - before - present)
        code.advance(source, (conv.x.inputs - present) * conv.channels * item)

    def _stage_floats(
        self,
        code: Routine,
        convert: Convert,
        source: Variable,
        target: Variable,
        zero: Variable,
        before: int,
        present: int,
    ) -> None:
        """The second copy's first value lands at the end of the first copy, which is written later."""
        x, channels = self.conv.x, self.channels

        def places(pixel: int) -> Places:
            starts = [copy * (self.copy_offset - 2) for copy in range(self.copies)]
            return [(at, None if self.pitch % 4 else (at // 2 + pixel * channels) % 2) for at in starts]

        def pad(first: int, end: int) -> None:
            for count, together in staging.blocks_of((end - first) * channels, 4):
                with code.repeat(count):
                    store_halfwords(code, [zero] * together, target, places(first))
                    code.advance(target, 2 * together)

        pad(0, before)
        stage_floats(code, convert, source, target, present * channels, places(before))
        pad(before + present, x.span(x.outputs))
        code.advance(source, 4 * (x.inputs - present) * channels)
        code.advance(target, self.pitch - 2 * self.row_values)

    def _stage_halfwords(self, code: Routine, source: Variable, target: Variable) -> None:
        with code.repeat(self.channels):
            value = code.do(self.conv.load, source)
            for copy in range(self.copies):
                code.store("strh", value, target, copy * (self.copy_offset - 2))
            code.advance(source, self.conv.item)
            code.advance(target, 2)

    def _stage_pairs(
        self, code: Routine, source: Variable, target: Variable, zero: Variable, pad: int, present: int
    ) -> None:
        item = self.conv.item

        def pack(low: int | None, high: int | None) -> None:
            code.store("str", staging.pack_items(code, source, self.conv.load, zero, low, high), target)

        for copy in range(self.copies):
            runs = staging.pair_runs(-(-self.row_values // 2), pad - copy, present)
            staging.pack_pairs(code, source, target, runs, item, pack)
            code.advance(target, self.pitch // self.copies)
        code.advance(source, self.conv.x.inputs * self.channels * item)


class Window:
    """`loops` are (count, bytes a turn), and `run` counts the adjacent values that are read inside them."""

    def __init__(self, rows: WideRows, loops: list[tuple[int, int]], run: int) -> None:
        self._rows, self._run = rows, run
        self._loops = [*loops, (-(-run // 2), 4)]
        self.steps = int(np.prod([count for count, _ in self._loops]))  # of two values each

    def taps(self, weights: np.ndarray) -> np.ndarray:
        """[filter, tap] in the order of the staged values, from [filter, row, column, channel]."""
        even = np.pad(weights, [(0, 0)] * 3 + [(0, self._rows.depth - weights.shape[3])])
        runs = even.reshape(len(weights), -1, self._run)
        if self._rows.in_quads:
            runs = runs.reshape(len(runs), -1, 4)[:, :, staging.QUAD_ORDER]
        return np.pad(runs, ((0, 0), (0, 0), (0, self._run % 2))).reshape(len(runs), -1)

    def walk(
        self, code: Routine, staged: Variable, step: Callable[[], None], adding: Accumulation | None = None
    ) -> None:
        """`staged` points to each pair of values in turn as `step` is called, and ends where it began."""

        def nest(loops: list[tuple[int, int]]) -> None:
            (count, distance), *inner = loops

            def turn() -> None:
                if inner:
                    nest(inner)
                else:
                    step()
                code.advance(staged, distance)

            (adding or Accumulation(code)).repeat(count, 2 * prod(turns for turns, _ in inner), turn)
            code.advance(staged, -count * distance)

        nest(self._loops)
