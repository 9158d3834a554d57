"""Which operators run in 16 bits once some tensors are wide, and at what scales."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..building import FLOAT32, INT8, INT16
from ..graph.ir import Graph, Op, Quantization, Tensor, substitute
from ..graph.limits import runs_in_tflm
from ..graph.operators import DEFINITIONS
from ..graph.operators.definition import definition_of, fixed_scale
from ..graph.operators.recurrent import LSTM
from ..weights import is_weighted
from .plan import FUNCTION, scale_owners, value_operands
from .scales import MIN_SCALE, least_scale, range_of

Wide = Mapping[Tensor, float]  # float tensors that become int16, each with the greatest magnitude to hold
INT16_MAX = 32767

_VARIABLE_ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")
# They round where the source model did, or hold integers and scales of their own.
_NEVER_WIDE = ("QUANTIZE", "DEQUANTIZE", LSTM, "SVDF", "WHILE", "IF", "EQUAL", "NOT_EQUAL")
_UNIT_OUTPUTS = ("LOGISTIC", "TANH", "SOFTMAX")
_LONGEST_INT16_SUM = 1 << 16  # tflite-micro adds in 32 bits


def wide_tensors(plan: Graph, wide: Wide) -> dict[Tensor, float]:
    """With all the tensors that share a scale with one of `wide`."""
    owners, peaks = scale_owners(plan), dict[Tensor, float]()
    for tensor in wide.keys() & owners.keys():
        peaks[owners[tensor]] = max(wide[tensor], peaks.get(owners[tensor], 0.0))
    return {tensor: peaks[owner] for tensor, owner in owners.items() if owner in peaks}


def operator_types(plan: Graph, wide: Wide) -> dict[Op, np.dtype[Any]]:
    """An operator that touches a wide tensor runs in int16, or in float if tflite-micro lacks that."""
    types, in_float = {}, set[Tensor]()
    for op in plan.ops:
        operands = [tensor for tensor in op.inputs if tensor and not tensor.is_constant]
        if op.kind in _VARIABLE_ACCESSES:
            types[op] = INT16 if op.input() in wide else INT8
        elif op.kind in _NEVER_WIDE or not any(tensor in wide for tensor in (*operands, *op.outputs)):
            types[op] = INT8
        elif _runs_in_float(op) and (not _runs_in_int16(op) or in_float.issuperset(operands)):
            types[op] = FLOAT32  # and a sum of squares stays there: 16 bits of it are only 8 of its root
            in_float.update(op.outputs)
        else:
            types[op] = INT16 if _runs_in_int16(op) else INT8
    return types


def _runs_in_int16(op: Op) -> bool:
    if op.kind in ("CAST", "HARD_SWISH"):  # the emitter restates them
        return True
    if op.kind in (FUNCTION, "SQUARED_DIFFERENCE"):
        return False
    if op.kind in ("MEAN", "SUM") and op.input().size > _LONGEST_INT16_SUM * op.output.size:
        return False
    return "int16" in definition_of(op).types and "int16" not in definition_of(op).beyond_tflm


def _runs_in_float(op: Op) -> bool:
    if op.kind == FUNCTION:
        return all(map(runs_in_tflm, op.option("function").ops))
    return op.kind in DEFINITIONS and op.kind != "CAST" and not is_weighted(op) and runs_in_tflm(op)


def int16_scales(
    plan: Graph, scales: Mapping[Tensor, Quantization], wide: Wide
) -> dict[Tensor, Quantization]:
    """For every tensor, since a wide operator takes narrow ones too. Their levels carry over exactly."""
    producers, found = plan.producers(), dict[Tensor, Quantization]()
    owners = scale_owners(plan)
    for owner in dict.fromkeys(owners[tensor] for tensor in owners if tensor in scales):
        op, scale = producers.get(owner), float(scales[owner].scales[0]) / 128
        if owner.is_constant:
            scale = float(np.abs(owner.values[np.abs(owner.values) < 1e30]).max(initial=0)) / INT16_MAX
        elif owner in wide:
            scale = wide[owner] / INT16_MAX
        known = [found.get(owners[operand]) for operand in value_operands(op)] if op else []
        scale = max(scale, 4 * least_scale(op, known), MIN_SCALE / 4)
        found[owner] = Quantization.per_tensor(1 / 32768 if op and op.kind in _UNIT_OUTPUTS else scale)
    return {tensor: found[owner] for tensor, owner in owners.items() if owner in found}


def without_wide_pins(graph: Graph) -> tuple[Graph, dict[Tensor, float]]:
    """The tensors that the source model held in 16 bits are wide, with the range that it gave them."""
    originals, wide, ops = dict[Tensor, Tensor](), dict[Tensor, float](), []
    for op in graph.ops:
        if op.kind.endswith("QUANTIZE") and INT16 in (op.input().dtype, op.output.dtype):
            original = originals[op.output] = originals.get(op.input(), op.input())
            wide.setdefault(original, INT16_MAX * (op.output.scale or op.input().scale))
        else:
            ops.append(op)
    if not wide:
        return graph, wide
    graph = substitute(replace(graph, ops=ops), originals)
    shared = wide_tensors(graph, wide)
    # A last softmax or its like is often left in float, and 8 bits there would undo the 16 before it.
    for op in graph.ops:
        if (levels := fixed_scale(op)) and op.output in graph.outputs and op.input() in shared:
            wide.setdefault(op.output, max(map(abs, range_of(levels))))
    return graph, wide
