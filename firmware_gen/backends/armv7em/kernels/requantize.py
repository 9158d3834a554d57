"""The shortest instruction sequence that turns accumulators into TFLite's int8 outputs, proven per layer.

TFLite rounds twice, so its output is a staircase of at most 255 steps over the accumulator. If one
multiply and one shift climb every reachable step at the same place, they give the same bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from ....staircase import Scaling
from ..asm.routine import Routine
from ..asm.statements import Variable

PACKED_BITS = 8  # the high filter of a packed pair accumulates 256 times its sum
_WORD = 1 << 32
_LONGEST_SHIFT = 22  # keeps the search within 64 bits


class Form(Enum):
    ONE_SHIFT = auto()  # SMMLA, then SSAT with the layer's shift
    OWN_SHIFT = auto()  # SMMLA, ASR by the channel's shift, SSAT
    TWO_ROUNDINGS = auto()  # TFLite's own steps, for staircases that go on below zero


@dataclass(frozen=True)
class Clamp:
    lowest: int
    highest: int

    @property
    def origin(self) -> int:
        """What must have been taken off a value before `apply`."""
        return 0 if (self.lowest, self.highest) == (-128, 127) else self.lowest

    def apply(self, code: Routine, value: Variable, shift: int) -> Variable:
        full = (self.lowest, self.highest) == (-128, 127)
        value = code.do(("ssat" if full else "usat") + ("_asr" if shift else ""), value, n=shift)
        if full:
            return value
        if self.highest == 127:
            return code.do("ssat", code.add_number(value, self.lowest))
        headroom = code.do("usat", code.do("rsb_n", value, n=self.highest - self.lowest))
        return code.do("rsb_n", headroom, n=self.highest & 0xFF)  # only the low byte is stored


@dataclass(frozen=True)
class Requantizer:
    form: Form
    clamp: Clamp
    shift: int | None  # the layer's, if its channels share one
    seeds: np.ndarray  # what each accumulator starts from
    parameters: np.ndarray  # [channel, word]
    takes_doubled: bool = False  # the sums come as twice their value, which saves a shift

    @property
    def parameter_bytes(self) -> int:
        return 4 * self.parameters.shape[1]

    @property
    def instructions(self) -> int:
        return {Form.ONE_SHIFT: 2, Form.OWN_SHIFT: 3, Form.TWO_ROUNDINGS: 5}[self.form]

    def apply(
        self, code: Routine, sums: Sequence[Variable], stream: Variable, packed: bool
    ) -> list[Variable]:
        """Requantize sums of one channel, whose parameters are next in `stream`."""
        multiplier, offset, *own_shift = (
            code.do("ldr", stream, n=at) for at in range(0, self.parameter_bytes, 4)
        )
        code.advance(stream, self.parameter_bytes)
        values = []
        for total in sums:
            if self.form is Form.TWO_ROUNDINGS:
                if packed:
                    doubled = code.do("asr_n", total, n=PACKED_BITS - 1)
                else:
                    doubled = total if self.takes_doubled else code.do("lsl_n", total, n=1)
                values.append(
                    code.do("add_asr", code.do("smmlar", doubled, multiplier, offset), doubled, n=31)
                )
            else:
                values.append(code.do("smmla", total, multiplier, offset))
        if self.shift is None:  # a shift by a register looks at its low byte alone
            values = [code.do("asr", value, own_shift[0] if own_shift else offset) for value in values]
        shift = (self.shift or 0) + (PACKED_BITS if packed and self.form is Form.ONE_SHIFT else 0)
        return [self.clamp.apply(code, value, shift) for value in values]


def find_requantizer(scaling: Scaling, packed: np.ndarray) -> Requantizer | None:
    """The cheapest exact form. `packed` marks the channels that accumulate 256 times their sum."""
    gains = np.where(packed, PACKED_BITS, 0)
    spread = (scaling.highest_sums - scaling.lowest_sums) << gains
    if scaling.overflows() or (spread >= _WORD - 1).any():
        return None
    stairs = _Stairs(scaling, gains)
    natural = np.clip(-scaling.shifts - 1, 0, _LONGEST_SHIFT - gains)
    shared = int(natural[stairs.varies].min(initial=_LONGEST_SHIFT - PACKED_BITS))
    return stairs.one_rounding(shared) or stairs.one_rounding(natural) or stairs.two_roundings()


def requantizer_of_doubled(scaling: Scaling) -> Requantizer | None:
    """For sums that start from zero, and whose one factor can be doubled for nothing."""
    found = None if scaling.overflows() else _Stairs(scaling, 0 * scaling.shifts).two_roundings()
    return None if found is None or found.seeds.any() else replace(found, takes_doubled=True)


class _Stairs:
    def __init__(self, scaling: Scaling, gains: np.ndarray) -> None:
        self.scaling, self.gains = scaling, gains
        self.clamp = Clamp(scaling.lowest, scaling.highest)
        self.low, self.high = scaling.lowest_sums + scaling.biases, scaling.highest_sums + scaling.biases
        self.steps = scaling.step_positions()
        self.least_output, self.most_output = scaling.output_range()
        self.varies = self.least_output != self.most_output

    def one_rounding(self, shift: int | np.ndarray) -> Requantizer | None:
        """Fit floor((accumulator * multiplier + offset * 2**32) / 2**(32 + shift)) to the steps."""
        scaling, own = self.scaling, isinstance(shift, np.ndarray)
        shifts = np.broadcast_to(shift, self.gains.shape) + self.gains
        exact = np.where(
            self.varies, np.ldexp(scaling.multipliers, scaling.shifts + 1 + shifts - self.gains), 0
        )
        if (exact >= 1 << 31).any():
            return None
        multipliers = np.rint(exact).astype(np.int64)
        least, most = self._intercepts(multipliers, shifts)
        for nudge in (1, -1, 2, -2):
            if (least > most).any():
                nudged = np.clip(multipliers + nudge, 0, (1 << 31) - 1)
                other_least, other_most = self._intercepts(nudged, shifts)
                better = (least > most) & (other_least <= other_most)
                least, most = np.where(better, other_least, least), np.where(better, other_most, most)
                multipliers = np.where(better, nudged, multipliers)
        if (least > most).any():
            return None
        columns = (multipliers, shifts, self.gains, least, most, self.low, self.high, scaling.biases)
        rows = [
            _split_intercept(*row, own_shift=own)
            for row in zip(*(column.tolist() for column in columns), strict=True)
        ]
        if None in rows:
            return None
        seeds, offsets = np.array(rows, np.int64).T
        form, shared = (Form.OWN_SHIFT, None) if isinstance(shift, np.ndarray) else (Form.ONE_SHIFT, shift)
        return Requantizer(form, self.clamp, shared, seeds, np.stack([multipliers, offsets], 1))

    def _intercepts(self, multipliers: np.ndarray, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that may be added to the product, for every step to fall in its place."""
        slopes, unit = (multipliers << self.gains)[:, None], (1 << 32 + shifts)[:, None]
        low, high = self.low[:, None], self.high[:, None]
        levels = (np.arange(self.clamp.lowest + 1, self.clamp.highest + 1) - self.clamp.origin) * unit
        reached, missed = self.steps <= high, self.steps > low
        nothing = np.iinfo(np.int64).max
        least = (levels - np.maximum(self.steps, low) * reached * slopes).max(
            1, where=reached, initial=-nothing
        )
        most = (levels - np.minimum(self.steps - 1, high) * missed * slopes).min(
            1, where=missed, initial=nothing
        ) - 1
        flat = (self.least_output - self.clamp.origin) * unit[:, 0]
        return np.where(self.varies, least, flat), np.where(self.varies, most, flat + unit[:, 0] - 1)

    def two_roundings(self) -> Requantizer | None:
        """A channel with one step needs no multiplier: its seed puts the step where the sign changes."""
        scaling, climbs = self.scaling, self.most_output - self.least_output
        slopes, one_step = climbs > 1, climbs == 1
        step = self.steps.min(1, where=self.steps > self.low[:, None], initial=_WORD)
        seeds = np.where(slopes, scaling.biases, np.where(one_step, scaling.biases - step, 0))
        reach = np.maximum(abs(scaling.lowest_sums + seeds), abs(scaling.highest_sums + seeds))
        if (self.varies & (reach << np.maximum(self.gains, 1) >= 1 << 31)).any():
            return None
        used = np.unique(-scaling.shifts[slopes])
        if ((used < 1) | (used > _LONGEST_SHIFT)).any():
            return None
        shared = int(used[0]) if len(used) == 1 else None
        shifts = np.where(slopes, -scaling.shifts, shared or 1)
        base = np.where(slopes, scaling.zero_point, self.most_output) - self.clamp.origin
        offsets = (base << shifts) + (1 << shifts - 1) * ~one_step
        words = [scaling.multipliers * slopes, offsets, *([] if shared else [shifts])]
        return Requantizer(Form.TWO_ROUNDINGS, self.clamp, shared, seeds << self.gains, np.stack(words, 1))


def _split_intercept(
    multiplier: int,
    shift: int,
    gain: int,
    least: int,
    most: int,
    low: int,
    high: int,
    bias: int,
    own_shift: bool,
) -> tuple[int, int] | None:
    """Make the intercept from a coarse offset, and a seed whose product supplies the rest."""
    if not multiplier:  # the output is constant
        level = least >> 32 + shift
        return (0, level << 8 | 8) if own_shift else (0, level << shift)
    low, high = low << gain, high << gain
    if max(abs(low), abs(high)) * multiplier + abs(least) >= 1 << 63:
        return None
    first, last = -(1 << 31) - low, (1 << 31) - 1 - high  # the accumulator must stay within 32 bits
    modulus, low_byte = (_WORD << 8, shift) if own_shift else (_WORD, 0)
    count = _first_in_window(multiplier, first * multiplier + low_byte * _WORD - least, modulus, most - least)
    if count is None or first + count > last:
        return None
    extra = first + count
    intercept = least + (extra * multiplier + low_byte * _WORD - least) % modulus
    return (bias << gain) + extra, (intercept - extra * multiplier) >> 32


def _first_in_window(step: int, start: int, modulus: int, width: int) -> int | None:
    """The least n >= 0 with (start + n * step) % modulus <= width."""
    if start % modulus <= width:
        return 0
    low = -start % modulus
    return _first_multiple(step, modulus, low, low + width)


def _first_multiple(step: int, modulus: int, low: int, high: int) -> int | None:
    """The least n with low <= n * step % modulus <= high, by Euclid's descent."""
    step %= modulus
    if not step:
        return None
    if (count := -(-low // step)) * step <= high:
        return count
    wraps = _first_multiple(modulus, step, -high % step, -low % step)
    return None if wraps is None else -(-(low + modulus * wraps) // step)
