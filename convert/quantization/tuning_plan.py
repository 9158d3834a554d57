"""What fine-tuning is asked to do. No TensorFlow here."""

from dataclasses import dataclass

from ...common.errors import EdgesmithError


@dataclass(frozen=True)
class Tuning:
    """Quantization-aware fine-tuning, which can also prune."""

    epochs: int | None = None  # None: 2, or more for few samples
    learning_rate: float | None = None  # a step, as a share of a typical weight; None tries a few
    sparsity: float = 0.0  # the share of weights to make zero
    seed: int = 0

    def __post_init__(self) -> None:
        if self.epochs is not None and self.epochs < 1:
            raise EdgesmithError(f"Cannot fine-tune for {self.epochs} epochs.", "Give at least 1.")
        if self.learning_rate is not None and not 0 < self.learning_rate <= 0.1:
            raise EdgesmithError(
                f"The learning rate is {self.learning_rate:g}.", "Give one above 0 and up to 0.1."
            )
        if not 0 <= self.sparsity < 1:
            raise EdgesmithError(
                f"Cannot prune a share of {self.sparsity:g}.", "Give a fraction, such as 0.5."
            )
