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
    # What is left goes to the variants that stand in for those whose scratch memory finds no room.
    for rivals in (choices, [[each for each in options if not each.spends_ram] for options in choices]):
        while (offer := _best_offer(rivals, granted, spare_bytes))[0] > 0:
            _, at, cost = offer
            granted[at] += cost
            spare_bytes -= cost
    return [_allowed(options, most) for options, most in zip(choices, granted, strict=True)]


def _best_offer(
    choices: Sequence[list[Variant]], granted: list[int], spare_bytes: int
) -> tuple[float, int, int]:
    """(cycles saved by each byte, operator, bytes)"""
    offers = (
        ((min(each.cycles for each in _allowed(options, granted[at])) - variant.cycles) / cost, at, cost)
        for at, options in enumerate(choices)
        for variant in options
        if 0 < (cost := variant.extra_flash_bytes - granted[at]) <= spare_bytes
    )
    return max(offers, default=(0, 0, 0))


def _allowed(options: list[Variant], granted: int) -> list[Variant]:
    return [each for each in options if each.extra_flash_bytes <= granted]
