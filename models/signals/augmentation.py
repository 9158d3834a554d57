"""Clips and readings as they might also have been recorded."""

import numpy as np
from numpy.random import Generator

MOST_SHIFT = 0.15  # of a clip
PACES = (0.85, 1.18)
GAIN_DB = (-12, 8)
NOISE_DB = (5, 35)  # below the clip
NOISY_SHARE = 0.7
MASKED_SHARE = (0.12, 0.15)  # the most of the frames, and of the bands, that one mask hides
LOUDEST = 32767
SENSOR_GAIN = 0.05
TURNED_SHARE = 0.5


def vary_sound(clips: np.ndarray, noises: np.ndarray, rng: Generator) -> np.ndarray:
    """int16 `clips` and `noises`, [count, samples], to float32 at the same scale."""
    count, length = clips.shape
    varied, steps = np.empty(clips.shape, np.float32), np.arange(length, dtype=np.float32) - length / 2
    for row, clip in enumerate(clips):
        places = steps * rng.uniform(*PACES) + length * (0.5 + rng.uniform(-MOST_SHIFT, MOST_SHIFT))
        varied[row] = np.interp(places, steps + length / 2, clip, 0, 0)
    noise = np.roll(noises[rng.integers(len(noises), size=count)], rng.integers(length), axis=1)
    levels = _decibels(-rng.uniform(*NOISE_DB, count)) * (rng.random(count) < NOISY_SHARE)
    varied += noise * (levels * _loudness(varied) / _loudness(noise)).astype(np.float32)[:, None]
    varied *= _decibels(rng.uniform(*GAIN_DB, count))[:, None]
    return np.clip(varied, -LOUDEST, LOUDEST, out=varied)


def mask_features(features: np.ndarray, has_bands: bool, rng: Generator) -> np.ndarray:
    """SpecAugment: a few frames and a few bands of each of [count, frames, features] are blanked."""
    fill = features.mean(axis=1, keepdims=True)
    for axis, share in list(enumerate(MASKED_SHARE, 1))[: 1 + has_bands]:
        size = features.shape[axis]
        width = rng.uniform(0, share * size, (len(features), 1))
        start = rng.uniform(0, size - width)
        is_hidden = (np.arange(size) >= start) & (np.arange(size) < start + width)
        features = np.where(np.expand_dims(is_hidden, 3 - axis), fill, features)
    return features


def made_up_noise(count: int, length: int, rng: Generator) -> np.ndarray:
    """From white to brown, and from silent to a loud room."""
    spectrum = np.fft.rfft(rng.normal(size=(count, length)))
    spectrum /= (1 + np.arange(spectrum.shape[1]) / 50) ** rng.uniform(0, 1.2, (count, 1))
    noise = np.fft.irfft(spectrum, length)
    noise *= _decibels(rng.uniform(-10, 60, (count, 1))) / noise.std(axis=1, keepdims=True)
    return noise.round().astype(np.int16)


def made_up_words(clips: np.ndarray, others: np.ndarray, rng: Generator) -> np.ndarray:
    """Near misses, which teach that all of a keyword must be there: reversed, or with half replaced."""
    words = clips[:, ::-1].copy()
    for row in np.flatnonzero(rng.random(len(clips)) < 0.7):
        first, second = (clips[row], others[row]) if rng.random() < 0.5 else (others[row], clips[row])
        cut, length = _middle(first), clips.shape[1]
        words[row] = np.concatenate([first[:cut], second[_middle(second) :], np.zeros(length, np.int16)])[
            :length
        ]
    return words


def vary_readings(windows: np.ndarray, rng: Generator) -> np.ndarray:
    """Standardised [count, readings, channels] from a sensor of another gain, and mounted another way.

    Channels that come in threes are taken for axes. A class that depends on the direction of gravity is
    still learnt: the turned windows spread over all directions, so the others outnumber them at its own.
    """
    count, length, channels = windows.shape
    if channels % 3 == 0:
        turns = np.linalg.qr(rng.normal(size=(count, 3, 3)))[0] * rng.choice([-1, 1], (count, 1, 3))
        turns[rng.random(count) >= TURNED_SHARE] = np.eye(3)
        windows = (windows.reshape(count, -1, 3) @ turns).reshape(count, length, channels)
    return (windows * rng.normal(1, SENSOR_GAIN, (count, 1, channels))).astype(np.float32)


def _middle(clip: np.ndarray) -> int:
    energy = np.cumsum(np.square(clip, dtype=np.float32))
    return int(np.searchsorted(energy, energy[-1] / 2))


def _loudness(clips: np.ndarray) -> np.ndarray:
    return np.maximum(np.sqrt(np.square(clips, dtype=np.float32).mean(axis=1)), 1)


def _decibels(levels: np.ndarray) -> np.ndarray:
    return (10 ** (levels / 20)).astype(np.float32)
