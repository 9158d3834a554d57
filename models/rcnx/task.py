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
VALIDATION_BATCH = 125


def prepare(
    network: keras.Model, architecture: Architecture, examples: Examples, flip: bool = True
) -> tuple[keras.Model, Task]:
    """The model to fit, which shares `network`'s weights, and its task."""
    one_hot = np.eye(len(examples.labels), dtype=np.float32)
    decodes = architecture.decoder and not architecture.plain_head

    def batch(numbers: np.ndarray, random: np.random.Generator) -> tuple[Any, Any]:
        rows = examples.training[numbers]
        pictures, truth = augment(examples.inputs(rows), random, flip), one_hot[examples.classes[rows]]
        return ((pictures, truth), (truth, pictures)) if decodes else (pictures, truth)

    def validation() -> Iterator[tuple[Any, np.ndarray]]:
        for start in range(0, len(examples.validation), VALIDATION_BATCH):
            rows = examples.validation[start : start + VALIDATION_BATCH]
            pictures, classes = examples.inputs(rows), examples.classes[rows]
            yield (pictures, np.zeros_like(one_hot[classes])) if decodes else pictures, classes

    if architecture.plain_head:
        loss = keras.losses.CategoricalCrossentropy(label_smoothing=LABEL_SMOOTHING)
    else:
        loss = [MarginLoss(), reconstruction_loss] if decodes else MarginLoss()
    identity = f"{examples.identity()} {describe(architecture)} {flip}"
    task = Task(len(examples.training), batch, validation, loss, examples.labels, identity)
    return with_decoder(network) if decodes else network, task
