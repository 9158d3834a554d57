"""PLY: ASCII and binary in, binary out."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ...common.ply import TYPE_NAMES, TYPES, write_ply
from .source import (
    Chunk,
    Destination,
    Source,
    ascii_records,
    binary_records,
    chunk_from_records,
    header_comments,
    header_lines,
    scalar_fields,
    to_records,
)

SIZED_TYPES = {np.dtype(code).name: code for code in (*TYPES.values(), "i8", "u8")}


def read(path: Path) -> Source:
    encoding, crs = "ascii", None
    elements: list[tuple[str, int, list[list[str]]]] = []
    with path.open("rb") as file:
        for keyword, *words in header_lines(file, "end_header"):
            if keyword == "format":
                encoding = words[0]
            elif keyword == "element":
                elements.append((words[0], int(words[1]), []))
            elif keyword == "property":
                elements[-1][2].append(words)
            elif keyword == "comment" and words[:1] == ["crs"]:
                crs = " ".join(words[1:])
        offset = file.tell()
    name, count, properties = next((element for element in elements if element[1]), ("vertex", 0, []))
    if name != "vertex" or any(words[0] == "list" for words in properties):
        raise ValueError("it does not start with plain vertices")
    order = ">" if encoding == "binary_big_endian" else "<"
    dtype = np.dtype([("_".join(words), order + (TYPES | SIZED_TYPES)[kind]) for kind, *words in properties])
    records = ascii_records if encoding == "ascii" else binary_records

    def chunks() -> Iterator[Chunk]:
        return map(chunk_from_records, records(path, offset, dtype, count))

    return Source(path, chunks, count, crs)


def write(destination: Destination, chunks: Iterable[Chunk]) -> None:
    with destination.path.open("wb") as file:
        write_ply(file, destination.count, map(_records, chunks), comments=header_comments(destination))


def _records(chunk: Chunk) -> np.ndarray:
    fields = {
        name: values if values.dtype.str[1:] in TYPE_NAMES else values.astype(np.float64)
        for name, values in scalar_fields(chunk).items()
    }
    return to_records(chunk.xyz, fields)
