"""Training never opens the part of the data that is kept for testing."""

from pathlib import Path

from ...common.console import warn
from ...common.data.source import Split
from ...common.errors import EdgesmithError


def check_part(data: Path, split: Split | None) -> None:
    """`split` is the part that was found where the training part was asked for."""
    if split == "test":
        raise EdgesmithError(
            f"{data} has only a test part, and a model that learnt from it could not be tested on it.",
            "Give the training data. If this is meant for training, put 'train' for 'test' in its name.",
        )
    if split == "validation":
        warn(f"{data} has no training part, so training uses its validation part.")
