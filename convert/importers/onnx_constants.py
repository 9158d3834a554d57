"""Computes ONNX nodes whose inputs are all constants, as in the arithmetic on shapes that fills exports."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .onnx_file import as_array, check_size
from .onnx_values import Node, UnsupportedError, Value

CONSTANT_ONLY = ("Constant", "ConstantOfShape", "Range", "Mod", "ReduceProd", "Sign", "Trilu", "Xor")
# Their importers take constants too. ONNX's reference runs them in Python loops, or needs no values.
_NOT_FOLDED = (
    *("Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize", "Upsample", "LSTM", "GRU"),
    *("DequantizeLinear", "Shape", "Size"),
)
_MAX_PRODUCTS = 1 << 32


def is_foldable(node: Node) -> bool:
    return node.kind not in _NOT_FOLDED and not any(isinstance(operand, Value) for operand in node.operands)


def fold(proto: Any, node: Node) -> list[np.ndarray]:
    if node.kind == "Constant" and "value" in node.attributes:
        return [as_array(node.attributes["value"])]
    if "sparse_value" in node.attributes:
        raise UnsupportedError("that is stored sparse")
    if node.kind == "Identity":
        return [node.array(0)]
    from onnx.reference import ReferenceEvaluator

    feeds: dict[str, Any] = {name: x for name, x in zip(proto.input, node.operands, strict=True) if name}
    known = [numpy_helper.from_array(x, name) for name, x in feeds.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in proto.output]
    graph = helper.make_graph([proto], "constant", [], outputs, known)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", node.opset)])
    # Before any memory is spent. Strictly, or a node whose shape cannot be inferred would pass.
    for output in onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output:
        shape = [size.dim_value for size in output.type.tensor_type.shape.dim]
        check_size(shape)
        if node.kind in ("MatMul", "Gemm") and np.prod(shape) * max(node.array(0).shape) > _MAX_PRODUCTS:
            raise UnsupportedError(f"of constants that is past the limit of {_MAX_PRODUCTS:,} products")
    # The reference lacks some operators' earliest versions, which mean the same as the next.
    opset = max(node.opset, 19) if node.kind == "QuantizeLinear" else node.opset
    return [np.asarray(x) for x in ReferenceEvaluator(proto, opsets={"": opset}).run(None, feeds)]
