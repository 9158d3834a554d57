"""Find, for each channel, one multiply and one shift that climb TFLite's staircase step for step."""

from typing import NamedTuple

import numpy as np

from ....staircase import Scaling

_WORD = 1 << 32


class Line(NamedTuple):
    """By channel. Where channels have shifts of their own, each is the low byte of its offset."""

    seeds: np.ndarray
    multipliers: np.ndarray
    offsets: np.ndarray


class Stairs:
    """A channel accumulates its sum times 2**gain. The line is to give the output less `origin`."""

    def __init__(self, scaling: Scaling, gains: np.ndarray, origin: int) -> None:
        self.scaling, self.gains, self.origin = scaling, gains, origin
        self.low, self.high = scaling.lowest_sums + scaling.biases, scaling.highest_sums + scaling.biases
        self.steps = scaling.step_positions()
        self.least_output, self.most_output = scaling.output_range()
        self.varies = self.least_output != self.most_output

    def fit(self, shift: int | np.ndarray) -> Line | None:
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
        return Line(seeds, multipliers, offsets)

    def _intercepts(self, multipliers: np.ndarray, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that may be added to the product, for every step to fall in its place."""
        slopes, unit = (multipliers << self.gains)[:, None], (1 << 32 + shifts)[:, None]
        low, high = self.low[:, None], self.high[:, None]
        levels = (np.arange(self.scaling.lowest + 1, self.scaling.highest + 1) - self.origin) * unit
        reached, missed = self.steps <= high, self.steps > low
        nothing = np.iinfo(np.int64).max
        least = (levels - np.maximum(self.steps, low) * reached * slopes).max(
            1, where=reached, initial=-nothing
        )
        most = (levels - np.minimum(self.steps - 1, high) * missed * slopes).min(
            1, where=missed, initial=nothing
        ) - 1
        flat = (self.least_output - self.origin) * unit[:, 0]
        return np.where(self.varies, least, flat), np.where(self.varies, most, flat + unit[:, 0] - 1)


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
