"""WHILE and IF, which run graphs of their own."""

from collections.abc import Iterator

import numpy as np

from ....common.errors import EdgesmithError
from .. import evaluation
from ..ir import Graph, Op, Tensor
from ..loop import MAX_STEPS, Loop
from .definition import ANY, Evaluator, Role, count_macs, definition_of, limit, operator
from .work import ELEMENTWISE_COST, NUMPY_CALL_COST, Work

Values = dict[Tensor, np.ndarray]
_FACTS = {"types": ANY, "roles": (Role.OTHER,), "variadic": True, "outputs": None, "quantized": False}


def branches(op: Op) -> tuple[Graph, Graph]:
    return op.options["then"], op.options["else"]


def _macs(graph: Graph) -> int:
    return sum(map(count_macs, graph.ops))


def _work(op: Op) -> Work:
    inner = [inner for graph in op.subgraphs for inner in graph.ops]
    sizes = sum(tensor.size for each in inner for tensor in each.inputs if tensor)
    time = sum(NUMPY_CALL_COST + definition_of(each).work(each).time for each in inner)
    return Work((op.option("steps") or 1) * (time + ELEMENTWISE_COST * sizes))


class LoopRunner:
    """All samples take their steps together. Where a condition ends one early, the others go on."""

    def __init__(self, op: Op) -> None:
        self.name, self.loop = op.name, Loop.of(op)
        self._body = evaluation.prepare_graph(op.options["body"])
        self._condition = self.loop.condition and evaluation.prepare_graph(self.loop.condition)

    def __call__(self, *operands: np.ndarray) -> list[np.ndarray]:
        loop, samples = self.loop, max(map(len, operands), default=1)
        states = [_for_samples(x, samples).copy() for x in operands[: len(loop.states)]]
        stacks = [np.empty((samples, loop.steps, *stack.row.shape), stack.row.dtype) for stack in loop.stacks]
        for step, (running, values) in enumerate(self.turns(*operands)):
            if not loop.steps or step == loop.steps - 1:
                for result, state in zip(states, loop.states, strict=True):
                    result[running] = values[state.following].reshape(-1, *result.shape[1:])
            for result, stack in zip(stacks, loop.stacks, strict=True):
                result[:, -1 - step if stack.backwards else step] = values[stack.row]
        results = zip([*states, *stacks], loop.outputs, strict=True)
        return [result.reshape(samples, *outer.shape) for result, (outer, _) in results]

    def turns(self, *operands: np.ndarray) -> Iterator[tuple[np.ndarray, Values]]:
        """For each step, the samples that take it, and every tensor of the body."""
        loop, given = self.loop, dict(zip((inner for _, inner in self.loop.inputs), operands, strict=True))
        running = np.arange(max(map(len, operands), default=1))
        wholes = {read: given.pop(read.row) for read in loop.reads}
        for step in range(loop.steps or MAX_STEPS):
            for read, whole in wholes.items():
                given[read.row] = whole.reshape(len(whole), loop.steps, -1)[
                    :, -1 - step if read.backwards else step
                ]
            given = {tensor: x.reshape(len(x), *tensor.shape) for tensor, x in given.items()}
            if self._condition and loop.condition:
                holds = _for_samples(self._condition(given)[loop.condition.outputs[0]], len(running)).ravel()
                running, given = running[holds], _picked(given, holds)
                if not running.size:
                    return
            values = self._body(given)
            yield running, values
            given |= {state.current: values[state.following] for state in loop.states}
        if not loop.steps:
            raise EdgesmithError(
                f"The loop {self.name!r} has not ended after {MAX_STEPS:,} steps.",
                "Bound it in the source model, as with maximum_iterations.",
            )


@operator(
    "WHILE", **_FACTS, macs=lambda op: (op.option("steps") or 1) * _macs(op.options["body"]), work=_work
)
def while_loop(op: Op) -> Evaluator:
    return LoopRunner(op)


def branch_turns(op: Op, *operands: np.ndarray) -> Iterator[tuple[Graph, np.ndarray, Values]]:
    """Each branch that some samples take, with those samples and the values of its inputs."""
    holds = _for_samples(operands[0], max(map(len, operands))).ravel()
    for branch, taken in zip(branches(op), (holds, ~holds), strict=True):
        if taken.any():
            pairs = zip(branch.inputs, operands[1:], strict=True)
            yield branch, taken, _picked({t: x.reshape(len(x), *t.shape) for t, x in pairs}, taken)


@operator("IF", **_FACTS, macs=lambda op: max(map(_macs, branches(op))), work=_work)
def if_else(op: Op) -> Evaluator:
    runners = {id(branch): evaluation.prepare_graph(branch) for branch in branches(op)}

    def run(*operands: np.ndarray) -> list[np.ndarray]:
        results = [np.empty((max(map(len, operands)), *t.shape), t.dtype) for t in op.outputs]
        for branch, taken, given in branch_turns(op, *operands):
            values = runners[id(branch)](given)
            for result, tensor in zip(results, branch.outputs, strict=True):
                result[taken] = values[tensor].reshape(-1, *result.shape[1:])
        return results

    return run


def _for_samples(x: np.ndarray, samples: int) -> np.ndarray:
    return np.broadcast_to(x, (samples, *x.shape[1:]))


def _picked(values: Values, mask: np.ndarray) -> Values:
    return {tensor: x[mask] if len(x) == len(mask) else x for tensor, x in values.items()}


@limit("WHILE", "IF")
def one_condition(op: Op) -> str | None:
    """The condition must be a single bool."""
    condition = op.options.get("condition")
    flags = [op.input()] if op.kind == "IF" else condition.outputs if condition else None
    if flags is None or [(flag.dtype, flag.size) for flag in flags] == [(np.bool_, 1)]:
        return None
    return f"it is {', '.join(f'{flag.dtype}{list(flag.shape)}' for flag in flags)}"


@limit("WHILE", "IF")
def static_edges(op: Op) -> str | None:
    """What goes in and comes out must keep its type and size, in every step and in both branches."""
    if op.kind == "IF":
        edges = [*op.inputs[1:], *op.outputs]
        pairs = [
            (outer, inner, 1)
            for branch in branches(op)
            for outer, inner in zip(filter(None, edges), [*branch.inputs, *branch.outputs], strict=True)
        ]
    else:
        loop = Loop.of(op)
        pairs = [(rows.whole, rows.row, loop.steps) for rows in (*loop.reads, *loop.stacks)]
        pairs += [(shared.outer, shared.inner, 1) for shared in loop.shared]
        pairs += [(s.first, other, 1) for s in loop.states for other in (s.current, s.following, s.last)]
    for outer, inner, count in pairs:
        if outer.dtype != inner.dtype or outer.dtype.name not in ANY or outer.size != count * inner.size:
            return f"{outer.dtype}{list(outer.shape)} meets {inner.dtype}{list(inner.shape)}"
    return None


@limit("WHILE", "IF")
def stateless_inside(op: Op) -> str | None:
    """Variables must be read and written outside it."""
    inner = (inner for graph in op.subgraphs for inner in graph.ops if inner.has_state)
    return next((f"{each.name!r} is inside" for each in inner), None)
