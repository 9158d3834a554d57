"""What a compiled model's layers and buffers cost, as plain data for reports."""

from dataclasses import dataclass

from ..convert.graph.ir import Graph, Tensor
from ..convert.graph.operators.definition import count_macs
from ..convert.graph.operators.fused import FUSED_PARTS
from .memory.planner import Plan
from .program import Program


@dataclass(frozen=True)
class LayerCost:
    name: str
    kind: str
    shape: tuple[int, ...]
    macs: int  # of the model as it was given, so work that the compiler removed still counts
    weight_bytes: int
    ram_bytes: int  # live at once while it runs
    bands: int
    cycles: int  # the planner's rough figure; the virtual board gives a better one


@dataclass(frozen=True)
class BufferUse:
    name: str
    kind: str  # "tensor", "ring" (a few rows of one) or "scratch"
    offset: int
    size: int
    first_layer: int
    last_layer: int


def layer_costs(source: Graph, program: Program) -> list[LayerCost]:
    originals = {op.name: op for op in source.ops if count_macs(op) and not op.subgraphs}
    peaks = [group.peak_bytes for group in program.plan.groups for _ in group.layers]
    costs = []
    for (variant, layer), peak in zip(program.layers, peaks, strict=True):
        op = variant.op
        parts = [originals.pop(p.name, p) if count_macs(p) else p for p in op.options.get(FUSED_PARTS, [op])]
        shape = parts[-1].outputs[-1 if op.subgraphs else 0].shape if op.outputs else ()
        weight_bytes = sum(constant.data.nbytes for constant in layer.constants.values())
        costs.append(
            LayerCost(
                op.name,
                op.kind,
                shape,
                sum(map(count_macs, parts)),
                weight_bytes,
                peak,
                variant.bands,
                variant.cycles,
            )
        )
    return costs


def buffer_uses(plan: Plan) -> list[BufferUse]:
    uses = []
    for buffer, size in plan.sizes.items():
        if isinstance(buffer, Tensor):
            name, kind = buffer.name, "ring" if buffer in plan.rings else "tensor"
            first, last = plan.storage.first_use[buffer], plan.storage.last_use[buffer]
        else:
            name, kind = buffer.op.name, "scratch"
            first = last = plan.layers.index(buffer)
        uses.append(
            BufferUse(name, kind, plan.offsets[buffer], size, max(first, 0), min(last, len(plan.layers) - 1))
        )
    return uses
