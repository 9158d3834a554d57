"""A Graph to a .tflite file."""

import json
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np

from ...common.errors import EdgesmithError
from . import schema
from .ir import Graph, Op, Tensor
from .loop_expansion import expand_loops
from .operators.detection import as_custom
from .operators.recurrent import LSTM
from .variables import expand_variables

BUFFER_ALIGNMENT = 16
_STALE_METADATA = ("OfflineMemoryAllocation",)  # it lists tensors by their old numbers
_FIRST_VERSIONS = {"BROADCAST_TO": 2}  # LiteRT registers no version 1 of these
_SUBGRAPH_FIELDS = {"body": "body", "condition": "cond", "then": "then", "else": "else"}
_LARGEST_OLD_CODE = 127
_TYPE_CODES = {dtype: code for code, dtype in schema.DTYPES.items()} | {
    schema.OPAQUE: schema.code_of(schema.TENSOR_TYPES, "RESOURCE")
}


def write_tflite(graph: Graph) -> bytes:
    for op in graph.all_ops():
        if op.kind == "CALL_ONCE" or as_custom(op).kind not in schema.OPERATORS.values():
            raise EdgesmithError(
                f"Layer {op.name!r} ({op.kind}) cannot be written to a .tflite file.",
                "Export the model without it.",
            )
    graph = expand_loops(graph)
    metadata = {key: value for key, value in graph.metadata.items() if key not in _STALE_METADATA}
    if any(op.name for op in graph.ops):
        metadata[schema.LAYER_NAMES_KEY] = json.dumps([op.name for op in graph.ops]).encode()
    return _Writer().model(expand_variables(graph), metadata)


class _Writer:
    def __init__(self) -> None:
        self.builder = flatbuffers.Builder(1 << 16)
        self.buffers: dict[bytes, int] = {b"": 0}
        self.codes: dict[tuple[str, str], int] = {}
        self.subgraphs: list[Graph] = []

    def model(self, subgraphs: list[Graph], metadata: dict[str, bytes]) -> bytes:
        self.subgraphs = subgraphs
        written = [self._subgraph(subgraph) for subgraph in self.subgraphs]  # which grows on the way
        entries = [
            self._table("Metadata", Name=self.builder.CreateString(key), Buffer=self._buffer_index(value))
            for key, value in metadata.items()
        ]
        root = self._table(
            "Model",
            Version=schema.SCHEMA_VERSION,
            OperatorCodes=self._tables([self._code(*key) for key in self.codes]),
            Subgraphs=self._tables(written),
            Description=self.builder.CreateString("edgesmith"),
            Buffers=self._tables([self._buffer(content) for content in self.buffers]),
            Metadata=self._tables(entries),
        )
        self.builder.Finish(root, schema.FILE_IDENTIFIER)
        return bytes(self.builder.Output())

    def _subgraph(self, graph: Graph) -> int:
        intermediates = {op: _intermediates(op) for op in graph.ops}
        tensors = [*graph.tensors(), *(tensor for listed in intermediates.values() for tensor in listed)]
        numbers = {tensor: index for index, tensor in enumerate(tensors)}
        return self._table(
            "SubGraph",
            Tensors=self._tables([self._tensor(tensor) for tensor in numbers]),
            Inputs=self._vector([numbers[tensor] for tensor in graph.inputs]),
            Outputs=self._vector([numbers[tensor] for tensor in graph.outputs]),
            Operators=self._tables([self._op(op, intermediates[op], numbers) for op in graph.ops]),
            Name=self.builder.CreateString(graph.name),
        )

    def _tensor(self, tensor: Tensor) -> int:
        content = np.asarray(tensor.values, tensor.dtype).tobytes() if tensor.is_constant else b""
        fields = {
            "Shape": self._vector(tensor.shape),
            "Type": _TYPE_CODES[np.dtype(tensor.dtype)],
            "Buffer": self._buffer_index(content),
            "Name": self.builder.CreateString(tensor.name),
            "IsVariable": tensor.is_variable,
            "HasRank": True,
        }
        if quantization := tensor.quantization:
            zero_points = np.broadcast_to(quantization.zero_points, quantization.scales.shape)
            fields["Quantization"] = self._table(
                "QuantizationParameters",
                Scale=self._vector(quantization.scales, np.float32),
                ZeroPoint=self._vector(zero_points, np.int64),
                QuantizedDimension=quantization.axis,
            )
        return self._table("Tensor", **fields)

    def _op(self, op: Op, intermediates: list[Tensor], numbers: dict[Tensor, int]) -> int:
        op, inputs = as_custom(op), op.inputs
        if op.kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV") and inputs[-1] is None:
            inputs = inputs[:-1]  # runtimes accept a short list here, but not an omitted bias
        fields = {
            "OpcodeIndex": self.codes.setdefault((op.kind, op.option("custom_code")), len(self.codes)),
            "Inputs": self._vector([numbers[tensor] if tensor else -1 for tensor in inputs]),
            "Outputs": self._vector([numbers[tensor] for tensor in op.outputs]),
        }
        if intermediates:
            fields["Intermediates"] = self._vector([numbers[tensor] for tensor in intermediates])
        if op.kind == "CUSTOM":
            fields["CustomOptions"] = self.builder.CreateByteVector(op.options.get("custom_options", b""))
        elif table := schema.options_table(op.kind):
            fields["BuiltinOptionsType"] = schema.code_of(schema.OPTION_TABLES, table)
            fields["BuiltinOptions"] = self._options(table, op)
        return self._table("Operator", **fields)

    def _options(self, table: str, op: Op) -> int:
        implied = _implied_options(op)
        for key, role in _SUBGRAPH_FIELDS.items():
            if isinstance(graph := op.options.get(key), Graph):
                implied[f"{role}_subgraph_index"] = len(self.subgraphs)
                self.subgraphs.append(expand_loops(graph))
        fields = {}
        for field, accessor in schema.option_fields(table).items():
            value = op.options.get(field, implied.get(field, op.option(field)))
            if isinstance(value, str):
                names = schema.OPTION_ENUMERATIONS.get(field)
                value = schema.code_of(names, value) if names else self.builder.CreateString(value)
            elif isinstance(value, list | tuple | np.ndarray):
                value = self._vector(value)
            fields[accessor] = value
        return self._table(table, **fields)

    def _code(self, kind: str, custom_code: str) -> int:
        number = schema.code_of(schema.OPERATORS, kind)
        return self._table(
            "OperatorCode",
            DeprecatedBuiltinCode=min(number, _LARGEST_OLD_CODE),
            BuiltinCode=number,
            CustomCode=self.builder.CreateString(custom_code) if custom_code else 0,
            Version=_FIRST_VERSIONS.get(kind, 1),
        )

    def _buffer_index(self, content: bytes) -> int:
        return self.buffers.setdefault(content, len(self.buffers))

    def _buffer(self, content: bytes) -> int:
        if not content:
            return self._table("Buffer")
        self.builder.Prep(BUFFER_ALIGNMENT, len(content))
        return self._table("Buffer", Data=self.builder.CreateByteVector(content))

    def _table(self, table: str, **fields: Any) -> int:
        module = schema.table_module(table)
        module.Start(self.builder)
        for accessor, value in fields.items():
            getattr(module, f"Add{accessor}")(self.builder, value)
        return module.End(self.builder)

    def _tables(self, offsets: list[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return self.builder.EndVector()

    def _vector(self, values: Sequence[float] | np.ndarray, dtype: type = np.int32) -> int:
        return self.builder.CreateNumpyVector(np.array(values, dtype))


def _intermediates(op: Op) -> list[Tensor]:
    """LiteRT's int8 LSTM needs five, and takes the hidden state's scale from the last."""
    if op.kind != LSTM or op.output.dtype != np.int8:
        return []
    gates = [Tensor(f"{op.name}/gate{index}", (0,), np.dtype(np.float32)) for index in range(4)]
    return [*gates, Tensor(f"{op.name}/hidden", (0,), op.output.dtype, op.output.quantization)]


def _implied_options(op: Op) -> dict[str, Any]:
    """Options that only repeat what the operands say, so that a graph need not state them."""
    implied: dict[str, Any] = dict(
        values_count=len(op.inputs), num=len(op.outputs), num_splits=len(op.outputs)
    )
    if op.kind == "RESHAPE":
        implied["new_shape"] = op.output.shape
    if op.kind == "DEPTHWISE_CONV_2D":
        implied["depth_multiplier"] = op.output.shape[-1] // op.input().shape[-1]
    if op.kind in ("ARG_MAX", "ARG_MIN", "SHAPE"):
        implied["output_type"] = implied["out_type"] = op.output.dtype.name.upper()
    if op.kind in ("MEAN", "SUM") or op.kind.startswith("REDUCE_"):
        implied["keep_dims"] = len(op.output.shape) == len(op.input().shape)
    if op.kind == "FULLY_CONNECTED":
        implied["keep_num_dims"] = len(op.output.shape) != 2
    return implied
