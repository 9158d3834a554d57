"""What operators cost in time, RAM and flash, so that channels can be weighed against each other."""

from collections.abc import Callable

import numpy as np

from ..building import FLOAT32
from ..graph.interpreter import Interpreter
from ..graph.ir import Graph, Op, Tensor
from ..quantization.calibration import with_ranges
from ..quantization.ranges import Range
from ..quantization.scales import range_of, spanning_constant
from ..samples import Batch
from .channels import Channels

Cycles = Callable[[Graph], float]  # the compiler's figure for a quantized graph
_RANGE_SAMPLES = 8
_PEAK_POWER = 3  # RAM is set by the largest layers, so their bytes count far more than in proportion


def rough_ranges(graph: Graph, batch: Batch) -> dict[Tensor, Range]:
    """Enough for a graph that is only to be timed."""
    values = Interpreter(graph).tensors([x[:_RANGE_SAMPLES] for x in batch])
    return {tensor: range_of(spanning_constant(x)) for tensor, x in values.items() if tensor.dtype == FLOAT32}


class Prices:
    def __init__(self, channels: Channels, batch: Batch, cycles: Cycles) -> None:
        self.channels, self.cycles = channels, cycles
        self._ranges = rough_ranges(channels.graph, batch)
        self._known: dict[tuple[Op, tuple[int, ...]], np.ndarray] = {}

    def total(self, ops: list[Op], kept: np.ndarray) -> np.ndarray:
        """Cycles, RAM and flash. `shares` compares two of these."""
        return sum((self._of(op, kept) for op in ops), np.zeros(3))

    def _of(self, op: Op, kept: np.ndarray) -> np.ndarray:
        tensors = [x for x in (*op.inputs, *op.outputs) if x and x in self.channels.numbers]
        key = op, tuple(int(kept[self.channels.numbers[tensor]].sum()) for tensor in tensors)
        if key not in self._known:
            narrower: dict[Tensor, Tensor] = {}
            op = self.channels.narrowed_op(op, kept, narrower)
            ranges = {narrower.get(x, x): self._ranges[x] for x in tensors if x in self._ranges}
            inputs = list(dict.fromkeys(x for x in op.inputs if x and not x.is_constant))
            alone = with_ranges(Graph([op], inputs, op.outputs), ranges).quantized.graph
            stored = sum(tensor.nbytes for tensor in alone.tensors() if tensor.is_constant)
            held = sum(tensor.nbytes for tensor in (*alone.inputs, *alone.outputs))
            self._known[key] = np.array([self.cycles(alone), float(held) ** _PEAK_POWER, stored])
        return self._known[key]


def shares(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return (part / np.maximum(whole, 1)) ** np.array([1, 1 / _PEAK_POWER, 1])
