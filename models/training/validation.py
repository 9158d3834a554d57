"""How a model does on the data that was held back."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...common.accuracy import Accuracy
from ...common.console import track
from ..backend import keras
from .hardware import evenly_shared, filled, gpu_count
from .task import Task


@dataclass(frozen=True)
class Verdict:
    confusion: np.ndarray  # [true class, predicted class]
    accuracy: Accuracy | None = None
    error: float | None = None  # the mean absolute error, for a model of values

    def __str__(self) -> str:
        if self.accuracy:
            return f"  validation {self.accuracy.value:.2%} of {self.accuracy.samples:,}"
        return "" if self.error is None else f"  validation error {self.error:.4g}"


def validate(model: keras.Model, task: Task) -> Verdict:
    classes = len(task.labels)
    if not classes:
        errors = [np.abs(values - truth).ravel() for values, truth in _predictions(model, task)]
        return Verdict(
            np.zeros((0, 0), np.int64), error=float(np.concatenate(errors).mean()) if errors else None
        )
    counts, tallies = np.zeros(classes * classes, np.int64), []
    for scores, truth in _predictions(model, task):
        predicted = np.argmax(scores, -1)
        counts += np.bincount(
            (truth.astype(np.int64) * classes + predicted)[truth >= 0], minlength=len(counts)
        )
        tallies.append(
            [hits.reshape(len(truth), -1).sum(axis=1) for hits in (predicted == truth, truth >= 0)]
        )
    confusion = counts.reshape(classes, classes)
    if not confusion.any():
        return Verdict(confusion)
    right, judged = np.concatenate(tallies, axis=1)
    groups = np.arange(len(right)) if task.groups is None else task.groups
    return Verdict(confusion, Accuracy.of_groups(np.bincount(groups, right), np.bincount(groups, judged)))


def _predictions(model: keras.Model, task: Task) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    size = 0
    for inputs, truth in track(task.validation(), "validating"):
        size = max(size, evenly_shared(len(truth)))  # a shorter last batch would be traced anew
        batch = keras.tree.map_structure(partial(filled, size=size), inputs)
        # `predict_on_batch` would run the whole batch on each device.
        outputs = model.predict(batch, size, verbose=0) if gpu_count() > 1 else model.predict_on_batch(batch)
        yield keras.tree.flatten(outputs)[0][: len(truth)], truth
