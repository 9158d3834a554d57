"""Reads an .onnx file whole: its functions inlined and its external weights loaded."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, numpy_helper

from ...common.errors import EdgesmithError
from ..graph.limits import MALFORMED, MAX_ELEMENTS
from ..graph.reader import MAX_FILE_BYTES, MAX_OPERATORS, MAX_RANK
from .source import refusing

OPSETS = range(7, 29)
EXPORT_AGAIN = "Export the model again."
_SMALLER = "Use a smaller model."


def read_onnx(path: Path) -> Any:
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError as error:
        raise EdgesmithError(f"{path} is not an ONNX model, or is damaged.", EXPORT_AGAIN) from error
    if not model.graph.node:
        raise EdgesmithError(f"{path} is not an ONNX model, or is empty.", EXPORT_AGAIN)
    if model.graph.sparse_initializer:
        raise EdgesmithError(f"{path} stores its weights sparse.", "Export it with dense weights.")
    with refusing(f"The functions in {path} cannot be inlined", EXPORT_AGAIN):
        count, size = _inlined_size(model)
        if count > MAX_OPERATORS:
            raise EdgesmithError(f"{path} is past the limit of {MAX_OPERATORS:,} operators.", _SMALLER)
        _check_bytes(path, size)
        if model.functions:  # first, because they can hold weights too
            from onnx.inliner import inline_local_functions

            model = inline_local_functions(model)
    _load_external_weights(path, model)
    return model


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


def checked_opset(path: Path, model: Any) -> int:
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    if opset not in OPSETS:
        raise EdgesmithError(
            f"{path.name} uses ONNX opset {opset}; opsets {OPSETS[0]} to {OPSETS[-1]} are read.",
            "Export it again with opset_version=18, or change it with onnx.version_converter.",
        )
    return opset


def check_size(shape: Sequence[int]) -> None:
    if len(shape) > MAX_RANK or min(shape, default=0) < 0 or math.prod(map(int, shape)) > MAX_ELEMENTS:
        raise ValueError(f"a tensor of shape {list(shape)[:9]} is past the limit of {MAX_ELEMENTS:,} values")


def as_array(tensor: Any) -> np.ndarray:
    check_size(tensor.dims)
    return numpy_helper.to_array(tensor)


def _check_bytes(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise EdgesmithError(
            f"With its weights, {path} is over the limit of {MAX_FILE_BYTES >> 20} MiB.", _SMALLER
        )


def _inlined_size(model: Any) -> tuple[int, int]:
    """Nodes and bytes. Functions that each call the next twice make billions of nodes from a small file."""
    bodies = {(entry.domain, entry.name, entry.overload): entry.node for entry in model.functions}

    @cache
    def of_function(key: tuple[str, str, str]) -> tuple[int, int]:
        return of_nodes(bodies[key])

    def of_nodes(nodes: Any) -> tuple[int, int]:
        count = size = 0
        for node in with_subgraphs(nodes):
            key = (node.domain, node.op_type, node.overload)
            inner_count, inner_size = of_function(key) if key in bodies else (0, 0)
            count, size = count + max(inner_count, 1), size + inner_size + node.ByteSize()
        return count, size

    return of_nodes(model.graph.node)


def with_subgraphs(nodes: Any) -> Iterator[Any]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from with_subgraphs(graph.node)


def subgraphs(node: Any) -> list[Any]:
    return [graph for entry in node.attribute for graph in (entry.g, *entry.graphs)]


def _load_external_weights(path: Path, model: Any) -> None:
    """Any that were left would be looked for later, in the current folder."""
    nodes = list(with_subgraphs(model.graph.node))
    graphs = [model.graph, *(graph for node in nodes for graph in subgraphs(node))]
    attributes = [entry for node in nodes for entry in node.attribute]
    sparse = [entry.sparse_tensor for entry in attributes]
    sparse += [tensor for graph in graphs for tensor in graph.sparse_initializer]
    attached = [part for tensor in sparse for part in (tensor.values, tensor.indices)]
    attached += [tensor for entry in attributes for tensor in (entry.t, *entry.tensors)]
    attached += [tensor for graph in graphs for tensor in graph.initializer]
    folder, loaded = str(path.parent), 0
    for tensor in filter(external_data_helper.uses_external_data, attached):
        location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
        try:
            external_data_helper.load_external_data_for_tensor(tensor, folder)  # stays in that folder
        except (onnx.checker.ValidationError, OSError, *MALFORMED) as error:
            raise EdgesmithError(
                f"{path.name} keeps its weights in {location!r}, which is missing, damaged or not beside it.",
                "Copy that file next to the model, or export with external_data=False.",
            ) from error
        _check_bytes(path, loaded := loaded + len(tensor.raw_data))
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
