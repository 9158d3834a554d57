"""A table's column of times, read one cell at a time so that a budget of rows holds."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from ...common.errors import EdgesmithError
from ...common.tables import Table, fold, parse_number
from .time_units import MILLISECONDS, split_unit

FAILED_TIME = 1e20  # from here up: how Kernel Tuner marks a failed run, where it writes no text


class TimeColumn:
    """A cell with a unit is converted to the unit in the column's name, or else to milliseconds."""

    def __init__(self, table: Table, column: int) -> None:
        self._table, self._column = table, column
        words = fold(table.columns[column]).split()
        self._unit = next((MILLISECONDS[word] for word in reversed(words) if word in MILLISECONDS), None)
        self._rows_by_form: dict[bool, int] = {}  # one that was read with a unit, and one without

    def read(self, row: int) -> float:
        """A row's time, or NaN if its run failed."""
        cell, unit = split_unit(self._table.rows[row][self._column])
        point = parse_number(cell)
        may_have_commas = "," in cell or self._table.separator in ";\t|"
        comma = parse_number(cell, ",") if may_have_commas else None
        if None not in (point, comma) and point != comma:
            time = float(self._in_common_notation[row])
        else:
            time = point or comma or math.nan
        if not 0 < time < FAILED_TIME:
            return math.nan
        if self._unit is None:
            self._refuse_mixture(row, unit is not None)
        return time if unit is None else time * unit / (self._unit or 1)

    def _refuse_mixture(self, row: int, has_unit: bool) -> None:
        self._rows_by_form[has_unit] = row
        if len(self._rows_by_form) > 1:
            with_unit, without = (self._table.lines[self._rows_by_form[form]] for form in (True, False))
            raise EdgesmithError(
                f"{self._table.path}: the time on line {with_unit} has a unit, "
                f"and that on line {without} has none.",
                "Put the unit of the plain numbers in the column's name, as in time_ms.",
            )

    @cached_property
    def _in_common_notation(self) -> np.ndarray:
        """Only the other cells can tell whether 1,234 has a decimal mark."""
        at = self._column
        rows = [[*row[:at], split_unit(row[at])[0], *row[at + 1 :]] for row in self._table.rows]
        return replace(self._table, rows=rows).numbers(at, strict=False)
