"""QuantizeLinear and DequantizeLinear. Between the two, a value stays real and carries its `Levels`."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from ..building import INT16
from ..graph.ir import Quantization, Tensor
from ..rewrites.pins import signed
from .onnx_values import Levels, Node, Operand, UnsupportedError, Value, imports

# They give the same result on real values as on the integers that stand for them.
_KEEP_LEVELS = (
    *("Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split", "Gather"),
    *("Concat", "Expand", "Tile", "DepthToSpace", "SpaceToDepth", "MaxPool", "Resize", "Clip"),
)


def passed_levels(node: Node) -> Levels | None:
    """Those of the node's outputs, if it works on quantized integers."""
    levels = [operand.levels if isinstance(operand, Value) else None for operand in node.operands]
    if not any(levels) or node.kind in ("DequantizeLinear", "Shape", "Size"):
        return None
    is_mixed = len(set(levels)) > 1 if node.kind == "Concat" else any(levels[1:])
    if node.kind not in _KEEP_LEVELS or is_mixed:
        raise UnsupportedError("of quantized integers, with no DequantizeLinear before it")
    return levels[0]


def _stated_levels(node: Node) -> Levels:
    scale, zero_point = node.array(1), node.array(2, np.zeros(1))
    if scale.size != 1 or node.setting("block_size"):
        raise UnsupportedError("of an activation with more than one scale")
    return Levels(float(scale.item()), int(zero_point.item()))


@imports("QuantizeLinear", ignoring=("axis", "saturate", "precision"))
def quantize(node: Node) -> Value:
    x, levels, stated = node.value(), _stated_levels(node), node.setting("output_dtype")
    dtype = node.array(2, np.zeros(1, tensor_dtype_to_np_dtype(stated) if stated else np.uint8)).dtype
    if dtype.name in ("int16", "uint16"):
        return Value(_wide_pin(node, x.tensor, levels, dtype), x.order, levels)
    if dtype.name not in ("int8", "uint8"):
        raise UnsupportedError("of an activation that has neither 8 nor 16 bits")
    return Value(node.pin(x.tensor, signed(*levels, dtype)), x.order, levels)


def _wide_pin(node: Node, x: Tensor, levels: Levels, dtype: np.dtype[Any]) -> Tensor:
    """TFLite's int16 has no zero point. A range that starts at zero is how ONNX Runtime writes a ReLU."""
    low, high = levels.real(np.iinfo(dtype).min), levels.real(np.iinfo(dtype).max)
    if low == 0:
        x = node.unary("RELU6" if abs(high - 6) < 1e-3 else "RELU", x)
    return node.pin(x, Quantization.per_tensor(max(-low - levels.scale, high) / 32767), INT16)


@imports("DequantizeLinear", ignoring=("axis", "output_dtype"))
def dequantize(node: Node) -> Operand:
    if isinstance(x := node.operands[0], Value):
        if x.levels is None:
            raise UnsupportedError("of an integer input; export the model with float inputs")
        if (levels := _stated_levels(node)) == x.levels:
            return replace(x, levels=None)
        rescaled = node.binary("MUL", x.tensor, levels.scale / x.levels.scale)
        return x.holding(node.binary("ADD", rescaled, levels.real(x.levels.zero_point)))
    if node.setting("block_size"):
        raise UnsupportedError("with blocks")
    steps, scale = node.array(0), node.array(1)
    axis = node.setting("axis", default=1) % max(steps.ndim, 1)
    shape = [-1 if index == axis else 1 for index in range(steps.ndim)]
    zero_point = node.array(2, np.zeros(1)).astype(np.float64).reshape(shape)
    return np.asarray((steps.astype(np.float64) - zero_point) * scale.reshape(shape), np.float32)
