"""What a model is made of, what it would cost, and why any of it would not compile."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from ..common.console import progress
from ..common.errors import EdgesmithError
from ..common.preprocessing import Preprocessing
from ..convert.graph.folding import simplify
from ..convert.graph.ir import Graph, Op, Tensor
from ..convert.graph.limits import MALFORMED, failed_limits, runs_in_tflm
from ..convert.graph.operators.definition import count_macs
from ..convert.loading import load_graph
from .compiler import plan_program


@dataclass(frozen=True)
class TensorReport:
    name: str
    type: str
    shape: tuple[int, ...]
    scale: float | None
    zero_point: int | None


@dataclass(frozen=True)
class LayerReport:
    name: str
    kind: str
    outputs: list[TensorReport]
    macs: int
    parameters: int
    weight_bytes: int
    live_bytes: int  # of all tensors that are needed while it runs, if each is held whole
    problems: list[str]  # why it cannot be compiled
    runs_in_tflm: bool | None  # None if it cannot be compiled


@dataclass(frozen=True)
class Inspection:
    model: str
    inputs: list[TensorReport]
    outputs: list[TensorReport]
    layers: list[LayerReport]
    macs: int
    parameters: int
    weight_bytes: int
    peak_live_bytes: int
    compiles: bool
    remedy: str | None  # if it does not compile
    ram_bytes: int | None  # if it does
    flash_bytes: int | None


def inspect_model(
    model: str | Path, calibration: str | Path | None = None, preprocessing: Preprocessing | None = None
) -> Inspection:
    graph = load_graph(model, calibration, preprocessing)
    with progress("Inspecting"):
        return inspect_graph(graph)


def inspect_graph(graph: Graph) -> Inspection:
    """Constants are folded first, so the layers are those that would run."""
    graph = simplify(graph)
    layers = [_layer(op, live) for op, live in zip(graph.ops, _live_bytes(graph), strict=True)]
    weights = {tensor for op in graph.ops for tensor in _weights(op)}
    program = remedy = None
    try:
        program = plan_program(graph)
    except EdgesmithError as error:
        remedy = error.remedy if "\n" in error.cause else str(error)  # the layers list their own causes
    return Inspection(
        graph.name,
        [_tensor(tensor) for tensor in graph.inputs],
        [_tensor(tensor) for tensor in graph.outputs],
        layers,
        macs=sum(layer.macs for layer in layers),
        parameters=sum(tensor.size for tensor in weights),
        weight_bytes=sum(tensor.nbytes for tensor in weights),
        peak_live_bytes=max((layer.live_bytes for layer in layers), default=0),
        compiles=program is not None,
        remedy=remedy,
        ram_bytes=program.ram_bytes if program else None,
        flash_bytes=program.flash_bytes if program else None,
    )


def _tensor(tensor: Tensor) -> TensorReport:
    quantization = (tensor.scale, tensor.zero_point) if tensor.quantization else (None, None)
    return TensorReport(tensor.name, tensor.dtype.name, tensor.shape, *quantization)


def _layer(op: Op, live_bytes: int) -> LayerReport:
    problems, weights, macs = failed_limits(op), _weights(op), 0
    with suppress(*MALFORMED):  # such a layer is among the problems
        macs = count_macs(op)
    return LayerReport(
        op.name,
        op.kind,
        [_tensor(tensor) for tensor in op.outputs],
        macs,
        parameters=sum(tensor.size for tensor in weights),
        weight_bytes=sum(tensor.nbytes for tensor in weights),
        live_bytes=live_bytes,
        problems=problems,
        runs_in_tflm=None if problems else runs_in_tflm(op),
    )


def _weights(op: Op) -> set[Tensor]:
    """Constants other than shapes, axes and indices, which are plain integers."""
    ops = [inner for graph in op.subgraphs for inner in graph.all_ops()] or [op]
    constants = (tensor for each in ops for tensor in each.inputs if tensor and tensor.is_constant)
    return {t for t in constants if t.quantization or t.dtype.name not in ("int32", "int64")}


def _live_bytes(graph: Graph) -> list[int]:
    first = dict.fromkeys(graph.inputs, 0)
    last = dict(first)
    for index, op in enumerate(graph.ops):
        for tensor in filter(None, (*op.inputs, *op.outputs)):
            if not tensor.is_constant:
                first.setdefault(tensor, 0 if tensor.is_variable else index)
                last[tensor] = len(graph.ops) if tensor.is_variable or tensor in graph.outputs else index
    changes: Counter[int] = Counter()
    for tensor, start in first.items():
        changes[start] += tensor.nbytes
        changes[last[tensor] + 1] -= tensor.nbytes
    return list(accumulate(changes[index] for index in range(len(graph.ops))))
