"""ADD, SUB and MUL of int16 tensors, in TFLite's own steps."""

from collections.abc import Callable

from .....convert.graph.fixed_point import Multiplier
from .....convert.graph.operators.arithmetic import product_requantization
from .....convert.graph.requantization import addition, adds_plainly
from ..asm.routine import Routine
from ..asm.statements import Variable
from .binary import Kernel, Load, Operands, Step
from .requantize import Clamp

LONGEST_SHIFT = 30
_HALF = 1 << 30  # as a mantissa


def wide_product(operands: Operands) -> Kernel | None:
    scale = product_requantization(operands.op)
    clamp = Clamp(scale.low, scale.high, 16)
    if operands.have_zero_points or not _can_round(scale.multiplier, clamp):
        return None

    def prepare(code: Routine) -> Step:
        finish = _rounding(code, scale.multiplier, clamp)

        def step(*loads: Load) -> list[Variable]:
            a, b = (load("ldr", 0) for load in loads)
            return [finish(code.do(f"smul{half}{half}", a, b)) for half in "bt"]

        return step

    return Kernel(operands, prepare)


def wide_sum(operands: Operands) -> Kernel | None:
    op, plan = operands.op, addition(operands.op)
    clamp = Clamp(plan.output.low, plan.output.high, 16)
    if operands.have_zero_points or adds_plainly(op) or not _can_round(plan.output.multiplier, clamp):
        return None
    if not all(_is_half(each) or _can_round(each, None) for each in plan.multipliers):
        return None

    def scaling(code: Routine, multiplier: Multiplier) -> Callable[[Variable], Variable]:
        if _is_half(multiplier):  # as the coarser input's always is
            return lambda value: code.do("lsl_n", value, n=plan.left_shift - 1)
        rounded = _rounding(code, multiplier, None)
        return lambda value: rounded(code.do("lsl_n", value, n=plan.left_shift))

    def prepare(code: Routine) -> Step:
        scalings = [scaling(code, multiplier) for multiplier in plan.multipliers]
        finish = _rounding(code, plan.output.multiplier, clamp)

        def step(*loads: Load) -> list[Variable]:
            in_order = loads if operands.whole is op.input(0) else loads[::-1]
            results = []
            for at in (0, 2):
                terms = [scale(load("ldrsh", at)) for scale, load in zip(scalings, in_order, strict=True)]
                results.append(finish(code.do(op.kind.lower(), *terms)))
            return results

        return step

    return Kernel(operands, prepare)


def _is_half(multiplier: Multiplier) -> bool:
    return (multiplier.mantissa, multiplier.shift) == (_HALF, 0)


def _can_round(multiplier: Multiplier, clamp: Clamp | None) -> bool:
    """Values of at most 2**30 in size stay within 32 bits on the way."""
    right, origin = -int(multiplier.shift), clamp.origin if clamp else 0
    return (
        1 <= right <= LONGEST_SHIFT
        and int(multiplier.mantissa) >= _HALF
        and abs(origin) << right < _HALF // 2
    )


def _rounding(code: Routine, multiplier: Multiplier, clamp: Clamp | None) -> Callable[[Variable], Variable]:
    """Twice the mantissa wraps to 2**32 less, which adding the value itself makes good."""
    right = -int(multiplier.shift)
    doubled = code.number(2 * int(multiplier.mantissa))
    offset = code.number((1 << right - 1) - (clamp.origin << right if clamp else 0))

    def rounded(value: Variable) -> Variable:
        scaled = code.do("smmlar", value, doubled, code.do("add", value, offset))
        scaled = code.do("add_asr", scaled, value, n=31)
        return clamp.apply(code, scaled, right) if clamp else code.do("asr_n", scaled, n=right)

    return rounded
