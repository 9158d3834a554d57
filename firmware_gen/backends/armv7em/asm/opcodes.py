"""Each instruction that kernels use: its assembly, its meaning in C, and its timing.

In the templates, `d` is the result, `a`, `b` and `c` are the sources and `n` is the immediate.
"""

from dataclasses import dataclass

from ....targets.pipeline import Unit


@dataclass(frozen=True)
class Opcode:
    assembly: str
    c: str
    unit: Unit
    early: str = ""  # the sources that are needed a cycle early
    late: str = ""
    latency: int = 1
    uses_shifter: bool = False
    access_bytes: int = 0  # for loads and stores, whose pointer is `a`
    flags: str = ""  # "read" or "write": keeps flag users in order


def _load(name: str, c_type: str, size: int) -> Opcode:
    c = f"*(const {c_type} *)({{a}} + {{n}})"
    latency = 1 if size == 4 else 2
    return Opcode(f"{name} {{d}}, [{{a}}, #{{n}}]", c, Unit.LOAD, "a", latency=latency, access_bytes=size)


def _store(name: str, c_type: str, size: int) -> Opcode:
    c = f"*({c_type} *)({{a}} + {{n}}) = ({c_type}){{b}}"
    return Opcode(f"{name} {{b}}, [{{a}}, #{{n}}]", c, Unit.STORE, "a", access_bytes=size)


def _alu(assembly: str, c: str, late: str = "ab", shifted: str = "") -> Opcode:
    return Opcode(assembly, c, Unit.ALU, shifted, late, uses_shifter=bool(shifted))


def _multiply(name: str, c: str) -> Opcode:
    return Opcode(f"{name} {{d}}, {{a}}, {{b}}, {{c}}", c, Unit.MULTIPLY, "ab", latency=2)


def _simd(
    assembly: str, c: str, early: str = "", late: str = "", latency: int = 1, flags: str = ""
) -> Opcode:
    return Opcode(assembly, c, Unit.SIMD, early, late, latency, uses_shifter=bool(early), flags=flags)


OPCODES = {
    "ldr": _load("ldr", "word", 4),
    "ldrb": _load("ldrb", "uint8_t", 1),
    "look_up": Opcode("ldrb {d}, [{a}, {b}]", "{a}[{b}]", Unit.LOAD, "ab", latency=2),  # `a` must not advance
    "ldrsb": _load("ldrsb", "int8_t", 1),
    "str": _store("str", "word", 4),
    "strh": _store("strh", "halfword", 2),
    "strb": _store("strb", "uint8_t", 1),
    "mov": _alu("mov {d}, {a}", "{a}", "a"),
    "movw": _alu("movw {d}, #{n}", "{n}u", ""),
    "movt": _alu("movt {d}, #{n}", "{a} | {n}u << 16", "a"),
    "add": _alu("add {d}, {a}, {b}", "{a} + {b}"),
    "sub": _alu("sub {d}, {a}, {b}", "{a} - {b}"),
    "add_n": _alu("add {d}, {a}, #{n}", "{a} + {n}u", "a"),
    "sub_n": _alu("sub {d}, {a}, #{n}", "{a} - {n}u", "a"),
    "rsb_n": _alu("rsb {d}, {a}, #{n}", "{n}u - {a}", "a"),
    "asr": _alu("asr {d}, {a}, {b}", "ASR({a}, {b} & 31)"),
    "asr_n": _alu("asr {d}, {a}, #{n}", "ASR({a}, {n})", "a"),
    "lsl_n": _alu("lsl {d}, {a}, #{n}", "{a} << {n}", "a"),
    "orr_lsl": _alu("orr {d}, {a}, {b}, lsl #{n}", "{a} | {b} << {n}", "a", "b"),
    "add_asr": _alu("add {d}, {a}, {b}, asr #{n}", "{a} + ASR({b}, {n})", "a", "b"),
    "and": _alu("and {d}, {a}, {b}", "{a} & {b}"),
    "and_lsl": _alu("and {d}, {a}, {b}, lsl #{n}", "{a} & {b} << {n}", "a", "b"),
    "smlawb": _multiply("smlawb", "add_top_product({c}, {a}, {b} << 16, 0)"),
    "smlawt": _multiply("smlawt", "add_top_product({c}, {a}, {b} & 0xFFFF0000u, 0)"),
    "smlad": _multiply("smlad", "{c} + PRODUCT(LOW({a}), LOW({b})) + PRODUCT(HIGH({a}), HIGH({b}))"),
    "smlabb": _multiply("smlabb", "{c} + PRODUCT(LOW({a}), LOW({b}))"),
    "smlabt": _multiply("smlabt", "{c} + PRODUCT(LOW({a}), HIGH({b}))"),
    "smlatb": _multiply("smlatb", "{c} + PRODUCT(HIGH({a}), LOW({b}))"),
    "smlatt": _multiply("smlatt", "{c} + PRODUCT(HIGH({a}), HIGH({b}))"),
    "smmla": _multiply("smmla", "add_top_product({c}, {a}, {b}, 0)"),
    "smmlar": _multiply("smmlar", "add_top_product({c}, {a}, {b}, 0x80000000u)"),
    "sxtb16": _simd("sxtb16 {d}, {a}", "widen_bytes({a})", late="a"),
    "sxtb16_odd": _simd("sxtb16 {d}, {a}, ror #8", "widen_bytes({a} >> 8)", early="a"),
    "sxtab16": _simd("sxtab16 {d}, {a}, {b}", "add_widened({a}, {b})", "b", "a"),
    "sxtab16_odd": _simd("sxtab16 {d}, {a}, {b}, ror #8", "add_widened({a}, {b} >> 8)", "b", "a"),
    "pkhbt": _simd("pkhbt {d}, {a}, {b}, lsl #16", "({a} & 0xFFFFu) | {b} << 16", "b", "a"),
    "pkhtb": _simd("pkhtb {d}, {a}, {b}, asr #16", "({a} & 0xFFFF0000u) | {b} >> 16", "b", "a"),
    "bfi": _simd("bfi {d}, {b}, #{n}, #8", "({a} & ~(0xFFu << {n})) | ({b} & 0xFFu) << {n}", late="ab"),
    "ssat": _simd("ssat {d}, #8, {a}", "clamp({a}, -128, 127)", late="a", latency=2),
    "ssat_asr": _simd("ssat {d}, #8, {a}, asr #{n}", "clamp(ASR({a}, {n}), -128, 127)", "a", latency=2),
    "usat": _simd("usat {d}, #8, {a}", "clamp({a}, 0, 255)", late="a", latency=2),
    "usat_asr": _simd("usat {d}, #8, {a}, asr #{n}", "clamp(ASR({a}, {n}), 0, 255)", "a", latency=2),
    # The M7 keeps the comparison in its GE flags; C keeps it in the result, as a mask.
    "ssub8": _simd("ssub8 {d}, {a}, {b}", "bytes_at_least({a}, {b})", late="ab", flags="write"),
    "sel": _simd("sel {d}, {a}, {b}", "({a} & {c}) | ({b} & ~{c})", late="abc", flags="read"),
    # The rest appear only once loops and variables are lowered, so they have no C.
    "subs": _alu("subs {d}, {a}, #1", "", "a"),
    "reload": Opcode("ldr {d}, [sp, #{n}]", "", Unit.LOAD),
    "spill": Opcode("str {a}, [sp, #{n}]", "", Unit.STORE),
}
READS_ITS_RESULT = ("bfi", "movt")
