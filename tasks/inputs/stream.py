"""Inputs that come a sample at a time, such as sound and sensor readings.

A stream's C has NAME_sample_t, NAME_reset_stream() and NAME_feed(), which stream.h.j2 declares.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np

from ...common.data import Dataset, open_data, wrap_arrays
from ...common.data.arrays import ARRAY_SUFFIXES
from ...common.data.cifar import is_cifar_batch
from ...common.data.files import ClassedFiles, Member, is_picture, list_members
from ...common.data.source import Split
from ...common.errors import EdgesmithError
from ...common.preprocessing import quantize
from ..runs import Batch
from .arrays import Input


class Stream(Input, ABC):
    """By default each file is one example, whose class is its folder."""

    suffixes: ClassVar[tuple[str, ...]]
    sample_type: ClassVar[np.dtype]
    channels = 1  # values in one sample
    tolerance = 0.0  # by which a value of the C may differ from NumPy's, in the input's own type

    @abstractmethod
    def signals(self, content: bytes, name: str) -> list[np.ndarray]:
        """A file's unbroken stretches, [samples] or [samples, channels]. Each gives at least one run."""

    @abstractmethod
    def features(self, signal: np.ndarray) -> np.ndarray:
        """The NumPy form: real values [runs, ...] for each time that the C says the input is ready."""

    @abstractmethod
    def typical_signal(self) -> np.ndarray:
        """Enough for a few runs, to time the C by."""

    @classmethod
    def files_in(cls, path: Path, split: Split) -> list[Member]:
        if not path.exists() or path.suffix.lower() in ARRAY_SUFFIXES:
            return []
        members = list_members(path, split)
        files = [file for file in members if file.parts[-1].lower().endswith(cls.suffixes)]
        pictures = sum(is_picture(file.parts[-1]) or is_cifar_batch(file.parts[-1]) for file in members)
        return files if len(files) > pictures else []  # else they are the pictures' labels

    def open(self, path: Path, split: Split) -> Dataset:
        if files := self.files_in(path, split):
            return self.open_files(path, files, split)
        if path.exists() and path.suffix.lower() not in ARRAY_SUFFIXES:
            raise self._other_files(path)
        return open_data(path, split)

    def open_files(self, path: Path, files: list[Member], split: Split) -> Dataset:
        return Dataset.of(path, ClassedFiles(files, split))

    def for_calibration(self, dataset: Dataset, most: int | None = None) -> Dataset:
        if not isinstance(dataset.source, ClassedFiles):
            return dataset
        dataset, runs = dataset.subset(most), []
        for batch in self.batches(dataset, 1):
            assert batch.signal is not None
            values = self.features(batch.signal)
            runs.append(values[:: max(1, len(values) * len(dataset) // most)].copy() if most else values)
        targets = (
            None if dataset.targets is None else np.repeat(dataset.targets, list(map(len, runs)), axis=0)
        )
        arrays = wrap_arrays([np.concatenate(runs)])
        return Dataset(dataset.path, arrays.source, arrays.indices, targets, dataset.class_names)

    def batches(self, dataset: Dataset, size: int) -> Iterator[Batch]:
        if not isinstance(dataset.source, ClassedFiles):
            return super().batches(dataset, size)
        files = dataset.source.read(dataset.indices)
        return (
            Batch(signal=np.concatenate(self.signals(content, name)), is_one_example=True)
            for name, content in files
        )

    def read(self, path: Path) -> list[Batch]:
        if path.suffix.lower() in ARRAY_SUFFIXES:
            return super().read(path)
        if not path.name.lower().endswith(self.suffixes):
            raise self._other_files(path)
        return [Batch(signal=signal) for signal in self.signals(path.read_bytes(), str(path))]

    def encode(self, batch: Batch) -> list[np.ndarray]:
        if batch.signal is None:
            return super().encode(batch)
        (tensor,) = self.tensors
        return [quantize(self.features(batch.signal), tensor).reshape(-1, *tensor.shape)]

    def _other_files(self, path: Path) -> EdgesmithError:
        return EdgesmithError(
            f"{self.network.name} takes {self.kind}, and {path} holds none.",
            f"Give {', '.join(self.suffixes)} files, or arrays of what the model itself takes.",
        )
