"""Constant folding. Shapes are static, so all arithmetic on SHAPE's results folds away too."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .evaluation import evaluate
from .ir import Graph, Op, Tensor, integers
from .limits import MALFORMED, failed_limits
from .loop import Loop
from .loop_recovery import RECOVERED, Swaps, recovered_loop, settled_branches, without_list
from .open_shapes import SETTLED, settled_outputs
from .operators.definition import DEFINITIONS, Role
from .unsigned import as_signed
from .workload import Workload

MAX_GROWTH = 4096  # values by which folding may enlarge the constants: a broadcast is cheaper at run time


def real_values(source: Tensor) -> np.ndarray:
    """Constants may be float16, or have a scale for each channel."""
    if source.quantization is None:
        return source.values
    shape = [-1 if axis == source.quantization.axis else 1 for axis in range(max(len(source.shape), 1))]
    steps = source.values - source.quantization.zero_points.reshape(shape)
    return steps.astype(np.float32) * source.quantization.scales.reshape(shape)


def _range(op: Op) -> np.ndarray:
    start, _, step = (op.input(index).values.item() for index in range(3))
    return start + step * np.arange(op.output.size)


# Operators that exist only before the run, or in more forms then.
FOLDED_ONLY: dict[str, Callable[[Op], np.ndarray]] = {
    "SHAPE": lambda op: np.array(op.input().shape),
    "RANK": lambda op: np.array(len(op.input().shape)),
    "DENSIFY": lambda op: op.input().values,  # the reader has done it
    "RANGE": _range,
    "BROADCAST_ARGS": lambda op: np.array(np.broadcast_shapes(*(tuple(op.input(i).values) for i in (0, 1)))),
    "DEQUANTIZE": lambda op: real_values(op.input()),
}


def simplify(graph: Graph, known: Swaps | None = None) -> Graph:
    """Fold constants and drop what no output needs. Tensors that do not change stay the same objects.

    `known` has other tensors for some inputs: constants, or ones of a settled size.
    """
    return remove_unused(_fold_constants(as_signed(remove_unused(graph)), dict(known or {})))


def _fold_constants(graph: Graph, known: Swaps) -> Graph:
    """Open sizes are settled on the way: they follow from constants, and SHAPE makes constants of them."""
    ops, workload = [], Workload(graph.name)
    for op in graph.ops:
        stored = op.outputs
        resized = any(tensor.shape != known[tensor].shape for tensor in op.inputs if tensor in known)
        inputs = [tensor and known.get(tensor, tensor) for tensor in op.inputs]
        op = op if inputs == op.inputs else replace(op, inputs=inputs)
        op, swaps = _settled(op, resized)
        workload.add(op)
        constants: Swaps = {}
        if (values := _constant_outputs(op)) is None:
            ops.append(op)
        else:
            constants = {t: replace(t, data=value) for t, value in zip(op.outputs, values, strict=True)}
        for tensor in stored:
            successor = swaps.get(tensor, tensor)
            known[tensor] = constants.get(successor, successor)
    inputs, outputs = (
        [known.get(tensor, tensor) for tensor in edge] for edge in (graph.inputs, graph.outputs)
    )
    return replace(graph, ops=ops, inputs=inputs, outputs=outputs)


def _settled(op: Op, resized: bool) -> tuple[Op, Swaps]:
    """The operator in its static form, and the tensors that take the places of its outputs."""
    try:
        if op.subgraphs:
            return (
                recovered_loop(op, simplify) if op.kind == "WHILE" else (settled_branches(op, simplify), {})
            )
        settled = _without_empty_parts(without_list(op))
    except MALFORMED:
        return op, {}  # the limits will say what is wrong
    if (outputs := settled_outputs(settled, resized)) != settled.outputs:
        settled = replace(settled, outputs=outputs, options=settled.options | {SETTLED: True})
    return settled, dict(zip(op.outputs, outputs, strict=False))


def remove_unused(graph: Graph) -> Graph:
    needed, ops = set(graph.outputs), []
    for op in reversed(graph.ops):
        has_effect = op.has_state or not op.outputs
        if has_effect or needed.intersection(op.outputs):
            ops.append(op := _pruned(op, needed) if op.option("steps") else op)
            needed.update(filter(None, op.inputs))
    return replace(graph, ops=ops[::-1])


def _without_empty_parts(op: Op) -> Op:
    """Keras 2's GRU splits off a last part that holds nothing."""
    if op.kind != "SPLIT_V" or len(op.outputs) < 2 or op.outputs[-1].size or not op.input(1).is_constant:
        return op
    sizes = integers(op.input(1).values[:-1])
    return replace(op, inputs=[op.input(), sizes, op.input(2)], outputs=op.outputs[:-1], options={})


def _pruned(op: Op, needed: set[Tensor]) -> Op:
    loop = Loop.of(op)
    pruned = loop.pruned(needed)
    return op if pruned == loop else pruned.as_operator(op.name, **{RECOVERED: op.option(RECOVERED)})


def _constant_outputs(op: Op) -> list[np.ndarray] | None:
    definition = DEFINITIONS.get(op.form)
    operands = [
        t for i, t in enumerate(op.inputs) if t and not (definition and definition.role(i) is Role.UNUSED)
    ]
    if op.kind not in ("SHAPE", "RANK") and not all(tensor.is_constant for tensor in operands):
        return None
    if sum(t.size for t in op.outputs) > sum(t.size for t in operands) + MAX_GROWTH:
        return None
    try:
        if op.kind in FOLDED_ONLY and len(op.outputs) == 1:
            with np.errstate(all="ignore"):
                return [FOLDED_ONLY[op.kind](op).astype(op.output.dtype).reshape(op.output.shape)]
        return None if failed_limits(op) else evaluate(op)
    except MALFORMED:
        return None  # it stays, and is refused with its reasons
