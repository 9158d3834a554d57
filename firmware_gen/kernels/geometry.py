"""Every int8 convolution and dense layer in one normal form, so that one kernel description serves all."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...convert.graph.geometry import windows
from ...convert.graph.ir import Op
from ...convert.graph.requantization import weighted_requantization, weights_zero_point
from .requantize import Scaling

KINDS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
FUSED_PADDING = "fused_padding"  # an option: (top, left), once a PAD has been taken into the layer
SPARSE_GROWTH = 4  # zeros may multiply the weights by this, to give an awkward layer a plain shape
SPARSE_ALLOWANCE = 4096


@dataclass(frozen=True)
class Axis:
    """Output o reads inputs o * stride - pad + k * dilation. Those outside are the zero point."""

    inputs: int
    outputs: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0

    def span(self, outputs: int) -> int:
        """The inputs, padding included, that so many outputs reach over."""
        return (outputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    @property
    def is_plain(self) -> bool:
        return self == Axis(self.inputs, self.inputs)

    @property
    def is_one_window(self) -> bool:
        return self == Axis(self.inputs, 1, self.inputs)


POINT = Axis(1, 1)


@dataclass(frozen=True)
class Convolution:
    op: Op
    y: Axis
    x: Axis
    weights: np.ndarray  # [filter, row, column, channel of its group]
    groups: int

    @property
    def group_channels(self) -> int:
        return self.weights.shape[3]

    @property
    def channels(self) -> int:
        return self.groups * self.group_channels

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.group_channels == 1

    @property
    def is_dense(self) -> bool:
        return self.y == self.x == POINT and self.groups == 1

    @cached_property
    def scaling(self) -> Scaling:
        return layer_scaling(self.op, self.weights)

    def transposed(self) -> "Convolution":
        """The same bytes seen the other way, which is right only if one axis is a point."""
        return replace(self, y=self.x, x=self.y, weights=self.weights.swapaxes(1, 2))


def is_int8_layer(op: Op) -> bool:
    """A convolution or dense layer of int8 activations and constant, symmetric weights."""
    if op.kind not in KINDS or not op.input().dtype == op.output.dtype == np.int8 or op.input().is_constant:
        return False
    return all(tensor.is_constant for tensor in op.inputs[1:] if tensor) and not weights_zero_point(op)


def filter_weights(op: Op) -> np.ndarray:
    """[filter, row, column, channel of its group]"""
    weights = op.input(1).values.reshape(op.input(1).shape)
    if op.kind == "DEPTHWISE_CONV_2D":
        return weights.transpose(3, 1, 2, 0)
    return weights if op.kind == "CONV_2D" else weights.reshape(-1, 1, 1, weights.shape[-1])


def layer_biases(op: Op) -> np.ndarray:
    bias = op.optional_input(2)
    return bias.values.ravel().astype(np.int64) if bias else np.zeros(len(filter_weights(op)), np.int64)


def layer_scaling(
    op: Op, weights: np.ndarray, low: np.ndarray | int = -128, high: np.ndarray | int = 127
) -> Scaling:
    """For inputs from `low` to `high`. Their zero point goes into the biases."""
    wide, reduced = weights.astype(np.int32), (1, 2, 3)
    scale = weighted_requantization(op)
    multipliers, shifts = (np.resize(part, len(weights)) for part in scale.multiplier)
    return Scaling(
        layer_biases(op) - op.input().zero_point * wide.sum(reduced, np.int64),
        multipliers,
        shifts,
        np.minimum(wide * low, wide * high).sum(reduced, np.int64),
        np.maximum(wide * low, wide * high).sum(reduced, np.int64),
        scale.zero_point,
        scale.low,
        scale.high,
    )


def image_axes(op: Op) -> tuple[Axis, Axis]:
    fused = op.options.get(FUSED_PADDING)
    rows, columns = (
        Axis(
            window.size,
            outputs,
            window.taps,
            window.stride,
            window.dilation,
            fused[at] if fused else window.before,
        )
        for at, (window, outputs) in enumerate(zip(windows(op), op.output.shape[1:3], strict=True))
    )
    return rows, columns


def describe(op: Op) -> Convolution | None:
    """None if the generated kernels do not take the layer."""
    if not is_int8_layer(op):
        return None
    weights = filter_weights(op)
    if op.kind == "FULLY_CONNECTED":
        rows = op.input().size // weights.shape[3]
        return Convolution(op, Axis(rows, rows), POINT, weights, groups=1)
    y, x = image_axes(op)
    (y, rows), (x, columns) = _without_idle_taps(y), _without_idle_taps(x)
    layer = Convolution(op, y, x, weights[:, rows, columns], op.input().shape[3] // weights.shape[3])
    if (batch := op.input().shape[0]) > 1:
        if not y.is_plain:
            return None
        layer = replace(layer, y=Axis(batch * y.inputs, batch * y.inputs))
    return _aligned(_flattened(layer))


def _without_idle_taps(axis: Axis) -> tuple[Axis, slice]:
    """Drop the outer taps that only ever meet padding, and steps that nothing takes."""
    first = min(max(-((axis.outputs - 1) * axis.stride - axis.pad) // axis.dilation, 0), axis.kernel - 1)
    end = max(min((axis.inputs - 1 + axis.pad) // axis.dilation + 1, axis.kernel), first + 1)
    stride, dilation = axis.stride if axis.outputs > 1 else 1, axis.dilation if end - first > 1 else 1
    pad = axis.pad - first * axis.dilation
    return Axis(axis.inputs, axis.outputs, end - first, stride, dilation, pad), slice(first, end)


def _flattened(layer: Convolution) -> Convolution:
    """A sequence runs down a column, and an axis that one window covers becomes channels."""
    for _ in range(2):
        if layer.y == POINT:
            layer = layer.transposed()
        if layer.groups == 1 and layer.x.is_one_window:
            layer = replace(layer, x=POINT, weights=layer.weights.reshape(*layer.weights.shape[:2], 1, -1))
    if layer.groups == 1 and layer.x == POINT and layer.y.is_one_window:
        layer = replace(layer, y=POINT, weights=layer.weights.reshape(len(layer.weights), 1, 1, -1))
    return layer


def _aligned(layer: Convolution) -> Convolution | None:
    """With an odd number of channels, gaps in a window would put its taps at odd halfwords: fill them."""
    if layer.is_depthwise or layer.group_channels % 2 == 0:
        return layer
    filters, groups, depth = len(layer.weights), layer.groups, layer.group_channels
    spread_y, spread_x = layer.y.dilation if layer.x == POINT else 1, layer.x.dilation
    y = replace(layer.y, kernel=(layer.y.kernel - 1) * spread_y + 1, dilation=layer.y.dilation // spread_y)
    x = replace(layer.x, kernel=layer.x.span(1), dilation=1)
    if filters * y.kernel * x.kernel * layer.channels > max(
        SPARSE_GROWTH * layer.weights.size, SPARSE_ALLOWANCE
    ):
        return None
    weights = np.zeros((filters, y.kernel, x.kernel, layer.channels), np.int8)
    for group, members in enumerate(np.split(np.arange(filters), groups)):
        weights[members, ::spread_y, ::spread_x, group * depth : (group + 1) * depth] = layer.weights[members]
    return Convolution(layer.op, y, x, weights, groups=1)
