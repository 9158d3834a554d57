"""The loops of ADD, SUB and MUL, over operands that broadcast in any way. The arithmetic is a `Step`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import islice
from math import lcm

import numpy as np

from .....convert.graph.ir import Op, Tensor
from ....layer import SAME_ADDRESS, Layer, Sweep, Variant, round_up
from ....lowering import band_heights, row_axis
from ....strides import Axis, broadcast_axes
from ....targets.target import Target
from ..asm.routine import Routine
from ..asm.statements import Variable
from . import staging
from .float_products import store_activated
from .products import join_bytes, store_items

UNROLL_BUDGET = 192
REPEAT_CYCLES = 5  # for each value of a vector that C prepares
STEP_VALUES = {1: 4, 2: 2, 4: 8}  # by a value's bytes: a word of integers, or enough floats to hide latencies


class Reader:
    """An operand along the innermost loop. One that does not move there has one value for all."""

    def __init__(self, code: Routine, pointer: Variable, item: int, moves: bool, is_aligned: bool) -> None:
        self.code, self.pointer, self.item = code, pointer, item
        self.moves, self.is_aligned = moves, is_aligned
        self._held: tuple[Variable, Variable] | None = None
        if not moves and item < 4:
            value, half = self._load(0), code.do("ldrb", pointer)
            half = code.do("orr_lsl", half, half, n=8) if item == 1 else value
            self._held = value, code.do("pkhbt", half, half)

    def value(self, index: int) -> Variable:
        return self._held[0] if self._held else self._load(index)

    def word(self, count: int) -> Variable:
        """Of integers. Only its first `count` values mean anything."""
        if self._held:
            return self._held[1]
        if self.is_aligned:
            return self.code.do("ldr", self.pointer)
        if self.item == 2:
            return self.code.do("pkhbt", self._load(0), self._load(1)) if count > 1 else self._load(0)
        word = self.code.do("ldrb", self.pointer)
        for index in range(1, count):
            word = self.code.do("orr_lsl", word, self.code.do("ldrb", self.pointer, n=index), n=8 * index)
        return word

    def _load(self, index: int) -> Variable:
        return self.code.do("ldrsb" if self.item == 1 else "ldrsh", self.pointer, n=index * self.item)


# From the two operands to so many outputs. Floats are stored as they come.
Step = Callable[[Reader, Reader, int], Iterable[Variable]]


@dataclass(frozen=True)
class Operands:
    op: Op
    larger: Tensor
    other: Tensor

    @staticmethod
    def of(op: Op) -> "Operands | None":
        larger, other = sorted((op.input(0), op.input(1)), key=lambda each: (-each.size, each.is_constant))
        is_alone = other is larger or (other.is_constant and other.size == 1)
        if op.output.dtype == np.int8 and is_alone and not (larger.is_constant or larger.is_variable):
            return None  # a table is faster
        return Operands(op, larger, other)

    @property
    def is_swapped(self) -> bool:
        return self.larger is not self.op.input(0)

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.larger.shape, self.other.shape)

    @property
    def has_vector(self) -> bool:
        """Whether `other` alone is broadcast, and is one value or one for each channel."""
        is_alone = self.larger.size == self.op.output.size > self.other.size
        return is_alone and self.other.size in (1, *self.other.shape[-1:])


@dataclass(frozen=True)
class Kernel:
    """A vector is repeated until it fills whole steps. With a `gain`, it is also centred and widened."""

    operands: Operands
    prepare: Callable[[Routine], Step]  # loads the constants
    gain: int | None = None

    @property
    def _item(self) -> int:
        return self.operands.other.dtype.itemsize

    @property
    def _period(self) -> int:
        """In bytes."""
        return round_up(STEP_VALUES[self._item] * self._item, lcm(self.operands.other.nbytes, 4))

    @property
    def _growth(self) -> int:
        return 1 if self.gain is None else 2

    def variants(self, target: Target) -> list[Variant]:
        out = replace(self.operands.op.output, shape=self.operands.shape)
        rows = 1 if (axis := row_axis(out)) is None else out.shape[axis]
        heights = (rows, *band_heights(rows, [out.nbytes // rows]))
        return [self._variant(height, rows // height, target) for height in heights]

    def _band_of(self, tensor: Tensor, bands: int) -> Tensor:
        """A tensor that is broadcast down the rows is whole in each band."""
        out = replace(tensor, shape=self.operands.shape)
        axis, shape = row_axis(out), [1] * (len(out.shape) - len(tensor.shape)) + list(tensor.shape)
        if axis is None or bands == 1 or shape[axis] == 1:
            return tensor
        shape[axis] //= bands
        return replace(tensor, shape=tuple(shape), data=None)

    def _variant(self, height: int, bands: int, target: Target) -> Variant:
        op, larger, other = self.operands.op, self.operands.larger, self.operands.other
        parts = {tensor: self._band_of(tensor, bands) for tensor in (larger, other)}
        sweeps = {
            tensor: Sweep(part.nbytes, part.nbytes * (part.size < tensor.size))
            for tensor, part in parts.items()
        }
        size = op.output.nbytes // bands
        sweeps |= {tensor: Sweep(size, size) for tensor in (larger, other) if tensor.size == op.output.size}
        code = self._routine(
            [(parts[tensor].shape, sweeps[tensor].step * (bands > 1)) for tensor in (larger, other)]
        )
        is_plain = self.gain is None and self._period == other.nbytes
        is_repeated = self.operands.has_vector and not is_plain
        is_copied = is_repeated and not other.is_constant

        def address(layer: Layer, tensor: Tensor) -> str:
            if not tensor.is_constant:
                return layer.read(tensor)
            values = np.resize(tensor.values, round_up(tensor.size))
            table = layer.constant(values, bytes_read=max(values.nbytes, op.output.nbytes))
            return f"{table} + band * {sweeps[tensor].step // self._item}u"

        def build() -> Layer:
            layer = Layer()
            second = self._repeated_vector(layer) if is_repeated else address(layer, other)
            arguments = f"{address(layer, larger)}, {second}, {layer.write(op.output)}"
            layer.add_code(f"{layer.call(code, bands)}({arguments});")
            return layer

        cycles = bands * (code.cycles(target.core) + staging.BAND_CYCLES)
        return Variant(
            op,
            build,
            {tensor: sweep for tensor, sweep in sweeps.items() if not tensor.is_constant},
            {op.output: Sweep(size, size)},
            int(cycles + is_copied * self._period * REPEAT_CYCLES),
            bands,
            height,
            scratch_bytes=is_copied * self._period * self._growth,
            keeps_scratch=is_copied,
            overlap_period=SAME_ADDRESS,
        )

    def _repeated_vector(self, layer: Layer) -> str:
        other = self.operands.other
        if other.is_constant:
            values = np.resize(other.values, self._period // self._item)
            if self.gain is not None:
                wide = values.astype(np.int16) - other.zero_point << self.gain
                values = wide.reshape(-1, 4)[:, staging.QUAD_ORDER]
            return layer.constant(values, bytes_read=self.operands.op.output.nbytes * self._growth)
        value = f"((const int8_t *){layer.read(other)})[i % {other.nbytes}u]"
        copy = f"((int8_t *)scratch)[i] = {value};"
        if self.gain is not None:  # the middle two of each four change places, as in QUAD_ORDER
            place = "(i & ~3u) | (i & 1) << 1 | (i >> 1 & 1)"
            wide = f"(int16_t)(({value} - ({other.zero_point})) * {1 << self.gain})"
            copy = f"((int16_t *)(void *)scratch)[{place}] = {wide};"
        layer.add_code(f"if (band == 0) for (uint32_t i = 0; i < {self._period}; i++) {copy}\nBEGIN_LAYER();")
        return "scratch"

    def _loops(self, shapes: list[tuple[int, ...]]) -> list[list[Axis]]:
        """Nests that follow each other, with the strides of both operands and of the output."""
        shape = np.broadcast_shapes(*shapes)
        if not self.operands.has_vector:
            return [broadcast_axes(shape, [*shapes, shape])]
        blocks = staging.blocks_of(int(np.prod(shape)), self._period // self._item)
        return [[Axis(count, (size, 0, size)), Axis(size, (1, self._growth, 1))] for count, size in blocks]

    def _routine(self, bands: list[tuple[tuple[int, ...], int]]) -> Routine:
        """`bands` has each operand's shape in a band, and its bytes from one band to the next."""
        code, item = (
            Routine("multiply" if self.operands.op.kind == "MUL" else "add", UNROLL_BUDGET),
            self._item,
        )
        nests = self._loops([shape for shape, _ in bands])
        *outer, row = nests[0]
        pointers = [
            code.source(name, cold=not stride) for name, stride in zip("ab", row.strides, strict=False)
        ]
        pointers.append(code.target("out", cold=True))
        aligned = [
            start % 4 == 0 and all(axis.count == 1 or axis.strides[at] * item % 4 == 0 for axis in outer)
            for at, start in enumerate((*(step for _, step in bands), 0))
        ]
        step = self.prepare(code)

        def advance(axis: Axis, turns: int) -> None:
            for pointer, stride in zip(pointers, axis.strides, strict=True):
                code.advance(pointer, turns * stride * item)

        def walk(axis: Axis, *inner: Axis) -> None:
            if inner:
                with code.repeat(axis.count):
                    walk(*inner)
                    advance(inner[0], -inner[0].count)
                    advance(axis, 1)
                return
            first, second = (
                Reader(code, pointers[at], item, axis.strides[at] > 0, aligned[at]) for at in (0, 1)
            )
            for turns, count in staging.blocks_of(axis.count, STEP_VALUES[item]):
                with code.repeat(turns):
                    self._store(code, islice(step(first, second, count), count), pointers[2], aligned[2])
                    advance(axis, count)

        for nest in nests:
            walk(*nest)
        return code

    def _store(self, code: Routine, results: Iterable[Variable], out: Variable, is_aligned: bool) -> None:
        if self._item == 4:
            activation = self.operands.op.option("fused_activation_function")
            return store_activated(
                code, activation, ((value, (out, 4 * at)) for at, value in enumerate(results))
            )
        values = list(results)
        if is_aligned and len(values) * self._item == 4:
            code.store("str", join_bytes(code, values) if self._item == 1 else code.do("pkhbt", *values), out)
        else:
            store_items(code, values, self._item, out, 0, self._item)
