"""Products of floats from memory, added to sums that stay in the FPU's registers.

On the M7 a multiply-accumulate issues beside no float load, but does beside an integer one. So two factors
are loaded as integers, for nothing, and moved into a pair of float registers in one cycle.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from .....convert.graph.requantization import ACTIVATION_BOUNDS
from ..asm.routine import FLOAT_REGISTERS, Routine
from ..asm.statements import Variable

Factor = tuple[Variable, int]  # a pointer and an offset
Product = tuple[int, Factor, Factor]  # with the register of its sum


def float_bits(value: float) -> int:
    return int(np.float32(value).view(np.uint32))


def clear_sums(code: Routine, count: int) -> None:
    zero = code.number(0)
    for index in range(0, count, 2):
        code.set_float_pair(index, zero, zero)


def multiply_floats(code: Routine, products: Sequence[Product], sums: int, in_pairs: bool) -> None:
    """Factors are loaded as soon as there are registers for them, in the order in which they are needed."""
    pair_of = _pairs(products)
    needed = [(pair_of[a], pair_of[b]) for _, a, b in products]
    last_use = {pair: at for at, pairs in enumerate(needed) for pair in pairs}
    waiting = list(last_use)
    free = list(range(sums + sums % 2, FLOAT_REGISTERS, 2))
    held: dict[tuple[Factor, ...], int] = {}

    def load(pair: tuple[Factor, ...]) -> None:
        held[pair] = first = free.pop()
        if in_pairs and len(pair) == 2:
            code.set_float_pair(first, *(code.do("ldr", pointer, n=offset) for pointer, offset in pair))
            return
        for index, (pointer, offset) in enumerate(pair, first):
            code.set_float(index, "vldr", pointer, n=offset)

    for at, (total, *factors) in enumerate(products):
        while free and waiting:
            load(waiting.pop(0))
        for pair in (pair for pair in needed[at] if pair not in held):
            if not free:  # the pair that is kept longest makes room, and is loaded again
                free.append(held.pop(max((p for p in held if p not in needed[at]), key=last_use.__getitem__)))
            waiting = [each for each in waiting if each != pair]
            load(pair)
        registers = [held[pair_of[factor]] + pair_of[factor].index(factor) for factor in factors]
        code.set_float(total, "vmla", *map(code.float_register, (*registers, total)))
        free += [held.pop(pair) for pair in needed[at] if last_use[pair] == at]


def _pairs(products: Sequence[Product]) -> dict[Factor, tuple[Factor, ...]]:
    """Each factor goes with the one of its side that is needed next."""
    pair_of: dict[Factor, tuple[Factor, ...]] = {}
    for side in ([a for _, a, _ in products], [b for _, _, b in products]):
        factors = list(dict.fromkeys(side))
        pair_of |= {factor: tuple(factors[at - at % 2 :][:2]) for at, factor in enumerate(factors)}
    return pair_of


def store_activated(code: Routine, name: str, results: Iterable[tuple[Variable, Factor]]) -> None:
    activated = activation_of_bits(code, name)
    for value, (pointer, offset) in results:
        if name == "NONE":
            code.store("vstr", value, pointer, offset)
        else:
            code.store("str", activated(code.do("vmov", value)), pointer, offset)


def activation_of_bits(code: Routine, name: str) -> Callable[[Variable], Variable]:
    """The sizes of floats compare as their bits do, and the M4 has no VMAXNM."""
    low, high = ACTIVATION_BOUNDS[name]
    limit = code.number(float_bits(high))

    def activated(bits: Variable) -> Variable:
        if low == 0:
            bits = code.do("bic_asr", bits, bits, n=31)
        if np.isfinite(high):
            excess = code.do("sub", code.do("bic_n", bits, n=1 << 31) if low else bits, limit)
            bits = code.do("sub", bits, code.do("bic_asr", excess, excess, n=31))
        return bits

    return activated
