"""Winograd's inner product, for a layer that uses each weight once: two steps share one SMLAD.

    x * v + y * w = (x + w) * (y + v) - x * y - v * w

SXTAB16 unpacks a weight and adds an input in one instruction. The products of inputs are the same for every
filter, and those of weights are constants, so both are taken off a sum before it starts. That serves the low
filter of a packed pair, as the high one needs no unpacking.
"""

from dataclasses import replace

import numpy as np

from ..asm.routine import Routine
from ..asm.statements import Variable
from .products import Filters, Sums

PAIRS = 3  # of filters in a block; a fourth would leave no registers to load ahead


def weight_products(taps: np.ndarray) -> np.ndarray:
    """Their sum for each filter, from [filter, tap] in the order of the inputs."""
    turns = taps.astype(np.int64).reshape(len(taps), -1, 2, 2)
    return (turns[:, :, 0] * turns[:, :, 1]).sum((1, 2))


def crossed_filters(filters: Filters, taps: np.ndarray) -> Filters:
    """A high filter's sum starts from both seeds of its pair, so its seed gains what the low one's loses."""
    excess = weight_products(taps[filters.channels.ravel()[0::2]])
    seeds = filters.requantizer.seeds + np.outer(excess, (-1, 1)).ravel()
    return replace(filters, requantizer=replace(filters.requantizer, seeds=seeds))


class CrossedInputs:
    """`count` values, a multiple of four: bytes, or halfwords of up to 9 bits."""

    def __init__(self, code: Routine, source: Variable, count: int, is_wide: bool) -> None:
        self._code, self._source, self._count, self._item = code, source, count, 1 + is_wide
        total = code.number(0)
        with code.repeat(count // 4):
            code.update(total, "smlad", *self._take(), total)
        code.advance(source, -count * self._item)
        self._excess = code.stacked(total)  # a block needs every register

    def accumulate(self, seeds: Sums, stream: Variable) -> Sums:
        """The sums of one block of filters."""
        code, step_bytes = self._code, 2 * len(seeds)
        pairs = [
            (code.do("sub", low, self._excess), high)
            for (low,), (high,) in zip(seeds[0::2], seeds[1::2], strict=True)
        ]
        with code.repeat(self._count // 4):
            x, y = self._take()
            for low, high in pairs:
                v, w = (code.do("ldr", stream, n=at) for at in (0, step_bytes))
                code.update(high, "smlad", x, v, high)
                code.update(high, "smlad", y, w, high)
                code.update(low, "smlad", code.do("sxtab16", y, v), code.do("sxtab16", x, w), low)
                code.advance(stream, 4)
            code.advance(stream, step_bytes)
        code.advance(self._source, -self._count * self._item)
        return [[total] for pair in pairs for total in pair]

    def _take(self) -> list[Variable]:
        """The next four values, as two pairs."""
        code, word = self._code, self._code.do("ldr", self._source)
        if self._item == 2:
            pairs = [word, code.do("ldr", self._source, n=4)]
        else:
            pairs = [code.do("sxtb16", word), code.do("sxtb16_odd", word)]
        code.advance(self._source, 4 * self._item)
        return pairs
