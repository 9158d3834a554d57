"""Joins a network and its pictures into what the training loop takes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..backend import keras
from ..layers import MarginLoss
from ..training.task import Recipe, Task
from .augmentation import augment
from .decoder import reconstruction_loss, with_decoder
from .description import describe
from .examples import Examples
from .presets import Architecture

LABEL_SMOOTHING = 0.1
BATCH_PIXELS = 256 * 32 * 32  # memory grows with the pixels in a batch


def with_batch_size(recipe: Recipe, examples: Examples) -> Recipe:
    """Unless the user chose one, a batch of large pictures is made smaller."""
    if recipe.batch_size or recipe.samples_a_step(len(examples.training)) <= _largest_batch(examples):
        return recipe
    return replace(recipe, batch_size=_largest_batch(examples))


def _largest_batch(examples: Examples) -> int:
    rows, columns, _ = examples.shape
    return max(16, BATCH_PIXELS // (rows * columns))


def _drawing_scale(examples: Examples) -> tuple[float, float]:
    """Arrays come on any scale, and the decoder's loss on values up to 255 would drown the margin loss."""
    if examples.preprocessing:
        return 0.0, 1.0
    sample = examples.inputs(examples.training[:: 1 + len(examples.training) // _largest_batch(examples)])
    return float(sample.mean()), float(sample.std()) or 1.0


def prepare(
    network: keras.Model, architecture: Architecture, examples: Examples, flip: bool = True
) -> tuple[keras.Model, Task]:
    """The model to fit, which shares `network`'s weights, and its task."""
    one_hot = np.eye(len(examples.labels), dtype=np.float32)
    decodes = architecture.decoder and not architecture.plain_head
    centre, spread = _drawing_scale(examples)

    def batch(numbers: np.ndarray, random: np.random.Generator) -> tuple[Any, Any]:
        rows = examples.training[numbers]
        pictures, truth = augment(examples.inputs(rows), random, flip), one_hot[examples.classes[rows]]
        return ((pictures, truth), (truth, (pictures - centre) / spread)) if decodes else (pictures, truth)

    def validation() -> Iterator[tuple[Any, np.ndarray]]:
        step = _largest_batch(examples)
        for start in range(0, len(examples.validation), step):
            rows = examples.validation[start : start + step]
            pictures, classes = examples.inputs(rows), examples.classes[rows]
            yield (pictures, np.zeros_like(one_hot[classes])) if decodes else pictures, classes

    if architecture.plain_head:
        loss = keras.losses.CategoricalCrossentropy(label_smoothing=LABEL_SMOOTHING)
    else:
        loss = [MarginLoss(), reconstruction_loss] if decodes else MarginLoss()
    identity = f"{examples.identity()} {describe(architecture)} {flip}"
    task = Task(len(examples.training), batch, validation, loss, examples.labels, identity)
    return with_decoder(network) if decodes else network, task
