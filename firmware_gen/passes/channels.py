"""Remove channels that are provably constant or that nothing reads. Training often leaves many."""

from dataclasses import replace

import numpy as np

from ...convert.graph.ir import Graph, Op, Tensor
from ...convert.graph.operators.definition import data_operands, definition_of
from ..int8_layers import filter_weights, is_int8_layer, layer_biases, layer_scaling, map_axes

CHANNEL_UNIT = 4  # the kernels are fastest on whole words, so a few idle channels may stay

Range = tuple[np.ndarray, np.ndarray]  # the least and the most value of each channel


def remove_idle_channels(graph: Graph) -> Graph:
    ranges = _channel_ranges(graph)
    consumers, producers = graph.consumers(), graph.producers()
    kept: dict[Tensor, np.ndarray] = {}
    for family in reversed(_families(graph)):  # later layers first: a filter that goes reads nothing
        if any(tensor in graph.outputs or not _makes_channels(producers.get(tensor)) for tensor in family):
            continue
        readers = [op for tensor in family for op in consumers[tensor] if not _passes_channels(op)]
        if not readers or not all(map(_mixes_channels, readers)):
            continue
        needed = np.any([_read_channels(op, ranges, kept) for op in readers], axis=0)
        spare = np.flatnonzero(~needed)
        needed[spare[: -needed.sum() % CHANNEL_UNIT if needed.any() else CHANNEL_UNIT]] = True
        if not needed.all():
            kept.update((tensor, needed) for tensor in family)
    narrowed = {
        tensor: replace(tensor, shape=(*tensor.shape[:-1], int(mask.sum()))) for tensor, mask in kept.items()
    }
    return replace(graph, ops=[_narrow(op, kept, narrowed, ranges) for op in graph.ops])


def _mixes_channels(op: Op) -> bool:
    """Every filter reads every channel of the input's last axis."""
    return (
        is_int8_layer(op)
        and op.kind != "DEPTHWISE_CONV_2D"
        and op.input().shape[-1:] == op.input(1).shape[-1:]
        and op.output.shape[-1:] == op.input(1).shape[:1]
    )


def _passes_channels(op: Op) -> bool:
    """Each output channel comes from the same channel of the inputs."""
    if not definition_of(op).keeps_channels(op) or not op.output.shape or op.has_state:
        return False
    if any(source.is_constant or source.shape[-1:] != op.output.shape[-1:] for source in data_operands(op)):
        return False
    return op.kind != "DEPTHWISE_CONV_2D" or is_int8_layer(op)


def _keeps_range(op: Op) -> bool:
    unclamped = op.option("fused_activation_function") == "NONE"
    return definition_of(op).keeps_range and unclamped and _passes_channels(op)


def _makes_channels(op: Op | None) -> bool:
    return op is not None and (_mixes_channels(op) or _passes_channels(op))


def _families(graph: Graph) -> list[list[Tensor]]:
    """Tensors that must keep the same channels, in the order in which each family is complete."""
    family = {tensor: [tensor] for tensor in graph.tensors() if not tensor.is_constant}
    for op in filter(_passes_channels, graph.ops):
        joined = list(dict.fromkeys(t for member in (*data_operands(op), op.output) for t in family[member]))
        family |= dict.fromkeys(joined, joined)
    return list({id(members): members for members in reversed(family.values())}.values())[::-1]


def _channel_ranges(graph: Graph) -> dict[Tensor, Range]:
    ranges: dict[Tensor, Range] = {}
    for op in graph.ops:
        known = ranges.get(op.input()) if op.inputs and op.inputs[0] else None
        if (op.kind == "DEPTHWISE_CONV_2D" and _passes_channels(op)) or _mixes_channels(op):
            low, high = _seen_range(op, ranges)
            shape = (-1, 1, 1, 1) if op.kind == "DEPTHWISE_CONV_2D" else (-1,)
            scaling = layer_scaling(op, filter_weights(op), (low.reshape(shape), high.reshape(shape)))
            if not scaling.overflows():
                ranges[op.output] = scaling.output_range()
        elif known and _keeps_range(op):
            ranges[op.output] = known
    return ranges


def _seen_range(op: Op, ranges: dict[Tensor, Range]) -> Range:
    """The range of each input channel as the layer's filters meet it, padding included."""
    source = op.input()
    low, high = ranges.get(source, (np.full(source.shape[-1], -128), np.full(source.shape[-1], 127)))
    if op.kind != "FULLY_CONNECTED" and any(a.pad or a.span(a.outputs) > a.inputs for a in map_axes(op)):
        low, high = np.minimum(low, source.zero_point), np.maximum(high, source.zero_point)
    return low.astype(np.int32), high.astype(np.int32)


def _read_channels(op: Op, ranges: dict[Tensor, Range], kept: dict[Tensor, np.ndarray]) -> np.ndarray:
    low, high = _seen_range(op, ranges)
    filters = kept.get(op.output, True) & np.ones(op.output.shape[-1], bool)
    return (low != high) & filter_weights(op)[filters].any(axis=(0, 1, 2))


def _narrow(
    op: Op, kept: dict[Tensor, np.ndarray], narrowed: dict[Tensor, Tensor], ranges: dict[Tensor, Range]
) -> Op:
    if not any(tensor in kept for tensor in (*op.inputs, *op.outputs)):
        return op
    inputs = [tensor and narrowed.get(tensor, tensor) for tensor in op.inputs]
    if is_int8_layer(op):
        weights, biases = op.input(1), layer_biases(op)
        values, quantization = weights.values.reshape(weights.shape), weights.quantization
        if op.kind != "DEPTHWISE_CONV_2D" and op.input() in kept:
            gone = ~kept[op.input()]
            constants = _seen_range(op, ranges)[0][gone].astype(np.int64) - op.input().zero_point
            biases = biases + filter_weights(op)[..., gone].sum((1, 2), np.int64) @ constants
            values = values[..., ~gone]
        if (filters := kept.get(op.output)) is not None:
            values, biases = (
                values.compress(filters, 3 if op.kind == "DEPTHWISE_CONV_2D" else 0),
                biases[filters],
            )
            if quantization and quantization.scales.size > 1:
                zero_points = np.zeros(len(biases), np.int64)
                quantization = replace(
                    quantization, scales=quantization.scales[filters], zero_points=zero_points
                )
        inputs[1:] = [
            replace(weights, shape=values.shape, data=values, quantization=quantization),
            Tensor(f"{op.name} bias", biases.shape, np.dtype(np.int32), data=biases.astype(np.int32)),
        ]
    return replace(op, inputs=inputs, outputs=[narrowed.get(op.output, op.output)])
