"""Every convolution and dense layer in one normal form, so that one kernel description serves all."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .....convert.graph.ir import Op
from .....convert.graph.operators.fused import CHAINS, FROM_FLOAT, FUSED_PARTS
from ....int8_layers import KINDS, Axis, filter_weights, is_integer_layer, layer_scaling, map_axes
from ....staircase import Scaling
from .outputs import Outputs, Residual

POINT = Axis(1, 1)


@dataclass(frozen=True)
class Convolution:
    op: Op
    y: Axis
    x: Axis
    weights: np.ndarray  # [filter, row, column, channel of its group]
    groups: int
    residual: Residual | None = None

    @property
    def layer(self) -> Op:
        """The operator without the neighbours that are fused into it, for its scales."""
        return next(part for part in _parts(self.op) if part.kind in KINDS)

    @property
    def quantize(self) -> Op | None:
        """If the input is floats, which are quantized as they are staged."""
        return _parts(self.op)[0] if self.op.form == FROM_FLOAT else None

    @property
    def outputs(self) -> Outputs:
        return self.residual or Outputs(self.op.output)

    @property
    def zero_point(self) -> int:
        """Of the input."""
        return self.layer.input().zero_point

    @property
    def row_bytes(self) -> int:
        """Of the input."""
        return self.x.inputs * self.channels * self.op.input().dtype.itemsize

    @property
    def group_channels(self) -> int:
        return self.weights.shape[3]

    @property
    def channels(self) -> int:
        return self.groups * self.group_channels

    @property
    def item(self) -> int:
        """The bytes of an activation."""
        return self.op.output.dtype.itemsize

    @property
    def load(self) -> str:
        """The opcode that loads one value of the input."""
        return {"int8": "ldrsb", "uint8": "ldrb", "int16": "ldrsh"}[self.op.input().dtype.name]

    @property
    def macs(self) -> int:
        return self.weights.size * self.y.outputs * self.x.outputs

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.group_channels == 1

    @property
    def is_dense(self) -> bool:
        return self.y == self.x == POINT and self.groups == 1

    @cached_property
    def scaling(self) -> Scaling:
        return layer_scaling(self.layer, self.weights)

    def transposed(self) -> "Convolution":
        """The same bytes seen the other way, which is right only if one axis is a point."""
        return replace(self, y=self.x, x=self.y, weights=self.weights.swapaxes(1, 2))


def _parts(op: Op) -> list[Op]:
    return op.options[FUSED_PARTS] if op.form in CHAINS else [op]


def _is_float_layer(op: Op) -> bool:
    operands = [tensor for tensor in op.inputs if tensor]
    is_float = all(tensor.dtype == np.float32 for tensor in (*operands, op.output))
    return op.kind in KINDS and is_float and [t for t in operands if not t.is_constant] == [op.input()]


def describe(op: Op) -> Convolution | None:
    """None if the generated kernels do not take the layer."""
    if op.form in CHAINS:
        return _describe_chain(op)
    if not is_integer_layer(op) and not _is_float_layer(op):
        return None
    weights = filter_weights(op)
    if weights.dtype == np.int16 and int(weights.max()) - int(weights.min()) > 255:
        return None
    if op.kind == "FULLY_CONNECTED":
        rows = op.input().size // weights.shape[3]
        return Convolution(op, Axis(rows, rows), POINT, weights, groups=1)
    y, x = map_axes(op)
    (y, rows), (x, columns) = _without_idle_taps(y), _without_idle_taps(x)
    conv = Convolution(op, y, x, weights[:, rows, columns], op.input().shape[3] // weights.shape[3])
    if (batch := op.input().shape[0]) > 1:
        if not y.is_plain:
            return None
        conv = replace(conv, y=Axis(batch * y.inputs, batch * y.inputs))
    return _flattened(conv)


def _describe_chain(op: Op) -> Convolution | None:
    first, *_, last = _parts(op)
    if op.form == FROM_FLOAT:
        conv = describe(last)
        return conv and replace(conv, op=op)
    conv, residual = describe(first), Residual.of(last, op.input(3))
    return replace(conv, op=op, residual=residual) if conv and residual else None


def _without_idle_taps(axis: Axis) -> tuple[Axis, slice]:
    """Drop the outer taps that only ever meet padding, and steps that nothing takes."""
    first = min(max(-((axis.outputs - 1) * axis.stride - axis.pad) // axis.dilation, 0), axis.taps - 1)
    end = max(min((axis.inputs - 1 + axis.pad) // axis.dilation + 1, axis.taps), first + 1)
    stride, dilation = axis.stride if axis.outputs > 1 else 1, axis.dilation if end - first > 1 else 1
    pad = axis.pad - first * axis.dilation
    return Axis(axis.inputs, axis.outputs, end - first, stride, dilation, pad), slice(first, end)


def _flattened(conv: Convolution) -> Convolution:
    """A sequence runs down a column, and an axis that one window covers becomes channels."""
    for _ in range(2):
        if conv.y == POINT:
            conv = conv.transposed()
        if conv.groups == 1 and conv.x.is_one_window:
            conv = replace(conv, x=POINT, weights=conv.weights.reshape(*conv.weights.shape[:2], 1, -1))
    if conv.groups == 1 and conv.x == POINT and conv.y.is_one_window:
        conv = replace(conv, y=POINT, weights=conv.weights.reshape(len(conv.weights), 1, 1, -1))
    return conv
