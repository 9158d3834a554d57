"""What pooling does with the values of a window, for a word of channels or as much of one as is aligned."""

from collections.abc import Sequence
from math import gcd

import numpy as np

from .....convert.graph.fixed_point import divide_rounding, integer_range
from .....convert.graph.ir import UNSIGNED, Op
from .....convert.graph.requantization import activation_range
from ..asm.routine import Routine
from ..asm.statements import Variable
from .float_products import activation_of_bits, float_bits, store_activated
from .products import join_bytes
from .requantize import Clamp

LOADS, STORES = {4: "ldr", 2: "ldrsh", 1: "ldrsb"}, {4: "str", 2: "strh", 1: "strb"}
WIDE_GAIN = 3  # bits by which int16 values are scaled as they are added, so that even 1 has a reciprocal
LONGEST_WIDE_AVERAGE = 4096  # values, whose sum then fits 32 bits
FLOATS_TOGETHER = 4  # channels, which hide each other's latencies
LOWEST_FLOAT = 0xFF7FFFFF

Totals = Sequence[Variable]


def pixel_bytes(op: Op) -> int:
    return op.output.shape[-1] * op.output.dtype.itemsize


def lane_bytes(op: Op) -> int:
    """The bytes that are taken at once."""
    return gcd(pixel_bytes(op), 4)


def add_bytes(code: Routine, totals: Totals, word: Variable) -> None:
    for total, opcode in zip(totals, ("sxtab16", "sxtab16_odd"), strict=True):
        code.update(total, opcode, total, word)


def keep_greater(code: Routine, best: Variable, word: Variable, bits: int = 8) -> None:
    code.update(best, "sel", best, word, code.do(f"ssub{bits}", best, word))


def pool_for(code: Routine, op: Op, count: int | Variable) -> "Pool":
    """For windows of `count` values. This loads its constants."""
    is_float = op.output.dtype == np.float32
    if op.kind == "MAX_POOL_2D":
        return _FloatMaximum(code, op) if is_float else _Maximum(code, op)
    if is_float:
        return _FloatAverage(code, op, count)
    if isinstance(count, int) and op.output.dtype == np.int16 and count <= LONGEST_WIDE_AVERAGE:
        return _WideAverage(code, op, count)
    if isinstance(count, int) and op.output.dtype == np.int8 and (reciprocal := _reciprocal(op, count)):
        return _ByteAverage(code, op, *reciprocal)
    return DividedAverage(code, op, count)


class Pool:
    """The totals of several words may be open at once, each in a `slot` of its own."""

    registers = 1  # for the totals of a word
    starts_from_a_value = False  # whether a window's first word can be its totals

    def __init__(self, code: Routine, op: Op) -> None:
        self.code, self.lanes, self.item = code, lane_bytes(op), op.output.dtype.itemsize

    def load(self, pointer: Variable, offset: int) -> Variable:
        return self.code.do(LOADS[self.lanes], pointer, n=offset)

    def start(self, slot: int) -> Totals:
        return [self.code.number(0) for _ in range(self.registers)]

    def take(self, totals: Totals, word: Variable) -> None:
        raise NotImplementedError

    def results(self, totals: Totals) -> list[Variable]:
        """Each value of a word, or else all of it."""
        raise NotImplementedError

    def store(self, totals: Sequence[Totals], out: Variable) -> None:
        code = self.code
        for slot, each in enumerate(totals):
            values = self.results(each)[: self.lanes // self.item]
            word = code.do("pkhbt", *values) if len(values) == self.item == 2 else join_bytes(code, values)
            code.store(STORES[self.lanes], word, out, slot * self.lanes)


def _reciprocal(op: Op, count: int) -> tuple[int, int, int] | None:
    """A 16-bit factor, an offset and a shift that divide every sum of `count` bytes as TFLite rounds it."""
    if count > 255:
        return None
    shift = 14 + (count - 1).bit_length()
    factor, totals = (1 << shift) // count + 1, np.arange(-128 * count, 127 * count + 1)
    offset, wanted = 1 << shift - 1, divide_rounding(totals, count)
    if op.option(UNSIGNED):  # halves are rounded up
        offset, wanted = offset + 128 * (count * factor - (1 << shift)), (totals + count // 2) // count
    exact = np.array_equal((totals * factor + offset) >> shift, wanted)
    return (factor, offset, shift) if exact and factor < 1 << 15 else None


class _ByteAverage(Pool):
    registers = 2

    def __init__(self, code: Routine, op: Op, factor: int, offset: int, shift: int) -> None:
        super().__init__(code, op)
        self.clamp, self.shift = Clamp(*activation_range(op)), shift
        self.factor, self.rounding = code.number(factor), code.number(offset - (self.clamp.origin << shift))

    def take(self, totals: Totals, word: Variable) -> None:
        add_bytes(self.code, totals, word)

    def results(self, totals: Totals) -> list[Variable]:
        halves = [(half, total) for half in ("smlabb", "smlatb") for total in totals]
        scaled = [self.code.do(half, total, self.factor, self.rounding) for half, total in halves]
        return [self.clamp.apply(self.code, value, self.shift) for value in scaled]


class _WideAverage(Pool):
    """The reciprocal's excess moves only the halves, away from zero."""

    registers = 2

    def __init__(self, code: Routine, op: Op, count: int) -> None:
        super().__init__(code, op)
        bits = (count - 1).bit_length()
        self.clamp, self.shift = Clamp(*activation_range(op), bits=16), bits + WIDE_GAIN - 2
        self.gain, self.factor = code.number(1 << WIDE_GAIN), code.number((1 << 30 + bits) // count + 1)
        self.rounding = code.number((1 << self.shift - 1) - (self.clamp.origin << self.shift))

    def take(self, totals: Totals, word: Variable) -> None:
        for total, opcode in zip(totals, ("smlabb", "smlatb"), strict=True):
            self.code.update(total, opcode, word, self.gain, total)

    def results(self, totals: Totals) -> list[Variable]:
        scaled = (self.code.do("smmla", total, self.factor, self.rounding) for total in totals)
        return [self.clamp.apply(self.code, value, self.shift) for value in scaled]


class DividedAverage(Pool):
    """Each channel has a word for its sum, and a division. Long windows can afford both."""

    def __init__(self, code: Routine, op: Op, count: int | Variable) -> None:
        super().__init__(code, op)
        self.registers, self.is_unsigned = self.lanes // self.item, op.option(UNSIGNED)
        self.clamp, self.one = Clamp(*activation_range(op), bits=8 * self.item), code.number(1)
        self.count = code.number(count) if isinstance(count, int) else count

    def take(self, totals: Totals, word: Variable) -> None:
        words = (
            [word] if self.item == 2 else [self.code.do(widen, word) for widen in ("sxtb16", "sxtb16_odd")]
        )
        halves = ((opcode, each) for opcode in ("smlabb", "smlatb") for each in words)
        for total, (opcode, each) in zip(totals, halves, strict=False):
            self.code.update(total, opcode, each, self.one, total)

    def results(self, totals: Totals) -> list[Variable]:
        code, raised = self.code, 128 * self.is_unsigned

        def average(total: Variable) -> Variable:
            rounded = code.do("add_lsr", total, self.count, n=1)
            if self.is_unsigned:  # halves are rounded up
                rounded = code.do("add_lsl", rounded, self.count, n=7)
            else:
                evened = code.do("bic_n", self.count, n=1)
                rounded = code.do("sub", rounded, code.do("and_asr", evened, total, n=31))
            quotient = code.do("sdiv", rounded, self.count)
            return self.clamp.apply(code, code.add_number(quotient, -raised - self.clamp.origin), 0)

        return [average(total) for total in totals]


class _Maximum(Pool):
    def __init__(self, code: Routine, op: Op) -> None:
        super().__init__(code, op)
        dtype, (lowest, highest) = op.output.dtype, activation_range(op)

        def in_every_lane(value: int) -> Variable:
            return code.number(int(np.full(4 // self.item, value, dtype).view(np.uint32)[0]))

        self.floor, self.starts_from_a_value = in_every_lane(lowest), lowest == integer_range(dtype)[0]
        self.ceiling = in_every_lane(highest) if highest < integer_range(dtype)[1] else None

    def start(self, slot: int) -> Totals:
        return [self.code.do("mov", self.floor)]

    def take(self, totals: Totals, word: Variable) -> None:
        keep_greater(self.code, totals[0], word, 8 * self.item)

    def results(self, totals: Totals) -> list[Variable]:
        code, (best,) = self.code, totals
        if self.ceiling:
            best = code.do("sel", self.ceiling, best, code.do(f"ssub{8 * self.item}", best, self.ceiling))
        return [best]


class _FloatMaximum(Pool):
    """On the values' bits, because the M4 has no VMAXNM."""

    starts_from_a_value = True

    def __init__(self, code: Routine, op: Op) -> None:
        super().__init__(code, op)
        self.activated = activation_of_bits(code, op.option("fused_activation_function"))

    def start(self, slot: int) -> Totals:
        return [self.code.number(LOWEST_FLOAT)]

    def take(self, totals: Totals, word: Variable) -> None:
        """Where the signs differ, the positive value wins. Elsewhere the sign turns the order of the bits."""
        code, (best,) = self.code, totals
        differences = code.do("eor", best, word)
        is_less = code.do("eor", best, code.do("bic", code.do("sub", best, word), differences))
        code.update(best, "eor", best, code.do("and_asr", differences, is_less, n=31))

    def results(self, totals: Totals) -> list[Variable]:
        return [self.activated(totals[0])]


class _FloatAverage(Pool):
    """It adds in tflite-micro's order. The FPU's first registers hold the sums."""

    def __init__(self, code: Routine, op: Op, count: int | Variable) -> None:
        super().__init__(code, op)
        self.activation, self.loaded = op.option("fused_activation_function"), FLOATS_TOGETHER
        self.zero, self.divisor = (code.float_register(self.loaded + at) for at in (2, 3))
        self.opcode = "vdiv"
        if isinstance(count, int):
            self.opcode, divisor = ("vmul", 1 / count) if count.bit_count() == 1 else ("vdiv", count)
            code.set_float_pair(self.loaded + 2, code.number(0), code.number(float_bits(divisor)))
        else:
            code.set_float_pair(self.loaded + 2, code.number(0), count)
            code.set_float(self.loaded + 3, "vcvt_to_float", self.divisor)

    def load(self, pointer: Variable, offset: int) -> Variable:
        register = self.loaded + offset // 4 % 2
        self.code.set_float(register, "vldr", pointer, n=offset)
        return self.code.float_register(register)

    def start(self, slot: int) -> Totals:
        self.code.set_float(slot, "vcopy", self.zero)
        return [self.code.float_register(slot)]

    def take(self, totals: Totals, word: Variable) -> None:
        self.code.update(totals[0], "vadd", totals[0], word)

    def store(self, totals: Sequence[Totals], out: Variable) -> None:
        for (total,) in totals:
            self.code.update(total, self.opcode, total, self.divisor)
        results = ((total, (out, 4 * slot)) for slot, (total,) in enumerate(totals))
        store_activated(self.code, self.activation, results)
