"""An int8 output as a staircase over its accumulator, and what follows from that for each channel."""

from dataclasses import dataclass, replace

import numpy as np

from ..convert.graph.fixed_point import round_half_away
from ..convert.graph.requantization import Requantization

_OUT_OF_REACH = 1 << 32


@dataclass(frozen=True)
class Scaling:
    """output = clamp(round((sum + bias) * multiplier * 2**(shift - 31)) + zero_point), for each channel."""

    biases: np.ndarray
    multipliers: np.ndarray
    shifts: np.ndarray
    lowest_sums: np.ndarray
    highest_sums: np.ndarray
    zero_point: int
    lowest: int
    highest: int
    bits: int = 8  # of the output; the steps of an int16 one are too many to list
    rounds_once: bool = False  # as TFLite does with a 64-bit bias
    in_double: float | None = None  # the real multiplier of a layer that LiteRT scales with that

    @staticmethod
    def of_one(scale: Requantization, bias: int, lowest_sum: int, highest_sum: int) -> "Scaling":
        """Of a single int8 channel, with the first of the multipliers."""
        multiplier, shift = (np.ravel(part)[0] for part in scale.multiplier)
        columns = np.array([[bias], [multiplier], [shift], [lowest_sum], [highest_sum]], np.int64)
        biases, multipliers, shifts, lowest, highest = columns
        levels = scale.zero_point, scale.low, scale.high
        return Scaling(biases, multipliers, shifts, lowest, highest, *levels, in_double=scale.in_double)

    def select(self, channels: np.ndarray) -> "Scaling":
        arrays = {
            name: value[channels] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)

    def step_positions(self) -> np.ndarray:
        """[channel, level]: the least biased sum that reaches each level above the lowest."""
        right, left = np.maximum(-self.shifts, 0)[:, None], np.maximum(self.shifts, 0)[:, None]
        levels = np.arange(self.lowest + 1, self.highest + 1, dtype=np.int64) - self.zero_point
        if self.in_double:
            near = np.ceil((levels - 0.5) / self.in_double).clip(-_OUT_OF_REACH, _OUT_OF_REACH)
            short = sum(round_half_away((near + step) * self.in_double) < levels for step in (-1, 0))
            return np.tile((near - 1 + short).astype(np.int64), (len(self.shifts), 1))
        scaled = (levels << right) - (1 << right >> 1) + ((levels <= 0) & (right > 0))
        needed = (np.clip(scaled, -(1 << 31), 1 << 31) << 31) - (1 << 30)
        factors = self.multipliers[:, None] << left
        return np.where(
            factors > 0,
            -(-needed // np.maximum(factors, 1)),
            np.where(levels > 0, _OUT_OF_REACH, -_OUT_OF_REACH),
        )

    def output_range(self) -> tuple[np.ndarray, np.ndarray]:
        steps = self.step_positions()
        low, high = (
            (steps <= (s + self.biases)[:, None]).sum(1) for s in (self.lowest_sums, self.highest_sums)
        )
        return self.lowest + low, self.lowest + high

    def overflows(self) -> bool:
        """Whether the accumulator could wrap in 32 bits, so that the output is no staircase."""
        reach = np.maximum(abs(self.lowest_sums + self.biases), abs(self.highest_sums + self.biases))
        return bool((self.shifts > 20).any() or (reach << np.clip(self.shifts, 0, 20) >= 1 << 31).any())
