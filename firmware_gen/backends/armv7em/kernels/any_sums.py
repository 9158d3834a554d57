"""TFLite's own arithmetic at full width, for the layers that no shorter requantization fits.

These have a huge bias, an extreme scale, or int16 sums that outgrow 32 bits.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .....convert.graph.fixed_point import INT32_MAX, INT32_MIN, Multiplier, high_multiply, rounding_shift
from ....staircase import Scaling
from ..asm.routine import Routine
from ..asm.statements import Variable
from .requantize import Clamp, Form, Requantizer
from .staging import blocks_of

SAFE_TERMS = 508  # products of int16 and int8 that always fit 32 bits, beside 16 bits that are left over
_WORD = 1 << 32


def general_requantizer(scaling: Scaling) -> Requantizer | None:
    """For sums with no gain."""
    if scaling.rounds_once:
        return _rounding_once(scaling)
    if (extra := _finer_steps(scaling) if scaling.in_double else 0) is None:
        return None
    words = step_parameters(Multiplier(scaling.multipliers, scaling.shifts), extra)
    return _RoundingTwice(Form.ANY_SCALE, _clamp(scaling), None, scaling.biases, words, scaling.zero_point)


def _finer_steps(scaling: Scaling) -> int | None:
    """The bits by which to raise the sums, so that two roundings give what LiteRT's one in double does."""
    low = max(int((scaling.lowest_sums + scaling.biases).min()), INT32_MIN)
    high = min(int((scaling.highest_sums + scaling.biases).max()), INT32_MAX)
    steps, mantissa, shift = scaling.step_positions()[0], scaling.multipliers[0], int(scaling.shifts[0])
    sums = np.concatenate([steps - 1, steps]).clip(low, high)
    wanted = np.searchsorted(steps, sums, "right") + scaling.lowest
    room = 31 - max(max(~low, high).bit_length() + max(shift, 0), -shift)
    for extra in range(room + 1):
        products = high_multiply(sums << max(shift, 0) + extra, mantissa)
        outputs = rounding_shift(products, max(-shift, 0) + extra) + scaling.zero_point
        if np.array_equal(outputs.clip(scaling.lowest, scaling.highest), wanted):
            return extra
    return None


def step_parameters(multiplier: Multiplier, extra: int = 0) -> np.ndarray:
    """[channel, word] for `take_steps`. The word of the left shift is also a mask for the sign."""
    mantissas, shifts = (np.ravel(part) for part in multiplier)
    lefts, rights = np.maximum(shifts, 0) + extra, np.maximum(-shifts, 0) + extra
    rounds = rights > 0
    return np.column_stack([2 * mantissas, lefts + rounds * (_WORD // 2), rights - rounds, rounds])


def take_steps(code: Routine, value: Variable, parameters: Sequence[Variable]) -> Variable:
    """Any value times any multiplier. The last shift is split, so that its rounding cannot overflow."""
    doubled, left, right, rounds = parameters
    value = code.do("lsl", value, left)
    # A doubled mantissa wraps to 2**32 less, which adding the value itself makes good.
    value = code.do("smmlar", value, doubled, code.do("and_asr", value, doubled, n=31))
    value = code.do("add_asr", value, code.do("and", value, left), n=31)
    return code.do("asr", code.do("add", code.do("asr", value, right), rounds), rounds)


def offset_and_clamp(code: Routine, value: Variable, zero_point: int, clamp: Clamp) -> Variable:
    if offset := zero_point - clamp.origin:
        value = code.add_number(code.do("ssat_24", value), offset)
    return clamp.apply(code, value, 0)


def _clamp(scaling: Scaling) -> Clamp:
    return Clamp(scaling.lowest, scaling.highest, scaling.bits)


@dataclass(frozen=True)
class _RoundingTwice(Requantizer):
    """Sums wrap in 32 bits, as tflite-micro's do."""

    zero_point: int = 0

    def apply_loaded(
        self, code: Routine, sums: Sequence[Variable], parameters: Sequence[Variable], gain: int = 0
    ) -> list[Variable]:
        values = [take_steps(code, total, parameters) for total in sums]
        return [offset_and_clamp(code, value, self.zero_point, self.clamp) for value in values]


@dataclass(frozen=True)
class _RoundingOnce(Requantizer):
    """The output is the upper word of sum * factor + offset, all of 64 bits, shifted to the right."""

    zero_point: int = 0
    is_long: bool = False  # a sum is then its accumulator plus 2**16 times what was carried out of it
    carried: Mapping[Variable, Variable] = field(default_factory=dict)

    def apply_loaded(
        self, code: Routine, sums: Sequence[Variable], parameters: Sequence[Variable], gain: int = 0
    ) -> list[Variable]:
        low_factor, high_offset, half_low_offset, right, *high_factor = parameters

        def scaled(total: Variable) -> Variable:
            value = high_offset
            if self.is_long:
                upper = code.do("add_asr", self.carried[total], total, n=16)
                high_word = code.do("asr_n", code.add_number(upper, 1 << 15), n=16)  # the low one is signed
                value = code.do("mla", high_word, low_factor, value)
                total = code.do("add_lsl", total, self.carried[total], n=16)
            if high_factor:
                value = code.do("mla", total, high_factor[0], value)
            half_low = code.do("add_lsr", half_low_offset, code.do("mul", total, low_factor), n=1)
            value = code.do("add_lsr", code.do("smmla", total, low_factor, value), half_low, n=31)
            return code.do("asr", value, right)

        return [offset_and_clamp(code, scaled(total), self.zero_point, self.clamp) for total in sums]


def _rounding_once(scaling: Scaling) -> Requantizer | None:
    """Factors are even, so that half of each low word tells whether the two carry."""
    mantissas = Multiplier(scaling.multipliers, scaling.shifts).short_mantissa
    reach = np.maximum(-scaling.lowest_sums, scaling.highest_sums)
    columns = (mantissas, 15 - scaling.shifts, scaling.biases, reach)
    rows = []
    for mantissa, shift, bias, most in zip(*(column.tolist() for column in columns), strict=True):
        if (abs(bias) + most) * mantissa >= 1 << 62:  # beyond the 48 bits that TFLite allows a sum
            return None
        left = max(32 - shift, 1)
        high_factor, low_factor = divmod((mantissa << left) - INT32_MIN, _WORD)
        high_offset, low_offset = divmod(bias * mantissa + (1 << shift - 1) << left, _WORD)
        rows.append(
            (low_factor + INT32_MIN, high_offset % _WORD, low_offset // 2, shift + left - 32, high_factor)
        )
    words = np.array(rows, np.int64)
    words = words if words[:, -1].any() else words[:, :-1]
    seeds, is_long = np.zeros(len(words), np.int64), bool(reach.max() > INT32_MAX)
    return _RoundingOnce(Form.ANY_SCALE, _clamp(scaling), None, seeds, words, scaling.zero_point, is_long)


def has_long_sums(requantizer: Requantizer) -> bool:
    return isinstance(requantizer, _RoundingOnce) and requantizer.is_long


class Accumulation:
    """The loops over a block's products. Long sums pass their upper halves on before they can overflow."""

    def __init__(self, code: Routine, totals: Iterable[Variable] = (), is_long: bool = False) -> None:
        self._code = code
        self._carried = {total: code.stacked(code.number(0)) for total in totals if is_long}

    def closed_by(self, requantizer: Requantizer) -> Requantizer:
        """The layer's requantizer, knowing what was carried out of these sums."""
        return replace(requantizer, carried=self._carried) if self._carried else requantizer

    def repeat(self, count: int, terms: int, turn: Callable[[], None]) -> None:
        """Each `turn` adds so many products to each sum. One of too many must use `repeat` itself."""
        code = self._code
        if not self._carried or not terms <= SAFE_TERMS < count * terms:
            with code.repeat(count):
                turn()
            return
        for runs, length in blocks_of(count, SAFE_TERMS // terms):
            with code.repeat(runs):
                with code.repeat(length):
                    turn()
                for total, carried in self._carried.items():
                    upper = code.do("asr_n", total, n=16)
                    code.update(carried, "add", carried, upper)
                    code.update(total, "sub_lsl", total, upper, n=16)
