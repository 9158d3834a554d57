"""An .onnx file as a float graph, with channels last and every shape known."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, helper, numpy_helper

from ...common.errors import EdgesmithError
from ..graph.folding import remove_unused
from ..graph.ir import Graph, Op, Tensor
from ..graph.limits import MALFORMED, MAX_ELEMENTS
from ..graph.reader import MAX_OPERATORS, MAX_RANK
from ..rewrites.driver import substitute
from ..samples import CHANNELS_FIRST_KEY
from . import onnx_arithmetic, onnx_layers, onnx_movement, onnx_recurrent  # noqa: F401 (they register importers)
from .onnx_values import (
    IMPORTERS,
    Node,
    Operand,
    Order,
    UnsupportedError,
    Value,
    channels_last,
    narrowed,
    plain,
)
from .source import Source, first_line, refusing, static_shape

OPSETS = range(7, 26)

# Computed here when all their inputs are constants, as in the arithmetic on shapes that exports are full of.
_CONSTANT_ONLY = ("Constant", "ConstantOfShape", "Range", "Mod", "ReduceProd", "Sign")
_NOT_FOLDED = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize", "Upsample", "LSTM", "GRU")
_NOT_FOLDED += ("DequantizeLinear", "Shape", "Size")
_SPATIAL = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
_REARRANGING = (
    "Transpose",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Gather",
    "Shape",
    "MatMul",
    "Gemm",
)
_EXPORT_AGAIN = "Export the model again."


def start_session(content: bytes) -> Any:
    """ONNX Runtime, running the model as it is written."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(
        content, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )


class OnnxSource(Source):
    def __init__(self, path: Path, input_shape: Sequence[int] | None) -> None:
        self.name = path.stem
        self.path = path
        self.model = _read(path)
        self.metadata = {
            entry.key: entry.value.encode()
            for entry in self.model.metadata_props
            if isinstance(entry.key, str)
            and isinstance(entry.value, str)
            and entry.key.startswith("edgesmith.")
        }
        self.opset = _checked_opset(path, self.model)
        self.values: dict[str, Operand] = {}
        self.ops: list[Op] = []
        try:
            self.values |= {entry.name: _array(entry) for entry in self.model.graph.initializer}
            declared = [entry for entry in self.model.graph.input if entry.name not in self.values]
            self.inputs = {
                entry.name: self._input(entry, input_shape if index == 0 else None)
                for index, entry in enumerate(declared)
            }
            self.values |= self.inputs
            self._import_nodes()
            self.outputs = [self._output(entry.name) for entry in self.model.graph.output]
        except MALFORMED as error:
            raise EdgesmithError(f"{path} is damaged: {first_line(error)}.", _EXPORT_AGAIN) from error
        if not self.inputs or not self.outputs:
            raise EdgesmithError(f"{path} has no inputs or no outputs.", _EXPORT_AGAIN)
        if any(value.order != plain(value.rank) for value in self.inputs.values()):
            self.metadata[CHANNELS_FIRST_KEY] = b"1"

    def graph(self) -> Graph:
        inputs, outputs = ([value.tensor for value in edge] for edge in (self.inputs.values(), self.outputs))
        graph = remove_unused(Graph(self.ops, inputs, outputs, self.name, dict(self.metadata)))
        named = zip(outputs, self.model.graph.output, strict=True)
        return substitute(
            graph, {x: replace(x, name=str(entry.name)) for x, entry in named if x not in inputs}
        )

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        types = {entry.name: entry.type.tensor_type.elem_type for entry in self.model.graph.input}
        feeds = {
            name: x.transpose(np.argsort(value.order)).astype(
                helper.tensor_dtype_to_np_dtype(types[name]), "C"
            )
            for (name, value), x in zip(self.inputs.items(), inputs, strict=True)
        }
        with refusing(f"ONNX Runtime cannot run {self.path}", _EXPORT_AGAIN):
            results = self._session.run(None, feeds)
            return [x.transpose(value.order) for x, value in zip(results, self.outputs, strict=True)]

    @cached_property
    def _session(self) -> Any:
        return start_session(self.model.SerializeToString())

    def _input(self, entry: Any, stated: Sequence[int] | None) -> Value:
        kind = entry.type.tensor_type
        declared = (
            [max(size.dim_value, 0) or None for size in kind.shape.dim] if kind.HasField("shape") else None
        )
        shape = static_shape(entry.name, declared, stated)
        _check_size(shape)
        order = (
            channels_last(len(shape)) if self._has_channels_first(entry.name, shape) else plain(len(shape))
        )
        dtype = narrowed(helper.tensor_dtype_to_np_dtype(kind.elem_type))
        return Value(Tensor(str(entry.name), tuple(shape[axis] for axis in order), dtype), order)

    def _has_channels_first(self, name: str, shape: tuple[int, ...]) -> bool:
        """Whether the input reaches a convolution as it is, or is plainly a picture in planes."""
        reached = {name}
        for node in self.model.graph.node if len(shape) in (3, 4) else ():
            if reached.intersection(node.input) and node.op_type not in _REARRANGING:
                if node.op_type in _SPATIAL:
                    return True
                reached.update(node.output)
        return len(shape) == 4 and shape[1] in (1, 3) and min(shape[2:]) > 4 and not self._is_turned(reached)

    def _is_turned(self, names: set[str]) -> bool:
        return any(node.op_type == "Transpose" and node.input[0] in names for node in self.model.graph.node)

    def _output(self, name: str) -> Value:
        """Maps stay channels last, like the inputs. Anything else has the order that ONNX gives it."""
        node = Node("", [self.values[name]], {}, 1, self.opset, str(name), self.ops)
        value = node.value()
        order: Order = plain(value.rank)
        is_map = value.rank == 4 or (value.rank == 3 and min(value.shape[1:]) > 1)
        if is_map and value.order == channels_last(value.rank):
            order = value.order
        return Value(node.stored(value, order), order)

    def _import_nodes(self) -> None:
        nodes = self.model.graph.node
        lacking = [
            node
            for node in nodes
            if node.domain not in ("", "ai.onnx")
            or not (node.op_type in IMPORTERS or node.op_type in _CONSTANT_ONLY)
        ]
        if lacking:
            raise _lacking(self.path, lacking)
        for node in nodes:
            try:
                self._import_node(node)
            except UnsupportedError as error:
                raise EdgesmithError(
                    f"In {self.path.name}, node {_layer_name(node)!r} is a {node.op_type} {error}.",
                    "Replace it in the source model, and export that again.",
                ) from error
            except (*MALFORMED, RuntimeError, AttributeError) as error:
                raise EdgesmithError(
                    f"In {self.path.name}, node {_layer_name(node)!r} ({node.op_type}) is not valid "
                    f"for a batch of one: {first_line(error)}.",
                    "Export the model again, with a batch of 1.",
                ) from error

    def _import_node(self, proto: Any) -> None:
        operands = [self.values[name] if name else None for name in proto.input]
        attributes = {entry.name: _attribute(entry) for entry in proto.attribute}
        node = Node(
            proto.op_type, operands, attributes, len(proto.output), self.opset, _layer_name(proto), self.ops
        )
        start = len(self.ops)
        if not any(isinstance(operand, Value) for operand in operands) and node.kind not in _NOT_FOLDED:
            results = _fold(proto, node)
        elif node.kind in IMPORTERS:
            results = IMPORTERS[node.kind](node)
        else:
            raise UnsupportedError("of values that are computed at run time")
        for op in self.ops[start:]:
            _check_size(op.output.shape)
        if len(self.ops) > MAX_OPERATORS:
            raise UnsupportedError(f"that takes the model past the limit of {MAX_OPERATORS:,} operators")
        self.values.update(
            zip(proto.output, results if isinstance(results, Sequence) else [results], strict=False)
        )


def _read(path: Path) -> Any:
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError as error:
        raise EdgesmithError(f"{path} is not an ONNX model, or is damaged.", _EXPORT_AGAIN) from error
    if not model.graph.node:
        raise EdgesmithError(f"{path} is not an ONNX model, or is empty.", _EXPORT_AGAIN)
    if len(model.graph.node) > MAX_OPERATORS:
        raise EdgesmithError(
            f"{path} is past the limit of {MAX_OPERATORS:,} operators.", "Use a smaller model."
        )
    if model.functions:  # first, because they can hold weights too
        from onnx.inliner import inline_local_functions

        with refusing(f"The functions in {path} cannot be inlined", _EXPORT_AGAIN):
            model = inline_local_functions(model)
    _load_external_weights(path, model)
    return model


def _load_external_weights(path: Path, model: Any) -> None:
    """Any that were left would be looked for later, in the current folder."""
    attributes = [entry for node in model.graph.node for entry in node.attribute]
    sparse = [*model.graph.sparse_initializer, *(entry.sparse_tensor for entry in attributes)]
    attached = [part for tensor in sparse for part in (tensor.values, tensor.indices)]
    attached += [tensor for entry in attributes for tensor in (entry.t, *entry.tensors)]
    for tensor in filter(external_data_helper.uses_external_data, [*model.graph.initializer, *attached]):
        location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
        try:
            external_data_helper.load_external_data_for_tensor(
                tensor, str(path.parent)
            )  # stays in that folder
        except (onnx.checker.ValidationError, OSError, *MALFORMED) as error:
            raise EdgesmithError(
                f"{path.name} keeps its weights in {location!r}, which is missing, damaged or not beside it.",
                "Copy that file next to the model, or export with external_data=False.",
            ) from error
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def _checked_opset(path: Path, model: Any) -> int:
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    if opset not in OPSETS:
        raise EdgesmithError(
            f"{path.name} uses ONNX opset {opset}; opsets {OPSETS[0]} to {OPSETS[-1]} are read.",
            "Export it again with opset_version=18, or change it with onnx.version_converter.",
        )
    return opset


def _lacking(path: Path, nodes: list[Any]) -> EdgesmithError:
    first_of_kind = {node.op_type: node for node in reversed(nodes)}
    listed = ", ".join(
        f"{kind} (node {_layer_name(node)!r})" for kind, node in list(first_of_kind.items())[:8]
    )
    remedy = "Replace them in the source model, and export that again. docs/conversion.md lists what is read."
    if any(str(kind).startswith(("QLinear", "QGemm", "DynamicQuantize")) for kind in first_of_kind):
        remedy = "Give the float model, or one quantized statically in the QDQ format."
    return EdgesmithError(f"{path.name} uses ONNX operators that cannot be imported: {listed}.", remedy)


def _layer_name(node: Any) -> str:
    """PyTorch's `/layer1/conv1/Conv` is `layer1/conv1`."""
    name = str(node.name or next(iter(node.output), "") or node.op_type).strip("/")
    return name.removesuffix(f"/{node.op_type}")


def _check_size(shape: Sequence[int]) -> None:
    if len(shape) > MAX_RANK or min(shape, default=0) < 0 or math.prod(map(int, shape)) > MAX_ELEMENTS:
        raise ValueError(f"a tensor of shape {list(shape)[:9]} is past the limit of {MAX_ELEMENTS:,} values")


def _array(tensor: Any) -> np.ndarray:
    _check_size(tensor.dims)
    return numpy_helper.to_array(tensor)


def _attribute(entry: Any) -> Any:
    value = helper.get_attribute_value(entry)
    if entry.type == onnx.AttributeProto.STRINGS:
        return [text.decode() for text in value]
    return value.decode() if isinstance(value, bytes) else value


def _fold(proto: Any, node: Node) -> list[np.ndarray]:
    if node.kind == "Constant" and "value" in node.attributes:
        return [_array(node.attributes["value"])]
    if node.kind == "Identity":
        return [node.array(0)]
    from onnx.reference import ReferenceEvaluator

    feeds: dict[str, Any] = {name: x for name, x in zip(proto.input, node.operands, strict=True) if name}
    known = [numpy_helper.from_array(x, name) for name, x in feeds.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in proto.output]
    graph = helper.make_graph([proto], "constant", [], outputs, known)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", node.opset)])
    for output in onnx.shape_inference.infer_shapes(model).graph.output:  # before any memory is spent
        _check_size([size.dim_value for size in output.type.tensor_type.shape.dim])
    # The reference lacks some operators' earliest versions, which mean the same as the next.
    opset = max(node.opset, 19) if node.kind == "QuantizeLinear" else node.opset
    with np.errstate(all="ignore"):
        return [np.asarray(x) for x in ReferenceEvaluator(proto, opsets={"": opset}).run(None, feeds)]
