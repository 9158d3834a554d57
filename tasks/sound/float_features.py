"""Log-mel and MFCC features in floating point: the tables, and the steps in NumPy."""

import math
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .recipe import AudioRecipe

FULL_SCALE = 32768
LEAST_ENERGY = 1e-30  # stands in for 0 under the logarithm
LOG_FACTORS = {"ln": 1.0, "log10": 1 / math.log(10), "db": 10 / math.log(10), "none": 1.0}
_TAPER_WEIGHTS = {"hann": 0.5, "hamming": 0.54, "none": 1.0}
_SLANEY_KNEE_HZ, _SLANEY_HZ_PER_MEL, _SLANEY_LOG_STEP = 1000.0, 200 / 3, math.log(6.4) / 27


def band_energies(recipe: AudioRecipe, samples: np.ndarray) -> np.ndarray:
    """[..., samples] at the scale of int16, to [..., frames, bands]."""
    sound = samples.astype(np.float32)
    if recipe.pre_emphasis:
        sound[..., 1:] -= recipe.pre_emphasis * sound[..., :-1]
    frames = frames_of(recipe, sound)[..., : recipe.window]
    spectrum = np.abs(np.fft.rfft(frames * taper(recipe), recipe.fft))
    return spectrum**recipe.power @ band_filters(recipe)


def frames_of(recipe: AudioRecipe, samples: np.ndarray) -> np.ndarray:
    return sliding_window_view(samples, recipe.frame_span, axis=-1)[..., :: recipe.stride, :]


def peak_gain(recipe: AudioRecipe, peaks: np.ndarray) -> np.ndarray:
    """The factor on the energies that dividing the samples by their peak comes to."""
    return (FULL_SCALE / np.maximum(np.abs(peaks.astype(np.float32)), 1)) ** recipe.power


def float_features(recipe: AudioRecipe, energies: np.ndarray) -> np.ndarray:
    values = energies
    if recipe.log != "none":
        values = np.log(np.maximum(energies + recipe.log_offset, LEAST_ENERGY)) * LOG_FACTORS[recipe.log]
    if recipe.coefficients:
        values = values @ dct_matrix(recipe)
    return np.clip(values * recipe.scale + recipe.offset, *recipe.clip).astype(np.float32)


@cache
def taper(recipe: AudioRecipe) -> np.ndarray:
    """It also takes int16 to the range of -1 to 1."""
    level = _TAPER_WEIGHTS[recipe.taper]
    # tf.signal makes a window of odd length symmetric even when asked for a periodic one.
    is_symmetric = recipe.symmetric or (recipe.filters == "tensorflow" and recipe.window % 2 == 1)
    angles = 2 * np.pi * np.arange(recipe.window) / (recipe.window - is_symmetric)
    return ((level - (1 - level) * np.cos(angles)) / FULL_SCALE).astype(np.float32)


@cache
def band_filters(recipe: AudioRecipe) -> np.ndarray:
    """[bins, bands]. Libraries differ in the scale, and in whether triangles are straight in mel or Hz."""
    hertz = np.fft.rfftfreq(recipe.fft, 1 / recipe.rate)
    limits = np.array([recipe.low_hz, recipe.high_hz])

    def spread(ends: np.ndarray) -> np.ndarray:
        return np.linspace(ends[0], ends[1], recipe.bands + 2)

    if recipe.filters == "none":
        weights = np.eye(len(hertz))
    elif recipe.filters == "tensorflow":
        weights = _triangles(_mel(hertz), spread(_mel(limits)))
    elif recipe.filters == "torchaudio":
        weights = _triangles(hertz, 700 * np.expm1(spread(_mel(limits)) / 1127))
    else:
        corners = _from_slaney(spread(_to_slaney(limits)))
        weights = _triangles(hertz, corners) * 2 / (corners[2:] - corners[:-2])
    return (weights * recipe.gain).astype(np.float32)


@cache
def dct_matrix(recipe: AudioRecipe) -> np.ndarray:
    """[bands, coefficients], of the DCT-II."""
    bands = recipe.band_count
    angles = np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(recipe.coefficients))
    matrix = np.cos(angles) * math.sqrt(2 / bands)
    if recipe.dct == "orthonormal":
        matrix[:, 0] /= math.sqrt(2)
    return matrix.astype(np.float32)


def _triangles(positions: np.ndarray, corners: np.ndarray) -> np.ndarray:
    rising = (positions[:, None] - corners[:-2]) / (corners[1:-1] - corners[:-2])
    falling = (corners[2:] - positions[:, None]) / (corners[2:] - corners[1:-1])
    return np.maximum(0, np.minimum(rising, falling))


def _mel(hertz: np.ndarray) -> np.ndarray:
    return 1127 * np.log1p(hertz / 700)


def _to_slaney(hertz: np.ndarray) -> np.ndarray:
    """Linear up to the knee, and logarithmic above."""
    above = np.log(np.maximum(hertz / _SLANEY_KNEE_HZ, 1)) / _SLANEY_LOG_STEP
    return np.minimum(hertz, _SLANEY_KNEE_HZ) / _SLANEY_HZ_PER_MEL + above


def _from_slaney(mel: np.ndarray) -> np.ndarray:
    knee = _SLANEY_KNEE_HZ / _SLANEY_HZ_PER_MEL
    return np.minimum(mel, knee) * _SLANEY_HZ_PER_MEL * np.exp(np.maximum(mel - knee, 0) * _SLANEY_LOG_STEP)
