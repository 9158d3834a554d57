"""A schedule or a mapping as a table, from delimited text or from an Excel workbook."""

import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ....common.errors import EdgesmithError, needs_extra
from ....common.tables import HEAD_LINES, MAX_TABLE_BYTES, Table, find_layout, fold, read_table, table_of
from ....common.unpacking import check_zip

MAX_COLUMNS = 500
MAX_ROWS = 2**20  # as in Excel


def read_rows(path: Path, expected: Sequence[str]) -> Table:
    """Of a workbook's visible sheets, the first with the most `expected` headings is read."""
    if path.suffix.lower() in (".xls", ".xlsb", ".ods"):
        raise EdgesmithError(f"{path} is not an .xlsx workbook.", "Save it as .xlsx or as CSV.")
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return read_table(path, expected)
    with needs_extra("scan"):
        import openpyxl

    wanted = {fold(name) for name in expected}

    def headings(sheet: Any) -> int:
        rows = itertools.islice(_rows(sheet), HEAD_LINES)
        return max((len(wanted.intersection(map(fold, row))) for row in rows), default=0)

    try:
        check_zip(path, MAX_TABLE_BYTES)
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # of styles that it lacks
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet = max((one for one in book.worksheets if one.sheet_state == "visible"), key=headings)
            rows, merges = list(itertools.islice(_rows(sheet), MAX_ROWS)), _merges(sheet)
    except (zipfile.BadZipFile, ValueError, KeyError, SyntaxError, TypeError) as error:
        raise EdgesmithError(
            f"{path} cannot be read as a workbook: {error}.", "Save it again, without a password, or as CSV."
        ) from error
    layout = find_layout(list(map(_line, rows[:HEAD_LINES])), expected)
    # Beside the table there may be a Gantt chart drawn in cells, which has no headings.
    width = len(layout.columns)
    rows = [(row + [""] * width)[:width] if any(row[:width]) else [] for row in rows]
    # A merged cell counts for each of its rows. Left blank, a condition would pick every element.
    for column, top, _, bottom in merges:
        if layout.first_line <= top <= len(rows) and column <= len(rows[top - 1]):
            for row in filter(None, rows[top:bottom]):
                row[column - 1] = rows[top - 1][column - 1]
    return table_of(path, list(map(_line, rows)), layout)


def _line(row: list[str]) -> str:
    return "\t".join('"' + cell.replace('"', '""') + '"' for cell in row) + "\t\n"


def _merges(sheet: Any) -> list[Any]:
    """Left, top, right and bottom, from 1. openpyxl lists them only for a sheet that it holds whole."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:
        found = re.findall(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"', source.read())
    return [range_boundaries(cells.decode()) for cells in found]


def _rows(sheet: Any) -> Any:
    sheet.reset_dimensions()  # other programs than Excel state them wrongly
    return ([_text(cell) for cell in row[:MAX_COLUMNS]] for row in sheet.iter_rows(values_only=True))


def _text(cell: object) -> str:
    if isinstance(cell, datetime.date):
        return cell.isoformat()[:10]
    return "" if cell is None else " ".join(str(cell).split())
