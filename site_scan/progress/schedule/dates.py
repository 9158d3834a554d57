"""Dates as planners' tools write them."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from typing import Literal

from dateutil import parser

from ....common.errors import EdgesmithError

DateOrder = Literal["dmy", "mdy", "ymd"]

_NUMERIC = re.compile(r"(?<![\d.:/-])(\d{1,2})( ?[./-] ?| )(\d{1,2})\2(\d{4}|\d{2})(?![\d:])")
_YEAR_FIRST = re.compile(r"(?<!\d)(\d{4})[ ./年-]+(\d{1,2})[ ./月-]+(\d{1,2})(?![\d:])")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?!\d)")
_MONTH_NAME = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_SERIAL = re.compile(r"([3-6]\d{4})([.,]\d+)?")
_SPREADSHEET_EPOCH = date(1899, 12, 30)
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


def parse_date(text: str, order: DateOrder) -> date | None:
    # Primavera marks actual dates with A and constrained ones with *.
    text = re.sub(r"( A|\*)$", "", unicodedata.normalize("NFKC", text).strip())
    try:
        if serial := _SERIAL.fullmatch(text):
            return _SPREADSHEET_EPOCH + timedelta(int(serial[1]))
        if numeric := _NUMERIC.search(text):
            parts = dict(zip(order, map(int, numeric.group(1, 3, 4)), strict=True))
            year, month, day = (parts[letter] for letter in "ymd")
            found = date(year + 2000 * (year < 100), month, day)
            weekday = text[:3].casefold()
            return None if weekday in _WEEKDAYS and weekday != _WEEKDAYS[found.weekday()] else found
        if year_first := _COMPACT.match(text) or _YEAR_FIRST.search(text):
            return date(*map(int, year_first.groups()))
        if not _MONTH_NAME.search(text):
            return None  # the parser would take any other numbers month first
        # A part that is left out shows as a difference between two defaults.
        defaults = datetime(2000, 1, 1), datetime(2004, 3, 2)
        first, second = (parser.parse(text, default=default, ignoretz=True).date() for default in defaults)
    except (ValueError, OverflowError):
        return None
    return first if first == second else None


def parse_dates(cells: Iterable[tuple[str, str]], order: DateOrder | None) -> dict[str, date]:
    """The date for each text, given (place, text) pairs. One order of day and month must suit them all."""
    places = {text: place for place, text in reversed(list(cells))}
    orders: tuple[DateOrder, ...] = (order,) if order else ("dmy", "mdy")
    readings = [{text: parse_date(text, one) for text in reversed(places)} for one in orders]
    whole = [{text: day for text, day in reading.items() if day} for reading in readings]
    whole = [reading for reading in whole if len(reading) == len(places)]
    if whole and not order:
        # 26/03/31 also reads as the 26th of March 2031, but a schedule read so is spread over more years.
        year_first = {text: day for text in places if (day := parse_date(text, "ymd"))}
        if len(year_first) == len(places) and _years(year_first) < _years(whole[0]):
            whole.append(year_first)
    if not whole:
        closest = min(readings, key=lambda reading: list(reading.values()).count(None))
        text = next(text for text, day in closest.items() if day is None)
        raise EdgesmithError(f"{places[text]}: {text!r} cannot be read as a date.", "Write it as 2026-03-31.")
    for text, day in whole[0].items():
        if day != whole[-1][text]:
            raise EdgesmithError(
                f"{places[text]}: {text!r} is ambiguous: it could be {day} or {whole[-1][text]}.",
                "Give --date-order dmy, mdy or ymd, or write dates as 2026-03-31.",
            )
    return whole[0]


def _years(reading: dict[str, date]) -> int:
    years = [day.year for day in reading.values()]
    return max(years, default=0) - min(years, default=0)
