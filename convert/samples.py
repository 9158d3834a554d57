"""DATA as the inputs of one graph."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ..common.console import progress
from ..common.data import Dataset, open_data, wrap_arrays
from ..common.data.source import Split
from ..common.preprocessing import PictureShape, Preprocessing
from .graph.ir import Graph, Tensor

Data = str | Path | np.ndarray | list[np.ndarray] | Dataset
Batch = list[np.ndarray]  # [samples, *shape] for each input

CHANNELS_FIRST_KEY = "edgesmith.source_channels_first"
_BATCH_BYTES = 32 << 20  # of all the activations
_KEPT_BYTES = 256 << 20


def as_dataset(data: Data, split: Split) -> Dataset:
    if isinstance(data, Dataset):
        return data
    if isinstance(data, np.ndarray | list):
        return wrap_arrays(data if isinstance(data, list) else [data])
    return open_data(Path(data), split)


def pixel_range(graph: Graph) -> tuple[float, float] | None:
    """What pixels from 0 to 255 become, if the model takes pictures and states how."""
    preprocessing = Preprocessing.from_metadata(graph.metadata)
    picture = PictureShape.of(graph.inputs[0].shape)
    if not (picture and preprocessing and preprocessing.mean):
        return None
    ends = preprocessing.apply(np.array([[0], [255]]).repeat(picture.channels, axis=1))
    return float(ends.min()), float(ends.max())


@dataclass(frozen=True, eq=False)
class Samples:
    """Few samples are decoded once and kept. Many are streamed each time."""

    dataset: Dataset
    graph: Graph

    def __len__(self) -> int:
        return len(self.dataset)

    def subset(self, count: int) -> "Samples":
        return replace(self, dataset=self.dataset.subset(count))

    def batches(self, description: str) -> Iterator[Batch]:
        size = self.fitting(_BATCH_BYTES, [tensor for op in self.graph.ops for tensor in op.outputs])
        if self._are_few or "arrays" in vars(self):  # or already read
            starts = range(0, len(self), size)
            batches = ([array[start : start + size] for array in self.arrays] for start in starts)
        else:
            batches = self._read(size)
        with progress(description, len(self)) as advance:
            for batch in batches:
                yield batch
                advance(len(batch[0]))

    def draw(self, count: int) -> Batch:
        """Up to `count` samples from all over, in random order."""
        arrays = self.arrays if self._are_few else self.subset(count).arrays
        order = np.random.default_rng(0).permutation(len(arrays[0]))[:count]
        return [array[order] for array in arrays]

    @cached_property
    def arrays(self) -> Batch:
        arrays = [np.empty((len(self), *tensor.shape), np.float32) for tensor in self.graph.inputs]
        with progress(f"Reading {self.dataset.path.name}", len(self)) as advance:
            for number, batch in enumerate(self._read(64)):
                for array, values in zip(arrays, batch, strict=True):
                    array[64 * number : 64 * (number + 1)] = values
                advance(len(batch[0]))
        return self._typed(arrays)

    @staticmethod
    def fitting(budget: int, tensors: list[Tensor]) -> int:
        """How many samples of `tensors` fit in `budget` bytes."""
        return max(1, budget // max(1, sum(4 * tensor.size for tensor in tensors)))

    @property
    def _are_few(self) -> bool:
        return len(self) <= self.fitting(_KEPT_BYTES, self.graph.inputs)

    def _read(self, size: int) -> Iterator[Batch]:
        inputs, metadata = self.graph.inputs, self.graph.metadata
        shapes = [tensor.shape[1:] if tensor.shape[:1] == (1,) else tensor.shape for tensor in inputs]
        preprocessing = Preprocessing.from_metadata(metadata)
        for batch in self.dataset.batches(shapes, preprocessing, size, CHANNELS_FIRST_KEY in metadata):
            yield self._typed(batch)

    def _typed(self, batch: Batch) -> Batch:
        return [
            values.reshape(-1, *tensor.shape).astype(np.float32 if tensor.scale else tensor.dtype, copy=False)
            for values, tensor in zip(batch, self.graph.inputs, strict=True)
        ]
