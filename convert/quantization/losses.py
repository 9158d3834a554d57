"""What the model's output loses when one layer alone is rounded, and all the others stay in float."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...common.console import track
from ..graph.evaluation import prepare
from ..graph.ir import Graph, Op, Tensor
from ..graph.loop import Loop
from ..graph.operators.definition import count_macs
from ..samples import Batch, Samples

Reading = Callable[[list[np.ndarray]], list[np.ndarray]]  # from the outputs to what is compared

# Each trial runs the rest of the model, so these bound work that grows with the square of its length.
_MOST_WORK = 3e9  # values computed, in all trials
_MOST_CALLS = 400_000  # of operators
_MACS_A_VALUE = 40
_FEWEST_SAMPLES, _MOST_SAMPLES = 4, 32
_HELD_BYTES = 256 << 20


@dataclass
class Change:
    """Both are keyed by an operator's output."""

    values: dict[Tensor, Callable[[np.ndarray], np.ndarray]] = field(default_factory=dict)
    operators: dict[Tensor, Op] = field(default_factory=dict)


def output_losses(graph: Graph, changes: Sequence[Change], batch: Batch, read: Reading = list) -> np.ndarray:
    """For each change, the power of the outputs' error over that of the outputs."""
    if not changes:
        return np.zeros(0)
    computed = [tensor for op in graph.ops for tensor in op.outputs]
    work = sum(tensor.size for tensor in computed) + sum(map(count_macs, graph.ops)) / _MACS_A_VALUE
    count = int(np.clip(_MOST_WORK / (work * len(changes) + 1), _FEWEST_SAMPLES, _MOST_SAMPLES))
    trials = _Trials(graph, [x[: min(count, Samples.fitting(_HELD_BYTES, computed))] for x in batch])
    most = max(_MOST_CALLS // (sum(map(_calls, graph.ops)) * len(trials.parts)), 8)
    expected, losses = read(trials.run(Change())), np.zeros(len(changes))
    # In a very long model, neighbours are tried together and share the blame.
    for group in track(np.array_split(np.arange(len(changes)), min(most, len(changes))), "Ranking layers"):
        joint = Change()
        for index in group:
            joint.values |= changes[index].values
            joint.operators |= changes[index].operators
        pairs = zip(read(trials.run(joint)), expected, strict=True)
        losses[group] = sum(_relative_power(got, wanted) for got, wanted in pairs) / len(group)
    return losses


def rounding_to(scale: float, zero_point: int, dtype: np.dtype) -> Callable[[np.ndarray], np.ndarray]:
    low, high = ((level - zero_point) * scale for level in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    return lambda x: np.rint(x.clip(low, high) / np.float32(scale)) * np.float32(scale)


def _calls(op: Op) -> int:
    return op.option("steps") * len(Loop.of(op).ops) if op.option("steps") else 1


def _relative_power(got: np.ndarray, wanted: np.ndarray) -> float:
    if wanted.dtype.kind != "f":  # class indices or flags
        return float(np.mean(got != wanted))
    wanted = wanted.astype(np.float64)
    return float(np.nan_to_num(np.square(got - wanted).sum() / (np.square(wanted).sum() + 1e-30), nan=1e3))


class _Trials:
    """Only what follows a change is computed again. With state, that is everything, one run at a time."""

    def __init__(self, graph: Graph, batch: Batch) -> None:
        self.graph = graph
        self.evaluators = {op: prepare(op) for op in graph.ops}
        self.constants = {tensor: tensor.values[None] for tensor in graph.tensors() if tensor.is_constant}
        self.variables = [tensor for tensor in graph.tensors() if tensor.is_variable]
        runs = range(len(batch[0]))
        self.parts = [[x[run : run + 1] for x in batch] for run in runs] if self.variables else [batch]
        self.exact: dict[Tensor, np.ndarray] = {}
        if not self.variables:
            self.exact = self._values(batch, {}, Change())

    def run(self, change: Change) -> list[np.ndarray]:
        state = {tensor: tensor.initial_value.reshape(1, *tensor.shape).copy() for tensor in self.variables}
        results = []
        for part in self.parts:
            values = self._values(part, state, change)
            results.append([values[tensor] for tensor in self.graph.outputs])
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def _values(
        self, part: Batch, state: Mapping[Tensor, np.ndarray], change: Change
    ) -> dict[Tensor, np.ndarray]:
        values = self.exact | self.constants | dict(state)
        stale = set[Tensor]()

        def store(tensors: list[Tensor], results: list[np.ndarray], is_new: bool) -> None:
            for tensor, x in zip(tensors, results, strict=True):
                values[tensor] = change.values[tensor](x) if tensor in change.values else x
                stale.update([tensor] if is_new or tensor in change.values else [])

        store(self.graph.inputs, part, is_new=False)
        for op in self.graph.ops:
            other = change.operators.get(op.output) if op.outputs else None
            if other or not self.exact or stale.intersection(op.inputs):
                evaluator = prepare(other) if other else self.evaluators[op]
                store(op.outputs, evaluator([tensor and values[tensor] for tensor in op.inputs]), is_new=True)
            else:
                store(op.outputs, [self.exact[tensor] for tensor in op.outputs], is_new=False)
        return values
