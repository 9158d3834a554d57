"""PointNet's part of a training run: its batches and its loss."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...tasks.labels import labels_from_metadata
from ..backend import keras
from ..storage import load_model, read_metadata
from ..training.loop import fit
from ..training.task import History, Recipe, Task
from .examples import IGNORED, Example, batch
from .networks import build_pointnet
from .runtime import OUTPUT
from .settings import Settings

VALIDATION_BATCHES = 8  # after each epoch; every held-out point is scored once, at the end


def fit_pointnet(
    training: Sequence[Example],
    validation: Sequence[Example],
    names: Sequence[str],
    settings: Settings,
    recipe: Recipe,
    checkpoint: Path | None = None,
    start_from: Path | None = None,
    inherited: bool = False,
) -> tuple[keras.Model, History]:
    def training_batch(numbers: np.ndarray, rng: np.random.Generator) -> tuple[Any, ...]:
        return batch([training[number] for number in numbers], settings, rng)

    def validation_batches() -> Iterator[tuple[Any, np.ndarray]]:
        rng, size = np.random.default_rng(0), recipe.samples_a_step(len(training))
        chosen = rng.permutation(len(validation))[: VALIDATION_BATCHES * size]
        for start in range(0, len(chosen), size):
            yield batch([validation[number] for number in chosen[start : start + size]], settings, rng)

    facts = repr((settings, list(names), start_from and start_from.name))
    if inherited:
        facts = facts.replace("preset='plain'", "preset='chip'", 1)  # its name up to 0.2.0
    identity = hashlib.sha256(facts.encode())
    for example in training:
        identity.update(example.labels.tobytes())
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=IGNORED)
    task = Task(len(training), training_batch, validation_batches, loss, names, identity.hexdigest())
    task = replace(task, is_inherited=inherited)
    keras.utils.set_random_seed(recipe.seed)
    model = build_pointnet(len(names), settings)
    # The running statistics must forget their start within the run, however short, yet span many scenes.
    steps = recipe.epochs * (len(training) // recipe.samples_a_step(len(training)))
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = float(np.clip(1 - 15 / steps, 0, 0.97))
    if start_from and not inherited:  # the checkpoint has the weights, and a zoo model may have changed
        _take_weights(model, start_from, names)
    return model, fit(model, task, recipe, checkpoint)


def _take_weights(model: keras.Model, source: Path, names: Sequence[str]) -> None:
    """The last layer starts afresh unless the classes are the same."""
    same_classes = labels_from_metadata(read_metadata(source)) == list(names)
    for layer in load_model(source).layers:
        if layer.weights and (layer.name != OUTPUT or same_classes):
            model.get_layer(layer.name).set_weights(layer.get_weights())
