"""Products whose right side is not plain constant weights: BATCH_MATMUL, and such dense layers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...convert.graph.ir import Op
from ...convert.graph.operators.weighted import reach
from ...convert.graph.requantization import weights_zero_point
from ..backends.armv7em.kernels.matmul import (
    DOT_ORDER,
    PIECE_TERMS,
    dot_products,
    long_dot_products,
    scaled_rows,
)
from ..layer import Layer, c_type, round_up
from ..lowering import lowering
from ..strides import Axis, broadcast_axes
from .c_code import add_statements, loop, nest, offset, plus, times, unrolled
from .scaling import centred, finisher

TRANSPOSING_PAYS_FROM = 8  # rows that meet one right side
FEWEST_PRODUCTS = 24  # in a call of the int16 kernel


@dataclass(frozen=True)
class Matmul:
    """For each batch, [rows, terms] times [terms, columns]."""

    op: Op
    batches: list[Axis]  # strides count matrices: of the left side, the right side and the output
    rows: int
    terms: int
    columns: int
    left_transposed: bool
    right_transposed: bool  # stored as [columns, terms]

    @staticmethod
    def of(op: Op) -> "Matmul":
        left, right = op.input(0).shape, op.input(1).shape
        if op.kind == "FULLY_CONNECTED":
            return Matmul(op, [], op.input().size // right[1], right[1], right[0], False, True)
        batch = np.broadcast_shapes(left[:-2], right[:-2])
        rows, terms = left[:-3:-1] if op.option("adj_x") else left[-2:]
        columns = right[-2 if op.option("adj_y") else -1]
        batches = broadcast_axes(batch, [left[:-2], right[:-2], batch])
        return Matmul(
            op, batches, rows, terms, columns, op.option("adj_x"), op.option("adj_y") or columns == 1
        )

    @property
    def has_columns_in_order(self) -> bool:
        """A constant can be stored so."""
        return self.right_transposed or self.op.input(1).is_constant

    def left(self, term: str) -> str:
        """In the row that `a` points to."""
        return f"a[{times(term, self.rows if self.left_transposed else 1)}]"

    def right(self, term: str, column: str) -> str:
        strides = (1, self.terms) if self.right_transposed else (self.columns, 1)
        return f"b[{plus(times(term, strides[0]), times(column, strides[1]))}]"

    def over_rows(
        self, layer: Layer, right: str, right_size: int, per_batch: list[str], per_row: list[str]
    ) -> str:
        """`b` points to a right matrix, `a` to a row of the left one, and `y` to its outputs."""
        op, element = self.op, c_type(self.op.output.dtype)
        left_matrix = times(offset(self.batches, 0), self.rows * self.terms)
        left_row = times("m", 1 if self.left_transposed else self.terms)
        first_row = times(offset(self.batches, 2), self.rows)
        row = [
            f"const {element} *const a = {plus(layer.read(op.input()), left_matrix, left_row)};",
            f"{element} *const y = {layer.write(op.output)} + {times(plus(first_row, 'm'), self.columns)};",
        ]
        start = plus(right, times(offset(self.batches, 1), right_size))
        matrix = f"const {c_type(op.input(1).dtype)} *const b = {start};"
        return nest(self.batches, matrix, *per_batch, loop("m", self.rows, *row, *per_row))


def _by_rows(op: Op, axis: int) -> list[int] | None:
    rank = len(op.output.shape)
    if axis == rank - 2:
        return None if op.option("adj_x") else [0]
    return [i for i in (0, 1) if ((1,) * rank + op.input(i).shape)[-rank:][axis] > 1]


@lowering("BATCH_MATMUL", by_rows=_by_rows)
def batch_matmul(op: Op, layer: Layer) -> None:
    product = Matmul.of(op)
    if op.output.dtype == np.int8:
        lower, product_cycles, output_cycles = _in_bytes, 1, 8
    elif op.output.dtype == np.int16 and _pays_in_halfwords(product):
        copy_cycles = 0 if product.has_columns_in_order else 3 / product.rows
        lower, product_cycles, output_cycles = _in_halfwords, 1.1 + copy_cycles, 12
    else:
        lower, product_cycles, output_cycles = _plain, 4 if op.output.dtype == np.int16 else 2.2, 12
    add_statements(layer, lower(product, layer))
    layer.cycles = int(op.output.size * (product.terms * product_cycles + output_cycles))


def _pays_in_halfwords(product: Matmul) -> bool:
    """Copying a matrix for one row takes as long as the kernel saves, and so does a call for few products."""
    is_long = product.terms * product.columns >= FEWEST_PRODUCTS
    return is_long and (product.has_columns_in_order or product.rows > 1)


def _with_bias(op: Op, layer: Layer, total: str, column: str) -> str:
    bias = op.optional_input(2)
    if bias is None:
        return total
    value = f"{layer.read(bias)}[{column}]"
    return f"add_wrapping({total}, {value})" if op.output.dtype == np.int8 else f"({total} + {value})"


def _bound(product: Matmul) -> int:
    op, bias = product.op, product.op.optional_input(2)
    largest_bias = int(np.abs(bias.values.astype(np.int64)).max()) if bias else 0
    return product.terms * reach(op.input(0)) * reach(op.input(1)) + largest_bias


def _plain(product: Matmul, layer: Layer) -> str:
    op, is_float = product.op, product.op.output.dtype == np.float32
    finish = finisher(op, layer, 0 if is_float else _bound(product))
    step = "s{0} = add_product(s{0}, {1}, {2});" if is_float else "s{0} += (int64_t){1} * {2};"

    def right(column: str) -> str:
        value = product.right("k", column)
        return centred(value, op.input(1)) if weights_zero_point(op) else value

    def turns(columns: list[str]) -> Iterator[str]:
        lanes = list(enumerate(columns))
        yield f"{'float' if is_float else 'int64_t'} {', '.join(f's{lane} = 0' for lane, _ in lanes)};"
        yield loop("k", product.terms, *(step.format(n, product.left("k"), right(c)) for n, c in lanes))
        yield from (f"y[{c}] = {finish(_with_bias(op, layer, f's{n}', c), c)};" for n, c in lanes)

    body = [unrolled("c", product.columns, turns)]
    return product.over_rows(layer, layer.read(op.input(1)), product.terms * product.columns, [], body)


def _in_halfwords(product: Matmul, layer: Layer) -> str:
    """An operand is copied unless its terms lie side by side in whole words."""
    op, right, terms, columns = product.op, product.op.input(1), product.terms, product.columns
    length, pieces = round_up(terms, 2), -(-terms // PIECE_TERMS)
    vector, matrix, per_batch, per_row = "a", "b", [], []
    if right.is_constant and right.dtype == np.int16:
        start, size = _stored_columns(product, layer, length), length * columns
    else:
        start, size = layer.read(right), terms * columns
        if not product.right_transposed or length > terms or right.dtype != np.int16:
            matrix = layer.scratch(np.int16, columns * length)
            per_batch = [_copy_columns(product, matrix, length, "int16_t", weights_zero_point(op))]
    if product.left_transposed or length > terms:
        vector = layer.scratch(np.int16, length)
        copy = unrolled("k", terms, lambda turns: (f"{vector}[{k}] = {product.left(k)};" for k in turns))
        per_row = [copy, f"{vector}[{terms}] = 0;" if length > terms else ""]
    sums, finish = layer.scratch(np.int32, 2 * columns * pieces), finisher(op, layer, _bound(product))

    def store(turns: list[str]) -> Iterator[str]:
        for c in turns:
            low, high = (
                f"wide_total({plus(sums, times(c, 2 * pieces), at)}, {pieces}, 2, 0)" for at in (0, 1)
            )
            yield f"y[{c}] = {finish(_with_bias(op, layer, f'({low} + {high} * 256)', c), c)};"

    routine = layer.call(long_dot_products(length, columns), op.output.size // columns)
    per_row += [f"{routine}({vector}, {matrix}, {sums});", unrolled("c", columns, store)]
    return product.over_rows(layer, start, size, per_batch, per_row)


def _in_bytes(product: Matmul, layer: Layer) -> str:
    op, right, terms, columns = product.op, product.op.input(1), product.terms, product.columns
    length, calls = round_up(terms), op.output.size // columns
    size, source, per_batch = terms * columns, "b", []
    by_columns = not (product.has_columns_in_order or columns % 4)
    by_columns &= product.rows < TRANSPOSING_PAYS_FROM
    if right.is_constant:
        start, size = _stored_columns(product, layer, length), length * columns
    else:
        start = layer.read(right)
        if not by_columns and not (product.right_transposed and length == terms):
            source = layer.scratch(np.int8, columns * length)
            per_batch = [_copy_columns(product, source, length, "int8_t")]
    vector, sums = layer.scratch(np.int16, length), layer.scratch(np.int32, columns)
    zero_point = weights_zero_point(op)
    routine = (
        scaled_rows(terms, columns, zero_point) if by_columns else dot_products(length, columns, zero_point)
    )
    finish = finisher(op, layer, _bound(product))

    def widen(turns: list[str]) -> Iterator[str]:
        for lane, term in enumerate(turns):
            yield f"const int v{lane} = {centred(product.left(term), op.input())};"
        for place, lane in enumerate(range(4) if by_columns else DOT_ORDER):
            yield f"{vector}[{plus(turns[0], place)}] = {f'(int16_t)v{lane}' if lane < len(turns) else 0};"

    def store(turns: list[str]) -> Iterator[str]:
        yield from (
            f"const int32_t s{n} = {_with_bias(op, layer, f'{sums}[{c}]', c)};" for n, c in enumerate(turns)
        )
        yield from (f"y[{c}] = {finish(f's{n}', c)};" for n, c in enumerate(turns))

    multiply = f"{layer.call(routine, calls)}({vector}, {source}, {sums});"
    per_row = [unrolled("k", terms, widen), multiply, unrolled("c", columns, store)]
    return product.over_rows(layer, start, size, per_batch, per_row)


def _stored_columns(product: Matmul, layer: Layer, length: int) -> str:
    """A constant right side, with each column padded to `length` terms."""
    op, values = product.op, product.op.input(1).values
    matrices = values if product.right_transposed else values.mT
    padded = np.pad(matrices.reshape(-1, product.terms), [(0, 0), (0, length - product.terms)])
    return layer.constant(padded, "weights", bytes_read=op.output.size * length * padded.itemsize)


def _copy_columns(product: Matmul, target: str, length: int, element: str, zero_point: int = 0) -> str:
    def copy(turns: list[str]) -> Iterator[str]:
        yield from (f"to[{k}] = ({element})({plus(product.right(k, 'c'), -zero_point)});" for k in turns)

    start = f"{element} *const to = {target} + c * {length};"
    return loop("c", product.columns, start, unrolled("k", product.terms, copy))
