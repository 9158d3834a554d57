"""Walks an ONNX graph: each node is folded, followed into a branch, or handed to its importer."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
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
from . import (  # noqa: F401 (they register importers)
    onnx_arithmetic,
    onnx_layers,
    onnx_movement,
    onnx_recurrent,
    onnx_resizing,
)
from .foreign_files import TREE_REMEDY
from .onnx_constants import CONSTANT_ONLY, fold, is_foldable
from .onnx_dynamic import DYNAMIC_IN_ONNX_RUNTIME
from .onnx_file import as_array, check_size, subgraphs, with_subgraphs
from .onnx_loops import import_loop
from .onnx_quantization import passed_levels
from .onnx_scikit_learn import ML_DOMAIN
from .onnx_values import IGNORED, IMPORTERS, Node, Operand, UnsupportedError, Value
from .source import first_line

_LIMITS = f"the limit of {MAX_OPERATORS:,} operators or {MAX_FILE_BYTES >> 20} MiB of constants"


class NodeWalk:
    def __init__(self, path: Path, graph: Any, opset: int, inputs: dict[str, Operand]) -> None:
        self.path = path
        self.opset = opset
        self.values = dict(inputs)
        self.ops: list[Op] = []
        self._inputs = {name: x.tensor for name, x in inputs.items() if isinstance(x, Value)}
        self._constant_bytes = 0
        nodes = list(with_subgraphs(graph.node))
        graphs = [graph, *(branch for node in nodes for branch in subgraphs(node))]
        self._read_names = {name for node in nodes for name in node.input if name}
        self._read_names |= {entry.name for each in graphs for entry in each.output}
        self._import_graph(graph)

    def _import_graph(self, graph: Any) -> list[Operand]:
        """A branch sees the values of the graphs around it, and ONNX forbids it to reuse their names."""
        self.values |= {entry.name: as_array(entry) for entry in graph.initializer}
        if lacking := [node for node in graph.node if not _is_known(node)]:
            raise _lacking(self.path, lacking)
        for node in graph.node:
            place = f"In {self.path.name}, node {_layer_name(node)!r}"
            try:
                with warnings.catch_warnings(action="ignore"):  # NumPy's, of values that checks refuse later
                    self._import_node(node)
            except UnsupportedError as error:
                raise EdgesmithError(
                    f"{place} is a {node.op_type} {error}.", self._remedy_for(node)
                ) from error
            except (*MALFORMED, RuntimeError, AttributeError, InferenceError) as error:
                shapes = ", ".join(
                    f"{name} {list(x.shape)}" for name, x in self.values.items() if name in self._inputs
                )
                raise EdgesmithError(
                    f"{place} ({node.op_type}) is not valid for the input {shapes}: {first_line(error)}.",
                    "Check that ONNX Runtime runs the model on inputs of those shapes. "
                    "--input-shape chooses the sizes that it leaves open.",
                ) from error
        return [self.values[entry.name] for entry in graph.output]

    def _import_body(self, body: Any, inputs: list[Operand]) -> tuple[list[Op], list[Operand]]:
        outer, self.ops = self.ops, []
        self.values.update(zip((entry.name for entry in body.input), inputs, strict=True))
        results = self._import_graph(body)
        inner, self.ops = self.ops, outer
        return inner, results

    def _import_node(self, proto: Any) -> None:
        operands = [self.values[name] if name else None for name in proto.input]
        attributes = {entry.name: _attribute(entry) for entry in proto.attribute}
        node = Node(
            proto.op_type, operands, attributes, len(proto.output), self.opset, _layer_name(proto), self.ops
        )
        if node.kind == "If":
            branch = attributes["then_branch" if node.array(0).item() else "else_branch"]
            self.values.update(zip(proto.output, self._import_graph(branch), strict=True))
            return
        if node.kind == "Loop":
            results = import_loop(node, attributes["body"], self._import_body)
            self.values.update(zip(proto.output, results, strict=False))
            return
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

    def _remedy_for(self, node: Any) -> str:
        """An operand that must be known beforehand often comes from a setting, such as a sample rate."""
        for operand in (self.values.get(name) for name in node.input):
            sources = self._sources(operand.tensor) if isinstance(operand, Value) else {}
            if sources and all(tensor.dtype != np.float32 or tensor.size == 1 for tensor in sources.values()):
                options = " ".join(f"--input-value {name}=N" for name in sources)
                return f"If that is a fixed setting, give its value: edgesmith convert {options}"
        return "Replace it in the source model."

    def _sources(self, tensor: Tensor) -> dict[str, Tensor]:
        needed = remove_unused(Graph(self.ops, [], [tensor])).tensors()
        return {name: x for name, x in self._inputs.items() if x in needed}


def _is_known(node: Any) -> bool:
    # Before opset 21, ONNX Runtime's own QuantizeLinear and DequantizeLinear were the ones that took 16 bits.
    is_wide_pair = node.domain == "com.microsoft" and node.op_type in ("QuantizeLinear", "DequantizeLinear")
    is_dynamic = node.domain == "com.microsoft" and node.op_type in DYNAMIC_IN_ONNX_RUNTIME
    is_standard = node.domain in ("", "ai.onnx", ML_DOMAIN) or is_wide_pair or is_dynamic
    return is_standard and (node.op_type in IMPORTERS or node.op_type in (*CONSTANT_ONLY, "If", "Loop"))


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
    remedy = "Replace them in the source model. docs/operators.md lists the operators that are read."
    if any(str(kind).startswith(("QLinear", "QGemm")) for kind in first_of_kind):
        remedy = "Give the float model, or one quantized statically in the QDQ format."
    elif any(str(kind).startswith("TreeEnsemble") for kind in first_of_kind):
        remedy = TREE_REMEDY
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
