"""Winograd's transforms in integers, and linear combinations as shifts and additions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, reduce
from math import prod

import numpy as np

from ..asm.routine import Routine
from ..asm.statements import Variable

# As (numerator, denominator): zero, infinity, then pairs of opposite sign.
POINTS = ((0, 1), (1, 0), (1, 1), (-1, 1), (2, 1), (-2, 1), (1, 2), (-1, 2))
LOW_SIGN = 0x8000

Terms = Sequence[tuple[int, Variable]]


@dataclass(frozen=True)
class Transforms:
    """F(m, r): outputs.T @ (factors * (weights @ taps) * (inputs @ values)) is 2**gain times m outputs.

    That holds modulo 2**32, in which the odd part of each denominator has an inverse.
    """

    inputs: np.ndarray  # [point, m + r - 1]
    weights: np.ndarray  # [point, r]
    outputs: np.ndarray  # [point, m]
    factors: tuple[int, ...]
    gain: int

    @property
    def distinct_factors(self) -> list[int]:
        """Those of zero and infinity, then one for each pair of points."""
        return [*self.factors[:2], *self.factors[2::2]]

    def growth(self) -> tuple[int, int]:
        """How many times larger a transformed input, and a transformed weight, can be."""
        return int(abs(self.inputs).sum(1).max()), int(abs(self.weights).sum(1).max())


@cache
def transforms(outputs: int, taps: int) -> Transforms:
    """Toom and Cook's product of two polynomials, transposed: its rows of inputs are Lagrange's basis."""
    points = POINTS[: outputs + taps - 1]
    rows, scales = [], []
    for a, b in points:
        others = [point for point in points if point != (a, b)]
        row = reduce(np.convolve, [np.array([-p, q]) for p, q in others])
        sign = int(np.sign(row[row != 0][-1]))
        rows.append(sign * row)
        scales.append(Fraction(sign, prod(q * a - p * b for p, q in others)))
    for plus in range(2, len(points), 2):  # a pair differs only in the sign of its odd columns
        rows[plus + 1], scales[plus + 1] = rows[plus] * (-1) ** np.arange(len(points)), scales[plus]
    gain = max((scale.denominator & -scale.denominator).bit_length() - 1 for scale in scales)
    odd = [scale * 2**gain for scale in scales]
    factors = tuple(scale.numerator * pow(scale.denominator, -1, 1 << 32) % (1 << 32) for scale in odd)

    def powers(count: int) -> np.ndarray:
        return np.array([[a**k * b ** (count - 1 - k) for k in range(count)] for a, b in points])

    return Transforms(np.array(rows), powers(taps), powers(outputs), factors, gain)


def transform_halves(
    code: Routine,
    matrix: np.ndarray,
    values: Sequence[Variable],
    biases: int | Sequence[int],
    put: Callable[[int, Variable], None],
    as_numbers: bool = False,
) -> None:
    """Apply a matrix of `Transforms` to two halfwords at once, with plain 32-bit arithmetic.

    Each value is low + its bias + 65536 * high as a number. A result is made with a bias of 0x8000, which
    keeps a negative low half from borrowing, and flipping that bit then leaves two signed halfwords.
    Results `as_numbers` have no bias, and are for another transform to take.
    """
    constants = (0 if as_numbers else LOW_SIGN) - (matrix * np.asarray(biases)).sum(1)

    def part(row: int, columns: slice) -> list[tuple[int, Variable]]:
        return list(zip(matrix[row, columns].tolist(), values[columns], strict=True))

    def finish(row: int, total: Variable) -> None:
        put(row, total if as_numbers else code.do("eor_n", total, n=LOW_SIGN))

    for row in (0, 1):
        finish(row, code.add_number(combine(code, part(row, slice(None))), int(constants[row])))
    for row in range(2, len(matrix), 2):
        plus, minus = constants[row : row + 2].tolist()
        even = code.add_number(combine(code, part(row, slice(0, None, 2))), (plus + minus) // 2)
        odd_terms = part(row, slice(1, None, 2))
        common = 1 if plus != minus else int(np.gcd.reduce(matrix[row, 1::2]))
        odd = combine(code, [(factor // common, value) for factor, value in odd_terms])
        odd = code.add_number(odd, (plus - minus) // 2)
        for index, sign in ((row, 1), (row + 1, -1)):
            finish(index, combine(code, [(1, even), (sign * common, odd)]))


def transform_products(
    code: Routine,
    matrices: Transforms,
    product: Callable[[int], Variable],
    factor: Callable[[int], Variable],
    count: int,
    seed: Callable[[], Variable] | None = None,
) -> list[Variable]:
    """The first `count` outputs, from each point's product. `factor` gives one of `distinct_factors`.

    The points 1 and -1 reach each output once, and so carry the seed.
    """
    points, height = matrices.outputs.shape
    totals: list[Variable] = []
    for point in range(2, points, 2):
        plus, minus = product(point), product(point + 1)
        parts = [code.do("add", plus, minus), code.do("sub", plus, minus)]
        start = seed() if seed and not totals else None
        if matrices.factors[point] == 1:
            parts = [code.do("add", part, start) if start else part for part in parts]
        else:
            scale = factor(1 + point // 2)
            parts = [code.do("mla", x, scale, start) if start else code.do("mul", x, scale) for x in parts]
        if totals:
            weights = matrices.outputs[point].tolist()
            totals = [combine(code, [(1, totals[at]), (weights[at], parts[at % 2])]) for at in range(count)]
        else:
            totals = [parts[at % 2] for at in range(count)]
    for point, at in ((0, 0), (1, height - 1)):
        if at < count and (small := matrices.factors[point]).bit_count() == 1:
            totals[at] = combine(code, [(1, totals[at]), (small, product(point))])
        elif at < count:
            totals[at] = code.do("mla", product(point), factor(point), totals[at])
    return totals


def combine(code: Routine, terms: Terms) -> Variable:
    """The sum of small integers times values. Values with one factor are added before they are scaled."""
    by_size: dict[int, list[tuple[int, Variable]]] = {}
    for factor, value in sorted(terms, key=lambda term: term[0] < 0):
        if factor:
            by_size.setdefault(abs(factor), []).append((factor, value))
    pieces = []
    for (factor, total), *others in by_size.values():
        for other, value in others:
            total = code.do("add" if other == factor else "sub", total, value)
        pieces += [(sign, shift, total) for sign, shift in _signed_bits(factor)]
    pieces.sort(key=lambda piece: (piece[0] < 0, piece[1]))
    sign, shift, total = pieces[0]
    if sign < 0:
        total = code.number(0)
    else:
        total, pieces = code.do("lsl_n", total, n=shift) if shift else total, pieces[1:]
    for sign, shift, value in pieces:
        total = code.do(("add" if sign > 0 else "sub") + ("_lsl" if shift else ""), total, value, n=shift)
    return total


def _signed_bits(number: int) -> Iterator[tuple[int, int]]:
    """The fewest (sign, exponent) whose powers of two add up to `number`."""
    exponent = 0
    while number:
        if number % 2:
            sign = 2 - number % 4
            yield sign, exponent
            number -= sign
        number, exponent = number // 2, exponent + 1
