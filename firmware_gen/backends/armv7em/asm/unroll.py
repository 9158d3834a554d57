"""Turn a routine's loops and pointers into straight runs of instructions on virtual registers."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from .opcodes import OPCODES, READS_ITS_RESULT
from .statements import Body, Function, Loop, Statement, Variable, flatten

LOWEST_OFFSET, HIGHEST_OFFSET = -255, 4095
FLOAT_REACH = 1020
ROUND_MOVE, FLOAT_MOVE = 1024, 128  # a pointer that moves by a multiple mostly takes one instruction
RELOAD_DISTANCE = 12  # a spilled pointer stays in a register between uses this close


@dataclass(slots=True)
class Instruction:
    opcode: str
    result: int | None
    sources: tuple[int, ...] = ()
    immediate: int = 0


@dataclass
class Block:
    """A straight run. Loops start at its beginning and end after it, with a branch on the zero flag."""

    instructions: list[Instruction] = field(default_factory=list)
    branches_to: int | None = None  # the index of the block that starts the loop
    turns: int = 1  # about how often one call runs it


Spillable = Variable | int  # a cold pointer, or the depth of a loop's counter


class Unroller:
    """Virtual registers 0 to 3 hold the parameters. Each other one is set once, then changed in place.

    Negative numbers are the FPU's registers, which are not allocated.
    """

    def __init__(self, routine: Function, in_registers: set[Spillable]) -> None:
        self.blocks = [Block()]
        self.slots = 0
        self.spilled: dict[Spillable, int] = {}  # with how often each would be touched
        self._budget = routine.unroll_budget
        self._in_registers = in_registers
        self._fresh = itertools.count(len(routine.parameters))
        self._register = {variable: index for index, variable in enumerate(routine.parameters)}
        self._register |= {variable: ~(variable.float_register or 0) for variable in routine.floats}
        self._offset = dict.fromkeys(routine.parameters, 0)  # moves that the register has not made yet
        self._borrowed: set[Variable] = set()  # copies that still share their source's register
        self._slot: dict[Variable, int] = {}
        self._reloaded: dict[Variable, tuple[int, int, int]] = {}  # block, position, register
        self._turns, self._depth = 1, 0
        for variable in routine.parameters:
            if variable.cold and variable not in in_registers:
                self._slot[variable] = self._spill(self._register[variable])
        self._expand(routine.body)

    def _expand(self, body: Body) -> None:
        for item in body:
            if isinstance(item, Loop):
                self._loop(item)
            else:
                self._statement(item)

    def _statement(self, statement: Statement) -> None:
        name, result, immediate = statement.opcode, statement.result, statement.immediate
        if name == "advance":
            assert result is not None
            self._offset[result] += immediate
            return
        if name == "fence":
            self.blocks.append(Block(turns=self._turns))
            return
        if name == "mov":
            assert result is not None
            self._register[result] = self._register[statement.sources[0]]
            self._borrowed.add(result)
            return
        if OPCODES[name].access_bytes:
            pointer, *stored = statement.sources
            wanted = self._offset[pointer] + immediate
            if name in ("vldr", "vstr"):
                if abs(wanted) > FLOAT_REACH:  # the next accesses are likely to lie further on
                    self._settle(
                        pointer, wanted % FLOAT_MOVE - FLOAT_REACH // FLOAT_MOVE * FLOAT_MOVE - immediate
                    )
            elif not LOWEST_OFFSET <= wanted <= HIGHEST_OFFSET:
                self._settle(pointer, wanted % ROUND_MOVE - immediate)
            immediate += self._offset[pointer]
            sources = (self._pointer(pointer), *(self._register[value] for value in stored))
        else:
            sources = tuple(map(self._value, statement.sources))
        if result is not None and result.on_stack:
            register = self._new(name, *sources, immediate=immediate)
            self._slot[result] = self._spill(register, self._slot.get(result))
            return
        is_new = result not in statement.sources or result in self._borrowed
        if result is not None and result.float_register is None and is_new:
            assert name not in READS_ITS_RESULT
            self._register[result] = next(self._fresh)
            self._borrowed.discard(result)
        self._append(name, None if result is None else self._register[result], sources, immediate)

    def _value(self, value: Variable) -> int:
        return self._new("reload", immediate=self._slot[value]) if value.on_stack else self._register[value]

    def _loop(self, loop: Loop) -> None:
        copies = loop_copies(loop, self._budget)
        turns, rest = (loop.count, 0) if isinstance(loop.count, Variable) else divmod(loop.count, copies)
        if turns == 1:
            self._expand(loop.body * (copies + rest))
            return
        for variable in _changed(loop.body):
            if variable in self._borrowed:
                self._borrowed.remove(variable)
                self._register[variable] = self._new("mov", self._register[variable])
        for pointer, offset in self._offset.items():
            if not 0 <= offset <= HIGHEST_OFFSET // 4 and _uses(loop.body, pointer):
                self._settle(pointer, 0)
        entry_offsets = dict(self._offset)
        self._depth += 1
        counter, slot = self._start_counter(turns)
        outer_turns = self._turns
        self._turns *= turns if isinstance(turns, int) else 4
        start = len(self.blocks)
        self.blocks.append(Block(turns=self._turns))
        self._expand(loop.body * copies)
        for pointer, offset in entry_offsets.items():
            self._settle(pointer, offset)
        if slot is not None:
            counter = self._new("reload", immediate=slot)
            self._note_spill(turns if isinstance(turns, Variable) else self._depth)
        self._append("subs", counter, (counter,))
        if slot is not None:
            self._append("spill", None, (counter,), slot)
        self.blocks[-1].branches_to = start
        self.blocks.append(Block(turns=outer_turns))
        self._turns, self._depth = outer_turns, self._depth - 1
        self._expand(loop.body * rest)

    def _start_counter(self, turns: int | Variable) -> tuple[int, int | None]:
        if isinstance(turns, Variable):
            return self._register[turns], self._slot.get(turns)
        counter = self._new("movw", immediate=turns & 0xFFFF)
        if turns >> 16:
            self._append("movt", counter, (counter,), turns >> 16)
        return counter, None if self._depth in self._in_registers else self._spill(counter)

    def _settle(self, pointer: Variable, offset: int) -> None:
        """Really move `pointer`, so that `offset` is what remains to be added to it."""
        distance = self._offset[pointer] - offset
        if not distance:
            return
        register = self._pointer(pointer)
        for part in immediates(abs(distance)):
            # A spilled pointer moves into a new register, so that it need not wait for the old one's users.
            moved = next(self._fresh) if pointer in self._slot else register
            self._append("add_n" if distance > 0 else "sub_n", moved, (register,), part)
            register = moved
        if pointer in self._slot:
            self._reloaded[pointer] = len(self.blocks), len(self.blocks[-1].instructions), register
            self._append("spill", None, (register,), self._slot[pointer])
        self._offset[pointer] = offset

    def _pointer(self, pointer: Variable) -> int:
        if pointer not in self._slot:
            return self._register[pointer]
        here = len(self.blocks[-1].instructions)
        block, position, register = self._reloaded.get(pointer, (0, 0, 0))
        if block != len(self.blocks) or here - position > RELOAD_DISTANCE:
            register = self._new("reload", immediate=self._slot[pointer])
            self._note_spill(pointer)
        self._reloaded[pointer] = len(self.blocks), here, register
        return register

    def _note_spill(self, what: Spillable) -> None:
        self.spilled[what] = self.spilled.get(what, 0) + self._turns

    def _spill(self, register: int, slot: int | None = None) -> int:
        if slot is None:
            slot, self.slots = 4 * self.slots, self.slots + 1
        self._append("spill", None, (register,), slot)
        return slot

    def _new(self, opcode: str, *sources: int, immediate: int = 0) -> int:
        register = next(self._fresh)
        self._append(opcode, register, sources, immediate)
        return register

    def _append(self, opcode: str, result: int | None, sources: tuple[int, ...], immediate: int = 0) -> None:
        self.blocks[-1].instructions.append(Instruction(opcode, result, sources, immediate))


def immediates(total: int) -> Iterator[int]:
    """Parts that add up to `total`. An immediate is 12 bits, or 8 bits shifted."""
    while total:
        shift = total.bit_length() - 8
        part = total if total <= HIGHEST_OFFSET else total >> shift << shift
        yield part
        total -= part


def loop_copies(loop: Loop, budget: int) -> int:
    """How many copies of its body one turn of the loop gets."""
    size, straight = _size(loop.body, budget)
    if isinstance(loop.count, Variable) or not straight:
        return 1
    if loop.count * size <= budget:
        return loop.count
    most = max(budget // (2 * max(size, 1)), 1)
    return min(range(most, most // 2, -1), key=lambda copies: loop.count % copies)  # pyright: ignore[reportOperatorIssue]


def _size(body: Body, budget: int) -> tuple[int, bool]:
    """The instructions that `body` unrolls to, and whether no loop remains in them."""
    size, straight = 0, True
    for item in body:
        if isinstance(item, Statement):
            size += item.opcode not in ("advance", "mov", "fence")
            continue
        inner, inner_straight = _size(item.body, budget)
        if isinstance(item.count, int) and inner_straight and item.count * inner <= budget:
            size += item.count * inner
        else:
            size, straight = size + inner, False
    return size, straight


def _changed(body: Body) -> list[Variable]:
    return [s.result for s in flatten(body) if s.result is not None and s.result in s.sources]


def _uses(body: Body, variable: Variable) -> bool:
    return any(variable in statement.sources for statement in flatten(body))
