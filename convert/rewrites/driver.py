"""Applies rules to a graph until none of them matches."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..building import Builder
from ..graph.folding import remove_unused
from ..graph.ir import Graph, Op, Tensor, map_subgraphs

MAX_ROUNDS = 50


class Rewriter(Builder):
    """The graph so far. A rule looks back at it from one operator, and may append to it."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._producers: dict[Tensor, Op] = {}
        self._readers = Counter(tensor for op in graph.ops for tensor in op.inputs if tensor)
        self._readers.update(graph.outputs)

    def append(self, op: Op) -> None:
        self._readers.update(filter(None, op.inputs))
        self.keep(op)

    def keep(self, op: Op) -> None:
        self.ops.append(op)
        self._producers.update(dict.fromkeys(op.outputs, op))

    def producer(self, tensor: Tensor, *kinds: str) -> Op | None:
        op = self._producers.get(tensor)
        return op if op and (not kinds or op.kind in kinds) else None

    def sole_producer(self, tensor: Tensor, *kinds: str) -> Op | None:
        """The producer, if nothing else reads `tensor`: changing it then costs no second copy."""
        return self.producer(tensor, *kinds) if self._readers[tensor] == 1 else None

    def copy(self, op: Op, shape: Sequence[int] | None = None, **options: Any) -> Tensor:
        """Append an operator like `op`, with an output of its own."""
        output = replace(op.output, shape=op.output.shape if shape is None else tuple(shape))
        self.append(replace(op, outputs=[output], options=op.options | options))
        return output

    def retire(self, op: Op, successor: Tensor) -> None:
        self._readers[successor] += self._readers.pop(op.output, 0)
        unread = [op]
        while unread:
            for tensor in filter(None, unread.pop().inputs):
                self._readers[tensor] -= 1
                source = self.producer(tensor)
                if source and not source.has_state and not any(self._readers[t] for t in source.outputs):
                    unread.append(source)


# Returns the tensor that takes the place of the operator's output, or None if it does not apply.
Rule = Callable[[Rewriter, Op], Tensor | None]


def rewrite(graph: Graph, rules: Sequence[Rule]) -> Graph:
    for _ in range(MAX_ROUNDS):
        rewritten = rewrite_once(graph, rules)
        if rewritten is graph:
            break
        graph = rewritten
    return graph


def rewrite_throughout(graph: Graph, rules: Sequence[Rule]) -> Graph:
    """Inside loops and branches too."""
    return rewrite(map_subgraphs(graph, lambda inner: rewrite_throughout(inner, rules)), rules)


def rewrite_once(graph: Graph, rules: Sequence[Rule]) -> Graph:
    """The same object if no rule applied."""
    built, successors = Rewriter(graph), dict[Tensor, Tensor]()
    for op in graph.ops:
        if any(tensor in successors for tensor in op.inputs):
            op = replace(op, inputs=[tensor and successors.get(tensor, tensor) for tensor in op.inputs])
        built.layer = op.name
        applicable = rules if len(op.outputs) == 1 and not op.has_state else []
        successor = next((found for rule in applicable if (found := rule(built, op))), None)
        if successor is None:
            built.keep(op)
        else:
            built.retire(op, successor)
            successors[op.output] = successor
    if not successors:
        return graph
    outputs = [successors.get(tensor, tensor) for tensor in graph.outputs]
    return remove_unused(replace(graph, ops=built.ops, outputs=outputs))
