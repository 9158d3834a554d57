"""Each instruction that kernels use: its assembly, its meaning in C, and its timing.

In the templates, `d` is the result, `e` the float register after it,
`a`, `b` and `c` are the sources and `n` is the immediate.
"""

from dataclasses import dataclass

from ....targets.pipeline import Kind, Use


@dataclass(frozen=True)
class Opcode:
    assembly: str
    c: str
    kind: Kind
    uses: tuple[Use, ...] = ()  # of the sources, in order
    uses_shifter: bool = False
    access_bytes: int = 0  # for loads and stores, whose pointer is `a`
    flags: str = ""  # "read" or "write": keeps flag users in order


_PLAIN, _EARLY = Use.PLAIN, Use.EARLY
_STORING, _MULTIPLYING = (_EARLY, Use.STORED), (Use.FACTOR, Use.FACTOR, Use.ADDEND)


def _load(name: str, c_type: str, size: int) -> Opcode:
    c = f"*(const {c_type} *)({{a}} + {{n}})"
    kind = Kind.LOAD if size == 4 else Kind.NARROW_LOAD
    return Opcode(f"{name}.w {{d}}, [{{a}}, #{{n}}]", c, kind, (_EARLY,), access_bytes=size)


def _store(name: str, c_type: str, size: int) -> Opcode:
    c = f"*({c_type} *)({{a}} + {{n}}) = ({c_type}){{b}}"
    kind = Kind.STORE if size == 4 else Kind.NARROW_STORE
    return Opcode(f"{name}.w {{b}}, [{{a}}, #{{n}}]", c, kind, _STORING, access_bytes=size)


def _plain(kind: Kind, assembly: str, c: str, flags: str = "") -> Opcode:
    return Opcode(assembly, c, kind, (_PLAIN,) * 3, flags=flags)


def _shifting(kind: Kind, assembly: str, c: str, first: Use = _PLAIN) -> Opcode:
    """The second source goes through the shifter."""
    return Opcode(assembly, c, kind, (first, _EARLY), uses_shifter=True)


def _multiply(name: str, c: str) -> Opcode:
    return Opcode(f"{name} {{d}}, {{a}}, {{b}}, {{c}}", c, Kind.MULTIPLY, _MULTIPLYING)


def _saturations(name: str, bits: int) -> dict[str, Opcode]:
    """With and without a shift to the right before it."""
    low, high = (-(1 << bits - 1), (1 << bits - 1) - 1) if name == "ssat" else (0, (1 << bits) - 1)
    forms = {"": ("{a}", "{a}"), "_asr": ("{a}, asr #{n}", "ASR({a}, {n})")}
    return {
        f"{name}_{bits}{suffix}": Opcode(
            f"{name} {{d}}, #{bits}, {operand}",
            f"clamp({value}, {low}, {high})",
            Kind.SATURATE,
            (_EARLY,),
            uses_shifter=bool(suffix),
        )
        for suffix, (operand, value) in forms.items()
    }


# Every encoding is 32 bits wide: on the M7, mixed widths cause stalls that nobody has been able to predict.
OPCODES = {
    "ldr": _load("ldr", "word", 4),
    "ldrb": _load("ldrb", "uint8_t", 1),
    "look_up": Opcode(
        "ldrb.w {d}, [{a}, {b}]", "{a}[{b}]", Kind.NARROW_LOAD, (_EARLY, _EARLY)
    ),  # `a` must not advance
    "ldrsb": _load("ldrsb", "int8_t", 1),
    "ldrsh": _load("ldrsh", "signed_halfword", 2),
    "str": _store("str", "word", 4),
    "strh": _store("strh", "halfword", 2),
    "strb": _store("strb", "uint8_t", 1),
    "mov": _plain(Kind.SIMPLE, "mov.w {d}, {a}", "{a}"),
    "movw": _plain(Kind.SIMPLE, "movw {d}, #{n}", "{n}u"),
    "movt": Opcode("movt {d}, #{n}", "{a} | {n}u << 16", Kind.ALU),  # it pairs with its MOVW
    "add": _plain(Kind.SIMPLE, "add.w {d}, {a}, {b}", "{a} + {b}"),
    "sub": _plain(Kind.SIMPLE, "sub.w {d}, {a}, {b}", "{a} - {b}"),
    "add_n": _plain(Kind.SIMPLE, "add {d}, {a}, #{n}", "{a} + {n}u"),
    "sub_n": _plain(Kind.SIMPLE, "sub {d}, {a}, #{n}", "{a} - {n}u"),
    "bic_n": _plain(Kind.ALU, "bic.w {d}, {a}, #{n}", "{a} & ~{n}u"),
    "eor_n": _plain(Kind.ALU, "eor.w {d}, {a}, #{n}", "{a} ^ {n}u"),
    "lsl": _plain(Kind.SHIFT, "lsl.w {d}, {a}, {b}", "{a} << ({b} & 31)"),
    "asr": _plain(Kind.SHIFT, "asr.w {d}, {a}, {b}", "ASR({a}, {b} & 31)"),
    "asr_n": _plain(Kind.SHIFT, "asr.w {d}, {a}, #{n}", "ASR({a}, {n})"),
    "lsl_n": _plain(Kind.SHIFT, "lsl.w {d}, {a}, #{n}", "{a} << {n}"),
    "and": _plain(Kind.ALU, "and.w {d}, {a}, {b}", "{a} & {b}"),
    "eor": _plain(Kind.ALU, "eor.w {d}, {a}, {b}", "{a} ^ {b}"),
    "bic": _plain(Kind.ALU, "bic.w {d}, {a}, {b}", "{a} & ~{b}"),
    "sdiv": _plain(Kind.DIVIDE, "sdiv {d}, {a}, {b}", "(int32_t){a} / (int32_t){b}"),
    "orr_lsl": _shifting(Kind.SHIFTED_ALU, "orr.w {d}, {a}, {b}, lsl #{n}", "{a} | {b} << {n}"),
    "add_asr": _shifting(Kind.SHIFTED_ALU, "add.w {d}, {a}, {b}, asr #{n}", "{a} + ASR({b}, {n})"),
    "add_lsr": _shifting(Kind.SHIFTED_ALU, "add.w {d}, {a}, {b}, lsr #{n}", "{a} + ({b} >> {n})"),
    "add_lsl": _shifting(Kind.SHIFTED_ALU, "add.w {d}, {a}, {b}, lsl #{n}", "{a} + ({b} << {n})"),
    "sub_asr": _shifting(Kind.SHIFTED_ALU, "sub.w {d}, {a}, {b}, asr #{n}", "{a} - ASR({b}, {n})"),
    "sub_lsl": _shifting(Kind.SHIFTED_ALU, "sub.w {d}, {a}, {b}, lsl #{n}", "{a} - ({b} << {n})"),
    "bic_asr": _shifting(Kind.SHIFTED_ALU, "bic.w {d}, {a}, {b}, asr #{n}", "{a} & ~ASR({b}, {n})"),
    "bic_lsr": _shifting(Kind.SHIFTED_ALU, "bic.w {d}, {a}, {b}, lsr #{n}", "{a} & ~({b} >> {n})"),
    "and_asr": _shifting(Kind.SHIFTED_ALU, "and.w {d}, {a}, {b}, asr #{n}", "{a} & ASR({b}, {n})"),
    "and_lsl": _shifting(Kind.SHIFTED_ALU, "and.w {d}, {a}, {b}, lsl #{n}", "{a} & {b} << {n}"),
    "mul": Opcode("mul {d}, {a}, {b}", "{a} * {b}", Kind.MULTIPLY, _MULTIPLYING),
    "smulbb": Opcode("smulbb {d}, {a}, {b}", "PRODUCT(LOW({a}), LOW({b}))", Kind.MULTIPLY, _MULTIPLYING),
    "smultt": Opcode("smultt {d}, {a}, {b}", "PRODUCT(HIGH({a}), HIGH({b}))", Kind.MULTIPLY, _MULTIPLYING),
    "mla": _multiply("mla", "{c} + {a} * {b}"),
    "smlawb": _multiply("smlawb", "add_top_product({c}, {a}, {b} << 16, 0)"),
    "smlawt": _multiply("smlawt", "add_top_product({c}, {a}, {b} & 0xFFFF0000u, 0)"),
    "smlad": _multiply("smlad", "{c} + PRODUCT(LOW({a}), LOW({b})) + PRODUCT(HIGH({a}), HIGH({b}))"),
    "smlabb": _multiply("smlabb", "{c} + PRODUCT(LOW({a}), LOW({b}))"),
    "smlabt": _multiply("smlabt", "{c} + PRODUCT(LOW({a}), HIGH({b}))"),
    "smlatb": _multiply("smlatb", "{c} + PRODUCT(HIGH({a}), LOW({b}))"),
    "smlatt": _multiply("smlatt", "{c} + PRODUCT(HIGH({a}), HIGH({b}))"),
    "smmla": _multiply("smmla", "add_top_product({c}, {a}, {b}, 0)"),
    "smmlar": _multiply("smmlar", "add_top_product({c}, {a}, {b}, 0x80000000u)"),
    "sxtb16": _plain(Kind.SIMD, "sxtb16 {d}, {a}", "widen_bytes({a})"),
    # Scheduled as if its rotation went through the shifter, on which accounts of the M7 differ.
    "sxtb16_odd": Opcode("sxtb16 {d}, {a}, ror #8", "widen_bytes({a} >> 8)", Kind.SIMD, (_EARLY,), True),
    "sxtab16": _shifting(Kind.WIDENING_ADD, "sxtab16 {d}, {a}, {b}", "add_widened({a}, {b})"),
    "sxtab16_odd": _shifting(
        Kind.WIDENING_ADD, "sxtab16 {d}, {a}, {b}, ror #8", "add_widened({a}, {b} >> 8)"
    ),
    "pkhbt": _shifting(Kind.SIMD, "pkhbt {d}, {a}, {b}, lsl #16", "({a} & 0xFFFFu) | {b} << 16"),
    "pkhtb": _shifting(Kind.SIMD, "pkhtb {d}, {a}, {b}, asr #16", "({a} & 0xFFFF0000u) | {b} >> 16", _EARLY),
    "bfi": _shifting(Kind.SIMD, "bfi {d}, {b}, #{n}, #8", "({a} & ~(0xFFu << {n})) | ({b} & 0xFFu) << {n}"),
    **_saturations("ssat", 8),
    **_saturations("ssat", 16),
    "ssat_24": _saturations("ssat", 24)["ssat_24"],
    **_saturations("usat", 7),
    **_saturations("usat", 8),
    **_saturations("usat", 15),
    **_saturations("usat", 16),
    # The core keeps the comparison in its GE flags; C keeps it in the result, as a mask.
    "ssub8": _plain(Kind.SIMD, "ssub8 {d}, {a}, {b}", "bytes_at_least({a}, {b})", flags="write"),
    "ssub16": _plain(Kind.SIMD, "ssub16 {d}, {a}, {b}", "halves_at_least({a}, {b})", flags="write"),
    "sel": _plain(Kind.SIMD, "sel {d}, {a}, {b}", "({a} & {c}) | ({b} & ~{c})", flags="read"),
    # A kernel chooses the FPU's registers itself, and its float instructions keep their order.
    "vldr": Opcode(
        "vldr {d}, [{a}, #{n}]", "*(const real *)({a} + {n})", Kind.FLOAT_LOAD, (_EARLY,), False, 4, "write"
    ),
    "vstr": Opcode(
        "vstr {b}, [{a}, #{n}]", "*(real *)({a} + {n}) = {b}", Kind.FLOAT_STORE, _STORING, False, 4, "write"
    ),
    "vmla": Opcode(
        "vmla.f32 {d}, {a}, {b}", "add_rounded({c}, {a} * {b})", Kind.FLOAT_MAC, _MULTIPLYING, flags="write"
    ),
    "vadd": _plain(Kind.FLOAT, "vadd.f32 {d}, {a}, {b}", "{a} + {b}", flags="write"),
    "vsub": _plain(Kind.FLOAT, "vsub.f32 {d}, {a}, {b}", "{a} - {b}", flags="write"),
    "vmul": _plain(Kind.FLOAT, "vmul.f32 {d}, {a}, {b}", "{a} * {b}", flags="write"),
    "vdiv": _plain(Kind.FLOAT_DIVIDE, "vdiv.f32 {d}, {a}, {b}", "{a} / {b}", flags="write"),
    "vcopy": _plain(Kind.FLOAT_MOVE, "vmov.f32 {d}, {a}", "{a}", flags="write"),
    "vcvt_to_float": _plain(Kind.FLOAT, "vcvt.f32.u32 {d}, {a}", "bits_of({a})", flags="write"),
    # Its C is exact only where the sum fits a double.
    "vfma": Opcode(
        "vfma.f32 {d}, {a}, {b}", "{c} + (double){a} * {b}", Kind.FLOAT_MAC, _MULTIPLYING, flags="write"
    ),
    "vcvt": _plain(Kind.FLOAT, "vcvt.s32.f32 {d}, {a}", "float_of(whole_part({a}))", flags="write"),
    "vmov_pair": _plain(
        Kind.FLOAT_PAIR_MOVE, "vmov {d}, {e}, {a}, {b}", "{e} = float_of({b}), float_of({a})", flags="write"
    ),
    "vmov": _plain(Kind.FLOAT_MOVE, "vmov {d}, {a}", "bits_of({a})", flags="write"),
    # The rest appear only once loops and variables are lowered, so they have no C.
    "subs": _plain(Kind.SIMPLE, "subs.w {d}, {a}, #1", ""),
    "reload": Opcode("ldr.w {d}, [sp, #{n}]", "", Kind.LOAD),
    "spill": Opcode("str.w {a}, [sp, #{n}]", "", Kind.STORE, (Use.STORED,)),
}
READS_ITS_RESULT = ("bfi", "movt")
