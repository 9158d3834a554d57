"""Sensor logs, ready for any series network to learn from."""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from ...common.console import note
from ...common.errors import EdgesmithError
from ...common.preprocessing import Preprocessing
from ...tasks.labels import labels_to_metadata
from ...tasks.options import TaskOptions
from ..training.task import Task
from .augmentation import vary_readings
from .presets import Stack
from .readings import read_readings
from .splitting import check_classes, draws, hold_back, warn_of_untested

EPOCH_WINDOWS = (2_000, 100_000)  # the least and the most
OVERLAP = 24  # an epoch has about so many windows over each reading
FEWEST_WINDOWS = 20
JITTER = 0.01  # of a channel's deviation: about what int8 rounds away
CALIBRATION_VALUES = 1 << 18
BATCH = 64


class Logs:
    largest_batch = BATCH

    def __init__(
        self, data: Path, options: TaskOptions, validation: float | None = None, seed: int = 0
    ) -> None:
        readings = self.readings = read_readings(data, options)
        self.options, self.labels = readings.options, readings.labels
        window, stride = self.options.window or 1, self.options.stride or 1
        self.shape = (window, readings.values.shape[1])
        classes = readings.answers if self.labels else np.zeros(len(readings.files), int)
        if self.options.task == "classify":
            check_classes(
                self.labels, classes, data, "windows", "For normal data alone, give --task anomaly."
            )
        if len(classes) < FEWEST_WINDOWS:
            raise EdgesmithError(
                f"{data} gives only {len(classes)} windows of {window:,} readings to learn from.",
                "Record more, or give a smaller --window.",
            )
        is_held = hold_back(readings.files, classes, validation, seed)
        self.training = np.flatnonzero(~is_held)
        self.validation = np.flatnonzero(is_held & (readings.steps % stride == 0))
        aims = {"classify": f"{len(self.labels)} classes", "regress": "Values", "anomaly": "Normal running"}
        counts = [len(np.unique(readings.files[part])) for part in (~is_held, is_held)]
        note(
            f"{aims[str(self.options.task)]}, from {window:,} readings of {self.shape[1]} channels: "
            f"{counts[0]:,} files to train on, {counts[1]:,} to validate."
        )
        if validation != 0:
            warn_of_untested(self.labels, classes, is_held, "file")
        count = np.clip(len(self.training) * min(1, OVERLAP / window), *EPOCH_WINDOWS)
        self.epoch = draws(self.training, classes, int(count), seed)
        self.samples = len(self.epoch)
        # Each draw stands for the windows just after it too, so that in time all of them are seen.
        self.slack = max(1, len(self.training) // self.samples * 2)
        seen = readings.windows(self.epoch[:: 1 + self.samples * window // (1 << 20)]).astype(float)
        self.scaling = Preprocessing(tuple(seen.mean(axis=(0, 1)).tolist()), tuple(_spread(seen).tolist()))

    def identity(self) -> str:
        digest = hashlib.sha256(self.readings.values.data)
        digest.update(self.readings.answers.tobytes() + self.epoch.tobytes() + repr(self.options).encode())
        return digest.hexdigest()

    def metadata(self) -> dict[str, bytes]:
        labels = labels_to_metadata(self.labels) if self.labels else {}
        return self.options.to_metadata() | self.scaling.to_metadata() | labels

    def calibration(self) -> np.ndarray:
        """For anomalies, unseen windows: the threshold is set on them."""
        rows = self.epoch
        if self.options.task == "anomaly" and len(self.validation):
            rows = np.setdiff1d(np.arange(len(self.readings.files)), self.training)
        count = np.clip(CALIBRATION_VALUES // np.prod(self.shape), 16, 1000)
        return self._inputs(np.random.default_rng(0).permutation(rows)[:count])

    def build(self, stack: Stack) -> tuple[Any, Any, Task]:
        from . import networks

        if self.options.task == "classify":
            network = networks.series_classifier(stack, self.shape, len(self.labels))
            loss: Any = "sparse_categorical_crossentropy"
        elif self.options.task == "regress":
            answers = self.readings.answers[self.training].astype(float)
            spread = _spread(answers).astype(np.float32)
            network = networks.series_regressor(stack, self.shape, answers.mean(axis=0), spread)
            loss = partial(_standard_error, spread)
        else:
            network, loss = networks.series_autoencoder(stack, self.shape), "mse"
        identity, groups = f"{self.identity()} {stack}", self.readings.files[self.validation]
        return (
            network,
            network,
            Task(self.samples, self._batch, self._held_back, loss, self.labels, identity, groups),
        )

    def _batch(self, numbers: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        places = np.searchsorted(self.training, self.epoch[numbers]) + rng.integers(
            self.slack, size=len(numbers)
        )
        rows = self.training[places % len(self.training)]
        inputs = self._inputs(rows)
        truth = self._truth(rows, inputs)
        if self.options.task == "classify":  # such changes would alter a value, or be an anomaly
            inputs = vary_readings(inputs, rng)
        return inputs + JITTER * rng.standard_normal(inputs.shape, np.float32), truth

    def _held_back(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, len(self.validation), 16 * BATCH):
            rows = self.validation[start : start + 16 * BATCH]
            inputs = self._inputs(rows)
            yield inputs, self._truth(rows, inputs)

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        return self.scaling.apply(self.readings.windows(rows))

    def _truth(self, rows: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        return inputs if self.options.task == "anomaly" else self.readings.answers[rows]


def _standard_error(spread: np.ndarray, truth: Any, values: Any) -> Any:
    """Each target counts alike, whatever its unit."""
    from ..backend import ops

    return ops.mean(ops.abs(values - truth) / spread, axis=-1)


def _spread(values: np.ndarray) -> np.ndarray:
    """Of each channel, along the last axis. One that never changes is left unscaled."""
    flat = values.reshape(-1, values.shape[-1])
    return np.where(np.ptp(flat, axis=0) > 0, flat.std(axis=0), 1)
