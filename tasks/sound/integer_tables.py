"""The constants of TensorFlow Lite Micro's integer front end.

Its library works them out in single precision at start-up, so each step here is rounded to that too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from ...common.errors import EdgesmithError
from .recipe import AudioRecipe

WINDOW_BITS = FILTER_BITS = SNR_BITS = 12
NOISE_BITS = 14
SMOOTHING_BITS = 10
GAIN_BITS = 21
PCAN_OUTPUT_BITS = 6
LOG_BITS, LOG_SEGMENT_BITS, LOG_OUTPUT_BITS = 16, 7, 6
LN_2 = 45426  # with LOG_BITS
LARGEST_FEATURE = 1420  # ln(2^32), with LOG_OUTPUT_BITS

_single = np.float32


@dataclass(frozen=True)
class IntegerTables:
    taper: np.ndarray
    first_bin: int
    widths: np.ndarray  # the bins between the centres of two bands, with a stretch before and after
    falling: np.ndarray  # each of those bins' weight in the band below it
    rising: np.ndarray  # and in the band above
    smoothing: np.ndarray  # for even and odd bands
    least_signal: int
    gains: np.ndarray  # [bits of the noise, 3]: a parabola through each octave
    log_corrections: np.ndarray  # log2(1 + x) - x
    correction_bits: int  # undoes the scaling of the FFT and of the filters

    @property
    def snr_shift(self) -> int:
        return GAIN_BITS - self.correction_bits - SNR_BITS


@cache
def integer_tables(recipe: AudioRecipe) -> IntegerTables:
    step = _single(np.pi) * _single(2) / _single(recipe.window)
    cosines = _in_single(np.cos, step * (np.arange(recipe.window, dtype=_single) + _single(0.5)))
    correction_bits = recipe.fft.bit_length() - 1 - FILTER_BITS // 2
    segments = np.linspace(0, 1, (1 << LOG_SEGMENT_BITS) + 1)
    return IntegerTables(
        _fixed(0.5 - 0.5 * cosines, WINDOW_BITS),
        *_filters(recipe),
        (np.array(recipe.noise_smoothing, _single) * (1 << NOISE_BITS)).astype(np.int64),
        int(_single(recipe.least_signal) * (1 << NOISE_BITS)),
        _gains(recipe, SMOOTHING_BITS - correction_bits),
        _fixed(np.log2(1 + segments) - segments, LOG_BITS),
        correction_bits,
    )


def turns(angles: np.ndarray) -> np.ndarray:
    """[..., 2]: the cosine and sine, as int16."""
    return np.floor(0.5 + 32767 * np.stack([np.cos(angles), np.sin(angles)], -1)).astype(np.int32)


def _in_single(function: Callable[..., np.ndarray], *operands: np.ndarray | np.floating) -> np.ndarray:
    """Correctly rounded, as a C library's is and NumPy's own single-precision form is not."""
    return function(*(np.asarray(operand, np.float64) for operand in operands)).astype(_single)


def _fixed(values: np.ndarray, bits: int) -> np.ndarray:
    return np.floor(values * (1 << bits) + 0.5).astype(np.int64)


def _mel(hertz: np.ndarray) -> np.ndarray:
    return 1127 * _in_single(np.log1p, hertz.astype(_single) / 700)


def _filters(recipe: AudioRecipe) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    low, high = _mel(np.array([recipe.low_hz, recipe.high_hz]))
    corners = low + (high - low) / _single(recipe.bands + 1) * np.arange(recipe.bands + 2, dtype=_single)
    bin_hz = _single(recipe.rate / recipe.fft)
    first = int(1.5 + _single(recipe.low_hz) / bin_hz)
    mels = _mel(np.arange(first, recipe.fft // 2 + 1, dtype=_single) * bin_hz)
    if not len(mels) or mels[-1] <= corners[-1]:
        raise EdgesmithError(
            f"The integer front end cannot reach {recipe.high_hz:g} Hz at a rate of {recipe.rate:,}.",
            "Put high_hz below half of the rate.",
        )
    mels = mels[mels <= corners[-1]]
    stretch = np.searchsorted(corners[1:], mels)
    falling = (corners[stretch + 1] - mels) / (corners[stretch + 1] - corners[stretch])
    widths = np.bincount(stretch, minlength=recipe.bands + 1)
    return first, widths, _fixed(falling, FILTER_BITS), _fixed(1 - falling, FILTER_BITS)


def _gains(recipe: AudioRecipe, fraction_bits: int) -> np.ndarray:
    starts = (1 << np.arange(33)) >> 1
    noise = np.stack([starts, starts + (starts >> 1), np.minimum(2 * starts, (1 << 32) - 1)]).astype(_single)
    level = noise / _single(1 << fraction_bits) + _single(recipe.pcan_offset)
    gain = _in_single(np.power, level, _single(-recipe.pcan_strength)) * (1 << GAIN_BITS)
    start, middle, end = (np.minimum(gain, 32767) + 0.5).astype(np.int64)
    slope = 4 * (middle - start) - (end - start)
    return np.stack([start, slope, end - start - slope], -1).astype(np.int16).astype(np.int64)
