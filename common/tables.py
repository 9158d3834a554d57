"""Delimited text as people save it, and CSV that is safe to open in a spreadsheet."""

import csv
import io
import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np

from .errors import EdgesmithError

MAX_TABLE_BYTES = 256 * 2**20
HEAD_LINES = 200  # the layout is judged from these
WHITESPACE = " "
# On a tie the earlier one wins, since a comma may also be a decimal mark.
SEPARATORS = ("\t", ";", "|", ",")
BLANKS = {"", "na", "n/a", "nan", "null", "none", "-"}
TOTALS = {"total", "totals", "grand total"}

_POINT_NUMBER = re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(,\d{3})+)?(\.\d*)?(e[+-]?\d+)?", re.IGNORECASE)
# A comma with no digit after it is a separator: "12.500, 8.250" does not start with 12500.
_COMMA_NUMBER = re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)?(,\d+)?(e[+-]?\d+)?", re.IGNORECASE)
_GROUP_SPACE = re.compile(r"(?<=\d)[ '](?=\d{3}(?!\d))")


def fold(text: str) -> str:
    """The form in which names are compared: case, width, punctuation and spacing do not count."""
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold()))


def parse_number(text: str, decimal: str = ".") -> float | None:
    """The number in a cell whose decimal mark is `decimal`, or None. Thousands may be grouped."""
    text = _GROUP_SPACE.sub("", unicodedata.normalize("NFKC", text).replace("−", "-").strip())
    pattern, group = (_POINT_NUMBER, ",") if decimal == "." else (_COMMA_NUMBER, ".")
    if pattern.fullmatch(text):
        text = text.replace(group, "").replace(decimal, ".")
    elif any(mark in text for mark in ".,_"):
        return None
    try:
        return float(text)
    except ValueError:
        return None


def is_number(text: str) -> bool:
    return parse_number(text) is not None or parse_number(text, ",") is not None


@dataclass(frozen=True)
class Table:
    """Rows of text under a header. Every row is as wide as `columns`; `lines` count from 1."""

    path: Path
    columns: list[str]
    rows: list[list[str]]
    lines: list[int]
    separator: str

    def find(self, *names: str) -> int | None:
        """The column called by the earliest of `names` that the table has."""
        folded = [fold(column) for column in self.columns]
        for name in names:
            if name in self.columns:
                return self.columns.index(name)
            if fold(name) in folded:
                return folded.index(fold(name))
        return None

    def require(self, *names: str) -> int:
        column = self.find(*names)
        if column is None:
            raise EdgesmithError(
                f"{self.path} has no column called {' or '.join(map(repr, names[:4]))}.",
                f"Its columns are: {', '.join(self.columns)}. Name one of those, or add the column.",
            )
        return column

    def texts(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    def numbers(self, column: int, strict: bool = True) -> np.ndarray:
        """A column as floats. Blank and n/a cells are NaN; other text is refused, or NaN unless `strict`."""
        cells = self.texts(column)
        decimal = self._decimal_mark(column)
        parsed = {cell: parse_number(cell, decimal) for cell in set(cells)}
        for line, cell in zip(self.lines, cells, strict=True):
            # A number in the other convention is a misread waiting to happen, so it is always refused.
            if parsed[cell] is None and cell.casefold() not in BLANKS and (strict or is_number(cell)):
                raise EdgesmithError(
                    f"{self.path}, line {line}: {cell!r} in column {self.columns[column]!r} is not a number "
                    "like the others.",
                    "Write plain numbers, without units and with one kind of decimal mark.",
                )
        return np.array([math.nan if parsed[cell] is None else parsed[cell] for cell in cells], dtype=float)

    def _decimal_mark(self, column: int) -> str:
        """Taken from cells that read only one way: in this column first, then anywhere."""
        cells = self.texts(column)
        mark = evident_decimal_mark(set(cells))
        doubtful = next((cell for cell in cells if "," in cell and is_number(cell)), None)
        if mark is None and (doubtful or self.separator != ","):
            mark = evident_decimal_mark({cell for row in self.rows[:HEAD_LINES] for cell in row})
        if mark is None and doubtful:
            raise EdgesmithError(
                f"{self.path}, line {self.lines[cells.index(doubtful)]}: the comma in {doubtful!r} could "
                "mark decimals or thousands.",
                "Save the numbers with a decimal point and no thousands separator.",
            )
        return mark or "."


def evident_decimal_mark(cells: Iterable[str]) -> str | None:
    votes: Counter[str] = Counter()
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark in ".," if parse_number(cell, mark) is not None]
            if len(marks) == 1:
                votes[marks[0]] += 1
    return max(".,", key=votes.__getitem__) if votes else None


@contextmanager
def opened_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise EdgesmithError(f"{path} is not UTF-8 text.", "Save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise EdgesmithError(f"{path} is not a table: {error}.", "Look for a quote left open.") from error


def split_rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with its line number and without empty cells at its end."""
    if separator == WHITESPACE:
        lines = (" ".join(line.split()) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [unicodedata.normalize("NFC", cell.replace("\0", "")).strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not cells[0].startswith("```"):
            yield reader.line_num, cells


def _separator_of(head: list[str]) -> str:
    """The separator that splits the most lines, and splits them most evenly."""

    def agreement(separator: str) -> tuple[int, int]:
        rows = [row for row in csv.reader(head, delimiter=separator, skipinitialspace=True) if len(row) > 1]
        widths = Counter(len(row) for row in rows)
        return len(rows), max(widths.values(), default=0)

    best = max(SEPARATORS, key=agreement)
    filled = [line for line in head if line.strip()]
    if agreement(best)[0] * 2 > len(filled) or any(best in line for line in filled[-1:]):
        return best
    words = [line.split() for line in filled[len(filled) // 2 :]]
    with_numbers = sum(len(row) > 1 and any(map(is_number, row)) for row in words)
    return WHITESPACE if 2 * with_numbers > len(words) else best


def _header_index(rows: list[list[str]], expected: Iterable[str]) -> int:
    """Titles, export details and group names above the header all fill fewer cells than it does."""
    wanted = {fold(name) for name in expected}
    hits = [len(wanted & {fold(cell) for cell in row}) for row in rows]
    if any(hits):
        return hits.index(max(hits))
    names = [len({cell for cell in row if re.search(r"[^\W\d]", cell) and cell[-1] != ":"}) for row in rows]
    return names.index(max(names))


def is_units_row(row: list[str]) -> bool:
    return all(re.fullmatch(r"|-|\(.*\)|\[.*\]", cell) for cell in row)


def read_table(path: Path, expected: Iterable[str] = ()) -> Table:
    """Read a table that has a header. `expected` column names, if any are known, help to find it."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise EdgesmithError(f"{path} is over {MAX_TABLE_BYTES >> 20} MiB.", "Export fewer rows or columns.")
    with opened_text(path) as file:
        lines = file.readlines()
        declared = re.fullmatch(r"sep=(.)\n", lines[0]) if lines else None
        if declared:
            lines[0] = "\n"
        separator = declared[1] if declared else _separator_of(lines[:HEAD_LINES])
        numbered = list(split_rows(lines, separator))
    if not numbered:
        raise EdgesmithError(f"{path} is empty.", "Export the table again.")
    start = _header_index([row for _, row in numbered[:HEAD_LINES]], expected)
    columns, body = numbered[start][1], numbered[start + 1 :]
    if body and is_units_row(body[0][1]):
        body = body[1:]
    if body and fold(next(cell for cell in body[-1][1] if cell)) in TOTALS:
        body = body[:-1]
    if not body:
        raise EdgesmithError(f"{path} has no rows below its header.", "Export the table with its rows.")
    for line, row in body:
        if len(row) > len(columns):
            raise EdgesmithError(
                f"{path}, line {line}: {len(row)} cells under a header of {len(columns)}.",
                f"Name every column, and put quotes around cells that contain {separator!r}.",
            )
    rows = [row + [""] * (len(columns) - len(row)) for _, row in body]
    return Table(path, columns, rows, [line for line, _ in body], separator)


def csv_text(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no text can run as a formula. Pass numbers as numbers, so that -1 stays one."""

    def inert(cell: object) -> object:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text).writerows([inert(cell) for cell in row] for row in itertools.chain([columns], rows))
    return text.getvalue()
