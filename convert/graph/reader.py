"""A .tflite file to a Graph. Whatever the bytes are, the result is a well-formed graph or a refusal."""

import json
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from flatbuffers import number_types

from ...common.errors import EdgesmithError
from . import schema
from .ir import Graph, Op, Quantization, Tensor, substitute
from .loop import Loop, State
from .names import name_layers
from .operators.detection import from_custom
from .sparsity import stored_positions
from .variables import resolve_variables

MAX_FILE_BYTES = 1 << 30
MAX_OPERATORS = 20_000
MAX_TENSORS = 60_000
MAX_RANK = 8
MAX_NESTING = 8  # of loops and branches
MAX_TENSOR_ELEMENTS = 1 << 28
# The custom operators that stand for a model once it is compiled for an accelerator.
_ACCELERATORS = {
    "ethos-u": "Arm's Ethos-U by Vela",
    "NeutronGraph": "NXP's Neutron NPU",
    "edgetpu-custom-op": "the Coral Edge TPU",
}
_EXTERNAL_BUFFER_SLOT = 24  # of Tensor.external_buffer, which is newer than the generated accessors


def read_tflite(data: bytes, name: str = "model") -> Graph:
    """Operators that cannot be compiled are read too: `checking.check_graph` says what is wrong with them."""
    with _opened(data, name) as file:
        graph = file.subgraph(0)
        graph.metadata = file.metadata()
        calls = {op.option("init_subgraph_index") for op in graph.ops if op.kind == "CALL_ONCE"}
        initializers = [file.subgraph(index) for index in sorted(calls)]
        graph = resolve_variables(from_custom(graph), initializers)
        _restore_names(graph)
    return graph


def operator_kinds(data: bytes, name: str = "model") -> list[str]:
    """All that an interpreter must register to run the file. A custom operator is `CUSTOM:its name`."""
    with _opened(data, name) as file:
        graphs = [file.stored_subgraph(index)[0] for index in range(file.model.SubgraphsLength())]
    ops = [op for graph in graphs for op in graph.ops]
    kinds = (f"CUSTOM:{op.option('custom_code')}" if op.kind == "CUSTOM" else op.kind for op in ops)
    return list(dict.fromkeys(kinds))


def read_subgraphs(data: bytes, name: str = "model") -> list[tuple[Graph, list[Tensor]]]:
    """Each subgraph as the file stores it, with all its tensors in the file's order."""
    with _opened(data, name) as file:
        return [file.stored_subgraph(index) for index in range(file.model.SubgraphsLength())]


@contextmanager
def _opened(data: bytes, name: str) -> Iterator["_File"]:
    if not data:
        raise EdgesmithError(f"{name} is empty.", "Export or download the model again.")
    if data[4:8] != schema.FILE_IDENTIFIER:
        raise EdgesmithError(
            f"{name} is not a TensorFlow Lite model: it lacks the TFL3 mark.",
            "Give a .tflite file, or make one with `edgesmith convert`.",
        )
    if len(data) > MAX_FILE_BYTES:
        raise EdgesmithError(
            f"{name} is over the limit of {MAX_FILE_BYTES >> 20} MiB.", "Use a smaller model."
        )
    try:
        yield _File(data, name)
    except (struct.error, LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        detail = error if isinstance(error, _Damaged) else "it points outside itself or holds invalid values"
        raise EdgesmithError(
            f"{name} is truncated or damaged: {detail}.", "Export or download the model again."
        ) from error


class _Damaged(ValueError):
    """A fault that can be put in words."""


class _File:
    def __init__(self, data: bytes, name: str) -> None:
        self.data = data
        self.name = name
        self.model = schema.table_module("Model").Model.GetRootAs(data)
        # Tables can share their contents, so a small file could describe an enormous graph.
        self.allowance = {"bytes": 8 * len(data), "operators": MAX_OPERATORS, "tensors": MAX_TENSORS}
        self._dense_bytes = 0
        if self.model.Version() != schema.SCHEMA_VERSION:
            raise EdgesmithError(
                f"{name} has schema version {self.model.Version()}, not {schema.SCHEMA_VERSION}.",
                "Export the model again with a current TensorFlow.",
            )

    def subgraph(self, index: int, depth: int = 0) -> Graph:
        """With the graphs that its loops and branches run."""
        if depth > MAX_NESTING:
            raise _Damaged(f"its loops and branches are nested more than {MAX_NESTING} deep")
        graph = self.stored_subgraph(index)[0]

        def inner(op: Op, role: str) -> Graph:
            found = self.subgraph(op.option(f"{role}_subgraph_index"), depth + 1)
            name_layers(found.ops)
            return found

        for position, op in enumerate(graph.ops):
            if op.kind == "IF":
                op.options = {role: inner(op, role) for role in ("then", "else")}
            elif op.kind == "WHILE":
                body, condition = inner(op, "body"), inner(op, "cond")
                condition = substitute(condition, dict(zip(condition.inputs, body.inputs, strict=True)))
                edges = zip(filter(None, op.inputs), body.inputs, body.outputs, op.outputs, strict=True)
                loop = Loop(body.ops, [State(*edge) for edge in edges], condition=condition)
                graph.ops[position] = loop.as_operator(self.name)
        return graph

    def stored_subgraph(self, index: int) -> tuple[Graph, list[Tensor]]:
        source = self.model.Subgraphs(_within(index, self.model.SubgraphsLength(), "subgraph"))
        self._spend("tensors", source.TensorsLength() + 1)
        self._spend("operators", source.OperatorsLength())
        tensors = [self._tensor(source.Tensors(i)) for i in range(source.TensorsLength())]
        ops = [self._op(source.Operators(i), tensors) for i in range(source.OperatorsLength())]
        self._refuse_accelerated(ops)
        input_indices = self._integers(source.InputsAsNumpy())
        inputs = _pick(tensors, input_indices)
        for position in input_indices:
            if index == 0:  # the others get their sizes from their operands
                self._require_static(source.Tensors(position), tensors[position])
            tensors[position].data = None
        graph = Graph(ops, inputs, _pick(tensors, self._integers(source.OutputsAsNumpy())), self.name)
        _check_order(graph)
        if index == 0 and not graph.outputs:
            raise _Damaged("it has no output")
        return graph, tensors

    def metadata(self) -> dict[str, bytes]:
        self._spend("tensors", self.model.MetadataLength())
        entries = {}
        for index in range(self.model.MetadataLength()):
            entry = self.model.Metadata(index)
            content = self._buffer(entry.Buffer())
            self._spend("bytes", content.size)
            entries[self._text(entry.Name())] = content.tobytes()
        if "COMPRESSION_METADATA" in entries:
            raise EdgesmithError(f"{self.name} has compressed weights.", "Give the model before compression.")
        return entries

    def _tensor(self, source: Any) -> Tensor:
        name, shape = self._text(source.Name()), tuple(self._integers(source.ShapeAsNumpy()))
        if min(shape, default=0) < 0:
            raise self._dynamic(name, shape)
        if len(shape) > MAX_RANK or math.prod(max(size, 1) for size in shape) > MAX_TENSOR_ELEMENTS:
            raise EdgesmithError(
                f"In {self.name}, tensor {name[:80]!r} is past the limit of {MAX_RANK} dimensions "
                f"and {MAX_TENSOR_ELEMENTS:,} elements.",
                "Use a smaller model or input, or export it again if the file is damaged.",
            )
        if source._tab.GetSlot(_EXTERNAL_BUFFER_SLOT, 0, number_types.Uint32Flags):
            raise EdgesmithError(
                f"In {self.name}, tensor {name!r} is stored in another file.",
                "Export the model again with its weights inside.",
            )
        packed = schema.TENSOR_TYPES.get(source.Type()) == "INT4"
        dtype = np.dtype(np.int8) if packed else schema.DTYPES.get(source.Type(), schema.OPAQUE)
        tensor = Tensor(name, shape, dtype, is_variable=source.IsVariable())
        tensor.quantization = self._quantization(source.Quantization(), tensor)
        content = self._buffer(source.Buffer())
        if source.Sparsity() is not None and dtype != schema.OPAQUE and not packed:
            content = self._densified(source.Sparsity(), tensor, content)
        if tensor.is_variable or not content.size:
            return tensor
        if packed:
            self._spend("bytes", content.size)
            nibbles = np.stack([content << 4, content], axis=-1).view(np.int8) >> 4
            content = nibbles.ravel()
        if dtype == schema.OPAQUE:
            content = np.broadcast_to(np.uint8(0), tensor.size)
        if content.size < tensor.nbytes:
            raise _Damaged(f"tensor {name!r} holds {content.size} bytes of {tensor.nbytes}")
        tensor.data = content[: tensor.nbytes].view(dtype).reshape(shape)
        return tensor

    def _densified(self, sparsity: Any, tensor: Tensor, content: np.ndarray) -> np.ndarray:
        self._dense_bytes += tensor.nbytes
        if self._dense_bytes > MAX_FILE_BYTES // 4:
            raise EdgesmithError(
                f"The sparse weights of {self.name} are over {MAX_FILE_BYTES >> 22} MiB with their zeros.",
                "Use a smaller model.",
            )
        positions, values = stored_positions(sparsity, tensor.shape), np.zeros(tensor.size, tensor.dtype)
        values[positions] = content[: positions.size * tensor.dtype.itemsize].view(tensor.dtype)
        return values.view(np.uint8)

    def _quantization(self, source: Any, tensor: Tensor) -> Quantization | None:
        if source is not None and source.DetailsType():  # the scales then mean nothing
            raise EdgesmithError(
                f"In {self.name}, tensor {tensor.name!r} has blockwise or custom quantization, "
                "which microcontrollers do not run.",
                "Give its float original.",
            )
        if source is None or not source.ScaleLength() or tensor.dtype.kind not in "iu":
            return None
        self._spend("bytes", source.ScaleLength())
        scales = source.ScaleAsNumpy()
        zero_points = source.ZeroPointAsNumpy() if source.ZeroPointLength() else np.zeros(1, np.int64)
        # Old converters gave a depthwise bias its filter's axis.
        axis = source.QuantizedDimension() if len(tensor.shape) > 1 and scales.size > 1 else 0
        if scales.size > 1 and (axis < 0 or tensor.shape[axis] != scales.size):
            raise _Damaged(f"tensor {tensor.name!r} has {scales.size} scales for shape {list(tensor.shape)}")
        return Quantization(scales, np.broadcast_to(zero_points[: scales.size], scales.shape), axis)

    def _op(self, source: Any, tensors: list[Tensor]) -> Op:
        index = _within(source.OpcodeIndex(), self.model.OperatorCodesLength(), "operator code")
        code = self.model.OperatorCodes(index)
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        kind = schema.OPERATORS.get(number, f"BUILTIN_{number}")
        operands = self._integers(source.InputsAsNumpy())
        inputs = [None if i == -1 else tensors[_within(i, len(tensors), "tensor")] for i in operands]
        op = Op(kind, inputs, _pick(tensors, self._integers(source.OutputsAsNumpy())))
        stored_table = schema.OPTION_TABLES.get(source.BuiltinOptionsType())
        if kind == "CUSTOM":
            self._spend("bytes", source.CustomOptionsLength())
            custom = source.CustomOptionsAsNumpy().tobytes() if source.CustomOptionsLength() else b""
            op.options = {"custom_code": self._text(code.CustomCode()), "custom_options": custom}
        elif (table := schema.options_table(kind)) and table == stored_table and source.BuiltinOptions():
            op.options = self._options(table, source.BuiltinOptions())
        return op

    def _options(self, table: str, place: Any) -> dict[str, Any]:
        source = getattr(schema.table_module(table), table)()
        source.Init(place.Bytes, place.Pos)
        options = {}
        for field, accessor in schema.option_fields(table).items():
            if hasattr(source, f"{accessor}AsNumpy"):
                value = self._integers(getattr(source, f"{accessor}AsNumpy")())
            else:
                value = getattr(source, accessor)()
            if value is None or isinstance(value, bytes):
                value = self._text(value)
            names = schema.OPTION_ENUMERATIONS.get(field)
            options[field] = names[value] if names else value  # type: ignore[index]
        return options

    def _buffer(self, index: int) -> np.ndarray:
        if index == 0:  # by convention the empty buffer, whether or not the file has it
            return np.empty(0, np.uint8)
        source = self.model.Buffers(_within(index, self.model.BuffersLength(), "buffer"))
        if source.Offset() > 1:  # stored after the flatbuffer
            return np.frombuffer(self.data, np.uint8, source.Size(), source.Offset())
        return source.DataAsNumpy() if source.DataLength() else np.empty(0, np.uint8)

    def _integers(self, vector: np.ndarray | int) -> list[int]:
        if isinstance(vector, int):  # how the accessors report a missing vector
            return []
        self._spend("bytes", vector.nbytes)
        return vector.tolist()

    def _text(self, raw: bytes | None) -> str:
        self._spend("bytes", len(raw or b""))
        return (raw or b"").decode(errors="replace")

    def _spend(self, what: str, amount: int) -> None:
        self.allowance[what] -= amount
        if what == "bytes" and self.allowance[what] < 0:
            raise _Damaged("its tables overlap")
        if self.allowance[what] < 0:
            raise EdgesmithError(
                f"{self.name} is past the limit of {MAX_OPERATORS:,} operators and {MAX_TENSORS:,} tensors.",
                "Use a smaller model, or export it again if the file is damaged.",
            )

    def _refuse_accelerated(self, ops: list[Op]) -> None:
        for op in ops:
            if accelerator := _ACCELERATORS.get(op.option("custom_code")):
                raise EdgesmithError(
                    f"{self.name} was compiled for {accelerator}, whose commands replace its layers.",
                    "Give the .tflite that it was compiled from.",
                )

    def _require_static(self, source: Any, tensor: Tensor) -> None:
        signature = self._integers(source.ShapeSignatureAsNumpy())
        # An open batch is 1. An open size elsewhere is stored as 1 too, which is no one's intent.
        if any(
            size < 0 and stored == 1 for size, stored in zip(signature[1:], tensor.shape[1:], strict=False)
        ):
            raise self._dynamic(tensor.name, tuple(signature))

    def _dynamic(self, tensor: str, shape: tuple[int, ...]) -> EdgesmithError:
        sizes = ", ".join("?" if size < 0 else str(size) for size in shape)
        return EdgesmithError(
            f"In {self.name}, {tensor!r} has a dynamic shape, [{sizes}], but memory is planned ahead.",
            "Export the model again with a fixed input size; only the batch may be left open.",
        )


def _within(index: int, count: int, what: str) -> int:
    if not 0 <= index < count:
        raise _Damaged(f"it refers to {what} {index} of {count}")
    return index


def _pick(tensors: list[Tensor], indices: list[int]) -> list[Tensor]:
    return [tensors[_within(index, len(tensors), "tensor")] for index in indices]


def _check_order(graph: Graph) -> None:
    """Each tensor is written once, and before it is read."""
    written = set(graph.inputs)

    def require_written(tensors: list[Tensor]) -> None:
        for tensor in tensors:
            if tensor in written or tensor.data is not None or tensor.is_variable:
                continue
            if tensor.size:
                raise _Damaged(f"tensor {tensor.name!r} is read before anything writes it")
            tensor.data = np.empty(tensor.shape, tensor.dtype)  # an empty constant has no buffer

    for op in graph.ops:
        require_written([tensor for tensor in op.inputs if tensor])
        for tensor in op.outputs:
            if tensor in written or tensor.data is not None or tensor.is_variable:
                raise _Damaged(f"tensor {tensor.name!r} is written twice")
            written.add(tensor)
    require_written(graph.outputs)


def _restore_names(graph: Graph) -> None:
    names = json.loads(graph.metadata.pop(schema.LAYER_NAMES_KEY, b"[]"))
    name_layers(graph.ops)
    if isinstance(names, list) and len(names) == len(graph.ops):
        for op, name in zip(graph.ops, names, strict=True):
            op.name = str(name).encode(errors="replace").decode() or op.name
