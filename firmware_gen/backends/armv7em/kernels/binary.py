"""ADD, SUB and MUL of integer tensors, a word at a time. One of the two may be broadcast."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from math import lcm, prod

import numpy as np

from .....convert.graph.ir import Op, Tensor
from .....convert.graph.operators.arithmetic import product_requantization
from ....layer import SAME_ADDRESS, Layer, Sweep, Variant, round_up
from ....lowering import band_heights, row_axis
from ....staircase import Scaling
from ....targets.target import Target
from ..asm.routine import Routine
from ..asm.statements import Variable
from . import staging
from .addition import fit_sum
from .products import store_items
from .reduction import join_bytes
from .requantize import find_requantizer

UNROLL_BUDGET = 192
REPEAT_CYCLES = 5  # for each value of a vector that C prepares

# An operand's values for one word of the output, from a load's opcode and offset.
Load = Callable[[str, int], Variable]
# From the two operands to a word's outputs. Constants are loaded before it is made.
Step = Callable[[Load, Load], list[Variable]]


class Broadcast(Enum):
    NONE = auto()
    VECTOR = auto()  # one value, or one for each channel
    BLOCK = auto()  # several last axes, as an attention mask has
    PIXEL = auto()  # one value for all the channels of each position

    @staticmethod
    def of(other: Tensor, out: Tensor) -> "Broadcast | None":
        if other.size == out.size:
            return Broadcast.NONE
        first = next((axis for axis, length in enumerate(other.shape) if length > 1), len(other.shape))
        axes = len(other.shape) - first
        if other.size == prod(out.shape[len(out.shape) - axes :]):
            if axes <= 1:
                return Broadcast.VECTOR
            return None if other.nbytes % 4 else Broadcast.BLOCK
        is_by_pixel = other.shape[-1] == 1 and other.size * out.shape[-1] == out.size
        return Broadcast.PIXEL if is_by_pixel and out.nbytes // other.size % 4 == 0 else None


@dataclass(frozen=True)
class Operands:
    op: Op
    whole: Tensor
    other: Tensor
    broadcast: Broadcast

    @staticmethod
    def of(op: Op) -> "Operands | None":
        out = op.output
        whole, other = sorted((op.input(0), op.input(1)), key=lambda each: (each.is_constant, -each.size))
        if out.dtype == np.int8 and (other is whole or (other.is_constant and other.size == 1)):
            return None  # a table is faster
        if whole.is_constant or whole.size != out.size or not out.quantization:
            return None
        broadcast = Broadcast.of(other, out)
        return None if broadcast is None else Operands(op, whole, other, broadcast)

    @property
    def repeats(self) -> bool:
        """Whether every row of the output takes all of `other`."""
        return self.broadcast in (Broadcast.VECTOR, Broadcast.BLOCK)

    @property
    def have_zero_points(self) -> bool:
        return any(tensor.zero_point for tensor in (self.whole, self.other, self.op.output))


@dataclass(frozen=True)
class Kernel:
    """A vector is repeated until it fills whole words. With a `gain`, it is also centred and widened."""

    operands: Operands
    prepare: Callable[[Routine], Step]
    gain: int | None = None

    @property
    def _period(self) -> int:
        return lcm(self.operands.other.nbytes, 4)

    @property
    def _growth(self) -> int:
        return 1 if self.gain is None else 2

    def variants(self, target: Target) -> list[Variant]:
        out = self.operands.op.output
        rows = 1 if (axis := row_axis(out)) is None else out.shape[axis]
        heights = (rows, *band_heights(rows, [out.nbytes // rows]))
        return [self._variant(height, rows // height, target) for height in heights]

    def _variant(self, height: int, bands: int, target: Target) -> Variant:
        op, whole, other = self.operands.op, self.operands.whole, self.operands.other
        size = op.output.nbytes // bands
        sweep, code = Sweep(size, size), self._routine(size)
        is_plain = self.gain is None and self._period == other.nbytes
        is_copied = self.operands.repeats and not other.is_constant and not is_plain

        def build() -> Layer:
            layer = Layer()
            second = self._copy_vector(layer) if is_copied else self._second_operand(layer, bands)
            layer.add_code(
                f"{layer.call(code, bands)}({layer.read(whole)}, {second}, {layer.write(op.output)});"
            )
            return layer

        reads = {whole: sweep}
        if not other.is_constant:
            share = other.nbytes // bands
            reads[other] = Sweep(other.nbytes) if self.operands.repeats else Sweep(share, share)
        cycles = (
            bands * (code.cycles(target.core) + staging.BAND_CYCLES)
            + is_copied * self._period * REPEAT_CYCLES
        )
        return Variant(
            op,
            build,
            reads,
            {op.output: sweep},
            int(cycles),
            bands,
            height,
            scratch_bytes=is_copied * self._period * self._growth,
            keeps_scratch=is_copied,
            overlap_period=SAME_ADDRESS,
        )

    def _second_operand(self, layer: Layer, bands: int) -> str:
        other = self.operands.other
        if not other.is_constant:
            return layer.read(other)
        if not self.operands.repeats:
            table = layer.constant(np.resize(other.values, round_up(other.size)))
            return f"{table} + band * {other.size // bands}u"
        values = np.resize(other.values, self._period // other.dtype.itemsize)
        if self.gain is not None:
            wide = values.astype(np.int16) - other.zero_point << self.gain
            values = wide.reshape(-1, 4)[:, staging.QUAD_ORDER]
        return layer.constant(values, bytes_read=self.operands.op.output.nbytes * self._growth)

    def _copy_vector(self, layer: Layer) -> str:
        other = self.operands.other
        value = f"((const int8_t *){layer.read(other)})[i % {other.nbytes}u]"
        copy = f"((int8_t *)scratch)[i] = {value};"
        if self.gain is not None:  # the middle two of each four change places, as in QUAD_ORDER
            place = "(i & ~3u) | (i & 1) << 1 | (i >> 1 & 1)"
            wide = f"(int16_t)(({value} - ({other.zero_point})) * {1 << self.gain})"
            copy = f"((int16_t *)(void *)scratch)[{place}] = {wide};"
        layer.add_code(f"if (band == 0) for (uint32_t i = 0; i < {self._period}; i++) {copy}\nBEGIN_LAYER();")
        return "scratch"

    def _routine(self, size: int) -> Routine:
        code = Routine("multiply" if self.operands.op.kind == "MUL" else "add", UNROLL_BUDGET)
        operands, by_pixel = self.operands, self.operands.broadcast is Broadcast.PIXEL
        first, second = code.source("a"), code.source("b", cold=by_pixel)
        out, item = code.target("out", cold=True), operands.whole.dtype.itemsize
        period = operands.whole.nbytes // operands.other.size if by_pixel else size
        step = self.prepare(code)
        for count, length in staging.blocks_of(size, self._period if operands.repeats else period):
            with code.repeat(count):
                loads = _at(code, first), _one_value(code, second, item) if by_pixel else _at(code, second)
                with code.repeat(length // 4):
                    values = step(*loads)
                    word = join_bytes(code, values) if item == 1 else code.do("pkhbt", *values)
                    code.store("str", word, out)
                    code.advance(first, 4)
                    code.advance(second, 0 if by_pixel else 4 * self._growth)
                    code.advance(out, 4)
                if length % 4:
                    store_items(code, step(*loads)[: length % 4 // item], item, out, 0, item)
                rewind = -length // 4 * 4 * self._growth * operands.repeats
                code.advance(second, item if by_pixel else rewind)
        return code


def _at(code: Routine, pointer: Variable) -> Load:
    return lambda opcode, offset: code.do(opcode, pointer, n=offset)


def _one_value(code: Routine, pointer: Variable, item: int) -> Load:
    """The value at `pointer` stands for all, and a word is full of it."""
    value = code.do("ldrb" if item == 1 else "ldrsh", pointer)
    half = code.do("orr_lsl", value, value, n=8) if item == 1 else value
    word = code.do("pkhbt", half, half)
    return lambda opcode, _: word if opcode == "ldr" else value


def byte_sum(operands: Operands) -> Kernel | None:
    if (line := fit_sum(operands.op)) is None:
        return None
    swapped = operands.whole is not operands.op.input(0)

    def prepare(code: Routine) -> Step:
        factors = [code.number(factor) for factor in (line.factors[::-1] if swapped else line.factors)]
        offset, high_bytes = code.number(line.offset), code.number(0xFF00FF00)

        def step(*loads: Load) -> list[Variable]:
            sums = [offset] * 4
            for load, factor in zip(loads, factors, strict=True):
                word = load("ldr", 0)
                even, odd = code.do("and_lsl", high_bytes, word, n=8), code.do("and", high_bytes, word)
                for index, (half, values) in enumerate((("b", even), ("b", odd), ("t", even), ("t", odd))):
                    sums[index] = code.do(f"smlaw{half}", factor, values, sums[index])
            return [line.clamp.apply(code, total, line.shift) for total in sums]

        return step

    return Kernel(operands, prepare)


def byte_product(operands: Operands) -> Kernel | None:
    scale, gain = product_requantization(operands.op), int(operands.broadcast is Broadcast.VECTOR)
    ends = np.outer(*(np.array([-128, 127]) - each.zero_point for each in (operands.whole, operands.other)))
    scaling = Scaling.of_one(scale, 0, ends.min(), ends.max())
    if (requantizer := find_requantizer(scaling, gain)) is None:
        return None

    def prepare(code: Routine) -> Step:
        seed = code.number(int(requantizer.seeds[0]))
        parameters = [code.number(int(word)) for word in requantizer.parameters[0]]
        centres = [staging.zero_pair(code, -each.zero_point) for each in (operands.whole, operands.other)]

        def centred(load: Load, centre: Variable) -> list[Variable]:
            word = load("ldr", 0)
            return [code.do(widen, centre, word) for widen in ("sxtab16", "sxtab16_odd")]

        def step(first: Load, second: Load) -> list[Variable]:
            left = centred(first, centres[0])
            right = [second("ldr", at) for at in (0, 4)] if gain else centred(second, centres[1])
            factors = [(half * 2, a, b) for half in "bt" for a, b in zip(left, right, strict=True)]
            if requantizer.seeds[0]:
                sums = [code.do(f"smla{halves}", a, b, seed) for halves, a, b in factors]
            else:  # which frees a register
                sums = [code.do(f"smul{halves}", a, b) for halves, a, b in factors]
            return [requantizer.apply_loaded(code, [total], parameters, gain)[0] for total in sums]

        return step

    return Kernel(operands, prepare, gain or None)
