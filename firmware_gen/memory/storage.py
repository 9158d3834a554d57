"""Which tensors own bytes in the arena, and between which layers those bytes matter."""

from collections.abc import Sequence

from ...convert.graph.ir import Graph, Tensor
from ..layer import Variant


class Storage:
    """Built from one variant of each operator: all variants of an operator touch the same tensors."""

    def __init__(self, graph: Graph, variants: Sequence[Variant]) -> None:
        self._views = {view: source for variant in variants for view, source in variant.views.items()}
        layers = [variant for variant in variants if not variant.views]
        self.first_use = dict.fromkeys(graph.inputs, -1)
        self.last_use = dict.fromkeys(graph.inputs, 0)
        for index, layer in enumerate(layers):
            for tensor in filter(in_arena, (*layer.reads, *layer.writes)):
                self.first_use.setdefault(self.owner(tensor), index)
                self.last_use[self.owner(tensor)] = index
        for tensor in filter(in_arena, graph.outputs):
            self.last_use[self.owner(tensor)] = len(layers)
        self._waiting: list[list[Tensor]] = [[] for _ in range(len(layers) + 1)]
        for owner, first in self.first_use.items():
            for boundary in range(first + 1, self.last_use[owner] + 1):
                self._waiting[boundary].append(owner)

    def locate(self, tensor: Tensor) -> tuple[Tensor, int]:
        """The tensor that owns the bytes of `tensor`, and where in it they start."""
        offset = 0
        while tensor in self._views:
            tensor, further = self._views[tensor]
            offset += further
        return tensor, offset

    def owner(self, tensor: Tensor) -> Tensor:
        return self.locate(tensor)[0]

    def waiting(self, boundary: int) -> list[Tensor]:
        """The owners that are whole and still needed just before layer `boundary` starts."""
        return self._waiting[boundary]


def in_arena(tensor: Tensor) -> bool:
    return not tensor.is_variable and not tensor.is_constant
