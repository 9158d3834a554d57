"""Give virtual registers real ones."""

from collections import deque

from .unroll import Block

REGISTERS = 14  # r0 to r12, and lr
_KEEP_REGISTER = ("smlad", "smlabb", "smlabt", "smlatb", "smlatt")


def last_uses(blocks: list[Block], parameters: int) -> dict[int, int]:
    """The position of each virtual register's last use. What a loop takes from outside lasts to its end."""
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
            last.update({r: position for r, use in last.items() if first[r] < start <= use})
        position += 1  # the branch, or the end of the block
    return last


def allocate(blocks: list[Block], parameters: int) -> int:
    """Rewrite the blocks in real registers, and return the most that were in use at once.

    The register that has been free for longest is taken first, which lets the scheduler start loads early.
    If the result is over REGISTERS, the blocks are of no use.
    """
    expiring: dict[int, list[int]] = {}
    for register, position in last_uses(blocks, parameters).items():
        expiring.setdefault(position, []).append(register)
    real = {register: register for register in range(parameters)}
    free = deque([*range(parameters, REGISTERS), *expiring.get(-1, [])])
    total = REGISTERS
    most = position = 0
    for block in blocks:
        for instruction in block.instructions:
            result, ending = instruction.result, expiring.get(position, [])
            free.extend(real[register] for register in ending if register in real)
            if result is not None and result not in real:
                if not free:
                    free.append(total)
                    total += 1
                addend = instruction.sources[-1] if instruction.opcode in _KEEP_REGISTER else None
                real[result] = real[addend] if addend is not None and addend in ending else free[0]
                free.remove(real[result])
                most = max(most, total - len(free))
                if result in ending:
                    free.append(real[result])
            instruction.sources = tuple(real[register] for register in instruction.sources)
            instruction.result = None if result is None else real[result]
            position += 1
        free.extend(real[register] for register in expiring.get(position, []))
        position += 1
    return most
