"""Samples on their way into a model, and what came of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Batch:
    """Samples as the user has them, before any model's types. One of the first three fields is set."""

    arrays: list[np.ndarray] | None = None  # real values, [runs, ...] for each input
    pixels: np.ndarray | None = None  # uint8 [runs, height, width, channels], fitted to the input
    signal: np.ndarray | None = None  # one unbroken stretch of a stream; all state is reset before it
    frames: Sequence[tuple[int, int]] = ()  # each picture's own width and height
    is_one_example: bool = False  # all its runs share one label, as those of a recording do


@dataclass(frozen=True, eq=False)
class Runs:
    """The model's runs on a batch. Arrays are [runs, *shape], in the tensors' own types."""

    batch: Batch
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]

    def __len__(self) -> int:
        return len(self.outputs[0])


@dataclass(frozen=True, eq=False)
class Decoded(Runs):
    records: np.ndarray  # [runs] of the C's result structure

    @staticmethod
    def joined(stretches: Iterable["Decoded"]) -> "Decoded":
        """The stretches of one file, as one. Their inputs, which may be far larger than it, are let go."""
        parts = [
            replace(part, inputs=[], outputs=[values.copy() for values in part.outputs]) for part in stretches
        ]
        return replace(
            parts[0],
            outputs=[np.concatenate(column) for column in zip(*(p.outputs for p in parts), strict=True)],
            records=np.concatenate([part.records for part in parts]),
        )
