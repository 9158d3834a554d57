"""The shortest instruction sequence that turns accumulators into TFLite's outputs, proven per layer.

TFLite rounds twice, so an int8 output is a staircase of at most 255 steps over the accumulator. If one
multiply and one shift climb every reachable step at the same place, they give the same bits.

Take a scale of 0.1875, which TFLite holds as 0.75 * 2**-2. A sum of 2 becomes 1.5, rounded to 2, and then
0.5, rounded to 1; rounded once, 0.375 would give 0. So the steps to 1, 2 and 3 lie at the sums 2, 8 and 13,
and not at 3, 8 and 14. The line floor(0.1875 * sum + 0.625) has the same steps, and takes one SMMLA and one
SSAT. Below zero TFLite rounds halves the other way, which no line follows. So a layer without a ReLU usually
takes TFLite's own steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from .....convert.graph.fixed_point import Multiplier, multiply_wide
from ....staircase import Scaling
from ..asm.routine import Routine
from ..asm.statements import Variable
from .line_fitting import Stairs

PACKED_BITS = 8  # the high filter of a packed pair accumulates 256 times its sum
_LONGEST_SHIFT = 22  # keeps the search within 64 bits
_ROUND_SHIFT = 4  # layers of one shape share their code if they agree on a multiple of this
_SIGN_BIT = 1 << 31


class Form(Enum):
    LINE = auto()  # SMMLA, a shift and saturation
    TWO_ROUNDINGS = auto()  # TFLite's own steps, for staircases that go on below zero
    ANY_SCALE = auto()  # the same, where a channel's scale of 0.5 or more shifts left and rounds once


@dataclass(frozen=True)
class Clamp:
    lowest: int
    highest: int
    bits: int = 8

    @property
    def _top(self) -> int:
        return (1 << self.bits - 1) - 1

    @property
    def origin(self) -> int:
        """What must have been taken off a value before `apply`."""
        return 0 if (self.lowest, self.highest) == (~self._top, self._top) else self.lowest

    def apply(self, code: Routine, value: Variable, shift: int) -> Variable:
        shifting, headroom = "_asr" if shift else "", self._top - self.highest
        if not headroom and self.lowest in (0, ~self._top):
            name = f"ssat_{self.bits}" if self.lowest else f"usat_{self.bits - 1}"
            return code.do(name + shifting, value, n=shift)
        raised = code.do(f"usat_{self.bits}{shifting}", value, n=shift)
        capped = code.do(f"ssat_{self.bits}", code.add_number(raised, self.lowest + headroom))
        return code.add_number(capped, -headroom)


@dataclass(frozen=True)
class Requantizer:
    form: Form
    clamp: Clamp
    shift: int | None  # the layer's, if its channels share one
    seeds: np.ndarray  # what each accumulator starts from
    parameters: np.ndarray  # [channel, word]

    @property
    def parameter_bytes(self) -> int:
        return 4 * self.parameters.shape[1]

    def load(self, code: Routine, stream: Variable, offset: int = 0) -> list[Variable]:
        """A channel's parameters."""
        return [code.do("ldr", stream, n=offset + at) for at in range(0, self.parameter_bytes, 4)]

    def apply(
        self, code: Routine, sums: Sequence[Variable], stream: Variable, gain: int = 0
    ) -> list[Variable]:
        """Requantize sums of one channel, whose parameters are next in `stream`."""
        parameters = self.load(code, stream)
        code.advance(stream, self.parameter_bytes)
        return self.apply_loaded(code, sums, parameters, gain)

    def apply_loaded(
        self, code: Routine, sums: Sequence[Variable], parameters: Sequence[Variable], gain: int = 0
    ) -> list[Variable]:
        """The sums come multiplied by 2**gain."""
        multiplier, offset, *shifts = parameters
        if self.form is Form.LINE:
            values = [code.do("smmla", total, multiplier, offset) for total in sums]
        else:
            values = [self._round_twice(code, total, parameters, gain) for total in sums]
        if self.shift is None:  # a shift by a register looks at its low byte alone
            values = [code.do("asr", value, shifts[0] if shifts else offset) for value in values]
        shift = 0 if self.shift is None else self.shift + gain * (self.form is Form.LINE)
        return [self.clamp.apply(code, value, shift) for value in values]

    def _round_twice(
        self, code: Routine, total: Variable, parameters: Sequence[Variable], gain: int
    ) -> Variable:
        doubled = total if gain == 1 else code.do("asr_n" if gain else "lsl_n", total, n=abs(gain - 1))
        sign = doubled
        if self.form is Form.ANY_SCALE:  # the last word has the left shift, and a mask for the sign
            doubled = code.do("lsl", doubled, parameters[-1])
            sign = code.do("and", doubled, parameters[-1])
        return code.do("add_asr", code.do("smmlar", doubled, *parameters[:2]), sign, n=31)


def find_requantizer(scaling: Scaling, gains: np.ndarray | int = 0) -> Requantizer | None:
    """The cheapest exact form, for channels that accumulate their sums times 2**gains."""
    gains = np.broadcast_to(gains, scaling.shifts.shape).astype(np.int64)
    if scaling.bits == 16:
        return _rounding_once(scaling, gains) if scaling.rounds_once else _own_steps(scaling, gains)
    spread = (scaling.highest_sums - scaling.lowest_sums) << gains
    if scaling.overflows() or (spread >= (1 << 32) - 1).any():
        return None
    clamp = _clamp(scaling)
    stairs = Stairs(scaling, gains, clamp.origin)
    natural = np.clip(-scaling.shifts - 1, 0, _LONGEST_SHIFT - gains)
    shared = int(natural[stairs.varies].min(initial=_LONGEST_SHIFT - PACKED_BITS))
    for shift in (*dict.fromkeys([shared - shared % _ROUND_SHIFT, shared]), None):
        if line := stairs.fit(natural if shift is None else shift):
            words = np.stack([line.multipliers, line.offsets], 1)
            return Requantizer(Form.LINE, clamp, shift, line.seeds, words)
    return None if scaling.in_double else _own_steps(scaling, gains, stairs)


def uniform_requantizer(scaling: Scaling, gains: np.ndarray) -> Requantizer | None:
    """For one scale in all channels: those of one gain share their parameters, and differ in their seeds."""
    if np.ptp(scaling.multipliers) or np.ptp(scaling.shifts):
        return None
    distinct, which = np.unique(gains, return_inverse=True)
    zeros = np.zeros(len(distinct), np.int64)
    whole_range = replace(
        scaling.select(zeros),
        biases=zeros,
        lowest_sums=zeros + (scaling.lowest_sums + scaling.biases).min(),
        highest_sums=zeros + (scaling.highest_sums + scaling.biases).max(),
    )
    found = find_requantizer(whole_range, distinct)
    return found and replace(
        found, seeds=found.seeds[which] + (scaling.biases << gains), parameters=found.parameters[which]
    )


def requantizer_of_doubled(scaling: Scaling) -> Requantizer | None:
    """For sums that start from zero, and one of whose factors is doubled: they have a gain of 1."""
    return None if scaling.biases.any() else _own_steps(scaling, np.ones_like(scaling.shifts))


def _clamp(scaling: Scaling) -> Clamp:
    return Clamp(scaling.lowest, scaling.highest, scaling.bits)


def _reach(scaling: Scaling, seeds: np.ndarray) -> np.ndarray:
    return np.maximum(abs(scaling.lowest_sums + seeds), abs(scaling.highest_sums + seeds))


def _own_steps(scaling: Scaling, gains: np.ndarray, stairs: Stairs | None = None) -> Requantizer | None:
    """A channel with one step needs no multiplier: its seed puts the step where the sign changes."""
    clamp, seeds, levels = _clamp(scaling), scaling.biases, np.full(len(gains), scaling.zero_point)
    climbs = stairs.most_output - stairs.least_output if stairs else np.full(len(gains), 2)
    slopes, one_step = climbs > 1, climbs == 1
    if stairs:
        step = stairs.steps.min(1, where=stairs.steps > stairs.low[:, None], initial=1 << 32)
        seeds = np.where(slopes, seeds, np.where(one_step, seeds - step, 0))
        levels = np.where(slopes, levels, stairs.most_output)
    lefts, used = np.maximum(scaling.shifts, 0) * slopes, np.unique(-scaling.shifts[slopes])
    if ((used < -_LONGEST_SHIFT) | (used > _LONGEST_SHIFT)).any():
        return None
    any_scale = bool((used < 1).any())
    shared = int(used[0]) if len(used) == 1 and not any_scale else None
    rights = np.where(slopes, np.maximum(-scaling.shifts, 0), shared or 1)
    offsets = (levels - clamp.origin << rights) + (1 << rights >> 1) * ~one_step
    too_wide = _reach(scaling, seeds) << np.maximum(gains, 1 + lefts) >= _SIGN_BIT
    if ((climbs > 0) & too_wide).any() or (abs(offsets) > _SIGN_BIT // 2).any():
        return None
    words = [scaling.multipliers * slopes, offsets]
    if shared is None:
        words.append(rights)
    if any_scale:
        words.append(lefts + _SIGN_BIT * (rights > 0))
    form = Form.ANY_SCALE if any_scale else Form.TWO_ROUNDINGS
    return Requantizer(form, clamp, shared, seeds << gains, np.stack(words, 1))


def _rounding_once(scaling: Scaling, gains: np.ndarray) -> Requantizer | None:
    """An int16 layer with a 64-bit bias multiplies by 15 bits of its mantissa, which is a line already."""
    clamp, multiplier = _clamp(scaling), Multiplier(scaling.multipliers, scaling.shifts)
    least, most = (
        multiply_wide(sums + scaling.biases, multiplier).clip(scaling.lowest, scaling.highest)
        for sums in (scaling.lowest_sums, scaling.highest_sums)
    )
    varies, rights = least != most, -scaling.shifts - 1  # after the 32 bits that SMMLA drops
    shared = int(rights[varies].min(initial=_LONGEST_SHIFT - PACKED_BITS))
    if shared < 1 or gains.any() or (varies & (_reach(scaling, scaling.biases) >= _SIGN_BIT)).any():
        return None
    # A channel that shifts further than the layer gets a smaller multiplier instead, if that loses no bit.
    shifts = np.where(varies, np.maximum(rights - 16, shared), shared)
    multipliers = multiplier.short_mantissa * varies << np.where(varies, 16 - rights + shifts, 0)
    offsets = (np.where(varies, 0, least) - clamp.origin << shifts) + (1 << shifts - 1)
    if (abs(offsets) > _SIGN_BIT // 2).any():
        return None
    is_shared = bool((shifts == shared).all())
    words = np.stack([multipliers, offsets] if is_shared else [multipliers, offsets, shifts], 1)
    return Requantizer(Form.LINE, clamp, shared if is_shared else None, scaling.biases * varies, words)
