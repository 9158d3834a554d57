"""What the passes and the back ends need to know of an integer convolution or dense layer."""

from dataclasses import dataclass

import numpy as np

from ..convert.graph.fixed_point import integer_range
from ..convert.graph.geometry import windows
from ..convert.graph.ir import Op
from ..convert.graph.operators.fused import FROM_UINT8, FUSED_PADDING
from ..convert.graph.requantization import weighted_requantization, weights_zero_point
from .staircase import Scaling

KINDS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


@dataclass(frozen=True)
class Axis:
    """Output o reads inputs o * stride - pad + k * dilation. Those outside are the zero point."""

    inputs: int
    outputs: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0

    def span(self, outputs: int) -> int:
        """The inputs, padding included, that so many outputs reach over."""
        return (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def is_plain(self) -> bool:
        return self == Axis(self.inputs, self.inputs)

    @property
    def is_one_window(self) -> bool:
        return self == Axis(self.inputs, 1, self.inputs)


def is_int8_layer(op: Op) -> bool:
    return is_integer_layer(op) and op.input().dtype == np.int8 and not weights_zero_point(op)


def is_integer_layer(op: Op) -> bool:
    """A convolution or dense layer of int8 or int16 activations and constant weights.

    These are int8 or, in a layer that was uint8, int16 values that span at most 256.
    """
    if op.kind not in KINDS or op.input().is_constant:
        return False
    keeps_type = op.input().dtype == op.output.dtype or op.form == FROM_UINT8
    if not keeps_type or op.output.dtype.name not in ("int8", "int16"):
        return False
    return all(tensor.is_constant for tensor in op.inputs[1:] if tensor)


def filter_weights(op: Op) -> np.ndarray:
    """[filter, row, column, channel of its group], less their zero point."""
    weights = op.input(1).values.reshape(op.input(1).shape)
    if zero_point := weights_zero_point(op):
        weights = weights.astype(np.int16) - zero_point
    if op.kind == "DEPTHWISE_CONV_2D":
        return weights.transpose(3, 1, 2, 0)
    return weights if op.kind == "CONV_2D" else weights.reshape(-1, 1, 1, weights.shape[-1])


def layer_biases(op: Op) -> np.ndarray:
    bias = op.optional_input(2)
    return bias.values.ravel().astype(np.int64) if bias else np.zeros(len(filter_weights(op)), np.int64)


def layer_scaling(
    op: Op, weights: np.ndarray, bounds: tuple[np.ndarray, np.ndarray] | None = None
) -> Scaling:
    """For inputs within `bounds`, or else any. Their zero point goes into the biases."""
    low, high = bounds or integer_range(op.input().dtype)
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
        8 * op.output.dtype.itemsize,
        scale.wide,
        scale.in_double,
    )


def map_axes(op: Op) -> tuple[Axis, Axis]:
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
