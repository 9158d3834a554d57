"""The training loop, for any functional Keras model that scores classes or gives values."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...common.console import note
from ...common.errors import EdgesmithError
from ..backend import keras
from .checkpoint import restore_checkpoint, save_checkpoint
from .hardware import all_devices, gpu_count, has_bfloat16, training_step, training_twin
from .interruption import held_interrupt
from .optimizer import Muon, WarmLinearDecay, normalised_kernels
from .steps import train_epoch
from .task import Epoch, History, Position, Recipe, Task
from .validation import validate


def fit(
    model: keras.Model,
    task: Task,
    recipe: Recipe,
    checkpoint: Path | None = None,
    after_epoch: Callable[[Epoch], None] | None = None,
) -> History:
    """Train `model` in place.

    `checkpoint` is written once a minute, after each epoch and at Ctrl-C. A run resumes from it with the
    result that it would have had unbroken; the caller deletes it once the model is saved. `after_epoch`
    may raise to stop. For seeded first weights, call `keras.utils.set_random_seed` before building the model.
    """
    bfloat16 = has_bfloat16() if recipe.bfloat16 is None else recipe.bfloat16
    keras.utils.set_random_seed(recipe.seed)
    with all_devices():
        twin = _compiled_twin(model, task, recipe, recipe.steps(task.samples), bfloat16)
        state = [*twin.trainable_variables, *twin.non_trainable_variables, *twin.optimizer.variables]
        run = _fingerprint(task, recipe, state)
        epochs, at = _resume(checkpoint, run, state, task, recipe)
        devices = f"{gpu_count()} GPU(s)" if gpu_count() else f"Keras's {keras.backend.backend()} backend"
        note(f"Training {model.count_params():,} parameters on {devices}{', in bfloat16' * bfloat16}.")

        def keep(position: Position) -> None:
            if checkpoint:
                save_checkpoint(checkpoint, run, epochs, position, state, task.is_inherited)
            if pressed.is_set():
                note(f"Stopped. The same command resumes after {_place(epochs, position)}.")
                raise KeyboardInterrupt

        step, verdict = training_step(twin), None
        for number in range(len(epochs) + 1, recipe.epochs + 1):
            with held_interrupt(checkpoint is not None) as pressed:
                at = train_epoch(twin, step, task, recipe, number, at, pressed.is_set, keep)
                clocks = time.perf_counter(), time.process_time()
                verdict = validate(twin, task)
                accuracy = verdict.accuracy.value if verdict.accuracy else None
                ended, at = at.later(*clocks), Position()
                times = ended.seconds, ended.cpu_seconds
                epochs.append(Epoch(number, ended.loss, accuracy, *times, verdict.error))
                figures = f"loss {ended.loss:.4f}{verdict}  {ended.seconds:.1f} s"
                note(f"epoch {number}/{recipe.epochs}  {figures}")
                keep(at)
            if after_epoch:
                after_epoch(epochs[-1])
        verdict = verdict or validate(twin, task)
    model.set_weights(twin.get_weights())
    return History(epochs, task.labels, verdict.confusion, verdict.accuracy)


def _resume(
    checkpoint: Path | None, run: str, state: list[Any], task: Task, recipe: Recipe
) -> tuple[list[Epoch], Position]:
    if not (checkpoint and checkpoint.exists()):
        return [], Position()
    epochs, at = restore_checkpoint(checkpoint, run, state, may_start_anew=not task.is_inherited)
    if len(epochs) + bool(at.steps) > recipe.epochs:
        raise EdgesmithError(
            f"{checkpoint} is already at {_place(epochs, at)}.", "Give more epochs, or delete it."
        )
    if epochs or at.steps:
        note(f"Resuming after {_place(epochs, at)}, from {checkpoint}.")
    return epochs, at


def _place(epochs: list[Epoch], at: Position) -> str:
    return f"step {at.steps} of epoch {len(epochs) + 1}" if at.steps else f"epoch {len(epochs)}"


def _compiled_twin(model: keras.Model, task: Task, recipe: Recipe, steps: int, bfloat16: bool) -> keras.Model:
    twin = training_twin(model, bfloat16)
    kernels = [] if recipe.optimizer == "adam" else normalised_kernels(twin)
    optimizer = Muon(WarmLinearDecay(recipe.peak_rate(steps), steps), kernels)
    twin.compile(optimizer, task.loss, auto_scale_loss=False)
    optimizer.build(twin.trainable_variables)
    return twin


def _fingerprint(task: Task, recipe: Recipe, state: list[Any]) -> str:
    """Leaves out the number of epochs, so that a run can be shortened or lengthened as it resumes."""
    shapes = [tuple(variable.shape) for variable in state]
    facts = (task.identity, task.samples, recipe.batch_size, recipe.learning_rate, recipe.seed, shapes)
    return hashlib.sha256(repr(facts).encode()).hexdigest()
