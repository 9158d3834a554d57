"""CSV as loggers write it: with or without a header, a time column and a column of labels."""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...common.errors import EdgesmithError
from ...common.tables import (
    BLANKS,
    HEAD_LINES,
    WHITESPACE,
    Layout,
    find_layout,
    fold,
    is_number,
    opened_text,
    split_rows,
    table_of,
)

_TIME_NAME = re.compile(r"(\w+ )?(time|timestamp|date|datetime|millis|micros|seconds|elapsed|ticks?)( \w+)*")
_SHORT_TIME_NAME = re.compile(r"(t|ts)( [mun]?s)?|ms|us|sec|index|idx|sample|unnamed 0|")
# As Arduino's monitor, and Tera Term or minicom, write it. It is when the line arrived, not when it was read.
_TERMINAL_TIME = re.compile(
    r"^(\d\d:\d\d:\d\d\.\d{3} -> |\[[\d -]{0,11}\d\d:\d\d:[\d.]{2,9}\] ?(?![,;\t]))", re.M
)
_TARGET_NAMES = ("label", "labels", "class", "target", "activity", "y")
_JUDGED_ROWS = 10
_LEAST_TIMED_ROWS = 8
_GAP_STEPS = 3  # times the usual step


@dataclass(frozen=True, eq=False)
class Log:
    path: Path
    names: list[str]  # "1", "2", ... without a header
    has_header: bool
    values: np.ndarray  # float64 [rows, columns]; NaN where blank, and in columns of text
    texts: dict[int, list[str]]

    def find(self, name: str) -> int | None:
        """By name, or by number from 1."""
        folded = [fold(each) for each in self.names]
        if name in self.names or (fold(name) and fold(name) in folded):
            return self.names.index(name) if name in self.names else folded.index(fold(name))
        return int(name) - 1 if name.isdecimal() and 0 < int(name) <= len(self.names) else None

    def require(self, name: str, option: str) -> int:
        if (column := self.find(name)) is None:
            has = f"Its columns are: {self.listed()}." if self.has_header else "It has no header."
            raise EdgesmithError(
                f"{self.path} has no column {name!r}. {has}", f"Give {option} a name, or a number from 1."
            )
        return column

    def listed(self, columns: Sequence[int] | None = None) -> str:
        names = self.names if columns is None else [self.names[column] for column in columns]
        return ", ".join(names[:16]) + ", ..." * (len(names) > 16)


@dataclass(frozen=True)
class Roles:
    """What each column of a log is for."""

    channels: list[int]
    targets: list[int]
    time: int | None


def read_log(content: bytes, name: str) -> Log:
    path = Path(name)
    with opened_text(path, content) as file:
        lines = _unframed(file.readlines())
        layout = find_layout(lines[:HEAD_LINES], needs_header=False)
        body = lines[layout.first_line - 1 :]
        first_rows = [row for _, row in split_rows(body[:HEAD_LINES], layout.separator)][:_JUDGED_ROWS]
        if not any(is_number(cell) for row in first_rows for cell in row):
            raise EdgesmithError(f"{path} holds no rows of numbers.", "Give one reading a line.")
        names = layout.columns or [str(number + 1) for number in range(max(map(len, first_rows)))]
        worded = [column for column in range(len(names)) if _holds_text(first_rows, column)]
        parsed = _parse_at_once(body, layout.separator, len(names), worded)
        values, texts = parsed or _parse_by_cell(path, lines, replace(layout, columns=names), worded)
    return Log(path, names, bool(layout.columns), values, texts)


def _unframed(lines: list[str]) -> list[str]:
    """Without a serial terminal's time before each line, or a semicolon that only ends a list of values."""
    typical = "".join(lines[:HEAD_LINES][-_JUDGED_ROWS:])
    if _TERMINAL_TIME.search(typical):
        lines = [_TERMINAL_TIME.sub("", line) for line in lines]
    if ";" in typical and "." in typical and not re.search(r";[^\n]*\S", typical):
        lines = [line.rstrip().removesuffix(";") + "\n" for line in lines]
    return lines


def _holds_text(rows: list[list[str]], column: int) -> bool:
    cells = [row[column] for row in rows if column < len(row) and row[column].casefold() not in BLANKS]
    return 2 * sum(map(is_number, cells)) < len(cells)


def _parse_at_once(
    body: list[str], separator: str, width: int, worded: list[int]
) -> tuple[np.ndarray, dict[int, list[str]]] | None:
    """Fifty times faster, for a file with no blank cell and no decimal comma."""
    texts: dict[int, list[str]] = {column: [] for column in worded}

    def keeper(column: int) -> Callable[[str], float]:
        return lambda cell: texts[column].append(cell.strip()) or math.nan

    try:
        values = np.loadtxt(
            body,
            delimiter=None if separator == WHITESPACE else separator,
            comments=None,
            quotechar='"',
            ndmin=2,
            converters={column: keeper(column) for column in worded} or None,
        )
    except ValueError:
        return None
    return (values, texts) if values.shape[1] == width else None


def _parse_by_cell(
    path: Path, lines: list[str], layout: Layout, worded: list[int]
) -> tuple[np.ndarray, dict[int, list[str]]]:
    # A logger that starts again repeats its header. As a blank row, that marks the gap.
    table = table_of(path, lines, layout)
    table = replace(table, rows=[[""] * len(row) if row == table.columns else row for row in table.rows])
    blank = np.full(len(table.rows), math.nan)
    columns = [blank if column in worded else table.numbers(column) for column in range(len(table.columns))]
    return np.stack(columns, axis=1), {column: table.texts(column) for column in worded}


def find_roles(
    log: Log, columns: Sequence[str] | None, target: Sequence[str] | None, fits: Callable[[int], bool]
) -> Roles | None:
    """None unless the number of channels `fits`. A target that the log lacks is left out."""
    targets = [column for name in target or () if (column := log.find(name)) is not None]
    time = _time_column(log, targets)
    if columns and (log.has_header or all(name.isdecimal() for name in columns)):
        channels = [log.require(name, "--columns") for name in columns]
        return Roles(channels, targets, None if time in channels else time) if fits(len(channels)) else None
    filled = np.flatnonzero(~np.isnan(log.values).all(axis=0)).tolist()
    channels = [column for column in filled if column not in (*targets, time) and not _is_clock(log, column)]
    labelled = [at for name in _TARGET_NAMES if (at := log.find(name)) is not None and not target]
    if log.find("z") is not None:  # then y is an axis
        labelled = [column for column in labelled if column != log.find("y")]
    readings = [Roles(channels, targets, time)]
    if labelled:
        without_label = Roles([column for column in channels if column != labelled[0]], labelled[:1], time)
        readings.insert(fold(log.names[labelled[0]]) == "y", without_label)
    if time is not None and time in filled and not log.has_header:  # a column that merely rises
        readings.append(Roles(sorted([time, *channels]), targets, None))
    return next((roles for roles in readings if roles.channels and fits(len(roles.channels))), None)


def _is_clock(log: Log, column: int) -> bool:
    """A log may have several, such as a row number, the date and the seconds since its start."""
    name = fold(log.names[column])
    if not (log.has_header and (_TIME_NAME.fullmatch(name) or _SHORT_TIME_NAME.fullmatch(name))):
        return False
    return _rises(log.values[:, column])


def _rises(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return len(steps) >= _LEAST_TIMED_ROWS and bool((steps > 0).mean() > 0.98)


def _time_column(log: Log, targets: list[int]) -> int | None:
    if log.has_header:
        names = {column: fold(name) for column, name in enumerate(log.names) if column not in targets}
        found = [column for column, name in names.items() if _TIME_NAME.fullmatch(name)]
        found += [column for column, name in names.items() if not column and _SHORT_TIME_NAME.fullmatch(name)]
        return found[0] if found else None
    if 0 in targets or len(log.names) < 2:
        return None
    return 0 if 0 in log.texts or _rises(log.values[:, 0]) else None


def stretches(log: Log, roles: Roles) -> list[slice]:
    """The runs of rows in which no reading is blank and the clock makes no jump."""
    if worded := [column for column in roles.channels if column in log.texts]:
        raise EdgesmithError(
            f"In {log.path}, the column {log.listed(worded[:1])} holds text.", "Name numbers with --columns."
        )
    is_whole = np.abs(log.values[:, roles.channels]).max(axis=1) < np.finfo(np.float32).max  # nor NaN
    follows = is_whole[1:] & is_whole[:-1] & ~_clock_jumps(log, roles.time)
    starts = np.flatnonzero(is_whole & np.append(True, ~follows))
    ends = np.flatnonzero(is_whole & np.append(~follows, True)) + 1
    return list(map(slice, starts.tolist(), ends.tolist()))


def _clock_jumps(log: Log, column: int | None) -> np.ndarray:
    steps = np.diff(np.zeros(len(log.values)) if column is None else _times(log, column))
    known = steps[np.isfinite(steps)]
    if 2 * (known < 0).sum() > len(known):
        raise EdgesmithError(f"In {log.path}, time runs backwards.", "Sort the rows from oldest to newest.")
    # A coarse clock stands still for many rows, and a radio delivers readings in bursts.
    ticks = known[known > 0]
    usual = np.percentile(ticks, 90, method="lower") if len(ticks) else np.inf
    return (steps < 0) | (steps > _GAP_STEPS * usual)


def _times(log: Log, column: int) -> np.ndarray:
    """Dates that are not written as ISO 8601 say nothing of gaps."""
    if column not in log.texts:
        return log.values[:, column]
    dated = [f"2000-01-01T{text}" if text[2:3] == ":" else text for text in log.texts[column]]
    try:
        with warnings.catch_warnings(action="ignore"):  # of time zones
            times = np.array(dated, "datetime64[us]")
    except ValueError:
        return np.zeros(len(dated))
    return np.where(np.isnat(times), np.nan, times.astype(np.int64))
