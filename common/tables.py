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
_JUDGED_LINES = 10  # of those, parsed to tell numbers from text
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
def opened_text(path: Path, content: bytes | None = None) -> Iterator[TextIO]:
    """`content` stands for a file that is already read, as from an archive."""
    try:
        with io.TextIOWrapper(
            path.open("rb") if content is None else io.BytesIO(content), "utf-8-sig"
        ) as file:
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
        cells = [unicodedata.normalize("NFC", cell).strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


@dataclass(frozen=True)
class Layout:
    separator: str
    columns: list[str]  # empty without a header
    first_line: int  # of the data, from 1


def find_layout(head: list[str], expected: Iterable[str] = (), needs_header: bool = True) -> Layout:
    """The separator and the header of any delimited text, from its first lines.

    Unless it `needs_header`, the data is taken to start with the first row of numbers.
    """
    declared = re.fullmatch(r"sep=(.)\n", head[0]) if head else None
    head = ["\n", *head[1:]] if declared else head
    separator = declared[1] if declared else _separator_of(head)
    numbered = list(split_rows(head, separator))
    rows = [row for _, row in numbered]
    if not rows:
        return Layout(separator, [], 1)
    if needs_header:
        header = _header_index(rows, expected)
        has_units = header + 1 < len(rows) and is_units_row(rows[header + 1])
        return Layout(separator, rows[header], numbered[header + has_units][0] + 1)
    start = _first_row_of_numbers(rows)
    width = Counter(map(len, rows[start:])).most_common(1)[0][0]
    above = [_without_comment_mark(row) for row in rows[:start] if not is_units_row(row)]
    columns = next((row for row in reversed(above) if len(row) >= width), [])
    return Layout(separator, columns, numbered[start - 1][0] + 1 if start else 1 + bool(declared))


def _separator_of(head: list[str]) -> str:
    """The one that gives rows of numbers, or else splits the most lines, and splits them most evenly."""

    def rows_of_numbers(separator: str) -> int:
        return sum(len(row) > 1 and all(map(is_number, row)) for _, row in split_rows(late, separator))

    def agreement(separator: str) -> tuple[int, int]:
        rows = [row for row in csv.reader(head, delimiter=separator, skipinitialspace=True) if len(row) > 1]
        widths = Counter(len(row) for row in rows)
        return len(rows), max(widths.values(), default=0)

    filled = [line for line in head if line.strip()]
    late = filled[len(filled) // 2 :][:_JUDGED_LINES]
    best = max(SEPARATORS, key=agreement)
    if 2 * rows_of_numbers(best) <= len(late) < 2 * rows_of_numbers(WHITESPACE):
        return WHITESPACE  # any commas are decimal marks
    if agreement(best)[0] * 2 > len(filled) or any(best in line for line in filled[-1:]):
        return best
    with_numbers = sum(len(row) > 1 and any(map(is_number, row)) for row in map(str.split, late))
    return WHITESPACE if 2 * with_numbers > len(late) else best


def _header_index(rows: list[list[str]], expected: Iterable[str]) -> int:
    """Titles, export details and group names above the header all fill fewer cells than it does."""
    wanted = {fold(name) for name in expected}
    hits = [len(wanted & {fold(cell) for cell in row}) for row in rows]
    if any(hits):
        return hits.index(max(hits))
    names = [len({cell for cell in row if re.search(r"[^\W\d]", cell) and cell[-1] != ":"}) for row in rows]
    return names.index(max(names))


def _first_row_of_numbers(rows: list[list[str]]) -> int:
    """A row with most of the usual numbers is data, if damaged: it must be refused, not passed over."""
    usual = max(sum(map(is_number, row)) for row in rows[-_JUDGED_LINES:])
    starts = (index for index, row in enumerate(rows) if 2 * sum(map(is_number, row)) > usual)
    start = next(starts, 0)
    cells = rows[start][1:] if not rows[start][0] else rows[start]
    numbers_columns = len(cells) > 2 and cells == [
        str(number) for number in range(len(cells))
    ]  # as pandas does
    return start + 1 if numbers_columns and start + 1 < len(rows) else start


def _without_comment_mark(row: list[str]) -> list[str]:
    first = row[0].lstrip("#/ ")
    return [first, *row[1:]] if first or not row[0] else row[1:]


def is_units_row(row: list[str]) -> bool:
    return all(re.fullmatch(r"|-|\(.*\)|\[.*\]", cell) for cell in row)


def read_table(path: Path, expected: Iterable[str] = ()) -> Table:
    """Read a table that has a header. `expected` column names, if any are known, help to find it."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise EdgesmithError(f"{path} is over {MAX_TABLE_BYTES >> 20} MiB.", "Export fewer rows or columns.")
    with opened_text(path) as file:
        lines = file.readlines()
        return table_of(path, lines, find_layout(lines[:HEAD_LINES], expected))


def table_of(path: Path, lines: list[str], layout: Layout) -> Table:
    """`lines` are all the file's."""
    columns, separator, skipped = layout.columns, layout.separator, layout.first_line - 1
    if not columns:
        raise EdgesmithError(f"{path} is empty.", "Export the table again.")
    body = [(skipped + line, row) for line, row in split_rows(lines[skipped:], separator)]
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
