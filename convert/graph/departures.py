"""The layers whose bits are deliberately not tflite-micro's, and what they follow instead."""

from collections.abc import Iterable
from dataclasses import dataclass

from .checking import check_graph
from .ir import Graph, Op, Tensor
from .limits import lack_in_tflm
from .loop_recovery import RECOVERED
from .open_shapes import SETTLED
from .operators.definition import DEFINITIONS, LITERT, OWN_RULE, Deviation
from .operators.movement import GATHERS, gather_layout, gather_operands

MAX_NAMED = 4


@dataclass(frozen=True)
class Departure:
    layer: str
    operator: str
    reason: str  # what tflite-micro does with it
    oracle: str


def find_departures(graph: Graph) -> list[Departure]:
    graph = check_graph(graph)
    producers = graph.producers()
    found = ((op, _deviation(op, producers)) for op in graph.ops)
    return [Departure(op.name, op.kind, *deviation) for op, deviation in found if deviation]


def describe_departures(departures: Iterable[Departure]) -> list[str]:
    """A sentence for each reason."""
    alike: dict[tuple[str, str], list[str]] = {}
    for departure in departures:
        layer = f"{departure.layer!r} ({departure.operator})"
        alike.setdefault((departure.oracle, departure.reason), []).append(layer)
    sentences = []
    for (oracle, reason), layers in alike.items():
        named = ", ".join(layers[:MAX_NAMED])
        named += f" and {len(layers) - MAX_NAMED} more" if len(layers) > MAX_NAMED else ""
        subject = f"Layers {named} follow" if len(layers) > 1 else f"Layer {named} follows"
        sentences.append(f"{subject} {oracle}, because tflite-micro {reason}.")
    return sentences


def _deviation(op: Op, producers: dict[Tensor, Op]) -> Deviation | None:
    if lack := lack_in_tflm(op):
        return Deviation(lack, LITERT)
    if op.option(RECOVERED):
        return Deviation("cannot run a loop whose tensors grow", LITERT)
    for graph in op.subgraphs:
        inside = graph.producers()
        if deviation := next(filter(None, (_deviation(inner, inside) for inner in graph.ops)), None):
            return deviation
    if op.option(SETTLED):
        return Deviation("takes a size that an open batch left unknown for 1", LITERT)
    if op.kind in GATHERS and not _indices_fit(op, producers):
        return Deviation("stops at an index out of range, where the nearest entry is taken", OWN_RULE)
    return DEFINITIONS[op.kind].deviation(op)


def _indices_fit(op: Op, producers: dict[Tensor, Op]) -> bool:
    indices, (_, _, sizes, _) = op.input(gather_operands(op)[1]), gather_layout(op)
    if indices.is_constant:
        coordinates = indices.values.reshape(-1, len(sizes))
        return bool(((coordinates >= 0) & (coordinates < sizes)).all())
    # A table of 256 entries, as `convert` writes it: a byte, widened, plus 128.
    shift = producers.get(indices)
    if not shift or shift.kind != "ADD" or not shift.input(1).is_constant or sizes != (256,):
        return False
    cast = producers.get(shift.input())
    is_byte = cast is not None and cast.kind == "CAST" and cast.input().dtype == "int8"
    return is_byte and bool((shift.input(1).values == 128).all())
