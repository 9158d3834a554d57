"""The arithmetic of ADD, SUB and MUL: of int8 values a word at a time, and of floats."""

from collections.abc import Iterator

import numpy as np

from .....convert.graph.operators.arithmetic import product_requantization
from ....staircase import Scaling
from ..asm.routine import Routine
from ..asm.statements import Variable
from . import staging
from .addition import fit_sum
from .broadcasts import Kernel, Operands, Reader, Step
from .requantize import find_requantizer

STORE_LAG = 3  # floats


def float_arithmetic(operands: Operands) -> Kernel:
    def prepare(code: Routine) -> Step:
        def step(first: Reader, second: Reader, count: int) -> Iterator[Variable]:
            """Float instructions keep their order, so each stage is written some values behind the last."""
            left, right = (second, first) if operands.is_swapped else (first, second)
            s, opcode = code.float_register, f"v{operands.op.kind.lower()}"
            for index in range(count + STORE_LAG):
                if index < count:
                    code.set_float(index, "vldr", left.pointer, n=4 * index * left.moves)
                if 0 < index <= count:
                    code.set_float(index - 1, opcode, s(index - 1), s(count + index - 1))
                if index < count:
                    code.set_float(count + index, "vldr", right.pointer, n=4 * index * right.moves)
                if index >= STORE_LAG:
                    yield s(index - STORE_LAG)

        return step

    return Kernel(operands, prepare)


def byte_sum(operands: Operands) -> Kernel | None:
    if (line := fit_sum(operands.op)) is None:
        return None

    def prepare(code: Routine) -> Step:
        factors = [
            code.number(factor) for factor in (line.factors[::-1] if operands.is_swapped else line.factors)
        ]
        offset, high_bytes = code.number(line.offset), code.number(0xFF00FF00)

        def step(first: Reader, second: Reader, count: int) -> list[Variable]:
            sums = [offset] * 4
            for reader, factor in zip((first, second), factors, strict=True):
                word = reader.word(count)
                even, odd = code.do("and_lsl", high_bytes, word, n=8), code.do("and", high_bytes, word)
                for index, (half, values) in enumerate((("b", even), ("b", odd), ("t", even), ("t", odd))):
                    sums[index] = code.do(f"smlaw{half}", factor, values, sums[index])
            return [line.clamp.apply(code, total, line.shift) for total in sums]

        return step

    return Kernel(operands, prepare)


def byte_product(operands: Operands) -> Kernel | None:
    scale, gain = product_requantization(operands.op), int(operands.has_vector)
    ends = np.outer(*(np.array([-128, 127]) - each.zero_point for each in (operands.larger, operands.other)))
    scaling = Scaling.of_one(scale, 0, ends.min(), ends.max())
    if (requantizer := find_requantizer(scaling, gain)) is None:
        return None

    def prepare(code: Routine) -> Step:
        seed = code.number(int(requantizer.seeds[0]))
        parameters = [code.number(int(word)) for word in requantizer.parameters[0]]
        centres = [staging.zero_pair(code, -each.zero_point) for each in (operands.larger, operands.other)]

        def centred(word: Variable, centre: Variable) -> list[Variable]:
            return [code.do(widen, centre, word) for widen in ("sxtab16", "sxtab16_odd")]

        def step(first: Reader, second: Reader, count: int) -> list[Variable]:
            left = centred(first.word(count), centres[0])
            if gain:
                right = [code.do("ldr", second.pointer, n=at) for at in (0, 4)]
            else:
                right = centred(second.word(count), centres[1])
            factors = [(half * 2, a, b) for half in "bt" for a, b in zip(left, right, strict=True)]
            if requantizer.seeds[0]:
                sums = [code.do(f"smla{halves}", a, b, seed) for halves, a, b in factors]
            else:  # which frees a register
                sums = [code.do(f"smul{halves}", a, b) for halves, a, b in factors]
            return [requantizer.apply_loaded(code, [total], parameters, gain)[0] for total in sums]

        return step

    return Kernel(operands, prepare, gain or None)
