"""What every format's reader gives, and what every writer takes."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from ...common.errors import EdgesmithError

CHUNK_POINTS = 1_000_000
MAX_HEADER_LINES = 10_000
MAX_COORDINATE = 1e12  # beyond this a value is a marker for "no return", like NaN
AXES = ("x", "y", "z")
COLOURS = ("red", "green", "blue")


@dataclass(frozen=True)
class Chunk:
    """Consecutive points as the file has them: float64 in its own unit, NaN included."""

    xyz: np.ndarray
    fields: Mapping[str, np.ndarray] = field(default_factory=dict)
    record: Any = None  # LAS points, which a LAS writer copies bit for bit
    added: tuple[str, ...] = ()  # the fields that `record` lacks, or that replace its own

    def adding(self, fields: Mapping[str, np.ndarray]) -> "Chunk":
        return Chunk(self.xyz, ChainMap(dict(fields), cast(dict, self.fields)), self.record, tuple(fields))

    def valid(self) -> np.ndarray:
        """The points to work with: they have coordinates, and LAS does not mark them as withheld."""
        x, y, z = np.abs(self.xyz.T)
        placed = (x < MAX_COORDINATE) & (y < MAX_COORDINATE) & (z < MAX_COORDINATE)
        return placed if self.record is None else placed & (np.asarray(self.record.withheld) == 0)


@dataclass(frozen=True)
class Source:
    """An opened cloud. Each call of `chunks` reads it from the start."""

    path: Path
    chunks: Callable[[], Iterator[Chunk]]
    count: int | None = None
    crs: str | None = None  # WKT
    unit: tuple[float, float, float] | None = None  # metres, if the format fixes it
    stations: np.ndarray | None = None
    las_header: Any = None


@dataclass(frozen=True)
class Destination:
    """What a writer must know before the first point."""

    path: Path
    count: int
    crs: str | None = None
    las_header: Any = None
    legend: Sequence[str] = ()  # the names of the classes, from 0


def full_scale(brightest: float) -> float:
    """Files hold colours up to 1, 255 or 65535, and often do not say which."""
    return 1.0 if brightest <= 1 else 255.0 if brightest <= 255 else 65535.0


def damaged(path: Path, reason: object) -> EdgesmithError:
    return EdgesmithError(f"{path} cannot be read: {str(reason).rstrip('.')}.", "Export or copy it again.")


def header_lines(file: BinaryIO, last: str) -> Iterator[list[str]]:
    """The words of each line of a text header, up to and including the one that starts with `last`."""
    for _ in range(MAX_HEADER_LINES):
        words = file.readline(2**16).decode(errors="replace").split()
        if words:
            yield words
            if words[0] == last:
                return
    raise ValueError(f"its header has no {last} line")


def binary_records(path: Path, offset: int, dtype: np.dtype, count: int) -> Iterator[np.ndarray]:
    if path.stat().st_size < offset + count * dtype.itemsize:
        raise damaged(path, f"it ends before the {count:,} points that its header promises")
    for start in range(0, count, CHUNK_POINTS):
        yield np.fromfile(
            path, dtype, min(CHUNK_POINTS, count - start), offset=offset + start * dtype.itemsize
        )


def ascii_records(path: Path, offset: int, dtype: np.dtype, count: int) -> Iterator[np.ndarray]:
    """Coordinates are read as float64 whatever the header says: the text may hold more digits."""
    wide = np.dtype([(name, "f8" if name.lower() in AXES else dtype[name]) for name in dtype.names or ()])
    with path.open("rb") as file:
        file.seek(offset)
        lines = (line for line in file if line.strip())
        for start in range(0, count, CHUNK_POINTS):
            wanted = min(CHUNK_POINTS, count - start)
            batch = [line for _, line in zip(range(wanted), lines, strict=False)]
            if len(batch) < wanted:
                raise damaged(path, f"it ends before the {count:,} points that its header promises")
            yield np.loadtxt(batch, wide, ndmin=1)


def chunk_from_records(records: np.ndarray) -> Chunk:
    names = records.dtype.names or ()
    axes = {name.lower(): name for name in names if name.lower() in AXES}
    if len(axes) < 3:
        raise ValueError(f"its points have no x, y and z, only {', '.join(names)}")
    xyz = np.stack([records[axes[axis]] for axis in AXES], axis=1, dtype=np.float64)
    return Chunk(xyz, {name: records[name] for name in names if name.lower() not in AXES})


def scalar_fields(chunk: Chunk) -> dict[str, np.ndarray]:
    """The fields under one-word names, with vectors split into their components."""
    fields = {}
    for name, values in chunk.fields.items():
        word = "_".join(name.replace(",", " ").split()) or "field"
        values = np.asarray(values)
        if values.ndim == 1:
            fields[word] = values.astype(np.uint8) if values.dtype == bool else values
        else:
            fields |= {f"{word}_{index}": column for index, column in enumerate(values.T)}
    return fields


def to_records(xyz: np.ndarray, fields: Mapping[str, np.ndarray]) -> np.ndarray:
    columns = dict(zip(AXES, xyz.T, strict=True)) | dict(fields)
    records = np.empty(len(xyz), [(name, values.dtype.newbyteorder("<")) for name, values in columns.items()])
    for name, values in columns.items():
        records[name] = values
    return records


def header_comments(destination: Destination) -> list[str]:
    lines = [f"crs {destination.crs}"] if destination.crs else []
    lines += [f"class {index} {name}" for index, name in enumerate(destination.legend)]
    return [" ".join(line.split()) for line in lines]
