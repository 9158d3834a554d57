"""An .onnx file as a float graph, with channels last and every shape known."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.shape_inference import InferenceError

from ...common.errors import EdgesmithError
from ..graph.folding import remove_unused
from ..graph.ir import Graph, Op, Tensor
from ..graph.limits import MALFORMED
from ..graph.reader import MAX_FILE_BYTES, MAX_OPERATORS
from ..rewrites.driver import substitute
from ..samples import CHANNELS_FIRST_KEY
from . import (  # noqa: F401 (they register importers)
    onnx_arithmetic,
    onnx_layers,
    onnx_movement,
    onnx_recurrent,
    onnx_resizing,
)
from .onnx_constants import CONSTANT_ONLY, fold, is_foldable
from .onnx_file import EXPORT_AGAIN, as_array, check_size, checked_opset, read_onnx
from .onnx_quantization import passed_levels
from .onnx_values import (
    IGNORED,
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
_LIMITS = f"the limit of {MAX_OPERATORS:,} operators or {MAX_FILE_BYTES >> 20} MiB of constants"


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
        self.model = read_onnx(path)
        self.metadata = {
            entry.key: entry.value.encode()
            for entry in self.model.metadata_props
            if isinstance(entry.key, str)
            and isinstance(entry.value, str)
            and entry.key.startswith("edgesmith.")
        }
        self.opset = checked_opset(path, self.model)
        self.values: dict[str, Operand] = {}
        self.ops: list[Op] = []
        self._constant_bytes = 0
        self._read_names = {name for node in self.model.graph.node for name in node.input if name}
        self._read_names |= {entry.name for entry in self.model.graph.output}
        try:
            self.values |= {entry.name: as_array(entry) for entry in self.model.graph.initializer}
            declared = [entry for entry in self.model.graph.input if entry.name not in self.values]
            self.inputs = {
                entry.name: self._input(entry, input_shape if index == 0 else None)
                for index, entry in enumerate(declared)
            }
            self.values |= self.inputs
            self._import_nodes()
            self.outputs = [self._output(entry.name) for entry in self.model.graph.output]
        except MALFORMED as error:
            raise EdgesmithError(f"{path} is damaged: {first_line(error)}.", EXPORT_AGAIN) from error
        if not self.inputs or not self.outputs:
            raise EdgesmithError(f"{path} has no inputs or no outputs.", EXPORT_AGAIN)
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
        with refusing(f"ONNX Runtime cannot run {self.path}", EXPORT_AGAIN):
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
        check_size(shape)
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
        if value.levels:
            raise EdgesmithError(
                f"The output {name!r} of {self.path.name} holds quantized integers.",
                "Export the model with float outputs.",
            )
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
            or not (node.op_type in IMPORTERS or node.op_type in CONSTANT_ONLY)
        ]
        if lacking:
            raise _lacking(self.path, lacking)
        for node in nodes:
            try:
                with warnings.catch_warnings(action="ignore"):  # NumPy's, of values that checks refuse later
                    self._import_node(node)
            except UnsupportedError as error:
                raise EdgesmithError(
                    f"In {self.path.name}, node {_layer_name(node)!r} is a {node.op_type} {error}.",
                    "Replace it in the source model, and export that again.",
                ) from error
            except (*MALFORMED, RuntimeError, AttributeError, InferenceError) as error:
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
        results = fold(proto, node) if is_foldable(node) else _translated(node)
        for op in self.ops[start:]:
            check_size(op.output.shape)
        made = {tensor for op in self.ops[start:] for tensor in op.inputs if tensor and tensor.is_constant}
        self._constant_bytes += sum(x.nbytes for x in (*made, *results) if not isinstance(x, Value))
        if len(self.ops) > MAX_OPERATORS or self._constant_bytes > MAX_FILE_BYTES:
            raise UnsupportedError(f"that takes the model past {_LIMITS}")
        if lacking := self._read_names.intersection(proto.output[len(results) :]):
            raise UnsupportedError(f"whose optional output {min(lacking)!r} is used")
        self.values.update(zip(proto.output, results, strict=False))


def _translated(node: Node) -> list[Operand]:
    if node.kind not in IMPORTERS:
        raise UnsupportedError("of values that are computed at run time")
    levels, results = passed_levels(node), IMPORTERS[node.kind](node)
    if unread := node.attributes.keys() - node.asked - set(IGNORED[node.kind]):
        raise UnsupportedError(f"with the attribute {min(unread)!r}, which is not understood")
    results = results if isinstance(results, Sequence) else [results]
    return [replace(x, levels=levels) if levels and isinstance(x, Value) else x for x in results]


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


def _attribute(entry: Any) -> Any:
    value = helper.get_attribute_value(entry)
    if entry.type == onnx.AttributeProto.STRINGS:
        return [text.decode() for text in value]
    return value.decode() if isinstance(value, bytes) else value
