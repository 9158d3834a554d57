"""What every form of DATA offers, and the names by which its parts are known."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from typing import Literal

import numpy as np

Split = Literal["train", "validation", "test"]

_SPLIT_WORDS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
_STAND_INS: dict[Split, tuple[Split, ...]] = {
    "train": ("train",),
    "validation": ("validation",),
    "test": ("test", "validation"),
}


class Source(ABC):
    """Samples in a fixed order, read on demand."""

    count: int
    targets: np.ndarray | None = None  # one row a sample; class indices where there are classes
    class_names: list[str] | None = None
    split: Split | None = None  # the part that was picked, if the data has such a part
    holds_pictures: bool = False

    @abstractmethod
    def read(self, indices: np.ndarray) -> Iterator[tuple[str, bytes | list[np.ndarray]]]:
        """Each sample's name, and its picture file or its arrays (one an input). `indices` ascend."""

    def recordings(self, indices: np.ndarray) -> np.ndarray:
        """A number for each sample, which those that were cut from one recording share."""
        return indices


def split_named(word: str) -> Split | None:
    return _SPLIT_WORDS.get(word.lower())


def split_in(name: str) -> Split | None:
    """The one part that a name such as `train-1-of-3.tar.gz` or `x_test` speaks of."""
    found = {part for word in re.split("[^A-Za-z]+", name) if (part := split_named(word))}
    return split_named(found.pop()) if len(found) == 1 else None


def choose_split(wanted: Split, present: Container[str | None]) -> Split | None:
    """The part to use for `wanted`. None means the samples that are in no named part."""
    for candidate in (*_STAND_INS[wanted], None, "train", "validation", "test"):
        if candidate in present:
            return candidate
    return None
