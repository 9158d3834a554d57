"""The steps of one run of training, with a check on held-out samples every so often."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ...common.console import progress
from ...models.training.interruption import held_interrupt
from .objective import Objective
from .optimizer import Optimizer
from .position import Position

BATCH_SIZE = 32
_CHECKS = 10
_WARM_UP = 0.05  # of the run
_DIVERGED = 3.0  # times the best loss
_SECONDS_BETWEEN_SAVES = 60


class Trainer:
    def __init__(
        self, objective: Objective, orthogonal: bool, seed: int, batch_size: int = BATCH_SIZE
    ) -> None:
        self.objective, self.seed = objective, seed
        self.batch_size = min(batch_size, len(objective.lesson.trained))
        self.optimizer = Optimizer(list(objective.network.layers.values()), orthogonal)
        self._step = tf.function(self._learn, autograph=False)
        self._loss = tf.function(objective.__call__, autograph=False)

    def state(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self.optimizer.state]

    def restore(self, state: list[np.ndarray]) -> None:
        for variable, values in zip(self.optimizer.state, state, strict=True):
            variable.assign(values)

    def held_out_loss(self) -> float:
        """With too few samples to spare any, that of the others."""
        lesson, size = self.objective.lesson, self.batch_size
        numbers = lesson.held_out if lesson.held_out.size else lesson.trained
        batches = np.resize(numbers, (-(-len(numbers) // size), size))  # a shorter one would be traced anew
        loss = np.mean([self._loss(self.objective.batch(batch, None)) for batch in batches])
        return float(np.nan_to_num(loss, nan=np.inf))

    def run(
        self,
        steps: int,
        rate: float,
        description: str,
        keeps_best: bool = True,
        before_step: Callable[[int], None] | None = None,
        save: Callable[[Position], None] | None = None,
        at: Position | None = None,
    ) -> float:
        """The held-out loss at the end. A run that diverges goes back to its best state, with smaller steps.

        `save` is called once a minute and at Ctrl-C. From that position, a run goes on as if unbroken.
        """
        at = at or Position(best_loss=self.held_out_loss(), best=self.state())
        checks = (
            {round(steps * (number + 1) / _CHECKS) for number in range(_CHECKS)}
            if steps > 5 * _CHECKS
            else {steps}
        )
        saved, loss = time.monotonic(), at.best_loss
        with progress(description, steps) as advance, held_interrupt(save is not None) as pressed:
            advance(at.step)
            while at.step < steps:
                if before_step:
                    before_step(at.step)
                done = (at.step + 0.5) / steps
                self._step(
                    self._batch(at.step), tf.constant(rate * at.rate_factor * min(done / _WARM_UP, 1 - done))
                )
                at.step += 1
                advance(1)
                if at.step in checks:
                    loss = self._check(at, keeps_best)
                if (
                    save
                    and at.step < steps
                    and (pressed.is_set() or time.monotonic() - saved > _SECONDS_BETWEEN_SAVES)
                ):
                    save(at)
                    saved = time.monotonic()
                    if pressed.is_set():
                        break
        if keeps_best and at.best_loss < loss:
            self.restore(at.best)
        return min(loss, at.best_loss) if keeps_best else loss

    def _check(self, at: Position, keeps_best: bool) -> float:
        loss = self.held_out_loss()
        if loss > 1e30 or (keeps_best and loss > _DIVERGED * at.best_loss):
            self.restore(at.best)
            at.rate_factor /= 3
            return at.best_loss
        if loss < at.best_loss or not keeps_best:
            at.best_loss, at.best = loss, self.state()
        return loss

    def _batch(self, step: int) -> dict[str, Any]:
        trained = self.objective.lesson.trained
        epoch, index = divmod(step, len(trained) // self.batch_size)
        order = np.random.default_rng([self.seed, epoch]).permutation(trained)
        numbers = order[index * self.batch_size :][: self.batch_size]
        return self.objective.batch(numbers, np.random.default_rng([self.seed, epoch, index]))

    def _learn(self, batch: dict[str, Any], rate: Any) -> None:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.optimizer.variables)
            loss = self.objective(batch)
        self.optimizer.apply(tape.gradient(loss, self.optimizer.variables), rate)
