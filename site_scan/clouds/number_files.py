"""Text files of numbers, of any length: clouds, stations and transforms."""

import io
import itertools
import math
import re
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.errors import EdgesmithError
from ...common.tables import (
    BLANKS,
    HEAD_LINES,
    TOTALS,
    WHITESPACE,
    evident_decimal_mark,
    find_layout,
    fold,
    is_number,
    opened_text,
    parse_number,
    split_rows,
)

MAX_LINE_CHARACTERS = 2**16
# A spreadsheet's errors, such as #DIV/0! and #N/A, stand for numbers and start no comment.
_COMMENT = re.compile(r"//|#(?![A-Z/0]+[!?]$|N/A$)")


@dataclass(frozen=True)
class NumberFile:
    """`columns` and `width` leave out the columns of words. `columns` is empty without a header."""

    path: Path
    columns: list[str]
    width: int
    separator: str
    decimal: str
    first_line: int
    words: dict[int, str]  # the places and names of the columns that hold text

    def chunks(self, rows: int = 500_000) -> Iterator[np.ndarray]:
        """float64 arrays of `width` columns. Blank cells are NaN; a line that cannot be read is refused."""
        with opened_text(self.path) as file:
            remaining = itertools.islice(file, self.first_line - 1, None)
            line = self.first_line
            while batch := list(itertools.islice(remaining, rows)):
                if self.words and fold(batch[-1].split(self.separator)[0]) in TOTALS:
                    batch[-1] = "\n"
                values = self._parse_at_once(batch)
                if values is None:
                    values = self._parse_by_line(batch, line)
                if len(values):
                    yield values
                line += len(batch)

    def read(self) -> np.ndarray:
        return np.concatenate(list(self.chunks()))

    def _parse_at_once(self, batch: list[str]) -> np.ndarray | None:
        if not any(line.strip() for line in batch):
            return None
        text = "".join(batch).replace(self.decimal, ".").replace(self.separator + "\n", "\n")
        delimiter = None if self.separator == WHITESPACE else self.separator
        try:
            values = np.loadtxt(
                io.StringIO(text),
                delimiter=delimiter,
                comments=None,
                quotechar='"',
                ndmin=2,
                converters=dict.fromkeys(self.words, len) or None,
            )
        except ValueError:
            return None
        return (
            np.delete(values, list(self.words), 1)
            if values.shape[1] == self.width + len(self.words)
            else None
        )

    def _parse_by_line(self, batch: list[str], first_line: int) -> np.ndarray:
        rows = []
        for line, cells in split_rows(batch, self.separator):
            # A PTS file gives a count of points before each of its scans.
            if _COMMENT.match(cells[0]) or (len(cells) == 1 < self.width and cells[0].isdigit()):
                continue
            numbers = _without(self.words, cells)
            values = [
                math.nan if cell.casefold() in BLANKS else parse_number(cell, self.decimal)
                for cell in numbers
            ]
            if len(values) != self.width or None in values:
                raise EdgesmithError(
                    f"{self.path}, line {first_line + line - 1}: expected {self.width} numbers, "
                    f"found {self.separator.join(cells)[:80]!r}.",
                    "Correct or delete that line.",
                )
            rows.append(values)
        return np.array(rows, dtype=float).reshape(-1, self.width)


def open_numbers(path: Path, min_columns: int = 1, named_rows: bool = False) -> NumberFile:
    """Find the layout of a file of numbers.

    Columns of words are passed over if a header names them or, with `named_rows`, if one starts each row.
    """
    with opened_text(path) as file:
        head = [file.readline(MAX_LINE_CHARACTERS) for _ in range(HEAD_LINES)]
        layout = find_layout(head, needs_header=False)
        rows = [cells for _, cells in split_rows(head[layout.first_line - 1 :], layout.separator)]
    words = _word_columns(layout.columns or ["name"] * named_rows, rows)
    rows = [_without(words, row) for row in rows]
    numeric = [row for row in rows if len(row) >= min_columns and all(map(is_number, row))]
    if not numeric:
        cause = f"has no rows of {min_columns} or more numbers" if "".join(head).strip() else "is empty"
        raise EdgesmithError(f"{path} {cause}.", "Give one row a line, with spaces, commas or semicolons.")
    width = Counter(map(len, numeric)).most_common(1)[0][0]
    cells = {cell for row in numeric for cell in row}
    # Coordinates are not written with thousands commas, so a comma inside a cell marks decimals.
    decimal = evident_decimal_mark(cells) or ("," if any("," in cell for cell in cells) else ".")
    names = _without(words, layout.columns)
    columns = names if len(names) == width else []  # or else that line is a title
    return NumberFile(path, columns, width, layout.separator, decimal, layout.first_line, words)


def _without(places: Container[int], cells: list[str]) -> list[str]:
    return [cell for place, cell in enumerate(cells) if place not in places]


def _word_columns(names: list[str], rows: list[list[str]]) -> dict[int, str]:
    """Those of the named columns that hold text in most of the cells that are filled."""
    words = {}
    for place, name in enumerate(names):
        cells = [row[place] for row in rows if place < len(row) and row[place]]
        if 2 * sum(is_number(cell) or cell.casefold() in BLANKS for cell in cells) < max(1, len(cells)):
            words[place] = name
    return words
