"""The block that convolutions and dense layers are made of: a few pixels times a few pairs of filters.

A word of weights holds two taps of two filters, one filter in each byte of each half. Multiplied as it is,
the word gives 256 times the high filter's sum plus the low filter's; one SXTB16 gives the low filter's alone.
So a word costs one load and one unpacking, and a subtraction at the end separates the two sums.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ....staircase import Scaling
from ..asm.routine import Routine
from ..asm.statements import Variable
from .requantize import Requantizer, find_requantizer

Sums = list[list[Variable]]  # [filter][pixel]


@dataclass(frozen=True)
class Filters:
    """A layer's filters as pairs. Where a group has an odd number, its last pair repeats a filter."""

    channels: np.ndarray  # [group, 2 * pairs]: the output channel of each lane
    per_group: int
    requantizer: Requantizer  # by lane
    packed: bool  # False where 256 times a sum might not fit 32 bits

    @property
    def pairs(self) -> int:
        return self.channels.shape[1] // 2

    def blocks(self, pairs: int) -> list[tuple[int, int]]:
        """(count, filters) of the full blocks of `pairs` pairs in a group, and of the rest."""
        full, rest = divmod(self.per_group, 2 * pairs)
        return [block for block in ((full, 2 * pairs), (1, rest)) if all(block)]

    def seeds(self) -> np.ndarray:
        seeds = self.requantizer.seeds.reshape(-1, 2).copy()
        seeds[:, 1] += seeds[:, 0] * self.packed
        return seeds.astype(np.uint32).reshape(len(self.channels), -1)

    def parameters(self) -> np.ndarray:
        return self.requantizer.parameters.astype(np.uint32).reshape(len(self.channels), self.pairs, -1)

    def words(self, taps: np.ndarray) -> np.ndarray:
        """[group, pair, step] from weights [filter, 2 * steps]."""
        lanes = taps[self.channels].astype(np.int32)
        low, high = lanes[:, 0::2], lanes[:, 1::2]
        halves = high * 256 + (low if self.packed else low & 0xFF)
        return np.ascontiguousarray(halves.astype("<i2")).view("<u4")

    def stream(self, taps: np.ndarray, pairs: int, with_ends: bool = True) -> np.ndarray:
        """Each block's seeds, weights and requantization, in the order in which `multiply` reads them."""
        pieces = []
        for seeds, words, parameters in zip(self.seeds(), self.words(taps), self.parameters(), strict=True):
            for at in range(0, self.pairs, pairs):
                block = slice(at, at + pairs)
                weights = words[block].T.ravel()
                ends = seeds[2 * at : 2 * (at + pairs)], parameters[block].ravel()
                pieces += [ends[0], weights, ends[1]] if with_ends else [weights]
        return np.concatenate(pieces)


def pair_filters(weights: np.ndarray, scaling: Scaling, groups: int) -> Filters | None:
    per_group = len(weights) // groups
    lanes = np.minimum(np.arange(per_group + per_group % 2), per_group - 1)
    channels = np.arange(groups)[:, None] * per_group + lanes
    by_lane = scaling.select(channels.ravel())
    flat = weights.reshape(len(weights), -1)[channels.ravel()]
    fits_halfword = not ((flat[1::2] == -128) & (flat[0::2] < 0)).any()
    for packed in (True, False)[not fits_halfword :]:
        if requantizer := find_requantizer(by_lane, np.tile([False, packed], channels.size // 2)):
            return Filters(channels, per_group, requantizer, packed)
    return None


def start_sums(code: Routine, seeds: Variable, filters: int, pixels: int) -> Sums:
    """Load a block's accumulators. The pointer stays where it is."""
    loaded = [code.do("ldr", seeds, n=4 * lane) for lane in range(filters + filters % 2)]
    return [[seed] if pixels == 1 else [code.do("mov", seed) for _ in range(pixels)] for seed in loaded]


def multiply(
    code: Routine, sums: Sums, stream: Variable, packed: bool, inputs: Callable[[int], Variable]
) -> None:
    """One step: two taps of every filter, on the pair of values that `inputs` loads for each pixel."""
    pixels = range(len(sums[0]))
    loaded: dict[int, Variable] = {}
    for low_sums, high_sums in zip(sums[0::2], sums[1::2], strict=True):
        word = code.do("ldr", stream)
        code.advance(stream, 4)
        low = high = word
        for pixel in pixels:
            if pixel not in loaded:
                loaded[pixel] = inputs(pixel)
            if pixel == 0:
                low = code.do("sxtb16", word)
                high = word if packed else code.do("sxtb16_odd", word)
            for total, weights in ((high_sums[pixel], high), (low_sums[pixel], low)):
                code.update(total, "smlad", loaded[pixel], weights, total)


def finish(
    code: Routine, sums: Sums, filters: Filters, count: int, stream: Variable, out: Variable, pixel_bytes: int
) -> None:
    """Requantize and store `count` filters. Pairs go out as halfwords where they are aligned."""
    for first in range(0, count, 2):
        low_sums, high_sums = sums[first : first + 2]
        if filters.packed and first + 1 < count:
            high_sums = [code.do("sub", high, low) for high, low in zip(high_sums, low_sums, strict=True)]
        low = filters.requantizer.apply(code, low_sums, stream, packed=False)
        if first + 1 == count:
            code.advance(stream, filters.requantizer.parameter_bytes)
            store_bytes(code, low, out, first, pixel_bytes)
            continue
        if filters.per_group % 2:
            store_bytes(code, low, out, first, pixel_bytes)
        high = filters.requantizer.apply(code, high_sums, stream, filters.packed)
        if filters.per_group % 2:
            store_bytes(code, high, out, first + 1, pixel_bytes)
            continue
        for pixel, (pair, second) in enumerate(zip(low, high, strict=True)):
            code.update(pair, "bfi", pair, second, n=8)
            code.store("strh", pair, out, first + pixel * pixel_bytes)


def store_bytes(code: Routine, values: Sequence[Variable], out: Variable, offset: int, spacing: int) -> None:
    for index, value in enumerate(values):
        code.store("strb", value, out, offset + index * spacing)


def block_cycles(filters: Filters, pixels: int, pairs: int, steps: int, loads_a_step: float = 1) -> float:
    multiplies = 2 * pixels * pairs
    instructions = multiplies + pixels * loads_a_step + pairs * (2 if filters.packed else 3)
    step = max(multiplies, instructions / 2) + instructions / 64  # of two equal blocks, the shorter is better
    return steps * step + multiplies * (filters.requantizer.instructions + 2) / 2 + 3 * pairs + 7


def unroll_budget(cycles: float) -> int:
    """The more time a layer takes, the more code its loops are worth."""
    return next(
        budget
        for limit, budget in ((30e3, 128), (150e3, 288), (800e3, 512), (np.inf, 1100))
        if cycles < limit
    )
