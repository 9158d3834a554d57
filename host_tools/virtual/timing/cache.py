"""A level-1 cache of the Cortex-M7, and the buses behind it."""

import random
from collections.abc import Iterable
from functools import cache
from itertools import cycle, filterfalse

from ....firmware_gen.targets.board import BoardSpec, LineCost
from ....firmware_gen.targets.chip import CACHE_LINE, Region
from ....firmware_gen.targets.memory_costs import line_costs

LINE_BITS = CACHE_LINE.bit_length() - 1
MEGABYTE_BITS = 20
_VICTIMS = 4093  # a prime, so that the sequence does not fall in step with the sets


class Buses:
    """The memories behind the caches."""

    def __init__(self, board: BoardSpec) -> None:
        self._board = board
        self.megabytes: dict[int, tuple[Region, LineCost]] = {}
        self._last_line = dict.fromkeys(Region, -1)
        self.set_core_hz(board.clock_hz)

    def set_core_hz(self, hz: float) -> None:
        """OCRAM's clock follows the core's. The others keep theirs, so a slow core waits fewer cycles."""
        spans = {Region.FLASH: self._board.flash_span} | self._board.largest_ram()
        for region, cost in line_costs(self._board).items():
            span, scale = spans[region], 1 if region is Region.OCRAM else hz / self._board.clock_hz
            for megabyte in range(span.start >> MEGABYTE_BITS, ((span.end - 1) >> MEGABYTE_BITS) + 1):
                self.megabytes[megabyte] = (region, LineCost(cost.transfer * scale, cost.opening * scale))

    def move(self, line: int) -> float:
        """Cycles to read or write one line."""
        region, cost = self.megabytes[line >> (MEGABYTE_BITS - LINE_BITS)]
        follows = line == self._last_line[region] + 1
        self._last_line[region] = line
        return cost.transfer if follows else cost.transfer + cost.opening


@cache
def _victims(ways: int) -> list[int]:
    return random.Random(0).choices(range(ways), k=_VICTIMS)


class Cache:
    """Set-associative, write-back and write-allocate, with pseudo-random replacement."""

    def __init__(self, size: int, ways: int, buses: Buses) -> None:
        self.enabled = False
        self._buses = buses
        self._ways = ways
        self._sets: list[list[int]] = [[] for _ in range(size // CACHE_LINE // ways)]
        self._hits: set[int] = set()  # the touches that cost nothing: see `stall`
        self._victims = cycle(_victims(ways))

    def stall(self, touches: Iterable[int]) -> float:
        """Cycles lost to a run of touches, each 2 * line + 1 for a store, or 2 * line."""
        if not self.enabled:
            return sum(self._buses.move(touch >> 1) for touch in touches)
        return sum(map(self._miss, filterfalse(self._hits.__contains__, touches)))

    def each_stall(self, touches: Iterable[int]) -> list[float]:
        """As `stall`, touch by touch, which is slower."""
        if not self.enabled:
            return [self._buses.move(touch >> 1) for touch in touches]
        hits = self._hits
        return [0.0 if touch in hits else self._miss(touch) for touch in touches]

    def _miss(self, touch: int) -> float:
        line, hits = touch >> 1, self._hits
        cycles = 0.0
        if 2 * line not in hits:
            residents = self._sets[line % len(self._sets)]
            if len(residents) == self._ways:
                victim = residents.pop(next(self._victims))
                if 2 * victim + 1 in hits:
                    cycles += self._buses.move(victim)
                hits -= {2 * victim, 2 * victim + 1}
            residents.append(line)
            hits.add(2 * line)
            cycles += self._buses.move(line)
        hits.add(touch)
        return cycles
