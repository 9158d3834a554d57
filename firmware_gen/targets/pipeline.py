"""How an in-order core issues instructions, for the kernel scheduler and the virtual clock alike."""

from collections import deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple


class Kind(IntEnum):
    """Instructions that every core times alike."""

    SIMPLE = auto()  # add, subtract or move, with no shifted operand
    SHIFT = auto()
    ALU = auto()
    SHIFTED_ALU = auto()  # with a shifted operand
    SIMD = auto()  # also bit fields
    WIDENING_ADD = auto()
    SATURATE = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    LOAD = auto()
    NARROW_LOAD = auto()  # of a byte or a halfword
    LOAD_MULTIPLE = auto()
    STORE = auto()
    NARROW_STORE = auto()
    STORE_MULTIPLE = auto()
    BRANCH = auto()
    FLOAT = auto()
    FLOAT_MOVE = auto()
    FLOAT_PAIR_MOVE = auto()  # of two registers, to or from the core's
    FLOAT_MAC = auto()
    FLOAT_LOAD = auto()
    FLOAT_STORE = auto()
    FLOAT_DIVIDE = auto()  # also square roots
    DOUBLE_MULTIPLY = auto()
    DOUBLE_DIVIDE = auto()


_FLOAT_TRANSFERS = (Kind.FLOAT_LOAD, Kind.FLOAT_STORE, Kind.FLOAT_MOVE)


class Unit(IntEnum):
    ALU = auto()
    SIMD = auto()
    MULTIPLY = auto()
    LOAD = auto()
    STORE = auto()
    BRANCH = auto()
    FLOAT = auto()


class Use(IntEnum):
    """What an instruction does with a source register, which decides how early it needs it."""

    PLAIN = 0
    FACTOR = 1
    EARLY = 2  # as an address, or through the shifter
    ADDEND = 3
    STORED = 4


class Latency(NamedTuple):
    """Cycles from an instruction's issue until its result can serve each `Use`."""

    plain: int
    factor: int
    early: int
    addend: int = 0
    stored: int = 0


class Rule(NamedTuple):
    unit: Unit
    latency: Latency
    alone: int = 0  # cycles for which it issues with nothing beside it; 0 if it can pair


@dataclass(frozen=True, eq=False)
class Core:
    """A core's timing. What a core lacks is left at its default."""

    name: str
    rules: Mapping[Kind, Rule] = field(repr=False)
    words_a_cycle: int = 1  # of a multiple load or store
    taken_branch_cycles: int = 0  # on top of its issue
    mispredict_cycles: int = 0
    unaligned_load_cycles: int = 1
    # A load holds the bus for so many more cycles, unless a load or a store follows at once.
    load_tail_cycles: int = 0
    # Which units can issue in one cycle, as (first, second), and the kinds that cannot in spite of that.
    pairs: frozenset[tuple[Unit, Unit]] = field(default=frozenset(), repr=False)
    clashes: frozenset[tuple[Kind, Kind]] = field(default=frozenset(), repr=False)
    early_alu: Latency | None = None  # of a simple instruction whose sources are ready a cycle ahead
    store_buffers: int = 0  # where narrow stores wait while their word is read, changed and written
    narrow_store_cycles: int = 0  # for which one holds its bank; there are two, of even and of odd words
    float_mac_shadow: int = 0  # cycles after one, in which no float can be moved in the second slot
    store_to_load_cycles: int = 0  # until a word that has been stored can be loaded

    @property
    def issue_width(self) -> int:
        return 2 if self.pairs else 1


@dataclass(frozen=True, slots=True)
class Timing:
    """What the pipeline needs to know of one instruction. Registers are any hashable names."""

    kind: Kind
    sources: tuple[tuple[Hashable, Use], ...] = ()
    results: tuple[Hashable, ...] = ()
    words: int = 0  # that a multiple load or store moves
    address: tuple[Hashable, int] | None = None  # a base register and an offset, where that is all
    uses_shifter: bool = False


def same_bank(a: Timing, b: Timing) -> bool | None:
    """Whether two accesses agree in bit 2 of their addresses. None if the instructions do not tell."""
    if not a.address or not b.address or a.address[0] != b.address[0]:
        return None
    distance = abs(a.address[1] - b.address[1]) % 8
    return {0: True, 4: False}.get(distance)


_MAY_RUN_EARLY = (Kind.SHIFT, Kind.SIMPLE)
# Looking a member up in its enum takes as long as the rest of a line in which `Pipeline` uses it.
_NARROW_STORE, _FLOAT_MAC, _LOAD, _STORE = Kind.NARROW_STORE, Kind.FLOAT_MAC, Unit.LOAD, Unit.STORE


class Pipeline:
    """Issue on memory with no wait states. `unlucky` settles each bank conflict that cannot be foreseen."""

    def __init__(self, core: Core, unlucky: bool = True) -> None:
        self.core, self.unlucky = core, unlucky
        self.has_guessed = False  # whether `unlucky` has mattered
        self.cycle = 0
        self.older: Timing | None = None  # holds the first slot of `cycle`
        self._results: dict[Hashable, tuple[int, Latency]] = {}
        self._stored: dict[Hashable, dict[int, int]] = {}  # base register: offset: cycle
        self._buffered: deque[tuple[int, Timing]] = deque(maxlen=core.store_buffers)  # with when each is done
        self._after_load = False
        self._shadow_end = -1

    def can_pair(self, older: Timing, younger: Timing) -> bool:
        """Whether the two can issue in one cycle, if their operands are ready."""
        first, second = self.core.rules[older.kind], self.core.rules[younger.kind]
        if (first.unit, second.unit) not in self.core.pairs or first.alone or second.alone:
            return False
        if younger.kind in _FLOAT_TRANSFERS and self.cycle <= self._shadow_end:
            return False
        if first.unit is second.unit is _LOAD:
            return not self._collide(older, younger)
        both_shift = older.uses_shifter and younger.uses_shifter
        return not both_shift and (older.kind, younger.kind) not in self.core.clashes

    def operands_ready(self, instruction: Timing) -> int:
        ready, results = 0, self._results
        for register, use in instruction.sources:
            if (made := results.get(register)) and (cycle := made[0] + made[1][use]) > ready:
                ready = cycle
        if instruction.kind is _NARROW_STORE and 0 < len(self._buffered) == self.core.store_buffers:
            ready = max(ready, self._buffered[0][0])
        elif instruction.results and instruction.address and self._stored:
            base, offset = instruction.address
            ready = max(ready, self._stored.get(base, {}).get(offset, 0))
        return ready

    def issue(self, instruction: Timing) -> int:
        """Issue as early as the rules allow, and return the cycle."""
        core, older = self.core, self.older
        unit, latency, alone = core.rules[instruction.kind]
        ready = self.operands_ready(instruction)
        start = self.cycle
        paired = older is not None and ready <= start and self.can_pair(older, instruction)
        if not paired:
            start += older is not None
            if self._after_load and unit is not _LOAD and unit is not _STORE:
                start += core.load_tail_cycles
            if ready > start:
                start = ready
        if instruction.words:
            alone = max(alone, -(-instruction.words // core.words_a_cycle))
        if (
            core.early_alu
            and instruction.kind in _MAY_RUN_EARLY
            and self._runs_early(instruction, start, older if paired else None)
        ):
            latency = core.early_alu
        last = start + alone - 1 if alone else start
        for register in instruction.results:
            self._results[register] = last, latency
            self._stored.pop(register, None)
        if unit is _STORE:
            self._note_store(instruction, start)
        if instruction.kind is _FLOAT_MAC:
            self._shadow_end = start + core.float_mac_shadow
        self._after_load = unit is _LOAD
        if paired or alone or not core.pairs:
            self.cycle, self.older = last + 1, None
        else:
            self.cycle, self.older = start, instruction
        return start

    @property
    def elapsed(self) -> float:
        """Cycles so far. A cycle whose second slot is still free counts as half."""
        return self.cycle + 0.5 * (self.older is not None)

    def _collide(self, a: Timing, b: Timing) -> bool:
        known = same_bank(a, b)
        self.has_guessed |= known is None
        return self.unlucky if known is None else known

    def _runs_early(self, instruction: Timing, start: int, beside: Timing | None) -> bool:
        """An addition needs the first slot for that, and a shift needs the shifter."""
        if instruction.kind is Kind.SHIFT:
            has_unit = beside is None or not beside.uses_shifter
        else:
            has_unit = instruction.kind is Kind.SIMPLE and beside is None
        for register, _ in instruction.sources if has_unit else ():
            if (made := self._results.get(register)) and made[0] + made[1].early > start:
                return False
        return has_unit

    def _note_store(self, store: Timing, start: int) -> None:
        core = self.core
        if store.address and core.store_to_load_cycles:
            base, offset = store.address
            self._stored.setdefault(base, {})[offset] = start + core.store_to_load_cycles
        if store.kind is Kind.NARROW_STORE and core.store_buffers:
            done = start + core.narrow_store_cycles
            if self._buffered:
                last_done, last = self._buffered[-1]
                gap = core.narrow_store_cycles // (1 if self._collide(last, store) else 2)
                done = max(done, last_done + gap)
            self._buffered.append((done, store))
