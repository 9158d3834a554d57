"""The tensor arena that TFLM with CMSIS-NN needs, found by following its allocator step by step.

Lasting records grow down from the end of the arena. The start holds, in turn, the tensors that each
kernel opens to prepare itself, the memory planner's tables, and at last the activations.
"""

from dataclasses import dataclass

import numpy as np

from ...common.errors import EdgesmithError
from ...convert.graph.ir import Graph, Tensor
from ...convert.graph.reader import read_subgraphs, read_tflite
from ..layer import round_up
from . import kernel_memory as kernels
from .kernel_memory import LAST_FIRST_KERNELS, LAST_OLDER_KERNELS, NEWEST_KERNELS
from .releases import Release

ALIGNMENT = 16
ALLOCATOR_BYTES = 124  # the arena's allocator, the planner and the allocator of options
SUBGRAPH_BYTES = 8
NODE_BYTES = 32
SCRATCH_REQUEST_BYTES = 12
SPARE_SCRATCH_REQUESTS = 12
ALLOCATION_INFO_BYTES = 24  # for every tensor, while planning
PLANNER_ENTRY_BYTES = 40  # for every buffer that is planned
RESOURCE_RECORD_BYTES = 20  # for each resource variable, and once for their list
OFFLINE_PLAN_KEY = "OfflineMemoryAllocation"


@dataclass(frozen=True)
class ArenaNeed:
    used: int  # what arena_used_bytes() reports
    least: int  # the smallest arena in which AllocateTensors() succeeds


@dataclass
class _Buffer:
    size: int
    first: int
    last: int
    offset: int = -1


def arena_size(data: bytes, name: str = "model", oldest: Release = LAST_OLDER_KERNELS) -> int:
    """Enough for every release from `oldest` on."""
    releases = [last for last in (LAST_FIRST_KERNELS, LAST_OLDER_KERNELS) if oldest <= last]
    return max(_with_margin(arena_need(data, name, release)) for release in (*releases, NEWEST_KERNELS))


def _with_margin(need: ArenaNeed) -> int:
    """For the records of other TFLM versions: up to 18%, less as models grow."""
    margin = min(need.used * 18 // 100, 1024 + need.used // 32)
    return round_up(max(need.used + margin, need.least + min(need.least // 7, 192)), ALIGNMENT)


def arena_need(data: bytes, name: str = "model", release: Release = NEWEST_KERNELS) -> ArenaNeed:
    subgraphs = read_subgraphs(data, name)
    graph = read_tflite(data, name)
    stored_plan = graph.metadata.get(OFFLINE_PLAN_KEY, b"")
    offsets = np.frombuffer(stored_plan, "<i4", len(stored_plan) // 4)[3:].tolist()
    try:
        return _follow_allocator(subgraphs, offsets, _resource_bytes(graph), release)
    except (AssertionError, LookupError, TypeError, ValueError) as error:
        raise EdgesmithError(
            f"{name} has an operator whose operands are not what its kernel takes.",
            "Run `edgesmith inspect` to see which, and export the model again.",
        ) from error


def _resource_bytes(graph: Graph) -> int:
    """A resource variable's values are in no tensor of the file: the first ASSIGN_VARIABLE allocates them."""
    sizes = [x.nbytes for x in {op.input() for op in graph.ops if op.kind == "ASSIGN_VARIABLE"}]
    return _aligned_sum([*sizes, RESOURCE_RECORD_BYTES * (len(sizes) + 1)]) if sizes else 0


def _follow_allocator(
    subgraphs: list[tuple[Graph, list[Tensor]]], offsets: list[int], resource_bytes: int, release: Release
) -> ArenaNeed:
    tensors = [tensor for _, stored in subgraphs for tensor in stored]
    ops = [op for graph, _ in subgraphs for op in graph.ops]
    tail = ALLOCATOR_BYTES + resource_bytes + SUBGRAPH_BYTES * len(subgraphs)
    tail += kernels.EVAL_TENSOR_BYTES * len(tensors) + NODE_BYTES * len(ops)
    tail += sum(round_up(kernels.record_bytes(op)[0], kernels.WORD) for op in ops)
    tail = round_up(tail, ALIGNMENT) + _aligned_sum([kernels.record_bytes(op)[1] for op in ops])

    least = requests = 0
    for op in ops:
        tail += _aligned_sum(kernels.persistent_buffers(op, release))
        requests += len(kernels.scratch_buffers(op, release))
        request_bytes = SCRATCH_REQUEST_BYTES * (requests + SPARE_SCRATCH_REQUESTS)
        least = max(least, tail + request_bytes + kernels.preparation_bytes(op, release))

    tail = round_up(tail + kernels.WORD * requests, ALIGNMENT)
    tail += _aligned_sum([tensor.nbytes for tensor in tensors if tensor.is_variable])
    fixed = dict(zip(tensors, offsets, strict=False))
    buffers = [_buffers(graph, stored, fixed, release) for graph, stored in subgraphs]
    planning = SCRATCH_REQUEST_BYTES * (requests + SPARE_SCRATCH_REQUESTS) + kernels.WORD * len(subgraphs)
    planning += ALLOCATION_INFO_BYTES * (len(tensors) + requests)
    least = max(least, tail + round_up(planning, ALIGNMENT) + PLANNER_ENTRY_BYTES * sum(map(len, buffers)))

    main = subgraphs[0][0]
    tail += sum(kernels.WORD + kernels.tensor_record_bytes(edge) for edge in (*main.inputs, *main.outputs))
    tail += 2 * ALIGNMENT  # the lists of inputs and of outputs
    # A called subgraph may find room among its caller's buffers; adding them up is never too little.
    used = tail + sum(map(_plan_greedily, buffers))
    return ArenaNeed(used, round_up(max(least, used), ALIGNMENT))


def _aligned_sum(sizes: list[int]) -> int:
    return sum(round_up(size, ALIGNMENT) for size in sizes)


def _buffers(
    graph: Graph, stored: list[Tensor], offsets: dict[Tensor, int], release: Release
) -> list[_Buffer]:
    """Tensors in the file's order, then scratch. A tensor that nothing uses lives before the first step."""
    planned = {
        tensor: _Buffer(round_up(tensor.nbytes, ALIGNMENT), -1, -1, offsets.get(tensor, -1))
        for tensor in stored
        if tensor.data is None and not tensor.is_variable and tensor.nbytes
    }
    uses = [graph.inputs, *([*op.inputs, *op.outputs] for op in graph.ops)]
    uses[-1] = [*uses[-1], *graph.outputs]
    for step, operands in enumerate(uses):
        for buffer in (planned[tensor] for tensor in operands if tensor and tensor in planned):
            buffer.first, buffer.last = step if buffer.first < 0 else buffer.first, step
    scratch = [
        _Buffer(round_up(size, ALIGNMENT), step, step)
        for step, op in enumerate(graph.ops, 1)
        for size in kernels.scratch_buffers(op, release)
    ]
    return [*planned.values(), *scratch]


def _plan_greedily(buffers: list[_Buffer]) -> int:
    """TFLM's planner: largest first, the later of two equals first, each into the lowest gap that fits."""
    live: dict[int, list[_Buffer]] = {}
    for buffer in sorted(reversed(buffers), key=lambda buffer: (buffer.offset < 0, -buffer.size)):
        steps = range(buffer.first, buffer.last + 1)
        if buffer.offset < 0:
            buffer.offset = 0
            taken = {(other.offset, other.size) for step in steps for other in live.get(step, ())}
            for offset, size in sorted(taken):
                if offset - buffer.offset >= buffer.size:
                    break
                buffer.offset = max(buffer.offset, offset + size)
        for step in steps:
            live.setdefault(step, []).append(buffer)
    return max((buffer.offset + buffer.size for buffer in buffers), default=0)
