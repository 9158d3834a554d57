"""A WHILE operator, seen by its parts: what it carries, reads, shares and stacks."""

from collections.abc import Container
from dataclasses import dataclass, field, replace

from .ir import Graph, Op, Tensor

MAX_STEPS = 1 << 16


@dataclass(frozen=True)
class State:
    """Carried from step to step. `first` and `last` are outside the loop, the other two inside."""

    first: Tensor
    current: Tensor
    following: Tensor
    last: Tensor


@dataclass(frozen=True)
class Rows:
    """`whole`, outside the loop, is one `row` for each step, laid end to end, whatever their shapes."""

    whole: Tensor
    row: Tensor
    backwards: bool = False  # the first step has the last row


@dataclass(frozen=True)
class Shared:
    """The same at every step."""

    outer: Tensor
    inner: Tensor


@dataclass(frozen=True)
class Loop:
    """It takes `steps` steps, or else goes on while `condition` holds. Only the first kind has Rows.

    A file's WHILE is read with a condition and with states alone; `loop_recovery` finds the rest.
    """

    ops: list[Op]
    states: list[State]
    reads: list[Rows] = field(default_factory=list)
    shared: list[Shared] = field(default_factory=list)
    stacks: list[Rows] = field(default_factory=list)
    steps: int = 0
    condition: Graph | None = None  # it has the body's inputs

    @staticmethod
    def of(op: Op) -> "Loop":
        body: Graph = op.options["body"]
        count, reading, stacking = op.options["states"], op.options["reading"], op.options["stacking"]
        inputs = list(zip(filter(None, op.inputs), body.inputs, strict=True))
        outputs = list(zip(op.outputs, body.outputs, strict=True))
        carried = zip(inputs[:count], outputs[:count], strict=True)
        shared = count + len(reading)
        return Loop(
            body.ops,
            [State(first, current, following, last) for (first, current), (last, following) in carried],
            [Rows(*pair, backwards) for pair, backwards in zip(inputs[count:shared], reading, strict=True)],
            [Shared(*pair) for pair in inputs[shared:]],
            [Rows(*pair, backwards) for pair, backwards in zip(outputs[count:], stacking, strict=True)],
            op.option("steps"),
            op.options.get("condition"),
        )

    @property
    def inputs(self) -> list[tuple[Tensor, Tensor]]:
        """Each outer tensor with the body's input that it supplies."""
        return [
            *((state.first, state.current) for state in self.states),
            *((read.whole, read.row) for read in self.reads),
            *((shared.outer, shared.inner) for shared in self.shared),
        ]

    @property
    def outputs(self) -> list[tuple[Tensor, Tensor]]:
        """Each outer tensor with the body's output that supplies it."""
        return [
            *((state.last, state.following) for state in self.states),
            *((stack.whole, stack.row) for stack in self.stacks),
        ]

    def body(self, name: str = "the loop") -> Graph:
        return Graph(
            self.ops, [inner for _, inner in self.inputs], [inner for _, inner in self.outputs], name
        )

    def as_operator(self, name: str, **options: object) -> Op:
        body = self.body(name)
        options |= {
            "body": body,
            "condition": self.condition and replace(self.condition, inputs=body.inputs),
            "steps": self.steps,
            "states": len(self.states),
            "reading": [read.backwards for read in self.reads],
            "stacking": [stack.backwards for stack in self.stacks],
        }
        inputs: list[Tensor | None] = [outer for outer, _ in self.inputs]
        return Op("WHILE", inputs, [outer for outer, _ in self.outputs], options, name)

    def pruned(self, needed: Container[Tensor]) -> "Loop":
        """A counted loop with only what the `needed` ones of its outputs depend on."""
        sources = {tensor: op.inputs for op in self.ops for tensor in op.outputs}
        sources |= {state.current: [state.following] for state in self.states}
        waiting: list[Tensor | None] = [inner for outer, inner in self.outputs if outer in needed]
        live: set[Tensor] = set()
        while waiting:
            if (tensor := waiting.pop()) and tensor not in live:
                live.add(tensor)
                waiting += sources.get(tensor, [])
        return replace(
            self,
            ops=[op for op in self.ops if op.has_state or live.intersection(op.outputs)],
            states=[state for state in self.states if state.current in live or state.last in needed],
            reads=[read for read in self.reads if read.row in live],
            shared=[shared for shared in self.shared if shared.inner in live],
            stacks=[stack for stack in self.stacks if stack.whole in needed],
        )
