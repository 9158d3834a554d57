"""Share out the flash that faster variants may add, by the cycles that each byte saves."""

from collections.abc import Sequence

from ...convert.graph.ir import Graph
from ..layer import Variant

USUAL_SPARE_BYTES = 24 * 1024  # less than the interpreter that the code replaces
USUAL_SPARE_SHARE = 1 / 8  # of the weights, on top of that


def usual_spare_bytes(graph: Graph) -> int:
    weight_bytes = sum(tensor.nbytes for tensor in graph.tensors() if tensor.is_constant)
    return USUAL_SPARE_BYTES + int(weight_bytes * USUAL_SPARE_SHARE)


def within_spare_flash(choices: Sequence[list[Variant]], spare_bytes: int) -> list[list[Variant]]:
    """Each operator's variants, less those whose extra bytes were not granted."""
    granted = [0] * len(choices)
    costly = [(at, each) for at, options in enumerate(choices) for each in options if each.extra_flash_bytes]

    def allowed(at: int) -> list[Variant]:
        return [each for each in choices[at] if each.extra_flash_bytes <= granted[at]]

    while True:
        offers = [
            ((min(each.cycles for each in allowed(at)) - variant.cycles) / cost, at, cost)
            for at, variant in costly
            if 0 < (cost := variant.extra_flash_bytes - granted[at]) <= spare_bytes
        ]
        saving, at, cost = max(offers, default=(0, 0, 0))
        if saving <= 0:
            return [allowed(at) for at in range(len(choices))]
        granted[at] += cost
        spare_bytes -= cost
