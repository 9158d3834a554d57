"""STRUCTURED_POINTS in VTK's older format, .vtk: lines of keywords, each followed by its numbers."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import numpy as np

from ...common.errors import EdgesmithError
from ..volume import Contents
from .request import Request
from .vtk_files import Field, Grid, contents_of, shaped

MAX_LINE_BYTES = 4096
TYPES = {
    **{"char": "i1", "signed_char": "i1", "short": "i2", "int": "i4", "long": "i8", "vtkidtype": "i4"},
    **{"unsigned_char": "u1", "unsigned_short": "u2", "unsigned_int": "u4", "unsigned_long": "u8"},
    **{"vtktypeint64": "i8", "vtktypeuint64": "u8", "float": "f4", "double": "f8"},
}
COMPONENTS = {"vectors": 3, "normals": 3, "tensors": 9, "tensors6": 6, "global_ids": 1, "pedigree_ids": 1}


def read_vtk(path: Path, request: Request) -> Contents:
    with path.open("rb") as file:
        if not file.readline(MAX_LINE_BYTES).lower().startswith(b"# vtk datafile"):
            raise ValueError("it does not start with '# vtk DataFile'")
        file.readline(MAX_LINE_BYTES)  # the title
        stream = _Stream(file, path.stat().st_size)
        if [word.lower() for word in stream.words()] != ["dataset", "structured_points"]:
            raise EdgesmithError(
                f"{path} does not hold STRUCTURED_POINTS, which is a regular grid.",
                "Make one with ParaView's Resample To Image, and save it as .vti.",
            )
        return contents_of(_grid(stream), path, request)


class _Stream:
    def __init__(self, file: IO[bytes], size: int) -> None:
        self.file, self.size = file, size
        self.is_binary = [word.lower() for word in self.words()] == ["binary"]

    def words(self) -> list[str]:
        """Those of the next line that has any. METADATA, which ends at an empty line, is passed over."""
        in_metadata = False
        while line := self.file.readline(MAX_LINE_BYTES):
            words = line.decode(errors="replace").split()
            in_metadata = words == ["METADATA"] or (in_metadata and bool(words))
            if words and not in_metadata:
                return words
        return []

    def numbers(self, kind: str, count: int, components: int) -> np.ndarray:
        total, dtype = count * components, np.dtype(">" + TYPES[kind.lower()])
        if not 0 <= total <= self.size:
            raise ValueError("it is cut short")
        if self.is_binary:
            return shaped(np.fromfile(self.file, dtype, total), (count, components))
        return shaped(np.fromfile(self.file, float, total, sep=" ").astype(dtype), (count, components))

    def skip_strings(self, count: int) -> None:
        """A binary one starts with its length, whose top two bits say how many bytes that takes."""
        for _ in range(count):
            if not (head := self.file.read(1) if self.is_binary else self.file.readline()):
                raise ValueError("it is cut short")
            if self.is_binary:
                rest = self.file.read((7, 3, 1, 0)[head[0] >> 6])
                self.file.seek(int.from_bytes(bytes([head[0] & 63]) + rest, "big"), 1)


def _grid(stream: _Stream) -> Grid:
    facts = {"origin": np.zeros(3), "spacing": np.ones(3), "direction": np.eye(3)}
    fields: dict[str, Field] = {}
    active: dict[bool, str] = {}
    first, shape, in_cells = np.zeros(3), (), False
    while words := stream.words():
        key = words[0].lower().replace("aspect_ratio", "spacing")
        if key in ("dimensions", *facts):
            facts[key] = np.array(words[1:], float)
        elif key == "extent":
            first, last = np.array(words[1:], int).reshape(3, 2).T
            facts["dimensions"] = last - first + 1
        elif key in ("point_data", "cell_data"):
            in_cells = key == "cell_data"
            shape = tuple(max(int(side) - in_cells, 1) for side in facts["dimensions"][::-1])
            if int(words[1]) != math.prod(shape):
                raise ValueError(f"{' '.join(words)} does not fit its DIMENSIONS")
        else:
            for name, values in _arrays(stream, key, words[1:], math.prod(shape)):
                if shape and len(values) == math.prod(shape):  # the others describe the whole grid
                    fields[unquote(name)] = Field(in_cells, partial(values.reshape, *shape, -1))
            if key.endswith("scalars"):
                active.setdefault(in_cells, unquote(words[1]))
    shown = active.get(False, active.get(True))
    return Grid(fields, shown, first, facts["origin"], facts["spacing"], facts["direction"])


def _arrays(stream: _Stream, key: str, words: list[str], count: int) -> Iterator[tuple[str, np.ndarray]]:
    """The named arrays of one section, each as [count, components]."""
    colour = "unsigned_char" if stream.is_binary else "float"
    if key == "field":
        for _ in range(int(words[1])):
            name, components, length, kind = stream.words()
            if kind.lower().endswith("string"):
                stream.skip_strings(int(length) * int(components))
            else:
                yield name, stream.numbers(kind, int(length), int(components))
    elif key == "scalars":
        if "".join(stream.words()[:1]).lower() != "lookup_table":
            raise ValueError("SCALARS is not followed by LOOKUP_TABLE")
        yield words[0], stream.numbers(words[1], count, int(words[2]) if words[2:] else 1)
    elif key == "color_scalars":  # VTK writes all bytes so, and as text they run from 0 to 1
        values = stream.numbers(colour, count, int(words[1]))
        yield words[0], values if stream.is_binary else (255 * values).round().astype(np.uint8)
    elif key == "lookup_table":
        stream.numbers(colour, int(words[1]), 4)
    elif key == "texture_coordinates":
        stream.numbers(words[2], count, int(words[1]))
    else:
        components = COMPONENTS[key]
        yield words[0], stream.numbers(words[1], count, components)
