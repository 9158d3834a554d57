"""How a model's first output scores its classes. This is decided once, from the graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ...common.data import Dataset
from ...common.errors import EdgesmithError
from ...common.preprocessing import TensorLike
from ..network import Network, final_operator, gives_probabilities

MAX_MATRIX_CLASSES = 2048


@dataclass(frozen=True)
class Scores:
    tensor: TensorLike
    form: Literal["scores", "second of two", "number"]
    are_logits: bool
    count: int  # of classes
    shape: tuple[int, ...]  # of the positions that each get a class, without sizes of 1
    classes_first: bool = False
    reads_as_eiq: bool = True

    @staticmethod
    def of(network: Network, axis: int = -1) -> "Scores":
        tensor, op = network.outputs[0], final_operator(network)
        shape = list(tensor.shape or (1,))
        if op is not None and op.kind == "ARG_MAX":
            return Scores(
                tensor, "number", False, op.input().size // op.outputs[0].size, _without_ones(shape)
            )
        count, are_logits = shape.pop(axis), not gives_probabilities(network)
        form = "scores" if count > 1 else "second of two"
        return Scores(tensor, form, are_logits, max(count, 2), _without_ones(shape), axis != -1)

    @property
    def positions(self) -> int:
        return int(np.prod(self.shape))

    @property
    def steps(self) -> float:
        """From 0 to 1. eIQ reads a softmax's top value as 100%, not as 255/256."""
        is_softmax = self.tensor.scale == 1 / 256 and self.form == "scores" and not self.are_logits
        return 255.0 if is_softmax and self.reads_as_eiq else 1 / (self.tensor.scale or 1.0)

    @property
    def boundary(self) -> float:
        """Above this, a single score means the second class."""
        return 0.0 if self.are_logits else 0.5

    def fit(self, names: Sequence[str] | None) -> bool:
        return names is not None and len(names) == self.count

    def labels(self, names: Sequence[str] | None) -> list[str]:
        if names is not None and not self.fit(names):
            raise wrong_labels(names, self.count)
        return list(names or map(str, range(self.count)))

    def classes(self, outputs: np.ndarray) -> np.ndarray:
        """[runs, positions]"""
        if self.form == "number":
            return outputs.reshape(len(outputs), -1).astype(np.int32)
        if self.form == "second of two":
            return (self._real(outputs)[..., 0] > self.boundary).astype(np.int32)
        return self._rows(outputs).argmax(axis=-1).astype(np.int32)

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """[runs, positions, classes]"""
        if self.form == "number":
            return (self.classes(outputs)[..., None] == np.arange(self.count)).astype(np.float32)
        values = self._real(outputs)
        if self.form == "second of two":
            values = np.concatenate([0 * values if self.are_logits else 1 - values, values], axis=-1)
        if not self.are_logits:
            return np.clip(values, 0, 1)
        with np.errstate(invalid="ignore"):
            powers = np.exp(values - values.max(axis=-1, keepdims=True))
        return powers / powers.sum(axis=-1, keepdims=True)

    def _rows(self, outputs: np.ndarray) -> np.ndarray:
        if self.classes_first:
            return outputs.reshape(len(outputs), -1, self.positions).swapaxes(1, 2)
        return outputs.reshape(len(outputs), self.positions, -1)

    def _real(self, outputs: np.ndarray) -> np.ndarray:
        return (self._rows(outputs).astype(np.float32) - self.tensor.zero_point) / np.float32(self.steps)


def wrong_labels(names: Sequence[str], count: int) -> EdgesmithError:
    return EdgesmithError(
        f"There are {len(names)} labels (the first is {names[0][:40]!r}) for {count} classes.",
        "Write one name a line, in the order of the model's outputs, with no heading.",
    )


def with_class_targets(dataset: Dataset) -> Dataset | None:
    """Whole numbers in a log's column are classes too, named by those numbers. Blanks become -1."""
    targets = dataset.targets
    if targets is None or targets.dtype.kind in "iu":
        return None if targets is None else dataset
    if targets.dtype.kind not in "fb":
        return None
    is_known = np.isfinite(targets)
    numbers = np.unique(targets[is_known])
    if not len(numbers) or (numbers % 1).any():
        return None
    indices = np.where(is_known, np.searchsorted(numbers, targets), -1)
    return replace(dataset, targets=indices, class_names=[str(int(number)) for number in numbers])


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, count: int) -> np.ndarray:
    """Negative truths are not labelled."""
    pairs = (truth.astype(np.int64) * count + predicted)[truth >= 0]
    return np.bincount(pairs, minlength=count * count).reshape(count, count)


def _without_ones(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)
