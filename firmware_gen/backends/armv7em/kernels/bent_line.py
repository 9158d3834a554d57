"""Two roundings in three instructions, for channels whose scales differ and whose weights can be scaled up.

TFLite's staircase follows one line from zero up, and a slightly lower one below. A factor in the weights
brings every channel to one shift. The gap between the lines is the low bits of the offset, which a negative
sum clears.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....staircase import Scaling
from ..asm.routine import Routine
from ..asm.statements import Variable
from .requantize import Clamp, Form, Requantizer

# Until the output saturates, a sum must leave its top bits to its sign: they are the mask for the gap.
SIGN_ROOM = 22
MOST_FACTORS, MOST_OFFSETS = 64, 64  # that are tried
GOLDEN_RATIO = 1.618  # whose multiples spread the factors evenly


@dataclass(frozen=True)
class BentLine(Requantizer):
    gap_bits: int

    def apply_loaded(
        self, code: Routine, sums: Sequence[Variable], parameters: Sequence[Variable], gain: int = 0
    ) -> list[Variable]:
        multiplier, offset = parameters
        values = [
            code.do("smmla", total, multiplier, code.do("bic_lsr", offset, total, n=32 - self.gap_bits))
            for total in sums
        ]
        return [self.clamp.apply(code, value, self.shift or 0) for value in values]


def fit_bent_line(scaling: Scaling, most_factor: int) -> tuple[BentLine, np.ndarray] | None:
    """With the factor by which each channel must multiply its weights. Many are tried, as few fit."""
    rights = -scaling.shifts
    shift, gap_bits = int(rights.max()), int(np.ptp(rights)) + 1
    if scaling.bits != 8 or scaling.in_double or rights.min() < 2 or shift + gap_bits >= SIGN_ROOM:
        return None
    reach = np.maximum(abs(scaling.lowest_sums + scaling.biases), abs(scaling.highest_sums + scaling.biases))
    lowest = 2 << shift - rights  # for the multiplier to fit 31 bits
    highest = np.minimum(
        np.minimum(1 << SIGN_ROOM - gap_bits - rights, (1 << 30) // (reach + 1)), most_factor
    )
    if (lowest > highest).any():
        return None
    clamp, columns = Clamp(scaling.lowest, scaling.highest), np.zeros((len(rights), 4), np.int64)
    unfitted = np.arange(len(rights))
    for share in np.arange(1, MOST_FACTORS) * GOLDEN_RATIO % 1:
        factors = np.rint(lowest + share * (highest - lowest)).astype(np.int64)[unfitted]
        fits, found = _fit(scaling.select(unfitted), factors[:, None], clamp.origin, shift, gap_bits)
        columns[unfitted], unfitted = np.hstack([factors[:, None], *found]), unfitted[~fits]
        if not unfitted.size:
            factors, seeds, words = columns[:, 0], columns[:, 1], columns[:, 2:]
            return BentLine(Form.TWO_ROUNDINGS, clamp, shift, seeds, words, gap_bits), factors
    return None


def _fit(
    scaling: Scaling, factors: np.ndarray, origin: int, shift: int, gap_bits: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Which channels have every step in its place, and their seeds, multipliers and offsets."""
    rights, outputs = -scaling.shifts[:, None], np.arange(scaling.lowest + 1, scaling.highest + 1)
    gaps = 1 << shift - rights
    multipliers = (scaling.multipliers[:, None] * 2 * gaps + factors // 2) // factors
    levels = (outputs - origin << shift) - gaps * (outputs > scaling.zero_point) << 32
    intercepts = levels - scaling.step_positions() * factors * multipliers
    least = intercepts.max(1, keepdims=True)
    most = intercepts.min(1, keepdims=True) + factors * multipliers - 1
    # The offset has no bits to spare below the gap's, so a seed supplies the rest of the intercept.
    offsets = (least >> 32 + gap_bits) + np.arange(-MOST_OFFSETS // 2, MOST_OFFSETS // 2) << gap_bits
    seeds = -(((offsets << 32) - least) // multipliers)
    is_level = abs(seeds) <= ((1 << rights - 1) - 2) * factors  # the sign changes where the two lines agree
    fits = is_level & (seeds * multipliers + (offsets << 32) <= most)
    seeds, offsets = (np.take_along_axis(each, fits.argmax(1, keepdims=True), 1) for each in (seeds, offsets))
    return fits.any(1), [scaling.biases[:, None] * factors + seeds, multipliers, offsets + gaps]
