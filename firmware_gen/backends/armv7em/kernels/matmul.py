"""A vector of halfwords times a matrix that is not packed, because it need not be constant."""

from collections.abc import Callable, Iterator

from ..asm.routine import Routine
from ..asm.statements import Variable
from .staging import QUAD_ORDER, blocks_of
from .vector_products import store_sums

COLUMNS = 4  # in a block
DOT_ORDER = QUAD_ORDER  # in which `dot_products` takes each four values of its vector
LONG_COLUMNS = 3  # in a block, where each has two sums
PIECE_TERMS = 256  # products of a byte and a halfword that always fit 32 bits


def _widener(code: Routine, zero_point: int) -> Callable[[Variable], Iterator[Variable]]:
    """From a word of bytes to its even, then its odd ones as halfwords, less the zero point."""
    if not zero_point:
        return lambda word: (code.do(opcode, word) for opcode in ("sxtb16", "sxtb16_odd"))
    offsets = code.number((-zero_point & 0xFFFF) * 0x10001)
    return lambda word: (code.do(opcode, offsets, word) for opcode in ("sxtab16", "sxtab16_odd"))


def dot_products(length: int, columns: int, zero_point: int) -> Routine:
    """A vector times each of `columns` rows of bytes."""
    code = Routine("dot_products", unroll_budget=192)
    vector, matrix, out = code.source("vector"), code.source("matrix"), code.target("sums", cold=True)
    widen = _widener(code, zero_point)
    for count, width in blocks_of(columns, _within_reach(COLUMNS, length)):
        with code.repeat(count):
            sums = [code.number(0) for _ in range(width)]
            with code.repeat(length // 4):
                halves = code.do("ldr", vector), code.do("ldr", vector, n=4)
                for lane, total in enumerate(sums):
                    for half, values in zip(
                        halves, widen(code.do("ldr", matrix, n=lane * length)), strict=True
                    ):
                        code.update(total, "smlad", half, values, total)
                code.advance(vector, 8)
                code.advance(matrix, 4)
            code.advance(vector, -2 * length)
            code.advance(matrix, (width - 1) * length)
            store_sums(code, sums, out)
    return code


def long_dot_products(length: int, columns: int) -> Routine:
    """A vector times each of `columns` rows of halfwords. The sums are [column, piece, low or high byte].

    One sum takes the vector's high bytes. The other takes whole values and wraps, but the low bytes' share,
    which is their difference, fits a word.
    """
    code, pieces = Routine("long_dot_products", unroll_budget=192), -(-length // PIECE_TERMS)
    vector, matrix, out = code.source("vector"), code.source("matrix"), code.target("sums", cold=True)

    def piece(terms: int, width: int) -> None:
        sums = [(code.number(0), code.number(0)) for _ in range(width)]
        with code.repeat(terms // 2):
            values = code.do("ldr", vector)
            high_bytes = code.do("sxtb16_odd", values)
            for lane, (whole, high) in enumerate(sums):
                factors = code.do("ldr", matrix, n=2 * lane * length)
                code.update(whole, "smlad", values, factors, whole)
                code.update(high, "smlad", high_bytes, factors, high)
            code.advance(vector, 4)
            code.advance(matrix, 4)
        for lane, (whole, high) in enumerate(sums):
            code.store("str", code.do("sub_lsl", whole, high, n=8), out, 8 * lane * pieces)
            code.store("str", high, out, 8 * lane * pieces + 4)
        code.advance(out, 8)

    for count, width in blocks_of(columns, _within_reach(LONG_COLUMNS, 2 * length)):
        with code.repeat(count):
            for repeats, terms in blocks_of(length, PIECE_TERMS):
                with code.repeat(repeats):
                    piece(terms, width)
            code.advance(vector, -2 * length)
            code.advance(matrix, 2 * (width - 1) * length)
            code.advance(out, 8 * (width - 1) * pieces)
    return code


def _within_reach(rows: int, row_bytes: int) -> int:
    """At most `rows`, and as many as a load's offset reaches."""
    return max(min(rows, 2048 // row_bytes), 1)


def scaled_rows(terms: int, columns: int, zero_point: int) -> Routine:
    """The sum of the rows of a matrix of bytes, each times its term of a vector."""
    code = Routine("scaled_rows", unroll_budget=192)
    vector, matrix, out = code.source("vector"), code.source("matrix"), code.target("sums", cold=True)
    widen = _widener(code, zero_point)
    with code.repeat(columns // 4):
        sums = [code.number(0) for _ in range(4)]
        for count, halves in filter(all, ((terms // 2, "bt"), (terms % 2, "b"))):
            with code.repeat(count):
                factors = code.do("ldr", vector)
                for half in halves:
                    for lane, values in enumerate(widen(code.do("ldr", matrix))):
                        code.update(sums[lane], f"smla{half}b", factors, values, sums[lane])
                        code.update(sums[lane + 2], f"smla{half}t", factors, values, sums[lane + 2])
                    code.advance(matrix, columns)
                code.advance(vector, 2 * len(halves))
        code.advance(vector, -2 * terms)
        code.advance(matrix, 4 - terms * columns)
        store_sums(code, sums, out)
    return code
