"""Sizes that the converter could not know while the batch was open. It stores each of them as 1."""

from dataclasses import replace

import numpy as np

from .ir import Op, Tensor
from .limits import MALFORMED, MAX_ELEMENTS
from .operators import DEFINITIONS
from .operators.definition import Shape
from .operators.movement import source_maps

SETTLED = "settled"  # an option: the file states other sizes for the operator's outputs


def settled_outputs(op: Op, inputs_changed: bool) -> list[Tensor]:
    """The outputs of `op`, as new tensors where its operands show that a size of 1 stands for more."""
    if op.kind not in DEFINITIONS or not (inputs_changed or DEFINITIONS[op.kind].sized_by_constants):
        return op.outputs
    try:
        shapes = [tuple(map(int, shape)) for shape in _shapes(op)]
        return [_settled(tensor, shape) for tensor, shape in zip(op.outputs, shapes, strict=True)]
    except MALFORMED:
        return op.outputs  # the limits will say what is wrong


def _settled(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    fills_in = all(stored in (1, size) and size > 0 for stored, size in zip(tensor.shape, shape, strict=True))
    return replace(tensor, shape=shape) if fills_in and shape != tensor.shape else tensor


def _shapes(op: Op) -> list[Shape]:
    definition, operands = DEFINITIONS[op.kind], [tensor for tensor in op.inputs if tensor]
    if definition.shape:
        return [definition.shape(op)]
    if definition.elementwise:
        return [np.broadcast_shapes(*(tensor.shape for tensor in operands))]
    if definition.move and sum(tensor.size for tensor in operands) <= MAX_ELEMENTS:
        return [positions.shape for positions in source_maps(op)]
    return [tensor.shape for tensor in op.outputs]
