"""TensorFlow Lite Micro's integer front end in NumPy, bit for bit."""

import numpy as np

from . import integer_tables as bits
from .float_features import frames_of
from .integer_tables import IntegerTables, integer_tables, turns
from .recipe import AudioRecipe

WORD = 0xFFFFFFFF


def band_levels(recipe: AudioRecipe, samples: np.ndarray) -> np.ndarray:
    """[..., samples] of int16, to the root of each band's energy: [..., frames, bands]."""
    tables = integer_tables(recipe)
    tapered = frames_of(recipe, samples).astype(np.int32) * tables.taper.astype(np.int32) >> bits.WINDOW_BITS
    headroom = 15 - _bit_length((np.abs(tapered) & 0x7FFF).max(axis=-1, keepdims=True)).astype(np.int32)
    padded = np.zeros((*tapered.shape[:-1], recipe.fft), np.int16)
    padded[..., : recipe.window] = tapered << headroom
    energies = _energies(padded)[..., tables.first_bin :][..., : len(tables.falling)]

    stretches = np.repeat(np.arange(recipe.bands + 1), tables.widths)[:, None]
    band = np.arange(recipe.bands)
    filters = tables.rising[:, None] * (stretches == band) + tables.falling[:, None] * (stretches == band + 1)
    sums = energies.astype(np.float64) @ filters  # exact: they stay below 2^53
    roots = np.floor(np.sqrt(np.abs(sums)) + 0.5).astype(np.int64)
    return np.where(sums <= WORD, np.minimum(roots, 0xFFFF), roots) >> headroom


def integer_features(recipe: AudioRecipe, levels: np.ndarray) -> np.ndarray:
    """Noise reduction, gain control and the logarithm, over all the frames of a recording from its start."""
    tables = integer_tables(recipe)
    raised = levels << bits.SMOOTHING_BITS & WORD
    noise = _noise_estimates(raised, np.resize(tables.smoothing, recipe.bands))
    remaining = np.maximum(raised - noise, 0) >> bits.SMOOTHING_BITS
    signal = np.maximum(remaining, levels * tables.least_signal >> bits.NOISE_BITS)
    if recipe.pcan:
        signal = _shrink(signal * (_gain(noise, tables) & WORD) >> tables.snr_shift & WORD)
    return _logarithm(signal << tables.correction_bits & WORD, tables)


def _bit_length(values: np.ndarray) -> np.ndarray:
    return np.frexp(values)[1].astype(np.int64)


def _energies(samples: np.ndarray) -> np.ndarray:
    """Of the bins below half of the rate. The transform takes even and odd samples as one complex signal."""
    half = samples.shape[-1] // 2
    mixed = _transform(np.stack([samples[..., 0::2], samples[..., 1::2]]))
    low = np.arange(1, half // 2 + 1)
    direct, mirrored = _divide(mixed[..., low], 2), mixed[..., half - low]
    mirrored = _divide(np.stack([mirrored[0], -mirrored[1]]), 2)
    even = (direct + mirrored).astype(np.int32)
    odd = _rotate(direct - mirrored, turns(-np.pi * (low / half + 0.5)))
    energies = np.zeros(mixed.shape[1:], np.int32)
    energies[..., low] = ((even + odd >> 1) ** 2).sum(axis=0, dtype=np.int32)
    energies[..., half - low] = (even[0] - odd[0] >> 1) ** 2 + (odd[1] - even[1] >> 1) ** 2
    return energies


def _transform(signal: np.ndarray) -> np.ndarray:
    """[2, ..., n] of int16, real and imaginary. Every stage divides by its radix, and sums wrap."""
    length = signal.shape[-1]
    if length == 1:
        return signal
    radix = min(length, 4)
    parts = _transform(signal.reshape(*signal.shape[:-1], -1, radix).swapaxes(-1, -2))
    angles = -2 * np.pi * np.outer(np.arange(radix), np.arange(length // radix)) / length
    a, *others = np.moveaxis(_rotate(_divide(parts, radix), turns(angles)), -2, 0)
    if radix == 2:
        return np.concatenate([a + others[0], a - others[0]], axis=-1)
    b, c, d = others
    turned = np.stack([b[1] - d[1], d[0] - b[0]])
    return np.concatenate([a + c + b + d, a - c + turned, a + c - b - d, a - c - turned], axis=-1)


def _rounded(products: np.ndarray) -> np.ndarray:
    return (products + (1 << 14) >> 15).astype(np.int16)


def _divide(values: np.ndarray, divisor: int) -> np.ndarray:
    return _rounded(values * np.int32(32767 // divisor))


def _rotate(values: np.ndarray, turn: np.ndarray) -> np.ndarray:
    (real, imaginary), cosine, sine = values, turn[..., 0], turn[..., 1]
    return _rounded(np.stack([real * cosine - imaginary * sine, real * sine + imaginary * cosine]))


def _noise_estimates(raised: np.ndarray, smoothing: np.ndarray) -> np.ndarray:
    estimates, kept = raised * smoothing, (1 << bits.NOISE_BITS) - smoothing
    estimate = np.zeros_like(estimates[..., 0, :])
    for frame in np.moveaxis(estimates, -2, 0):
        frame[...] = estimate = frame + estimate * kept >> bits.NOISE_BITS
    return estimates


def _gain(noise: np.ndarray, tables: IntegerTables) -> np.ndarray:
    octave = _bit_length(noise)
    start, slope, curve = np.moveaxis(tables.gains[octave], -1, 0)
    fraction = noise << 11 >> octave & 0x3FF
    return (
        (start + (((curve * fraction >> 5) + (slope << 5)) * fraction + (1 << 14) >> 15))
        .astype(np.int16)
        .astype(np.int64)
    )


def _shrink(snr: np.ndarray) -> np.ndarray:
    knee, to_output = 2 << bits.SNR_BITS, bits.SNR_BITS - bits.PCAN_OUTPUT_BITS
    squared = np.minimum(snr, knee) ** 2 >> 2 + bits.SNR_BITS + to_output
    return np.where(snr < knee, squared, (snr >> to_output) - (1 << bits.PCAN_OUTPUT_BITS))


def _logarithm(values: np.ndarray, tables: IntegerTables) -> np.ndarray:
    whole = _bit_length(np.maximum(values, 1)) - 1
    fraction = (values << bits.LOG_BITS >> whole) & ((1 << bits.LOG_BITS) - 1)
    segment, within = np.divmod(fraction, 1 << bits.LOG_BITS - bits.LOG_SEGMENT_BITS)
    below, above = tables.log_corrections[segment], tables.log_corrections[segment + 1]
    log2 = (whole << bits.LOG_BITS) + fraction + below + ((above - below) * within >> bits.LOG_BITS)
    half = 1 << bits.LOG_BITS - 1
    natural = log2 * bits.LN_2 + half >> bits.LOG_BITS
    return (natural << bits.LOG_OUTPUT_BITS) + half >> bits.LOG_BITS
