"""Offsets in the arena, such that no conflict holds and the whole is small."""

import math
import random
from collections.abc import Iterable
from typing import NamedTuple

from ..layer import ALIGNMENT, round_up
from .group import Buffer, Conflict

PLACEMENT_BUDGET = 8_000  # buffers placed in each search, which bounds the time on large models
FEWEST_TRIALS, MOST_TRIALS = 4, 600
SLACK_BYTES = 1024  # a layout that is no further from its floor gets no second search


class Layout(NamedTuple):
    offsets: dict[Buffer, int]
    size: int


class _Barred(NamedTuple):
    """Starts between origin + low and origin + high, except at multiples of `period` from the origin."""

    origin: int
    low: int
    high: int
    period: int | None

    def bars(self, start: int) -> bool:
        distance = start - self.origin
        return self.low < distance < self.high and (self.period is None or distance % self.period != 0)


def lay_out(sizes: dict[Buffer, int], conflicts: Iterable[Conflict], floor: int) -> Layout:
    """The best of many greedy orders. The search is seeded, and stops early if it reaches `floor`."""
    placer = _Placer(sizes, conflicts)
    in_time, chance = list(sizes), placer.chance

    def from_an_end(trial: int, least: int) -> tuple[list[Buffer], float]:
        """Large buffers go first, as the chain that they form; small ones then fill the gaps."""
        small = floor * chance.uniform(0, 0.6)
        order = sorted(in_time[:: 1 if trial % 2 else -1], key=lambda buffer: -min(sizes[buffer], small))
        return order, chance.choice([0, floor, (floor + least) // 2])

    def from_within(_trial: int, least: int) -> tuple[list[Buffer], float]:
        """The chain grows both ways from one of its large buffers."""
        small = floor * chance.uniform(0, 0.2)
        (centre,) = chance.choices(range(len(sizes)), [size**2 for size in sizes.values()])
        ranks = {buffer: (-min(sizes[buffer], small), abs(at - centre)) for at, buffer in enumerate(in_time)}
        return sorted(in_time, key=ranks.__getitem__), chance.uniform(floor, least)

    best = placer.place(sorted(sizes, key=lambda buffer: -sizes[buffer]), aim=0, limit=math.inf)
    assert best is not None
    for propose, goal in ((from_an_end, round_up(floor)), (from_within, floor + SLACK_BYTES)):
        for trial in range(MOST_TRIALS):
            if best.size <= goal or (placer.placed > PLACEMENT_BUDGET and trial >= FEWEST_TRIALS):
                break
            order, aim = propose(trial, best.size)
            best = placer.place(order, round_up(int(aim)), limit=best.size) or best
        placer.placed = 0
    return best


class _Placer:
    def __init__(self, sizes: dict[Buffer, int], conflicts: Iterable[Conflict]) -> None:
        self.chance = random.Random(0)
        self.placed = 0
        self._sizes = {buffer: round_up(size) for buffer, size in sizes.items()}
        self._rules: dict[Buffer, list[tuple[Buffer, tuple[int, int, int | None]]]] = {
            buffer: [] for buffer in sizes
        }
        for c in conflicts:
            self._rules[c.second].append((c.first, (c.low, c.high, c.period)))
            self._rules[c.first].append((c.second, (-c.high, -c.low, c.period)))

    def place(self, order: list[Buffer], aim: int, limit: float) -> Layout | None:
        """Put each buffer where the arena grows least, at either end. Growth up to `aim` is free.

        Gives up on reaching `limit`, which a bad order does within its first few buffers.
        """
        offsets: dict[Buffer, int] = {}
        bottom = top = 0
        for buffer in order:
            size = self._sizes[buffer]
            barred = [
                _Barred(offsets[other], *rule) for other, rule in self._rules[buffer] if other in offsets
            ]
            starts = {bottom, top - size, *_edges(barred)}
            if offsets and aim:
                starts |= {top - aim, bottom + aim - size}
            ranked = sorted(
                (
                    max(max(top, at + size) - min(bottom, at), aim),
                    bottom < at < top - size,
                    self.chance.random(),
                    at,
                )
                for at in starts
            )
            offsets[buffer] = at = next(at for *_, at in ranked if not any(rule.bars(at) for rule in barred))
            bottom, top = min(bottom, at), max(top, at + size)
            self.placed += 1
            if top - bottom >= limit:
                return None
        return Layout({buffer: offset - bottom for buffer, offset in offsets.items()}, top - bottom)


def _edges(barred: list[_Barred]) -> set[int]:
    """The starts just clear of each rule, and the nearest at which an allowed overlap holds."""
    periods = {rule.origin: rule.period for rule in barred if rule.period}
    edges = set(periods)
    for origin, low, high, _ in barred:
        edges |= {origin + low // ALIGNMENT * ALIGNMENT, origin + round_up(high)}
        if origin in periods:
            step = math.lcm(periods[origin], ALIGNMENT)
            edges.add(origin + low // step * step)
    return edges
