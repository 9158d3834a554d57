"""A streaming model's last few frames stay where they are, in place of three copies in each run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...convert.graph.folding import remove_unused
from ...convert.graph.ir import Graph, Op, Tensor, substitute
from ...convert.graph.operators.fused import APPEND
from ..layer import ALIGNMENT
from .tracing import Origin, moved_from

MOST_RING_BYTES = 16 << 10  # rings hold their values twice, which is worth it only while they are small
FEWEST_RING_STEPS = 6  # a shorter window is as quickly shifted


@dataclass(frozen=True)
class _Window:
    """READ_VARIABLE, a CONCATENATION with the new values, and ASSIGN_VARIABLE of its end."""

    read: Op
    join: Op
    assign: Op

    @property
    def suits_ring(self) -> bool:
        step = self.join.input(1).nbytes
        steps, rest = divmod(self.join.output.nbytes, step)
        return not rest and steps >= FEWEST_RING_STEPS and step % ALIGNMENT == 0


def keep_windows(graph: Graph, ring_bytes: int = MOST_RING_BYTES) -> Graph:
    """Each such window becomes a variable, to which the new values are appended."""
    successors: dict[Op, Op | None] = {}
    variables: dict[Tensor, Tensor] = {}
    for window in _windows(graph):
        whole, new = window.join.output, window.join.input(1)
        history = window.read.input().initial_value.ravel()
        first_values = np.concatenate([np.full(new.size, history[0]), history]).reshape(whole.shape)
        variables[whole] = replace(whole, data=first_values, is_variable=True)
        operands: list[Tensor | None] = [variables[whole], new]
        if window.suits_ring and whole.nbytes <= ring_bytes:
            ring_bytes -= whole.nbytes
            operands.append(Tensor(f"start of {whole.name}", (1,), np.dtype(np.int32), is_variable=True))
        successors |= {window.read: None, window.assign: None}
        successors[window.join] = Op(APPEND, operands, [], name=window.join.name)
    if not variables:
        return graph
    ops = [successors.get(op, op) for op in graph.ops]
    return substitute(remove_unused(replace(graph, ops=[op for op in ops if op])), variables)


def _windows(graph: Graph) -> Iterator[_Window]:
    producers, consumers = graph.producers(), graph.consumers()
    for variable, users in consumers.items():
        if not variable.is_variable or [op.kind for op in users] != ["READ_VARIABLE", "ASSIGN_VARIABLE"]:
            continue
        read, assign = users
        kept = next(
            (at for at in moved_from(assign.input(1), producers) if at.made_by("CONCATENATION")), None
        )
        if kept is None or kept.op is None or not _appends(kept) or kept.tensor in graph.outputs:
            continue
        if _only_reshaped(read.output, kept.op, consumers, graph.outputs):
            yield _Window(read, kept.op, assign)


def _appends(kept: Origin) -> bool:
    """Whether the second of two parts simply follows the first, and all but the oldest values are kept."""
    join, whole = kept.op, kept.tensor
    assert join is not None
    parts = list(filter(None, join.inputs))
    is_flat = all(size == 1 for size in whole.shape[: join.option("axis")])
    is_plain = all((part.scale, part.zero_point) == (whole.scale, whole.zero_point) for part in parts)
    if len(parts) != 2 or not is_flat or not is_plain or parts[1].is_constant:
        return False
    return np.array_equal(kept.places, np.arange(parts[1].size, whole.size))


def _only_reshaped(
    tensor: Tensor, join: Op, consumers: Mapping[Tensor, list[Op]], outputs: list[Tensor]
) -> bool:
    """Whether `tensor` goes, unchanged, into the first part of `join` and nowhere else."""
    while len(consumers[tensor]) == 1 and tensor not in outputs:
        (reader,) = consumers[tensor]
        if reader is join:
            return join.input() is tensor and join.input(1) is not tensor
        if reader.kind != "RESHAPE":
            break
        tensor = reader.output
    return False
