"""Keep values on the stack where a routine has more of them than there are registers."""

from bisect import bisect
from dataclasses import replace

import numpy as np

from .allocate import REGISTERS, lifetimes
from .unroll import Block, Instruction


def spill_until_it_fits(blocks: list[Block], parameters: int, slots: int) -> int:
    """Change the blocks, which use so many words of stack already. Returns how many they use then."""
    while True:
        spans = lifetimes(blocks, parameters)
        changes = np.zeros(max(last for _, last in spans.values()) + 3, np.int64)
        for first, last in spans.values():
            changes[first + 1] += 1
            changes[max(last, first + 1) + 1] -= 1
        live = np.cumsum(changes)[1:]  # after each position
        if live.max() <= REGISTERS:
            return slots
        victim = _longest_unused(blocks, spans, int(live.argmax()))
        _spill(blocks, victim, 4 * slots, fresh=max(spans) + 1)
        if victim < parameters:
            blocks[0].instructions.insert(0, Instruction("spill", None, (victim,), 4 * slots))
        slots += 1


def _longest_unused(blocks: list[Block], spans: dict[int, tuple[int, int]], crowded: int) -> int:
    uses = {register: [first] for register, (first, last) in spans.items() if first < crowded < last}
    instructions = [each for block in blocks for each in (*block.instructions, Instruction("end", None))]
    for position, instruction in enumerate(instructions):
        for register in instruction.sources:
            if register in uses:
                uses[register].append(position)

    def gap(register: int) -> int:
        positions = [*uses[register], spans[register][1]]
        after = bisect(positions, crowded)
        return 0 if positions[after - 1] == crowded else positions[after] - positions[after - 1]

    return max(uses, key=gap)


def _spill(blocks: list[Block], victim: int, slot: int, fresh: int) -> None:
    """Each instruction that touches `victim` gets a register of its own for it."""
    for block in blocks:
        instructions = []
        for instruction in block.instructions:
            if victim not in (*instruction.sources, instruction.result):
                instructions.append(instruction)
                continue
            if victim in instruction.sources:
                instructions.append(Instruction("reload", fresh, (), slot))
            sources = tuple(fresh if source == victim else source for source in instruction.sources)
            result = fresh if instruction.result == victim else instruction.result
            instructions.append(replace(instruction, result=result, sources=sources))
            if result == fresh:
                instructions.append(Instruction("spill", None, (fresh,), slot))
            fresh += 1
        block.instructions = instructions
