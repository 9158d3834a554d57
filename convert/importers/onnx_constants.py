"""Computes ONNX nodes whose inputs are all constants, as in the arithmetic on shapes that fills exports."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .onnx_file import as_array, check_size, start_session
from .onnx_values import Node, UnsupportedError, Value

CONSTANT_ONLY = ("Constant", "ConstantOfShape", "Range", "Mod", "ReduceProd", "Sign", "Trilu", "Xor")
# Their importers take constants too, and either bound the work or need no values.
_NOT_FOLDED = (
    *("Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize", "Upsample", "LSTM", "GRU", "RNN"),
    *("DequantizeLinear", "Shape", "Size"),
)
_MAX_PRODUCTS = 1 << 32
_IR_VERSION = 8  # onnx's newest can be ahead of ONNX Runtime's


def is_foldable(node: Node) -> bool:
    return node.kind not in _NOT_FOLDED and not any(isinstance(operand, Value) for operand in node.operands)


def fold(proto: Any, node: Node) -> list[np.ndarray]:
    """ONNX Runtime does it: onnx's own evaluator gives many operators their newest meaning at any opset."""
    if node.kind == "Constant" and "value" in node.attributes:
        return [as_array(node.attributes["value"])]
    if "sparse_value" in node.attributes:
        raise UnsupportedError("that is stored sparse")
    if node.kind == "Identity":
        return [node.array(0)]
    feeds: dict[str, Any] = {name: x for name, x in zip(proto.input, node.operands, strict=True) if name}
    known = [numpy_helper.from_array(x, name) for name, x in feeds.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in proto.output if name]
    graph = helper.make_graph([proto], "constant", [], outputs, known)
    opsets = [
        helper.make_opsetid(domain, version)
        for domain, version in ({proto.domain: 1} | {"": node.opset}).items()
    ]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    # Before any memory is spent. Strictly, or a node whose shape cannot be inferred would pass.
    for output in onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output:
        shape = [size.dim_value for size in output.type.tensor_type.shape.dim]
        check_size(shape)
        if node.kind in ("MatMul", "Gemm") and np.prod(shape) * max(node.array(0).shape) > _MAX_PRODUCTS:
            raise UnsupportedError(f"of constants that is past the limit of {_MAX_PRODUCTS:,} products")
    try:
        return list(start_session(model.SerializeToString()).run(None, {}))
    except Exception as error:  # its exceptions share no other base
        raise ValueError(str(error).rpartition(" : ")[2]) from error
