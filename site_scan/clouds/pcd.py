"""PCD, the Point Cloud Library's format: ASCII, binary and compressed in, binary out."""

import io
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import h5py
import numpy as np

from .source import (
    CHUNK_POINTS,
    COLOURS,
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

LZF_BEST_RATIO = 90
PADDING = "_"


def read(path: Path) -> Source:
    with path.open("rb") as file:
        lines = list(header_lines(file, "DATA"))
        offset = file.tell()
    header = {words[0]: words[1:] for words in lines}
    crs = next((" ".join(words[2:]) for words in lines if words[:2] == ["#", "crs"]), None)
    count = int(header["WIDTH"][0]) * int(header.get("HEIGHT", ["1"])[0])
    names = [f"{PADDING}{index}" if name == PADDING else name for index, name in enumerate(header["FIELDS"])]
    padding = set(names) - set(header["FIELDS"])
    widths = map(int, header.get("COUNT", ["1"] * len(names)))
    dtype = np.dtype(
        [
            (name, f"<{kind.lower()}{size}", () if width == 1 else (width,))
            for name, kind, size, width in zip(names, header["TYPE"], header["SIZE"], widths, strict=True)
        ]
    )
    readers = {"ascii": ascii_records, "binary": binary_records, "binary_compressed": _compressed_records}
    records = readers[header["DATA"][0]]

    def chunks() -> Iterator[Chunk]:
        for chunk in map(chunk_from_records, records(path, offset, dtype, count)):
            fields = {name: values for name, values in chunk.fields.items() if name not in padding}
            yield Chunk(chunk.xyz, _unpack_colour(fields))

    return Source(path, chunks, count, crs)


def _compressed_records(path: Path, offset: int, dtype: np.dtype, count: int) -> Iterator[np.ndarray]:
    """One LZF block holds the fields, one after another."""
    with path.open("rb") as file:
        file.seek(offset)
        packed_size, size = struct.unpack("<II", file.read(8))
        packed = file.read(packed_size)
    if len(packed) < packed_size or size != count * dtype.itemsize or size > LZF_BEST_RATIO * packed_size:
        raise ValueError("its compressed block does not match its header")
    data = _unpack_lzf(packed, size) if size else np.empty(0, np.uint8)
    for start in range(0, count, CHUNK_POINTS):
        records = np.empty(min(CHUNK_POINTS, count - start), dtype)
        position = 0
        for name in dtype.names or ():
            width = dtype[name].itemsize
            records[name] = np.frombuffer(data, dtype[name], len(records), position + start * width)
            position += count * width
        yield records


def _unpack_lzf(packed: bytes, size: int) -> np.ndarray:
    """h5py carries liblzf as a filter, so the block is handed to it as a stored chunk."""
    with h5py.File(io.BytesIO(), "w") as file:
        block = file.create_dataset("block", (size,), np.uint8, chunks=(size,), compression="lzf")
        block.id.write_direct_chunk((0,), packed)
        try:
            return block[:]
        except OSError as error:
            raise ValueError("its compressed block is damaged") from error


def _unpack_colour(fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    for name in ("rgb", "rgba"):
        if name in fields and fields[name].ndim == 1 and fields[name].itemsize == 4:
            packed = fields.pop(name)
            if packed.dtype.kind == "f" and np.all((packed >= 1) & (packed < 2**32) & (packed % 1 == 0)):
                packed = packed.astype(np.uint32)  # ASCII files spell the bits as a whole number
            blue, green, red, alpha = np.ascontiguousarray(packed).view(np.uint8).reshape(-1, 4).T
            fields |= {"red": red, "green": green, "blue": blue} | (
                {"alpha": alpha} if name == "rgba" else {}
            )
    return fields


def write(destination: Destination, chunks: Iterable[Chunk]) -> None:
    with destination.path.open("wb") as file:
        for chunk in chunks:
            fields = scalar_fields(chunk)
            if all(name in fields and fields[name].dtype == np.uint8 for name in COLOURS):
                red, green, blue = (fields.pop(name).astype(np.uint32) for name in COLOURS)
                fields = {"rgb": (red << 16 | green << 8 | blue).view(np.float32)} | fields
            records = to_records(chunk.xyz, fields)
            if file.tell() == 0:
                file.write(_header(destination, records.dtype).encode())
            records.tofile(file)


def _header(destination: Destination, dtype: np.dtype) -> str:
    names = dtype.names or ()
    lines = [
        "# .PCD v0.7",
        *(f"# {comment}" for comment in header_comments(destination)),
        "VERSION 0.7",
        "FIELDS " + " ".join(names),
        "SIZE " + " ".join(str(dtype[name].itemsize) for name in names),
        "TYPE " + " ".join(dtype[name].kind.upper() for name in names),
        "COUNT " + " ".join("1" for _ in names),
        f"WIDTH {destination.count}",
        "HEIGHT 1",
        "VIEWPOINT 0 0 0 1 0 0 0",
        f"POINTS {destination.count}",
        "DATA binary",
    ]
    return "\n".join([*lines, ""])
