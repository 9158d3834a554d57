"""A bound on what one run of a graph costs here. Checks run each operator, and a small file can ask much."""

import math

from ...common.errors import EdgesmithError
from .geometry import windows
from .ir import Op
from .limits import MALFORMED, MAX_ELEMENTS
from .operators.recurrent import LSTM
from .operators.weighted import count_macs

MAX_VALUES = 1 << 29
MAX_MACS = 1 << 36
# In the time of a matrix product's multiply-accumulate:
_ELEMENTWISE_COST = 16
_LOOP_STEP_COST = 1 << 15
_RECURRENT_STEP_COST = 1 << 20


class Workload:
    def __init__(self, name: str) -> None:
        self._name = name
        self._values = self._macs = 0

    def add(self, op: Op) -> None:
        if any(tensor.size > MAX_ELEMENTS for tensor in (*op.inputs, *op.outputs) if tensor):
            return  # never run: its own limit refuses it
        try:
            unfolded, macs = _unfolded_values(op), _cost(op)
        except MALFORMED:
            unfolded = macs = 0
        read = sum(tensor.size for tensor in op.inputs if tensor)
        self._values += sum(tensor.size for tensor in op.outputs)
        self._macs += macs + _ELEMENTWISE_COST * read
        if self._values + unfolded > MAX_VALUES or self._macs > MAX_MACS:
            raise EdgesmithError(
                f"By layer {op.name!r}, {self._name} is past the limit of {MAX_VALUES:,} computed values "
                f"or the work of {MAX_MACS:,} multiply-accumulates.",
                "Use a smaller model or input.",
            )


def _unfolded_values(op: Op) -> int:
    """What a kernel holds beside its operands: a convolution's windows, or a transposed one's canvas."""
    if op.kind == "TRANSPOSE_CONV":
        sizes = (axis.size + axis.stride + axis.taps for axis in windows(op))
        return op.output.shape[0] * math.prod(sizes) * op.output.shape[3]
    if op.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D") and not op.kind.endswith("POOL_2D"):
        return 0
    rows, columns = windows(op)
    depth = op.input().shape[3] if op.kind == "CONV_2D" else op.output.shape[3]
    padded = math.prod(axis.before + axis.size + axis.after for axis in (rows, columns))
    patches = rows.outputs * columns.outputs * rows.taps * columns.taps if op.kind == "CONV_2D" else 0
    return op.input().shape[0] * depth * max(padded + patches, 0)


def _cost(op: Op) -> int:
    if op.kind.endswith("POOL_2D"):
        steps = sum(max(axis.taps, 0) for axis in windows(op))
        reached = op.output.size // op.output.shape[2] * op.input().shape[2]
        return steps * (_LOOP_STEP_COST + _ELEMENTWISE_COST * max(reached, op.output.size))
    if op.kind in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"):
        steps = math.prod(op.input(1).shape[1:3])
        each = (
            op.output.size
            if op.kind == "DEPTHWISE_CONV_2D"
            else count_macs(op) // steps // op.input(2).shape[3]
        )
        return count_macs(op) + steps * (_LOOP_STEP_COST + _ELEMENTWISE_COST * each)
    steps = op.input().shape[0 if op.option("time_major") else 1] if op.kind == LSTM else 0
    return count_macs(op) + steps * _RECURRENT_STEP_COST
