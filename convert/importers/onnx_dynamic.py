"""Dynamically quantized ONNX models: weights are integers, and activations are rounded as they run.

The rounding is dropped: a "quantized" activation stays real, with scale 1 and zero point 0. The model is
then a float one with the same weights, and is calibrated like any other.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from . import onnx_arithmetic, onnx_layers, onnx_recurrent  # noqa: F401 (their importers do the work)
from .onnx_values import IGNORED, IMPORTERS, Node, Operand, UnsupportedError, Value, imports

DYNAMIC_IN_ONNX_RUNTIME = ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM", "MatMulIntegerToFloat")


def rounds_as_it_runs(nodes: Any) -> bool:
    return any(node.op_type.startswith("DynamicQuantize") for node in nodes)


@imports("DynamicQuantizeLinear")
def dynamic_quantize(node: Node) -> list[Operand]:
    return [node.value(), np.ones((), np.float32), np.zeros((), np.uint8)]


@imports("ConvInteger", ignoring=IGNORED["Conv"])
def conv_integer(node: Node) -> Any:
    _require_real(node, zero_point=2)
    weights = node.array(1).astype(np.float32)
    weights -= np.reshape(node.array(3, 0), (-1, *[1] * (weights.ndim - 1)))
    return _as(node, "Conv", [node.operands[0], weights])


@imports("MatMulInteger")
def matmul_integer(node: Node) -> Any:
    _require_real(node, zero_point=2)
    return _as(node, "MatMul", [node.operands[0], _centred(node, 1, zero_point=3)])


@imports("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def scaled_matmul(node: Node) -> Value:
    """ONNX Runtime's fusions of the above with their scales and bias."""
    is_fused = node.kind == "DynamicQuantizeMatMul"
    if not is_fused:
        _require_real(node, zero_point=4)
    gain = node.array(2) * (1 if is_fused else node.array(3))
    product = _as(node, "MatMul", [node.operands[0], _centred(node, 1, 3 if is_fused else 5)])
    scaled = _as(node, "Mul", [product, gain])
    bias = 4 if is_fused else 6
    return _as(node, "Add", [scaled, node.array(bias)]) if node.given(bias) else scaled


@imports("DynamicQuantizeLSTM", ignoring=IGNORED["LSTM"])
def dynamic_lstm(node: Node) -> Any:
    """Its matrices are transposed, with a scale for each direction, or for each of its columns."""

    def real(index: int, scale: int) -> np.ndarray:
        steps = node.array(index)
        gain, zero_point = (node.array(at).reshape(len(steps), 1, -1) for at in (scale, scale + 1))
        return ((steps.astype(np.float32) - zero_point) * gain).swapaxes(1, 2)

    return _as(node, "LSTM", [node.operands[0], real(1, 8), real(2, 10), *node.operands[3:8]])


def _require_real(node: Node, zero_point: int) -> None:
    if node.value().tensor.dtype != np.float32 or np.any(node.array(zero_point, 0)):
        raise UnsupportedError("whose input does not come from a DynamicQuantizeLinear")


def _centred(node: Node, index: int, zero_point: int) -> Operand:
    if isinstance(operand := node.operands[index], Value):
        return operand  # an activation too
    return node.array(index).astype(np.float32) - np.float32(node.array(zero_point, 0))


def _as(node: Node, kind: str, operands: list[Operand | None]) -> Any:
    """The node as another kind. It shares the operators so far, and the attributes that were read."""
    return IMPORTERS[kind](replace(node, kind=kind, operands=operands))
