"""Follows elements back through the operators that only move them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...convert.graph.ir import Op, Tensor
from ...convert.graph.operators.movement import RESHAPES, source_maps


@dataclass(frozen=True)
class Origin:
    """`places` says where each of some elements lies in `tensor`, which `op` makes."""

    tensor: Tensor
    op: Op | None
    places: np.ndarray

    def is_all_in_order(self) -> bool:
        return np.array_equal(self.places.ravel(), np.arange(self.tensor.size))

    def made_by(self, kind: str) -> Op | None:
        return self.op if self.op and self.op.kind == kind and not self.op.has_state else None


def trace(tensor: Tensor, places: np.ndarray, producers: Mapping[Tensor, Op]) -> Origin:
    """Where the elements at `places` were before any reshapes and transposes."""
    while (op := producers.get(tensor)) and op.kind in ("RESHAPE", "TRANSPOSE") and keeps_values(op):
        tensor = op.input()
        if op.kind == "TRANSPOSE":
            places = places_in(tensor).transpose(op.input(1).values.ravel()).ravel()[places]
    return Origin(tensor, op, places)


def moved_from(tensor: Tensor, producers: Mapping[Tensor, Op]) -> Iterator[Origin]:
    """Where all of `tensor` was before each of the operators that pick it from one other, nearest first."""
    places = np.arange(tensor.size, dtype=np.int32)
    while (op := producers.get(tensor)) and (taken := _taken(op, tensor)) is not None:
        tensor, places = op.input(), taken[places]
        yield Origin(tensor, producers.get(tensor), places)


def _taken(op: Op, output: Tensor) -> np.ndarray | None:
    """For each value of `output`, its place in the first input, if all come from there unchanged."""
    if op.kind in RESHAPES:
        taken = places_in(op.input())
    elif op.kind == "GATHER" and op.input(1).is_constant and not op.option("batch_dims"):
        taken = places_in(op.input()).take(op.input(1).values, op.option("axis"), mode="clip")
    elif op.kind in ("TRANSPOSE", "SLICE", "STRIDED_SLICE"):
        taken = source_maps(op)[op.outputs.index(output)]
    else:
        return None
    return taken.ravel() if keeps_values(op) else None


def keeps_values(op: Op) -> bool:
    """Whether a later operator may read this one's input in place of its output."""
    source, result = op.input(), op.output
    return not op.has_state and (source.scale, source.zero_point) == (result.scale, result.zero_point)


def places_in(tensor: Tensor) -> np.ndarray:
    return np.arange(tensor.size).reshape(tensor.shape)
