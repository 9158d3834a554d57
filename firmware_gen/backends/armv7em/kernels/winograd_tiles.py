"""Exact Winograd convolution in two dimensions: a 3x3 filter takes 36 products for a tile of 4 by 4 outputs.

This is the form down the rows, with a transform along them before it and after it. The first is done as each
row is staged. A tile's side is 2 or 4, and transformed weights take up to eight times the bytes.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from ..asm.routine import Routine
from ..asm.statements import Variable
from . import staging
from .geometry import Convolution
from .transforms import LOW_SIGN, Transforms, combine, transform_halves, transform_products
from .wide_rows import WideRows, Window
from .winograd import SUMS_BYTES, UNITS, Winograd

TAPS = 3  # on either side; a filter's nine then stay in registers while they are transformed


class TiledRows(WideRows):
    """A staged row is [point, line, tile, channel], less the zero point. Two channels make one number."""

    def __init__(self, conv: Convolution, rows: int, matrices: Transforms, lines: int) -> None:
        super().__init__(conv, rows)
        self._matrices = matrices
        points, self._width = matrices.outputs.shape
        self._tiles = -(-conv.x.outputs // self._width)
        self._point_bytes = 2 * lines * self._tiles * conv.channels
        self.pitch = points * self._point_bytes
        self.size = rows * self.pitch

    def window(self, rows: int, spacing: int) -> Window:
        return Window(self, [], self.depth)

    def stage_routine(self) -> Routine:
        code, source, target, rows = staging.stage_routine("transform_tiles")
        conv, x, points = self.conv, self.conv.x, len(self._matrices.inputs)
        # SXTAB16 adds each half by itself, so the low one needs a bias to stay above zero.
        centre = code.number(LOW_SIGN - conv.op.input().zero_point * 0x10001)

        def present(tile: int) -> list[bool]:
            return [0 <= tile * self._width + at - x.pad < x.inputs for at in range(points)]

        def value(widen: str, offset: int | None) -> Variable:
            if offset is None:
                return code.number(LOW_SIGN)
            return code.do(widen, centre, code.do("ldr", source, n=offset))

        def put(point: int, value: Variable) -> None:
            code.store("str", value, target, point * self._point_bytes)

        with code.repeat(rows):
            for inside, run in groupby(range(self._tiles), present):
                offsets = [(at - x.pad) * conv.channels if inside[at] else None for at in range(points)]
                with code.repeat(len(list(run))):
                    with code.repeat(conv.channels // 4):
                        for widen in ("sxtab16", "sxtab16_odd"):
                            values = [value(widen, offset) for offset in offsets]
                            transform_halves(
                                code, self._matrices.inputs, values, LOW_SIGN, put, as_numbers=True
                            )
                            code.advance(target, 4)
                        code.advance(source, 4)
                    code.advance(source, (self._width - 1) * conv.channels)
            code.advance(source, (x.inputs - self._tiles * self._width) * conv.channels)
            code.advance(target, self.pitch - 2 * self._tiles * conv.channels)
        return code


@dataclass
class TiledWinograd(Winograd):
    column_matrices: Transforms

    extra_code_bytes = 4500
    staged_as_numbers = True

    def __post_init__(self) -> None:
        conv, height = self.conv, self.matrices.outputs.shape[1]
        self.column_points, self.width = self.column_matrices.outputs.shape
        self.column_gain, self.centre = self.column_matrices.gain, conv.op.input().zero_point
        self.lead_bytes = SUMS_BYTES * self.width
        # A narrow map fills a block with several rows of tiles.
        self.lines = max(min(UNITS // -(-conv.x.outputs // self.width), -(-conv.y.outputs // height)), 1)
        super().__post_init__()

    @cached_property
    def staged(self) -> WideRows:
        return TiledRows(self.conv, self.row_points, self.column_matrices, self.lines)

    def split_taps(self, weights: np.ndarray) -> list[np.ndarray]:
        return [tap for row in np.split(weights, TAPS, axis=1) for tap in np.split(row, TAPS, axis=2)]

    def weight_matrix(self) -> np.ndarray:
        return np.kron(self.matrices.weights, self.column_matrices.weights)

    def transform_taps(self, code: Routine, values: list[Variable], target: Variable) -> None:
        """Each point's row is made from the one before, for want of registers to keep the first."""

        def along(point: int, row: list[Variable], bias: int) -> None:
            def put(column: int, value: Variable) -> None:
                code.store("str", value, target, 8 * (point * self.column_points + column))

            transform_halves(code, self.column_matrices.weights, row, [bias, 0, 0], put)

        row, middle, last = (values[at : at + TAPS] for at in range(0, len(values), TAPS))
        along(1, last, 0)
        before = self.matrices.weights[0]
        for point in (0, *range(2, self.row_points)):
            _, *steps = (self.matrices.weights[point] - before).tolist()
            columns = zip(row, middle, last, strict=True)
            row = [combine(code, list(zip([1, *steps], column, strict=True))) for column in columns]
            along(point, row, LOW_SIGN)
            before = self.matrices.weights[point]

    def transform_columns(self, code: Routine, sums: Variable, units: int, filters: int) -> None:
        """Each row point's results go just before its products, over those of the point before."""
        matrices = self.column_matrices
        factors = [code.number(factor) for factor in matrices.distinct_factors]
        with code.repeat(self.row_points):
            for unit, lane in np.ndindex(units, filters):
                first = self.lead_bytes + 8 * unit + 4 * lane
                totals = transform_products(
                    code,
                    matrices,
                    lambda point, first=first: code.do("ldr", sums, n=first + SUMS_BYTES * point),
                    factors.__getitem__,
                    self.width,
                )
                for column, total in enumerate(totals):
                    code.store("str", total, sums, 8 * (unit * self.width + column) + 4 * lane)
            code.advance(sums, SUMS_BYTES * self.column_points)
        code.advance(sums, -SUMS_BYTES * self.points)
        code.fence()
