"""The training loop, for any functional Keras model that scores classes."""

import hashlib
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ...common.console import note, progress, track
from ...common.errors import EdgesmithError
from ..backend import keras
from .checkpoint import restore_checkpoint, save_checkpoint
from .hardware import all_devices, gpu_count, has_bfloat16, training_twin
from .optimizer import Muon, WarmLinearDecay, normalised_kernels
from .task import Epoch, History, Recipe, Task


def fit(
    model: keras.Model,
    task: Task,
    recipe: Recipe,
    checkpoint: Path | None = None,
    after_epoch: Callable[[Epoch], None] | None = None,
) -> History:
    """Train `model` in place.

    `checkpoint` is written after each epoch, and a run resumes from it with the result that it would
    have had unbroken; the caller deletes it once the model is saved. `after_epoch` may raise to stop.
    For seeded first weights, call `keras.utils.set_random_seed` before building the model.
    """
    steps = task.samples // recipe.samples_a_step(task.samples)
    bfloat16 = has_bfloat16() if recipe.bfloat16 is None else recipe.bfloat16
    keras.utils.set_random_seed(recipe.seed)
    with all_devices():
        twin = _compiled_twin(model, task, recipe, steps * recipe.epochs, bfloat16)
        state = [*twin.trainable_variables, *twin.non_trainable_variables, *twin.optimizer.variables]
        run = _fingerprint(task, recipe, state)
        epochs: list[Epoch] = []
        if checkpoint and checkpoint.exists():
            epochs = restore_checkpoint(checkpoint, run, state)
            if len(epochs) > recipe.epochs:
                raise EdgesmithError(
                    f"{checkpoint} is already {len(epochs)} epochs in.", "Give more epochs, or delete it."
                )
            note(f"Resuming after epoch {len(epochs)}, from {checkpoint}.")
        devices = f"{gpu_count()} GPU(s)" if gpu_count() else f"Keras's {keras.backend.backend()} backend"
        note(f"Training {model.count_params():,} parameters on {devices}{', in bfloat16' * bfloat16}.")

        confusion = None
        for number in range(len(epochs) + 1, recipe.epochs + 1):
            started, cpu_started = time.perf_counter(), time.process_time()
            try:
                loss = _train_epoch(twin, task, recipe, number)
                confusion = confusion_matrix(twin, task)
            except KeyboardInterrupt:
                if checkpoint and epochs:
                    note(f"Stopped. The same command resumes after epoch {len(epochs)}.")
                raise
            accuracy = float(confusion.trace() / confusion.sum()) if confusion.any() else None
            epoch = Epoch(
                number, loss, accuracy, time.perf_counter() - started, time.process_time() - cpu_started
            )
            epochs.append(epoch)
            if checkpoint:
                save_checkpoint(checkpoint, run, epochs, state)
            validation = "" if accuracy is None else f"  validation {accuracy:.2%}"
            note(f"epoch {number}/{recipe.epochs}  loss {loss:.4f}{validation}  {epoch.seconds:.1f} s")
            if after_epoch:
                after_epoch(epoch)
        if confusion is None:
            confusion = confusion_matrix(twin, task)
    model.set_weights(twin.get_weights())
    return History(epochs, task.labels, confusion)


def confusion_matrix(model: keras.Model, task: Task) -> np.ndarray:
    classes = len(task.labels)
    counts = np.zeros(classes * classes, np.int64)
    for inputs, truth in track(task.validation(), "validating"):
        if gpu_count() > 1:
            # `predict_on_batch` would run the whole batch on each device.
            filled = keras.tree.map_structure(_fill_devices, inputs)
            outputs = model.predict(filled, len(_fill_devices(truth)), verbose=0)
        else:
            outputs = model.predict_on_batch(inputs)
        scores = keras.tree.flatten(outputs)[0][: len(truth)]
        pairs = truth.astype(np.int64) * classes + np.argmax(scores, -1)
        counts += np.bincount(pairs[truth >= 0], minlength=len(counts))
    return counts.reshape(classes, classes)


def _fill_devices(batch: np.ndarray) -> np.ndarray:
    """Repeat samples until each GPU has as many: JAX refuses an uneven batch."""
    return batch[np.arange(len(batch) + -len(batch) % gpu_count()) % len(batch)]


def _compiled_twin(model: keras.Model, task: Task, recipe: Recipe, steps: int, bfloat16: bool) -> keras.Model:
    twin = training_twin(model, bfloat16)
    kernels = normalised_kernels(twin) if recipe.optimizer == "muon" else []
    optimizer = Muon(WarmLinearDecay(recipe.peak_rate(steps), steps), kernels)
    twin.compile(optimizer, task.loss, auto_scale_loss=False)
    optimizer.build(twin.trainable_variables)
    return twin


def _fingerprint(task: Task, recipe: Recipe, state: list[Any]) -> str:
    """Leaves out the number of epochs, so that a run can be shortened or lengthened as it resumes."""
    shapes = [tuple(variable.shape) for variable in state]
    facts = (task.identity, task.samples, recipe.batch_size, recipe.learning_rate, recipe.seed, shapes)
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _train_epoch(twin: keras.Model, task: Task, recipe: Recipe, number: int) -> float:
    random = np.random.default_rng([recipe.seed, number])
    size = recipe.samples_a_step(task.samples)
    order = random.permutation(task.samples)[: task.samples - task.samples % size].reshape(-1, size)
    with progress(f"epoch {number}/{recipe.epochs}", len(order)) as advance:
        if gpu_count():
            # Only `fit` shares a batch among devices, and prepares the next one meanwhile.
            tick = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: advance(1))
            batches = _Batches(task, order, random.integers(2**63, size=len(order)))
            loss = twin.fit(batches, shuffle=False, verbose=0, callbacks=[tick]).history["loss"][-1]
        else:
            loss = 0.0
            for samples in order:
                loss += twin.train_on_batch(*task.batch(samples, random), return_dict=True)["loss"] / len(
                    order
                )
                advance(1)
    if not math.isfinite(loss):
        raise EdgesmithError(
            f"The loss is {loss} in epoch {number}.", "Check the data for NaN, or lower the learning rate."
        )
    return float(loss)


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
        return self.task.batch(_fill_devices(self.order[index]), np.random.default_rng(self.seeds[index]))
