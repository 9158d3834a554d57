"""Print a routine as Thumb-2 assembly. It holds no address, so it runs wherever it is copied to."""

from dataclasses import dataclass

from ....targets.pipeline import Core
from .allocate import REGISTERS, allocate, live_at_ends
from .opcodes import OPCODES
from .schedule import schedule
from .spill import spill_until_it_fits
from .statements import Function
from .unroll import Instruction, Unroller

REGISTER_NAMES = [*(f"r{number}" for number in range(13)), "lr"]
SAVED_BYTES = 36
REGISTER_PARAMETERS = 4
STACKED_BYTES = 24  # two more parameters in the caller's frame, and in C without optimisation their copies
CALLER_SAVED_FLOATS = 16
FLOAT_LOCALS = 32  # in C, without optimisation; the assembly saves half as many
SPARE_REGISTERS = 2  # beyond the least that the code needs, so that loads can run ahead


@dataclass(frozen=True)
class Thumb:
    lines: list[str]
    code_bytes: int
    stack_bytes: int


def assemble(routine: Function, core: Core) -> Thumb:
    code = _allocated(routine)
    parameters = len(routine.parameters)
    slots = spill_until_it_fits(code.blocks, parameters, code.slots)
    for block, live in zip(code.blocks, live_at_ends(code.blocks, parameters), strict=True):
        block.instructions = schedule(block, live, core)
    real, needed = allocate(code.blocks, parameters)
    assert needed <= REGISTERS, f"a routine needs {needed} registers"
    frame = (slots | 1) * 4  # with the saved registers, a multiple of 8
    lines = ["push.w {r4-r11, lr}", f"sub.w sp, sp, #{frame}"]
    saves_floats = any((each.float_register or 0) >= CALLER_SAVED_FLOATS for each in routine.floats)
    if saves_floats:
        lines.insert(1, "vpush {s16-s31}")
    stacked = range(REGISTER_PARAMETERS, parameters)
    above = frame + SAVED_BYTES + 4 * CALLER_SAVED_FLOATS * saves_floats
    lines += [f"ldr.w {_name(each, real)}, [sp, #{above + 4 * at}]" for at, each in enumerate(stacked)]
    loop_starts = {block.branches_to for block in code.blocks}
    busiest = max(code.blocks, key=lambda block: block.turns)
    for index, block in enumerate(code.blocks):
        if block is busiest and _count(lines) % 2:  # the core fetches 8 aligned bytes at a time
            lines.insert(2, "nop.w")
        if index in loop_starts:
            lines.append(f"{index}:")
        lines += (_print(instruction, real) for instruction in block.instructions)
        if block.branches_to is not None:
            lines.append(f"bne.w {block.branches_to}b")
    lines.append(f"add.w sp, sp, #{frame}")
    if saves_floats:
        lines.append("vpop {s16-s31}")
    # A return through POP is never predicted.
    lines += ["pop.w {r4-r11, lr}", "bx lr"] if core.mispredict_cycles else ["pop.w {r4-r11, pc}"]
    stack_bytes = (
        SAVED_BYTES + frame + 4 * FLOAT_LOCALS * bool(routine.floats) + STACKED_BYTES * bool(stacked)
    )
    return Thumb(lines, 4 * _count(lines), stack_bytes)


def _count(lines: list[str]) -> int:
    return sum(not line.endswith(":") for line in lines)


def _allocated(routine: Function) -> Unroller:
    """Spill all that can be, to learn how many registers are left, then give those to the busiest."""
    code = Unroller(routine, set())
    _, needed = allocate(code.blocks, len(routine.parameters))
    spare = REGISTERS - SPARE_REGISTERS - needed
    if spare <= 0 or not code.spilled:
        return code
    busiest = sorted(code.spilled, key=lambda what: -code.spilled[what])
    return Unroller(routine, set(busiest[:spare]))


def _name(register: int, real: dict[int, int]) -> str:
    return REGISTER_NAMES[real[register]] if register >= 0 else f"s{~register}"


def _print(instruction: Instruction, real: dict[int, int]) -> str:
    sources = (_name(source, real) for source in instruction.sources)
    operands = dict(zip("abc", sources, strict=False))
    result = "" if instruction.result is None else _name(instruction.result, real)
    operands["e"] = f"s{-(instruction.result or 0)}"
    text = OPCODES[instruction.opcode].assembly.format(d=result, n=instruction.immediate, **operands)
    return text.replace(".w ", " ") if ", #-" in text else text  # wide anyway, and clang refuses to be told
