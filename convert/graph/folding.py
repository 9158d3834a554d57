"""Constant folding. Shapes are static, so all arithmetic on SHAPE's results folds away too."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .evaluation import evaluate
from .ir import Graph, Op, Tensor
from .limits import MALFORMED, failed_limits
from .open_shapes import SETTLED, settled_outputs
from .operators.definition import DEFINITIONS, Role
from .workload import Workload

MAX_GROWTH = 4096  # values by which folding may enlarge the constants: a broadcast is cheaper at run time


def _dequantize(op: Op) -> np.ndarray:
    """Constants may be float16, or have a scale for each channel."""
    source = op.input()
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
    "RANGE": _range,
    "BROADCAST_ARGS": lambda op: np.array(np.broadcast_shapes(*(tuple(op.input(i).values) for i in (0, 1)))),
    "DEQUANTIZE": _dequantize,
}


def simplify(graph: Graph) -> Graph:
    """Fold constants and drop what no output needs. Tensors that do not change stay the same objects."""
    return remove_unused(fold_constants(remove_unused(graph)))


def fold_constants(graph: Graph) -> Graph:
    """Open sizes are settled on the way: they follow from constants, and SHAPE makes constants of them."""
    known: dict[Tensor, Tensor] = {}
    ops, workload = [], Workload(graph.name)
    for op in graph.ops:
        stored = op.outputs
        resized = any(tensor.shape != known[tensor].shape for tensor in op.inputs if tensor in known)
        inputs = [tensor and known.get(tensor, tensor) for tensor in op.inputs]
        op = op if inputs == op.inputs else replace(op, inputs=inputs)
        outputs = settled_outputs(op, resized)
        op = op if outputs == stored else replace(op, outputs=outputs, options=op.options | {SETTLED: True})
        workload.add(op)
        if (values := _constant_outputs(op)) is None:
            ops.append(op)
        else:
            outputs = [replace(tensor, data=value) for tensor, value in zip(outputs, values, strict=True)]
        known.update(zip(stored, outputs, strict=True))
    return replace(graph, ops=ops, outputs=[known.get(tensor, tensor) for tensor in graph.outputs])


def remove_unused(graph: Graph) -> Graph:
    needed, ops = set(graph.outputs), []
    for op in reversed(graph.ops):
        has_effect = op.has_state or not op.outputs
        if has_effect or needed.intersection(op.outputs):
            ops.append(op)
            needed.update(filter(None, op.inputs))
    return replace(graph, ops=ops[::-1])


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
