"""XYZ, PTS and CSV clouds: one point a line."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ...common.console import warn
from ...common.errors import EdgesmithError
from ...common.tables import csv_text, fold
from .number_files import NumberFile, open_numbers
from .source import AXES, COLOURS, Chunk, Destination, Source, scalar_fields
from .units import UNITS, in_degrees

AXIS_NAMES = (
    {"x", "e", "east", "easting"},
    {"y", "n", "north", "northing"},
    {"z", "h", "height", "elevation", "elev", "altitude"},
)
UNIT_NAMES = UNITS | {"usft": UNITS["us-ft"], "ftus": UNITS["us-ft"], "feet": UNITS["ft"]}
UNIT_NAMES |= dict.fromkeys(("metre", "metres", "meter", "meters"), 1.0)
POSITION_WORDS = {"pos", "position", "coord", "coordinate", "point", "points", "cartesian"}
FIELD_NAMES = {"r": "red", "g": "green", "b": "blue"} | {name: name for name in (*COLOURS, "intensity")}
ROW_NUMBER_NAMES = {"id", "no", "nr", "number", "index", "point", "point id", "pt"}
ANGLE_NAMES = {"lon", "lng", "long", "longitude", "lat", "latitude"}
PTS_FIELDS = {4: ("intensity",), 6: COLOURS, 7: ("intensity", *COLOURS)}
ROWS_AT_ONCE = 50_000


def read(path: Path) -> Source:
    numbers = open_numbers(path, min_columns=3)
    names = numbers.columns or [*AXES, *_unnamed_fields(path, numbers.width)]
    words = [_words(name) for name in names]
    named = axis_columns(numbers.columns)
    axes = named or [0, 1, 2]
    if not named:
        _check_unnamed(numbers)
    if numbers.words:
        warn(f"Only numbers are read from {path.name}. Left out: {', '.join(numbers.words.values())}.")
    others: dict[str, int] = {}
    for column, name in enumerate(names):
        if column not in axes:
            name = FIELD_NAMES.get(fold(name), name)
            others[f"{name}_{column + 1}" if name in others or name in AXES else name] = column
    x, y, z = (UNIT_NAMES.get(words[column][-1], 0.0) for column in axes)

    def chunks() -> Iterator[Chunk]:
        for rows in numbers.chunks():
            yield Chunk(rows[:, axes], {name: rows[:, column] for name, column in others.items()})

    return Source(path, chunks, unit=(x, y, z) if x and y and z else None)


def axis_columns(names: list[str]) -> list[int]:
    """Those of x, y and z, or none unless all three are named."""
    words = [_words(name) for name in names]
    found = [column for known in AXIS_NAMES if (column := _axis_column(words, known)) is not None]
    return found if len(found) == 3 else []


def _words(name: str) -> list[str]:
    words = fold(name).replace("us ft", "usft").split()
    return [word for word in words if word not in POSITION_WORDS] or [""]


def _check_unnamed(numbers: NumberFile) -> None:
    """Refuse a file whose first three columns are evidently not x, y and z."""
    path, words = numbers.path, [_words(name) for name in numbers.columns]
    if any(name[0] in ANGLE_NAMES for name in words):
        raise in_degrees(f"{path} has columns of longitude and latitude")
    if (words and fold(numbers.columns[0]) in ROW_NUMBER_NAMES) or _starts_with_row_numbers(numbers):
        raise EdgesmithError(
            f"The first column of {path} numbers its points, and no header says which are x, y and z.",
            "Add a first line that names the columns, such as: id x y z (or: id northing easting z).",
        )
    places = [_axis_column(words, known) for known in AXIS_NAMES]
    is_elsewhere = any(place not in (None, axis) for axis, place in enumerate(places))
    if is_elsewhere or axis_columns([*numbers.columns, *numbers.words.values()]):
        raise EdgesmithError(
            f"{path} has no column of numbers called {AXES[places.index(None)]}.",
            f"It has: {', '.join(numbers.columns)}. Name the coordinates x, y and z.",
        )


def _starts_with_row_numbers(numbers: NumberFile) -> bool:
    """Point numbers are whole, and may have gaps. So may a grid's x, but then its y repeats."""
    rows = next(numbers.chunks(1000), np.empty((0, 0)))
    if numbers.width < 4 or len(rows) < 3:
        return False
    first, second = rows[:, 0], rows[:, 1]
    if (first % 1 != 0).any() or 2 * len(np.unique(second)) <= len(rows):
        return False
    return bool((second % 1 != 0).any() or (np.diff(first) > 0).all())


def _axis_column(words: list[list[str]], known: set[str]) -> int | None:
    """A letter also names other things ('n' for a number), so x, y and z are looked for first."""
    for wanted in (known & set(AXES), known):
        for column, (name, *rest) in enumerate(words):
            if name in wanted and set(rest) <= UNIT_NAMES.keys():
                return column
    return None


def _unnamed_fields(path: Path, width: int) -> tuple[str, ...]:
    if path.suffix.lower() == ".pts" and width in PTS_FIELDS:
        return PTS_FIELDS[width]
    return tuple(f"column_{column + 1}" for column in range(3, width))


def write(destination: Destination, chunks: Iterable[Chunk]) -> None:
    suffix = destination.path.suffix.lower()
    separator = "," if suffix == ".csv" else " "
    if destination.crs:
        warn("A text cloud has no place for the coordinate system. Write LAS, LAZ, PLY or PCD to keep it.")
    with destination.path.open("w", encoding="utf-8", newline="\n") as file:
        for chunk in chunks:
            fields = scalar_fields(chunk)
            if file.tell() == 0:
                names = csv_text([*AXES, *fields], []).strip().replace(",", separator)
                file.write(f"{destination.count}\n" if suffix == ".pts" else f"{names}\n")
            columns = [*chunk.xyz.T, *fields.values()]
            line = separator.join(map(_format_of, columns)) + "\n"
            for start in range(0, len(chunk.xyz), ROWS_AT_ONCE):
                rows = zip(
                    *(column[start : start + ROWS_AT_ONCE].tolist() for column in columns), strict=True
                )
                file.write("".join([line % row for row in rows]))


def _format_of(column: np.ndarray) -> str:
    if column.dtype.kind != "f":
        return "%d"
    return "%.9g" if column.itemsize == 4 else "%.15g"
