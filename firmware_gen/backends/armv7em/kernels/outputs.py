"""Where a layer's results go: straight to its output, or through the ADD or SUB that is fused into it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .....convert.graph.ir import Op, Tensor
from ....layer import Layer, Variant
from ..asm.routine import Routine
from ..asm.statements import Variable
from .addition import SumLine, fit_plain_sum

# From a layer's own results, and how far each lies from the pointer to the output, to the values to store.
Ending = Callable[[list[Variable], Sequence[int]], list[Variable]]


def unchanged(values: list[Variable], _offsets: Sequence[int]) -> list[Variable]:
    return values


@dataclass(frozen=True)
class Outputs:
    tensor: Tensor

    def declare(self, code: Routine) -> tuple[Variable, Ending]:
        """Add the parameters that `arguments` gives."""
        return code.target("out", cold=True), unchanged

    def arguments(self, layer: Layer, offset: str = "") -> str:
        """`offset` is C that moves a pointer on."""
        return layer.write(self.tensor) + offset

    def completed(self, variant: Variant) -> Variant:
        """With whatever else its kernel reads."""
        return variant


@dataclass(frozen=True)
class Residual(Outputs):
    """The layer's results are rounded and clamped as ever, so the sum has the bits of the two operators."""

    other: Tensor
    line: SumLine  # its first factor is for the layer's results

    @staticmethod
    def of(addition: Op, other: Tensor) -> "Residual | None":
        if (line := fit_plain_sum(addition)) is None:
            return None
        factors = line.factors if other is addition.input(1) else line.factors[::-1]
        return Residual(addition.output, other, replace(line, factors=factors))

    def declare(self, code: Routine) -> tuple[Variable, Ending]:
        out, _ = super().declare(code)
        other, terms = code.source("other", cold=True), code.source("terms", cold=True)
        code.move_together(out, other)

        def add(values: list[Variable], offsets: Sequence[int]) -> list[Variable]:
            """One factor at a time, since the values fill most of the registers."""
            factor, constant = code.do("ldr", terms), code.do("ldr", terms, n=8)
            sums = [code.do("mla", value, factor, constant) for value in values]
            factor = code.do("ldr", terms, n=4)
            sums = [
                code.do("mla", code.do("ldrsb", other, n=offset), factor, total)
                for total, offset in zip(sums, offsets, strict=True)
            ]
            return [self.line.clamp.apply(code, total, self.line.shift) for total in sums]

        return out, add

    def arguments(self, layer: Layer, offset: str = "") -> str:
        """The factors are data, so that layers of one shape can share their code."""
        terms = np.array([*self.line.factors, self.line.offset], np.int32)
        table = layer.constant(terms, "terms", bytes_read=self.tensor.size)
        return f"{super().arguments(layer, offset)}, {layer.read(self.other)}{offset}, {table}"

    def completed(self, variant: Variant) -> Variant:
        reads = variant.reads | {self.other: variant.writes[self.tensor]}
        return replace(variant, reads=reads, read_in_step=self.other)
