"""A sequence that is read where it lies, and the products that a block of outputs takes from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from ....int8_layers import Axis
from ..asm.routine import Routine
from ..asm.statements import Variable
from .geometry import Convolution
from .plane_rows import Halves, row_of_words

PERIOD = 4  # outputs, after which the values lie in their words as they did before


@dataclass(frozen=True)
class Windows:
    """Two values share a word, and an SMLAD if a window takes both. Columns count from a block's first."""

    conv: Convolution
    axis: Axis

    @property
    def spacing(self) -> int:
        """The bytes from one value to the next."""
        return self.conv.groups * self.conv.item

    @property
    def in_words(self) -> bool:
        """Whether whole words are loaded, so that a block must start on one."""
        return self.conv.groups == 1 and self.conv.load != "ldrb"

    def _columns(self, word: int) -> tuple[int, int]:
        if self.in_words and self.spacing == 1:  # as SXTB16 takes them
            return 2 * word - word % 2, 2 * word - word % 2 + 2
        return 2 * word, 2 * word + 1

    @cached_property
    def _period(self) -> tuple[list[Halves], list[tuple[str, int, int, int]]]:
        words = [self._columns(word) for word in range(self.axis.span(PERIOD) // 2 + 2)]
        row = row_of_words(self.axis, PERIOD, 0, words)
        return row.weight_words(), row.instructions(row.weight_words())

    @property
    def weight_words(self) -> list[Halves]:
        return self._period[0]

    def sums(
        self, code: Routine, source: Variable, outputs: range, seed: Variable, weights: Sequence[Variable]
    ) -> Iterator[Variable]:
        """`source` points to where the first output's window would start without padding."""
        axis, products = self.axis, self._period[1]
        makes_words = self.in_words or any(opcode == "smlad" for opcode, *_ in products)
        load = cache(lambda opcode, column: code.do(opcode, source, n=(column - axis.pad) * self.spacing))

        def value(column: int) -> Variable:
            if 0 <= outputs.start * axis.stride + column - axis.pad < axis.inputs:
                return load(self.conv.load, column)
            return code.number(self.conv.op.input().zero_point & 0xFFFF)

        @cache
        def pair(word: int, is_whole: bool) -> Variable:
            low, high = self._columns(word)
            if not self.in_words:
                return code.do("pkhbt", value(low), value(high)) if is_whole else value(low)
            if self.spacing == 2:
                return load("ldr", low)
            return code.do(("sxtb16", "sxtb16_odd")[word % 2], load("ldr", low - low % 4))

        for output in range(len(outputs)):
            total, start = seed, output // PERIOD * PERIOD * axis.stride // 2
            for opcode, _, word, index in (each for each in products if each[1] == output % PERIOD):
                low, high = self._columns(start + word)
                if makes_words:
                    factor = pair(start + word, self.in_words or high < axis.span(len(outputs)))
                else:
                    opcode, factor = f"smlab{opcode[-1]}", value(high if opcode[-2] == "t" else low)
                total = code.do(opcode, factor, weights[index], total)
            yield total
