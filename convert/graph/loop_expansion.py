"""A counted loop as the plain WHILE that a file holds, in operators that older tflite-micro has too."""

from dataclasses import replace
from typing import Any

import numpy as np

from .ir import Graph, Op, Tensor, integers
from .loop import Loop, Rows, Shared, State


def expand_loops(graph: Graph) -> Graph:
    """Every WHILE gets a condition, and carries all that it uses as states."""
    ops = [new for op in graph.ops for new in (_Expansion(op).ops() if op.kind == "WHILE" else [op])]
    return replace(graph, ops=ops)


class _Expansion:
    """Sequences are flat inside the loop."""

    def __init__(self, op: Op) -> None:
        self.name, self.loop = op.name, Loop.of(op)
        self.before: list[Op] = []
        self.inside: list[Op] = []
        self.after: list[Op] = []

    def ops(self) -> list[Op]:
        loop, condition = self.loop, self.loop.condition
        states, shared = [self.alike(state) for state in loop.states], list(loop.shared)
        if condition is None:
            step = _blank(integers([0]))
            shared += [self.read(rows, step) for rows in loop.reads]
            flag, tests = Tensor(self.name, (1,), np.dtype(np.bool_)), list[Op]()
            condition = Graph(tests, [], [self.add(tests, "LESS", [step, integers([loop.steps])], flag)])
            following = self.add(self.inside, "ADD", [step, integers([1])], _blank(step))
            states.append(State(integers([0]), step, following, _blank(step)))
        reading, self.inside = self.inside, []
        states = [replace(state, following=self.shaped(state.following, state.current)) for state in states]
        states += [self.stack(rows) for rows in loop.stacks]
        states += [State(each.outer, each.inner, each.inner, _blank(each.outer)) for each in shared]
        plain = Loop([*reading, *loop.ops, *self.inside], states, condition=condition)
        return [*self.before, plain.as_operator(self.name), *self.after]

    def add(self, ops: list[Op], kind: str, inputs: list[Tensor], output: Tensor, **options: Any) -> Tensor:
        ops.append(Op(kind, [*inputs], [output], options, self.name))
        return output

    def reshape(self, ops: list[Op], source: Tensor, output: Tensor) -> Tensor:
        return self.add(ops, "RESHAPE", [source, integers(output.shape)], output)

    def shaped(self, inner: Tensor, like: Tensor) -> Tensor:
        is_alike = inner.shape == like.shape
        return inner if is_alike else self.reshape(self.inside, inner, _blank(inner, like.shape))

    def alike(self, state: State) -> State:
        """LiteRT gives the body's tensors the shapes of the operands."""
        first, last, shape = state.first, state.last, state.current.shape
        if first.shape != shape:
            first = self.reshape(self.before, first, _blank(first, shape))
        if last.shape != shape:
            last = _blank(last, shape)
            self.reshape(self.after, last, state.last)
        return replace(state, first=first, last=last)

    def read(self, rows: Rows, step: Tensor) -> Shared:
        size, flat = rows.row.size, (rows.whole.size,)
        start = self.add(
            self.inside, "MUL", [step, integers([-size if rows.backwards else size])], _blank(step)
        )
        if rows.backwards:
            start = self.add(self.inside, "ADD", [start, integers([rows.whole.size - size])], _blank(step))
        inner = _blank(rows.row, flat)
        piece = self.add(self.inside, "SLICE", [inner, start, integers([size])], _blank(rows.row, (size,)))
        self.reshape(self.inside, piece, rows.row)
        return Shared(self.reshape(self.before, rows.whole, _blank(rows.whole, flat)), inner)

    def stack(self, rows: Rows) -> State:
        """Each step moves the earlier rows along, which needs no DYNAMIC_UPDATE_SLICE."""
        size, flat = rows.row.size, (rows.whole.size,)
        current, last = _blank(rows.row, flat), _blank(rows.whole, flat)
        following = self.reshape(self.inside, rows.row, _blank(rows.row, (size,)))
        if kept := rows.whole.size - size:
            start = 0 if rows.backwards else size
            bounds = [integers([bound]) for bound in (start, start + kept, 1)]
            earlier = self.add(self.inside, "STRIDED_SLICE", [current, *bounds], _blank(rows.row, (kept,)))
            parts = [following, earlier] if rows.backwards else [earlier, following]
            following = self.add(self.inside, "CONCATENATION", parts, _blank(current), axis=0)
        zero = replace(last, shape=(1,), data=np.zeros(1, last.dtype))
        self.reshape(self.after, last, rows.whole)
        first = self.add(self.before, "BROADCAST_TO", [zero, integers(flat)], _blank(last))
        return State(first, current, following, last)


def _blank(like: Tensor, shape: tuple[int, ...] | None = None) -> Tensor:
    return replace(like, shape=like.shape if shape is None else shape, data=None, is_variable=False)
