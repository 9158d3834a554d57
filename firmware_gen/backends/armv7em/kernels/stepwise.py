"""ADD, SUB and MUL in TFLite's own steps: of int16 values, and of int8 ones that nothing shorter fits."""

from collections.abc import Callable, Iterator

from .....convert.graph.fixed_point import Multiplier
from .....convert.graph.ir import Tensor
from .....convert.graph.operators.arithmetic import product_requantization
from .....convert.graph.operators.weighted import reach
from .....convert.graph.requantization import Requantization, addition, adds_plainly
from ..asm.routine import Routine
from ..asm.statements import Variable
from .any_sums import offset_and_clamp, step_parameters, take_steps
from .broadcasts import Kernel, Operands, Reader, Step
from .requantize import Clamp

LONGEST_SHIFT = 30
_HALF = 1 << 30  # as a mantissa

Scale = Callable[[Variable], Variable]


def stepwise_product(operands: Operands) -> Kernel:
    tensors = operands.larger, operands.other
    in_words = operands.op.output.dtype.itemsize == 2  # int16 values have no zero point to take off

    def prepare(code: Routine) -> Step:
        scale, bound = product_requantization(operands.op), reach(tensors[0]) * reach(tensors[1])
        finish = _finishing(code, scale, operands.op.output, bound)

        def step(first: Reader, second: Reader, count: int) -> list[Variable]:
            if in_words:
                a, b = first.word(count), second.word(count)
                return [finish(code.do(f"smul{half}{half}", a, b)) for half in "bt"]
            return [
                finish(code.do("mul", _centred(first, at, tensors[0]), _centred(second, at, tensors[1])))
                for at in range(count)
            ]

        return step

    return Kernel(operands, prepare)


def stepwise_sum(operands: Operands) -> Kernel:
    op, plan = operands.op, addition(operands.op)
    tensors = op.input(0), op.input(1)
    bounds = [reach(tensor) << plan.left_shift for tensor in tensors]

    def term(code: Routine, index: int) -> Callable[[Reader, int], Variable]:
        multiplier = plan.multipliers[index]
        if adds_plainly(op):
            return Reader.value
        if (multiplier.mantissa, multiplier.shift) == (_HALF, 0):  # as the coarser input's always is
            return lambda reader, at: code.do(
                "lsl_n", _centred(reader, at, tensors[index]), n=plan.left_shift - 1
            )
        scale = _scaling(code, multiplier, bounds[index])
        return lambda reader, at: scale(
            code.do("lsl_n", _centred(reader, at, tensors[index]), n=plan.left_shift)
        )

    def prepare(code: Routine) -> Step:
        terms, clamp = [term(code, index) for index in (0, 1)], _clamp(plan.output, op.output)

        def saturated(total: Variable) -> Variable:
            return clamp.apply(code, code.add_number(total, -clamp.origin), 0)

        finish = saturated if adds_plainly(op) else _finishing(code, plan.output, op.output, sum(bounds) // 2)

        def step(first: Reader, second: Reader, count: int) -> list[Variable]:
            a, b = (second, first) if operands.is_swapped else (first, second)
            return [finish(code.do(op.kind.lower(), terms[0](a, at), terms[1](b, at))) for at in range(count)]

        return step

    return Kernel(operands, prepare)


def halfword_sum(operands: Operands) -> Kernel | None:
    """For int16 inputs of two scales. The coarser is only shifted, and the finer has room to be doubled."""
    op, plan = operands.op, addition(operands.op)
    fine = int(op.input(1).scale < op.input(0).scale)
    mantissa, shift = map(int, plan.multipliers[fine])
    if adds_plainly(op) or not 1 <= -shift <= LONGEST_SHIFT or mantissa < _HALF:
        return None
    is_negated = [False, op.kind == "SUB"]
    factor = (-1 if is_negated[1 - fine] else 1) << plan.left_shift - 1

    def prepare(code: Routine) -> Step:
        factors, multiplier = code.number((factor & 0xFFFF) * 0x10001), code.number(mantissa)
        half, finish = code.number(1 << -shift - 1), _finishing(code, plan.output, op.output, _HALF)

        def step(first: Reader, second: Reader, count: int) -> Iterator[Variable]:
            coarser, finer = (first, second) if fine != operands.is_swapped else (second, first)
            word = coarser.word(count)
            for at in range(count):
                value = code.do("lsl_n", finer.value(at), n=plan.left_shift + 1)
                scaled = code.do("add_asr", code.do("smmlar", value, multiplier, half), value, n=31)
                term = code.do(("smulbb", "smultt")[at], word, factors)
                yield finish(code.do("sub_asr" if is_negated[fine] else "add_asr", term, scaled, n=-shift))

        return step

    return Kernel(operands, prepare)


def _centred(reader: Reader, index: int, tensor: Tensor) -> Variable:
    return reader.code.add_number(reader.value(index), -tensor.zero_point)


def _clamp(scale: Requantization, output: Tensor) -> Clamp:
    return Clamp(scale.low, scale.high, 8 * output.dtype.itemsize)


def _finishing(code: Routine, scale: Requantization, output: Tensor, bound: int) -> Scale:
    """To an output, from a value of at most `bound` in size."""
    clamp, right = _clamp(scale, output), -int(scale.multiplier.shift)
    if rounded := _short_steps(code, scale.multiplier, bound, scale.zero_point - clamp.origin):
        return lambda value: clamp.apply(code, rounded(value), right)
    scaled = _scaling(code, scale.multiplier, bound)
    return lambda value: offset_and_clamp(code, scaled(value), scale.zero_point, clamp)


def _scaling(code: Routine, multiplier: Multiplier, bound: int) -> Scale:
    if rounded := _short_steps(code, multiplier, bound, 0):
        return lambda value: code.do("asr_n", rounded(value), n=-int(multiplier.shift))
    parameters = [code.number(int(word)) for word in step_parameters(multiplier)[0]]
    return lambda value: take_steps(code, value, parameters)


def _short_steps(code: Routine, multiplier: Multiplier, bound: int, level: int) -> Scale | None:
    """All but the last shift, after which `level` is added too. None if 32 bits might not do."""
    right, mantissa = -int(multiplier.shift), int(multiplier.mantissa)
    if (
        not 1 <= right <= LONGEST_SHIFT
        or mantissa < _HALF
        or bound > _HALF
        or abs(level) << right >= _HALF // 2
    ):
        return None
    doubled, offset = code.number(2 * mantissa), code.number((1 << right - 1) + (level << right))

    def rounded(value: Variable) -> Variable:
        # The doubled mantissa wraps to 2**32 less, which adding the value itself makes good.
        scaled = code.do("smmlar", value, doubled, code.do("add", value, offset))
        return code.do("add_asr", scaled, value, n=31)

    return rounded
