"""Give virtual registers real ones."""

from collections import deque

from .unroll import Block

REGISTERS = 14  # r0 to r12, and lr


def lifetimes(blocks: list[Block], parameters: int) -> dict[int, tuple[int, int]]:
    """Where each virtual register is first set and last used. The end of a block has a position too.

    What a loop takes from outside lasts to its end.
    """
    first = dict.fromkeys(range(parameters), -1)
    last = dict(first)
    starts, position = [], 0
    for block in blocks:
        starts.append(position)
        for instruction in block.instructions:
            for register in instruction.sources:
                last[register] = position
            if instruction.result is not None:
                first.setdefault(instruction.result, position)
                last[instruction.result] = position
            position += 1
        if block.branches_to is not None:
            start = starts[block.branches_to]
            last.update({r: position for r, use in last.items() if r in first and first[r] < start <= use})
        position += 1
    return {register: (first[register], last[register]) for register in first if register >= 0}


def live_at_ends(blocks: list[Block], parameters: int) -> list[tuple[set[int], set[int]]]:
    """The virtual registers that are live before each block, and those that are live after it."""
    spans, ends, start = lifetimes(blocks, parameters).items(), [], 0
    for block in blocks:
        end = start + len(block.instructions)
        before, after = ({r for r, (first, last) in spans if first < at <= last} for at in (start, end))
        ends.append((before, after))
        start = end + 1
    return ends


def allocate(blocks: list[Block], parameters: int) -> tuple[dict[int, int], int]:
    """Each virtual register's real one, and the most that are in use at once, which may be too many."""
    spans = lifetimes(blocks, parameters)
    # At one position, registers are freed before one is taken; a result that nothing reads is freed after.
    events = sorted(
        event
        for register, (first, last) in spans.items()
        for event in ((first, 1, register), (last, 0 if last > first else 2, register))
    )
    real: dict[int, int] = {}
    free, total, most = deque(range(REGISTERS)), REGISTERS, 0
    for _, order, register in events:
        if order != 1:
            free.append(real[register])
            continue
        if not free:
            free.append(total)
            total += 1
        real[register] = free.popleft()
        most = max(most, total - len(free))
    return real, most
