"""The steps of one epoch, which can pause after any of them."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...common.console import progress
from ...common.errors import EdgesmithError
from ..backend import keras
from .hardware import Step, evenly_shared, filled, gpu_count
from .task import Position, Recipe, Task

SECONDS_BETWEEN_PAUSES = 60


def train_epoch(
    twin: keras.Model,
    step: Step,
    task: Task,
    recipe: Recipe,
    number: int,
    at: Position,
    stopping: Callable[[], bool],
    pause: Callable[[Position], None],
) -> Position:
    """Carry on from `at`. `pause` is called once a minute and when `stopping`, and may raise."""
    random = np.random.default_rng([recipe.seed, number])
    size = recipe.samples_a_step(task.samples)
    order = random.permutation(task.samples)[: task.samples - task.samples % size].reshape(-1, size)
    seeds = random.integers(2**63, size=len(order)) if gpu_count() else None
    if at.random:
        random.bit_generator.state = at.random

    with progress(f"epoch {number}/{recipe.epochs}", len(order)) as advance:

        def pauses_after_step() -> bool:
            advance(1)
            return stopping() or time.perf_counter() - started > SECONDS_BETWEEN_PAUSES

        advance(at.steps)
        while at.steps < len(order):
            started, cpu_started = time.perf_counter(), time.process_time()
            if seeds is None:
                losses = _on_processor(step, task, order[at.steps :], random, pauses_after_step)
            else:
                batches = _Batches(task, order[at.steps :], seeds[at.steps :])
                losses = _on_gpus(twin, batches, pauses_after_step)
            loss = at.loss
            for of_step in losses:  # not `sum`, whose rounding would depend on where the pauses fell
                loss += of_step / len(order)
            if not math.isfinite(loss):
                raise EdgesmithError(
                    f"The loss is {loss} in epoch {number}.",
                    "Check the data for NaN, or lower the learning rate.",
                )
            at = replace(
                at.later(started, cpu_started),
                steps=at.steps + len(losses),
                loss=loss,
                random=dict(random.bit_generator.state),
            )
            if at.steps < len(order) or stopping():
                pause(at)
    return at


def _on_processor(
    step: Step, task: Task, order: np.ndarray, random: np.random.Generator, pauses: Callable[[], bool]
) -> list[float]:
    losses = []
    for samples in order:
        losses.append(step(task.batch(samples, random)))
        if pauses():
            break
    return losses


def _on_gpus(twin: keras.Model, batches: "_Batches", pauses: Callable[[], bool]) -> list[float]:
    """Only `fit` shares a batch among devices, and prepares the next one meanwhile. It gives a mean loss."""
    done = []

    def after_step(step: int, logs: object) -> None:
        done.append(step)
        twin.stop_training = pauses()

    callback = keras.callbacks.LambdaCallback(on_train_batch_end=after_step)
    mean = twin.fit(batches, shuffle=False, verbose=0, callbacks=[callback]).history["loss"][-1]
    return [float(mean)] * len(done)


class _Batches(keras.utils.PyDataset):
    """Each batch has its own seed, since `fit` asks for some of them twice."""

    def __init__(self, task: Task, order: np.ndarray, seeds: np.ndarray) -> None:
        super().__init__()
        self.task = task
        self.order = order
        self.seeds = seeds

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        samples = filled(self.order[index], evenly_shared(self.order.shape[1]))
        return self.task.batch(samples, np.random.default_rng(self.seeds[index]))
