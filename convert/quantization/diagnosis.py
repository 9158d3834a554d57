"""Each layer's part in the error of the quantized model."""

from dataclasses import dataclass, replace

import numpy as np

from ...common.preprocessing import dequantize, quantize
from ..accuracy import decibels, powers
from ..building import FLOAT32
from ..graph.interpreter import Interpreter
from ..graph.ir import Graph, Op, Tensor
from ..graph.operators.definition import Scale, scale_rule
from ..rewrites.pins import float_inside
from ..samples import Batch, Samples
from ..weights import along_outputs, bias_of, is_weighted, with_weights
from .emission import Quantized
from .losses import Change, output_losses, rounding_to

_HELD_BYTES = 128 << 20


@dataclass(frozen=True)
class LayerError:
    name: str
    kind: str  # "input" for one of the model's
    low: float
    high: float
    own_db: float  # of the model's output, if only this layer's weights and results are rounded
    total_db: float  # of this layer's results, with the errors of all the layers before it
    type: str = "int8"


def layer_errors(quantized: Quantized, batch: Batch) -> list[LayerError]:
    """A layer answers for the rounding of what it writes, also where later layers only move that."""
    source, twins = quantized.source, quantized.twins
    # Each has the tensor that it writes, the name and kind to show, and the change that stands for it.
    layers = [(x, x.name, "input", Change()) for x in source.inputs if x.dtype == FLOAT32]
    for planned, ops in quantized.steps.items():
        if planned.subgraphs:
            layers.append((planned.outputs[-1], planned.name, planned.kind, _rounded_inside(planned, ops)))
        elif ops and planned.outputs and planned.output.dtype == FLOAT32 and not _only_moves(planned):
            layers.append((planned.output, planned.name, planned.kind, _inner_rounding(planned, ops)))
    layers = [layer for layer in layers if twins[layer[0]].scale]
    for tensor, _, _, change in layers:
        twin = twins[tensor]
        change.values[tensor] = rounding_to(twin.scale, twin.zero_point, twin.dtype)
    losses = output_losses(source, [change for *_, change in layers], batch)
    so_far = _errors_so_far(quantized, [tensor for tensor, *_ in layers], batch)
    return [
        LayerError(name, kind, *_span(twins[tensor]), decibels(1, loss), total, twins[tensor].dtype.name)
        for (tensor, name, kind, _), loss, total in zip(layers, losses, so_far, strict=True)
    ]


def worst_layer(layers: list[LayerError]) -> LayerError:
    return min(layers, key=lambda layer: layer.own_db)


def _only_moves(op: Op) -> bool:
    return scale_rule(op) in (Scale.KEPT, Scale.PICKED) and op.kind != "READ_VARIABLE"


def _inner_rounding(planned: Op, ops: list[Op]) -> Change:
    if not is_weighted(planned):
        return Change()
    weights = next(op for op in ops if is_weighted(op)).input(1)
    assert weights.quantization is not None
    rounded = weights.values * along_outputs(planned, weights.quantization.scales)
    return Change(operators={planned.output: with_weights(planned, rounded, bias_of(planned))})


def _rounded_inside(planned: Op, ops: list[Op]) -> Change:
    (rounded,) = float_inside(Graph([op for op in ops if op.subgraphs], [], [])).ops
    return Change(operators={planned.output: replace(planned, options=rounded.options)})


def _errors_so_far(quantized: Quantized, tensors: list[Tensor], batch: Batch) -> list[float]:
    """Values beyond a tensor's range are left out: they are cut off on purpose, or show in `own_db`."""
    twins = [quantized.twins[tensor] for tensor in tensors]
    batch = [x[: Samples.fitting(_HELD_BYTES, tensors)] for x in batch]
    exact = Interpreter(quantized.source).tensors(batch, tensors)
    inputs = [quantize(x, tensor) for x, tensor in zip(batch, quantized.graph.inputs, strict=True)]
    rounded = Interpreter(quantized.graph).tensors(inputs, twins)
    return [
        decibels(*powers(dequantize(rounded[twin], twin), exact[tensor].clip(*_span(twin))))
        for tensor, twin in zip(tensors, twins, strict=True)
    ]


def _span(twin: Tensor) -> tuple[float, float]:
    low, high = dequantize(np.array([np.iinfo(twin.dtype).min, np.iinfo(twin.dtype).max]), twin).tolist()
    return low, high
