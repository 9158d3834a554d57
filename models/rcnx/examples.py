"""Labelled pictures in memory, split for training and validation. The test part is never opened."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.console import progress, warn
from ...common.data import Dataset, open_data
from ...common.errors import EdgesmithError
from ...common.preprocessing import PictureShape, Preprocessing
from ..training.parts import check_part

# Powers of two, so that the int8 input is the pixel less 128, with nothing rounded away.
PREPROCESSING = Preprocessing(mean=(128.0,), std=(64.0,))
DEFAULT_SIZE = (32, 32)
SMALLEST_SIDE, LARGEST_SIDE = 16, 512
MAX_BYTES = 8 << 30
MAX_CLASSES = 1000
MOST_HELD_BACK = 2000
BATCH_PIXELS = 256 * 32 * 32  # memory grows with the pixels in a batch


@dataclass(frozen=True)
class Examples:
    stored: np.ndarray  # uint8 pixels if there is `preprocessing`, else what the model takes
    classes: np.ndarray
    labels: list[str]
    preprocessing: Preprocessing | None
    training: np.ndarray  # row numbers
    validation: np.ndarray

    @property
    def shape(self) -> tuple[int, int, int]:
        _, rows, columns, channels = self.stored.shape
        return rows, columns, channels

    @property
    def largest_batch(self) -> int:
        rows, columns, _ = self.shape
        return max(16, BATCH_PIXELS // (rows * columns))

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        return self.preprocessing.apply(self.stored[rows]) if self.preprocessing else self.stored[rows]

    def identity(self) -> str:
        digest = hashlib.sha256(self.stored.data)
        digest.update(self.classes.tobytes() + self.training.tobytes())
        return digest.hexdigest()


def load_examples(
    data: Path,
    size: tuple[int, int] | None = None,
    validation: float | None = None,
    seed: int = 0,
    limit: int | None = None,
) -> Examples:
    """Pictures are fitted to `size` (rows, columns), and at most `limit` of them are read.

    `validation` is the share of each class to hold back. None takes the data's own validation part,
    or else a tenth, up to 2,000 pictures.
    """
    if validation is not None and not 0 <= validation <= 0.5:
        raise EdgesmithError(f"The validation share is {validation}.", "Give a share from 0 to 0.5.")
    dataset = open_data(data, "train").with_classes(None)
    check_part(data, dataset.split)
    labels = _labels(dataset)
    parts = [dataset.subset(limit, seed)]
    if validation is None and dataset.split == "train":
        own = open_data(data, "validation")
        if own.split == "validation":
            parts.append(own.with_classes(labels).subset(limit, seed))

    stored = _read(parts, _shape(dataset, size))
    classes = np.concatenate([np.asarray(part.targets).reshape(len(part)) for part in parts]).astype(np.int64)
    if len(parts) > 1:
        held_back = np.arange(len(classes)) >= len(parts[0])
    else:
        share = min(0.1, MOST_HELD_BACK / len(classes)) if validation is None else validation
        held_back = _hold_back(classes, share, seed)
    preprocessing = PREPROCESSING if dataset.holds_pictures else None
    return Examples(
        stored, classes, labels, preprocessing, np.flatnonzero(~held_back), np.flatnonzero(held_back)
    )


def _labels(dataset: Dataset) -> list[str]:
    targets = np.asarray(dataset.targets)
    if targets.size != len(dataset) or targets.min() < 0:
        raise EdgesmithError(
            f"The labels in {dataset.path} are not one class number a picture.", "Number the classes from 0."
        )
    count = len(dataset.class_names) if dataset.class_names else int(targets.max()) + 1
    if len(np.unique(targets)) < 2 or count > MAX_CLASSES:
        raise EdgesmithError(
            f"{dataset.path} has pictures of {len(np.unique(targets))} class(es) out of {count}.",
            f"Training needs 2 to {MAX_CLASSES:,} classes, with one folder of pictures for each.",
        )
    labels = dataset.class_names or [str(number) for number in range(count)]
    for folder in _folders_beside_classes(dataset.path, labels):
        warn(f"{folder} holds no pictures, so it is not a class.")
    return labels


def _folders_beside_classes(data: Path, labels: list[str]) -> list[Path]:
    for parent in (data, data / "train"):
        if all((parent / label).is_dir() for label in labels):
            others = (path for path in sorted(parent.iterdir()) if path.is_dir() and path.name not in labels)
            return [path for path in others if not path.name.startswith((".", "__"))]
    return []


def _shape(dataset: Dataset, size: tuple[int, int] | None) -> tuple[int, int, int]:
    if dataset.holds_pictures:
        rows, columns = size or DEFAULT_SIZE
        shape = (rows, columns, 3)
    else:
        stored = dataset.sample_shape()
        picture = PictureShape.of((1, *stored, 1) if len(stored) == 2 else (1, *stored))
        if picture is None or size not in (None, (picture.height, picture.width)):
            raise EdgesmithError(
                f"The samples in {dataset.path} have the shape {stored}, and arrays are not resized.",
                "Give arrays of rows by columns by 1 or 3 channels, in the model's size.",
            )
        shape = (picture.height, picture.width, picture.channels)
    if not all(SMALLEST_SIDE <= side <= LARGEST_SIDE for side in shape[:2]):
        raise EdgesmithError(
            f"Cannot train on pictures of {shape[1]}x{shape[0]}.",
            f"Give a size with sides from {SMALLEST_SIDE} to {LARGEST_SIDE}.",
        )
    return shape


def _read(parts: list[Dataset], shape: tuple[int, int, int]) -> np.ndarray:
    count = sum(map(len, parts))
    dtype = np.dtype(np.uint8 if parts[0].holds_pictures else np.float32)
    needed = count * int(np.prod(shape)) * dtype.itemsize
    if needed > MAX_BYTES:
        raise EdgesmithError(
            f"{count:,} pictures of this size take {needed / 2**30:.0f} GiB; the limit is {MAX_BYTES >> 30}.",
            "Give a smaller --size, or a --limit.",
        )
    stored, filled = np.empty((count, *shape), dtype), 0
    with progress("Reading pictures", count) as advance:
        for part in parts:
            arrays = (inputs[0] for inputs in part.batches([shape]))
            for batch in part.pixel_batches(*shape) if part.holds_pictures else arrays:
                stored[filled : filled + len(batch)] = batch
                filled += len(batch)
                advance(len(batch))
    return stored


def _hold_back(classes: np.ndarray, share: float, seed: int) -> np.ndarray:
    """The same share of each class: at least one picture, and never its last."""
    random = np.random.default_rng(seed)
    held_back = np.zeros(len(classes), bool)
    for number in np.unique(classes) if share else ():
        rows = random.permutation(np.flatnonzero(classes == number))
        held_back[rows[: min(max(1, round(share * len(rows))), len(rows) - 1)]] = True
    return held_back
