"""From Thumb-2 bytes to what the timing model needs of each instruction."""

import re
import threading
from dataclasses import dataclass, replace
from functools import cache

import capstone

from ....firmware_gen.targets.pipeline import Kind, Timing, Use

SP, LR, PC = "sp", "lr", "pc"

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
_EXTENSION = re.compile("[su]xt(b|h|b16)")
_SATURATING = re.compile("[su]sat|qd?(add|sub)$")
_SIMPLE, _SHIFT = re.compile("(add|sub|mov)[sw]?|adr"), re.compile("(lsl|lsr|asr|ror)s?")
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


class _PerThread(threading.local):
    """A disassembler follows IT blocks, so boards in different threads cannot share one."""

    def __init__(self) -> None:
        self.disassembler = capstone.Cs(
            capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS
        )
        self.disassembler.syntax = capstone.CS_OPT_SYNTAX_NOREGNAME


_THREAD = _PerThread()


def decode(code: bytes, address: int) -> list[tuple[int, Instruction]]:
    """Each instruction with its address."""
    decoded, under_it = [], 0
    for at, _, mnemonic, operands in _THREAD.disassembler.disasm_lite(code, address):
        if mnemonic[0] in "bc" and "#0x" in operands and _BRANCH.fullmatch(mnemonic.split(".")[0]):
            operands = operands.rpartition("#")[0]  # without their targets, equal branches are described once
        decoded.append((at, _describe(mnemonic, operands, under_it > 0)))
        if under_it:
            under_it -= 1
        elif mnemonic[0] == "i" and _IF_THEN.fullmatch(mnemonic):
            under_it = len(mnemonic) - 1
    return decoded


@cache
def _describe(mnemonic: str, operands: str, under_it: bool) -> Instruction:
    name, _, suffix = mnemonic.partition(".")
    name = name[:-2] if under_it else name
    operands = operands.replace("r13", SP).replace("r14", LR).replace("r15", PC)
    registers = tuple(_REGISTER.findall(operands))
    if branch := _BRANCH.fullmatch(name):
        timing = Timing(Kind.BRANCH, _used(Use.PLAIN, registers))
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
        timing = Timing(Kind.DIVIDE, _used(Use.PLAIN, registers[1:]), registers[:1])
        instruction = Instruction(timing, registers[:1])
    else:
        instruction = _arithmetic(name, operands, registers)
    if not under_it and not name.startswith("v"):
        return instruction
    access = instruction.access and replace(instruction.access, is_conditional=under_it)
    return replace(instruction, access=access, uses_fpu=name.startswith("v"), is_conditional=under_it)


def _words(registers: tuple[str, ...]) -> int:
    return sum(2 if register[0] == "d" else 1 for register in registers)


def _used(use: Use, registers: tuple[str, ...]) -> tuple[tuple[str, Use], ...]:
    return tuple((register, use) for register in registers)


def _memory_instruction(access: Access, is_multiple: bool, is_float: bool) -> Instruction:
    if is_multiple:
        load, store = Kind.LOAD_MULTIPLE, Kind.STORE_MULTIPLE
    elif is_float:
        load, store = Kind.FLOAT_LOAD, Kind.FLOAT_STORE
    else:
        load, store = (Kind.NARROW_LOAD, Kind.NARROW_STORE) if access.width < 4 else (Kind.LOAD, Kind.STORE)
    uses = _used(Use.EARLY, (access.base, access.index) if access.index else (access.base,))
    words = access.count if is_multiple else 0
    address = None if access.index or access.writeback else (access.base, access.offset)
    if access.is_store:
        uses += _used(Use.STORED, access.registers)
        return Instruction(Timing(store, uses, (), words, address), access=access)
    return Instruction(Timing(load, uses, access.registers, words, address), access.registers, access)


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
    return _memory_instruction(access, is_multiple=True, is_float=name[0] == "v")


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
    return _memory_instruction(access, is_multiple=words > 1, is_float=name[0] == "v")


def _float(name: str, suffix: str, registers: tuple[str, ...]) -> Instruction:
    if name in _COMPARISONS or name == "vmrs":
        results = registers if name == "vmrs" else ()
        return Instruction(
            Timing(Kind.FLOAT, _used(Use.PLAIN, registers)), results, sets_flags=name == "vmrs"
        )
    to_pair = name == "vmov" and len(registers) > 2 and registers[0][0] != "d"
    results, uses = registers[: 1 + to_pair], _used(Use.PLAIN, registers[1 + to_pair :])
    is_double, accumulates = suffix == "f64", bool(re.match("vf?n?m[la]?[as]$", name))
    if name in ("vdiv", "vsqrt"):
        kind = Kind.DOUBLE_DIVIDE if is_double else Kind.FLOAT_DIVIDE
    elif is_double and (accumulates or "mul" in name):
        kind = Kind.DOUBLE_MULTIPLY
    elif accumulates:
        kind, uses = Kind.FLOAT_MAC, uses + _used(Use.ADDEND, results)
    elif name == "vmov":
        kind = Kind.FLOAT_PAIR_MOVE if len(registers) > 2 else Kind.FLOAT_MOVE
    else:
        kind = Kind.FLOAT
    return Instruction(Timing(kind, uses, results), results)


def _multiply(name: str, registers: tuple[str, ...]) -> Instruction:
    outputs = 2 if re.match("[su]m(ull|lal|lsld|aal)", name) else 1
    factors = registers[outputs : outputs + 2] if len(registers) > 2 else registers
    results = registers[:outputs]
    uses = _used(Use.FACTOR, factors) + _used(Use.ADDEND, registers[outputs + 2 :])
    return Instruction(Timing(Kind.MULTIPLY, uses, results), results)


def _arithmetic(name: str, operands: str, registers: tuple[str, ...]) -> Instruction:
    results = () if name in _COMPARISONS else registers[:1]
    sources = registers[len(results) :]
    two_operands = operands.count(",") == 1 and _TWO_OPERAND_FORM.fullmatch(name)
    if two_operands or name in ("movt", "bfi", "bfc"):
        sources = registers
    shifted = _SHIFTED.search(operands)
    unit_rotates = bool(_EXTENSION.fullmatch(name))  # it picks its bytes without the shifter
    early = (shifted[1],) if shifted and not unit_rotates else ()
    if _SHIFTING_SIMD.match(name):
        early = sources[-1:]
    uses_shifter = bool(early)
    if name in ("ssat", "usat"):
        early = sources
    plain = () if name == "movt" else sources  # MOVW and MOVT pair in spite of their dependence
    uses = _used(Use.EARLY, early) + _used(Use.PLAIN, plain)
    timing = Timing(_arithmetic_kind(name, bool(shifted)), uses, results, uses_shifter=uses_shifter)
    number = _NUMBER.search(operands) if not shifted else None
    constant = int(number[1], 0) if number else 0
    return Instruction(
        timing,
        results,
        linear=_linear(name, sources, constant, shifted) if results else None,
        top_half=constant if name == "movt" else None,
        sets_flags=name in _COMPARISONS or name.endswith("s"),
    )


def _arithmetic_kind(name: str, has_shifted_operand: bool) -> Kind:
    if _SATURATING.match(name):
        return Kind.SATURATE
    if _SIMD.match(name):
        return Kind.WIDENING_ADD if name[1:4] == "xta" else Kind.SIMD
    if has_shifted_operand:
        return Kind.SHIFTED_ALU
    return Kind.SIMPLE if _SIMPLE.fullmatch(name) else Kind.SHIFT if _SHIFT.fullmatch(name) else Kind.ALU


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
