"""The int8 operators that a float graph will have, and how each comes by its output's scale."""

from dataclasses import replace

from ..building import FLOAT32
from ..graph.folding import remove_unused
from ..graph.ir import Graph, Op, Tensor
from ..graph.operators import DEFINITIONS
from ..graph.operators.definition import data_operands, scale_rule
from ..graph.operators.recurrent import LSTM
from ..rewrites.functions import Function, find_functions

FUNCTION = "FUNCTION"  # stands for a Function, until it is written as a GATHER from 256 values
_MAX_NATIVE_STEPS = 3  # each one rounds; a table rounds once


def plan_operators(graph: Graph) -> Graph:
    """Each function that tflite-micro cannot compute well in int8 becomes one FUNCTION. Tensors stay."""
    functions = find_functions(graph)

    def planned(op: Op) -> Op:
        function = functions.get(op.output) if op.outputs else None
        if function is None or op.output.dtype != FLOAT32 or _is_native(function):
            return op
        return Op(FUNCTION, [function.root], op.outputs, {"function": function}, op.name)

    return remove_unused(replace(graph, ops=[planned(op) for op in graph.ops]))


def _is_native(function: Function) -> bool:
    is_short = len(function.ops) <= _MAX_NATIVE_STEPS
    return is_short and all(DEFINITIONS[op.kind].sound_in_int8 for op in function.ops)


def value_operands(op: Op) -> list[Tensor]:
    """The operands that carry values, as opposed to axes, shapes, indices and conditions."""
    return data_operands(op) if op.kind in DEFINITIONS and op.kind != "READ_VARIABLE" else [op.input()]


def fed_back(graph: Graph) -> set[Tensor]:
    """An LSTM's output is its hidden state too, so it needs its whole range whatever else reads it."""
    return {op.output for op in graph.ops if op.kind == LSTM}


def scale_owners(plan: Graph) -> dict[Tensor, Tensor]:
    """For each tensor, the first one of those that must share its scale."""
    owners = {tensor: tensor for tensor in plan.tensors()}
    for op in plan.ops:
        if scale_rule(op).is_inherited:
            owners |= dict.fromkeys(op.outputs, owners[value_operands(op)[0]])
    return owners


def compared_tensors(graph: Graph) -> tuple[list[Tensor], list[bool]]:
    """For each output, the tensor to compare, and whether it holds a softmax's scores.

    Class indices are compared at the values that they were picked from. Pins and changes of width are passed
    over, so that a float graph and its quantized form give the same place.
    """
    producers, results, are_scores = graph.producers(), [], []
    for output in graph.outputs:
        tensor = behind = output
        while (op := producers.get(behind)) and _leads_to_scores(op):
            behind = op.input()
            if op.kind == "ARG_MAX":
                tensor = behind
        is_softmax = op is not None and op.kind.endswith("SOFTMAX")
        results.append(op.input() if op and is_softmax else tensor)
        are_scores.append(is_softmax)
    return results, are_scores


def _leads_to_scores(op: Op) -> bool:
    moves_indices = op.kind in ("RESHAPE", "SLICE", "STRIDED_SLICE", "CAST") and op.input().dtype.kind == "i"
    return op.kind in ("ARG_MAX", "QUANTIZE", "DEQUANTIZE") or (moves_indices and not op.input().scale)
