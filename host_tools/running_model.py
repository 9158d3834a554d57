"""A compiled model as a function of arrays, for work that prepares its inputs itself."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np

from ..common.console import note
from ..common.preprocessing import dequantize
from ..convert.graph.ir import Graph
from ..convert.loading import load_graph
from ..firmware_gen.targets.board import DEFAULT_BOARD
from ..tasks.runs import Batch
from ..tasks.task import Task
from .host_build import Runner
from .ports import DEFAULT_BAUD
from .runners import runner


class RunningModel:
    """It is compiled, or the board is called, at the first run: wrong input is refused before that wait."""

    def __init__(
        self, graph: Graph, stack: ExitStack, port: str | None, board: str | Path, baud: int
    ) -> None:
        self.name, self.metadata = graph.name, graph.metadata
        self._graph, self._stack, self._place = graph, stack, (port, board, baud)

    def run(self, inputs: np.ndarray) -> np.ndarray:
        """The first output for a batch of inputs, both as real values."""
        batch = Batch(arrays=[inputs.reshape(-1, *self._graph.inputs[0].shape)])
        return dequantize(self._start(batch)().outputs[0], self._graph.outputs[0])

    @cached_property
    def _start(self) -> Runner:
        start, place = self._stack.enter_context(runner(self._graph, Task.of(self._graph), *self._place))
        note(f"Running {self.name} on {place}.")
        return start


@contextmanager
def running_model(
    model: str | Path, port: str | None = None, *, board: str | Path = DEFAULT_BOARD, baud: int = DEFAULT_BAUD
) -> Iterator[RunningModel]:
    """Runs on the host build of the C, or with `port` on a board ("virtual" starts one)."""
    with ExitStack() as stack:
        yield RunningModel(load_graph(model), stack, port, board, baud)
