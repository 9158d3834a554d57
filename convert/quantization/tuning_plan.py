"""What fine-tuning is asked to do. No TensorFlow here."""

from dataclasses import dataclass

from ...common.errors import EdgesmithError


@dataclass(frozen=True)
class Tuning:
    """Quantization-aware fine-tuning, which can also prune."""

    epochs: int = 2
    learning_rate: float = 1e-3  # each weight's step, as a share of the largest in its channel
    sparsity: float = 0.0  # the share of weights to make zero
    whole_filters: bool = False  # prune filter by filter: the compiler then leaves them out
    seed: int = 0

    def __post_init__(self) -> None:
        if self.epochs < 1 or not 0 < self.learning_rate <= 0.1:
            raise EdgesmithError(
                f"Cannot fine-tune for {self.epochs} epochs at a learning rate of {self.learning_rate:g}.",
                "Give at least 1 epoch, and a rate above 0 and up to 0.1.",
            )
        if not 0 <= self.sparsity < 1:
            raise EdgesmithError(
                f"Cannot prune a share of {self.sparsity:g}.", "Give a fraction, such as 0.5."
            )
