"""A recipe fitted to a model's input: from samples to the windows of features that the model runs on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...common.errors import EdgesmithError
from ...common.preprocessing import TensorLike, dequantize
from .c_tables import FrontEndCode
from .float_features import band_energies, float_features, frames_of, peak_gain
from .integer_features import band_levels, integer_features
from .recipe import AudioRecipe

FRAMES_AT_ONCE = 512  # their spectra then stay in the cache
LEAST_SHARE = 0.1  # of the model's window that a recording must fill
INPUT_TYPES = ("int8", "uint8", "int16", "float32")


def clip_features(recipe: AudioRecipe, clips: np.ndarray) -> np.ndarray:
    """[..., samples] at the scale of int16, to [..., frames, features]. Each clip is one window."""
    if recipe.integer:
        return _real(recipe, integer_features(recipe, band_levels(recipe, clips)))
    energies = band_energies(recipe, clips)
    if recipe.by_peak:
        energies *= peak_gain(recipe, clips.max(axis=-1))[..., None, None]
    return float_features(recipe, energies)


@dataclass(frozen=True)
class FrontEnd:
    recipe: AudioRecipe
    tensor: TensorLike
    has_state: bool = False  # of the model, which then takes each frame once

    def fits(self) -> bool:
        is_flat = len(self._sizes) <= 1 and self.tensor.size % self.recipe.features == 0
        is_table = len(self._sizes) == 2 and self.recipe.features in self._sizes
        return self.tensor.dtype.name in INPUT_TYPES and (is_flat or is_table)

    @property
    def frames(self) -> int:
        return self.tensor.size // self.recipe.features

    @property
    def hop(self) -> int:
        return self.frames if self.has_state else min(self.recipe.hop, self.frames)

    @property
    def features_first(self) -> bool:
        """As librosa and torchaudio lay a spectrogram out."""
        return len(self._sizes) == 2 and self._sizes[1] != self.recipe.features

    @property
    def window_samples(self) -> int:
        return self.recipe.samples_for(self.frames)

    @property
    def hop_samples(self) -> int:
        return self.hop * self.recipe.stride

    @property
    def lead_samples(self) -> int:
        """The silence that `framed` puts before a file."""
        return round(self.recipe.lead[0] * self.recipe.rate) + self.recipe.window // 2 * self.recipe.centred

    @property
    def ram_bytes(self) -> int:
        recipe = self.recipe
        spectrum = (2 if recipe.integer else 4) * (recipe.fft + 2) + 4 * recipe.band_count
        kept = self.frames * (4 * recipe.band_count + 4) if recipe.by_peak else 0
        return 2 * recipe.frame_span + spectrum + kept + self.tensor.size * self.tensor.dtype.itemsize + 16

    @cached_property
    def code(self) -> FrontEndCode:
        return FrontEndCode(self.recipe, self.tensor, self._real_values)

    def framed(self, recording: np.ndarray, name: str) -> np.ndarray:
        """A whole file as a stream: with the recipe's silence around it, and filling its last window."""
        recipe = self.recipe
        least = max(recipe.window, LEAST_SHARE * self.window_samples)
        if len(recording) < least:
            raise EdgesmithError(
                f"{name} lasts {len(recording) / recipe.rate:.3f} s, and the model listens to "
                f"{self.window_samples / recipe.rate:.3g} s at a time.",
                "Give a longer recording.",
            )
        after = round(recipe.lead[1] * recipe.rate) + recipe.window // 2 * recipe.centred
        signal = np.pad(recording, (self.lead_samples, after))
        first, last = recipe.scored_frames
        # Those frames are the middle of a clip of about the benchmark's length. Any other counts whole.
        if last and recipe.samples_for(last + 1) <= len(signal) <= recipe.samples_for(last + 1 + 2 * first):
            return signal[first * recipe.stride : recipe.samples_for(last + 1)]
        beyond = len(signal) - self.window_samples
        if beyond >= 0 and beyond % self.hop_samples < recipe.stride:
            return signal
        return np.pad(signal, (0, -beyond if beyond < 0 else -beyond % self.hop_samples))

    def windows(self, signal: np.ndarray) -> np.ndarray:
        """The real values of each run: [runs, *the input's shape]."""
        recipe = self.recipe
        if len(signal) < self.window_samples:
            return np.zeros((0, *self.tensor.shape), np.float32)
        bands = self._bands(signal)
        if recipe.integer:
            windows = self._cut(self._real_values(integer_features(recipe, bands)))
        elif recipe.by_peak:
            peaks = self._cut(frames_of(recipe, signal).max(axis=1, keepdims=True)).max(axis=(1, 2))
            pairs = zip(self._cut(bands), peak_gain(recipe, peaks), strict=True)
            windows = np.stack([float_features(recipe, energies * gain) for energies, gain in pairs])
        else:
            windows = self._cut(float_features(recipe, bands))
        return (windows.swapaxes(1, 2) if self.features_first else windows).reshape(-1, *self.tensor.shape)

    @property
    def _sizes(self) -> list[int]:
        return [size for size in self.tensor.shape if size != 1]

    def _bands(self, signal: np.ndarray) -> np.ndarray:
        recipe, parts = self.recipe, []
        analyse = band_levels if recipe.integer else band_energies
        for start in range(0, len(signal) - recipe.frame_span + 1, FRAMES_AT_ONCE * recipe.stride):
            earlier = 1 if start else 0  # a frame more, for the sample that pre-emphasis looks back at
            stretch = signal[start - earlier * recipe.stride : start + recipe.samples_for(FRAMES_AT_ONCE)]
            parts.append(analyse(recipe, stretch)[earlier:])
        return np.concatenate(parts)

    def _cut(self, frames: np.ndarray) -> np.ndarray:
        return sliding_window_view(frames, self.frames, axis=0)[:: self.hop].swapaxes(1, 2)

    def _real_values(self, features: np.ndarray) -> np.ndarray:
        span = self.recipe.full_scale
        if span and self.tensor.dtype == np.int8:
            return dequantize(np.minimum((256 * features + span // 2) // span - 128, 127), self.tensor)
        return _real(self.recipe, features)


def _real(recipe: AudioRecipe, features: np.ndarray) -> np.ndarray:
    return np.clip(features * recipe.scale + recipe.offset, *recipe.clip).astype(np.float32)
