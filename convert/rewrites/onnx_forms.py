"""Rules that restate what tf2onnx would translate wrongly from a .tflite."""

from dataclasses import replace

from ..building import FLOAT32
from ..graph.ir import Op, Tensor
from .driver import Rewriter, Rule


def _real(built: Rewriter, x: Tensor) -> Tensor:
    return built.add("DEQUANTIZE", [x], x.shape) if x.scale else x


def cast_of_levels(built: Rewriter, op: Op) -> Tensor | None:
    """CAST reads a quantized tensor's integers, as for a table. tf2onnx would give it real values."""
    if op.kind != "CAST" or not op.input().scale:
        return None
    x = op.input()
    steps = built.unary("ROUND", built.binary("DIV", _real(built, x), x.scale))
    return built.copy(replace(op, inputs=[built.binary("ADD", steps, float(x.zero_point))]))


def reshape_to_another_scale(built: Rewriter, op: Op) -> Tensor | None:
    """RESHAPE keeps the integers. tf2onnx would keep the real values."""
    if op.kind != "RESHAPE" or not op.input().scale or op.output.scale in (0, op.input().scale):
        return None
    scaled = built.binary("MUL", _real(built, op.input()), op.output.scale / op.input().scale)
    return built.copy(Op("QUANTIZE", [built.reshape(scaled, op.output.shape)], op.outputs, name=op.name))


def dense_of_a_matrix(built: Rewriter, op: Op) -> Tensor | None:
    """tf2onnx drops the bias of a dense layer whose input it has to flatten."""
    if op.kind != "FULLY_CONNECTED" or len(op.input().shape) == 2 or len(op.output.shape) != 2:
        return None
    rows = built.reshape(op.input(), (-1, op.input(1).shape[1]))
    return built.copy(replace(op, inputs=[rows, *op.inputs[1:]]))


def softmax_without_beta(built: Rewriter, op: Op) -> Tensor | None:
    """tf2onnx multiplies by beta after the softmax, not before."""
    if op.kind != "SOFTMAX" or op.option("beta") == 1:
        return None
    shares = built.unary("SOFTMAX", built.binary("MUL", _real(built, op.input()), op.option("beta")))
    if op.output.dtype == FLOAT32:
        return shares
    return built.copy(Op("QUANTIZE", [shares], op.outputs, name=op.name))


RULES: list[Rule] = [cast_of_levels, reshape_to_another_scale, dense_of_a_matrix, softmax_without_beta]
