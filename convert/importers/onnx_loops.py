"""ONNX's Loop, which is how tf2onnx writes the recurrent layers that it does not recognise."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..building import BOOL, Builder
from ..graph.ir import Graph, Op, Tensor, integers, substitute
from ..graph.loop import MAX_STEPS, Loop, Rows, Shared, State
from .onnx_values import Node, Operand, UnsupportedError, Value, as_constant, plain

# Imports a graph whose inputs have these values, and returns its operators and outputs.
Importing = Callable[[Any, list[Operand]], tuple[list[Op], list[Operand]]]


def import_loop(node: Node, body: Any, importing: Importing) -> list[Operand]:
    """Its operands are a count, a flag and the states. For the count, the body gets the step's number."""
    steps = int(min(np.ravel(node.array(0, np.inf))[0], MAX_STEPS + 1))
    flag = node.operands[1]
    firsts: list[Operand] = [np.zeros((), np.int32), np.array(True) if flag is None else flag]
    firsts += [operand for operand in node.operands[2:] if operand is not None]
    # Weights often pass through the loop unchanged, and must stay constants.
    unchanged = [False, False, *(_passes_through(body, index) for index in range(2, len(firsts)))]
    currents = [x if same else _blank(node, x) for x, same in zip(firsts, unchanged, strict=True)]
    ops, results = importing(body, currents)

    inner = Node(node.kind, [*results], {}, node.outputs, node.opset, node.layer, ops)
    counter, flag = (_value(x).tensor for x in currents[:2])
    followings = [Value.of(inner.binary("ADD", counter, integers(1))), *map(_value, results)]
    states, lasts = [], list(firsts)
    for index in (index for index, same in enumerate(unchanged) if not same):
        current = _value(currents[index])
        lasts[index] = last = _blank(node, current)
        following = inner.stored(followings[index], current.order)
        states.append(State(_value(firsts[index]).tensor, current.tensor, following, last.tensor))
    rows = [inner.stored(x, plain(x.rank)) for x in followings[len(firsts) :]]
    if rows and not 0 < steps <= MAX_STEPS:
        raise UnsupportedError(f"that stacks its results, without a count of 1 to {MAX_STEPS:,} steps")
    stacks = [Rows(Tensor(node.layer, (steps, *row.shape), row.dtype), row) for row in rows]

    test = Builder()
    holds = test.binary("LOGICAL_AND", flag, test.add("LESS", [counter, integers(steps)], (), BOOL))
    loop = Loop(ops, states, stacks=stacks, condition=Graph(test.ops, [], [holds]))
    node.append(_with_shared(loop).as_operator(node.layer))
    return [*lasts[2:], *(Value.of(stack.whole) for stack in stacks)]


def _passes_through(body: Any, index: int) -> bool:
    aliases = {each.output[0]: each.input[0] for each in body.node if each.op_type == "Identity"}
    name = body.output[index - 1].name
    while name in aliases:
        name = aliases.pop(name)
    return name == body.input[index].name


def _value(operand: Operand) -> Value:
    return operand if isinstance(operand, Value) else Value.of(as_constant(np.asarray(operand)))


def _blank(node: Node, like: Operand) -> Value:
    value = _value(like)
    return value.holding(Tensor(node.layer, value.tensor.shape, value.tensor.dtype))


def _with_shared(loop: Loop) -> Loop:
    """A body may read any value of the graphs around it."""
    body = loop.body()
    own = {*body.inputs, *body.producers()}
    outers = [tensor for tensor in body.tensors() if tensor not in own and not tensor.is_constant]
    inners = {outer: Tensor(outer.name, outer.shape, outer.dtype) for outer in outers}
    return Loop(
        substitute(body, inners).ops,
        [State(s.first, s.current, inners.get(s.following, s.following), s.last) for s in loop.states],
        shared=[Shared(*pair) for pair in inners.items()],
        stacks=[Rows(stack.whole, inners.get(stack.row, stack.row)) for stack in loop.stacks],
        condition=loop.condition,
    )
