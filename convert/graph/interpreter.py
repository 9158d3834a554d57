"""A graph run in NumPy, with the bits that tflite-micro gives."""

from collections.abc import Container, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ...common.errors import EdgesmithError
from .checking import check_graph
from .evaluation import prepare
from .ir import Graph, Tensor

# Over the samples that run together: a usual tensor stays in cache, and the largest stays moderate.
_USUAL_CHUNK_VALUES = 1 << 16
_LARGEST_CHUNK_VALUES = 1 << 20


class Interpreter:
    """State lasts from run to run, so many samples of a stateful model are consecutive runs."""

    def __init__(self, graph: Graph) -> None:
        self.graph = check_graph(graph)
        self._evaluators = [prepare(op) for op in self.graph.ops]
        tensors = self.graph.tensors()
        self._constants = {t: t.values.reshape(1, *t.shape) for t in tensors if t.is_constant}
        self._variables = [tensor for tensor in tensors if tensor.is_variable]
        sizes = [t.size for t in (*self.graph.outputs, *(t for t in tensors if not t.is_constant))]
        fitting = min(_USUAL_CHUNK_VALUES * len(sizes) // sum(sizes), _LARGEST_CHUNK_VALUES // max(sizes))
        if any(op.subgraphs for op in self.graph.ops):  # each step of a loop has little to do
            fitting = _LARGEST_CHUNK_VALUES // max(
                t.size
                for op in self.graph.all_ops()
                for t in (*op.inputs, *op.outputs)
                if t and not t.is_constant
            )
        self._chunk = 1 if self._variables else max(fitting, 1)
        self._last_users = {t: op for op in self.graph.ops for t in (*op.inputs, *op.outputs) if t}
        self.reset()

    def reset(self) -> None:
        self._state = {t: t.initial_value.reshape(1, *t.shape).copy() for t in self._variables}

    def run(self, inputs: Sequence[ArrayLike]) -> list[np.ndarray]:
        """One sample: an array for each input, to an array for each output."""
        return [output[0, ...] for output in self.run_batch([np.asarray(x)[None] for x in inputs])]

    def run_batch(self, inputs: Sequence[ArrayLike]) -> list[np.ndarray]:
        """Arrays of [samples, *shape]. An input may leave out dimensions of 1."""
        values = self.tensors(inputs, self.graph.outputs)
        return [values[tensor] for tensor in self.graph.outputs]

    def tensors(
        self, inputs: Sequence[ArrayLike], wanted: Sequence[Tensor] | None = None
    ) -> dict[Tensor, np.ndarray]:
        """Like `run_batch`, for the `wanted` tensors; by default the inputs and all that is computed."""
        if wanted is None:
            wanted = [*self.graph.inputs, *(tensor for op in self.graph.ops for tensor in op.outputs)]
        arrays = self._conform(inputs)
        samples = len(arrays[0]) if arrays else 1
        results = {tensor: np.empty((samples, *tensor.shape), tensor.dtype) for tensor in wanted}
        for chunk in self._chunks(samples):
            values = self._run_chunk([x[chunk] for x in arrays], results.keys())
            for tensor, result in results.items():
                result[chunk] = values[tensor]
        return results

    def _chunks(self, samples: int) -> Iterator[slice]:
        return (slice(start, start + self._chunk) for start in range(0, samples, self._chunk))

    def _run_chunk(self, inputs: list[np.ndarray], wanted: Container[Tensor]) -> dict[Tensor, np.ndarray]:
        values = self._constants | self._state | dict(zip(self.graph.inputs, inputs, strict=True))
        for op, evaluator in zip(self.graph.ops, self._evaluators, strict=True):
            results = evaluator([values[tensor] if tensor else None for tensor in op.inputs])
            values.update(zip(op.outputs, results, strict=True))
            for tensor in filter(None, op.inputs):
                if self._last_users[tensor] is op and tensor not in wanted:
                    values.pop(tensor, None)  # the next result reuses memory that is still in cache
        return values

    def _conform(self, inputs: Sequence[ArrayLike]) -> list[np.ndarray]:
        arrays, tensors = [np.asarray(x) for x in inputs], self.graph.inputs
        fits = len(arrays) == len(tensors) and all(
            x.ndim and x.size == len(arrays[0]) * t.size and (x.dtype.kind != "f" or t.dtype.kind == "f")
            for x, t in zip(arrays, tensors, strict=True)
        )
        if not fits:
            given = ", ".join(f"{x.dtype}{list(x.shape[1:])}" for x in arrays)
            taken = ", ".join(f"{t.dtype}{list(t.shape)}" for t in tensors)
            raise EdgesmithError(
                f"{self.graph.name} takes {taken}, and each sample is {given}.",
                "Give one array for each input, in its shape, and quantized if its type is an integer.",
            )
        return [
            x.astype(t.dtype, copy=False).reshape(-1, *t.shape) for x, t in zip(arrays, tensors, strict=True)
        ]
