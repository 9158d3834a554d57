"""DATA as the inputs of one graph."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..common.console import progress
from ..common.data import Dataset
from ..common.preprocessing import Preprocessing
from ..tasks.inputs.arrays import CHANNELS_FIRST_KEY
from ..tasks.network import sample_shape
from ..tasks.task import Task
from .graph.ir import Graph, Tensor

Batch = list[np.ndarray]  # [samples, *shape] for each input

_BATCH_BYTES = 32 << 20  # of all the activations
_KEPT_BYTES = 256 << 20
_TRIAL_CALLS = 20_000  # of operators, in all the runs of a model with state


def pixel_range(graph: Graph) -> tuple[float, float] | None:
    """What pixels from 0 to 255 become, if the model takes pictures and states how."""
    picture = Task.of(graph).picture
    if not (picture and picture.preprocessing.mean):
        return None
    ends = picture.preprocessing.apply(np.array([[0], [255]]).repeat(picture.shape.channels, axis=1))
    return float(ends.min()), float(ends.max())


@dataclass(frozen=True, eq=False)
class Samples:
    """Few samples are decoded once and kept. Many are streamed each time."""

    dataset: Dataset
    graph: Graph
    examples: Dataset | None = None  # what is evaluated, where one example gives many runs

    def __len__(self) -> int:
        return len(self.dataset)

    def subset(self, count: int) -> "Samples":
        """The runs of a model with state follow one another, so it gets the first ones."""
        first = np.arange(min(count, len(self)))
        return replace(
            self, dataset=self.dataset.take(first) if self._has_state else self.dataset.subset(count)
        )

    @property
    def batch_size(self) -> int:
        return self.fitting(_BATCH_BYTES, [tensor for op in self.graph.ops for tensor in op.outputs])

    def batches(self, description: str) -> Iterator[Batch]:
        size = self.batch_size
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
        """Up to `count` samples from all over, in random order. With state, the first ones in order."""
        arrays = self.arrays if self._are_few else self.subset(count).arrays
        order = np.random.default_rng(0).permutation(len(arrays[0]))[:count]
        order = np.arange(len(order)) if self._has_state else order
        return [array[order] for array in arrays]

    def draw_trial(self, count: int) -> Batch:
        """A state's errors build up from run to run, so such a model gets as many more as are quick."""
        if self._has_state:
            ops = self.graph.ops
            calls = len(ops) + sum(op.option("steps") * len(g.ops) for op in ops for g in op.subgraphs)
            count = max(count, min(_TRIAL_CALLS // calls, self.batch_size))
        return self.draw(count)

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
    def _has_state(self) -> bool:
        return any(tensor.is_variable for tensor in self.graph.tensors())

    @property
    def _are_few(self) -> bool:
        return len(self) <= self.fitting(_KEPT_BYTES, self.graph.inputs)

    def _read(self, size: int) -> Iterator[Batch]:
        inputs, metadata = self.graph.inputs, self.graph.metadata
        shapes = [sample_shape(tensor) for tensor in inputs]
        preprocessing = Preprocessing.from_metadata(metadata)
        for batch in self.dataset.batches(shapes, preprocessing, size, CHANNELS_FIRST_KEY in metadata):
            yield self._typed(batch)

    def _typed(self, batch: Batch) -> Batch:
        return [
            values.reshape(-1, *tensor.shape).astype(np.float32 if tensor.scale else tensor.dtype, copy=False)
            for values, tensor in zip(batch, self.graph.inputs, strict=True)
        ]
