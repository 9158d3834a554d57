"""The Cortex-M7's issue rules, for the kernel scheduler and the virtual board alike."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto

MISPREDICT_CYCLES = 6
NARROW_STORE_INTERVAL = 2  # byte and halfword stores read, modify and write


class Unit(Enum):
    ALU = auto()
    SIMD = auto()  # also saturation and bit fields
    MULTIPLY = auto()
    LOAD = auto()
    STORE = auto()
    BRANCH = auto()
    FLOAT = auto()


_DOUBLED = (Unit.ALU, Unit.LOAD)


@dataclass(frozen=True, slots=True)
class Timing:
    """What the pipeline needs to know of one instruction. Registers are any hashable names."""

    unit: Unit
    early: tuple[Hashable, ...] = ()  # addresses, factors and shifted operands
    late: tuple[Hashable, ...] = ()  # other operands; accumulators and stored values are never waited for
    results: tuple[Hashable, ...] = ()
    latency: int = 1
    alone: int = 0  # cycles for which it issues with nothing beside it; 0 if it can pair
    uses_shifter: bool = False
    narrow_store: bool = False


def can_pair(older: Timing, younger: Timing) -> bool:
    """Whether the two can issue in one cycle, if their operands are ready."""
    if older.alone or younger.alone or younger.unit is Unit.SIMD:
        return False
    if older.uses_shifter and younger.uses_shifter:
        return False
    if older.unit is younger.unit:
        return older.unit in _DOUBLED
    if older.unit is Unit.STORE:
        return younger.unit is not Unit.MULTIPLY
    return not (older.unit is Unit.MULTIPLY and younger.unit is Unit.STORE)


class Pipeline:
    """In-order dual issue on memory with no wait states."""

    def __init__(self) -> None:
        self.cycle = 0
        self.older: Timing | None = None  # holds the first slot of `cycle`
        self._late_ready: dict[Hashable, int] = {}
        self._early_ready: dict[Hashable, int] = {}
        self._narrow_store_ready = 0

    def operands_ready(self, instruction: Timing) -> int:
        ready = self._narrow_store_ready if instruction.narrow_store else 0
        for register in instruction.early:
            ready = max(ready, self._early_ready.get(register, 0))
        for register in instruction.late:
            ready = max(ready, self._late_ready.get(register, 0))
        return ready

    def issue(self, instruction: Timing) -> int:
        """Issue as early as the rules allow, and return the cycle."""
        ready = self.operands_ready(instruction)
        paired = self.older is not None and ready <= self.cycle and can_pair(self.older, instruction)
        start = self.cycle if paired else max(ready, self.cycle + (self.older is not None))
        done = start + max(instruction.alone - 1, 0) + instruction.latency
        for register in instruction.results:
            self._late_ready[register] = done
            self._early_ready[register] = done + (instruction.unit is Unit.LOAD)
        if instruction.narrow_store:
            self._narrow_store_ready = start + NARROW_STORE_INTERVAL
        if paired or instruction.alone:
            self.cycle, self.older = start + max(instruction.alone, 1), None
        else:
            self.cycle, self.older = start, instruction
        return start

    @property
    def elapsed(self) -> float:
        """Cycles so far. A cycle whose second slot is still free counts as half."""
        return self.cycle + 0.5 * (self.older is not None)
