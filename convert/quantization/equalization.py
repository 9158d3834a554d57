"""Evens out the channels of a tensor, which must share one scale, without changing what the model computes.

ReLU, pooling and addition commute with a positive gain, so a gain in the layer that writes a channel
is undone in those that read it. The idea is from Nagel et al., "Data-Free Quantization" (2019).
"""

from dataclasses import dataclass, field, replace

import numpy as np

from ..graph.ir import Graph, Op, Tensor
from ..graph.operators.definition import reduced_axes
from ..samples import Samples
from ..weights import ACTIVATION, along_inputs, along_outputs, bias_of, data_input, is_weighted, with_weights
from .statistics import channel_peaks

_KEEP_GAINS = ("RELU", "LEAKY_RELU", "PRELU", "MAX_POOL_2D", "AVERAGE_POOL_2D", "RESHAPE")
_KEEP_GAINS += ("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR")
_FAINT = 0.1  # of the median channel: one this quiet in calibration may not be so on other data
_CEILINGS = {"RELU6": 6.0, "RELU_N1_TO_1": 1.0}


@dataclass(eq=False)
class _Group:
    """Tensors that must all carry the same gains."""

    tensors: list[Tensor] = field(default_factory=list)
    writers: list[Op] = field(default_factory=list)
    readers: list[Op] = field(default_factory=list)
    sums: list[Op] = field(default_factory=list)

    @property
    def channels(self) -> int:
        return self.writers[0].output.shape[-1]


def equalize(graph: Graph, samples: Samples, through_products: bool = False) -> Graph:
    """`through_products` lets gains pass a gate, as in squeeze and excitation."""
    groups = _find_groups(graph, through_products)
    if not groups:
        return graph
    peaks = channel_peaks(
        graph, [op.output for group in groups for op in (*group.writers, *group.sums)], samples
    )
    current = {op: op for op in graph.ops}
    for group in reversed(groups):  # a reader's own outputs are even by the time that it is weighed
        gains = _gains(group, peaks, [current[op] for op in group.readers])
        for op in group.writers:
            weights = current[op].input(1).values * along_outputs(op, gains)
            current[op] = with_weights(op, weights, bias_of(current[op]) * gains)
        for op in group.readers:
            weights = current[op].input(1).values / along_inputs(op, gains)
            current[op] = with_weights(op, weights, bias_of(current[op]))
    return replace(graph, ops=list(current.values()))


def _gains(group: _Group, peaks: dict[Tensor, np.ndarray], readers: list[Op]) -> np.ndarray:
    sizes = np.max(
        [np.resize(peaks[op.output], group.channels) for op in (*group.writers, *group.sums)], axis=0
    )
    # A gate's own layer has one weight a channel, which says nothing of how much the channel matters.
    readers = [
        op for op in readers if op.kind != "DEPTHWISE_CONV_2D" or op.input(1).size > group.channels
    ] or readers
    reaches = np.max([_reaches(op, group.channels) for op in readers], axis=0)
    effects = sizes * reaches
    if not np.isfinite(effects).all() or not effects.any():
        return np.ones(group.channels)
    reaches = np.maximum(reaches, 1e-6 * reaches.max())
    expected = np.maximum(sizes, _FAINT * np.median(effects[effects > 0]) / reaches)
    # A depthwise reader has a scale for each channel, so it gives way at no cost. Others share the burden.
    is_free = all(op.kind == "DEPTHWISE_CONV_2D" for op in readers)
    gains = 1 / expected if is_free else np.sqrt(reaches / expected)
    gains *= sizes.max() / (sizes * gains).max()
    ceilings = [_CEILINGS.get(op.option(ACTIVATION), np.inf) for op in (*group.writers, *group.sums)]
    # A channel that comes near a ceiling must stay where it is, and no other may be raised to it.
    limit = 0.8 * min(ceilings)
    return np.where(sizes >= limit, 1.0, np.minimum(gains, np.maximum(limit / expected, 1.0)))


def _reaches(op: Op, channels: int) -> np.ndarray:
    """The largest weight that reads each channel, beside the largest of all."""
    weights = np.abs(op.input(1).values)
    sources = np.broadcast_to(along_inputs(op, np.arange(channels)), weights.shape)
    reaches = np.zeros(channels, np.float32)
    np.maximum.at(reaches, sources.ravel(), weights.ravel())
    return reaches.astype(np.float64) / (reaches.max() or 1)


def _find_groups(graph: Graph, through_products: bool) -> list[_Group]:
    producers, readers = graph.producers(), graph.consumers()
    gated = _gated_operands(graph) if through_products else {}
    groups, visited = [], set[Tensor]()
    for start in (op.output for op in graph.ops if is_weighted(op)):
        if start in visited:
            continue
        group, waiting, closed = _Group(), [start], True
        visited.add(start)
        while waiting:
            tensor = waiting.pop()
            group.tensors.append(tensor)
            writer = producers.get(tensor)
            closed &= writer is not None and tensor not in graph.outputs
            for op in filter(None, [writer, *readers[tensor]]):
                if is_weighted(op):
                    (group.writers if op is writer else group.readers).append(op)
                elif tensor not in (carriers := [gated[op], op.output] if op in gated else _carriers(op)):
                    closed = False
                else:
                    group.sums += [op] if op is writer and op.kind in ("ADD", "SUB") else []
                    waiting += [carrier for carrier in dict.fromkeys(carriers) if carrier not in visited]
                    visited.update(carriers)
        if closed and group.readers and _channels_line_up(group):
            groups.append(group)
    return groups


def _gated_operands(graph: Graph) -> dict[Op, Tensor]:
    """For each product of two computed tensors, the one that the other gates: it is the earlier."""
    order, gated = {tensor: index for index, tensor in enumerate(graph.tensors())}, {}
    for op in graph.ops:
        if op.kind == "MUL" and op.option(ACTIVATION) in ("NONE", "RELU") and op.input(0) is not op.input(1):
            x = min(op.input(0), op.input(1), key=lambda tensor: (tensor.is_constant, order[tensor]))
            gated |= {op: x} if x.shape == op.output.shape else {}
    return gated


def _carriers(op: Op) -> list[Tensor]:
    """The tensors through which `op` passes a gain for each channel."""
    if op.kind in ("ADD", "SUB"):
        return [op.input(0), op.input(1), op.output]
    passes = op.kind in _KEEP_GAINS and op.option(ACTIVATION) in ("NONE", "RELU")
    if op.kind in ("MEAN", "SUM", "REDUCE_MAX"):
        passes = len(op.input().shape) - 1 not in reduced_axes(op)
    elif op.kind == "PAD":
        passes = op.input().shape[-1] == op.output.shape[-1]
    if op.kind == "PRELU":
        passes = op.input(1).is_constant
    return [op.input(), op.output] if passes else []


def _channels_line_up(group: _Group) -> bool:
    written = [op.output.shape[-1] for op in (*group.writers, *group.sums)]
    carried = [tensor.shape[-1] if tensor.shape else 1 for tensor in group.tensors]
    read = [
        (op.input(1) if op.kind == "FULLY_CONNECTED" else data_input(op)).shape[-1] for op in group.readers
    ]
    return set(written) == {group.channels} and not any(size % group.channels for size in (*carried, *read))
