"""DATA as arrays: .npy, .npz and HDF5. They hold what the float model takes."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import EdgesmithError
from ..unpacking import check_ratio, check_zip
from .source import Source, Split, choose_split, split_in, split_named

ARRAY_SUFFIXES = (".npy", ".npz", ".h5", ".hdf5", ".hdf")
MAX_UNPACKED_BYTES = 16 * 2**30

_INPUT_WORDS = ("x", "input", "inputs", "image", "images", "data", "features", "points", "arr 0")
_TARGET_WORDS = ("y", "label", "labels", "target", "targets", "arr 1")
_CLASS_WORDS = ("class names", "classes", "label names")
_BLOCK_BYTES = 16 * 2**20


class ArraysInMemory(Source):
    def __init__(self, inputs: Sequence[np.ndarray]) -> None:
        self.inputs = inputs
        self.count = len(inputs[0])

    def read(self, indices: np.ndarray) -> Iterator[tuple[str, list[np.ndarray]]]:
        return ((f"Sample {index}", [array[index, ...] for array in self.inputs]) for index in indices)


class ArrayFile(Source):
    """Inputs under `x` (or `x0`, `x1`, ... for several), targets under `y`, or under their usual aliases."""

    def __init__(self, path: Path, split: Split) -> None:
        self.path = path
        with self._open(vet=True) as arrays:
            self.split = choose_split(split, {split_in(key) for key in arrays if _input_keys([key])})
            keys = [key for key in arrays if split_in(key) == self.split]
            self.input_keys = _input_keys(keys) or (keys if len(keys) == 1 else [])
            if not self.input_keys:
                raise EdgesmithError(
                    f"{path} has no array called x; it has: {', '.join(list(arrays)[:12]) or 'nothing'}.",
                    "Save the inputs as x and the labels as y.",
                )
            inputs = [arrays[key] for key in self.input_keys]
            for key, array in zip(self.input_keys, inputs, strict=True):
                if array.dtype.kind not in "biuf" or array.ndim == 0:
                    raise EdgesmithError(
                        f"{key} in {path} is {array.dtype} of shape {array.shape}.",
                        "Save an array of numbers, with one row a sample.",
                    )
            self.count = len(inputs[0])
            self.shapes = [tuple(array.shape[1:]) for array in inputs]
            if names := _first(list(arrays), _CLASS_WORDS):
                self.class_names = _texts(np.asarray(arrays[names]))
            if target := _first(keys, _TARGET_WORDS):
                self._take_targets(np.asarray(arrays[target]))
            lengths = [len(array) for array in (*inputs, self.targets) if array is not None]
            if len(set(lengths)) > 1:
                raise EdgesmithError(
                    f"The arrays in {path} differ in length: {lengths}.", "Give each one row a sample."
                )

    def read(self, indices: np.ndarray) -> Iterator[tuple[str, list[np.ndarray]]]:
        rows = max(1, _BLOCK_BYTES // max(1, 4 * sum(int(np.prod(shape)) for shape in self.shapes)))
        with self._open() as arrays:
            inputs = [arrays[key] for key in self.input_keys]
            for start in range(0, len(indices), rows):
                chosen = indices[start : start + rows]
                is_run = chosen[-1] - chosen[0] + 1 == len(chosen)  # HDF5 reads a slice far faster
                blocks = [array[slice(chosen[0], chosen[-1] + 1) if is_run else chosen] for array in inputs]
                for row, index in enumerate(chosen):
                    yield f"Sample {index} of {self.path}", [np.asarray(block[row]) for block in blocks]

    def _take_targets(self, targets: np.ndarray) -> None:
        targets = np.atleast_1d(targets)
        if targets.ndim == 2 and targets.shape[1] == 1:
            targets = targets[:, 0]
        if targets.dtype.kind in "SUO":
            names, targets = np.unique(_texts(targets), return_inverse=True)
            self.class_names = names.tolist()
        elif _is_one_hot(targets):
            targets = targets.argmax(-1)
        elif targets.dtype.kind in "bf" and targets.ndim == 1 and (targets % 1 == 0).all():
            targets = targets.astype(np.int64)
        self.targets = targets

    @contextmanager
    def _open(self, vet: bool = False) -> Iterator[Mapping[str, Any]]:
        try:
            if self.path.suffix.lower() == ".npy":
                yield {"x": np.lib.format.open_memmap(self.path, mode="r")}
            elif self.path.suffix.lower() == ".npz":
                if vet:
                    check_zip(self.path, MAX_UNPACKED_BYTES)
                with np.load(self.path) as archive:
                    yield archive
            else:
                import h5py

                from .hdf5 import own_arrays

                with h5py.File(self.path, "r") as file:
                    arrays = own_arrays(file, self.path)
                    if vet:
                        check_ratio(self.path, sum(array.nbytes for array in arrays.values()))
                    yield arrays
        except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise EdgesmithError(
                f"{self.path} cannot be read as arrays: {str(error).rstrip('.')}.",
                "Save plain numeric arrays with numpy.save, numpy.savez or h5py.",
            ) from error


def _words(key: str) -> str:
    """`X_train` and `train/x` are both `x`."""
    return " ".join(word for word in re.split("[^a-z0-9]+", key.lower()) if word and not split_named(word))


def _first(keys: list[str], words: tuple[str, ...]) -> str | None:
    return next((key for word in words for key in keys if _words(key) == word), None)


def _input_keys(keys: list[str]) -> list[str]:
    numbered = {int(found[1]): key for key in keys if (found := re.fullmatch(r"x ?(\d+)", _words(key)))}
    single = _first(keys, _INPUT_WORDS)
    return [single] if single else [numbered[number] for number in sorted(numbered)]


def _texts(values: np.ndarray) -> list[str]:
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values.ravel()]


def _is_one_hot(targets: np.ndarray) -> bool:
    return targets.ndim == 2 and bool(np.isin(targets, (0, 1)).all() and (targets.sum(-1) == 1).all())
