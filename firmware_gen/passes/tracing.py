"""Follows elements back through the operators that only move them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...convert.graph.ir import Op, Tensor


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


def keeps_values(op: Op) -> bool:
    """Whether a later operator may read this one's input in place of its output."""
    source, result = op.input(), op.output
    return not op.has_state and (source.scale, source.zero_point) == (result.scale, result.zero_point)


def places_in(tensor: Tensor) -> np.ndarray:
    return np.arange(tensor.size).reshape(tensor.shape)
