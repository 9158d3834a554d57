"""The block that convolutions and dense layers are made of: a few pixels times a few pairs of filters.

A word of weights holds two taps of two filters, one filter in each byte of each half. Multiplied as it is,
the word gives 256 times the high filter's sum plus the low filter's; one SXTB16 gives the low filter's alone.
So a word costs one load and one unpacking, and a subtraction at the end separates the two sums.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ....layer import round_up
from ....staircase import Scaling
from ....targets.target import Target
from ..asm.routine import Routine
from ..asm.statements import Variable
from .any_sums import Accumulation, general_requantizer
from .outputs import Ending, unchanged
from .requantize import PACKED_BITS, Requantizer, find_requantizer, uniform_requantizer
from .wide_weights import widen_weights

Sums = list[list[Variable]]  # [filter][pixel]

MAC_CYCLES = 0.6  # a first guess, from which a layer's budget of code follows
# (cycles that a layer takes at most, instructions that one of its loops may unroll to)
UNROLL_BUDGETS = ((30e3, 128), (150e3, 288), (800e3, 512), (np.inf, 1100))


@dataclass(frozen=True)
class Filters:
    """A layer's filters as pairs. Where a group has an odd number, its last pair repeats a filter."""

    channels: np.ndarray  # [group, 2 * pairs]: the output channel of each lane
    per_group: int
    requantizer: Requantizer  # by lane
    packed: bool  # False where 256 times a sum might not fit 32 bits
    uniform: bool = False  # all pairs have the same parameters, which a block then holds once
    offset: int = 0  # weights of nine bits are stored less this, which unpacking adds again
    factors: np.ndarray | None = None  # by lane, where the weights are `WideWeights`

    @property
    def pairs(self) -> int:
        return self.channels.shape[1] // 2

    @property
    def needs_registers(self) -> bool:
        """For the weights' offset, or for a long requantization."""
        return bool(self.offset) or self.requantizer.parameter_bytes > 12

    def blocks(self, pairs: int) -> list[tuple[int, int]]:
        """(count, filters) of the full blocks of `pairs` pairs in a group, and of the rest."""
        full, rest = divmod(self.per_group, 2 * pairs)
        return [block for block in ((full, 2 * pairs), (1, rest)) if all(block)]

    def parameter_bytes(self, filters: int) -> int:
        """Of a block."""
        return self.requantizer.parameter_bytes * (2 if self.uniform else round_up(filters, 2))

    def block_bytes(self, filters: int, steps: int) -> int:
        return round_up(filters, 2) * (4 + (2 if self.factors is None else 4) * steps) + self.parameter_bytes(
            filters
        )

    def gain(self, lane: int) -> int:
        """The bits by which its sums are too large."""
        return PACKED_BITS * (lane % 2) if self.packed else int(self.factors is not None)

    def closing(self, adding: Accumulation) -> "Filters":
        return replace(self, requantizer=adding.closed_by(self.requantizer))

    def load_offset(self, code: Routine) -> Variable | None:
        return code.number((self.offset & 0xFFFF) * 0x10001) if self.offset else None

    def seeds(self) -> np.ndarray:
        seeds = self.requantizer.seeds.reshape(-1, 2).copy()
        seeds[:, 1] += seeds[:, 0] * self.packed
        return seeds.astype(np.uint32).reshape(len(self.channels), -1)

    def parameters(self) -> np.ndarray:
        return self.requantizer.parameters.astype(np.uint32).reshape(len(self.channels), self.pairs, -1)

    def words(self, taps: np.ndarray) -> np.ndarray:
        """[group, pair, step], or if wide [group, pair, filter, step], from weights [filter, 2 * steps]."""
        lanes = taps[self.channels].astype(np.int32) - self.offset
        if self.factors is not None:
            halves = (lanes * self.factors.reshape(len(lanes), -1, 1)).astype("<i2", "C")
            return halves.view("<u4").reshape(len(lanes), self.pairs, 2, -1)
        low, high = lanes[:, 0::2], lanes[:, 1::2]
        halves = high * 256 + (low if self.packed else low & 0xFF)
        return np.ascontiguousarray(halves.astype("<i2")).view("<u4")

    def stream(self, taps: np.ndarray, pairs: int, with_ends: bool = True) -> np.ndarray:
        """Each block's seeds, weights and requantization, in the order in which `multiply` reads them."""
        pieces = []
        for seeds, words, parameters in zip(self.seeds(), self.words(taps), self.parameters(), strict=True):
            for at in range(0, self.pairs, pairs):
                block = slice(at, at + pairs)
                weights = np.moveaxis(words[block], -1, 0).ravel()
                ends = (
                    seeds[2 * at : 2 * (at + pairs)],
                    parameters[block][: 1 if self.uniform else None].ravel(),
                )
                pieces += [ends[0], weights, ends[1]] if with_ends else [weights]
        return np.concatenate(pieces)


def pair_filters(weights: np.ndarray, scaling: Scaling, groups: int) -> Filters | None:
    per_group = len(weights) // groups
    lanes = np.minimum(np.arange(per_group + per_group % 2), per_group - 1)
    channels = np.arange(groups)[:, None] * per_group + lanes
    by_lane = scaling.select(channels.ravel())
    flat = weights.reshape(len(weights), -1)[channels.ravel()]
    offset = max(int(weights.max()) - 127, 0) + min(int(weights.min()) + 128, 0)
    fits_halfword = not offset and not ((flat[1::2] == -128) & (flat[0::2] < 0)).any()
    for packed in (True, False) if fits_halfword and scaling.bits == 8 else (False,):
        gains = np.tile([0, PACKED_BITS * packed], channels.size // 2)
        own, uniform = find_requantizer(by_lane, gains), uniform_requantizer(by_lane, gains)
        if uniform and (not own or uniform.form is own.form):
            return Filters(channels, per_group, uniform, packed, uniform=True, offset=offset)
        if own:
            return Filters(channels, per_group, own, packed, offset=offset)
    general = general_requantizer(by_lane)
    return general and Filters(channels, per_group, general, packed=False, offset=offset)


def wide_filters(weights: np.ndarray, scaling: Scaling, paired: Filters) -> Filters | None:
    """The same int8 filters in twice the bytes, with less to do for each output."""
    lanes = paired.channels.ravel()
    if (wide := widen_weights(scaling.select(lanes), weights[lanes])) is None:
        return None
    return Filters(paired.channels, paired.per_group, wide.requantizer, packed=False, factors=wide.factors)


def start_sums(code: Routine, seeds: Variable, filters: int, pixels: int) -> Sums:
    """Load a block's accumulators. The pointer stays where it is."""
    loaded = [code.do("ldr", seeds, n=4 * lane) for lane in range(filters + filters % 2)]
    return [[seed] if pixels == 1 else [code.do("mov", seed) for _ in range(pixels)] for seed in loaded]


def multiply(
    code: Routine,
    sums: Sums,
    stream: Variable,
    packed: bool,
    inputs: Callable[[int], Variable],
    offset: Variable | None = None,
    is_wide: bool = False,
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
            if pixel == 0 and is_wide:
                high = code.do("ldr", stream)
                code.advance(stream, 4)
            elif pixel == 0 and offset is not None:
                low, high = code.do("sxtab16", offset, word), code.do("sxtab16_odd", offset, word)
            elif pixel == 0:
                low = code.do("sxtb16", word)
                high = word if packed else code.do("sxtb16_odd", word)
            for total, weights in ((high_sums[pixel], high), (low_sums[pixel], low)):
                code.update(total, "smlad", loaded[pixel], weights, total)


def finish(
    code: Routine,
    sums: Sums,
    filters: Filters,
    count: int,
    stream: Variable,
    out: Variable,
    pixel_bytes: int,
    ending: Ending = unchanged,
) -> None:
    """Requantize and store `count` filters. Pairs go out in one store where they are aligned."""
    requantizer, item = filters.requantizer, filters.requantizer.clamp.bits // 8
    parameters = cache(lambda lane: requantizer.load(code, stream, lane * requantizer.parameter_bytes))

    def requantized(lane: int, totals: list[Variable]) -> list[Variable]:
        own = parameters(lane % 2 if filters.uniform else lane)
        return requantizer.apply_loaded(code, totals, own, filters.gain(lane))

    # An ending has constants to load, so it takes the whole block at once.
    pixels, batch = len(sums[0]), 2 if ending is unchanged else count
    for start in range(0, count, batch):
        lanes, values = range(start, min(start + batch, count)), []
        for first in lanes[::2]:
            low_sums, high_sums = sums[first : first + 2]
            if filters.packed and first + 1 < count:
                high_sums = [code.do("sub", high, low) for high, low in zip(high_sums, low_sums, strict=True)]
            values += requantized(first, low_sums)
            values += requantized(first + 1, high_sums) if first + 1 < count else []
        offsets = [lane * item + pixel * pixel_bytes for lane in lanes for pixel in range(pixels)]
        values = ending(values, offsets)
        for at, (value, offset) in enumerate(zip(values, offsets, strict=True)):
            if filters.per_group % 2:
                code.store("strb" if item == 1 else "strh", value, out, offset)
            elif at // pixels % 2 == 0:
                code.update(value, "bfi" if item == 1 else "pkhbt", value, values[at + pixels], n=8)
                code.store("strh" if item == 1 else "str", value, out, offset)
    code.advance(stream, filters.parameter_bytes(count))


def join_bytes(code: Routine, values: Sequence[Variable]) -> Variable:
    word, *others = values
    for index, value in enumerate(others, 1):
        code.update(word, "bfi", word, value, n=8 * index)
    return word


def store_items(
    code: Routine, values: Sequence[Variable], item: int, out: Variable, offset: int, spacing: int
) -> None:
    """Values of `item` bytes each."""
    for index, value in enumerate(values):
        code.store("strb" if item == 1 else "strh", value, out, offset + index * spacing)


def unroll_budget(cycles: float, target: Target | None = None) -> int:
    """The more time a layer takes, the more code its loops are worth, unless no flash is left for it."""
    if target and target.spare_flash_bytes == 0:
        return UNROLL_BUDGETS[0][1]
    return next(budget for limit, budget in UNROLL_BUDGETS if cycles < limit)
