"""What the loop is given, and what it gives back. No Keras here."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...common.errors import EdgesmithError

FINE_TUNING_RATE = 0.02
OPTIMIZERS = ("muon", "adam")


@dataclass(frozen=True)
class Task:
    """The data and the loss. The model's first output scores the classes along its last axis."""

    samples: int
    # Sample numbers and a seeded generator -> augmented (inputs, targets[, sample weights]).
    batch: Callable[[np.ndarray, np.random.Generator], tuple[Any, ...]]
    # Batches of (inputs, class numbers); a negative class is ignored.
    validation: Callable[[], Iterable[tuple[Any, np.ndarray]]]
    loss: Any  # as `Model.compile` takes it
    labels: Sequence[str]
    identity: str  # changes with the data, so that a checkpoint never resumes on other data


@dataclass(frozen=True)
class Recipe:
    epochs: int = 30
    batch_size: int | None = None  # None: 256, or less for few samples
    learning_rate: float | None = None  # None: chosen from the length of the run
    seed: int = 0
    optimizer: str = "muon"  # or "adam", for every weight
    bfloat16: bool | None = None  # None: where the hardware has it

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
        if self.optimizer not in OPTIMIZERS:
            raise EdgesmithError(f"No optimizer is called {self.optimizer!r}.", "Choose muon or adam.")
        if self.learning_rate is not None and not 0 < self.learning_rate <= 1:
            raise EdgesmithError(
                f"The learning rate is {self.learning_rate}.", "Give one above 0 and up to 1, such as 0.03."
            )

    def samples_a_step(self, samples: int) -> int:
        return min(samples, self.batch_size or min(256, max(16, samples // 32)))

    def peak_rate(self, steps: int) -> float:
        """Steps add up like a random walk, so this moves the weights equally far in any long run."""
        return self.learning_rate or min(0.1, 3 / math.sqrt(steps))


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    loss: float
    accuracy: float | None  # on the validation data, if there is any
    seconds: float
    cpu_seconds: float


@dataclass(frozen=True)
class History:
    epochs: list[Epoch]
    labels: Sequence[str]
    confusion: np.ndarray  # validation counts after the last epoch: [true class, predicted class]

    @property
    def accuracy(self) -> float | None:
        return self.epochs[-1].accuracy
