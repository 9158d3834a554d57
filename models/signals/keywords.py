"""Recordings, ready for any keyword network to learn from."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from ...common.console import note
from ...common.errors import EdgesmithError
from ...tasks.labels import labels_to_metadata
from ...tasks.options import TaskOptions
from ...tasks.sound.front_end import clip_features
from ...tasks.sound.recipe import AudioRecipe, read_recipe
from ..training.task import Task
from .augmentation import made_up_noise, made_up_words, mask_features, vary_sound
from .clips import is_background, is_unknown, read_clips
from .presets import Stack
from .splitting import check_classes, draws, hold_back, warn_of_untested

FRONT_END = AudioRecipe(bands=32, high_hz=7600.0, log_offset=1e-3)
SECONDS = (0.2, 10.0)
LEAST_EPOCH, MOST_REPEATS = 6000, 20  # few clips are each heard several times an epoch
MADE_UP_WORDS = 0.1  # of a batch, where there is a class for unknown words
MADE_UP_NOISE = 0.03
NOISES = 64
LABEL_SMOOTHING = 0.05
CALIBRATION_CLIPS = 128
BATCH = 64


class Keywords:
    largest_batch = BATCH

    def __init__(
        self,
        data: Path,
        audio: str | Path | AudioRecipe | None = None,
        seconds: float | None = None,
        speaker: str | None = None,
        validation: float | None = None,
        seed: int = 0,
    ) -> None:
        front_end = read_recipe(audio) if isinstance(audio, str | Path) else audio or FRONT_END
        self.front_end = replace(front_end, frames=0)  # a preset's are those of another model
        seconds = 1.0 if seconds is None else seconds
        if not SECONDS[0] <= seconds <= SECONDS[1]:
            raise EdgesmithError(f"--seconds is {seconds}.", f"Give {SECONDS[0]} to {SECONDS[1]:g} seconds.")
        spare = max(0, round(seconds * self.front_end.rate) - self.front_end.frame_span)
        self.shape = (1 + spare // self.front_end.stride, self.front_end.features)
        length = self.front_end.samples_for(self.shape[0])
        clips = self.clips = read_clips(data, self.front_end.rate, length, speaker)
        check_classes(clips.labels, clips.classes, data, "clips", "Other words go in one called unknown.")

        is_held, group = hold_back(clips.groups, clips.classes, validation, seed), "recording"
        group = "speaker" if clips.has_speakers else group
        self.training, self.validation = np.flatnonzero(~is_held), np.flatnonzero(is_held)
        note(
            f"{len(clips.labels)} classes: {len(self.training):,} clips to train on, "
            f"{len(self.validation):,} to validate, split by {group}."
            + " If the files name their speakers, give --speaker."
            * (not clips.has_speakers)
        )
        if validation != 0:
            warn_of_untested(clips.labels, clips.classes, is_held, group)
        count = max(len(self.training), min(LEAST_EPOCH, MOST_REPEATS * len(self.training)))
        self.epoch = draws(self.training, clips.classes, count, seed)
        self.samples = len(self.epoch)

        self.background, self.unknown = (
            [number for number, label in enumerate(clips.labels) if test(label)]
            for test in (is_background, is_unknown)
        )
        self.made_up = made_up_noise(NOISES, length, np.random.default_rng(seed))
        recorded = self.training[np.isin(clips.classes[self.training], self.background)]
        self.noises = np.concatenate([self.made_up[: NOISES // 4], clips.sound[recorded]])
        self.others = self.training[np.isin(clips.classes[self.training], self.unknown)]

    def identity(self) -> str:
        digest = hashlib.sha256(self.clips.sound.data)
        digest.update(self.clips.classes.tobytes() + self.epoch.tobytes() + repr(self.front_end).encode())
        return digest.hexdigest()

    def metadata(self) -> dict[str, bytes]:
        options = TaskOptions(task="listen", audio=self.front_end)
        return options.to_metadata() | labels_to_metadata(self.clips.labels)

    def calibration(self) -> np.ndarray:
        """Varied, as in training, so that the ranges also hold louder and noisier sound."""
        rng = np.random.default_rng(0)
        clips = self.clips.sound[rng.choice(self.epoch, CALIBRATION_CLIPS)]
        return self._features(vary_sound(clips, self.noises, rng))[..., None]

    def build(self, stack: Stack) -> tuple[Any, Any, Task]:
        from ..backend import keras
        from .networks import keyword_network

        network = keyword_network(stack, self.shape, len(self.clips.labels))
        loss = keras.losses.CategoricalCrossentropy(label_smoothing=LABEL_SMOOTHING)
        identity, groups = f"{self.identity()} {stack}", self.clips.groups[self.validation]
        task = Task(self.samples, self._batch, self._held_back, loss, self.clips.labels, identity, groups)
        return network, network, task

    def _batch(self, numbers: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        rows, one_hot = self.epoch[numbers], np.eye(len(self.clips.labels), dtype=np.float32)
        sound, truth, chance = (
            self.clips.sound[rows],
            one_hot[self.clips.classes[rows]],
            rng.random(len(rows)),
        )
        if len(self.others):
            is_word = (chance > 1 - MADE_UP_WORDS) & ~np.isin(self.clips.classes[rows], self.background)
            others = self.clips.sound[rng.choice(self.others, is_word.sum())]
            sound[is_word], truth[is_word] = (
                made_up_words(sound[is_word], others, rng),
                one_hot[self.unknown[0]],
            )
        # Without a class for it, a quiet room is taught as no class more than another, and so fires none.
        is_noise, quiet = chance < MADE_UP_NOISE, self.background or self.unknown
        sound[is_noise] = rng.choice(self.made_up, is_noise.sum())
        truth[is_noise] = one_hot[quiet[0]] if quiet else one_hot.mean(axis=0)
        features = self._features(vary_sound(sound, self.noises, rng))
        return mask_features(features, not self.front_end.coefficients, rng)[..., None], truth

    def _held_back(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, len(self.validation), 4 * BATCH):
            rows = self.validation[start : start + 4 * BATCH]
            yield self._features(self.clips.sound[rows])[..., None], self.clips.classes[rows]

    def _features(self, sound: np.ndarray) -> np.ndarray:
        return clip_features(self.front_end, sound.astype(np.int16) if self.front_end.integer else sound)
