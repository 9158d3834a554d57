"""What every kind of model offers: its graph, and its own results to check that graph against."""

import gc
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...common.errors import EdgesmithError
from ...common.preprocessing import dequantize, quantize
from ..graph.interpreter import Interpreter
from ..graph.ir import Graph, Tensor


class Source(ABC):
    name: str
    metadata: dict[str, bytes]
    rounds_as_it_runs = False  # to scales that follow the data, which `graph` leaves out

    @abstractmethod
    def graph(self) -> Graph:
        """With a batch of 1, channels last, and the model's metadata."""

    @abstractmethod
    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """One run from a fresh state in the model's own framework, on real values in `graph`'s layout."""


class GraphSource(Source):
    def __init__(self, graph: Graph) -> None:
        self.name = graph.name
        self.metadata = graph.metadata
        self._graph = graph
        self._interpreter: Interpreter | None = None

    def graph(self) -> Graph:
        return self._graph

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        self._interpreter = self._interpreter or Interpreter(self._graph)
        self._interpreter.reset()
        pairs = zip(inputs, self._graph.inputs, strict=True)
        outputs = self._interpreter.run([quantize(x, tensor) for x, tensor in pairs])
        return real_values(outputs, self._graph.outputs)


def real_values(arrays: Sequence[np.ndarray], tensors: Sequence[Tensor]) -> list[np.ndarray]:
    return [dequantize(x, tensor) if tensor.scale else x for x, tensor in zip(arrays, tensors, strict=True)]


@contextmanager
def refusing(
    what: str, remedy: str = "Check that the model loads and runs where it was made."
) -> Iterator[None]:
    """Frameworks raise every kind of exception for a bad file."""
    try:
        yield
    except (EdgesmithError, ModuleNotFoundError):
        raise
    except Exception as error:
        raise EdgesmithError(f"{what}: {first_line(error)}.", remedy) from error


@contextmanager
def loading_tensorflow() -> Iterator[None]:
    """Its import makes a million lasting objects, and a fifth of its time would go on collecting them."""
    if "tensorflow" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def first_line(error: BaseException) -> str:
    """Frameworks' messages run to pages, and the cause is in the innermost one."""
    while isinstance(inner := error.__cause__ or error.__context__, type(error)) and str(inner):
        error = inner
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return (lines[0] if lines else type(error).__name__)[:240].rstrip(".")


def require_finite(layer: str, values: Any) -> None:
    array = np.asarray(values)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise EdgesmithError(
            f"Layer {layer!r} has {'NaN' if np.isnan(array).any() else 'infinity'} in its weights.",
            "Training diverged: use an earlier checkpoint, or train again with a lower learning rate.",
        )
