"""Binary PLY, written a part at a time: libraries that write it hold several copies in memory."""

import itertools
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2"}
TYPES |= {"int": "i4", "uint": "u4", "float": "f4", "double": "f8"}
TYPE_NAMES = {code: name for name, code in TYPES.items()}
TRIANGLE = np.dtype([("sides", "u1"), ("corners", "<i4", 3)])


def write_ply(
    file: BinaryIO,
    vertex_count: int,
    vertices: Iterable[np.ndarray],
    face_count: int | None = None,
    faces: Iterable[np.ndarray] = (),
    comments: Iterable[str] = (),
) -> None:
    """`vertices` are one or more arrays of little-endian records, and `faces` are indices [count, 3]."""
    parts = iter(vertices)
    first = next(parts)
    lines = ["ply", "format binary_little_endian 1.0", *(f"comment {comment}" for comment in comments)]
    lines.append(f"element vertex {vertex_count}")
    lines += [f"property {TYPE_NAMES[first.dtype[name].str[1:]]} {name}" for name in first.dtype.names or ()]
    if face_count is not None:
        lines += [f"element face {face_count}", "property list uchar int vertex_indices"]
    file.write("\n".join([*lines, "end_header", ""]).encode())
    for records in itertools.chain([first], parts):
        file.write(records.data)
    for corners in faces:
        file.write(np.rec.fromarrays([np.full(len(corners), 3), corners], dtype=TRIANGLE).data)
