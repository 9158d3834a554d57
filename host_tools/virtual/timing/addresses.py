"""The addresses that a block touches, as sums of what is known when it starts or ends.

A hook on every load would slow the emulator tenfold. So the registers are recorded once a block,
and each address is worked out afterwards, for all runs of the block at once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count

from .decode import LR, PC, SP, Access, Instruction

REGISTERS = (*(f"r{number}" for number in range(13)), SP, LR)
MAX_STACK_WORDS = 256
MAX_TERMS = 3

# ("entry", register), ("exit", register), ("stack", word above the entry's SP) or ("unknown", n)
Symbol = tuple[str, int]
ONE: Symbol = ("one", 0)
Sum = dict[Symbol, int]
_ENTRY_SP: Symbol = ("entry", REGISTERS.index(SP))
_AT_ENTRY: dict[str, Sum] = {name: {("entry", n): 1} for n, name in enumerate(REGISTERS)}  # never changed


@dataclass
class Stream:
    """A block's loads, or its stores, through one pointer."""

    terms: tuple[tuple[Symbol, int], ...]
    origin: int  # the constant part of the first address
    is_store: bool
    is_exact: bool  # otherwise a part that depends on data, such as a table's index, is left out
    accesses: list[tuple[int, Access]] = field(default_factory=list)  # with distances from the first


def find_streams(block: Sequence[tuple[int, Instruction]], read_word: Callable[[int], int]) -> list[Stream]:
    if not any(instruction.access for _, instruction in block):
        return []
    walk = _Walk(read_word)
    for address, instruction in block:
        walk.step(address, instruction)
    solved = walk.solve_unknowns()
    streams: dict[object, Stream] = {}
    for address, access in walk.accesses:
        if solved.keys().isdisjoint(address):
            total = dict(address)
        else:
            total = _combine(*((solved.get(symbol, {symbol: 1}), n) for symbol, n in address.items()))
        constant = total.pop(ONE, 0)
        terms = tuple(sorted(term for term in total.items() if term[0][0] != "unknown"))[:MAX_TERMS]
        is_exact = len(terms) == len(total)
        key = (terms, access.is_store, is_exact, (constant + 0x8000) >> 16)
        if (stream := streams.get(key)) is None:
            stream = streams[key] = Stream(terms, constant, access.is_store, is_exact)
        stream.accesses.append((constant - stream.origin, access))
    return list(streams.values())


def _combine(*parts: tuple[Sum, int]) -> Sum:
    total: Sum = {}
    for value, factor in parts:
        for symbol, weight in value.items():
            total[symbol] = total.get(symbol, 0) + weight * factor
    return {symbol: weight for symbol, weight in total.items() if weight}


def _plus(value: Sum, constant: int) -> Sum:
    return value | {ONE: value.get(ONE, 0) + constant} if constant else value


class _Walk:
    """Follows sums through a block's registers and stack slots."""

    def __init__(self, read_word: Callable[[int], int]) -> None:
        self.read_word = read_word
        self.values = dict(_AT_ENTRY)
        self.slots: dict[int, Sum] = {}
        self.accesses: list[tuple[Sum, Access]] = []
        self._serial = count()

    def step(self, address: int, instruction: Instruction) -> None:
        known: dict[str, Sum] = {}
        if access := instruction.access:
            self.values[PC] = {ONE: (address + 4) & ~3}
            known = self._access(access)
        elif instruction.linear:
            terms, constant = instruction.linear
            self.values[PC] = {ONE: address + 4}
            known[instruction.writes[0]] = _plus(_combine(*((self.values[r], f) for r, f in terms)), constant)
        elif instruction.top_half is not None and self.values[instruction.writes[0]].keys() <= {ONE}:
            low = self.values[instruction.writes[0]].get(ONE, 0) & 0xFFFF
            known[instruction.writes[0]] = {ONE: instruction.top_half << 16 | low}
        if instruction.is_conditional:
            known = {register: self._unknown() for register in known}
        for register in instruction.writes:
            self.values[register] = self._unknown()
        self.values |= known

    def solve_unknowns(self) -> dict[Symbol, Sum]:
        """A value that is still in a register at the end, give or take known amounts, follows from it."""
        solved: dict[Symbol, Sum] = {}
        for number, register in enumerate(REGISTERS):
            if (value := self.values[register]) is _AT_ENTRY[register]:
                continue
            unknowns = [symbol for symbol in value if symbol[0] == "unknown"]
            if len(unknowns) == 1 and value[unknowns[0]] == 1:
                solved[unknowns[0]] = _combine(({("exit", number): 1, unknowns[0]: 1}, 1), (value, -1))
        return solved

    def _access(self, access: Access) -> dict[str, Sum]:
        """Note the access, and return the registers whose new values are known."""
        base = self.values[access.base]
        address = _plus(base, access.offset)
        if access.index:
            address = _combine((address, 1), (self.values[access.index], 1 << access.shift))
        self.accesses.append((address, access))
        known = {access.base: _plus(base, access.writeback)} if access.writeback else {}
        offset = address.get(ONE, 0)
        whole_words = access.width == 4 and access.count == len(access.registers)
        if access.base == PC and whole_words and not access.is_store:
            known |= {name: {ONE: self.read_word(offset + 4 * n)} for n, name in enumerate(access.registers)}
        elif address.get(_ENTRY_SP) == 1 and address.keys() <= {_ENTRY_SP, ONE}:
            for n in range(access.count):
                slot = offset // 4 + n
                if access.is_store:
                    stored = self.values.get(access.registers[n]) if whole_words else None
                    self.slots[slot] = self._unknown() if stored is None else stored
                elif whole_words and slot in self.slots:
                    known[access.registers[n]] = self.slots[slot]
                elif whole_words and 0 <= slot < MAX_STACK_WORDS:
                    known[access.registers[n]] = {("stack", slot): 1}
        return known

    def _unknown(self) -> Sum:
        return {("unknown", next(self._serial)): 1}
