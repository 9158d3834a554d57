"""What the loop is given, and what it gives back. No Keras here."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from ...common.accuracy import Accuracy
from ...common.errors import EdgesmithError

FINE_TUNING_RATE = 0.02
OPTIMIZERS = ("muon", "adam")


@dataclass(frozen=True)
class Task:
    """The data and the loss. The model's first output scores the classes along its last axis.

    Without `labels` it gives values instead, and validation compares them with the true ones.
    """

    samples: int
    # Sample numbers and a seeded generator -> augmented (inputs, targets[, sample weights]).
    batch: Callable[[np.ndarray, np.random.Generator], tuple[Any, ...]]
    # Batches of (inputs, class numbers); a negative class is ignored.
    validation: Callable[[], Iterable[tuple[Any, np.ndarray]]]
    loss: Any  # as `Model.compile` takes it
    labels: Sequence[str]
    identity: str  # changes with the data, so that a checkpoint never resumes on other data
    groups: np.ndarray | None = None  # numbers the recording or speaker of each validation sample
    is_inherited: bool = False  # prepared as up to 0.2.0, and only to finish a run begun then


class Lesson(Protocol):
    """Data that is read and split once, from which any network of one family can learn."""

    samples: int  # in an epoch
    largest_batch: int
    validation: np.ndarray  # the numbers of the samples that are held back

    def identity(self) -> str: ...

    def calibration(self) -> np.ndarray:
        """Typical inputs, to quantize by."""
        ...

    def build(self, architecture: Any, /) -> tuple[Any, Any, Task]:
        """The network to keep, the model to fit, which shares its weights, and the task."""
        ...


@dataclass(frozen=True)
class Recipe:
    epochs: int = 30
    batch_size: int | None = None  # None: 256, or less for few samples
    learning_rate: float | None = None  # None: chosen from the length of the run
    seed: int = 0
    optimizer: str | None = None  # "muon", as None is, or "adam" for every weight
    bfloat16: bool | None = None  # None: where the hardware has it
    rate_found_at: int | None = None  # the steps of the run that found `learning_rate`; None: use it as it is

    def __post_init__(self) -> None:
        if (
            self.epochs < 1
            or (self.batch_size is not None and self.batch_size < 1)
            or not 0 <= self.seed < 2**32
        ):
            raise EdgesmithError(
                f"Cannot train {self.epochs} epochs in batches of {self.batch_size} with seed {self.seed}.",
                "Give at least 1 epoch, a batch of at least 1 and a seed from 0 to 4294967295.",
            )
        if self.optimizer not in (None, *OPTIMIZERS):
            raise EdgesmithError(f"No optimizer is called {self.optimizer!r}.", "Choose muon or adam.")
        if self.learning_rate is not None and not 0 < self.learning_rate <= 1:
            raise EdgesmithError(
                f"The learning rate is {self.learning_rate}.", "Give one above 0 and up to 1, such as 0.03."
            )

    def samples_a_step(self, samples: int) -> int:
        return min(samples, self.batch_size or min(256, max(16, samples // 32)))

    def within(self, samples: int, largest_batch: int) -> "Recipe":
        """Unless the user chose its size, a batch is kept to `largest_batch`."""
        if self.batch_size or self.samples_a_step(samples) <= largest_batch:
            return self
        return replace(self, batch_size=largest_batch)

    def steps(self, samples: int) -> int:
        return self.epochs * (samples // self.samples_a_step(samples))

    def peak_rate(self, steps: int) -> float:
        if self.learning_rate and self.rate_found_at:
            return self.learning_rate * (_usual_rate(steps) / _usual_rate(self.rate_found_at))
        return self.learning_rate or _usual_rate(steps)


def _usual_rate(steps: int) -> float:
    """Steps add up like a random walk, so this moves the weights equally far in any long run."""
    return min(0.1, 3 / math.sqrt(steps))


@dataclass(frozen=True)
class Position:
    """How far an epoch has come."""

    steps: int = 0
    loss: float = 0.0  # those steps' share of the epoch's mean
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    random: dict[str, Any] | None = None  # the state of the generator that augments

    def later(self, started: float, cpu_started: float) -> "Position":
        """With the time since those readings of `perf_counter` and `process_time`."""
        return replace(
            self,
            seconds=self.seconds + time.perf_counter() - started,
            cpu_seconds=self.cpu_seconds + time.process_time() - cpu_started,
        )


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    loss: float
    accuracy: float | None  # on the validation data, if there is any
    seconds: float
    cpu_seconds: float
    error: float | None = None  # the mean absolute error on the validation data, for a model of values


@dataclass(frozen=True)
class History:
    epochs: list[Epoch]
    labels: Sequence[str]
    confusion: np.ndarray  # validation counts after the last epoch: [true class, predicted class]
    validation: Accuracy | None = None  # the last epoch's accuracy, with its sample count and interval

    @property
    def accuracy(self) -> float | None:
        return self.epochs[-1].accuracy
