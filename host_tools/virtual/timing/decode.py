"""From Thumb-2 bytes to what the timing model needs of each instruction."""

import re
from dataclasses import dataclass, replace
from functools import cache

import capstone

from ....firmware_gen.targets.pipeline import Timing, Unit

SP, LR, PC = "sp", "lr", "pc"
DIVIDE_CYCLES = 7
FLOAT_LATENCY = 3
# Cycles for which the FPU holds the pipeline: (single, double) precision.
SLOW_FLOAT = {"vdiv": (16, 30), "vsqrt": (14, 28)}
DOUBLE_MULTIPLY_CYCLES = 5

_CONDITION = "eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le"
_IF_THEN = re.compile("it[te]*")
_REGISTER = re.compile(r"\b(?:[rsd]\d+|sp|lr|pc)\b")
_NUMBER = re.compile(r"#(-?(?:0x[0-9a-f]+|\d+))")
_ADDRESS = re.compile(r"\[(\w+)(?:, #(-?\w+)|, (\w+)(?:, lsl #(\d))?)?\](!|, #(-?\w+))?")
_SHIFTED = re.compile(r"(\w+), (lsl|lsr|asr|ror|rrx)(?: #(\w+))?")
_BRANCH = re.compile(f"b|bl|bx|blx|tbb|tbh|(cbn?z|b(?:{_CONDITION}))")
_MULTIPLY = re.compile("mul|mla|mls|[su]m[ulm]|umaal")
_SIMD = re.compile(
    "[su]xt|pkh|[su]sat|sel|u?q|[su]h?(add|sub)(8|16)|[su]h?[as][as]x|[su]bfx|bf[ic]|rev|rbit|clz|usad"
)
_SHIFTING_SIMD = re.compile("[su]xta|pkh|[su]bfx|bf[ic]|rev|rbit")
_TWO_OPERAND_FORM = re.compile("(add|sub|adc|sbc|and|orr|eor|bic|lsl|lsr|asr|ror)[sw]?")
_COMPARISONS = ("cmp", "cmn", "tst", "teq", "vcmp", "vcmpe", "msr", "vmsr")


@dataclass(frozen=True, slots=True)
class Access:
    """`count` items of `width` bytes from base + offset + (index << shift)."""

    base: str
    offset: int
    width: int
    registers: tuple[str, ...]  # loaded or stored, lowest address first
    is_store: bool
    must_align: bool = False
    count: int = 1
    index: str | None = None
    shift: int = 0
    writeback: int = 0
    is_conditional: bool = False


@dataclass(frozen=True, slots=True)
class Instruction:
    timing: Timing
    writes: tuple[str, ...] = ()  # apart from a written-back base
    access: Access | None = None
    # The result, where it is a sum: (register, factor) pairs and a constant.
    linear: tuple[tuple[tuple[str, int], ...], int] | None = None
    top_half: int | None = None  # of a MOVT
    uses_fpu: bool = False
    sets_flags: bool = False
    is_conditional: bool = False


def decode(code: bytes, address: int) -> list[tuple[int, Instruction]]:
    """Each instruction with its address."""
    # It follows IT blocks, so boards in different threads cannot share one.
    disassembler = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
    disassembler.syntax = capstone.CS_OPT_SYNTAX_NOREGNAME
    decoded, under_it = [], 0
    for at, _, mnemonic, operands in disassembler.disasm_lite(code, address):
        if mnemonic[0] in "bc" and "#0x" in operands and _BRANCH.fullmatch(mnemonic.split(".")[0]):
            operands = operands.rpartition("#")[0]  # without their targets, equal branches are described once
        decoded.append((at, _describe(mnemonic, operands, under_it > 0)))
        under_it = len(mnemonic) - 1 if _IF_THEN.fullmatch(mnemonic) else max(under_it - 1, 0)
    return decoded


@cache
def _describe(mnemonic: str, operands: str, under_it: bool) -> Instruction:
    name, _, suffix = mnemonic.partition(".")
    name = name[:-2] if under_it else name
    operands = operands.replace("r13", SP).replace("r14", LR).replace("r15", PC)
    registers = tuple(_REGISTER.findall(operands))
    if branch := _BRANCH.fullmatch(name):
        timing = Timing(Unit.BRANCH, late=registers)
        linked = (LR,) if name in ("bl", "blx") else ()
        return Instruction(timing, linked, is_conditional=under_it or branch[1] is not None)
    if re.match("v?(ldm|stm|push|pop)", name):
        instruction = _multiple(name, operands, registers)
    elif "[" in operands and re.match("v?(ldr|str)|pld", name):
        instruction = _transfer(name, operands)
    elif name.startswith("v"):
        instruction = _float(name, suffix, registers)
    elif _MULTIPLY.match(name):
        instruction = _multiply(name, registers)
    elif name in ("sdiv", "udiv"):
        timing = Timing(Unit.ALU, late=registers[1:], results=registers[:1], alone=DIVIDE_CYCLES)
        instruction = Instruction(timing, registers[:1])
    else:
        instruction = _arithmetic(name, operands, registers)
    access = instruction.access and replace(instruction.access, is_conditional=under_it)
    return replace(instruction, access=access, uses_fpu=name.startswith("v"), is_conditional=under_it)


def _words(registers: tuple[str, ...]) -> int:
    return sum(2 if register[0] == "d" else 1 for register in registers)


def _memory_instruction(access: Access, alone: int) -> Instruction:
    address = (access.base, access.index) if access.index else (access.base,)
    if access.is_store:
        timing = Timing(Unit.STORE, early=address, alone=alone, narrow_store=access.width < 4)
        return Instruction(timing, access=access)
    latency = 2 if access.width < 4 else 1
    timing = Timing(Unit.LOAD, early=address, results=access.registers, latency=latency, alone=alone)
    return Instruction(timing, access.registers, access)


def _multiple(name: str, operands: str, registers: tuple[str, ...]) -> Instruction:
    on_stack = "push" in name or "pop" in name
    base, moved = (SP, registers) if on_stack else (registers[0], registers[1:])
    words = _words(moved)
    step = -4 * words if "push" in name or name.endswith("db") else 4 * words
    access = Access(
        base,
        offset=min(step, 0),
        width=4,
        registers=moved,
        is_store="push" in name or "stm" in name,
        must_align=True,
        count=words,
        writeback=step if on_stack or "!" in operands else 0,
    )
    return _memory_instruction(access, alone=(words + 1) // 2)


def _transfer(name: str, operands: str) -> Instruction:
    address = _ADDRESS.search(operands)
    assert address, f"{name} {operands}"
    base, offset, index, shift, update, after = address.groups()
    moved = tuple(_REGISTER.findall(operands[: address.start()]))
    words = max(_words(moved), 1)
    before = int(offset or "0", 0)
    access = Access(
        base,
        offset=before,
        width={"b": 1, "h": 2}.get(name[-1], 1 if name == "pld" else 4),
        registers=moved,
        is_store="str" in name,
        must_align=words > 1 or name[0] == "v",
        count=words,
        index=index,
        shift=int(shift or 0),
        writeback=int(after, 0) if after else before if update else 0,
    )
    return _memory_instruction(access, alone=int(words > 1))


def _float(name: str, suffix: str, registers: tuple[str, ...]) -> Instruction:
    double = suffix == "f64"
    if name in _COMPARISONS or name == "vmrs":
        results = registers if name == "vmrs" else ()
        return Instruction(Timing(Unit.FLOAT, late=registers), results, sets_flags=name == "vmrs")
    if name == "vmov":
        to_pair = len(registers) > 2 and registers[0][0] != "d"
        results, sources = registers[: 1 + to_pair], registers[1 + to_pair :]
        return Instruction(
            Timing(Unit.FLOAT, late=sources, results=results, alone=int(len(registers) > 2)), results
        )
    accumulates = bool(re.match("vf?n?m[la]?[as]$", name))
    alone = SLOW_FLOAT[name][double] if name in SLOW_FLOAT else 0
    if double and (accumulates or "mul" in name):
        alone = DOUBLE_MULTIPLY_CYCLES
    sources = registers if accumulates else registers[1:]
    latency = 1 if alone else FLOAT_LATENCY
    timing = Timing(Unit.FLOAT, late=sources, results=registers[:1], latency=latency, alone=alone)
    return Instruction(timing, registers[:1])


def _multiply(name: str, registers: tuple[str, ...]) -> Instruction:
    outputs = 2 if re.match("[su]m(ull|lal|lsld|aal)", name) else 1
    factors = registers[outputs : outputs + 2] if len(registers) > 2 else registers
    results = registers[:outputs]
    return Instruction(Timing(Unit.MULTIPLY, early=factors, results=results, latency=2), results)


def _arithmetic(name: str, operands: str, registers: tuple[str, ...]) -> Instruction:
    results = () if name in _COMPARISONS else registers[:1]
    sources = registers[len(results) :]
    two_operands = operands.count(",") == 1 and _TWO_OPERAND_FORM.fullmatch(name)
    if two_operands or name in ("movt", "bfi", "bfc"):
        sources = registers
    shifted = _SHIFTED.search(operands)
    early = (shifted[1],) if shifted else ()
    unit = Unit.SIMD if _SIMD.match(name) else Unit.ALU
    if _SHIFTING_SIMD.match(name):
        early = sources[-1:]
    timing = Timing(
        unit,
        early=early,
        late=() if name == "movt" else sources,  # MOVW and MOVT pair in spite of their dependence
        results=results,
        latency=2 if re.match("[su]sat|qd?(add|sub)$", name) else 1,
        uses_shifter=bool(early),
    )
    number = _NUMBER.search(operands) if not shifted else None
    constant = int(number[1], 0) if number else 0
    return Instruction(
        timing,
        results,
        linear=_linear(name, sources, constant, shifted) if results else None,
        top_half=constant if name == "movt" else None,
        sets_flags=name in _COMPARISONS or name.endswith("s"),
    )


def _linear(
    name: str, sources: tuple[str, ...], constant: int, shifted: re.Match[str] | None
) -> tuple[tuple[tuple[str, int], ...], int] | None:
    if shifted and shifted[2] != "lsl":
        return None
    scale = 1 << int(shifted[3], 0) if shifted else 1
    operation = name[:3] if name[3:] in ("", "s", "w") else ""
    if operation == "mov":
        return tuple((source, scale) for source in sources), constant
    if operation == "lsl" and len(sources) == 1:
        return ((sources[0], 1 << constant),), 0
    if operation in ("add", "sub") and sources:
        sign = 1 if operation == "add" else -1
        return ((sources[0], 1), *((source, sign * scale) for source in sources[1:])), sign * constant
    return None
