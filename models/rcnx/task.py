"""Joins a network and its pictures into what the training loop takes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..backend import keras
from ..layers import MarginLoss
from ..training.task import Task
from .augmentation import augment
from .decoder import reconstruction_loss, with_decoder
from .description import describe
from .examples import Examples
from .presets import Architecture

LABEL_SMOOTHING = 0.1


def _drawing_scale(examples: Examples) -> tuple[float, float]:
    """Arrays come on any scale, and the decoder's loss on values up to 255 would drown the margin loss."""
    if examples.preprocessing:
        return 0.0, 1.0
    sample = examples.inputs(examples.training[:: 1 + len(examples.training) // examples.largest_batch])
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
        step = examples.largest_batch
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
