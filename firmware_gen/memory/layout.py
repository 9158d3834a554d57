"""Offsets in the arena, such that no conflict holds and the whole is small."""

import random
from collections.abc import Iterable

from ..layer import ALIGNMENT, round_up
from .group import Buffer, Conflict

PLACEMENT_BUDGET = 6_000  # buffers placed over all trials, which bounds the time on large models

_Exclusion = tuple[Buffer, int, int, int | None]  # beside this buffer: low, high, period


def lay_out(
    sizes: dict[Buffer, int], conflicts: Iterable[Conflict], floor: int
) -> tuple[dict[Buffer, int], int]:
    """Return the offsets and the arena's size. The search stops early if it reaches `floor`."""
    sizes = {buffer: round_up(size) for buffer, size in sizes.items()}
    exclusions: dict[Buffer, list[_Exclusion]] = {buffer: [] for buffer in sizes}
    for conflict in conflicts:
        exclusions[conflict.second].append((conflict.first, conflict.low, conflict.high, conflict.period))
        exclusions[conflict.first].append((conflict.second, -conflict.high, -conflict.low, conflict.period))
    chance = random.Random(0)
    in_time = list(sizes)
    best: tuple[dict[Buffer, int], int] | None = None
    for trial in range(min(max(PLACEMENT_BUDGET // max(len(sizes), 1), 4), 120)):
        if trial % 4 == 1:
            order = in_time
        elif trial % 4 == 3:
            order = in_time[::-1]
        else:
            order = sorted(
                sizes, key=lambda buffer: -sizes[buffer] * (chance.uniform(0.5, 1) if trial else 1)
            )
        offsets, size = _place(
            order, sizes, exclusions, max(floor, best[1] * 15 // 16 if best else 0), chance
        )
        if best is None or size < best[1]:
            best = offsets, size
        if best[1] <= round_up(floor):
            break
    assert best is not None
    return best


def _place(
    order: list[Buffer],
    sizes: dict[Buffer, int],
    exclusions: dict[Buffer, list[_Exclusion]],
    aim: int,
    chance: random.Random,
) -> tuple[dict[Buffer, int], int]:
    """Place each buffer against a neighbour or an end, growing the arena at either end if it must."""
    offsets: dict[Buffer, int] = {}
    bottom, top = 0, round_up(aim)
    for buffer in order:
        size = sizes[buffer]
        barred = [(offsets[other], *rest) for other, *rest in exclusions[buffer] if other in offsets]
        candidates = {bottom, top - size}
        for origin, low, high, period in barred:
            below, above = (origin + low) // ALIGNMENT * ALIGNMENT, round_up(origin + high)
            candidates |= {below, above}
            if period:
                candidates.add(origin)
            for other_origin, *_, step in barred:
                if step and other_origin == origin:  # the nearest places at which overlap is allowed
                    candidates.add(below - (below - origin) % (step * ALIGNMENT))
        ranked = sorted(
            (max(top, at + size) - min(bottom, at), min(at - bottom, top - size - at), chance.random(), at)
            for at in candidates
        )
        offsets[buffer] = at = next(at for *_, at in ranked if _is_free(at, barred))
        bottom, top = min(bottom, at), max(top, at + size)
    bottom = min(offsets.values(), default=0)
    top = max((offset + sizes[buffer] for buffer, offset in offsets.items()), default=0)
    return {buffer: offset - bottom for buffer, offset in offsets.items()}, top - bottom


def _is_free(at: int, barred: list[tuple[int, int, int, int | None]]) -> bool:
    return not any(
        low < at - origin < high and (period is None or (at - origin) % period)
        for origin, low, high, period in barred
    )
