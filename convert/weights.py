"""Convolutions and dense layers, seen alike: weights between input channels and output channels."""

from dataclasses import replace

import numpy as np

from .building import constant
from .graph.ir import Op, Tensor
from .graph.operators.weighted import WEIGHTED
from .graph.requantization import weighted_operands

ACTIVATION = "fused_activation_function"


def is_weighted(op: Op) -> bool:
    return op.kind in WEIGHTED and all(tensor.is_constant for tensor in weighted_operands(op)[1:] if tensor)


def data_input(op: Op) -> Tensor:
    return weighted_operands(op)[0]


def output_axis(op: Op) -> int:
    return 3 if op.kind == "DEPTHWISE_CONV_2D" else 0


def bias_of(op: Op) -> np.ndarray:
    bias = weighted_operands(op)[2]
    return bias.values.ravel() if bias else np.zeros(op.output.shape[-1], np.float32)


def along_outputs(op: Op, values: np.ndarray) -> np.ndarray:
    """One value for each output channel, shaped to broadcast against the weights."""
    return values.reshape([-1 if axis == output_axis(op) else 1 for axis in range(len(op.input(1).shape))])


def along_inputs(op: Op, values: np.ndarray) -> np.ndarray:
    """Values that repeat along the input's last axis, shaped to broadcast against the weights."""
    shape = op.input(1).shape
    if op.kind == "FULLY_CONNECTED":
        return np.resize(values, shape[1])
    values = np.resize(values, data_input(op).shape[-1])
    if op.kind == "DEPTHWISE_CONV_2D":
        return np.repeat(values, shape[3] // len(values))
    groups = values.reshape(-1, shape[3])
    return np.repeat(groups, shape[0] // len(groups), axis=0)[:, None, None, :]


def by_output(op: Op, weights: np.ndarray) -> np.ndarray:
    """One row for each output channel."""
    return np.moveaxis(weights, output_axis(op), 0).reshape(op.output.shape[-1], -1)


def with_operands(op: Op, x: Tensor, weights: Tensor, bias: Tensor) -> Op:
    operands = [op.inputs[0], weights, x, bias] if op.kind == "TRANSPOSE_CONV" else [x, weights, bias]
    return replace(op, inputs=operands)


def with_weights(op: Op, weights: np.ndarray, bias: np.ndarray, x: Tensor | None = None) -> Op:
    named = constant(weights, name=f"{op.name}/weights"), constant(bias, name=f"{op.name}/bias")
    return with_operands(op, x or data_input(op), *named)
